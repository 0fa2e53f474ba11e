"""The 19 corruptions of Hendrycks and Dietterich (2019), seeded and vectorized over a batch.

Each corruption function takes `images` of shape (batch_size, height, width, 3) with values in [0, 1], a random
generator, and the keyword arguments in `parameters.py`. It returns images of the same shape, which are not clipped.
"""

from collections.abc import Callable, Sequence

import numpy as np

from paretotta.datasets.images import Pixels

from . import blur, digital, noise, weather
from .filters import FloatArray, convert_to_uint8
from .parameters import get_parameters

_CORRUPTION_FUNCTIONS: dict[str, Callable[..., FloatArray]] = {
    "gaussian_noise": noise.add_gaussian_noise,
    "shot_noise": noise.add_shot_noise,
    "impulse_noise": noise.add_impulse_noise,
    "speckle_noise": noise.add_speckle_noise,
    "defocus_blur": blur.apply_defocus_blur,
    "glass_blur": blur.apply_glass_blur,
    "motion_blur": blur.apply_motion_blur,
    "zoom_blur": blur.apply_zoom_blur,
    "gaussian_blur": blur.apply_gaussian_blur,
    "snow": weather.add_snow,
    "frost": weather.add_frost,
    "fog": weather.add_fog,
    "brightness": weather.adjust_brightness,
    "spatter": weather.add_spatter,
    "contrast": digital.adjust_contrast,
    "elastic_transform": digital.apply_elastic_transform,
    "pixelate": digital.apply_pixelation,
    "jpeg_compression": digital.apply_jpeg_compression,
    "saturate": digital.adjust_saturation,
}


def corrupt_images(
    pixels: Pixels, name: str, severity: int, scale: int, rng: np.random.Generator, frost_photos: Sequence[Pixels] = ()
) -> Pixels:
    """Apply one corruption to a batch.

    Args:
        pixels: uint8 RGB images of shape (batch_size, height, width, 3).
        name: One of `CORRUPTIONS`.
        severity: From 1 to 5.
        scale: 32 for CIFAR-10-C's parameters, or 224 for ImageNet-C's. The images may have any size.
        rng: Source of all random draws.
        frost_photos: RGB photos of shape (photo_height, photo_width, 3) for `frost`. If there are none, it uses a
            procedural texture.

    Returns:
        uint8 images with the shape of `pixels`.

    Raises:
        DataError: A frost photo is too small for the images.
    """
    arguments: dict[str, object] = dict(get_parameters(name, severity, scale))
    if name == "frost":
        arguments["photos"] = frost_photos
    return convert_to_uint8(_CORRUPTION_FUNCTIONS[name](pixels / 255, rng, **arguments))
