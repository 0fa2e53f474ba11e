"""Creating and updating MLflow runs so that they match the store."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from paretotta.datasets.atomic_io import write_atomically
from paretotta.orchestrator.results.schema import SETTING_COLUMNS
from paretotta.orchestrator.results.store import Store

from .run_metrics import MetricPoint, collect_clean_metrics, collect_source_comparison_metrics, collect_trial_metrics
from .run_names import PlannedRun, create_planned_runs, format_run_name
from .uris import format_sqlite_uri, get_default_database_path, get_tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_EXPERIMENT_NAME = "paretotta"
# Without this tag, the UI opens on its pages for language models instead of the list of runs.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
# These tags are updated to match the latest plan.
PLAN_TAGS = ("in_plan", "label", "clean_id")
# These columns of trials/ become tags when a run is created.
PROVENANCE_TAGS = (
    "selection",
    "model_id",
    "data_id",
    "method_version",
    "device",
    "software",
    "predictions_hash",
    "gradient_path",
)
MAX_METRICS_PER_BATCH = 800
MAX_PARAMETER_LENGTH = 6000
RUNS_PER_PAGE = 1000


@dataclass(kw_only=True)
class _MirroredRun:
    """The known state of a trial's run in MLflow."""

    run_id: str
    name: str
    tags: dict[str, str]
    is_complete: bool = False
    has_source_comparison: bool = False


