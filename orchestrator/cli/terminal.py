"""Messages, log records and progress bars on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from paretotta.orchestrator.errors import redact_urls

if TYPE_CHECKING:
    from rich.progress import Progress

_package_logger = logging.getLogger("paretotta")
_VERBOSE_FORMATTER = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", datefmt="%H:%M:%S")


def print_message(text: str) -> None:
    """Print `text` to stderr, without the credentials of any URL in it."""
    print(redact_urls(text), file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    """Unlike StreamHandler, it redacts URLs and follows `sys.stderr`, which a live progress bar replaces."""

    def emit(self, record: logging.LogRecord) -> None:
        if _package_logger.level == logging.DEBUG:
            print_message(_VERBOSE_FORMATTER.format(record))
        elif record.levelno >= logging.WARNING:
            print_message(f"{record.levelname.lower()}: {record.getMessage()}")


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print paretotta's log records: warnings by default, and all levels with tracebacks in verbose mode."""
    handler = _StderrHandler()
    _package_logger.addHandler(handler)
    # A user's file may call `logging.basicConfig`, and the root logger would then print each record again.
    _package_logger.propagate = False
    try:
        yield
    finally:
        _package_logger.propagate = True
        _package_logger.removeHandler(handler)


@contextmanager
def enable_verbose_logging() -> Iterator[None]:
    """Enable all levels for paretotta's loggers, and leave those of the libraries unchanged."""
    previous_level = _package_logger.level
    _package_logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        _package_logger.setLevel(previous_level)


def create_progress_bar() -> Progress:
    """Return a progress bar with a count, the elapsed time and an ETA."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        TimeElapsedColumn(),
        "ETA",
        TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        refresh_per_second=2,
        # A trial can take hours, so the default window of 30 s would never contain the two samples that an ETA needs.
        speed_estimate_period=24 * 3600,
    )
