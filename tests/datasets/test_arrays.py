"""Tests of the stacked array layout."""

import os

import numpy as np
import pytest
from input_files import create_pixels, read_all_pixels, write_arrays

from paretotta.datasets.errors import DataError
from paretotta.datasets.fingerprint import compute_fingerprint
from paretotta.datasets.layouts import open_dataset


def test_severity_selects_same_rows_with_tiled_and_untiled_labels(tmp_path):
    directory = write_arrays(tmp_path / "download" / "CIFAR-10-C")
    images = open_dataset(tmp_path / "download").get_images("fog", 2)
    assert np.array_equal(read_all_pixels(images), create_pixels(seed=1)[0])
    tiled_fingerprint = compute_fingerprint(images)
    np.save(directory / "labels.npy", create_pixels()[1])
    assert compute_fingerprint(open_dataset(directory).get_images("fog", 2)) == tiled_fingerprint


@pytest.mark.parametrize(
    ("file_stem", "array", "message"),
    [
        ("fog", np.zeros((200, 8, 8, 3), np.float32), "Save it as uint8"),
        ("fog", np.zeros((200, 3, 8, 8), np.uint8), r"\(n, height, width, 3\)"),
        ("fog", np.zeros((199, 8, 8, 3), np.uint8), "not 5 equal severities"),
        ("fog", np.array([{}], object), "not a plain NumPy array"),
        ("labels", np.zeros(39, int), "needs 40 or 200"),
        ("labels", np.zeros((200, 4), int), "1-D"),
        ("labels", np.arange(200), "does not repeat"),
    ],
)
def test_invalid_array_error_names_file(tmp_path, file_stem, array, message):
    directory = write_arrays(tmp_path / "data")
    np.save(directory / f"{file_stem}.npy", array)
    with pytest.raises(DataError, match=rf"{file_stem}\.npy.*{message}"):
        open_dataset(directory).get_images("fog", 5)


def test_truncated_array_and_missing_corruption_raise_errors(tmp_path):
    directory = write_arrays(tmp_path / "data")
    os.truncate(directory / "fog.npy", 1000)
    with pytest.raises(DataError, match=r"fog\.npy is missing, truncated"):
        open_dataset(directory).get_images("fog", 1)
    with pytest.raises(DataError, match=r"no frost\. Choose from snow, fog"):
        open_dataset(directory).get_images("frost", 1)
