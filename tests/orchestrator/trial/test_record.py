"""Tests of the columns of a trial's record: collapse, diagnostics and provenance."""

import numpy as np
import pytest
from input_files import write_arrays, write_study

from paretotta.orchestrator import run_trial
from paretotta.orchestrator.trial.collapse import find_collapse_start, is_collapsed


def test_large_learning_rate_is_flagged_as_collapse(tmp_path):
    write_arrays(tmp_path / "data", count=400)
    row = run_trial(write_study(tmp_path, lr=10)).iloc[0]
    assert (row["collapsed"], row["diverged"]) == (True, False)
    assert row["collapse_at"] < 200


def test_label_shift_is_not_collapse():
    assert not is_collapsed(np.zeros(100, int), np.zeros(100, int))


def test_collapse_start_requires_collapse_until_end_of_stream():
    positions = np.arange(4000)
    labels = positions % 10
    assert find_collapse_start(labels, labels) is None
    assert find_collapse_start(np.where(positions < 2500, labels, 3), labels) == 2500
    assert find_collapse_start(np.where(positions > 2500, labels, 3), labels) is None


def test_pareto_trials_record_diagnostics(tmp_path):
    study = write_study(tmp_path, method="tent+pareto")
    group_norm = run_trial(study).iloc[0]
    batch_norm = run_trial(study, model=f"{tmp_path}/model.py:batch").iloc[0]
    mean_update = run_trial(study, method="tent").iloc[0]
    assert group_norm["group_conflict_update"] == batch_norm["group_conflict_update"] == 0
    assert 0 < group_norm["norm_ratio"] < 1
    assert group_norm["sample_conflict_mean"] >= 0
    assert np.isnan([batch_norm["sample_conflict_mean"], mean_update["norm_ratio"]]).all()
    # The stream has three batches, and the one-pass path is verified once.
    assert (group_norm["backward_passes"], batch_norm["backward_passes"], mean_update["forward_passes"]) == (4, 24, 3)


@pytest.mark.parametrize(
    ("study_keys", "expected"),
    [
        ({"method": "tent+pareto"}, ["one-pass", "channels-last", 2, 16]),
        ({"method": "tent+pareto", "precision": "bf16"}, ["one-pass", "channels-last", 2, 16]),
        ({"method": "tent+pareto", "model": "model.py:batch"}, ["general", "channels-last", 2, 16]),
        ({"method": "tent+pareto", "parameters": "5.*"}, ["general", "channels-last", 2, 132]),
        ({"method": "source"}, [None, "channels-last", 0, 0]),
    ],
)
def test_record_has_gradient_path_and_adapted_parameters(tmp_path, study_keys, expected):
    row = run_trial(write_study(tmp_path, **study_keys)).replace({np.nan: None}).iloc[0]
    assert row[["gradient_path", "memory_layout", "adapted_tensors", "adapted_parameters"]].tolist() == expected
