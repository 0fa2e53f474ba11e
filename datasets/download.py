"""Resumable HTTP downloads. Pooch cannot resume, and the largest archive has 22 GB.

A URL may contain credentials, and the exceptions of `requests` and urllib3 quote URLs. Log records therefore contain
only local paths, byte counts, status codes and exception types.
"""

import hashlib
import logging
from collections.abc import Callable
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from .catalog import Archive
from .errors import DataError

logger = logging.getLogger(__name__)

# The download fails after this many consecutive interrupted connections that deliver no new byte.
MAX_STALLED_ATTEMPTS = 3
TIMEOUT_SECONDS = 60
CHUNK_BYTES = 1 << 16


class _LoggingRetry(Retry):
    """A urllib3 retry policy that logs the cause of each retry."""

    def increment(self, *args: Any, **kwargs: Any) -> Self:
        # This raises an exception if no retry is left.
        retry = super().increment(*args, **kwargs)
        attempt = retry.history[-1]
        cause = type(attempt.error).__name__ if attempt.error else f"HTTP status {attempt.status}"
        logger.info("Retrying the download request after %s; retries left: %s.", cause, retry.total)
        return retry


# The backoff doubles from 2 seconds, unless the server sends Retry-After. Zenodo also uses 403 for rate limiting.
RETRY_POLICY = _LoggingRetry(
    total=5, backoff_factor=1, status_forcelist=(403, 429, 500, 502, 503, 504), raise_on_status=False
)


class _IncompleteResponseError(OSError):
    """The response had a successful status, but the connection failed before the end of its body."""


def download_archive(archive: Archive, path: Path, on_progress: Callable[[int, int], object]) -> None:
    """Download `archive` to `path`, resuming after any bytes that `path` contains, and verify its checksum.

    Args:
        archive: The URL, size and checksum of the file.
        path: Output file. It is preserved after a network error, and deleted after a checksum mismatch.
        on_progress: Callback that receives the downloaded bytes and the total bytes.

    Raises:
        DataError: The download failed, or the checksum does not match.
    """
    path.touch()
    _download_with_resumption(archive, path, on_progress)
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, "md5").hexdigest()
    if md5 != archive.md5:
        path.unlink()
        raise DataError(
            f"{archive.url} has the MD5 checksum {md5}, expected {archive.md5}, so it was discarded. "
            "The server may have sent an error page. Try again later."
        )


def _download_with_resumption(archive: Archive, path: Path, on_progress: Callable[[int, int], object]) -> None:
    # The maximum is tracked, because the file shrinks if the server ignores the Range header.
    max_size = path.stat().st_size
    stalled_attempt_count = 0
    while path.stat().st_size < archive.size:
        try:
            _download_remainder(archive, path, on_progress)
            return
        except OSError as error:
            size = path.stat().st_size
            stalled_attempt_count = 0 if size > max_size else stalled_attempt_count + 1
            max_size = max(max_size, size)
            if stalled_attempt_count == MAX_STALLED_ATTEMPTS or not isinstance(error, _IncompleteResponseError):
                raise DataError(
                    f"Could not download {archive.url} ({error}). Run the command again to resume."
                ) from None
            logger.info("The download to %s was interrupted by %s.", path, type(error.__cause__).__name__)


def _download_remainder(archive: Archive, path: Path, on_progress: Callable[[int, int], object]) -> None:
    """Request the bytes after the end of `path` and append them, or rewrite `path` if the server sends all bytes."""
    offset = path.stat().st_size
    if offset:
        logger.info("Resuming the download to %s at byte %d of %d.", path, offset, archive.size)
    with (
        _create_session() as session,
        session.get(
            archive.url, headers={"Range": f"bytes={offset}-"}, stream=True, timeout=TIMEOUT_SECONDS
        ) as response,
    ):
        response.raise_for_status()
        # An error page must not overwrite the partial download.
        if "html" in response.headers.get("Content-Type", ""):
            raise OSError("the server sent a web page")
        is_partial_content = response.status_code == HTTPStatus.PARTIAL_CONTENT
        if offset and not is_partial_content:
            logger.info("Restarting the download to %s, because the server ignored the Range header.", path)
        try:
            with path.open("ab" if is_partial_content else "wb") as file:
                for chunk in response.iter_content(CHUNK_BYTES):
                    file.write(chunk)
                    on_progress(file.tell(), archive.size)
        except requests.RequestException as error:
            raise _IncompleteResponseError(str(error)) from error


def _create_session() -> requests.Session:
    session = requests.Session()
    # Zenodo rejects the default User-Agent of `requests`.
    session.headers.update({"User-Agent": f"paretotta/{version('paretotta')}", "Accept-Encoding": "identity"})
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=RETRY_POLICY))
    return session
