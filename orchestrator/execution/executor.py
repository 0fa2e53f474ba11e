"""The driver's event loop, which submits trials, retries them, and stores each result as it arrives."""

import logging
import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from paretotta.methods.registry.catalog import SOURCE_METHOD
from paretotta.orchestrator.progress import ProgressCallback
from paretotta.orchestrator.results.schema import Record
from paretotta.orchestrator.results.store import Store
from paretotta.orchestrator.study.schema import Study
from paretotta.orchestrator.system.hardware import Hardware
from paretotta.orchestrator.trial.prepared import PreparedTrial

from .backend import Attempt, AttemptEvent, Backend, EventKind, Failure
from .failure_report import write_failure_report
from .heartbeat import Heartbeat
from .log_forwarding import get_lowest_log_level
from .placement import Placement
from .systematic_failure import SystematicFailureDetector

logger = logging.getLogger(__name__)

# The retries of a trial between two checkpoints. One retry in a new process distinguishes a transient CUDA error.
MAX_RETRIES: dict[EventKind, int] = {"lost": 5, "worker-error": 1}
POLL_TIMEOUT_SECONDS = 0.5
# While no trial is running, the user is notified after the delay, and then once in each interval.
WAIT_MESSAGE_DELAY_SECONDS = 60
WAIT_MESSAGE_INTERVAL_SECONDS = 360


def sort_for_execution(trials: Sequence[PreparedTrial]) -> list[PreparedTrial]:
    """Sort `trials` by model and dataset, so that workers can reuse the assets that they have cached.

    Within such a group, `source` is first, because the other methods are compared with it. The rest follow by
    decreasing cost, so that the sweep does not end with one long trial running alone.
    """

    def get_sort_key(trial: PreparedTrial) -> tuple[object, ...]:
        return (
            trial.inputs.model_key,
            trial.setting.dataset,
            trial.method.base != SOURCE_METHOD,
            -trial.estimated_pass_count,
            *trial.inputs.image_keys.values(),
        )

    return sorted(trials, key=get_sort_key)


def _format_trial(trial: PreparedTrial) -> str:
    return f"Trial {trial.id} ({trial.method.name})"


