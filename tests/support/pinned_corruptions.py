"""The fixed inputs on which paretotta's corruptions are compared with the original generator."""

import cv2
import numpy as np

from paretotta.datasets.corruptions import corrupt_images

# Only a sample of each image is recorded, because the whole images would take 14 MB.
SAMPLED_VALUE_COUNT = 600


def create_test_image(side, seed=0):
    """Create an RGB image with color noise at three scales, and with a gray and a black square that add edges."""
    rng = np.random.default_rng([side, seed])
    layers = [cv2.resize(rng.random((grid_size, grid_size, 3)), (side, side)) for grid_size in (3, side // 4, side)]
    image = (255 * (0.6 * layers[0] + 0.3 * layers[1] + 0.1 * layers[2])).astype(np.uint8)
    image[side // 8 : side // 3, side // 8 : side // 3] = 200
    image[side // 2 : 3 * side // 4, side // 2 : 3 * side // 4] = 0
    return image


FROST_PHOTOS = [create_test_image(300, seed) for seed in range(1, 6)]


def create_severity_rng(severity):
    return np.random.default_rng(severity)


def corrupt_test_image(name, severity, side):
    """Corrupt the test image of `side` pixels, 32 or 224, with the parameters for that size."""
    batch = create_test_image(side)[None]
    return corrupt_images(batch, name, severity, side, create_severity_rng(severity), FROST_PHOTOS)[0]


def sample_values(image):
    """Return the values of `image` at fixed pseudo-random positions."""
    return image.ravel()[np.random.default_rng(0).choice(image.size, SAMPLED_VALUE_COUNT, replace=False)]
