"""Validated reading of .npy files that contain images or labels."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import DataError
from .images import Indices


def open_array(path: Path) -> NDArray[Any]:
    """Memory-map a .npy file read-only, raising `DataError` if it is missing, truncated or pickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise DataError(f"{path} is missing, truncated or not a plain NumPy array ({error}). Replace it.") from None


def count_images(path: Path) -> int:
    """Return the length of an array, raising `DataError` unless it contains uint8 RGB or grayscale images."""
    array = open_array(path)
    has_image_shape = array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (1, 3))
    if array.dtype != np.uint8 or not has_image_shape:
        raise DataError(
            f"{path} contains {array.dtype} of shape {array.shape}. Save it as uint8 of shape (n, height, width, 3), "
            "or with one channel. If it contains no images, move it out of the dataset."
        )
    return len(array)


def load_labels(path: Path) -> Indices:
    """Load labels of shape (n,), raising `DataError` unless they are a vector or column of non-negative integers."""
    labels = open_array(path)
    has_label_shape = labels.ndim == 1 or (labels.ndim == 2 and labels.shape[1] == 1)
    if not has_label_shape or labels.dtype.kind not in "iu" or not len(labels) or labels.min() < 0:
        raise DataError(
            f"{path} contains {labels.dtype} of shape {labels.shape}. Save it as a 1-D array of non-negative integers."
        )
    return np.array(labels, np.int64).ravel()
