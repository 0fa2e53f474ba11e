"""Startup, monitoring and termination of the Ray daemons that the scheduler process owns."""

import logging
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from shlex import quote

import psutil
import ray

from paretotta.datasets.cpu_count import count_available_cpus

from .actor_output import read_file_tail

DAEMON_NAMES = ("raylet", "gcs_server")
DAEMON_POLL_SECONDS = 0.5


def find_startup_crash(raylet_log: str) -> str | None:
    """Return the log up to its first error, unless there is none or that error is a timeout."""
    first_error = re.search(r"^\[[\d:, -]+ [EC] .*", raylet_log, re.MULTILINE)
    if first_error is None or "Timed out" in first_error[0]:
        return None
    return raylet_log[: first_error.end()]


def start_embedded_ray(scratch_directory: str) -> None:
    """Start a Ray instance with the CPUs of this job, and connect this process to it.

    Raises:
        TimeoutError: If Ray's node did not start in time. This process cannot start Ray again.
        RuntimeError: If the raylet crashed, which a retry would not fix.
    """
    # Ray passes this path to a shell unquoted, so with a space in it no actor would ever start.
    executable = quote(sys.executable)
    try:
        ray.init(
            "local",
            num_cpus=count_available_cpus(),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            runtime_env=None if executable == sys.executable else {"py_executable": executable},
            _temp_dir=f"{scratch_directory}/r",
        )
    except Exception as error:
        kill_ray_processes()
        # Ray raises the same plain Exception whether the raylet is slow or has crashed.
        for log_path in Path(scratch_directory).glob("r/session_latest/logs/raylet.err"):
            if crash := find_startup_crash(read_file_tail(str(log_path))):
                raise RuntimeError(f"Ray's raylet crashed during startup:\n{crash}") from None
        if "timed out" in str(error).lower():
            raise TimeoutError(str(error)) from error
        raise


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def wait_for_daemon_exit() -> str:
    """Block until one of Ray's daemons has exited, and return its name."""
    daemons = {child: child.name() for child in psutil.Process().children() if child.name() in DAEMON_NAMES}
    while True:
        for process, name in daemons.items():
            if not _is_alive(process):
                return str(name)
        time.sleep(DAEMON_POLL_SECONDS)


def kill_ray_processes() -> None:
    """Kill every process that this one has started, directly or through a daemon."""
    descendants = psutil.Process().children(recursive=True)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # A dead daemon's children are no longer descendants, but stay in the session that this process leads.
            is_in_session = process.pid > 0 and os.getsid(process.pid) == os.getpid()
            if process.pid != os.getpid() and (is_in_session or process in descendants):
                process.kill()
