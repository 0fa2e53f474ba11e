"""The worker's side of an attempt, which both backends share."""

import gc
import pickle
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import torch

from paretotta.methods.integration import is_out_of_memory
from paretotta.orchestrator.errors import HostSetupError, find_last_frame, format_exception
from paretotta.orchestrator.results.schema import Record
from paretotta.orchestrator.system.devices import explain_gpu_error
from paretotta.orchestrator.trial.assets import AssetProvider
from paretotta.orchestrator.trial.integrity import DataModifiedError
from paretotta.orchestrator.trial.run import TrialRun
from paretotta.orchestrator.trial.watchdog import TrialStalledError, monitor_progress

from .backend import Attempt, AttemptEvent, EventKind, Failure, WorkerError
from .failure_report import format_location, get_user_sources
from .log_forwarding import collect_log_records


def _classify_error(error: BaseException) -> EventKind:
    if is_out_of_memory(error):
        return "out-of-memory"
    if isinstance(error, HostSetupError) or explain_gpu_error(error):
        return "host-error"
    if isinstance(error, DataModifiedError):
        return "lost"
    return "failed"


def _summarize_error(error: BaseException) -> str:
    if isinstance(error, TrialStalledError):
        return str(error)
    return explain_gpu_error(error) or format_exception(error)


class Worker:
    """Runs one attempt, one checkpoint interval at a time, and converts its result or its error to an event.

    Args:
        attempt: The attempt to run.
        assets: The source of the trial's models and images.
        on_stall: Called when the trial has stopped making progress, before `attempt.stall_seconds` have passed.
        on_watchdog_tick: Called whenever the watchdog runs, which it cannot while the trial is inside C code.
    """

    def __init__(
        self,
        attempt: Attempt,
        assets: AssetProvider,
        *,
        on_stall: Callable[[], object],
        on_watchdog_tick: Callable[[], object] = lambda: None,
    ) -> None:
        self.trial_id = attempt.trial.id
        self._attempt = attempt
        self._assets = assets
        self._on_stall = on_stall
        self._on_watchdog_tick = on_watchdog_tick
        self._run: TrialRun | None = None
        self._cleanup = ExitStack()

    def advance(self) -> AttemptEvent:
        """Run until the next checkpoint or the end. Any event other than "checkpoint" ends the attempt.

        Raises:
            WorkerError: After a CUDA error, which leaves this process unable to use the GPU.
        """
        with collect_log_records(self._attempt.log_level) as collector:
            try:
                event = self._advance_and_clean_up()
            except WorkerError as error:
                raise WorkerError(error.failure, collector.records) from error.__cause__
        return replace(event, log_records=collector.records)

    def close(self) -> None:
        """Restore the settings of this process, and release the attempt's GPU memory."""
        self._cleanup.close()
        self._run = None
        if torch.cuda.is_initialized():
            # Other actors share the GPU, and cannot use the memory that this process has cached.
            gc.collect()
            torch.cuda.empty_cache()

    def _advance_and_clean_up(self) -> AttemptEvent:
        try:
            event = self._advance_trial()
        except (Exception, SystemExit, TrialStalledError) as error:
            kind = _classify_error(error)
            if kind == "failed" and isinstance(error, torch.AcceleratorError):
                # The CUDA context is unusable, so releasing its memory would raise again.
                self._cleanup.close()
                raise WorkerError(self._create_failure(error)) from error
            event = AttemptEvent(trial_id=self.trial_id, kind=kind, failure=self._create_failure(error))
        if event.kind != "checkpoint":
            try:
                self.close()
            except torch.AcceleratorError as error:
                # cuBLAS and cuDNN report a CUDA error as a RuntimeError, which also leaves the context unusable.
                raise WorkerError(event.failure or self._create_failure(error)) from error
        return event

    def _advance_trial(self) -> AttemptEvent:
        attempt = self._attempt
        if self._run is None:
            checkpoint = None if attempt.is_extras_only else attempt.checkpoint
            run = TrialRun(attempt.trial, self._assets, attempt.hardware, checkpoint)
            self._run = self._cleanup.enter_context(run)
        with monitor_progress(
            self._run.get_progress_counter, attempt.stall_seconds, self._on_stall, self._on_watchdog_tick
        ):
            if attempt.is_extras_only:
                return self._create_done_event(self._run.compute_extras_only(attempt.checkpoint))
            self._run.advance(attempt.checkpoint_seconds)
            if self._run.is_finished:
                return self._create_done_event(self._run.create_record())
        return AttemptEvent(trial_id=self.trial_id, kind="checkpoint", payload=self._run.create_checkpoint())

    def _create_done_event(self, record: Record) -> AttemptEvent:
        return AttemptEvent(trial_id=self.trial_id, kind="done", payload=pickle.dumps(record))

    def _create_failure(self, error: BaseException) -> Failure:
        user_sources = get_user_sources(self._attempt.trial)
        frame = find_last_frame(error, lambda path: path in user_sources)
        return Failure(
            summary=_summarize_error(error),
            location=format_location(frame.filename, frame.lineno, frame.line) if frame else "",
            traceback="".join(traceback.format_exception(error)),
        )
