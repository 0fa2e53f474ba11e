"""Tests of the deterministic dataset subsets."""

from importlib.metadata import distribution

import numpy as np
import pytest
from input_files import create_pixels

from paretotta.datasets.errors import DataError
from paretotta.datasets.images import FileImages, MemoryImages
from paretotta.datasets.subsets import select_balanced_subset, select_half, select_robustbench_subset


@pytest.fixture
def images():
    pixels, labels = create_pixels()
    return MemoryImages(pixels=pixels, labels=labels)


def test_balanced_subset_class_sizes_differ_by_at_most_one(images):
    assert sorted(np.bincount(select_balanced_subset(images, 10).labels)) == [2, 2, 3, 3]


def test_balanced_subset_larger_than_dataset_is_rejected(images):
    with pytest.raises(DataError, match="got 100, but the dataset has only 40"):
        select_balanced_subset(images, 100)


def test_halves_are_disjoint_and_balanced(images):
    halves = [select_half(images, subset) for subset in ("search", "test")]
    assert len(np.unique(np.concatenate([half.pixels for half in halves]), axis=0)) == 40
    assert [np.bincount(half.labels).tolist() for half in halves] == [[5] * 4] * 2


def test_robustbench_subset_matches_published_list(tmp_path):
    list_path = distribution("robustbench").locate_file("robustbench/helper_files/imagenet_test_image_ids.txt")
    listed_names = list_path.read_text().split()
    images = FileImages(directory=tmp_path, names=["n0/other.JPEG", *listed_names], labels=np.arange(5001))
    assert select_robustbench_subset(images).names == listed_names
    with pytest.raises(DataError, match="lacks 1 of"):
        select_robustbench_subset(images.take(np.arange(5000)))
