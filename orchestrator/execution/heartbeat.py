"""The heartbeat from which `paretotta status` learns which trials are running."""

import time

from paretotta.orchestrator.results.store import HEARTBEAT_SECONDS, Store

MIN_INTERVAL_SECONDS = 1


class Heartbeat:
    """Writes the ids of the running trials to the store, at a limited rate."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_write_time = 0.0
        self._written_ids: set[str] = set()

    def update(self, running_ids: set[str]) -> None:
        """Write `running_ids` every HEARTBEAT_SECONDS, or after MIN_INTERVAL_SECONDS if they have changed."""
        interval_seconds = HEARTBEAT_SECONDS if running_ids == self._written_ids else MIN_INTERVAL_SECONDS
        if time.monotonic() - self._last_write_time > interval_seconds:
            self._last_write_time = time.monotonic()
            self._written_ids = set(running_ids)
            self._store.write_heartbeat(self._written_ids)

    def clear(self) -> None:
        self._store.clear_heartbeat()
