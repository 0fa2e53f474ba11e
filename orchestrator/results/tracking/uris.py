"""The tracking URI that a store is mirrored to."""

import os
from pathlib import Path
from urllib.parse import quote

from paretotta.orchestrator.results.store import Store


def format_sqlite_uri(database_path: Path) -> str:
    return f"sqlite:///{quote(str(database_path))}"


def get_default_database_path(store: Store) -> Path:
    return store.local_directory / "mlflow.db"


def get_tracking_uri(store: Store) -> str:
    """Return `MLFLOW_TRACKING_URI`, which may contain credentials, or else the URI of the store's own database."""
    return os.environ.get("MLFLOW_TRACKING_URI") or format_sqlite_uri(get_default_database_path(store))
