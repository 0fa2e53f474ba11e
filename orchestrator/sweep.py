"""One driver's work on one output: validate the inputs, write the plan, run the missing trials and mirror them."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .commands import format_command
from .errors import StudyError, validate_platform
from .execution.backend import Backend
from .planning import Plan
from .progress import ProgressCallback
from .results.store import Store
from .results.tracking.client import MirrorClient
from .study.error_messages import wrap_study_errors
from .study.trials import Trial

if TYPE_CHECKING:
    from .execution.placement import Placement
    from .system.hardware import Hardware
    from .trial.prepared import PreparedTrial

logger = logging.getLogger(__name__)

# A "search" trial only selects options, and appears in no table.
type Phase = Literal["test", "search"]

MAX_LISTED_IDS = 5
PLAN_KEY_LENGTH = 8


class _PlanEntryKey(NamedTuple):
    """The position of a trial in a report. One trial can have several, such as under two labels.

    The values, in this order, are hashed into the plan's key.
    """

    trial_id: str
    phase: Phase
    method: str
    label: str | None
    dataset: str
    model: str
    severity: int
    stream: str


class Sweep:
    """Runs rounds of trials into one output, which is not modified until the trials are known to be runnable.

    Attributes:
        test_trials: The prepared trials of the plan. In a search, these have placeholders for the winners' options.
        metadata: The properties of the study that are stored with the plan.
        plan_key: The name of the plan in the output.
    """

    def __init__(
        self, *, plan: Plan, store: Store, backend: Backend, mirror: MirrorClient, callback: ProgressCallback
    ) -> None:
        # These import torch, which therefore loads while the scheduler process loads Ray.
        from .preparation.chance_check import collect_near_chance_warnings
        from .preparation.hardware_selection import select_hardware
        from .preparation.preparer import TrialPreparer

        self.study = plan.study
        self.store = store
        self.backend = backend
        self._source = plan.source
        self._mirror = mirror
        self._callback = callback
        self._hardware = select_hardware(self.study, backend.is_cluster)
        callback.on_message(f"Device: {_format_device(self._hardware, backend)}")
        self._preparer = TrialPreparer(self._hardware, callback.on_message)
        self.metadata: dict[str, Any] = {
            "name": self.study.name,
            "baseline": self.study.baseline,
            "paper": self.study.paper,
            "selection": plan.selection,
        }
        # A search prepares its test trials too, so that invalid test data is reported before the search runs.
        self.test_trials = self.prepare(plan.trials)
        self.plan_key = self._compute_plan_key(is_search=bool(plan.searches))
        self._warnings = collect_near_chance_warnings(self.test_trials, self._preparer)
        for text in plan.notes:
            callback.on_message(text)
        for text in self._warnings:
            callback.on_warning(text)
        self._plan_entries: dict[_PlanEntryKey, PreparedTrial] = {}
        self._is_failure_rerun = _is_failure_rerun(plan, store, self.test_trials)

    def _compute_plan_key(self, is_search: bool) -> str:
        from .identity.digests import hash_json

        search = self.study.search.model_dump(mode="json") if is_search and self.study.search else None
        entry_keys = [_get_entry_key(trial, "test") for trial in self.test_trials]
        return hash_json([self.metadata, search, entry_keys])[:PLAN_KEY_LENGTH]

    def prepare(self, trials: Sequence[Trial]) -> list[PreparedTrial]:
        """Validate the inputs of `trials` and compute their ids."""
        with wrap_study_errors(self._source):
            return [self._preparer.prepare(trial) for trial in trials]

    def run(self, trials: Sequence[PreparedTrial], phase: Phase = "test") -> set[str]:
        """Add `trials` to the plan, run those that are not stored, and return the ids that failed."""
        failed_ids, superseded_ids = self._run_pending(trials, phase)
        if superseded_ids:
            # The extra outputs of a superseded trial were archived with it, so they are computed again, once.
            superseded_trials = [trial for trial in trials if trial.id in superseded_ids]
            failed_ids |= self._run_pending(superseded_trials, phase)[0]
        return failed_ids

    def _run_pending(self, trials: Sequence[PreparedTrial], phase: Phase) -> tuple[set[str], set[str]]:
        """Run one round, and return the ids that failed and the ids whose stored result was superseded."""
        from .execution.executor import Executor
        from .preparation.pending import deduplicate_trials, list_pending_trials

        self.store.validate_format()
        with wrap_study_errors(self._source):
            trials_by_id = deduplicate_trials(trials)
        stored_ids = self.store.filter_finished_ids(trials_by_id, verify_contents=True)
        pending_trials = list_pending_trials(trials_by_id.values(), self.store, stored_ids)
        logger.info("%d of %d %s trials are pending in %s.", len(pending_trials), len(trials_by_id), phase, self.store)
        damaged_ids = sorted(self.store.list_trial_ids().intersection(trials_by_id) - stored_ids)
        if damaged_ids:
            examples = ", ".join(damaged_ids[:MAX_LISTED_IDS])
            self._callback.on_warning(f"{len(damaged_ids):,} stored trials are damaged and run again: {examples}")
        placement = self._start_backend(pending_trials) if pending_trials else None

        for trial in trials:
            merged = trials_by_id[trial.id]
            entry = replace(trial, extra_outputs=merged.extra_outputs, clean_id=merged.clean_id)
            self._plan_entries[_get_entry_key(trial, phase)] = entry
        self.write_plan()
        self._mirror.start(self.study.name)
        if placement is None:
            return set(), set()

        executor = Executor(
            backend=self.backend,
            placement=placement,
            study=self.study,
            hardware=self._hardware,
            store=self.store,
            callback=self._callback,
            selection="search" if phase == "search" else self.metadata["selection"],
            on_stored=self._mirror.notify,
            stored_ids=stored_ids,
        )
        failed_ids = executor.run(pending_trials)
        return failed_ids, executor.superseded_ids

    def _start_backend(self, trials: list[PreparedTrial]) -> Placement:
        """Start the backend, and raise if it can never provide the resources of one of `trials`."""
        from .execution.placement import Placement

        capacity = self.backend.start(trials, self._preparer, _import_report_libraries, self._callback.on_message)
        placement = Placement(self.study, self._hardware, self.backend, capacity)
        for gpu_share in set(map(placement.get_gpu_share, trials)):
            if placement.requires_autoscaling(gpu_share):
                request = placement.format_request(gpu_share)
                self._callback.on_message(f"Waiting for the autoscaler to add a node with {request}.")
        return placement

    def write_plan(self) -> None:
        """Store the trials of all rounds so far as the output's latest plan."""
        if self._is_failure_rerun:
            return
        class_names = {key.dataset: trial.inputs.class_names for key, trial in self._plan_entries.items()}
        rows = (create_plan_row(trial, key.phase) for key, trial in self._plan_entries.items())
        metadata = self.metadata | {"class_names": class_names, "warnings": self._warnings}
        self.store.write_plan(rows, metadata, self.plan_key)


