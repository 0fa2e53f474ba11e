"""Resolving a study's corruption names against the contents of a dataset."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from paretotta.datasets.catalog import (
    BENCHMARKS,
    CLEAN,
    CORRUPTIONS,
    DIGITS_DATASET,
    HELD_OUT_CORRUPTIONS,
    NATURAL,
    TEST_CORRUPTIONS,
)
from paretotta.datasets.classes import are_wordnet_ids
from paretotta.datasets.dataset import Dataset
from paretotta.datasets.errors import DatasetNotFoundError
from paretotta.datasets.layouts import open_dataset
from paretotta.methods.registry.names import find_name, resolve_name
from paretotta.orchestrator.errors import StudyError

from .benchmark_directories import get_benchmark_directory

logger = logging.getLogger(__name__)

_TRAINING_SPLIT_NAMES = ("train", "training")
_DIGITS_CLASS_COUNT = 10


@dataclass(frozen=True, kw_only=True)
class DatasetIndex:
    """The corruptions and classes of a dataset, as far as they can be determined without reading its images.

    Attributes:
        spec: The name of a built-in dataset, or the path of a directory.
        dataset: The opened dataset, or None if it has not been downloaded or built.
    """

    spec: str
    dataset: Dataset | None

    @classmethod
    def from_spec(cls, spec: str) -> DatasetIndex:
        """Index the dataset `spec`. A missing directory raises no error, because the plan reports it with a remedy."""
        directory = get_benchmark_directory(spec) if spec in BENCHMARKS else Path(spec)
        if spec == DIGITS_DATASET or not directory.is_dir():
            return cls(spec=spec, dataset=None)
        try:
            return cls(spec=spec, dataset=open_dataset(directory))
        except DatasetNotFoundError as error:
            if spec not in BENCHMARKS:
                raise
            logger.debug("Treating the benchmark %s as not downloaded: %s", spec, error)
            return cls(spec=spec, dataset=None)

    @property
    def class_count(self) -> int | None:
        """The number of classes, or None if `spec` is a directory that does not exist."""
        if self.spec in BENCHMARKS:
            return BENCHMARKS[self.spec].class_count
        if self.dataset is None:
            return _DIGITS_CLASS_COUNT if self.spec == DIGITS_DATASET else None
        native_classes = self.dataset.native_classes
        if native_classes and are_wordnet_ids(native_classes):
            return len(self.dataset.classes or ())
        return len(native_classes or self.dataset.present_labels)

    def expand_corruptions(self, names: Sequence[str]) -> tuple[str, ...]:
        """Replace "all" and "held-out" in `names` with their members, and spell each name as the dataset does."""
        corruptions = []
        for name in names:
            if name == "all":
                corruptions += self._expand_all()
            elif name == "held-out":
                corruptions += self._expand_held_out()
            else:
                corruptions.append(self._resolve_corruption(name))
        return tuple(corruptions)

    def list_omitted_corruptions(self) -> list[str]:
        """List the dataset's corruptions that "all" omits, except a benchmark's held-out ones, which users expect."""
        expected = self._expand_all()
        if not self._is_user_dataset:
            expected += HELD_OUT_CORRUPTIONS
        return [name for name in self._available_corruptions if name not in expected]

    def has_severities(self, corruption: str) -> bool:
        """Return whether `corruption` has severity levels. One that is not on disk is judged by its name."""
        if self.dataset and corruption in self._available_corruptions:
            return self.dataset.has_severities(corruption)
        return corruption not in (CLEAN, NATURAL)

    @property
    def _is_user_dataset(self) -> bool:
        return self.dataset is not None and self.spec not in BENCHMARKS

    @property
    def _available_corruptions(self) -> list[str]:
        return self.dataset.corruptions if self.dataset else []

    def _expand_all(self) -> list[str]:
        if not self._is_user_dataset:
            return list(TEST_CORRUPTIONS)
        for name in self._available_corruptions:
            if name.lower() in _TRAINING_SPLIT_NAMES:
                raise StudyError(
                    f"dataset: {self.spec} contains the directory {name!r}, so its subdirectories seem to be splits "
                    "and not domains. Set dataset to the split to test on, or list the domains under corruption."
                )
        shifted = [name for name in self._available_corruptions if name != CLEAN]
        # In another benchmark, such as MNIST-C, a corruption that has one of the held-out names is not held out.
        is_hendrycks_benchmark = set(shifted) <= set(CORRUPTIONS) or set(HELD_OUT_CORRUPTIONS) <= set(shifted)
        held_out = HELD_OUT_CORRUPTIONS if is_hendrycks_benchmark else ()
        test_corruptions = [name for name in shifted if name not in held_out]
        return test_corruptions or shifted or [CLEAN]

    def _expand_held_out(self) -> list[str]:
        if not self._is_user_dataset:
            return list(HELD_OUT_CORRUPTIONS)
        available = self._available_corruptions
        held_out = [name for name in HELD_OUT_CORRUPTIONS if name in available]
        if not held_out:
            raise StudyError(
                f"{self.spec} has none of the 'held-out' corruptions. Name some of: {', '.join(available)}."
            )
        return held_out

    def _resolve_corruption(self, name: str) -> str:
        known_names = [*self._available_corruptions, *CORRUPTIONS, CLEAN, NATURAL]
        if match := find_name(name, known_names):
            return match
        # A missing directory could contain any name, so only a probable misspelling of a known one is an error.
        is_missing_directory = self.dataset is None and self.spec not in (*BENCHMARKS, DIGITS_DATASET)
        if is_missing_directory and not get_close_matches(name.lower(), known_names, n=1, cutoff=0.8):
            return name
        choices = self._available_corruptions if self._is_user_dataset else dict.fromkeys(known_names)
        return resolve_name(name, choices, "corruption")
