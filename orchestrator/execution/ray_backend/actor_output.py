"""The capture of an actor's output in a file on its node, and the parsing of that file after a crash."""

import faulthandler
import os
import re
import sys
from pathlib import Path

from paretotta.orchestrator.execution.backend import Failure

TAIL_BYTES = 20_000
# The keys are faulthandler's descriptions.
_SIGNAL_NAMES = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
}
_CRASH_HEADER = re.compile(rf"Fatal Python error: (?P<signal>{'|'.join(_SIGNAL_NAMES)})|Timeout \(\d+:\d+:[\d.]+\)!")


class ActorOutput:
    """Redirects all output of this process to the file at `path`, including that of C code and of faulthandler."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("a", buffering=1, errors="backslashreplace")
        for descriptor in (1, 2):
            os.dup2(self._file.fileno(), descriptor)
        sys.stdout = self._file
        sys.stderr = self._file
        faulthandler.enable(self._file, all_threads=False)

    def clear(self) -> None:
        self._file.truncate(0)

    def read_tail(self) -> str:
        self._file.flush()
        return read_file_tail(str(self.path))

    def reset_hang_timeout(self, timeout_seconds: float) -> None:
        """Dump the stack and exit unless this is called again within `timeout_seconds`.

        This ends a hang inside C code, which a Python signal handler cannot interrupt.
        """
        faulthandler.dump_traceback_later(timeout_seconds, file=self._file, exit=True)

    @staticmethod
    def cancel_hang_timeout() -> None:
        faulthandler.cancel_dump_traceback_later()


def read_file_tail(path: str) -> str:
    """Return the last TAIL_BYTES of a file as text."""
    with Path(path).open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL_BYTES))
        return file.read().decode(errors="replace")


def parse_crash(output: str, stall_message: str) -> Failure | None:
    """Parse faulthandler's report of a fatal signal or of a hang timeout.

    Args:
        output: The end of a dead actor's output.
        stall_message: The summary to use for a hang timeout.

    Returns:
        The failure, or None if `output` has no such report, as when the actor was killed externally.
    """
    match = _CRASH_HEADER.search(output)
    if match is None:
        return None
    if description := match["signal"]:
        summary = f"The worker crashed with {_SIGNAL_NAMES[description]} ({description.lower()})."
    else:
        summary = stall_message
    return Failure(summary=summary, output=output[: match.start()], traceback=output[match.start() :])
