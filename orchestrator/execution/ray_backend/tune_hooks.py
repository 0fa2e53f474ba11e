"""The searcher that passes the driver's requests to Tune, and the callback that passes Tune's events back."""

import logging
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from paretotta.orchestrator.execution.backend import AttemptEvent, Failure, WorkerError
from paretotta.orchestrator.execution.log_forwarding import collect_log_records
from paretotta.orchestrator.trial.watchdog import format_stall_message

from .actor import create_tune_config, get_request
from .actor_output import parse_crash, read_file_tail
from .driver_channel import DriverChannel, DriverDisconnectedError

logger = logging.getLogger(__name__)

OUTPUT_READ_TIMEOUT_SECONDS = 20
KILLED_SUMMARY = (
    "The worker was killed from outside (SIGKILL or SIGTERM), ended itself with os._exit, or lost its node. "
    "The usual cause is the system running out of memory."
)


class RequestSearcher(Searcher):
    """A searcher that suggests the driver's next `max_trial_count` requests as Tune trials."""

    def __init__(self, channel: DriverChannel, asset_server_name: str, max_trial_count: int) -> None:
        super().__init__()
        self._channel = channel
        self._asset_server_name = asset_server_name
        self._remaining_count = max_trial_count
        self._active_count = 0

    def suggest(self, trial_id: str) -> Any:
        if self._remaining_count == 0:
            return Searcher.FINISHED
        # Tune's loop may block only while it has no trial to attend to.
        request = self._channel.receive_request(block=self._active_count == 0)
        if request is None:
            return None
        self._remaining_count -= 1
        self._active_count += 1
        return create_tune_config(request, self._asset_server_name)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._active_count -= 1

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, because the driver holds all state."""


class EventRelayCallback(tune.Callback):
    """A callback that sends the events of Tune's trials to the driver, and ends Tune's loop after a disconnect."""

    def __init__(self, channel: DriverChannel) -> None:
        self._channel = channel

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._channel.is_closed:
            raise DriverDisconnectedError

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._channel.send(AttemptEvent(trial_id=get_request(trial.config).trial_id, kind="started"))

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **info: Any) -> None:
        # Tune retains each trial's last result until its run ends, and an event can contain a whole model.
        self._channel.send(result.pop("event"))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # The scheduler's output is as invisible as an actor's, so its records are forwarded too.
        with collect_log_records(logging.INFO) as collector:
            output = _fetch_actor_output(self._channel.asset_server, get_request(trial.config).trial_id)
        event = _create_error_event(trial, output)
        self._channel.send(replace(event, log_records=event.log_records + collector.records))


def _fetch_actor_output(asset_server: Any, trial_id: str) -> str:
    """Return the end of the output of a trial's dead actor, or "" if it cannot be read, as after a node loss."""
    location: Any = ray.get(asset_server.pop_output_location.remote(trial_id))
    if location is None:
        return ""
    actor_node = NodeAffinitySchedulingStrategy(location.node_id, soft=False)
    read_task = ray.remote(read_file_tail).options(num_cpus=0, max_retries=0, scheduling_strategy=actor_node)
    try:
        return str(ray.get(read_task.remote(location.path), timeout=OUTPUT_READ_TIMEOUT_SECONDS))
    except ray.exceptions.RayError as error:
        logger.info("The actor's output cannot be read from node %s: %s", location.node_id, error)
        return ""


def _create_error_event(trial: Trial, output: str) -> AttemptEvent:
    """Classify the exception that escaped a trial's actor, or the death of that actor, given its `output`."""
    request = get_request(trial.config)
    # `Trial.get_error` reads the storage path, to which Tune has not yet copied these files.
    error = pickle.loads(Path(trial.pickled_error_file).read_bytes()) if trial.pickled_error_file else None
    error_text = Path(trial.error_file).read_text().strip() if trial.error_file else ""
    if isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, WorkerError):
        return AttemptEvent(
            trial_id=request.trial_id,
            kind="worker-error",
            failure=error.cause.failure,
            log_records=error.cause.log_records,
        )
    if crash := parse_crash(output, format_stall_message(request.stall_seconds)):
        return AttemptEvent(trial_id=request.trial_id, kind="failed", failure=crash)
    was_killed = isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed
    summary = KILLED_SUMMARY if was_killed or not error_text else error_text.splitlines()[-1]
    failure = Failure(summary=summary, output=output, traceback=error_text)
    return AttemptEvent(trial_id=request.trial_id, kind="lost", failure=failure)