def _import_report_libraries() -> None:
    """Import the report's libraries while Ray starts, since each takes several seconds."""
    import_module(".report.writer", __package__)


def _format_device(hardware: Hardware, backend: Backend) -> str:
    from .system.devices import has_usable_gpu

    if backend.is_cluster:
        return f"{hardware.device} on the cluster"
    if hardware.device == "cpu" or has_usable_gpu():
        return f"{hardware.device} ({hardware.name})"
    return hardware.device


def _is_failure_rerun(plan: Plan, store: Store, trials: Sequence[PreparedTrial]) -> bool:
    """Check whether the study is a file in `failures/`. Such a run must not replace the plan that the trial is in."""
    if isinstance(plan.source, Mapping) or Path(plan.source).absolute().parent != store.local_directory / "failures":
        return False
    return {trial.id for trial in trials} <= set(store.read_plan().trials["trial_id"].to_pylist())


def _get_entry_key(trial: PreparedTrial, phase: Phase) -> _PlanEntryKey:
    description = trial.inputs.setting_columns
    return _PlanEntryKey(
        trial_id=trial.id,
        phase=phase,
        method=trial.method.name,
        label=trial.method.label,
        dataset=description["dataset"],
        model=description["model"],
        severity=description["severity"],
        stream=description["stream"],
    )


def create_plan_row(trial: PreparedTrial, phase: Phase) -> Mapping[str, Any]:
    """Return the row of `plan.parquet` for `trial`."""
    method = trial.method
    return {
        "trial_id": trial.id,
        "phase": phase,
        **trial.inputs.setting_columns,
        "method": method.name,
        "variant_id": trial.method_id,
        "options": json.dumps(method.get_plain_options("name"), sort_keys=True),
        "label": method.label,
        "corruptions": list(dict.fromkeys(trial.corruptions)),
        "seed": trial.seed,
        "identity": json.dumps(trial.identity),
        "clean_id": trial.clean_id,
        "save_model": trial.extra_outputs.save_model,
    }


def create_backend(address: str | None, local: bool) -> Backend:
    """Return the backend that `--address` and `--local` select."""
    from .execution.local_backend import LocalBackend
    from .execution.ray_backend.driver import RayBackend
    from .execution.ray_backend.runtime import resolve_cluster_address

    if local and address:
        raise StudyError("--local runs the trials in this process, so it cannot go with --address. Choose one.")
    return LocalBackend() if local else RayBackend(resolve_cluster_address(address))


@contextmanager
def open_sweep(
    plan: Plan, store: Store, *, address: str | None, local: bool, callback: ProgressCallback
) -> Iterator[Sweep]:
    """Yield a sweep with its backend and MLflow mirror, and stop their processes on exit."""
    validate_platform()
    store.validate_directory()
    with ExitStack() as cleanup:
        backend = create_backend(address, local)
        cleanup.callback(backend.close)
        mirror = MirrorClient(store)
        cleanup.callback(mirror.close)
        yield Sweep(plan=plan, store=store, backend=backend, mirror=mirror, callback=callback)
        if cause := mirror.finish():
            sync_command = format_command("paretotta", "sync", store)
            callback.on_warning(f"MLflow is behind ({cause}). The results are safe. Catch up with: {sync_command}")
