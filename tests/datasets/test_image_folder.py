"""Tests of the labels and the file formats of datasets of image files."""

import numpy as np
import pytest
from input_files import read_all_pixels, write_class_directories
from PIL import Image

from paretotta.datasets.clean import open_clean_images
from paretotta.datasets.errors import DataError
from paretotta.datasets.layouts import open_dataset


def test_subset_of_wordnet_ids_gets_imagenet_labels(tmp_path):
    write_class_directories(tmp_path / "weather/fog/5", ("n01440764", "n01494475", "n15075141", None))
    assert sorted(set(open_dataset(tmp_path).get_images("fog", 5).labels)) == [0, 4, 999]


def test_class_missing_from_one_corruption_does_not_shift_labels(tmp_path):
    write_class_directories(tmp_path / "fog/5")
    write_class_directories(tmp_path / "snow/5", (None, "b", "c", "d"))
    assert open_dataset(tmp_path).get_images("snow", 5).labels.min() == 1


def test_numeric_class_names_with_ambiguous_order_are_rejected(tmp_path):
    write_class_directories(tmp_path, ("1", "2", "10", "11"))
    with pytest.raises(DataError, match="sort differently"):
        open_clean_images(str(tmp_path), train=False)


def test_color_modes_are_converted_to_rgb_and_metadata_files_are_ignored(tmp_path):
    class_directory = tmp_path / "cat"
    class_directory.mkdir()
    gray_image = Image.new("RGB", (8, 8), (90, 90, 90))
    modes_by_name = {
        "a.JPEG": "RGB",
        "b.jpg": "L",
        "c.jpg": "CMYK",
        "d.png": "RGBA",
        "e.PNG": "LA",
        "f.gif": "L",
        "g.jfif": "L",
    }
    for name, mode in modes_by_name.items():
        gray_image.convert(mode).save(class_directory / name)
    for name in ("cat/.DS_Store", "cat/Thumbs.db", "cat/._a.JPEG", ".DS_Store", "__MACOSX/cat/x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"junk")
    images, classes = open_clean_images(str(tmp_path), train=False)
    assert classes == ("cat",)
    np.testing.assert_allclose(read_all_pixels(images), np.full((7, 8, 8, 3), 90), atol=1)
