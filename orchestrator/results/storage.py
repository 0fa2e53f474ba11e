"""Atomic file access to a local directory or an object store."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from paretotta.datasets.atomic_io import write_bytes_atomically
from paretotta.orchestrator.errors import StudyError, redact_secrets, redact_urls

logger = logging.getLogger(__name__)


def serialize_table(table: pa.Table) -> bytes:
    """Encode `table` as a Parquet file with page checksums."""
    options = {}
    if len(table) == 1 and not table.schema.metadata:
        # A single row gains nothing from compression, and a report opens thousands of such files.
        options = {"store_schema": False, "use_dictionary": False, "compression": "none"}
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_statistics=False, write_page_checksum=True, **options)
    return bytes(sink.getvalue().to_pybytes())


class FileStorage:
    """A local directory or an object store prefix, in which every write is atomic.

    The `path` and `directory` arguments of its methods are relative to `location`. Its `str` is the location without
    credentials.

    Args:
        location: A local path, or a URI that pyarrow supports, such as `s3://bucket/prefix`.

    Attributes:
        location: The location as a string, which may contain credentials.
        local_path: The absolute path of the directory, or None for an object store.

    Raises:
        StudyError: If `location` is a URI that cannot be opened.
    """

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        if "://" in self.location:
            try:
                self.filesystem, root = fs.FileSystem.from_uri(self.location)
            except (ValueError, OSError) as error:
                raise StudyError(redact_secrets(f"Cannot open {self} ({error}).", self.location)) from None
        else:
            self.filesystem = fs.LocalFileSystem()
            root = str(Path(location).expanduser().absolute())
        self.root: str = root.rstrip("/")
        self.local_path = Path(self.root) if isinstance(self.filesystem, fs.LocalFileSystem) else None
        self._logged_damaged_paths: set[str] = set()

    def __str__(self) -> str:
        return redact_urls(self.location)

    def validate_directory(self) -> None:
        """Raise a `StudyError` if the location is an existing local file."""
        if self.local_path and self.local_path.exists() and not self.local_path.is_dir():
            raise StudyError(f"--out: {self} is a file. Expected a directory.")

    def _get_absolute_path(self, path: str) -> str:
        return f"{self.root}/{path}"

    def exists(self, path: str) -> bool:
        return bool(self.filesystem.get_file_info(self._get_absolute_path(path)).is_file)

    def list_file_names(self, directory: str) -> list[str]:
        """List the names of the files in `directory`, except hidden ones. A missing directory is empty."""
        selector = fs.FileSelector(self._get_absolute_path(directory), allow_not_found=True)
        entries = self.filesystem.get_file_info(selector)
        return [entry.base_name for entry in entries if entry.is_file and not entry.base_name.startswith(".")]

    def _open_file(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self._get_absolute_path(path))

    def read(self, path: str) -> bytes | None:
        """Return the content of the file at `path`, or None if it is missing."""
        try:
            with self._open_file(path) as file:
                return bytes(file.read())
        except FileNotFoundError, NotADirectoryError:
            return None

    def write(self, path: str, content: bytes) -> None:
        """Create or replace the file at `path` atomically.

        Raises:
            StudyError: If the file cannot be written.
        """
        try:
            if self.local_path:
                write_bytes_atomically(self.local_path / path, content)
            else:
                # An object becomes visible only when its upload completes.
                with self.filesystem.open_output_stream(self._get_absolute_path(path), compression=None) as stream:
                    stream.write(content)
        except OSError as error:
            cause = redact_urls(str(error.strerror or error))
            raise StudyError(
                f"Cannot write to {self} ({cause}). Free some space there or choose another --out. "
                "Finished trials are kept, and the same command runs the rest."
            ) from None

    def read_table(self, path: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        """Return the `columns` (by default all) of a Parquet file, or None if it is missing or damaged."""
        content = self.read(path)
        if content is None:
            return None
        try:
            file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            return file.read(columns, use_threads=False)
        except (pa.ArrowException, OSError, ValueError) as error:
            self._log_damaged_file(path, f"{type(error).__name__}: {error}")
            return None

    def write_table(self, path: str, table: pa.Table) -> None:
        self.write(path, serialize_table(table))

    def delete(self, path: str) -> None:
        """Delete the file at `path` if it exists."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self._get_absolute_path(path))

    def _log_damaged_file(self, path: str, cause: str) -> None:
        """Log that the file at `path` is treated as missing, unless this object has already logged that."""
        if path not in self._logged_damaged_paths:
            self._logged_damaged_paths.add(path)
            logger.info("Treating the damaged file %s/%s as missing: %s", self, path, cause)
