"""The base class of the dataset layouts.

A layout provides images with native labels, which are the dataset's. `Dataset` maps them to model labels, which are
indices into the model's output.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import numpy as np

from .catalog import CLEAN, CORRUPTIONS
from .classes import infer_class_order, normalize_name, validate_class_list
from .errors import DataError
from .images import ImageSize, StoredImages

# `data build` writes this file. Its presence marks a dataset as generated.
MANIFEST_FILE_NAME = "paretotta.json"
# These names have another meaning in a study file or in a report table.
_RESERVED_NAMES = ("all", "held-out", "average")
_STANDARD_NAMES = (CLEAN, *CORRUPTIONS)
# The model label of a class that the `classes` list omits.
_EXCLUDED_LABEL = -1


class Manifest(TypedDict, total=False):
    """The arguments with which a dataset was generated. `parameters` is the image scale, 32 or 224."""

    generated: bool
    seed: int
    parameters: int
    severities: list[int]
    frost: str
    classes: list[str]


def index_corruption_paths(named_paths: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """Map corruption names to paths: first the standard ones in their standard order and spelling, then the rest.

    Raises:
        DataError: Two paths have the same normalized name, or a name is reserved.
    """
    canonical_names = {normalize_name(name): name for name in _STANDARD_NAMES}
    paths: dict[str, Path] = {}
    for raw_name, path in sorted(named_paths):
        name = canonical_names.setdefault(normalize_name(raw_name), raw_name)
        if name in paths:
            raise DataError(f"{name} is there twice: as {paths[name]} and as {path}. Move one out of the dataset.")
        if normalize_name(name) in map(normalize_name, _RESERVED_NAMES):
            raise DataError(f"{path} cannot be named {name!r}, which is a reserved name in a study. Rename it.")
        paths[name] = path
    return {name: paths[name] for name in canonical_names.values() if name in paths}


def _read_manifest(path: Path) -> Manifest:
    try:
        manifest: Manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}). Build the dataset again.") from None
    return manifest


class Dataset(ABC):
    """Labeled images on disk, indexed by corruption and severity.

    A natural domain, such as the sketches of PACS, is treated as a corruption whose only severity is 0.

    Args:
        directory: Root directory of the dataset.
        corruption_paths: The file or directory of each corruption.
        classes: The model's class names in output order, or None to infer them.
        image_size: Size to which the images are resized when they are read.
        output_count: Number of model outputs, or None if the model is unknown.
    """

    def __init__(
        self,
        *,
        directory: Path,
        corruption_paths: dict[str, Path],
        classes: tuple[str, ...] | None,
        image_size: ImageSize,
        output_count: int | None,
    ) -> None:
        self.directory = directory
        self.corruption_paths = corruption_paths
        self.image_size = image_size
        self._listed_classes = classes
        self._output_count = output_count
        manifest_path = directory / MANIFEST_FILE_NAME
        self.is_generated = manifest_path.exists()
        self.manifest = _read_manifest(manifest_path) if self.is_generated else Manifest()

    @property
    @abstractmethod
    def native_classes(self) -> tuple[str, ...] | None:
        """The class name of each native label, or None if the layout stores no names."""

    @abstractmethod
    def has_severities(self, corruption: str) -> bool:
        """Return whether `corruption` is stored by severity, as opposed to being a single set of images."""

    @abstractmethod
    def _load_native_images(self, corruption: str, severity: int) -> StoredImages:
        """Return the images with native labels and at their original size. `corruption` is known to exist."""

    @abstractmethod
    def _collect_native_labels(self) -> set[int]:
        """Return the native labels that have an image in any corruption."""

    @property
    def corruptions(self) -> list[str]:
        return list(self.corruption_paths)

    @property
    def has_variable_size(self) -> bool:
        """True if the images may have any size, as opposed to having been resized to a model's input size."""
        return False

    @cached_property
    def classes(self) -> tuple[str, ...] | None:
        """The class name of each model output, or None if neither the study nor the dataset names the classes."""
        if self._listed_classes or self.native_classes is None:
            return self._listed_classes
        manifest_classes = tuple(self.manifest.get("classes", ()))
        if not manifest_classes:
            return infer_class_order(self.native_classes, self.directory, self._output_count)
        present_classes = tuple(name for name in manifest_classes if name in self._present_classes)
        return present_classes if len(present_classes) == self._output_count else manifest_classes

    @property
    def present_labels(self) -> tuple[int, ...]:
        """The sorted model labels that have an image in any corruption."""
        labels = self._collect_native_labels()
        label_map = self._label_map
        if label_map is not None:
            labels = {label_map[label] for label in labels} - {_EXCLUDED_LABEL}
        return tuple(sorted(labels))

    @property
    def excluded_classes(self) -> list[str]:
        """The sorted names of the classes that have images but are not in `classes`."""
        return sorted(self._present_classes - set(self.classes or ())) if self._label_map else []

    def has_domain(self, corruption: str, severity: int) -> bool:
        """Return whether the file or directory for `corruption` at `severity` exists."""
        return corruption in self.corruption_paths

    def get_native_images(self, corruption: str, severity: int) -> StoredImages:
        """Return all images of `corruption` at `severity`, with native labels.

        Raises:
            DataError: The corruption or severity does not exist, or its files are invalid.
        """
        if corruption not in self.corruption_paths:
            raise DataError(
                f"corruption: {self.directory} has no {corruption}. Choose from {', '.join(self.corruption_paths)}."
            )
        return replace(self._load_native_images(corruption, severity), image_size=self.image_size)

    def get_images(self, corruption: str, severity: int) -> StoredImages:
        """Return the images of `corruption` at `severity` with model labels, omitting `excluded_classes`.

        Raises:
            DataError: `get_native_images` raises it, or no image belongs to one of `classes`.
        """
        images = self.get_native_images(corruption, severity)
        if self._label_map is None:
            return images
        images = replace(images, labels=np.array(self._label_map)[images.labels])
        included_indices = np.flatnonzero(images.labels != _EXCLUDED_LABEL)
        if not len(included_indices):
            raise DataError(f"classes: {self.corruption_paths[corruption]} has no image of the listed classes.")
        return images if len(included_indices) == len(images.labels) else images.take(included_indices)

    @cached_property
    def _present_classes(self) -> set[str]:
        """The names of the native classes that have an image in any corruption."""
        if not self.native_classes:
            return set()
        return {self.native_classes[label] for label in self._collect_native_labels()}

    @cached_property
    def _label_map(self) -> list[int] | None:
        """The model label of each native label, or None if the mapping is the identity."""
        native_classes = self.native_classes
        model_classes = self.classes
        if native_classes is None or model_classes is None or native_classes == model_classes:
            return None
        if (
            self.is_generated
            and len(native_classes) == len(model_classes)
            and set(native_classes).isdisjoint(model_classes)
        ):
            # The list renames every class that the dataset was built with, in the same order.
            return None
        if self._listed_classes:
            validate_class_list(model_classes, self._present_classes, self.directory)
        model_labels = {name: label for label, name in enumerate(model_classes)}
        return [model_labels.get(name, _EXCLUDED_LABEL) for name in native_classes]
