"""Tests of the generation of corrupted datasets."""

import pytest
from input_files import create_pixels, read_all_pixels, write_class_directories

from paretotta.datasets.build import build_dataset
from paretotta.datasets.clean import open_clean_images
from paretotta.datasets.errors import DataError
from paretotta.datasets.fingerprint import compute_fingerprint
from paretotta.datasets.images import MemoryImages
from paretotta.datasets.layouts import open_dataset


def test_output_is_marked_generated_and_independent_of_worker_count(tmp_path):
    pixels, labels = create_pixels(300, 32)
    images = MemoryImages(pixels=pixels, labels=labels)
    corruptions = ["shot_noise", "contrast"]
    build_dataset(images, "abcd", tmp_path / "serial", corruptions=corruptions, worker_count=1)
    build_dataset(images, "abcd", tmp_path / "parallel", corruptions=corruptions, worker_count=3)
    serial = open_dataset(tmp_path / "serial")
    parallel = open_dataset(tmp_path / "parallel")
    assert serial.is_generated
    assert compute_fingerprint(serial.get_images("shot_noise", 4)) == compute_fingerprint(
        parallel.get_images("shot_noise", 4)
    )
    assert read_all_pixels(serial.get_images("contrast", 5)).std() == pytest.approx(0.15 * pixels.std(), rel=0.05)
    with pytest.raises(DataError, match="already exists"):
        build_dataset(images, "abcd", tmp_path / "serial")


def test_large_images_are_written_as_jpeg_files(tmp_path):
    clean_directory = write_class_directories(tmp_path / "clean", count=4, image_size=224)
    images, classes = open_clean_images(str(clean_directory), train=False)
    build_dataset(images, classes, tmp_path / "parent" / "out", corruptions=["fog"], severities=[3])
    dataset = open_dataset(tmp_path / "parent")
    assert dataset.is_generated
    assert dataset.get_images("fog", 3).names == ["a/000.JPEG", "b/001.JPEG", "c/002.JPEG", "d/003.JPEG"]


def test_failed_build_leaves_no_directory(tmp_path):
    clean_directory = write_class_directories(tmp_path / "clean")
    (clean_directory / "d/039.png").write_text("no image")
    images, classes = open_clean_images(str(clean_directory), train=False)
    with pytest.raises(DataError, match=r"039\.png"):
        build_dataset(images, classes, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["clean"]
