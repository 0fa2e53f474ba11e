"""Detection and interruption of a trial that makes no progress."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from traceback import walk_stack
from types import FrameType

logger = logging.getLogger(__name__)

# A stalled trial is reported after this time, or after half of its timeout if that is sooner.
MAX_REPORT_DELAY_SECONDS = 300
MAX_POLL_INTERVAL_SECONDS = 30


class TrialStalledError(BaseException):
    """A trial made no progress. It is not an `Exception`, so that `except Exception` in the stalled code misses it."""


def format_stall_message(timeout_seconds: float) -> str:
    return (
        f"The trial made no progress for {timeout_seconds:g} s. "
        "If one pass really takes that long, raise stall_seconds."
    )


@contextmanager
def monitor_progress(
    get_progress: Callable[[], object],
    timeout_seconds: float,
    on_stall: Callable[[], object],
    on_heartbeat: Callable[[], object],
) -> Iterator[None]:
    """Interrupt the enclosed code if it stalls. Time in a debugger counts as progress.

    The watchdog uses SIGALRM, so it does nothing outside the main thread.

    Args:
        get_progress: Returns a value that changes whenever the code makes progress.
        timeout_seconds: The time for which that value may stay the same.
        on_stall: Called once for each stall, before the timeout.
        on_heartbeat: Called at the start and at each poll. Python cannot poll while the thread is inside C code.

    Raises:
        TrialStalledError: The timeout has expired. It is raised in the frame that is stalled.
    """
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        _log_watchdog_unavailable()
        yield
        return
    last_progress = get_progress()
    last_progress_seconds = time.monotonic()
    is_stall_reported = False

    def poll_progress(signal_number: int, frame: FrameType | None) -> None:
        nonlocal last_progress, last_progress_seconds, is_stall_reported
        on_heartbeat()
        progress = get_progress()
        if progress != last_progress or _is_in_debugger(frame):
            last_progress = progress
            last_progress_seconds = time.monotonic()
            is_stall_reported = False
        stalled_seconds = time.monotonic() - last_progress_seconds
        if stalled_seconds >= min(timeout_seconds / 2, MAX_REPORT_DELAY_SECONDS) and not is_stall_reported:
            is_stall_reported = True
            on_stall()
        if stalled_seconds >= timeout_seconds:
            raise TrialStalledError(format_stall_message(timeout_seconds))

    interval_seconds = min(timeout_seconds / 4, MAX_POLL_INTERVAL_SECONDS)
    previous_handler = signal.signal(signal.SIGALRM, poll_progress)
    previous_timer = signal.setitimer(signal.ITIMER_REAL, interval_seconds, interval_seconds)
    on_heartbeat()
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous_timer)
        signal.signal(signal.SIGALRM, previous_handler or signal.SIG_DFL)


def _is_in_debugger(frame: FrameType | None) -> bool:
    return any(caller.f_globals.get("__name__") == "bdb" for caller, _ in walk_stack(frame))


@cache
def _log_watchdog_unavailable() -> None:
    """Log once for each process that trials are not monitored."""
    logger.info("stall_seconds is not enforced, because the watchdog needs the main thread and signal.setitimer.")
