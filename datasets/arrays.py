"""CIFAR-10-C's layout: one array for each corruption, with its severities stacked, and one array of labels."""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np

from .catalog import CLEAN, CORRUPTIONS, SEVERITIES
from .dataset import Dataset, index_corruption_paths
from .directories import list_array_names
from .errors import DataError
from .images import ArrayImages, Indices
from .npy_io import count_images, load_labels, open_array
from .paired_arrays import find_paired_image_arrays

logger = logging.getLogger(__name__)

LABELS_FILE_NAME = "labels.npy"


def _is_tiled(labels: Indices, repeat_count: int) -> bool:
    """Return whether `labels` is the concatenation of `repeat_count` identical blocks."""
    if len(labels) % repeat_count:
        return False
    blocks = labels.reshape(repeat_count, -1)
    return bool((blocks == blocks[0]).all())


class StackedArrayDataset(Dataset):
    """A dataset of CORRUPTION.npy files and labels.npy.

    Each CORRUPTION.npy contains either all severities, concatenated in ascending order, or a single one. labels.npy
    contains the labels either once or once for each severity.
    """

    @staticmethod
    def find_corruption_paths(directory: Path) -> dict[str, Path]:
        """Return the file of each corruption, or an empty dict if `directory` does not have this layout."""
        paths = [directory / name for name in list_array_names(directory) if name != LABELS_FILE_NAME]
        is_single_pair = len(paths) == 1 and bool(find_paired_image_arrays(directory))
        has_standard_name = (directory / LABELS_FILE_NAME).exists() or any(path.stem in CORRUPTIONS for path in paths)
        if is_single_pair or not has_standard_name:
            return {}
        return index_corruption_paths((path.stem, path) for path in paths)

    @property
    def native_classes(self) -> tuple[str, ...] | None:
        return tuple(self.manifest.get("classes", ())) or None

    def has_severities(self, corruption: str) -> bool:
        if corruption == CLEAN:
            return False
        return self.is_generated or count_images(self.corruption_paths[corruption]) != len(self._severity_labels)

    @property
    def _severities(self) -> list[int]:
        return list(self.manifest.get("severities", SEVERITIES))

    @property
    def _labels_path(self) -> Path:
        return self.directory / LABELS_FILE_NAME

    @cached_property
    def _stored_labels(self) -> Indices:
        return load_labels(self._labels_path)

    @cached_property
    def _severity_labels(self) -> Indices:
        """The labels of a single severity."""
        labels = self._stored_labels
        severity_count = len(self._severities)
        row_counts = self._collect_row_counts()
        may_cover_all_severities = self.is_generated or (
            len(labels) in row_counts and severity_count * len(labels) not in row_counts
        )
        if may_cover_all_severities and _is_tiled(labels, severity_count):
            return labels[: len(labels) // severity_count]
        return labels

    def _collect_row_counts(self) -> set[int]:
        """Return the lengths of the readable arrays of corrupted images."""
        row_counts = set()
        for corruption, path in self.corruption_paths.items():
            if corruption == CLEAN:
                continue
            try:
                row_counts.add(len(open_array(path)))
            except DataError as error:
                # The error is raised again if this corruption is requested.
                logger.debug("Ignoring %s when inferring the number of severities: %s", corruption, error)
        return row_counts

    def _collect_native_labels(self) -> set[int]:
        return set(self._stored_labels.tolist())

    def _load_native_images(self, corruption: str, severity: int) -> ArrayImages:
        path = self.corruption_paths[corruption]
        self._validate_row_count(path)
        labels = self._severity_labels
        first_row = self._get_severity_index(corruption, severity) * len(labels)
        return ArrayImages(
            directory=self.directory,
            names=(path.name,),
            labels=labels,
            rows=first_row + np.arange(len(labels)),
            first_row=first_row,
        )

    def _validate_row_count(self, path: Path) -> None:
        """Check that the array at `path` has one row per label, for a single severity or for each severity."""
        image_count = len(self._severity_labels)
        severity_count = len(self._severities)
        row_count = count_images(path)
        if row_count in (image_count, image_count * severity_count):
            return
        label_summary = f"{self._labels_path} has {len(self._stored_labels)} labels"
        if row_count % severity_count:
            raise DataError(
                f"{path} has {row_count} images, which is not {severity_count} equal severities, and {label_summary}."
            )
        raise DataError(f"{label_summary}, but {path.name} needs {row_count // severity_count} or {row_count}.")

    def _get_severity_index(self, corruption: str, severity: int) -> int:
        """Return the index of `severity` among the severities that are stacked in the array of `corruption`."""
        if not self.has_severities(corruption):
            if severity and corruption != CLEAN:
                raise DataError(
                    f"severity: {self._labels_path} does not repeat for each severity, so "
                    f"{self.corruption_paths[corruption].name} seems to hold only one. If so, omit severity. "
                    "Otherwise stack severities 1 to 5 of the same images in it."
                )
            return 0
        if severity not in self._severities:
            raise DataError(f"severity: {self.directory} was built with severities {self._severities}, not {severity}.")
        return self._severities.index(severity)
