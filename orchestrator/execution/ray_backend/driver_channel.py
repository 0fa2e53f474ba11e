"""The scheduler's end of its connection to the driver."""

import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

import ray

from paretotta.orchestrator.execution.backend import AttemptEvent, Capacity

from .messages import AttemptRequest, Submission

STALL_POLL_SECONDS = 1


class DriverDisconnectedError(BaseException):
    """The driver has closed the connection.

    It is not an `Exception`, so that it unwinds Tune's loop without waiting for the running trials.
    """


class DriverChannel:
    """Receives submissions from the driver, and sends it events.

    A thread reads the connection, so that the driver never blocks in `submit`, and a disconnect is noticed at once.
    A second thread relays the stall reports that the actors leave with the asset server.
    """

    def __init__(self, connection: Connection, asset_server: Any) -> None:
        self.asset_server = asset_server
        self._connection = connection
        # None marks the end of the requests.
        self._requests: SimpleQueue[AttemptRequest | None] = SimpleQueue()
        self._closed = threading.Event()
        self._send_lock = threading.Lock()
        threading.Thread(target=self._read_submissions, daemon=True).start()
        threading.Thread(target=self._relay_stalls, daemon=True).start()

    def __getstate__(self) -> None:
        """Pickle no state, because a connection and a lock cannot be pickled.

        Tune pickles its searcher and callbacks, which hold this channel, but only for `Tuner.restore`. That is never
        called, because a sweep resumes from the store.
        """

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def send(self, message: AttemptEvent | Capacity) -> None:
        """Send `message` from any thread, or raise DriverDisconnectedError."""
        try:
            with self._send_lock:
                self._connection.send(message)
        except OSError:
            raise DriverDisconnectedError from None

    def receive_request(self, *, block: bool) -> AttemptRequest | None:
        """Return the next request, or None if there is none and `block` is False.

        Raises:
            DriverDisconnectedError: If the driver has disconnected, and all its requests have been returned.
        """
        try:
            request = self._requests.get(block=block)
        except Empty:
            return None
        if request is None:
            raise DriverDisconnectedError
        return request

    def _read_submissions(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    submission: Submission = self._connection.recv()
                    assets = submission.new_assets
                    ray.get([self.asset_server.put_asset.remote(key, content) for key, content in assets.items()])
                    self._requests.put(submission.request)
        finally:
            self._closed.set()
            self._requests.put(None)

    def _relay_stalls(self) -> None:
        with suppress(DriverDisconnectedError):
            while not self._closed.wait(STALL_POLL_SECONDS):
                stalled_ids: Any = ray.get(self.asset_server.pop_stalled_ids.remote())
                for trial_id in stalled_ids:
                    self.send(AttemptEvent(trial_id=trial_id, kind="stalled"))