class Reconciler:
    """A connection to MLflow that keeps one run for each stored trial.

    Every operation is idempotent. After an error, a new `Reconciler` continues from the state that it reads in MLflow.

    Args:
        store: The store to mirror.
        study_name: The value of the tag `study` of new runs.
    """

    def __init__(self, store: Store, study_name: str) -> None:
        self._store = store
        self._study_name = study_name
        self._client = _create_mlflow_client(store)
        self._experiment_id = self._get_or_create_experiment()
        self._runs = self._load_and_deduplicate_runs()
        self._planned_runs: dict[str, PlannedRun] = {}

    def sync_all_trials(self) -> None:
        """Copy every stored trial, including those stored during the call, and update runs to the latest plan."""
        self._load_plan()
        visited_ids: set[str] = set()
        while new_ids := self._store.list_trial_ids() - visited_ids:
            visited_ids |= new_ids
            for trial_id in sorted(new_ids):
                self._sync_trial(trial_id)

    def sync_new_trial(self, trial_id: str) -> None:
        """Copy a trial that the driver has just stored."""
        if trial_id not in self._planned_runs:
            # A search extends its plan in every round.
            self._load_plan()
        self._sync_trial(trial_id)

    def _get_or_create_experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_EXPERIMENT_NAME)
        if experiment := self._client.get_experiment_by_name(name):
            return str(experiment.experiment_id)
        return self._client.create_experiment(name, tags=EXPERIMENT_TAGS)

    def _load_and_deduplicate_runs(self) -> dict[str, _MirroredRun]:
        """Return one run for each trial id, preferring a complete one, and delete the others.

        MLflow assigns run ids itself, so a lost response or a killed process can leave a partial or a duplicate run.
        """
        runs: dict[str, _MirroredRun] = {}
        for run in sorted(self._iterate_runs(), key=lambda run: (not run.is_complete, run.run_id)):
            trial_id = run.tags["trial_id"]
            if trial_id in runs:
                self._client.delete_run(run.run_id)
            else:
                runs[trial_id] = run
        return runs

    def _iterate_runs(self) -> Iterator[_MirroredRun]:
        """Yield the runs of the experiment that have the tag `trial_id`."""
        page_token = None
        while True:
            page = self._client.search_runs([self._experiment_id], max_results=RUNS_PER_PAGE, page_token=page_token)
            for run in page:
                if "trial_id" in run.data.tags:
                    yield _MirroredRun(
                        run_id=run.info.run_id,
                        name=run.info.run_name,
                        tags={key: run.data.tags[key] for key in ("trial_id", *PLAN_TAGS) if key in run.data.tags},
                        is_complete=run.info.status == "FINISHED",
                        has_source_comparison="fixed" in run.data.metrics,
                    )
            page_token = page.token
            if not page_token:
                return

    def _load_plan(self) -> None:
        self._planned_runs = create_planned_runs(self._store.read_plan().trials)

    def _sync_trial(self, trial_id: str) -> None:
        run = self._runs.get(trial_id)
        if run and run.is_complete:
            self._update_run(trial_id, run, points=[], parameters={}, timestamp_ms=int(1000 * time.time()))
            return
        rows = self._store.read_trials([trial_id]).to_pylist()
        if not rows:
            # The file of the trial is damaged, which the driver reports.
            return
        # Timestamps come from the stored trial, so that logging a point again does not duplicate it.
        end_time_ms = int(rows[0]["finished"].timestamp() * 1000)
        if run is None:
            run = self._create_run(rows, end_time_ms)
            self._runs[trial_id] = run
        points = collect_trial_metrics(self._store, rows)
        self._update_run(trial_id, run, points=points, parameters=_collect_parameters(rows), timestamp_ms=end_time_ms)
        self._client.set_terminated(run.run_id, "FINISHED", end_time_ms)
        run.is_complete = True

    def _create_run(self, rows: Sequence[Mapping[str, Any]], end_time_ms: int) -> _MirroredRun:
        first_row = rows[0]
        trial_id = first_row["trial_id"]
        if planned_run := self._planned_runs.get(trial_id):
            name = planned_run.name
        else:
            name = format_run_name(
                trial_id, label=first_row["method"], stream_name=_get_stream_name(rows), seed=first_row["seed"]
            )
        tags = {"trial_id": trial_id, "study": self._study_name}
        tags |= {key: first_row[key] for key in PROVENANCE_TAGS if first_row[key]}
        start_time_ms = end_time_ms - int(1000 * first_row["seconds"])
        run = self._client.create_run(self._experiment_id, start_time=start_time_ms, tags=tags, run_name=name)
        return _MirroredRun(run_id=run.info.run_id, name=name, tags={})

    def _update_run(
        self,
        trial_id: str,
        run: _MirroredRun,
        *,
        points: Sequence[MetricPoint],
        parameters: Mapping[str, str],
        timestamp_ms: int,
    ) -> None:
        """Log `points` and `parameters`, and update the name, tags and metrics that depend on the latest plan."""
        points = list(points)
        tags = {"in_plan": "false"}
        if planned_run := self._planned_runs.get(trial_id):
            tags = {"in_plan": "true", "label": planned_run.label}
            if planned_run.name != run.name:
                self._client.update_run(run.run_id, name=planned_run.name)
                run.name = planned_run.name
            if planned_run.source_id and not run.has_source_comparison:
                comparison_points = collect_source_comparison_metrics(self._store, trial_id, planned_run.source_id)
                points += comparison_points
                run.has_source_comparison = bool(comparison_points)
            clean_id = planned_run.clean_id
            if clean_id is not None and clean_id != run.tags.get("clean_id"):
                clean_points = collect_clean_metrics(self._store, trial_id, clean_id)
                points += clean_points
                if clean_points:
                    tags["clean_id"] = clean_id
        self._log_batches(run, points=points, parameters=parameters, tags=tags, timestamp_ms=timestamp_ms)

    def _log_batches(
        self,
        run: _MirroredRun,
        *,
        points: Sequence[MetricPoint],
        parameters: Mapping[str, str],
        tags: Mapping[str, str],
        timestamp_ms: int,
    ) -> None:
        """Log `points` in batches. The last batch also has `parameters` and those `tags` that have changed."""
        from mlflow.entities import Metric, Param, RunTag

        metrics = [Metric(point.name, point.value, timestamp_ms, point.step) for point in points]
        changed_tags = [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value]
        while len(metrics) > MAX_METRICS_PER_BATCH:
            self._client.log_batch(run.run_id, metrics[:MAX_METRICS_PER_BATCH])
            del metrics[:MAX_METRICS_PER_BATCH]
        if metrics or changed_tags:
            params = [Param(key, value) for key, value in parameters.items()]
            self._client.log_batch(run.run_id, metrics=metrics, params=params, tags=changed_tags)
        run.tags |= tags


def _create_mlflow_client(store: Store) -> MlflowClient:
    from mlflow import MlflowClient

    tracking_uri = get_tracking_uri(store)
    database_path = get_default_database_path(store)
    if tracking_uri == format_sqlite_uri(database_path) and not database_path.exists():
        # The database is created atomically, because one whose migrations were interrupted can never be opened.
        with write_atomically(database_path) as temporary_path:
            MlflowClient(format_sqlite_uri(temporary_path)).search_experiments()
    return MlflowClient(tracking_uri)


def _get_stream_name(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return the corruption of a trial with one row, or the protocol of a trial with several."""
    return str(rows[0]["corruption"] if len(rows) == 1 else rows[0]["protocol"])


def _collect_parameters(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return the method options and the setting of a trial as MLflow parameters."""
    first_row = rows[0]
    parameters = json.loads(first_row["options"])
    parameters |= {key: first_row[key] for key in (*SETTING_COLUMNS, "method", "seed", "samples")}
    parameters["corruption"] = _get_stream_name(rows)
    return {key: str(value)[:MAX_PARAMETER_LENGTH] for key, value in parameters.items()}
