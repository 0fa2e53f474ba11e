"""The weather corruptions. Lengths are in pixels."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from paretotta.datasets.errors import DataError
from paretotta.datasets.images import Pixels

from .filters import (
    FloatArray,
    adjust_hsv,
    apply_gaussian_filter,
    apply_motion_filter,
    convert_to_uint8,
    draw_plasma_fractal,
    zoom_center,
)

LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]])
MUD_COLOR = np.array([63, 42, 20]) / 255
WATER_COLOR = np.array([175, 238, 238]) / 255
ICE_COLOR = np.array([225, 240, 255]) / 255
EMBOSS_KERNEL = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])


def add_snow(
    images: FloatArray,
    rng: Generator,
    *,
    mean: float,
    std: float,
    zoom: float,
    threshold: float,
    blur_radius: int,
    blur_sigma: float,
    image_weight: float,
) -> FloatArray:
    """Brighten the images, and add a layer of snowflakes and its rotation by 180 degrees.

    The layer is Gaussian noise with `mean` and `std`, magnified by `zoom`, set to 0 below `threshold` and blurred
    along a random, mostly vertical direction. `image_weight` blends each image with its brightened copy.
    """
    flakes = zoom_center(rng.normal(mean, std, (*images.shape[:3], 1)), zoom)
    flakes = convert_to_uint8(flakes * (flakes >= threshold)) / 255
    flakes = apply_motion_filter(flakes, blur_radius, blur_sigma, rng.uniform(-135, -45, len(images)))
    brightened = np.maximum(images, 1.5 * (images @ LUMA_WEIGHTS) + 0.5)
    background = image_weight * images + (1 - image_weight) * brightened
    return np.asarray(background + flakes + flakes[:, ::-1, ::-1])


def add_frost(
    images: FloatArray,
    rng: Generator,
    *,
    image_weight: float,
    frost_weight: float,
    photo_scale: float,
    photos: Sequence[Pixels],
) -> FloatArray:
    """Blend each image with a random crop of a photo that is resized by `photo_scale`, or with a procedural texture."""
    batch_size, height, width, _ = images.shape
    if not photos:
        return image_weight * images + frost_weight * _draw_frost_texture(batch_size, height, width, rng)
    resized_photos = [cv2.resize(photo, None, fx=photo_scale, fy=photo_scale) for photo in photos]
    for photo, resized_photo in zip(photos, resized_photos, strict=True):
        if resized_photo.shape[0] < height or resized_photo.shape[1] < width:
            raise DataError(
                f"Frost photos must be at least {width / photo_scale:.0f}×{height / photo_scale:.0f} pixels, "
                f"got {photo.shape[1]}×{photo.shape[0]}."
            )
    crops = []
    for _ in range(batch_size):
        resized_photo = resized_photos[rng.integers(len(resized_photos))]
        top = rng.integers(resized_photo.shape[0] - height + 1)
        left = rng.integers(resized_photo.shape[1] - width + 1)
        crops.append(resized_photo[top : top + height, left : left + width])
    return np.asarray(image_weight * images + frost_weight * np.stack(crops) / 255)


def _draw_frost_texture(batch_size: int, height: int, width: int, rng: Generator) -> FloatArray:
    """Draw a substitute for frost photos: a plasma fractal with line-shaped crystals in three random directions."""
    point_layers = (rng.random((3, batch_size, height, width, 1)) < 0.03).astype(float)
    length = max(2, height // 24)
    crystals = sum(
        apply_motion_filter(layer, length, length, rng.uniform(0, 360, batch_size)) for layer in point_layers
    )
    haze = draw_plasma_fractal(batch_size, height, width, 1.5, rng)
    return np.asarray(np.clip(0.35 + 0.45 * haze + length * crystals / 2, 0, 1) * ICE_COLOR)


def add_fog(images: FloatArray, rng: Generator, *, density: float, decay: float) -> FloatArray:
    """Add a plasma fractal with amplitude `density`, and rescale so that no value exceeds the image's maximum."""
    batch_size, height, width, _ = images.shape
    max_values = images.max((1, 2, 3), keepdims=True)
    fog = density * draw_plasma_fractal(batch_size, height, width, decay, rng)
    return np.asarray((images + fog) * max_values / (max_values + density))


def adjust_brightness(images: FloatArray, rng: Generator, *, shift: float) -> FloatArray:
    return adjust_hsv(images, value_shift=shift)


def add_spatter(
    images: FloatArray,
    rng: Generator,
    *,
    mean: float,
    std: float,
    sigma: float,
    threshold: float,
    strength: float,
    is_mud: bool,
) -> FloatArray:
    """Add drops of mud or water where Gaussian noise with `mean` and `std`, smoothed by `sigma`, reaches `threshold`.

    For mud, `strength` is the standard deviation of a blur of the mask. For water, it is the opacity.
    """
    liquid = apply_gaussian_filter(rng.normal(mean, std, (*images.shape[:3], 1)), sigma)
    liquid *= liquid >= threshold
    if is_mud:
        mask = apply_gaussian_filter((liquid > 0).astype(float), strength)
        mask *= mask >= 0.8
        return np.asarray(images * (1 - mask) + MUD_COLOR * mask)
    # Values above 1 overflow and wrap around, as in the original generator.
    layers = (liquid[..., 0] * 255).astype(int).astype(np.uint8)
    drops = np.stack([_shade_drops(layer) for layer in layers])
    return np.asarray(images + strength * drops[..., None] * WATER_COLOR)


def _shade_drops(layer: Pixels) -> FloatArray:
    """Emboss a uint8 layer of shape (height, width) by the distance to its edges, and normalize it to [0, 1]."""
    edge_distances = np.minimum(cv2.distanceTransform(255 - cv2.Canny(layer, 50, 150), cv2.DIST_L2, 5), 20)
    equalized = cv2.equalizeHist(cv2.blur(edge_distances, (3, 3)).astype(np.uint8))
    relief = cv2.filter2D(equalized, cv2.CV_8U, EMBOSS_KERNEL)
    shaded = layer * cv2.blur(relief, (3, 3)).astype(float)
    return np.asarray(shaded / max(shaded.max(), 1))
