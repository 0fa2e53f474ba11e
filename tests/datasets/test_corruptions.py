"""Tests of the corruptions against the original generator and against reference implementations."""

import colorsys

import numpy as np
import pytest
from input_files import create_pixels
from pinned_corruptions import corrupt_test_image, sample_values
from scipy import ndimage
from trace_networks import DATA_DIRECTORY

from paretotta.datasets.catalog import CORRUPTIONS
from paretotta.datasets.corruptions import blur, corrupt_images, filters

PIXELS = create_pixels(6, 32)[0]
IMAGES = PIXELS / 255


def create_rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize(("scale", "size"), [(32, (32, 32)), (32, (9, 14)), (224, (130, 150))])
def test_corruption_is_deterministic_and_preserves_shape(name, scale, size):
    pixels = create_rng().integers(0, 256, (2, *size, 3), dtype=np.uint8)
    outputs = {severity: corrupt_images(pixels, name, severity, scale, create_rng()) for severity in (1, 3, 5)}
    for output in outputs.values():
        assert output.shape == pixels.shape
        assert output.dtype == np.uint8
    assert np.array_equal(outputs[5], corrupt_images(pixels, name, 5, scale, create_rng()))
    assert not np.array_equal(outputs[5], pixels)


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("side", [32, 224])
def test_corruption_matches_original_generator(name, side):
    # ImageMagick's motion blur rounds differently by one gray level, and snow adds two such blurs.
    tolerance = 2 if name == "snow" else 1
    for severity, expected in enumerate(np.load(DATA_DIRECTORY / "corruptions.npz")[f"{side}/{name}"], start=1):
        actual = sample_values(corrupt_test_image(name, severity, side))
        assert np.abs(actual - expected.astype(int)).max() <= tolerance, severity


def test_noise_magnitudes_match_published_parameters():
    gray = np.full((20, 32, 32, 3), 128, np.uint8)
    gaussian = corrupt_images(gray, "gaussian_noise", 5, 32, create_rng())
    shot = corrupt_images(gray, "shot_noise", 5, 32, create_rng())
    impulse = corrupt_images(gray, "impulse_noise", 5, 224, create_rng())
    assert gaussian.std() / 255 == pytest.approx(0.1, rel=0.02)
    assert shot.std() / 255 == pytest.approx((0.5 / 50) ** 0.5, rel=0.02)
    assert (impulse != 128).mean() == pytest.approx(0.27, rel=0.03)


@pytest.mark.parametrize("max_offset", [1, 3])
def test_glass_blur_matches_sequential_copies(max_offset):
    expected = PIXELS.copy()
    coordinates = range(32 - max_offset, max_offset, -1)
    positions = [(row, column) for row in coordinates for column in coordinates]
    row_offsets, column_offsets = create_rng().integers(-max_offset, max_offset, (2, len(PIXELS), len(positions)))
    for image, image_row_offsets, image_column_offsets in zip(expected, row_offsets, column_offsets, strict=True):
        for (row, column), dy, dx in zip(positions, image_row_offsets, image_column_offsets, strict=True):
            image[row, column] = image[row + dy, column + dx]
    actual = blur.apply_glass_blur(IMAGES, create_rng(), sigma=0, max_offset=max_offset, iteration_count=1)
    np.testing.assert_allclose(actual * 255, expected)


def test_gaussian_filter_matches_scipy():
    expected = ndimage.gaussian_filter(IMAGES, (0, 1.5, 1.5, 0), mode="nearest")
    np.testing.assert_allclose(filters.apply_gaussian_filter(IMAGES, 1.5), expected)


def test_center_zoom_matches_scipy():
    expected = ndimage.zoom(IMAGES[0, 8:24, 8:24], (2, 2, 1), order=1, mode="nearest")
    np.testing.assert_allclose(filters.zoom_center(IMAGES, 2)[0], expected)


def test_hsv_adjustment_matches_colorsys():
    hsv_pixels = [colorsys.rgb_to_hsv(*pixel) for pixel in IMAGES[0, 0]]
    expected = [
        colorsys.hsv_to_rgb(hue, min(1, 2 * saturation + 0.1), min(1, value + 0.2))
        for hue, saturation, value in hsv_pixels
    ]
    actual = filters.adjust_hsv(IMAGES, saturation_factor=2, saturation_shift=0.1, value_shift=0.2)
    np.testing.assert_allclose(actual[0, 0], expected, atol=1e-12)


def test_frost_blends_photos_and_rejects_small_ones():
    photo = np.full((200, 200, 3), 100, np.uint8)
    actual = corrupt_images(PIXELS, "frost", 5, 32, create_rng(), [photo])
    np.testing.assert_allclose(actual, 0.75 * PIXELS + 45, atol=1)
    with pytest.raises(ValueError, match="at least 160×160"):
        corrupt_images(PIXELS, "frost", 5, 32, create_rng(), [photo[:100]])
