"""The layout of MNIST-C and CIFAR-10.1, in which each array of images has a separate array of labels."""

import re
from pathlib import Path

import numpy as np

from .catalog import NATURAL
from .dataset import Dataset, index_corruption_paths
from .directories import list_array_names, list_subdirectories
from .errors import DataError
from .images import ArrayImages, Indices
from .npy_io import count_images, load_labels

# Replacing a key by its value in the file name of an image array gives the file name of its labels.
_LABEL_TOKENS = {"images": "labels", "data": "labels", "x": "y", "X": "y"}
_IMAGE_TOKEN_SUFFIX = f"[_-]({'|'.join(_LABEL_TOKENS)})$"


def _find_labels_path(images_path: Path) -> Path | None:
    for image_token, label_token in _LABEL_TOKENS.items():
        stem, replacement_count = re.subn(rf"(?<![A-Za-z]){image_token}(?![A-Za-z])", label_token, images_path.stem)
        labels_path = images_path.with_stem(stem)
        if replacement_count and labels_path.exists():
            return labels_path
    return None


def _load_paired_labels(images_path: Path) -> Indices:
    # If the labels were deleted after the dataset was opened, loading `images_path` raises a DataError that names it.
    return load_labels(_find_labels_path(images_path) or images_path)


def find_paired_image_arrays(directory: Path) -> list[Path]:
    """Return the image arrays in `directory` that have a labels file, omitting training sets if a test set exists."""
    paths = [directory / name for name in list_array_names(directory) if _find_labels_path(directory / name)]
    if any("test" in path.stem for path in paths):
        return [path for path in paths if "train" not in path.stem]
    return paths


class PairedArrayDataset(Dataset):
    """A dataset of NAME_data.npy and NAME_labels.npy, or of CORRUPTION/test_images.npy and test_labels.npy."""

    @staticmethod
    def find_corruption_paths(directory: Path) -> dict[str, Path]:
        """Return the image array of each corruption, or an empty dict if `directory` does not have this layout."""
        paths = find_paired_image_arrays(directory)
        if len(paths) == 1:
            return {NATURAL: paths[0]}
        if paths:
            return index_corruption_paths((re.sub(_IMAGE_TOKEN_SUFFIX, "", path.stem), path) for path in paths)

        paths_by_directory = {child: find_paired_image_arrays(child) for child in list_subdirectories(directory)}
        if not any(paths_by_directory.values()):
            return {}
        for child, child_paths in paths_by_directory.items():
            if not child_paths and list_array_names(child):
                raise DataError(
                    f"{child} has no pair of image and label arrays, unlike its sibling directories. "
                    "Add the missing file, or move the directory out of the dataset."
                )
        return index_corruption_paths(
            (child.name, path) for child, child_paths in paths_by_directory.items() for path in child_paths
        )

    @property
    def native_classes(self) -> None:
        return None

    def has_severities(self, corruption: str) -> bool:
        return False

    def _collect_native_labels(self) -> set[int]:
        return {label for path in self.corruption_paths.values() for label in _load_paired_labels(path).tolist()}

    def _load_native_images(self, corruption: str, severity: int) -> ArrayImages:
        path = self.corruption_paths[corruption]
        labels = _load_paired_labels(path)
        image_count = count_images(path)
        if len(labels) != image_count:
            raise DataError(f"{path} has {image_count} images, but {_find_labels_path(path)} has {len(labels)} labels.")
        return ArrayImages(directory=path.parent, names=(path.name,), labels=labels, rows=np.arange(image_count))
