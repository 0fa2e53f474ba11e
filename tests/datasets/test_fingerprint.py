"""Tests of dataset fingerprints and of their cache."""

import os

import numpy as np
import pytest
from input_files import write_arrays, write_class_directories
from PIL import Image

from paretotta.datasets.clean import open_clean_images
from paretotta.datasets.errors import DataError
from paretotta.datasets.fingerprint import compute_fingerprint
from paretotta.datasets.layouts import open_dataset
from paretotta.datasets.locations import get_cache_root


@pytest.mark.parametrize("fault", ["truncated png", "truncated jpeg", "text", "other size", "16 bits"])
def test_invalid_image_error_names_file(tmp_path, fault):
    path = write_class_directories(tmp_path, image_size=64) / "c/025.png"
    if fault == "truncated jpeg":
        Image.open(path).save(path, "JPEG")
    if fault.startswith("truncated"):
        os.truncate(path, path.stat().st_size // 2)
    elif fault == "text":
        path.write_text("<html>")
    elif fault == "other size":
        Image.new("RGB", (9, 9)).save(path)
    else:
        Image.new("I;16", (64, 64)).save(path)
    with pytest.raises(DataError, match=r"025\.png"):
        compute_fingerprint(open_clean_images(str(tmp_path), train=False).images)


def test_undecodable_heic_file_raises_error(tmp_path):
    (write_class_directories(tmp_path) / "c/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(DataError, match=r"IMG_1\.HEIC is not a readable image"):
        compute_fingerprint(open_clean_images(str(tmp_path), train=False).images)


def test_corrupt_cache_entry_is_recomputed_with_one_warning(tmp_path, caplog):
    images = open_dataset(write_arrays(tmp_path / "data")).get_images("fog", 5)
    expected = compute_fingerprint(images)
    (cache_path,) = get_cache_root().glob("fingerprints/*")
    cache_path.write_text("")
    assert compute_fingerprint(images) == expected
    assert compute_fingerprint(images) == expected
    (record,) = [record for record in caplog.records if record.levelname == "WARNING"]
    assert str(cache_path) in record.getMessage()


def test_modified_file_with_restored_mtime_changes_fingerprint(tmp_path):
    path = write_arrays(tmp_path / "data") / "fog.npy"
    original_fingerprint = compute_fingerprint(open_dataset(tmp_path).get_images("fog", 5))
    original_stat = path.stat()
    np.save(path, 255 - np.load(path))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert compute_fingerprint(open_dataset(tmp_path).get_images("fog", 5)) != original_fingerprint
