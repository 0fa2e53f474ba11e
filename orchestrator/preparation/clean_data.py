"""Loading of uncorrupted images: `clean_data` for the evaluation after the stream, and `source_data` for methods."""

from pathlib import Path

import numpy as np

from paretotta.datasets import subsets
from paretotta.datasets.errors import DataError
from paretotta.datasets.images import ImageSize
from paretotta.datasets.layouts import find_clean_domain, open_dataset
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.trial.prepared import DataAsset

from .dataset_source import create_data_asset


def load_clean_data(
    path: str,
    *,
    sample_count: int | None,
    image_size: ImageSize,
    class_names: tuple[str, ...] | None,
    output_count: int,
    scored_outputs: tuple[int, ...] | None,
) -> DataAsset:
    """Load a study's `clean_data`, labeled like the stream's dataset.

    Args:
        path: The directory of the images.
        sample_count: The size of a class-balanced subset, or None for all images.
        image_size: The size, or the resizer, to apply.
        class_names: The class names of the stream's dataset, in the order of the model's outputs.
        output_count: The number of the model's outputs.
        scored_outputs: The outputs that are scored, or None for all. Images of other classes are dropped.

    Raises:
        StudyError: The images cannot be read, or their classes do not fit the model.
    """
    directory = Path(path)
    try:
        dataset = open_dataset(directory, class_names, image_size, output_count)
        images = dataset.get_images(find_clean_domain(dataset), 0)
        max_label = int(images.labels.max())
        class_count = len(dataset.classes or ()) or max(output_count, max_label + 1)
        if class_count != output_count or max_label >= output_count:
            raise DataError(f"{directory} has {class_count} classes, but the model has {output_count} outputs.")
        if scored_outputs:
            images = images.take(np.flatnonzero(np.isin(images.labels, scored_outputs)))
        if len(images.labels) == 0:
            raise DataError(f"{directory} has none of the classes that are scored.")
        if sample_count:
            images = subsets.select_balanced_subset(images, sample_count)
        return create_data_asset(images, directory)
    except DataError as error:
        raise StudyError(f"clean_data: {error}") from None


def load_source_data(path: str, max_sample_count: int, image_size: ImageSize) -> DataAsset:
    """Load a class-balanced subset of a study's `source_data`.

    No method reads the labels, so they need not match the model's outputs.
    """
    try:
        dataset = open_dataset(Path(path), image_size=image_size)
        images = dataset.get_native_images(find_clean_domain(dataset), 0)
    except ValueError as error:
        raise StudyError(f"source_data: expected class directories of clean images. {error}") from None
    sample_count = min(max_sample_count, len(images.labels))
    return create_data_asset(subsets.select_balanced_subset(images, sample_count), dataset.directory)
