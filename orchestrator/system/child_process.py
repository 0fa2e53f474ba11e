"""Child processes that exit when the connection to their parent closes, which it also does if the parent is killed."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

logger = logging.getLogger(__name__)

OUTPUT_TAIL_BYTES = 1000
# With `-m` instead of this script, Tune would pickle the scheduler's classes by value, including its connection.
_ENTRY_SCRIPT = """
from paretotta.orchestrator.system.child_process import connect_to_parent
from paretotta.orchestrator.system.memory import raise_gc_threshold
raise_gc_threshold()
from {module} import main
main(connect_to_parent())
"""


class ChildExitedError(Exception):
    """A child process has exited. The message is the end of its output."""


def connect_to_parent() -> Connection:
    """Return the child's end of the connection, whose file descriptor is its first command-line argument."""
    file_descriptor = int(sys.argv[1])
    os.set_inheritable(file_descriptor, False)
    return Connection(file_descriptor)


class ChildProcess:
    """A Python process that runs `main(connection)` of a module.

    Args:
        module: The full name of the module.
        environment: All environment variables of the process.
        *arguments: The process's `sys.argv[2:]`. Other users can read those, so send secrets over the connection.
    """

    def __init__(self, module: str, environment: Mapping[str, str], *arguments: str) -> None:
        self._module = module
        self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 - It stays open until `close`.
        parent_socket, child_socket = socket.socketpair()
        script = _ENTRY_SCRIPT.format(module=module)
        with child_socket:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", script, str(child_socket.fileno()), *arguments],
                env=environment,
                pass_fds=[child_socket.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._output_file,
                stderr=self._output_file,
                start_new_session=True,
            )
        self._connection = Connection(parent_socket.detach())

    def send(self, message: object) -> None:
        """Send a picklable message, or raise `ChildExitedError` if the process has exited."""
        try:
            self._connection.send(message)
        except OSError:
            raise self._create_exit_error() from None

    def receive(self, timeout_seconds: float | None) -> Any:
        """Return the next message, or None if none arrives within `timeout_seconds`. None waits indefinitely.

        Raises:
            ChildExitedError: The process has exited.
        """
        try:
            return self._connection.recv() if self._connection.poll(timeout_seconds) else None
        except EOFError, OSError:
            raise self._create_exit_error() from None

    def disconnect(self) -> None:
        """Close the connection, which makes the process exit, without waiting for it."""
        self._connection.close()

    def close(self, timeout_seconds: float) -> None:
        """Close the connection, and kill the process if it has not exited after `timeout_seconds`."""
        self.disconnect()
        try:
            self.process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            # A timeout of 0 requests the kill, so it is no fallback.
            if timeout_seconds > 0:
                logger.info("Killing the process of %s, which did not exit within %g s.", self._module, timeout_seconds)
            self.process.kill()
            self.process.wait()
        self._output_file.close()

    def _create_exit_error(self) -> ChildExitedError:
        file_descriptor = self._output_file.fileno()
        offset = max(0, os.fstat(file_descriptor).st_size - OUTPUT_TAIL_BYTES)
        output_tail = os.pread(file_descriptor, OUTPUT_TAIL_BYTES, offset)
        return ChildExitedError(output_tail.decode(errors="replace").strip())
