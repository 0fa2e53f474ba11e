"""The layouts of image files: CORRUPTION/SEVERITY/CLASS/image, DOMAIN/CLASS/image and CLASS/image."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from .catalog import NATURAL, SEVERITIES
from .dataset import Dataset, index_corruption_paths
from .directories import list_image_names, list_subdirectories, list_subdirectory_names
from .errors import DataError
from .images import FileImages

_SEVERITY_NAMES = tuple(map(str, SEVERITIES))


def has_class_directories(directory: Path) -> bool:
    """Return whether a subdirectory of `directory` contains images."""
    return any(list_image_names(child) for child in list_subdirectories(directory))


def has_severity_directories(directory: Path) -> bool:
    """Return whether a subdirectory is named 1 to 5 and has subdirectories, which a numbered class does not."""
    return any(
        name in _SEVERITY_NAMES and list_subdirectory_names(directory / name)
        for name in list_subdirectory_names(directory)
    )


def _skip_wrapper_directories(directory: Path) -> Path:
    """Descend while `directory` has a single subdirectory that has subdirectories, as an extracted archive does."""
    children = list_subdirectories(directory)
    if len(children) == 1 and list_subdirectory_names(children[0]):
        return _skip_wrapper_directories(children[0])
    return directory


def _iterate_corruption_directories(directory: Path, *, allow_groups: bool) -> Iterator[tuple[str, Path]]:
    """Yield the name and directory of each corruption. With `allow_groups`, also search one level deeper."""
    for child in list_subdirectories(directory):
        if has_severity_directories(child):
            yield child.name, child
        elif allow_groups and any(map(has_severity_directories, list_subdirectories(child))):
            # Each ImageNet-C archive is often extracted into a separate directory, such as noise/.
            yield from _iterate_corruption_directories(child, allow_groups=False)
        elif has_class_directories(domain_directory := _skip_wrapper_directories(child)):
            # The two paths differ in Office-31, whose layout is DOMAIN/images/CLASS.
            yield child.name, domain_directory
        elif list_image_names(child) or any(map(has_class_directories, list_subdirectories(child))):
            raise DataError(
                f"It is not clear what {child} is. A dataset's subdirectories must all be classes, which contain "
                "images, or all be corruptions or domains, which contain SEVERITY/CLASS or CLASS directories. "
                "Move it out of the dataset, or use it as the dataset."
            )


def _list_labeled_images(directory: Path, classes: Sequence[str]) -> FileImages:
    """List the files CLASS/image in `directory`, labeled by the index of CLASS in `classes`."""
    labels_by_class = {name: label for label, name in enumerate(classes)}
    names: list[str] = []
    labels: list[int] = []
    for class_name in list_subdirectory_names(directory):
        class_directory = directory / class_name
        if nested_names := list_subdirectory_names(class_directory):
            raise DataError(
                f"{class_directory} contains the directory {nested_names[0]!r}, but a class directory must contain "
                "only images. Use the directory whose subdirectories are the classes."
            )
        file_names = list_image_names(class_directory)
        names += [f"{class_name}/{file_name}" for file_name in file_names]
        labels += [labels_by_class[class_name]] * len(file_names)
    if not names:
        raise DataError(f"{directory} contains no images in class directories (CLASS/image.png).")
    return FileImages(directory=directory, names=names, labels=np.array(labels))


class ImageFolderDataset(Dataset):
    """A dataset of image files with one directory per class.

    The native classes are the sorted union over all corruptions, so a class that one corruption lacks shifts no label.
    """

    @staticmethod
    def find_corruption_paths(directory: Path) -> dict[str, Path]:
        """Return the directory of each corruption, or an empty dict if `directory` does not have this layout."""
        # Subdirectories with images are classes, unless one of their siblings has severity directories.
        if has_class_directories(directory) and not any(map(has_severity_directories, list_subdirectories(directory))):
            return {NATURAL: directory}
        return index_corruption_paths(_iterate_corruption_directories(directory, allow_groups=True))

    @cached_property
    def native_classes(self) -> tuple[str, ...]:
        return tuple(sorted(self._parent_directories_by_class))

    @property
    def has_variable_size(self) -> bool:
        return not self._corruptions_with_severities and not self.is_generated

    def has_severities(self, corruption: str) -> bool:
        return corruption in self._corruptions_with_severities

    def has_domain(self, corruption: str, severity: int) -> bool:
        return corruption in self.corruption_paths and self._get_domain_directory(corruption, severity).is_dir()

    @cached_property
    def _corruptions_with_severities(self) -> set[str]:
        return {name for name, directory in self.corruption_paths.items() if has_severity_directories(directory)}

    @cached_property
    def _parent_directories_by_class(self) -> dict[str, list[Path]]:
        """For each class name, the domain directories that have a subdirectory of that name."""
        domain_directories = {
            self._get_domain_directory(corruption, severity)
            for corruption in self.corruption_paths
            for severity in SEVERITIES
        }
        parent_directories: dict[str, list[Path]] = {}
        for directory in filter(Path.is_dir, domain_directories):
            for class_name in list_subdirectory_names(directory):
                parent_directories.setdefault(class_name, []).append(directory)
        return parent_directories

    def _get_domain_directory(self, corruption: str, severity: int) -> Path:
        directory = self.corruption_paths[corruption]
        return directory / str(severity) if self.has_severities(corruption) else directory

    def _collect_native_labels(self) -> set[int]:
        return {
            label
            for label, name in enumerate(self.native_classes)
            if any(list_image_names(directory / name) for directory in self._parent_directories_by_class[name])
        }

    def _load_native_images(self, corruption: str, severity: int) -> FileImages:
        directory = self._get_domain_directory(corruption, severity)
        if not directory.is_dir():
            raise DataError(f"severity: {directory.parent} has no subdirectory {severity}.")
        return _list_labeled_images(directory, self.native_classes)
