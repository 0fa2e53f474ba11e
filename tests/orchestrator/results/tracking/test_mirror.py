"""The retries of the MLflow mirror, against real and mock servers on loopback."""

import json
import logging
import os
import sys
import threading

import pytest
import requests
from cli_process import list_mlflow_runs, list_trial_files, run_cli, start_cli, wait_for_exit
from input_files import write_fault_study
from servers import serve_http, wait_until
from stores import create_rows, create_store

from paretotta.orchestrator.results.store import Store
from paretotta.orchestrator.results.tracking import client, mirror
from paretotta.orchestrator.results.tracking.messages import FINISH_REQUEST, MirrorResult

PASSWORD = "hunter2secret"


def add_credentials(url):
    return url.replace("//", f"//me:{PASSWORD}@")


@pytest.mark.slow
def test_server_outage_does_not_stop_sweep_and_sync_creates_no_duplicates(tmp_path, start_server):
    # This is the application that `mlflow server` runs, without that command's job workers.
    address = start_server(
        [sys.executable, "-m", "uvicorn", "mlflow.server.fastapi_app:app"],
        _MLFLOW_SERVER_FILE_STORE=f"sqlite:///{tmp_path}/server.db",
        _MLFLOW_SERVER_ARTIFACT_ROOT=str(tmp_path),
    )
    requests.get(f"http://{address}/api/2.0/mlflow/experiments/get?experiment_id=0", timeout=120).raise_for_status()
    created_run_count = 0
    recovered = threading.Event()

    def is_available():
        return created_run_count < 3 or recovered.is_set()

    def proxy_request(request):
        nonlocal created_run_count
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if is_available():
            headers = {"Content-Type": "application/json"}
            response = requests.request(request.command, f"http://{address}{request.path}", data=body, headers=headers)
            if request.path.endswith("runs/create"):
                created_run_count += 1
            # The third run is created, but its response is lost.
            if is_available():
                return response.status_code, response.content, len(response.content)
        return 500, b"{}", 2

    fault_directory = tmp_path / "faults"
    output_directory = tmp_path / "out"
    study = write_fault_study(tmp_path, fault_directory, list(range(8)))
    # The last trial blocks while this file exists.
    hold_path = fault_directory / "hold-7-at-0"
    hold_path.touch()
    with serve_http(proxy_request) as url:
        environment = os.environ | {"MLFLOW_TRACKING_URI": add_credentials(url)}
        driver = start_cli("run", study, "--out", output_directory, env=environment)
        wait_until(lambda: created_run_count == 3)
        hold_path.unlink()
        output = wait_for_exit(driver)
        assert "MLflow is behind" in output
        assert len(list_trial_files(output_directory)) == 8
        output += run_cli("sync", output_directory, env=environment, exit_code=1)
        recovered.set()
        output += run_cli("sync", output_directory, env=environment)
    runs = list_mlflow_runs(f"http://{address}")
    expected_ids = [path.stem for path in list_trial_files(output_directory)]
    assert sorted(run.data.tags["trial_id"] for run in runs) == expected_ids
    assert all(run.info.status == "FINISHED" and "accuracy" in run.data.metrics for run in runs)
    assert PASSWORD not in output
    assert not any(PASSWORD.encode() in path.read_bytes() for path in output_directory.rglob("*") if path.is_file())


def test_finish_times_out_on_unresponsive_server(tmp_path, monkeypatch):
    store = create_store(tmp_path, create_rows("tent", [1])).store
    test_finished = threading.Event()

    def respond_after_test(request):
        test_finished.wait()
        return 500, b"", 0

    monkeypatch.setattr(client, "FINISH_TIMEOUT_SECONDS", 1)
    with serve_http(respond_after_test) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        mirror_client = client.MirrorClient(store)
        mirror_client.start("study")
        assert "slow" in mirror_client.finish()
        mirror_client.close()
        test_finished.set()


@pytest.mark.slow
def test_sync_deletes_duplicate_run(tmp_path):
    from mlflow import MlflowClient

    create_store(tmp_path, create_rows("tent", [1, 2]))
    run_cli("sync", tmp_path)
    first_run = list_mlflow_runs(tmp_path)[0]
    MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").create_run(first_run.info.experiment_id, tags=first_run.data.tags)
    run_cli("sync", tmp_path)
    assert [run.info.status for run in list_mlflow_runs(tmp_path)] == ["FINISHED"] * 2


@pytest.mark.slow
def test_recovered_retry_is_logged_in_driver_without_password(tmp_path, monkeypatch, caplog, request):
    caplog.set_level(logging.INFO, client.__name__)
    # The store has no finished trial, so the mirror only looks up the experiment and lists its runs.
    store = create_store(tmp_path, create_rows("tent", [None])).store
    has_failed = threading.Event()

    def fail_first_request(http_request):
        http_request.rfile.read(int(http_request.headers.get("Content-Length", 0)))
        if has_failed.is_set():
            status = 200
            body = {"experiment": {"experiment_id": "1", "name": "paretotta"}}
        else:
            has_failed.set()
            status = 403
            body = {"error_code": "PERMISSION_DENIED", "message": f"the password {PASSWORD} is not active yet"}
        content = json.dumps(body).encode()
        return status, content, len(content)

    with serve_http(fail_first_request) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", add_credentials(url))
        mirror_client = client.MirrorClient(store)
        request.addfinalizer(mirror_client.close)
        mirror_client.start("study")
        wait_until(has_failed.is_set)
        assert mirror_client.finish(wait_indefinitely=True) is None
    (record,) = caplog.records
    assert record.levelno == logging.INFO
    assert "the password *** is not active yet" in record.message
    assert PASSWORD not in record.message


def run_failing_mirror(directory, monkeypatch, error_messages):
    """Run a mirror in this process, with one failing attempt for each message. The last attempt is the final one."""
    monkeypatch.setattr(mirror, "RETRY_INTERVAL_SECONDS", 0)
    failing_mirror = mirror.Mirror(Store(directory), "study")
    remaining_messages = list(error_messages)

    def raise_next_error(store, study_name):
        message = remaining_messages.pop(0)
        if len(remaining_messages) == 1:
            failing_mirror.enqueue_message(FINISH_REQUEST)
        raise OSError(message)

    monkeypatch.setattr(mirror, "Reconciler", raise_next_error)
    return failing_mirror.run()


def test_mirror_returns_distinct_retry_causes_and_final_error(tmp_path, monkeypatch):
    result = run_failing_mirror(tmp_path, monkeypatch, ["refused", "reset", "refused", "final"])
    assert result == MirrorResult(error="OSError: final", retry_causes=("OSError: refused", "OSError: reset"))


def test_retry_cause_count_is_bounded(tmp_path, monkeypatch):
    messages = [f"request {index}" for index in range(2 * mirror.MAX_RETRY_CAUSES)]
    result = run_failing_mirror(tmp_path, monkeypatch, messages)
    assert len(result.retry_causes) == mirror.MAX_RETRY_CAUSES
    assert result.error == f"OSError: {messages[-1]}"
