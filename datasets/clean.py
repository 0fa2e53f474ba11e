"""Sources of clean images for training and for generating corruptions: a directory or a torchvision dataset."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import DataError
from .images import Images, MemoryImages, resize_image
from .layouts import find_clean_domain, open_dataset
from .locations import get_data_root

TORCHVISION_PREFIX = "torchvision:"
TORCHVISION_DATASETS = ("CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "KMNIST", "SVHN", "STL10")


class CleanImages(NamedTuple):
    """Uncorrupted images, and the class name of each label."""

    images: Images
    classes: tuple[str, ...]


def open_clean_images(
    source: str,
    *,
    train: bool,
    classes: tuple[str, ...] | None = None,
    image_size: int | None = None,
    on_message: Callable[[str], object] = lambda message: None,
) -> CleanImages:
    """Open the clean images of a dataset directory or of a torchvision dataset.

    Args:
        source: A directory, or `torchvision:NAME`.
        train: Whether to use the training split instead of the test split. It applies only to torchvision datasets.
        classes: Class names in label order, or None to infer them. It applies only to directories.
        image_size: Side length to which the images are resized and cropped, or None to keep their size.
        on_message: Callback for status messages to the user.

    Raises:
        DataError: `source` is unknown, cannot be downloaded or has no clean images.
    """
    if source.startswith(TORCHVISION_PREFIX):
        return _load_torchvision_dataset(source.removeprefix(TORCHVISION_PREFIX), train, image_size, on_message)
    dataset = open_dataset(Path(source).expanduser(), classes, image_size)
    images = dataset.get_images(find_clean_domain(dataset), 0)
    return CleanImages(images=images, classes=dataset.classes or _create_numeric_classes(images))


def _create_numeric_classes(images: Images) -> tuple[str, ...]:
    return tuple(str(label) for label in range(images.labels.max() + 1))


def _load_torchvision_dataset(
    name: str, train: bool, image_size: int | None, on_message: Callable[[str], object]
) -> CleanImages:
    import torchvision

    if name not in TORCHVISION_DATASETS:
        raise DataError(f"Unknown torchvision dataset {name!r}. Choose from {', '.join(TORCHVISION_DATASETS)}.")
    dataset_class = getattr(torchvision.datasets, name)
    split_options: dict[str, bool | str]
    if "train" in inspect.signature(dataset_class).parameters:
        split_options = {"train": train}
    else:
        split_options = {"split": "train" if train else "test"}

    data_root = get_data_root()
    on_message(f"Reading {name} from {data_root}; torchvision downloads it there if it is missing.")
    try:
        dataset = dataset_class(data_root, download=True, **split_options)
    except (OSError, RuntimeError) as error:
        raise DataError(f"torchvision could not load {name} ({error}). Put a copy in {data_root}.") from None

    pixels = []
    labels = []
    for image, label in dataset:
        pixels.append(np.asarray(resize_image(image.convert("RGB"), image_size)))
        labels.append(label)
    images = MemoryImages(pixels=np.stack(pixels), labels=np.array(labels))
    classes = getattr(dataset, "classes", None) or _create_numeric_classes(images)
    # Class names become directory names, and FashionMNIST has the class T-shirt/top.
    return CleanImages(images=images, classes=tuple(class_name.replace("/", "-") for class_name in classes))
