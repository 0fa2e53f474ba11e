"""The driver's interface to the MLflow mirror, which runs in a child process so that it cannot block a sweep."""

import logging
import os
from contextlib import suppress

from paretotta.orchestrator.commands import format_command
from paretotta.orchestrator.errors import StudyError, redact_secrets, redact_urls
from paretotta.orchestrator.results.store import Store
from paretotta.orchestrator.system.child_process import ChildExitedError, ChildProcess

from .messages import FINISH_REQUEST, MirrorResult, StartRequest
from .uris import get_tracking_uri

logger = logging.getLogger(__name__)

# The time that a finished sweep waits for the mirror to catch up with a tracking server.
FINISH_TIMEOUT_SECONDS = 20
_MAX_CAUSE_LENGTH = 300
# The user's environment overrides these.
_DEFAULT_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def format_ui_command(store: Store) -> str:
    """Return the URL of the tracking server, or the command that opens MLflow's UI on the tracking database."""
    uri = redact_urls(get_tracking_uri(store))
    return uri if uri.startswith("http") else format_command("mlflow", "ui", "--backend-store-uri", uri)


def _validate_experiment_name(tracking_uri: str) -> None:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "")
    if tracking_uri.startswith("databricks") and not name.startswith("/"):
        raise StudyError(
            f"Databricks needs an absolute experiment name, but MLFLOW_EXPERIMENT_NAME is {name!r}. "
            "Set MLFLOW_EXPERIMENT_NAME=/Users/YOUR_LOGIN/paretotta."
        )


class MirrorClient:
    """The handle of a mirror process, which copies the trials of `store` to MLflow.

    The process starts importing MLflow immediately, but accesses neither the store nor MLflow before `start`.

    Raises:
        StudyError: If the tracking URI is Databricks and `MLFLOW_EXPERIMENT_NAME` is not an absolute path.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tracking_uri = get_tracking_uri(store)
        _validate_experiment_name(self._tracking_uri)
        self._process = ChildProcess(f"{__package__}.mirror", _DEFAULT_ENVIRONMENT | dict(os.environ))
        self._is_started = False

    def start(self, study_name: str) -> None:
        """Start mirroring, and tag new runs with `study_name`. Later calls have no effect."""
        if not self._is_started:
            self._store.local_directory.mkdir(parents=True, exist_ok=True)
            self._send(StartRequest(store_location=self._store.location, study_name=study_name))
            self._is_started = True

    def notify(self, trial_id: str) -> None:
        """Notify the mirror that a trial has been stored."""
        self._send(trial_id)

    def finish(self, wait_indefinitely: bool = False) -> str | None:
        """Wait for the mirror to copy the remaining trials, and log the causes of its retries.

        Args:
            wait_indefinitely: Whether to wait for longer than `FINISH_TIMEOUT_SECONDS`. The wait for an SQLite
                database never has a timeout.

        Returns:
            The reason why MLflow is behind the store, with secrets redacted, or None if it is up to date.
        """
        self._send(FINISH_REQUEST)
        has_timeout = not wait_indefinitely and not self._tracking_uri.startswith("sqlite:")
        try:
            result: MirrorResult | None = self._process.receive(FINISH_TIMEOUT_SECONDS if has_timeout else None)
        except ChildExitedError as error:
            output_lines = str(error).splitlines() or [""]
            return self._redact_cause(f"the mirror ended: {output_lines[-1]}")
        if result is None:
            return "the server is slow or does not answer"
        # Causes that differ only in their redacted or truncated parts are logged once.
        for cause in dict.fromkeys(map(self._redact_cause, result.retry_causes)):
            logger.info("The MLflow mirror retried after an error: %s", cause)
        return None if result.error is None else self._redact_cause(result.error)

    def close(self) -> None:
        """Kill the mirror process if it is still running."""
        self._process.close(timeout_seconds=0)

    def _send(self, message: StartRequest | str) -> None:
        # If the process has exited, `finish` returns the cause.
        with suppress(ChildExitedError):
            self._process.send(message)

    def _redact_cause(self, cause: str) -> str:
        # Truncating first could cut a secret, whose remainder would no longer be recognized.
        return redact_secrets(cause, self._tracking_uri)[:_MAX_CAUSE_LENGTH]
