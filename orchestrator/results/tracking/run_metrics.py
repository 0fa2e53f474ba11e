"""The metrics of a trial's MLflow run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from paretotta.datasets.catalog import CLEAN
from paretotta.orchestrator.results.measures import (
    MEASURES,
    compute_class_accuracies,
    compute_percent_correct,
    count_fixed_and_broken,
)
from paretotta.orchestrator.results.outcomes import Outcomes
from paretotta.orchestrator.results.schema import DIAGNOSTIC_COLUMNS
from paretotta.orchestrator.results.store import Store

# These columns of trials/ describe the whole trial, so they are read from its first row.
TRIAL_LEVEL_COLUMNS = (
    "collapse_at",
    "recoveries",
    "forward_passes",
    "backward_passes",
    "adapted_parameters",
    "seconds",
    "peak_memory_mb",
)


class MetricPoint(NamedTuple):
    """One value of an MLflow metric. `step` is an image count for a curve and a label for `class_accuracy`."""

    name: str
    value: float
    step: int = 0


def collect_trial_metrics(store: Store, rows: Sequence[Mapping[str, Any]]) -> list[MetricPoint]:
    """Return the summary metrics, curves and class accuracies of the trial that has these `rows` in trials/."""
    trial_id = rows[0]["trial_id"]
    points = list(_create_points(_summarize_rows(rows), step=0))
    if (curve := store.read_curve(trial_id)) is not None:
        for curve_row in curve.to_pylist():
            values = {name: curve_row[name] for name in ("running_accuracy", *DIAGNOSTIC_COLUMNS)}
            points += _create_points(values, step=curve_row["seen"])
    if (outcomes := _read_outcomes(store, trial_id)) is not None:
        for label, accuracy in enumerate(compute_class_accuracies(outcomes)):
            points += _create_points({"class_accuracy": accuracy}, step=label)
    return points


def collect_source_comparison_metrics(store: Store, trial_id: str, source_id: str) -> list[MetricPoint]:
    """Return the metrics `fixed` and `broke`, or none unless both trials have outcomes for the same labels."""
    outcomes = _read_outcomes(store, trial_id)
    source_outcomes = _read_outcomes(store, source_id)
    if outcomes is None or source_outcomes is None or not np.array_equal(outcomes.label, source_outcomes.label):
        return []
    fixed_count, broken_count = count_fixed_and_broken(outcomes.correct, source_outcomes.correct)
    return [MetricPoint(name="fixed", value=fixed_count), MetricPoint(name="broke", value=broken_count)]


def collect_clean_metrics(store: Store, trial_id: str, clean_id: str) -> list[MetricPoint]:
    """Return the metric `clean_accuracy`, or none if the trial has no outcomes on the clean data `clean_id`."""
    outcomes = _read_outcomes(store, trial_id, clean_id)
    if outcomes is None:
        return []
    return [MetricPoint(name="clean_accuracy", value=compute_percent_correct(outcomes))]


def _summarize_rows(rows: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Aggregate the rows of a trial. Means exclude the row of the clean domain, unless it is the only row."""
    summary = {name: rows[0][name] for name in TRIAL_LEVEL_COLUMNS}
    for name in ("accuracy", *MEASURES):
        values = [row[name] for row in rows if row["corruption"] != CLEAN or len(rows) == 1]
        summary[name] = None if None in values else fmean(values)
    for name in ("diverged", "collapsed"):
        summary[name] = any(row[name] for row in rows)
    if len(rows) > 1:
        for row in rows:
            summary[f"accuracy_{_sanitize_metric_name(row['corruption'])}"] = row["accuracy"]
    return summary


def _create_points(values: Mapping[str, float | None], step: int) -> Iterator[MetricPoint]:
    """Yield a point for each of `values` that is neither None nor NaN."""
    for name, value in values.items():
        if value is not None and not math.isnan(value):
            yield MetricPoint(name=name, value=float(value), step=step)


def _read_outcomes(store: Store, trial_id: str, clean_id: str | None = None) -> Outcomes | None:
    table = store.read_outcomes(trial_id, ["label", "prediction"], clean_id)
    return None if table is None else Outcomes(table)


def _sanitize_metric_name(name: str) -> str:
    """Replace punctuation with underscores, because MLflow rejects most of it."""
    return "".join(character if character.isalnum() or character in "-_ " else "_" for character in name)
