"""The executor's retries after a lost worker and after running out of memory."""

import logging
from types import SimpleNamespace

import pytest
from input_files import write_study
from local_sweeps import (
    STATE_MUTATIONS,
    assert_trials_match_standalone_runs,
    run_locally,
    write_failing_study,
    write_stateful_study,
)

from paretotta.orchestrator import sweep
from paretotta.orchestrator.errors import ExecutionError
from paretotta.orchestrator.execution import executor, worker
from paretotta.orchestrator.execution.backend import AttemptEvent, Capacity, Failure, NodeResources
from paretotta.orchestrator.execution.local_backend import LocalBackend

pytestmark = [pytest.mark.usefixtures("no_mirror"), pytest.mark.slow]


class RecordingBackend(LocalBackend):
    """A backend that records its attempts."""

    def __init__(self):
        super().__init__()
        self.attempts = []

    def submit(self, attempt):
        self.attempts.append(attempt)
        super().submit(attempt)


class FlakyBackend(RecordingBackend):
    """A backend that loses its worker in the calls of `poll` whose numbers, from 1, are in `failing_polls`."""

    def __init__(self, failing_polls):
        super().__init__()
        self.failing_polls = failing_polls
        self.poll_count = 0

    def poll(self, timeout_seconds, on_event):
        self.poll_count += 1
        if self.poll_count not in self.failing_polls:
            return super().poll(timeout_seconds, on_event)
        self.disconnect()
        self._worker = None
        self._pending_attempts.clear()
        failure = Failure(summary="The node is gone.")
        on_event(AttemptEvent(trial_id=self.attempts[-1].trial.id, kind="lost", failure=failure))
        return True


class SharedGpuBackend(RecordingBackend):
    """A backend that reports one GPU, which trials can share."""

    supports_gpu_sharing = True

    def start(self, *arguments):
        super().start(*arguments)
        return Capacity(nodes=[NodeResources(cpu_count=1, gpu_count=1)], can_autoscale=False)


@pytest.fixture
def get_retry_messages(caplog):
    """A function that returns the executor's messages of level INFO."""
    caplog.set_level(logging.INFO, executor.__name__)
    return lambda: [
        text for name, level, text in caplog.record_tuples if (name, level) == (executor.__name__, logging.INFO)
    ]


@pytest.mark.parametrize("state_kind", STATE_MUTATIONS)
def test_resumed_trial_equals_uninterrupted_trial(tmp_path, monkeypatch, state_kind):
    backend = FlakyBackend(failing_polls={2})
    monkeypatch.setattr(sweep, "create_backend", lambda *arguments: backend)
    study = write_stateful_study(tmp_path, state_kind, checkpoint_seconds=0)
    assert_trials_match_standalone_runs(run_locally(study).trials)
    # A checkpoint cannot hold a global or a class attribute, so such a trial restarts.
    can_resume = state_kind not in ("global", "class attribute")
    assert [bool(attempt.checkpoint) for attempt in backend.attempts] == [False, can_resume]


def test_repeated_worker_loss_fails_the_trial(tmp_path, monkeypatch, get_retry_messages):
    backend = FlakyBackend(failing_polls=range(100))
    monkeypatch.setattr(sweep, "create_backend", lambda *arguments: backend)
    with pytest.raises(ExecutionError, match=r"1 failed: The node is gone\."):
        run_locally(write_study(tmp_path))
    assert len(backend.attempts) == 6
    trial_id = backend.attempts[0].trial.id
    assert get_retry_messages() == [
        f"Trial {trial_id} (tent) is retried (lost, retry {number} of 5): The node is gone." for number in range(1, 6)
    ]


@pytest.mark.parametrize(
    "error",
    [
        "torch.OutOfMemoryError('Tried to allocate 2 GiB')",
        "RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`')",
        "RuntimeError('GET was unable to find an engine to execute this computation')",
        "torch.AcceleratorError('CUDA error: out of memory')",
    ],
)
def test_out_of_memory_doubles_gpu_share_and_empties_cache(tmp_path, monkeypatch, get_retry_messages, error):
    backend = SharedGpuBackend()
    monkeypatch.setattr(sweep, "create_backend", lambda *arguments: backend)
    empty_cache_calls = []
    cuda = SimpleNamespace(is_initialized=lambda: True, empty_cache=lambda: empty_cache_calls.append(None))
    monkeypatch.setattr(worker, "torch", SimpleNamespace(cuda=cuda))
    study = write_failing_study(tmp_path, error, fails_once=True, device="cpu", gpus_per_trial=0.3)
    assert len(run_locally(study).trials) == 1
    assert [attempt.gpu_share for attempt in backend.attempts] == [0.3, 0.6]
    assert len(empty_cache_calls) == 2
    (message,) = get_retry_messages()
    assert "is retried (out-of-memory, with 0.6 GPU): " in message
