"""Tests of resuming a trial from a checkpoint, and of restarting it when the checkpoint cannot be used."""

import logging
from io import BytesIO

import pytest
import torch
from input_files import write_study

from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.preparation.preparer import TrialPreparer
from paretotta.orchestrator.system.hardware import Hardware
from paretotta.orchestrator.trial.checkpoint import CHECKPOINT_FORMAT
from paretotta.orchestrator.trial.run import TrialRun

LOGGER_NAME = "paretotta.orchestrator.trial"
# These columns are measurements of the run, and not results.
NONDETERMINISTIC_COLUMNS = ("seconds", "peak_memory_mb", "finished")
STATEFUL_METHODS_SOURCE = """
from paretotta.methods import Adapter

class UnpicklableState(Adapter):
    def setup(self):
        self.transforms = [lambda images: images]

    def step(self, images):
        return self.forward(images)

class ClassState(Adapter):
    step_count = 0

    def step(self, images):
        ClassState.step_count += 1
        return self.forward(images)
"""


def prepare_trial(study):
    preparer = TrialPreparer()
    (trial,) = plan_study(study, {}).trials
    return preparer.prepare(trial), preparer


def run_to_end(trial, assets, checkpoint=None):
    with TrialRun(trial, assets, Hardware(), checkpoint) as run:
        run.advance()
        return run.create_record()


def create_first_checkpoint(trial, assets):
    with TrialRun(trial, assets, Hardware()) as run:
        run.advance(0)
        return run.create_checkpoint()


def get_log_records(caplog):
    return [record for record in caplog.records if record.name.startswith(LOGGER_NAME)]


def get_results(record):
    rows = [{key: value for key, value in row.items() if key not in NONDETERMINISTIC_COLUMNS} for row in record.rows]
    return rows, record.curve, record.cosines, record.outcomes


def load_content(checkpoint):
    return torch.load(BytesIO(checkpoint), weights_only=True)


def save_content(content):
    buffer = BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def truncate_checkpoint(checkpoint):
    return checkpoint[: len(checkpoint) // 2]


def flip_prediction_bit(checkpoint):
    """Change the first prediction, which `torch.load` alone does not detect."""
    predictions = load_content(checkpoint)["predictions"]["predictions"]
    damaged = bytearray(checkpoint)
    damaged[checkpoint.index(predictions.numpy().tobytes())] ^= 1
    return bytes(damaged)


def convert_to_version_0_2_0(checkpoint):
    content = load_content(checkpoint)
    owner = f"{content['trial_id']} on {content['hardware_name']}"
    progress = {"diagnostics": content["progress"]["diagnostics"], "batches": 1}
    return save_content(
        {"owner": owner, "adapter": content["adapter"], "progress": progress, "tally": content["predictions"]}
    )


def increment_adapter_format(checkpoint):
    content = load_content(checkpoint)
    content["adapter"]["format-version"] += 1
    return save_content(content)


def replace_content(**values):
    return lambda checkpoint: save_content(load_content(checkpoint) | values)


@pytest.mark.parametrize("method", ["tent+paretosam", "roid+random", "cotta"])
def test_resuming_after_each_batch_gives_same_record(tmp_path, method):
    study = write_study(
        tmp_path, method=method, views=2, lr=0.01, batch_size=3, ng=2, protocol="continual", corruption="all", repeats=2
    )
    trial, assets = prepare_trial(study)
    expected = run_to_end(trial, assets)
    checkpoint = None
    attempt_count = 0
    is_finished = False
    while not is_finished:
        with TrialRun(trial, assets, Hardware(), checkpoint) as run:
            run.advance(0)
            checkpoint = run.create_checkpoint()
            is_finished = run.is_finished
            resumed = run.create_record()
        attempt_count += 1
    assert attempt_count == 56
    assert resumed.curve == expected.curve
    for key in ("predictions_hash", "backward_passes", "norm_ratio"):
        assert resumed.rows[0][key] == expected.rows[0][key]


def test_valid_checkpoint_restores_cosines_and_logs_nothing(tmp_path, caplog):
    caplog.set_level(logging.INFO, LOGGER_NAME)
    trial, assets = prepare_trial(write_study(tmp_path, method="tent+pareto", lr=0.1, cosines=3))
    resumed = run_to_end(trial, assets, create_first_checkpoint(trial, assets))
    assert {row["batch"] for row in resumed.cosines} == {0, 1, 2}
    assert get_results(resumed) == get_results(run_to_end(trial, assets))
    assert get_log_records(caplog) == []


@pytest.mark.parametrize(
    ("modify_checkpoint", "expected_level", "expected_cause"),
    [
        pytest.param(truncate_checkpoint, logging.WARNING, "is damaged", id="truncated"),
        pytest.param(flip_prediction_bit, logging.WARNING, "fails its checksum", id="flipped-bit"),
        pytest.param(convert_to_version_0_2_0, logging.INFO, "format=None", id="version-0.2.0"),
        pytest.param(
            replace_content(format=CHECKPOINT_FORMAT + 1),
            logging.INFO,
            f"format={CHECKPOINT_FORMAT + 1}, expected {CHECKPOINT_FORMAT}",
            id="newer-format",
        ),
        pytest.param(increment_adapter_format, logging.INFO, "state has format version", id="newer-adapter-format"),
        pytest.param(replace_content(hardware_name="T4"), logging.INFO, "hardware_name='T4'", id="other-hardware"),
        pytest.param(replace_content(trial_id="0"), logging.INFO, "trial_id='0'", id="other-trial"),
        pytest.param(replace_content(adapter=Hardware()), logging.INFO, "weights_only=True", id="arbitrary-object"),
    ],
)
def test_unusable_checkpoint_restarts_trial_and_logs_cause(
    tmp_path, caplog, modify_checkpoint, expected_level, expected_cause
):
    caplog.set_level(logging.INFO, LOGGER_NAME)
    trial, assets = prepare_trial(write_study(tmp_path, method="tent+pareto", lr=0.1))
    checkpoint = modify_checkpoint(create_first_checkpoint(trial, assets))
    with TrialRun(trial, assets, Hardware(), checkpoint) as run:
        step_count = 0
        while not run.is_finished:
            run.advance(0)
            step_count += 1
        restarted = run.create_record()
    # The stream has three batches, so a resumed trial would take two steps.
    assert step_count == 3
    assert get_results(restarted) == get_results(run_to_end(trial, assets))
    (log_record,) = get_log_records(caplog)
    assert log_record.levelno == expected_level
    assert f"Trial {trial.id} restarts" in log_record.getMessage()
    assert expected_cause in log_record.getMessage()


@pytest.mark.parametrize(
    ("class_name", "expected_cause"),
    [("UnpicklableState", "cannot be pickled"), ("ClassState", "modified a global variable or a class")],
)
def test_skipped_checkpoints_are_logged_once(tmp_path, caplog, class_name, expected_cause):
    caplog.set_level(logging.INFO, LOGGER_NAME)
    (tmp_path / "stateful.py").write_text(STATEFUL_METHODS_SOURCE)
    trial, assets = prepare_trial(write_study(tmp_path, method=f"stateful.py:{class_name}"))
    with TrialRun(trial, assets, Hardware()) as run:
        for _ in range(2):
            run.advance(0)
            assert run.create_checkpoint() is None
    (log_record,) = get_log_records(caplog)
    assert log_record.levelno == logging.INFO
    assert expected_cause in log_record.getMessage()
