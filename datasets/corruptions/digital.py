"""The digital corruptions."""

from io import BytesIO

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from .filters import FloatArray, adjust_hsv, apply_gaussian_filter


def _convert_to_pil(images: FloatArray) -> list[Image.Image]:
    return [Image.fromarray(image) for image in np.round(images * 255).astype(np.uint8)]


def _convert_from_pil(images: list[Image.Image]) -> FloatArray:
    return np.asarray(np.array(images) / 255)


def adjust_contrast(images: FloatArray, rng: Generator, *, factor: float) -> FloatArray:
    """Multiply each value's deviation from the mean of its image and channel by `factor`."""
    means = images.mean((1, 2), keepdims=True)
    return np.asarray(means + factor * (images - means))


def adjust_saturation(images: FloatArray, rng: Generator, *, factor: float, shift: float) -> FloatArray:
    return adjust_hsv(images, saturation_factor=factor, saturation_shift=shift)


def apply_pixelation(images: FloatArray, rng: Generator, *, factor: float) -> FloatArray:
    """Resize by `factor` and back to the original size, with a box filter."""
    _, height, width, _ = images.shape
    reduced_size = (max(1, int(width * factor)), max(1, int(height * factor)))
    reduced_images = [image.resize(reduced_size, Image.Resampling.BOX) for image in _convert_to_pil(images)]
    return _convert_from_pil([image.resize((width, height), Image.Resampling.BOX) for image in reduced_images])


def apply_jpeg_compression(images: FloatArray, rng: Generator, *, quality: int) -> FloatArray:
    def compress_image(image: Image.Image) -> Image.Image:
        buffer = BytesIO()
        image.save(buffer, "JPEG", quality=quality)
        return Image.open(buffer)

    return _convert_from_pil([compress_image(image) for image in _convert_to_pil(images)])


def apply_elastic_transform(
    images: FloatArray, rng: Generator, *, alpha: float, sigma: float, max_affine_offset: float
) -> FloatArray:
    """Apply a random affine transform and then a random smooth displacement field.

    Args:
        images: Batch of shape (batch_size, height, width, 3).
        rng: Source of the random draws.
        alpha: Scale of the displacement field, in pixels.
        sigma: Standard deviation of the Gaussian that smooths the field, in pixels.
        max_affine_offset: Maximum offset of the three control points of the affine transform, in pixels.
    """
    batch_size, height, width, _ = images.shape
    center = np.array([width, height]) // 2
    source_points = center + max(1, min(height, width) // 3) * np.array([[1, 1], [1, -1], [-1, -1]])
    target_points = source_points + rng.uniform(-max_affine_offset, max_affine_offset, (batch_size, 3, 2))
    noise = rng.uniform(-1, 1, (batch_size, height, width, 2))
    displacements = alpha * apply_gaussian_filter(noise, sigma, mode="reflect", truncate=3)
    pixel_grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))
    coordinates = (pixel_grid + displacements).astype(np.float32)

    output = np.empty_like(images)
    for index, image in enumerate(images.astype(np.float32)):
        matrix = cv2.getAffineTransform(source_points.astype(np.float32), target_points[index].astype(np.float32))
        warped = cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT_101)
        x_coordinates = coordinates[index, ..., 0]
        y_coordinates = coordinates[index, ..., 1]
        output[index] = cv2.remap(warped, x_coordinates, y_coordinates, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return output
