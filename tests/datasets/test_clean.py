"""Tests of the sources of clean images."""

import numpy as np

from paretotta.datasets.clean import open_clean_images


def test_torchvision_dataset_is_read_from_data_root(tmp_path, monkeypatch):
    monkeypatch.setenv("PARETOTTA_DATA", str(tmp_path))
    raw_directory = tmp_path / "MNIST/raw"
    raw_directory.mkdir(parents=True)
    # An IDX header is a magic number followed by the shape, as big-endian integers.
    images_header = np.array([2051, 3, 28, 28], ">i4").tobytes()
    labels_header = np.array([2049, 3], ">i4").tobytes()
    for split in ("train", "t10k"):
        (raw_directory / f"{split}-images-idx3-ubyte").write_bytes(images_header + bytes(3 * 784))
        (raw_directory / f"{split}-labels-idx1-ubyte").write_bytes(labels_header + bytes([7, 0, 9]))
    images, classes = open_clean_images("torchvision:MNIST", train=False, image_size=32)
    assert images.pixels.shape == (3, 32, 32, 3)
    assert images.labels.tolist() == [7, 0, 9]
    assert len(classes) == 10
