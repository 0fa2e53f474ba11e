"""The store on an S3-compatible loopback server, and its logging of damaged files."""

import logging
import shutil

import pytest
import requests
from cli_process import BIN_DIRECTORY, list_mlflow_runs, run_cli
from input_files import write_study
from stores import create_rows, create_store

from paretotta.orchestrator import load_results
from paretotta.orchestrator.results.store import Store

PASSWORD = "hunter2secret"


@pytest.mark.slow
def test_object_store_holds_results_without_database_or_password(tmp_path, start_server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    address = start_server([BIN_DIRECTORY / "moto_server"])
    requests.put(f"http://{address}/bucket", timeout=60).raise_for_status()
    output_uri = f"s3://me:{PASSWORD}@bucket/study?scheme=http&endpoint_override={address}&region=us-east-1"
    study = write_study(tmp_path, seed=[0, 1])
    output = run_cli("run", study, "--out", output_uri) + run_cli("status", output_uri)
    assert "2 done" in output
    assert "s3://bucket/study/report/index.html" in output
    assert PASSWORD not in output
    results = load_results(output_uri)
    assert results.summary["n"].tolist() == [2, 2]
    assert PASSWORD.encode() not in results.store.read("report/index.html")
    assert len(list_mlflow_runs(results.store.local_directory)) == 2


@pytest.fixture
def trial_ids(tmp_path, caplog):
    """The ids of two trials that are stored in `tmp_path`. The store's log is captured."""
    caplog.set_level(logging.INFO, "paretotta.orchestrator.results")
    rows = create_rows("tent", [1, 2])
    create_store(tmp_path, rows)
    return [row["trial_id"] for row in rows]


def test_intact_and_missing_files_are_not_logged(tmp_path, trial_ids, caplog):
    store = Store(tmp_path)
    assert store.filter_finished_ids([*trial_ids, "0" * 24]) == set(trial_ids)
    assert not store.has_model(trial_ids[0])
    assert caplog.records == []


@pytest.mark.parametrize(
    ("directory", "extension", "read_file", "cause"),
    [
        ("trials", "parquet", lambda store, trial_id: store.read_trials([trial_id]), "ArrowInvalid"),
        ("trials", "parquet", lambda store, trial_id: store.filter_finished_ids([trial_id]), "no Parquet footer"),
        ("curves", "parquet", Store.read_curve, "ArrowInvalid"),
        ("models", "safetensors", Store.has_model, "invalid header"),
        ("running", "json", lambda store, trial_id: store.list_running_ids(), "JSONDecodeError"),
    ],
)
def test_damaged_file_is_logged_once(tmp_path, trial_ids, caplog, directory, extension, read_file, cause):
    store = Store(tmp_path)
    path = f"{directory}/{trial_ids[0]}.{extension}"
    store.write(path, b"invalid content")
    for _ in range(2):
        assert not read_file(store, trial_ids[0])
    (record,) = caplog.records
    assert record.levelno == logging.INFO
    assert str(tmp_path / path) in record.message
    assert cause in record.message


def test_file_of_another_trial_is_logged_with_both_ids(tmp_path, trial_ids, caplog):
    first_id, second_id = trial_ids
    shutil.copy(tmp_path / f"trials/{second_id}.parquet", tmp_path / f"trials/{first_id}.parquet")
    assert Store(tmp_path).filter_finished_ids(trial_ids) == {second_id}
    (message,) = caplog.messages
    assert f"expected trial_id {first_id}, got {second_id}" in message


def test_missing_curve_is_logged_as_cause_of_unfinished_trial(tmp_path, trial_ids, caplog):
    curve_path = f"curves/{trial_ids[0]}.parquet"
    (tmp_path / curve_path).unlink()
    assert not Store(tmp_path).filter_finished_ids(trial_ids[:1], verify_contents=True)
    (message,) = caplog.messages
    assert f"{curve_path} is missing or damaged" in message
