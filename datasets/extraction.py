"""Safe, selective extraction of a benchmark archive into a dataset directory."""

import shutil
import tarfile
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path, PurePosixPath

from .arrays import LABELS_FILE_NAME
from .catalog import CORRUPTIONS, Archive
from .directories import list_subdirectory_names
from .errors import DataError
from .image_folder import ImageFolderDataset
from .layouts import open_dataset
from .streams import Domain


def extract_archive(archive: Archive, archive_path: Path, output_directory: Path, domains: Collection[Domain]) -> None:
    """Extract the files of `domains` from the tar file at `archive_path`.

    Unlike `TarFile.extractall`, this rejects every link and does not restore permissions.

    Raises:
        DataError: The file is not a valid tar file, or has a link, a device or a path outside `output_directory`.
    """
    try:
        with tarfile.open(archive_path) as tar_file:
            for member in tar_file:
                relative_path = _get_safe_path(member)
                if not _is_requested(relative_path, domains):
                    continue
                source_file = tar_file.extractfile(member)
                if source_file is None:  # The member is a directory.
                    continue
                output_path = output_directory / relative_path
                output_path.parent.mkdir(parents=True, exist_ok=True)
                with output_path.open("wb") as output_file:
                    shutil.copyfileobj(source_file, output_file)
    except tarfile.TarError as error:
        raise DataError(f"{archive.url} cannot be extracted safely ({error}). The download was discarded.") from None


def _get_safe_path(member: tarfile.TarInfo) -> PurePosixPath:
    """Return the relative path of `member`, raising `TarError` unless it is a file or directory inside the archive."""
    path = PurePosixPath(member.name.replace("\\", "/"))
    # On Windows, a colon introduces a drive or an alternate data stream.
    is_outside = path.is_absolute() or ".." in path.parts or ":" in member.name
    if is_outside or not (member.isfile() or member.isdir()):
        raise tarfile.TarError(f"{member.name} is a link, a device or outside the archive's directory")
    return path


def _is_requested(path: PurePosixPath, domains: Collection[Domain]) -> bool:
    """Return False for a path under a CORRUPTION/SEVERITY directory that is not in `domains`, and True otherwise.

    The whole of ImageNet-C has more files than most file system quotas allow.
    """
    for corruption, severity in pairwise(path.parts):
        if corruption in CORRUPTIONS and severity.isdecimal():
            return (corruption, int(severity)) in domains
    return True


def merge_extracted_data(
    archive: Archive, extracted_directory: Path, dataset_directory: Path, domains: Collection[Domain]
) -> None:
    """Move each extracted array or severity directory into `dataset_directory` atomically, overwriting nothing.

    Raises:
        DataError: `extracted_directory` does not contain all of `domains`.
    """
    extracted = open_dataset(extracted_directory)
    missing_corruptions = {name for name, severity in domains if not extracted.has_domain(name, severity)}
    if missing_corruptions:
        raise DataError(
            f"{archive.url} does not contain {', '.join(sorted(missing_corruptions))}. The download was discarded."
        )

    dataset_directory.mkdir(exist_ok=True)
    root_directory = dataset_directory
    existing_paths: dict[str, Path] = {}
    if list_subdirectory_names(dataset_directory):
        # Existing data may be nested or grouped, and the new data must follow its layout.
        existing = open_dataset(dataset_directory)
        root_directory = existing.directory
        existing_paths = existing.corruption_paths

    # The labels are moved first, so that an array never exists without them.
    for file_name in (LABELS_FILE_NAME, *(f"{name}.npy" for name in archive.corruptions)):
        _move_if_absent(extracted.directory / file_name, root_directory / file_name)
    if isinstance(extracted, ImageFolderDataset):
        for name, severity in domains:
            corruption_directory = existing_paths.get(name, root_directory / name)
            _move_if_absent(extracted.corruption_paths[name] / str(severity), corruption_directory / str(severity))


def _move_if_absent(source_path: Path, destination_path: Path) -> None:
    if source_path.exists() and not destination_path.exists():
        destination_path.parent.mkdir(exist_ok=True)
        source_path.rename(destination_path)
