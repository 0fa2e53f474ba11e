"""Atomic creation of files and directories, so that a reader never sees a partial write."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Readers of a Parquet directory skip names that start with a dot.
    temporary_path = path.with_name(f".{uuid4().hex}")
    try:
        yield temporary_path
        # Without fsync, a power failure could persist the rename but not the content.
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def create_staging_directory(target: Path) -> Iterator[Path]:
    """Yield an empty hidden directory next to `target`, under an inter-process lock, and delete it on exit."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = target.with_name(f".{target.name}.partial")
    with FileLock(target.with_name(f".{target.name}.lock")):
        # A killed process may have left a stale staging directory.
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
