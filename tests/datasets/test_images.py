"""Tests of image decoding and resizing."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from paretotta.datasets.images import decode_image


def test_decoding_applies_exif_orientation(tmp_path):
    exif = Image.Exif()
    # Orientation 6 is a rotation by 90 degrees.
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (12, 8)).save(tmp_path / "a.jpg", exif=exif)
    assert decode_image(tmp_path / "a.jpg").shape == (12, 8, 3)


def test_image_of_target_size_is_not_cropped(tmp_path):
    bordered_image = np.pad(np.zeros((222, 222, 3), np.uint8), ((1, 1), (1, 1), (0, 0)), constant_values=255)
    Image.fromarray(bordered_image).save(tmp_path / "a.png")
    assert np.array_equal(decode_image(tmp_path / "a.png"), bordered_image)
    assert np.array_equal(decode_image(tmp_path / "a.png", 224), bordered_image)


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (301, 301)])
def test_large_image_resize_matches_torchvision(tmp_path, size):
    from torchvision.transforms.functional import center_crop, resize

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8))
    image.save(tmp_path / "a.png")
    assert np.array_equal(decode_image(tmp_path / "a.png", 224), center_crop(resize(image, 256), 224))
