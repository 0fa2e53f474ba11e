"""`run_study` warns its caller if MLflow is behind the store, and stores the trials regardless."""

import socket
import warnings

import pytest
from cli_process import list_trial_files
from input_files import write_study

from paretotta.orchestrator import run_study
from paretotta.orchestrator.results.tracking import client

pytestmark = pytest.mark.slow

PASSWORD = "hunter2secret"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Drawing the report's figures takes seconds, and other tests cover it."""
    monkeypatch.setattr("paretotta.orchestrator.report.contents.MAX_SETTINGS_WITH_FIGURES", 0)


def run_and_collect_warnings(directory):
    """Run two trials, check that they are stored, and return the user warnings that mention MLflow."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = run_study(write_study(directory, seed=[0, 1]), directory / "out", local=True)
    assert len(results.status.done) == len(list_trial_files(directory / "out")) == 2
    messages = [str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)]
    assert not any(PASSWORD in message for message in messages)
    return [message for message in messages if "MLflow" in message]


def test_only_deleted_experiment_causes_warning(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    # Both runs share a database, because creating one takes seconds.
    tracking_uri = f"sqlite:///{tmp_path}/tracking.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    mlflow_client = MlflowClient(tracking_uri)
    experiment_id = mlflow_client.create_experiment("paretotta", artifact_location=str(tmp_path / "artifacts"))
    assert run_and_collect_warnings(tmp_path / "active") == []
    assert len(mlflow_client.search_runs([experiment_id])) == 2

    mlflow_client.delete_experiment(experiment_id)
    (message,) = run_and_collect_warnings(tmp_path / "after")
    assert "Current state is deleted" in message


def test_refused_connection_causes_warning_without_password(tmp_path, monkeypatch):
    # On a busy machine, importing MLflow could exceed the default timeout, which would hide the cause.
    monkeypatch.setattr(client, "FINISH_TIMEOUT_SECONDS", 300)
    # A socket that is bound but not listening reserves its port and refuses connections.
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        _, port = reserved_socket.getsockname()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{PASSWORD}@127.0.0.1:{port}")
        (message,) = run_and_collect_warnings(tmp_path)
    assert f"http://127.0.0.1:{port}" in message
