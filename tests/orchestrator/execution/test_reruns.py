"""Sweeps and dry runs into an output directory that already has results."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from cli_process import list_trial_files, run_cli
from input_files import MODEL_SOURCE, write_study
from local_sweeps import run_locally
from trace_networks import DATA_DIRECTORY

from paretotta.orchestrator import load_results
from paretotta.orchestrator.dry_run import summarize_dry_run
from paretotta.orchestrator.errors import ExecutionError, StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.report.writer import write_report
from paretotta.orchestrator.results.store import Store

pytestmark = [pytest.mark.usefixtures("no_mirror"), pytest.mark.slow]


@pytest.fixture
def output_directory(tmp_path):
    """The directory that `run_locally` writes to."""
    return tmp_path / "out"


def snapshot_files(directory):
    """Return the content and the modification time of each file below `directory`, by path."""
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()}


def test_rejected_run_leaves_output_unchanged(tmp_path, output_directory):
    study = write_study(tmp_path, seed=[0, 1])
    run_locally(study)
    snapshot = snapshot_files(output_directory)
    for overrides in ({"samples": 41}, {"samples": 20, "device": "cuda"}, {"parameters": "nothing"}):
        if overrides.get("device") != "cuda" or not torch.cuda.is_available():
            with pytest.raises((StudyError, ExecutionError)):
                run_locally(study, **overrides)
    assert snapshot_files(output_directory) == snapshot


def test_run_with_overrides_keeps_earlier_plan(tmp_path, output_directory):
    study = write_study(tmp_path, method=["source", "tent"], seed=[0, 1])
    first = run_locally(study)
    run_locally(study, samples=8, seed=0)
    assert len(load_results(output_directory).trials) == 2
    pd.testing.assert_frame_equal(load_results(output_directory, plan=first.plan.key).summary, first.summary)
    assert f"{first.plan.key} " in run_cli("status", output_directory)
    run_cli("report", output_directory, "--plan", first.plan.key)
    pd.testing.assert_frame_equal(pd.read_parquet(output_directory / "summary.parquet"), first.summary)
    assert run_locally(study).plan.key == first.plan.key
    assert len(Store(output_directory).list_plans()) == 2


def flip_byte(path, other_path):
    content = bytearray(path.read_bytes())
    content[content.index(b"tent") + 1] ^= 0xFF
    path.write_bytes(content)


# Each function damages the trial file at `path`. `other_path` is the file of another trial.
DAMAGE_FUNCTIONS = {
    "renamed": lambda path, other_path: path.rename(f"{path}.bak"),
    "empty": lambda path, other_path: path.write_bytes(b""),
    "truncated": lambda path, other_path: os.truncate(path, 500),
    "other trial": lambda path, other_path: shutil.copy(other_path, path),
    "other table": lambda path, other_path: shutil.copy(path.parents[1] / "summary.parquet", path),
    "flipped byte": flip_byte,
    "empty curve": lambda path, other_path: (path.parents[1] / "curves" / path.name).write_bytes(b""),
    "missing curve": lambda path, other_path: (path.parents[1] / "curves" / path.name).unlink(),
}


@pytest.mark.filterwarnings("ignore:.*damaged")
@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_damaged_trial_is_not_finished_and_reruns(tmp_path, output_directory, damage):
    study = write_study(tmp_path, seed=[0, 1])
    expected = run_locally(study)
    path, other_path = list_trial_files(output_directory)
    other_mtime = other_path.stat().st_mtime_ns
    DAMAGE_FUNCTIONS[damage](path, other_path)
    results = load_results(output_directory)
    write_report(results)
    assert results.status.missing == (set() if "curve" in damage else {path.stem})
    assert summarize_dry_run(plan_study(study, {}), Store(output_directory), is_cluster=False).pending_count == 1
    pd.testing.assert_frame_equal(run_locally(study).summary, expected.summary)
    assert Store(output_directory).filter_finished_ids({path.stem}, verify_contents=True)
    assert other_path.stat().st_mtime_ns == other_mtime


def test_unrelated_files_are_preserved_and_damaged_plan_is_recovered(tmp_path, output_directory):
    study = write_study(tmp_path)
    expected = run_locally(study)
    unrelated_paths = [
        output_directory / directory / name
        for directory in ("trials", "curves", "plans", "running", "failures", "checkpoints")
        for name in ("Thumbs.db", "notes.txt", "x.json")
    ]
    for path in unrelated_paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("[1]")
    for damage_plan in (lambda path: path.write_bytes(b""), lambda path: path.unlink()):
        damage_plan(output_directory / "plan.parquet")
        assert str(load_results(output_directory).status) == "1 done, 0 running, 0 failed, 0 missing"
        pd.testing.assert_frame_equal(run_locally(study).summary, expected.summary)
    assert "MLflow has every trial" in run_cli("sync", output_directory)
    assert all(path.exists() for path in unrelated_paths)


def test_run_into_format_1_store_preserves_its_files(tmp_path, output_directory):
    shutil.copytree(DATA_DIRECTORY / "store-v1", output_directory)
    old_results = load_results(output_directory)
    snapshot = {
        path: state for path, state in snapshot_files(output_directory).items() if path.parent != output_directory
    }
    run_locally(write_study(tmp_path, method="tent+pareto"))
    assert snapshot_files(output_directory).items() >= snapshot.items()
    reloaded_results = load_results(output_directory, plan=old_results.plan.key)
    pd.testing.assert_frame_equal(reloaded_results.summary, old_results.summary)
    rows = pd.read_parquet(output_directory / "trials")
    assert rows.groupby("format_version")["gradient_path"].count().to_dict() == {1: 0, 2: 1}


def test_dry_run_reports_stored_trials_and_changed_inputs(tmp_path, output_directory):
    study = write_study(tmp_path, method=["source", "tent", {"name": "source", "label": "again"}])
    assert "0 stored, 2 to run" in run_cli("run", study, "--dry-run", "--out", output_directory)
    assert not output_directory.exists()

    run_locally(study)
    summary = summarize_dry_run(plan_study(study, {"seed": [0, 1]}), Store(output_directory), is_cluster=False)
    assert (summary.stored_count, summary.pending_count, summary.rerun_reasons) == (2, 2, {})

    np.save(tmp_path / "data/fog.npy", np.load(tmp_path / "data/snow.npy"))
    summary = summarize_dry_run(plan_study(study, {}), Store(output_directory), is_cluster=False)
    assert summary.rerun_reasons == {"this changed: the images or labels": 2}

    (tmp_path / "model.py").write_text(MODEL_SOURCE.replace("*= 20", "*= 21"))
    snapshot = snapshot_files(output_directory)
    output = run_cli("run", study, "--dry-run", "--out", output_directory)
    assert "study: 2 trials" in output
    assert "2 would run again, because this changed: the model's weights or code; the images or labels" in output
    assert snapshot_files(output_directory) == snapshot
