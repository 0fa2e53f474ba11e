"""Download of the parts of an official benchmark that a directory does not contain yet."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from .atomic_io import create_staging_directory
from .catalog import BENCHMARKS, SEVERITIES, Archive
from .errors import DataError, DatasetNotFoundError
from .extraction import extract_archive, merge_extracted_data
from .layouts import open_dataset
from .streams import Domain

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MissingData:
    """The missing domains of a benchmark, the archives that contain them, and the number of files to extract."""

    domains: list[Domain]
    archives: list[Archive]
    file_count: int

    def __str__(self) -> str:
        gigabytes = sum(archive.size for archive in self.archives) / 1e9
        return f"{gigabytes:.1f} GB, which unpack to {self.file_count:,} files"


def find_missing_data(name: str, directory: Path, domains: Collection[Domain]) -> MissingData:
    """Determine what must be downloaded for `directory` to contain `domains` of the benchmark `name`."""
    benchmark = BENCHMARKS[name]
    try:
        dataset = open_dataset(directory)
        missing_domains = [domain for domain in domains if not dataset.has_domain(*domain)]
    except DatasetNotFoundError as error:
        logger.debug("Every requested domain of %s is missing: %s", name, error)
        missing_domains = list(domains)
    missing_corruptions = {corruption for corruption, _ in missing_domains}
    archives = [archive for archive in benchmark.archives if missing_corruptions.intersection(archive.corruptions)]
    if benchmark.has_image_files:
        file_count = len(missing_domains) * benchmark.image_count
    else:
        # An archive contains one array per corruption and one array of labels.
        file_count = sum(len(archive.corruptions) + 1 for archive in archives)
    return MissingData(domains=missing_domains, archives=archives, file_count=file_count)


def fetch_benchmark(
    name: str,
    directory: Path,
    corruptions: Collection[str],
    on_message: Callable[[str], object] = lambda message: None,
    on_progress: Callable[[int, int], object] = lambda downloaded_bytes, total_bytes: None,
    severities: Collection[int] = SEVERITIES,
) -> Path:
    """Download, verify and extract the missing parts of a benchmark. Several processes may call this concurrently.

    Args:
        name: A key of `BENCHMARKS`.
        directory: Root directory of the dataset. It may be absent or contain a part of the benchmark.
        corruptions: Names of the required corruptions.
        on_message: Callback for status messages to the user.
        on_progress: Callback that receives the downloaded bytes and the total bytes of the current archive.
        severities: The required severities.

    Returns:
        `directory`.

    Raises:
        DataError: An archive cannot be downloaded, has the wrong checksum, or has unsafe or incomplete content.
    """
    domains = [(corruption, severity) for corruption in corruptions for severity in severities]
    while find_missing_data(name, directory, domains).archives:
        with create_staging_directory(directory) as staging_directory:
            # Another process may have finished while this one waited for the lock.
            missing = find_missing_data(name, directory, domains)
            if not missing.archives:
                break
            archive = missing.archives[0]
            on_message(f"Downloading {archive.url} ({archive.size / 1e9:.1f} GB) into {directory}")
            archive_domains = [domain for domain in missing.domains if domain[0] in archive.corruptions]
            _fetch_archive(archive, archive_domains, directory, staging_directory, on_progress)
    return directory


def _fetch_archive(
    archive: Archive,
    domains: Collection[Domain],
    directory: Path,
    staging_directory: Path,
    on_progress: Callable[[int, int], object],
) -> None:
    # Imported here, because a dry run calls only `find_missing` and needs no HTTP library.
    from .download import download_archive

    # The file is outside `staging_directory`, which is deleted on exit, so that an interrupted download can resume.
    archive_path = directory.with_name(f".{archive.md5}.part")
    try:
        download_archive(archive, archive_path, on_progress)
    except DataError as error:
        raise DataError(f"{error} Or download it manually, and extract it into {directory}.") from None
    try:
        extract_archive(archive, archive_path, staging_directory, domains)
        merge_extracted_data(archive, staging_directory, directory, domains)
    except DataError:
        # Only invalid content discards the download. After another error, such as a full disk, it is reused.
        archive_path.unlink()
        raise
    archive_path.unlink()
