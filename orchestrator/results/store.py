"""The store of an output directory: its plans, its finished trials, and the state of its unfinished trials."""

import hashlib
import json
import logging
import os
import socket
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import psutil

from paretotta.datasets.atomic_io import write_bytes_atomically
from paretotta.datasets.locations import get_cache_root
from paretotta.orchestrator.errors import redact_urls

from .records import RecordStore

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 10
_HEARTBEAT_TIMEOUT_SECONDS = 6 * HEARTBEAT_SECONDS
# A failure file consists of this prefix, a one-line summary, the details, this separator and the traceback.
_FAILURE_PREFIX = "Failed: "
_TRACEBACK_SEPARATOR = "\n\nIn full:"


@dataclass(frozen=True, kw_only=True)
class StoredFailure:
    """The last error of a trial, as a one-line `summary` and further `details` without the traceback."""

    summary: str
    details: str


class _Heartbeat(TypedDict):
    """The JSON object in which a driver lists its running trials."""

    host: str
    process: int
    time: float
    trials: list[str]


class Store(RecordStore):
    """All files of an output directory. This class adds failures, checkpoints and heartbeats to its base classes."""

    @property
    def local_directory(self) -> Path:
        """A local directory for files that an object store cannot hold, such as a lock or an SQLite database."""
        if self.local_path:
            return self.local_path
        return get_cache_root() / "tracking" / hashlib.sha256(str(self).encode()).hexdigest()[:16]

    # Failures and checkpoints

    def write_failure(self, trial_id: str, summary: str, details: str, traceback: str) -> None:
        """Store the error of a trial, without the credentials in any URL. Only the first line is its summary."""
        first_line, _, other_lines = summary.strip().partition("\n")
        body = "\n".join(filter(None, [other_lines, details]))
        text = f"{_FAILURE_PREFIX}{first_line}\n{body}{_TRACEBACK_SEPARATOR}\n{traceback}"
        self.write(_get_failure_path(trial_id), redact_urls(text).encode(errors="replace"))

    def write_failed_study(self, trial_id: str, study: bytes) -> Path:
        """Write a YAML `study` that reproduces a failed trial to local disk, and return its path."""
        path = self._get_failed_study_path(trial_id)
        write_bytes_atomically(path, study)
        return path

    def _get_failed_study_path(self, trial_id: str) -> Path:
        return self.local_directory / f"failures/{trial_id}.yaml"

    def read_failures(self, trial_ids: Collection[str]) -> dict[str, StoredFailure]:
        """Return the last error of each of `trial_ids` that has one."""
        failures = {}
        for trial_id in self._list_ids("failures", "txt").intersection(trial_ids):
            path = _get_failure_path(trial_id)
            content = self.read(path)
            if content is None:
                continue
            if text := content.decode(errors="replace").strip():
                failures[trial_id] = _parse_failure(text)
            else:
                self._log_damaged_file(path, "it is empty")
        return failures

    def write_checkpoint(self, trial_id: str, state: bytes) -> None:
        self.write(_get_checkpoint_path(trial_id), state)

    def read_checkpoint(self, trial_id: str) -> bytes | None:
        return self.read(_get_checkpoint_path(trial_id))

    def list_checkpointed_ids(self) -> set[str]:
        return self._list_ids("checkpoints", "pt")

    def list_attempted_ids(self) -> set[str]:
        """List the trials that have a failure or a checkpoint."""
        return self._list_ids("failures", "txt") | self.list_checkpointed_ids()

    def delete_attempt_files(self, trial_id: str) -> None:
        """Delete the failure, the checkpoint and the failed study of a trial."""
        self.delete(_get_failure_path(trial_id))
        self.delete(_get_checkpoint_path(trial_id))
        self._get_failed_study_path(trial_id).unlink(missing_ok=True)

    # Heartbeats

    def write_heartbeat(self, running_ids: Collection[str]) -> None:
        """Record that this process is running these trials. Call it every `HEARTBEAT_SECONDS`."""
        heartbeat = _Heartbeat(
            host=socket.gethostname(), process=os.getpid(), time=time.time(), trials=list(running_ids)
        )
        self.write(_get_heartbeat_path(), json.dumps(heartbeat).encode())

    def clear_heartbeat(self) -> None:
        """Delete the heartbeat of this process. If that fails, the heartbeat is left to expire."""
        path = _get_heartbeat_path()
        try:
            self.delete(path)
        except OSError as error:
            logger.info("Cannot delete %s/%s, which is left to expire: %s", self, path, redact_urls(str(error)))

    def list_running_ids(self) -> set[str]:
        """List the trials in the heartbeats of the drivers that are still alive."""
        running_ids: set[str] = set()
        for name in self.list_file_names("running"):
            path = f"running/{name}"
            content = self.read(path)
            if content is None:
                # The driver exited after the directory was listed.
                continue
            try:
                heartbeat: _Heartbeat = json.loads(content)
                if _is_driver_alive(heartbeat):
                    running_ids.update(heartbeat["trials"])
            except (ValueError, KeyError, TypeError) as error:
                self._log_damaged_file(path, f"{type(error).__name__}: {error}")
        return running_ids


def _get_failure_path(trial_id: str) -> str:
    return f"failures/{trial_id}.txt"


def _get_checkpoint_path(trial_id: str) -> str:
    return f"checkpoints/{trial_id}.pt"


def _get_heartbeat_path() -> str:
    return f"running/{socket.gethostname()}-{os.getpid()}.json"


def _parse_failure(text: str) -> StoredFailure:
    if not text.startswith(_FAILURE_PREFIX):
        # Format 1 stored only the traceback.
        return StoredFailure(summary=text.splitlines()[-1], details="")
    message, _, _ = text.removeprefix(_FAILURE_PREFIX).partition(_TRACEBACK_SEPARATOR)
    summary, _, details = message.partition("\n")
    return StoredFailure(summary=summary, details=details)


def _is_driver_alive(heartbeat: _Heartbeat) -> bool:
    """Return whether `heartbeat` is recent and, if it was written on this host, its process exists."""
    is_recent = time.time() - heartbeat["time"] < _HEARTBEAT_TIMEOUT_SECONDS
    return is_recent and (heartbeat["host"] != socket.gethostname() or psutil.pid_exists(heartbeat["process"]))
