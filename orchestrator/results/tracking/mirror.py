"""The mirror process, which reconciles MLflow with the store and retries after errors.

`MirrorClient` starts it, and `messages` describes the protocol. Its output is not shown, so it does not log: it returns
the causes of its retries to the driver.
"""

import os
import threading
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from queue import SimpleQueue

from filelock import FileLock, Timeout

from paretotta.orchestrator.results.store import Store

from .messages import FINISH_REQUEST, MirrorResult, StartRequest
from .reconciler import Reconciler

RETRY_INTERVAL_SECONDS = 5
# A server can put a request id into every error, so a long outage could otherwise accumulate causes without bound.
MAX_RETRY_CAUSES = 20


class Mirror:
    """The retry loop that copies the trials of `store` to MLflow until the driver requests it to finish."""

    def __init__(self, store: Store, study_name: str) -> None:
        self._store = store
        self._study_name = study_name
        # Only one mirror at a time copies a store.
        self._lock = FileLock(store.local_directory / ".mlflow.lock")
        self._messages: SimpleQueue[str] = SimpleQueue()
        self._finish_requested = threading.Event()
        self._retry_causes: list[str] = []

    def enqueue_message(self, message: str) -> None:
        """Pass a trial id or `FINISH_REQUEST` to `run`, from any thread."""
        if message == FINISH_REQUEST:
            self._finish_requested.set()
        self._messages.put(message)

    def run(self) -> MirrorResult:
        """Copy trials until `FINISH_REQUEST` arrives. The first attempt that starts after it is the final one."""
        error = None
        # If another mirror holds the lock, its final scan of the store also finds the trials of this driver.
        if self._acquire_lock():
            try:
                error = self._copy_trials_with_retries()
            finally:
                self._lock.release()
        return MirrorResult(error=error, retry_causes=tuple(self._retry_causes))

    def _acquire_lock(self) -> bool:
        while True:
            is_final_attempt = self._finish_requested.is_set()
            try:
                self._lock.acquire(timeout=RETRY_INTERVAL_SECONDS)
            except Timeout as error:
                self._record_retry_cause(error)
                if is_final_attempt:
                    return False
            else:
                return True

    def _copy_trials_with_retries(self) -> str | None:
        """Return the cause of the final attempt's failure, or None once an attempt succeeds."""
        while True:
            is_final_attempt = self._finish_requested.is_set()
            try:
                self._copy_trials()
            # Tracking servers and database drivers have no common exception class.
            except Exception as error:
                if is_final_attempt:
                    return _format_cause(error)
                self._record_retry_cause(error)
                self._finish_requested.wait(RETRY_INTERVAL_SECONDS)
            else:
                return None

    def _copy_trials(self) -> None:
        reconciler = Reconciler(self._store, self._study_name)
        reconciler.sync_all_trials()
        while not self._finish_requested.is_set():
            message = self._messages.get()
            if message != FINISH_REQUEST:
                reconciler.sync_new_trial(message)
        reconciler.sync_all_trials()

    def _record_retry_cause(self, error: Exception) -> None:
        cause = _format_cause(error)
        if cause not in self._retry_causes and len(self._retry_causes) < MAX_RETRY_CAUSES:
            self._retry_causes.append(cause)


def _format_cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _forward_messages(connection: Connection, mirror: Mirror) -> None:
    """Pass the driver's messages to `mirror`, and exit the process when the driver closes the connection or dies."""
    with suppress(EOFError, OSError):
        while True:
            mirror.enqueue_message(connection.recv())
    os._exit(1)


def main(connection: Connection) -> None:
    """Run the mirror process, with `connection` to the driver."""
    # The import takes seconds, which overlap with the driver's startup.
    import_module("mlflow")
    try:
        request: StartRequest = connection.recv()
    except EOFError:
        # The driver exited before it started a sweep.
        return
    mirror = Mirror(Store(request.store_location), request.study_name)
    threading.Thread(target=_forward_messages, args=(connection, mirror), daemon=True).start()
    connection.send(mirror.run())
