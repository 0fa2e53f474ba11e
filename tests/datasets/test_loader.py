"""Tests of the batch loader."""

import numpy as np
from input_files import write_class_directories

from paretotta.datasets.layouts import open_dataset
from paretotta.datasets.loader import read_batches
from paretotta.datasets.streams import create_stream


def test_threaded_loader_preserves_mixed_stream_order(tmp_path):
    write_class_directories(tmp_path / "fog/5")
    write_class_directories(tmp_path / "snow/5", count=20)
    images = {(name, 5): open_dataset(tmp_path).get_images(name, 5) for name in ("fog", "snow")}
    labels = {domain: domain_images.labels for domain, domain_images in images.items()}
    stream = create_stream("mixed", list(images), labels, 0)
    actual = np.concatenate(list(read_batches(stream, images, stream.split_into_batches(7), thread_count=3)))
    expected = [
        images[stream.domains[domain_index]].read([image_index])[0]
        for domain_index, image_index in zip(stream.domain_indices, stream.image_indices, strict=True)
    ]
    assert np.array_equal(actual, expected)
