"""Collections of labeled images in memory, in a NumPy file or in image files.

Every collection has `labels` of shape (image_count,), `read(indices)`, which returns uint8 RGB pixels of shape
(len(indices), height, width, 3), and `take(indices)`, which returns a subset without reading any file.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from .errors import DataError

Pixels = NDArray[np.uint8]
Indices = NDArray[np.int64]
# Images with at least this side length, in pixels, follow ImageNet's conventions. Smaller ones follow CIFAR's.
MIN_IMAGENET_SIDE = 128
# The ratio of the center crop to the resized image's shorter side in ImageNet's evaluation.
IMAGENET_CROP_RATIO = 0.875


class Resizer(Protocol):
    """A model-specific resize transform. Its `repr` is part of cache keys, so it must identify the transform."""

    def __call__(self, image: Image.Image) -> Image.Image: ...

    def __hash__(self) -> int: ...


# The side length of a square in pixels, a model-specific transform, or None to keep the original size.
ImageSize = int | Resizer | None


def resize_image(image: Image.Image, image_size: ImageSize) -> Image.Image:
    """Resize and center-crop `image` to a square of `side` pixels, or apply `side` if it is a `Resizer`.

    The image is returned unchanged if `side` is None or if it already has that size.
    """
    if callable(image_size):
        return image_size(image)
    if image_size is None or image.size == (image_size, image_size):
        return image
    shorter_side = round(image_size / IMAGENET_CROP_RATIO) if image_size >= MIN_IMAGENET_SIDE else image_size
    scale = shorter_side / min(image.size)
    # The epsilon keeps a rounding error in `scale` from truncating the shorter side by one pixel.
    width, height = (int(length * scale + 1e-9) for length in image.size)
    left = round((width - image_size) / 2)
    top = round((height - image_size) / 2)
    return image.resize((width, height), Image.Resampling.BILINEAR).crop(
        (left, top, left + image_size, top + image_size)
    )


def decode_image(path: Path | str, image_size: ImageSize = None) -> Pixels:
    """Decode an image file to RGB pixels of shape (height, width, 3), applying its EXIF orientation and `side`.

    Raises:
        DataError: The file cannot be decoded, or has more than 8 bits per channel.
    """
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise OSError(f"mode {image.mode} has more than 8 bits per channel")
            ImageOps.exif_transpose(image, in_place=True)
            rgb_image = image if image.mode == "RGB" else image.convert("RGB")
            return np.asarray(resize_image(rgb_image, image_size))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(
            f"{path} is not a readable image ({error}). Replace it, or move it out of the dataset."
        ) from None


@dataclass(frozen=True, kw_only=True)
class MemoryImages:
    """Images in an in-memory array of shape (image_count, height, width, 3)."""

    pixels: Pixels
    labels: Indices

    def read(self, indices: Indices) -> Pixels:
        return self.pixels[indices]

    def take(self, indices: Indices) -> Self:
        return replace(self, pixels=self.pixels[indices], labels=self.labels[indices])


@dataclass(frozen=True, kw_only=True)
class ArrayImages:
    """Images in rows of one memory-mapped .npy file.

    Attributes:
        directory: Directory of the file.
        names: The file's name. It is a 1-tuple, so that callers can treat it like `FileImages.names`.
        labels: Label of each image.
        rows: Row index of each image in the file.
        first_row: Row index at which this severity starts.
        image_size: Size to which `read` resizes the images.
    """

    directory: Path
    names: tuple[str]
    labels: Indices
    rows: Indices
    first_row: int = 0
    image_size: ImageSize = None

    @property
    def source_indices(self) -> Indices:
        """The index of each image among all images of its corruption and severity."""
        return self.rows - self.first_row

    @cached_property
    def _array(self) -> Pixels:
        return np.asarray(np.load(self.directory / self.names[0], mmap_mode="r"))

    def read(self, indices: Indices) -> Pixels:
        pixels = self._array[self.rows[indices]]
        is_grayscale = pixels.shape[3:] != (3,)
        if is_grayscale:
            pixels = pixels.reshape(*pixels.shape[:3], 1).repeat(3, axis=3)
        if self.image_size is None or pixels.shape[1:3] == (self.image_size, self.image_size):
            return pixels
        return np.stack([np.asarray(resize_image(Image.fromarray(image), self.image_size)) for image in pixels])

    def take(self, indices: Indices) -> Self:
        return replace(self, rows=self.rows[indices], labels=self.labels[indices])


@dataclass(frozen=True, kw_only=True)
class FileImages:
    """Images in one file each.

    Attributes:
        directory: Directory to which `names` are relative.
        names: Relative path of each image, as CLASS/FILE.
        labels: Label of each image.
        image_size: Size to which `read` resizes the images.
        subset_indices: The `source_indices` of a subset, or None if these are all images in `directory`.
    """

    directory: Path
    names: Sequence[str]
    labels: Indices
    image_size: ImageSize = None
    subset_indices: Indices | None = None

    @property
    def source_indices(self) -> Indices:
        """The index of each image among all images in `directory`, sorted by class directory and then by name."""
        return np.arange(len(self.labels)) if self.subset_indices is None else self.subset_indices

    def read(self, indices: Indices) -> Pixels:
        images = [decode_image(f"{self.directory}/{self.names[index]}", self.image_size) for index in indices]
        for index, image in zip(indices, images, strict=True):
            if image.shape != images[0].shape:
                raise DataError(
                    f"{self.directory / self.names[index]} is {image.shape[1]}×{image.shape[0]} but "
                    f"{self.names[indices[0]]} is {images[0].shape[1]}×{images[0].shape[0]}. "
                    "Set image_size (--image-size) to resize all images to one size."
                )
        return np.stack(images)

    def take(self, indices: Indices) -> Self:
        names = [self.names[index] for index in indices]
        return replace(self, names=names, labels=self.labels[indices], subset_indices=self.source_indices[indices])


StoredImages = ArrayImages | FileImages
Images = StoredImages | MemoryImages


def read_chunk_with_first_image(images: Images, start: int, chunk_size: int) -> Pixels:
    """Read image 0, followed by up to `chunk_size` images from index `start`.

    `read` compares sizes only within one call. Including image 0 in every chunk detects a mismatch between chunks.
    """
    stop = min(start + chunk_size, len(images.labels))
    return images.read(np.r_[0, start:stop])
