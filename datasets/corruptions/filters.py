"""Filters that several corruptions share. `images` has shape (batch_size, height, width, channels), in [0, 1]."""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from paretotta.datasets.images import Pixels

FloatArray = NDArray[np.floating[Any]]


def convert_to_uint8(images: FloatArray) -> Pixels:
    """Clip to [0, 1], scale to [0, 255] and truncate, because the original generator does not round."""
    return (np.clip(images, 0, 1) * 255).astype(np.uint8)


def convert_to_planar(images: FloatArray) -> FloatArray:
    """Return an array with the same shape and values in which each channel of an image is contiguous in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(images, 3, 1)), 1, 3)


def _apply_separable_filter(
    images: FloatArray, vertical_matrix: FloatArray, horizontal_matrix: FloatArray
) -> FloatArray:
    """Apply one linear map to the columns and one to the rows. Matrix products are faster here than convolutions."""
    filtered: FloatArray = vertical_matrix @ np.moveaxis(convert_to_planar(images), 3, 1) @ horizontal_matrix.T
    return np.moveaxis(filtered, 1, 3)


@lru_cache(32)
def _create_gaussian_matrix(length: int, sigma: float, mode: str, truncate: float) -> FloatArray:
    return np.asarray(ndimage.gaussian_filter(np.eye(length), (sigma, 0), mode=mode, truncate=truncate))


def apply_gaussian_filter(images: FloatArray, sigma: float, mode: str = "nearest", truncate: float = 4) -> FloatArray:
    """Filter along the height and width. The arguments are those of `scipy.ndimage.gaussian_filter`."""
    _, height, width, _ = images.shape
    vertical_matrix = _create_gaussian_matrix(height, sigma, mode, truncate)
    horizontal_matrix = _create_gaussian_matrix(width, sigma, mode, truncate)
    return _apply_separable_filter(images, vertical_matrix, horizontal_matrix)


@lru_cache(64)
def _create_zoom_matrix(length: int, factor: float) -> FloatArray:
    crop_length = math.ceil(length / factor)
    crop_start = (length - crop_length) // 2
    crop_matrix = np.eye(length)[crop_start : crop_start + crop_length]
    zoom_matrix = ndimage.zoom(crop_matrix, (factor, 1), order=1, mode="nearest")
    margin = (len(zoom_matrix) - length) // 2
    return np.asarray(zoom_matrix[margin : margin + length])


def zoom_center(images: FloatArray, factor: float) -> FloatArray:
    """Magnify the center of each image by `factor` with bilinear interpolation, preserving the shape."""
    _, height, width, _ = images.shape
    return _apply_separable_filter(images, _create_zoom_matrix(height, factor), _create_zoom_matrix(width, factor))


def apply_motion_filter(images: FloatArray, radius: int, sigma: float, angles_degrees: FloatArray) -> FloatArray:
    """Apply ImageMagick's motion blur, a one-sided line of Gaussian taps, and round the result to 8 bits.

    Args:
        images: Batch of shape (batch_size, height, width, channels).
        radius: Half the length of the line, in pixels.
        sigma: Standard deviation of the tap weights, in pixels.
        angles_degrees: Direction of the line for each image, of shape (batch_size,).
    """
    distances = np.arange(2 * radius + 1)
    weights = np.exp(-(distances**2) / (2 * sigma**2))
    output = np.empty_like(images)
    for index, angle in enumerate(np.radians(angles_degrees)):
        rows = np.ceil(distances * np.sin(angle) - 0.5).astype(int)
        columns = np.ceil(distances * np.cos(angle) - 0.5).astype(int)
        kernel = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1))
        np.add.at(kernel, (rows - rows.min(), columns - columns.min()), weights / weights.sum())
        anchor = (int(-columns.min()), int(-rows.min()))
        blurred = cv2.filter2D(images[index], -1, kernel, anchor=anchor, borderType=cv2.BORDER_REPLICATE)
        # OpenCV drops a channel axis of size 1.
        output[index] = blurred.reshape(images.shape[1:])
    return np.round(output * 255) / 255


def draw_plasma_fractal(batch_size: int, height: int, width: int, decay: float, rng: np.random.Generator) -> FloatArray:
    """Draw periodic diamond-square height maps in [0, 1], of shape (batch_size, height, width, 1).

    The noise amplitude is divided by `decay**2` at each level, so a larger `decay` gives a smoother map.
    """
    grid = np.zeros((batch_size, 1, 1))
    amplitude = 1.0
    while grid.shape[1] < max(height, width, 2):
        horizontal_sums = grid + np.roll(grid, -1, 2)
        vertical_sums = grid + np.roll(grid, -1, 1)
        noise = rng.uniform(-amplitude, amplitude, (3, *grid.shape))
        centers = (horizontal_sums + np.roll(horizontal_sums, -1, 1)) / 4 + noise[0]
        refined_grid = np.empty((batch_size, 2 * grid.shape[1], 2 * grid.shape[2]))
        refined_grid[:, ::2, ::2] = grid
        refined_grid[:, 1::2, 1::2] = centers
        refined_grid[:, ::2, 1::2] = (horizontal_sums + centers + np.roll(centers, 1, 1)) / 4 + noise[1]
        refined_grid[:, 1::2, ::2] = (vertical_sums + centers + np.roll(centers, 1, 2)) / 4 + noise[2]
        grid = refined_grid
        amplitude /= decay**2
    grid -= grid.min((1, 2), keepdims=True)
    return np.asarray(grid / grid.max((1, 2), keepdims=True))[:, :height, :width, None]


def adjust_hsv(
    images: FloatArray, *, saturation_factor: float = 1, saturation_shift: float = 0, value_shift: float = 0
) -> FloatArray:
    """Apply an affine map to the HSV saturation of RGB images and shift their value, preserving the hue."""
    images = convert_to_planar(images)
    value = images.max(3, keepdims=True)
    chroma = value - images.min(3, keepdims=True)
    # This is each channel's distance below the maximum, in units of chroma. Gray has hue 0, which is red.
    channel_distances = np.where(chroma > 0, (value - images) / np.maximum(chroma, 1e-12), [0, 1, 1])
    saturation = np.clip(saturation_factor * chroma / np.maximum(value, 1e-12) + saturation_shift, 0, 1)
    return np.asarray(np.clip(value + value_shift, 0, 1) * (1 - saturation * channel_distances))
