"""Sorted directory listings that skip hidden entries and reject broken symbolic links."""

import os
from pathlib import Path

from .errors import DataError

# This includes formats that Pillow may not decode, so that such a file raises an error instead of being skipped.
IMAGE_SUFFIXES = (
    ".jpeg", ".jpg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm",
    ".jp2", ".avif", ".heic", ".heif", ".jxl",
)  # fmt: skip


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as listing:
        entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
    for entry in entries:
        # A broken link would otherwise remove a class or a corruption from the dataset without an error.
        if entry.is_symlink() and not Path(entry.path).exists():
            raise DataError(
                f"{entry.path} is a link to {Path(entry.path).readlink()}, which does not exist. Repair the link."
            )
    return entries


def _list_names_with_suffix(directory: Path, suffixes: tuple[str, ...]) -> list[str]:
    return sorted(entry.name for entry in _list_entries(directory) if entry.name.lower().endswith(suffixes))


def list_subdirectory_names(directory: Path) -> list[str]:
    return sorted(entry.name for entry in _list_entries(directory) if entry.is_dir())


def list_subdirectories(directory: Path) -> list[Path]:
    return [directory / name for name in list_subdirectory_names(directory)]


def list_image_names(directory: Path) -> list[str]:
    return _list_names_with_suffix(directory, IMAGE_SUFFIXES)


def list_array_names(directory: Path) -> list[str]:
    return _list_names_with_suffix(directory, (".npy",))
