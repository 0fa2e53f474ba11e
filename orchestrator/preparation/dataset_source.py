"""A study's `dataset`: opening it, selecting its images, and checking that a model fits its labels."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from paretotta.datasets import subsets
from paretotta.datasets.catalog import BENCHMARKS, CLASS_NAMES, DIGITS_DATASET
from paretotta.datasets.classes import is_imagenet_r_or_a, read_class_file
from paretotta.datasets.errors import DataError
from paretotta.datasets.fingerprint import compute_fingerprint
from paretotta.datasets.images import FileImages, ImageSize, StoredImages
from paretotta.datasets.layouts import open_dataset
from paretotta.datasets.streams import Domain
from paretotta.methods.registry.names import find_name, format_name_list
from paretotta.orchestrator.errors import StudyError, create_missing_extra_error
from paretotta.orchestrator.study.benchmark_directories import get_benchmark_directory
from paretotta.orchestrator.trial.prepared import DataAsset

# Fingerprinting this many files takes long enough to need a message.
MIN_ANNOUNCED_FILE_COUNT = 5000
# Labels may lack a model's last classes if a uniform sample would lack them with more than this probability.
MISSING_CLASS_SIGNIFICANCE = 1e-3


class DatasetSource:
    """A dataset with one assignment of labels. Each selection of its images is loaded and fingerprinted once.

    `get_asset`, `get_image_shape` and `get_scored_outputs` are the cached forms of `_select_images`,
    `_read_image_shape` and `_select_scored_outputs`.

    Args:
        spec: The study's `dataset`: the name of a benchmark or of the digits dataset, or a directory.
        classes: The class names in the order of the model's outputs, or the path of a file that lists them.
        output_count: The number of the model's outputs, or None before the model has been probed.
        on_message: Receives notices for the user.
    """

    def __init__(
        self,
        spec: str,
        *,
        classes: str | tuple[str, ...] | None,
        output_count: int | None,
        on_message: Callable[[str], object],
    ) -> None:
        self._benchmark = spec if spec in BENCHMARKS else None
        self._on_message = on_message
        directory = _resolve_directory(spec)
        class_names = read_class_file(Path(classes)) if isinstance(classes, str) else classes
        self.dataset = open_dataset(directory, class_names, output_count=output_count)
        self.is_generated = self.dataset.is_generated
        self._name = self._benchmark or directory.resolve().name
        self._get_all_images = cache(self.dataset.get_images)
        self._is_official = cache(self._matches_benchmark)
        self.get_asset = cache(self._select_images)
        self.get_image_shape = cache(self._read_image_shape)
        self.get_scored_outputs = cache(self._select_scored_outputs)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The dataset's class names or, if it has none, those of the known dataset with its name."""
        catalog_names = CLASS_NAMES.get(find_name(self._name, CLASS_NAMES) or "", "")
        return self.dataset.classes or tuple(catalog_names.split()) or None

    @property
    def class_count(self) -> int:
        return len(self.dataset.classes or ()) or max(self.dataset.present_labels) + 1

    def get_display_name(self, domains: Iterable[Domain]) -> str:
        """Return the `dataset` column for a stream of `domains`.

        A benchmark's name is used only if the images have the benchmark's shape, whatever their directory is called.
        """
        if benchmark_name := find_name(self._name, BENCHMARKS):
            if self.is_generated:
                return "generated data"
            is_official = all(self._is_official(domain, benchmark_name) for domain in domains)
            return benchmark_name if is_official else "unofficial data"
        if self.is_generated and "generated" not in self._name:
            return f"{self._name} (generated)"
        return self._name

    def validate_class_count(self, domain: Domain, output_count: int, model_name: str) -> None:
        """Raise `StudyError` if a model with `output_count` outputs does not fit the dataset's classes."""
        sample_count = len(self._get_all_images(*domain).labels)
        class_count = self.class_count
        if class_count == output_count:
            return
        if class_count < output_count and not self.dataset.classes:
            # Without class names the count comes from the largest label, and a small sample may lack the last classes.
            probability = (class_count / output_count) ** sample_count
            if probability > MISSING_CLASS_SIGNIFICANCE:
                return
        raise StudyError(
            f"model: {model_name} has {output_count} outputs, but {self._name} has {class_count} classes. Choose a "
            "model trained on this data. If they share only some classes, list all of the model's in order as "
            "`classes`."
        )

    def _matches_benchmark(self, domain: Domain, benchmark_name: str) -> bool:
        """Return whether `domain` has the benchmark's number of images in each class, and its image size."""
        benchmark = BENCHMARKS[benchmark_name]
        class_sizes = np.bincount(self._get_all_images(*domain).labels).tolist()
        if class_sizes != [benchmark.image_count // benchmark.class_count] * benchmark.class_count:
            return False
        return self.get_image_shape(domain, None)[:2] == (benchmark.image_size, benchmark.image_size)

    def _read_image_shape(self, domain: Domain, image_size: ImageSize) -> tuple[int, ...]:
        """Return the (height, width, channels) of the first image of `domain`, resized to `image_size`."""
        images = replace(self.dataset.get_native_images(*domain), image_size=image_size)
        return images.read(np.array([0])).shape[1:]

    def _select_scored_outputs(self, mode: str | None, output_count: int) -> tuple[int, ...] | None:
        """Return the indices of the model's outputs that are scored, or None for all.

        `mode` is the study's `outputs`. The indices depend on the whole dataset, never on a subset of its images.
        """
        present_labels = self.dataset.present_labels
        class_names = self.dataset.classes
        if excluded_classes := self.dataset.excluded_classes:
            self._on_message(
                f"classes: {len(excluded_classes)} in {self._name} are not listed and left out: "
                f"{format_name_list(excluded_classes)}"
            )
        if mode is None and class_names and is_imagenet_r_or_a([class_names[label] for label in present_labels]):
            mode = "present"
        return present_labels if mode == "present" and len(present_labels) < output_count else None

    def _select_images(self, domain: Domain, subset: str, sample_count: int | None, image_size: ImageSize) -> DataAsset:
        """Select the images of `domain` by the study's `subset` and `samples`, and fingerprint them."""
        images = self._get_all_images(*domain)
        if subset == "robustbench":
            try:
                images = subsets.select_robustbench_subset(images)
            except ImportError as error:
                raise create_missing_extra_error("robustbench", error) from None
        elif subset != "all":
            images = subsets.select_half(images, subset)
        if sample_count:
            images = subsets.select_balanced_subset(images, sample_count)
        if isinstance(images, FileImages) and len(images.names) >= MIN_ANNOUNCED_FILE_COUNT:
            self._on_message(f"Checking {len(images.names):,} images in {images.directory}")
        return create_data_asset(replace(images, image_size=image_size), self.dataset.directory, self._benchmark)


def _resolve_directory(spec: str) -> Path:
    if spec == DIGITS_DATASET:
        # The import is deferred, because only this dataset needs the corruption functions.
        from paretotta.datasets.digits import build_corrupted_digits

        return build_corrupted_digits()
    return get_benchmark_directory(spec) if spec in BENCHMARKS else Path(spec)


def create_data_asset(images: StoredImages, root_directory: Path, benchmark: str | None = None) -> DataAsset:
    """Fingerprint `images`, which belong to the dataset in `root_directory`."""
    # The copy that `replace` creates has no memory map, so the asset stays small when it is pickled.
    return DataAsset(
        images=replace(images),
        fingerprint=compute_fingerprint(images),
        root_directory=root_directory,
        benchmark=benchmark,
    )


def create_data_changed_error(images: StoredImages) -> DataError:
    """Create the error for `images` whose fingerprint no longer equals their asset key."""
    return DataError(
        f"The images in {images.directory} have changed since the sweep began, so this trial's id no longer fits them. "
        "Run the study again: it will use them as they are then."
    )
