"""Detection of a dataset directory's layout."""

from pathlib import Path

from .arrays import StackedArrayDataset
from .catalog import CLEAN, NATURAL
from .dataset import MANIFEST_FILE_NAME, Dataset
from .directories import list_array_names, list_subdirectories, list_subdirectory_names
from .errors import DataError, DatasetNotFoundError
from .image_folder import ImageFolderDataset, has_class_directories, has_severity_directories
from .images import ImageSize
from .paired_arrays import PairedArrayDataset


def _find_nested_dataset(directory: Path) -> Path | None:
    """Return the only subdirectory of `directory` if it is a dataset root, as after extracting an archive."""
    children = list_subdirectories(directory)
    if len(children) != 1 or (directory / MANIFEST_FILE_NAME).exists():
        return None
    (child,) = children
    if not (list_subdirectory_names(child) or list_array_names(child)):
        return None
    # The subdirectory may instead be the only corruption of the dataset. In MNIST-C, that is a directory of arrays.
    is_corruption = has_severity_directories(child) or (child / "test_images.npy").exists()
    return None if is_corruption else child


def open_dataset(
    directory: Path,
    classes: tuple[str, ...] | None = None,
    image_size: ImageSize = None,
    output_count: int | None = None,
) -> Dataset:
    """Detect the layout of `directory` and open it, without reading any image.

    Args:
        directory: Root directory of the dataset, or a parent that contains only that directory.
        classes: The model's class names in output order, or None to infer them.
        image_size: Size to which the images are resized when they are read.
        output_count: Number of model outputs, or None if the model is unknown. It is used to infer `classes`.

    Raises:
        DatasetNotFoundError: `directory` does not exist or matches no layout.
        DataError: The layout is ambiguous or invalid.
    """
    if not directory.is_dir():
        raise DatasetNotFoundError(f"{directory} is not a directory. Check the path.")
    dataset_class: type[Dataset]
    if paths := StackedArrayDataset.find_corruption_paths(directory):
        dataset_class = StackedArrayDataset
    elif nested_directory := _find_nested_dataset(directory):
        return open_dataset(nested_directory, classes, image_size, output_count)
    elif not has_class_directories(directory) and (paths := PairedArrayDataset.find_corruption_paths(directory)):
        dataset_class = PairedArrayDataset
    elif paths := ImageFolderDataset.find_corruption_paths(directory):
        dataset_class = ImageFolderDataset
    else:
        raise DatasetNotFoundError(
            f"{directory} contains no dataset. Expected CORRUPTION.npy files (such as fog.npy) with labels.npy, or "
            "directories of images as CORRUPTION/SEVERITY/CLASS, DOMAIN/CLASS or CLASS."
        )
    return dataset_class(
        directory=directory, corruption_paths=paths, classes=classes, image_size=image_size, output_count=output_count
    )


def find_clean_domain(dataset: Dataset) -> str:
    """Return the corruption name of the uncorrupted images in `dataset`, raising `DataError` if it has none."""
    for name in (CLEAN, NATURAL):
        if name in dataset.corruption_paths:
            return name
    raise DataError(
        f"{dataset.directory} contains corrupted images or several domains, and none is named clean. "
        "Use a directory of clean images (CLASS/image.png)."
    )