class Executor:
    """Runs one round of trials on a backend that has been started.

    Args:
        selection: How the trials' options were selected, which is stored with each record.
        on_stored: Called with a trial's id after its result has been written.
        stored_ids: The trials whose results are already stored. Those that are run lack only their extras.

    Attributes:
        superseded_ids: The stored trials that ran again for their extras, and gave different predictions.
    """

    def __init__(
        self,
        *,
        backend: Backend,
        placement: Placement,
        study: Study,
        hardware: Hardware,
        store: Store,
        callback: ProgressCallback,
        selection: str | None,
        on_stored: Callable[[str], object],
        stored_ids: Collection[str],
    ) -> None:
        self._backend = backend
        self._placement = placement
        self._study = study
        self._hardware = hardware
        self._store = store
        self._callback = callback
        self._selection = selection
        self._on_stored = on_stored
        self._stored_ids = stored_ids
        self._log_level = get_lowest_log_level()
        self._heartbeat = Heartbeat(store)
        self._failure_detector = SystematicFailureDetector()

        # The trials with a failure or a checkpoint in the store.
        self._attempted_ids = store.list_attempted_ids()
        # The trials that had a file in trials/ before this round, whether it was intact or not.
        self._preexisting_ids = store.list_trial_ids()

        self._queue: deque[PreparedTrial] = deque()
        self._submitted_trials: dict[str, PreparedTrial] = {}
        self._running_ids: set[str] = set()
        self._failed_ids: set[str] = set()
        self._gpu_shares: dict[str, float] = {}
        self._retry_counts: Counter[str] = Counter()
        self.superseded_ids: set[str] = set()

    def run(self, trials: Sequence[PreparedTrial]) -> set[str]:
        """Run `trials`, store their results and failures, and return the ids of those that failed."""
        self._queue.extend(sort_for_execution(trials))
        self._gpu_shares.update({trial.id: self._placement.get_gpu_share(trial) for trial in trials})
        self._failure_detector.add_trials(trials)
        self._callback.on_trials_planned(len(trials))
        try:
            self._run_event_loop()
        finally:
            self._heartbeat.clear()
        return self._failed_ids

    def _run_event_loop(self) -> None:
        wait_message_time = time.monotonic() + WAIT_MESSAGE_DELAY_SECONDS
        self._submit_queued_trials()
        while self._submitted_trials:
            if self._backend.poll(POLL_TIMEOUT_SECONDS, self._handle_event):
                wait_message_time = time.monotonic() + WAIT_MESSAGE_DELAY_SECONDS
            elif not self._running_ids and time.monotonic() > wait_message_time:
                oldest_id = next(iter(self._submitted_trials))
                request = self._placement.format_request(self._gpu_shares[oldest_id])
                self._callback.on_message(f"Waiting for a node with {request} free.")
                wait_message_time = time.monotonic() + WAIT_MESSAGE_INTERVAL_SECONDS
            self._heartbeat.update(self._running_ids)
            self._submit_queued_trials()

    def _submit_queued_trials(self) -> None:
        """Fill the backend's queue, skipping the trials that another driver has stored since this round began."""
        while self._queue and len(self._submitted_trials) < len(self._running_ids) + self._backend.max_pending_attempts:
            trial = self._queue.popleft()
            if trial.id not in self._preexisting_ids and self._store.filter_finished_ids([trial.id]):
                self._callback.on_trial_finished("elsewhere")
                continue
            self._backend.submit(self._create_attempt(trial))
            self._submitted_trials[trial.id] = trial

    def _create_attempt(self, trial: PreparedTrial) -> Attempt:
        attempt = Attempt(
            trial=trial,
            hardware=self._hardware,
            gpu_share=self._gpu_shares[trial.id],
            checkpoint_seconds=self._study.checkpoint_seconds,
            stall_seconds=self._study.stall_seconds,
            log_level=self._log_level,
        )
        if trial.id in self._stored_ids:
            if trial.keeps_source_model:
                return replace(attempt, is_extras_only=True)
            if weights := self._store.read_restorable_weights(trial.id):
                return replace(attempt, checkpoint=weights, is_extras_only=True)
        if trial.id in self._attempted_ids:
            return replace(attempt, checkpoint=self._store.read_checkpoint(trial.id))
        return attempt

    def _handle_event(self, event: AttemptEvent) -> None:
        trial = self._submitted_trials.get(event.trial_id)
        if trial is None:
            return
        self._backend.log_forwarder.emit_records(event.log_records, prefix=_format_trial(trial))
        if event.kind == "started":
            self._running_ids.add(trial.id)
            self._heartbeat.update(self._running_ids)
        elif event.kind == "stalled":
            self._callback.on_warning(
                f"Trial {trial.id} ({trial.method.name}, {trial.corruptions[0]}, seed {trial.seed}) makes no progress. "
                f"It will fail after {self._study.stall_seconds:g} s without any (stall_seconds)."
            )
        elif event.kind == "checkpoint":
            if event.payload:
                self._store.write_checkpoint(trial.id, event.payload)
                self._attempted_ids.add(trial.id)
                self._retry_counts.pop(trial.id, None)
        else:
            self._finish_attempt(trial, event)

    def _finish_attempt(self, trial: PreparedTrial, event: AttemptEvent) -> None:
        self._running_ids.discard(trial.id)
        del self._submitted_trials[trial.id]
        if event.kind == "done":
            assert event.payload is not None
            self._handle_success(trial, pickle.loads(event.payload))
            return
        assert event.failure is not None
        if self._retry_counts[trial.id] < MAX_RETRIES.get(event.kind, 0):
            self._retry_trial(trial, event.kind, event.failure)
        elif event.kind == "out-of-memory" and 0 < self._gpu_shares[trial.id] < 1:
            self._retry_with_larger_gpu_share(trial, event.failure)
        else:
            self._handle_failure(trial, event.kind, event.failure)

    def _retry_trial(self, trial: PreparedTrial, kind: EventKind, failure: Failure) -> None:
        self._retry_counts[trial.id] += 1
        logger.info(
            "%s is retried (%s, retry %d of %d): %s",
            _format_trial(trial),
            kind,
            self._retry_counts[trial.id],
            MAX_RETRIES[kind],
            failure.summary,
        )
        self._queue.appendleft(trial)

    def _retry_with_larger_gpu_share(self, trial: PreparedTrial, failure: Failure) -> None:
        gpu_share = min(1, 2 * self._gpu_shares[trial.id])
        self._gpu_shares[trial.id] = gpu_share
        logger.info("%s is retried (out-of-memory, with %g GPU): %s", _format_trial(trial), gpu_share, failure.summary)
        # At the end of the queue it runs beside requests of its own size, so smaller requests cannot starve it.
        self._queue.append(trial)

    def _handle_success(self, trial: PreparedTrial, record: Record) -> None:
        self._store_record(record)
        if trial.id in self._attempted_ids:
            self._store.delete_attempt_files(trial.id)
        self._on_stored(trial.id)
        self._failure_detector.record_success()
        self._callback.on_trial_finished("done")

    def _store_record(self, record: Record) -> None:
        """Add the extras of `record` to the stored trial if their predictions match, and replace it otherwise."""
        was_stored = record.trial_id in self._stored_ids
        if was_stored and self._store.add_extras(record):
            return
        if record.trial_id in self._preexisting_ids:
            self._store.archive_superseded(record.trial_id)
        self._store.write_record(record, self._selection)
        # The warning comes after the write, because a warnings filter can turn it into an exception.
        if was_stored:
            self.superseded_ids.add(record.trial_id)
            self._callback.on_warning(
                f"Trial {record.trial_id} gave other predictions than before, as it may on other hardware. The new "
                "result replaces the earlier one, because it belongs to the new adapted model. The earlier result is "
                f"in {self._store}/superseded."
            )

    def _handle_failure(self, trial: PreparedTrial, kind: EventKind, failure: Failure) -> None:
        write_failure_report(self._store, self._study, trial, failure)
        self._failed_ids.add(trial.id)
        self._callback.on_trial_finished("failed")
        detector = self._failure_detector
        detector.record_failure(trial, failure.summary)
        if detector.is_confirmed or (kind == "host-error" and not detector.has_success):
            self._abort_remaining_trials()
        elif detector.is_newly_suspected:
            self._queue = deque(detector.prioritize_untested(self._queue))

    def _abort_remaining_trials(self) -> None:
        remaining_count = len(self._queue) + len(self._submitted_trials)
        self._queue.clear()
        self._submitted_trials.clear()
        self._running_ids.clear()
        if remaining_count:
            self._callback.on_warning(
                f"Stopping, because the {remaining_count:,} other trials would fail with the same error."
            )
