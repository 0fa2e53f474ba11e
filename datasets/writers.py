"""Writers for the two layouts of a generated dataset. Several threads may write disjoint chunks concurrently."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from .arrays import LABELS_FILE_NAME
from .catalog import CLEAN
from .images import FileImages, Images, Indices, Pixels

logger = logging.getLogger(__name__)

# ImageNet-C was saved with this quality.
JPEG_QUALITY = 85


class StackedArrayWriter:
    """A writer of CIFAR-10-C's layout. The constructor writes the labels and allocates every array file."""

    def __init__(
        self,
        directory: Path,
        labels: Indices,
        image_shape: tuple[int, ...],
        corruptions: Sequence[str],
        severities: Sequence[int],
    ) -> None:
        self._directory = directory
        self._image_count = len(labels)
        self._severities = severities
        self._header_sizes: dict[str, int] = {}
        np.save(directory / LABELS_FILE_NAME, np.tile(labels, len(severities)))
        for corruption in (CLEAN, *corruptions):
            row_count = len(labels) if corruption == CLEAN else len(labels) * len(severities)
            array = np.lib.format.open_memmap(self._get_path(corruption), "w+", np.uint8, (row_count, *image_shape))
            self._header_sizes[corruption] = array.offset

    def write_chunk(self, corruption: str, severity: int, start: int, pixels: Pixels) -> None:
        """Write `pixels` as the images from index `start` of `corruption` at `severity`."""
        first_row = 0 if corruption == CLEAN else self._severities.index(severity) * self._image_count
        # A write to a memory map on a full disk raises SIGBUS, whereas a write to a file raises OSError.
        with self._get_path(corruption).open("r+b") as file:
            file.seek(self._header_sizes[corruption] + (first_row + start) * pixels[0].size)
            file.write(pixels.tobytes())

    def _get_path(self, corruption: str) -> Path:
        return self._directory / f"{corruption}.npy"


class ImageFolderWriter:
    """A writer of ImageNet-C's layout. The constructor creates the directory of every corruption."""

    def __init__(self, directory: Path, images: Images, classes: Sequence[str], corruptions: Sequence[str]) -> None:
        self._directory = directory
        self._image_names = _create_jpeg_names(images, classes)
        for corruption in corruptions:
            (directory / corruption).mkdir()

    def write_chunk(self, corruption: str, severity: int, start: int, pixels: Pixels) -> None:
        """Write `pixels` as the images from index `start` of `corruption` at `severity`."""
        directory = self._directory / CLEAN if corruption == CLEAN else self._directory / corruption / str(severity)
        for name, image in zip(self._image_names[start : start + len(pixels)], pixels, strict=True):
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if corruption == CLEAN:
                # PNG is lossless, so the clean images give the same accuracy as their source.
                Image.fromarray(image).save(path.with_suffix(".png"), compress_level=1)
            else:
                Image.fromarray(image).save(path, "JPEG", quality=JPEG_QUALITY)


def _create_jpeg_names(images: Images, classes: Sequence[str]) -> list[str]:
    """Return a unique relative path, CLASS/NAME.JPEG, for each image."""
    if isinstance(images, FileImages):
        # The source names are preserved, because RobustBench's subset is a list of file names.
        names = [str(Path(name).with_suffix(".JPEG")) for name in images.names]
        if len(set(names)) == len(names):
            return names
        logger.info("Naming images by index, because two names in %s differ only in their suffix.", images.directory)
    return [f"{classes[label]}/{index:08}.JPEG" for index, label in enumerate(images.labels)]
