"""A trial depends neither on the trials that ran before it in its process, nor on the caller's settings."""

import os
import random

import numpy as np
import pytest
import torch
from input_files import write_study
from local_sweeps import (
    STATE_MUTATIONS,
    assert_trials_match_standalone_runs,
    run_locally,
    write_stateful_study,
    write_user_study,
)

from paretotta.orchestrator import run_trial
from paretotta.orchestrator.system.hardware import Hardware
from paretotta.orchestrator.system.memory import suspend_memory_trimming

pytestmark = [pytest.mark.usefixtures("no_mirror"), pytest.mark.slow]


def get_generator_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("state_kind", STATE_MUTATIONS)
def test_model_state_does_not_leak_into_next_trial(tmp_path, state_kind):
    trials = run_locally(write_stateful_study(tmp_path, state_kind, method=["source", "tent"], seed=[0, 1])).trials
    assert len(trials) == 4
    assert_trials_match_standalone_runs(trials)


def test_trial_settings_do_not_leak_into_next_trial_or_caller(tmp_path):
    code = """
        def get_settings():
            flags = torch.get_float32_matmul_precision(), torch.backends.mkldnn.enabled, torch.get_num_threads()
            return torch.get_default_dtype(), *flags, torch.are_deterministic_algorithms_enabled(), "LEAK" in os.environ
        torch.set_default_dtype(torch.float64)

        class ChangesSettings(Adapter):
            def step(self, images):
                if self.batches == 0:
                    assert get_settings() == (torch.float32, "highest", True, 1, False, False), get_settings()
                torch.set_default_dtype(torch.float64)
                torch.set_float32_matmul_precision("medium")
                torch.set_deterministic_debug_mode(2)
                torch.backends.mkldnn.enabled = False
                torch.set_num_threads(2)
                os.environ["LEAK"] = "1"
                return self.forward(images)
    """
    study = write_user_study(tmp_path, code, method="user.py:ChangesSettings", seed=[0, 1, 2])
    generator_states = get_generator_states()
    torch.set_float32_matmul_precision("high")
    try:
        assert len(run_locally(study).trials) == 3
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.get_default_dtype() == torch.float32
    assert torch.backends.mkldnn.enabled is True
    assert "LEAK" not in os.environ
    assert get_generator_states() == generator_states


def test_caller_settings_do_not_leak_into_trial(tmp_path):
    study = write_study(tmp_path, lr=0.1, batch_size=2)
    expected = run_trial(study).iloc[0]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.inference_mode():
            actual = run_trial(study).iloc[0]
    finally:
        torch.set_default_dtype(torch.float32)
    assert actual[["trial_id", "predictions_hash"]].equals(expected[["trial_id", "predictions_hash"]])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_compiled_model_is_independent_of_earlier_trials(tmp_path):
    code = "from model import batch\ndef build(): return torch.compile(batch(), backend='eager')"
    study = write_user_study(
        tmp_path, code, model=["user.py:build", "model.py:batch"], method=["source", "norm", "tent"], lr=0.1
    )
    assert run_locally(study).trials.groupby("method")["predictions_hash"].nunique().tolist() == [1, 1, 1]


def test_peak_memory_excludes_memory_freed_by_earlier_trials():
    with suspend_memory_trimming():
        initial_memory_mb = Hardware().measure_memory_mb()
        torch.ones(100_000_000)
        with Hardware().activate("fp32"):
            assert Hardware().measure_memory_mb() < initial_memory_mb + 200
