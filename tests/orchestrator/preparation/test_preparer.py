"""Tests of the validation of a trial's inputs, and of the fallbacks during its preparation."""

import logging

import pytest
from input_files import write_study

from paretotta.orchestrator import run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.preparation.chance_check import collect_near_chance_warnings
from paretotta.orchestrator.preparation.preparer import TrialPreparer
from paretotta.orchestrator.system.hardware import Hardware

LOGGER_NAME = "paretotta.orchestrator.preparation"
GRAYSCALE_MODEL_SOURCE = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def prepare_trials(study, preparer):
    return [preparer.prepare(trial) for trial in plan_study(study, {}).trials]


def get_info_messages(caplog):
    records = [record for record in caplog.records if record.name.startswith(LOGGER_NAME)]
    assert all(record.levelno == logging.INFO for record in records)
    return [record.getMessage() for record in records]


@pytest.mark.parametrize(
    ("study_keys", "message"),
    [
        ({"model": "model.py:wide"}, "has 100 outputs, but data has 4 classes"),
        ({"model": "model.py:bare"}, "tent cannot adapt model.py:bare: The model has no BatchNorm"),
        ({"model": "model.py:cut_off"}, r"tent cannot adapt model.py:cut_off: 1.weight, 1.bias ran, but got no"),
        ({"parameters": "norm,layer3.*"}, "'layer3.*' matches none"),
        ({"model": "model.py:leave"}, r"model.py, line \d+: sys.exit\('no weights'\) was called"),
        ({"model": "model.py:grop"}, "defines no grop. It has: network, group"),
        ({"model": "model.py:network"}, "raised TypeError"),
        ({"model": "study.yaml"}, "not a checkpoint made by `paretotta train`"),
        ({"model": "absent.safetensors"}, "is not a checkpoint file"),
        ({"method": "model.py:Reader"}, "must be a subclass"),
        ({"samples": 100}, "only 40 images"),
        ({"corruption": "frost"}, "has no frost"),
        ({"dataset": "cifar10c-"}, "paretotta data fetch cifar10-c"),
        ({"dataset": "cifra10-c"}, "Did you mean 'cifar10-c'"),
    ],
)
def test_invalid_input_raises_specific_error(tmp_path, study_keys, message):
    with pytest.raises(StudyError, match=message):
        run_trial(write_study(tmp_path, **study_keys))


def test_nondeterministic_pooling_is_rejected_on_deterministic_cuda(tmp_path):
    # The test model pools to 2 × 2, as VGG does to 7 × 7.
    (tent_trial,) = plan_study(write_study(tmp_path, model="model.py:group"), {}).trials
    (source_trial,) = plan_study(write_study(tmp_path, method="source"), {}).trials
    with pytest.raises(
        StudyError, match=r"adaptive_avg_pool2d has no deterministic CUDA kernel.*`deterministic: false`"
    ):
        TrialPreparer(Hardware(device="cuda")).prepare(tent_trial)
    nondeterministic_trial = TrialPreparer(Hardware(device="cuda", deterministic=False)).prepare(tent_trial)
    assert nondeterministic_trial.id == TrialPreparer().prepare(tent_trial).id
    assert TrialPreparer(Hardware(device="cuda")).prepare(source_trial)


def test_tf32_runs_as_fp32_on_cpu(tmp_path):
    tf32_row = run_trial(write_study(tmp_path, precision="tf32", device="cpu")).iloc[0]
    fp32_row = run_trial(write_study(tmp_path, precision="fp32", device="cpu")).iloc[0]
    assert tf32_row["precision"] == "fp32"
    assert tf32_row["trial_id"] == fp32_row["trial_id"]


def test_tf32_fallback_is_logged_once(tmp_path, caplog):
    caplog.set_level(logging.INFO, LOGGER_NAME)
    prepare_trials(write_study(tmp_path, precision="tf32", seed=[0, 1]), TrialPreparer())
    (message,) = get_info_messages(caplog)
    assert "precision=tf32 runs as fp32" in message


def test_grayscale_retry_is_logged_once_with_cause(tmp_path, caplog):
    caplog.set_level(logging.INFO, LOGGER_NAME)
    (tmp_path / "grayscale.py").write_text(GRAYSCALE_MODEL_SOURCE)
    prepare_trials(write_study(tmp_path, model="grayscale.py:build", corruption=["fog", "snow"]), TrialPreparer())
    (message,) = get_info_messages(caplog)
    assert "Retrying grayscale.py:build with grayscale images" in message
    assert "to have 1 channels" in message


def test_failed_chance_check_is_logged_once_with_cause(tmp_path, monkeypatch, caplog):
    def raise_read_error(key):
        raise OSError("injected read error")

    caplog.set_level(logging.INFO, LOGGER_NAME)
    preparer = TrialPreparer()
    trials = prepare_trials(write_study(tmp_path, corruption=["fog", "snow"]), preparer)
    monkeypatch.setattr(preparer, "get_unverified_images", raise_read_error)
    assert collect_near_chance_warnings(trials, preparer) == []
    (message,) = get_info_messages(caplog)
    assert "near-chance check of model.py:group is skipped" in message
    assert "injected read error" in message
