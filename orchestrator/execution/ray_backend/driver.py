"""The driver's side of the Ray backend."""

import logging
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from paretotta.orchestrator.errors import ExecutionError
from paretotta.orchestrator.execution.backend import Attempt, AttemptEvent, Capacity
from paretotta.orchestrator.execution.log_forwarding import LogForwarder
from paretotta.orchestrator.system.child_process import ChildExitedError, ChildProcess
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .messages import AttemptRequest, Submission
from .runtime import (
    EMBEDDED_TIMEOUTS,
    create_loopback_environment,
    get_driver_environment,
    get_worker_python_path,
    validate_reachable,
)

if TYPE_CHECKING:
    from paretotta.orchestrator.preparation.preparer import TrialPreparer
    from paretotta.orchestrator.trial.prepared import PreparedTrial

logger = logging.getLogger(__name__)

# Ray gives its agents a fixed 15 s to start. Each attempt takes 30 s, and leaves more of Ray in the file cache.
MAX_START_ATTEMPTS = 10
SHUTDOWN_TIMEOUT_SECONDS = 30
# Ray creates sockets below the temporary directory, and the path of a socket is limited to about 100 bytes.
MAX_TEMPORARY_PATH_BYTES = 24
_TUNE_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The store holds all results, so Tune need not save its own state.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


@contextmanager
def _wrap_scheduler_exit() -> Iterator[None]:
    try:
        yield
    except ChildExitedError as error:
        raise ExecutionError(f"Ray stopped. Finished trials are kept. Its log ends:\n{error}") from None


def _create_scratch_directory() -> Path:
    """Create a directory that only this user can enter, to contain Ray's world-writable directory."""
    is_default_short = len(os.fsencode(tempfile.gettempdir())) <= MAX_TEMPORARY_PATH_BYTES
    return Path(tempfile.mkdtemp(prefix="pt", dir=None if is_default_short else "/tmp"))


class RayBackend:
    """A `Backend` that runs trials in Ray Tune actors, through the scheduler process.

    The constructor launches the scheduler, so that Ray is imported while the driver prepares its trials. Only `start`
    starts or joins a cluster.

    Args:
        address: "auto" or the HOST:PORT of a cluster's head, or None to start an embedded Ray on this machine.
    """

    supports_gpu_sharing = True

    def __init__(self, address: str | None) -> None:
        self.is_cluster = address is not None
        # The queue is short, so that a trial that another driver stores is usually seen before it is submitted.
        self.max_pending_attempts = 128 if self.is_cluster else 8
        self.log_forwarder = LogForwarder()
        self._address = address
        self._capacity: Capacity | None = None
        self._was_start_requested = False
        self._assets: Mapping[str, object] = {}
        self._sent_asset_keys: set[str] = set()
        self._launch_scheduler()

    def _launch_scheduler(self) -> None:
        self._scratch_directory = _create_scratch_directory()
        if self.is_cluster:
            environment = get_driver_environment()
        else:
            environment = EMBEDDED_TIMEOUTS | create_loopback_environment(self._scratch_directory)
            environment["PYTHONPATH"] = get_worker_python_path()
        environment |= _TUNE_ENVIRONMENT
        # Pending trials signal an autoscaler to add nodes. On one machine they only cost time.
        environment["TUNE_MAX_PENDING_TRIALS_PG"] = "64" if self.is_cluster else "2"
        self._scheduler = ChildProcess(f"{__package__}.scheduler", environment, str(self._scratch_directory))

    def start(
        self,
        trials: list[PreparedTrial],
        preparer: TrialPreparer,
        on_wait: Callable[[], object],
        on_message: Callable[[str], object],
    ) -> Capacity:
        self._assets = preparer.assets
        for trial in trials:
            self._validate_serializable(trial)
        if self._capacity is None:
            if self._address is not None and self._address != "auto":
                validate_reachable(self._address)
            self._was_start_requested = True
            self._capacity = self._start_ray(on_wait, on_message)
        return self._capacity

    def _validate_serializable(self, trial: PreparedTrial) -> None:
        for user_code in trial.method.user_code:
            user_code.serialized.validate_serializable(user_code.spec)
        model = self._assets[trial.inputs.model_key]
        if isinstance(model, SerializedObject):
            model.validate_serializable(trial.setting.model.name)

    def _start_ray(self, on_wait: Callable[[], object], on_message: Callable[[str], object]) -> Capacity:
        """Make the scheduler start or join Ray, and replace the scheduler after each startup timeout."""
        attempt_number = 1
        while True:
            with _wrap_scheduler_exit():
                self._scheduler.send(self._address)
                on_wait()
                reply: Capacity | TimeoutError = self._scheduler.receive(None)
            if isinstance(reply, Capacity):
                return reply
            if attempt_number == MAX_START_ATTEMPTS:
                raise ExecutionError(
                    f"Ray timed out during startup {MAX_START_ATTEMPTS} times ({reply}). Install paretotta on a faster "
                    "file system, or use --local, which needs no Ray."
                )
            logger.info("Ray's startup is retried after attempt %d timed out: %s", attempt_number, reply)
            attempt_number += 1
            on_message(f"Ray timed out during startup. Starting it again ({attempt_number} of {MAX_START_ATTEMPTS}).")
            self.close()
            self._launch_scheduler()

    def submit(self, attempt: Attempt) -> None:
        """Send `attempt` and its unsent assets to the scheduler as bytes, so that it never imports torch."""
        trial = attempt.trial
        new_assets = {key: pickle.dumps(self._assets[key]) for key in set(trial.asset_keys) - self._sent_asset_keys}
        self._sent_asset_keys.update(new_assets)
        if attempt.checkpoint:
            new_assets[trial.id] = attempt.checkpoint
        request = AttemptRequest(
            trial_id=trial.id,
            pickled_attempt=pickle.dumps(replace(attempt, checkpoint=None)),
            has_checkpoint=bool(attempt.checkpoint),
            cpu_count=attempt.hardware.thread_count,
            gpu_share=attempt.gpu_share,
            stall_seconds=attempt.stall_seconds,
        )
        with _wrap_scheduler_exit():
            self._scheduler.send(Submission(request=request, new_assets=new_assets))

    def poll(self, timeout_seconds: float, on_event: Callable[[AttemptEvent], object]) -> bool:
        with _wrap_scheduler_exit():
            event: AttemptEvent | None = self._scheduler.receive(timeout_seconds)
        if event is None:
            return False
        on_event(event)
        return True

    def disconnect(self) -> None:
        """Close the connection, which is the scheduler's signal to shut down."""
        self._scheduler.disconnect()
        if not self._was_start_requested:
            # It has nothing to clean up, and would notice the signal only after importing Ray.
            self._scheduler.process.kill()

    def close(self) -> None:
        self.disconnect()
        self._scheduler.close(timeout_seconds=SHUTDOWN_TIMEOUT_SECONDS)
        shutil.rmtree(self._scratch_directory, ignore_errors=True)
