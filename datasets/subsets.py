"""Deterministic subsets of a dataset. They do not depend on a trial's seed, and they preserve the image order."""

from importlib.metadata import distribution

import numpy as np

from .errors import DataError
from .images import FileImages, Images, Indices, StoredImages

_INVERSE_GOLDEN_RATIO = 0.6180339887498949


def _compute_ranks_within_class(labels: Indices) -> Indices:
    """Return, for each image, the number of earlier images that have the same label."""
    indices_by_class = np.argsort(labels, kind="stable")
    sorted_labels = labels[indices_by_class]
    ranks = np.empty_like(labels)
    ranks[indices_by_class] = np.arange(len(labels)) - np.searchsorted(sorted_labels, sorted_labels)
    return ranks


def select_balanced_subset[AnyImages: (StoredImages, Images)](images: AnyImages, sample_count: int) -> AnyImages:
    """Select the first images of each class in round-robin order, so that class sizes differ by at most one.

    Raises:
        DataError: `sample_count` exceeds the number of images.
    """
    labels = images.labels
    if sample_count > len(labels):
        raise DataError(f"samples: got {sample_count}, but the dataset has only {len(labels)} images. Lower it.")
    # This low-discrepancy order spreads the last, partial round over all labels instead of favoring the lowest.
    class_sort_keys = (labels * _INVERSE_GOLDEN_RATIO) % 1
    round_robin_order = np.lexsort((class_sort_keys, _compute_ranks_within_class(labels)))
    return images.take(np.sort(round_robin_order[:sample_count]))


def select_half(images: StoredImages, subset: str) -> StoredImages:
    """Select every second image of each class. The halves for `subset` "search" and "test" are disjoint."""
    indices_by_class = np.argsort(images.labels, kind="stable")
    offset = 1 if subset == "search" else 0
    return images.take(np.sort(indices_by_class[offset::2]))


def select_robustbench_subset(images: StoredImages) -> StoredImages:
    """Select the 5,000 ImageNet validation images that RobustBench lists.

    Raises:
        ImportError: RobustBench is not installed.
        DataError: `images` is an array, or lacks a listed file.
    """
    list_path = distribution("robustbench").locate_file("robustbench/helper_files/imagenet_test_image_ids.txt")
    if not isinstance(images, FileImages):
        raise DataError("subset: RobustBench's list names ImageNet files, but this dataset contains arrays.")
    listed_names = list_path.read_text().split()
    # A generated dataset stores its clean images as PNG.
    indices_by_name = {name.replace(".png", ".JPEG"): index for index, name in enumerate(images.names)}
    if missing_names := [name for name in listed_names if name not in indices_by_name]:
        raise DataError(
            f"subset: {images.directory} lacks {len(missing_names)} of RobustBench's images, "
            f"such as {missing_names[0]}."
        )
    return images.take(np.sort([indices_by_name[name] for name in listed_names]))
