"""The blur corruptions. Lengths are in pixels."""

import cv2
import numpy as np
from numpy.random import Generator

from paretotta.datasets.images import Indices

from .filters import (
    FloatArray,
    apply_gaussian_filter,
    apply_motion_filter,
    convert_to_planar,
    convert_to_uint8,
    zoom_center,
)


def apply_gaussian_blur(images: FloatArray, rng: Generator, *, sigma: float) -> FloatArray:
    return apply_gaussian_filter(images, sigma)


def apply_defocus_blur(images: FloatArray, rng: Generator, *, radius: float, antialias_sigma: float) -> FloatArray:
    """Convolve with a disk of `radius` whose edge is smoothed by a Gaussian of `antialias_sigma`."""
    if radius > 8:
        kernel_radius = int(radius)
        antialias_size = 5
    else:
        kernel_radius = min(8, int(radius) + 2)
        antialias_size = 3
    offsets = np.arange(-kernel_radius, kernel_radius + 1)
    disk = (offsets[:, None] ** 2 + offsets**2 <= radius**2).astype(np.float32)
    kernel = cv2.GaussianBlur(disk / disk.sum(), (antialias_size, antialias_size), antialias_sigma)
    return np.stack([cv2.filter2D(image, -1, kernel) for image in images]).astype(float)


def apply_glass_blur(
    images: FloatArray, rng: Generator, *, sigma: float, max_offset: int, iteration_count: int
) -> FloatArray:
    """Blur, replace each pixel by a random neighbor within `max_offset` in each iteration, and blur again."""
    batch_size, height, width, _ = images.shape
    pixels = convert_to_uint8(apply_gaussian_filter(images, sigma)).reshape(batch_size, height * width, 3)
    batch_indices = np.arange(batch_size)[:, None]
    for _ in range(iteration_count):
        pixels = pixels[batch_indices, _draw_glass_sources(batch_size, height, width, max_offset, rng)]
    return apply_gaussian_filter(pixels.reshape(images.shape) / 255, sigma)


def _draw_glass_sources(batch_size: int, height: int, width: int, max_offset: int, rng: Generator) -> Indices:
    """Return the flat index of the input pixel that each output pixel equals, of shape (batch_size, height * width).

    The original generator loops over the pixels in reverse row-major order. It intends to swap each with a neighbor,
    but its swap of two NumPy views only copies the neighbor. This function reproduces those in-place copies.
    """
    rows = np.arange(height - max_offset, max_offset, -1)
    columns = np.arange(width - max_offset, max_offset, -1)
    targets = (rows[:, None] * width + columns).ravel()
    row_offsets, column_offsets = rng.integers(-max_offset, max_offset, (2, batch_size, len(targets)))
    positions = np.arange(height * width)
    sources = np.tile(positions, (batch_size, 1))
    sources[:, targets] += row_offsets * width + column_offsets

    # A source at a higher position has already been overwritten. Pointer jumping follows each chain of such copies to
    # its root, which is the pixel that read an unmodified value.
    batch_indices = np.arange(batch_size)[:, None]
    roots = np.where(sources > positions, sources, positions)
    while not np.array_equal(next_roots := roots[batch_indices, roots], roots):
        roots = next_roots
    return np.asarray(sources[batch_indices, roots])


def apply_motion_blur(images: FloatArray, rng: Generator, *, radius: int, sigma: float) -> FloatArray:
    """Blur each image along a random direction within 45 degrees of the horizontal."""
    return apply_motion_filter(images, radius, sigma, rng.uniform(-45, 45, len(images)))


def apply_zoom_blur(images: FloatArray, rng: Generator, *, zoom_count: int, zoom_step: float) -> FloatArray:
    """Average each image with `zoom_count` copies that are zoomed by 1, 1 + `zoom_step`, and so on."""
    images = convert_to_planar(images)
    # The original generator also uses `arange`, whose 1.25 is slightly above 1.25 and makes a zoom one pixel wider.
    factors = np.arange(1, 2, zoom_step)[:zoom_count]
    return sum((zoom_center(images, float(factor)) for factor in factors), start=images) / (zoom_count + 1)
