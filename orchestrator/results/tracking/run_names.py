"""The names of MLflow runs, and their other attributes that depend on the plan."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from paretotta.methods.registry.catalog import SOURCE_METHOD
from paretotta.orchestrator.results.labels import describe_setting, format_row_labels, select_varying_parts
from paretotta.orchestrator.results.schema import SETTING_COLUMNS


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """The attributes that a plan gives to the MLflow run of a trial.

    Attributes:
        name: The run name.
        label: The user's label of the method, or else a generated one.
        clean_id: The fingerprint of the clean data that the plan evaluates on, if any.
        source_id: The id of the trial without adaptation on the same stream, if the plan has one.
    """

    name: str
    label: str
    clean_id: str | None
    source_id: str | None


def format_run_name(trial_id: str, *, label: str, stream_name: str, seed: int, setting_name: str = "") -> str:
    """Format a run name. It ends with a prefix of `trial_id`, because a server also has other plans' runs."""
    description = ", ".join(filter(None, [label, setting_name, stream_name, f"seed {seed}"]))
    return f"{description} [{trial_id[:8]}]"


def create_planned_runs(planned_trials: pa.Table) -> dict[str, PlannedRun]:
    """Return the run of each trial id of a plan. A trial that occurs several times is named after the first."""
    rows_by_setting: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in planned_trials.drop_columns("identity").to_pylist():
        rows_by_setting[tuple(row[key] for key in SETTING_COLUMNS)].append(row)
    descriptions = select_varying_parts([describe_setting(rows[0]) for rows in rows_by_setting.values()])
    runs: dict[str, PlannedRun] = {}
    for description, rows in zip(descriptions, rows_by_setting.values(), strict=True):
        setting_name = ", ".join(description.values())
        for row, run in zip(rows, _create_setting_runs(rows, setting_name), strict=True):
            runs.setdefault(row["trial_id"], run)
    return runs


def _create_setting_runs(rows: Sequence[Mapping[str, Any]], setting_name: str) -> Iterator[PlannedRun]:
    """Yield a run for each of `rows`, which are the plan's rows of one setting."""
    variant_keys = list(dict.fromkeys(_get_variant_key(row) for row in rows))
    method_rows = [(method, json.loads(options), user_label) for method, options, user_label in variant_keys]
    labels = dict(zip(variant_keys, format_row_labels(method_rows), strict=True))
    source_ids = {_get_stream_key(row): row["trial_id"] for row in rows if row["method"] == SOURCE_METHOD}
    for row in rows:
        label = labels[_get_variant_key(row)]
        stream_name = row["corruptions"][0] if len(row["corruptions"]) == 1 else row["protocol"]
        yield PlannedRun(
            name=format_run_name(
                row["trial_id"], label=label, stream_name=stream_name, seed=row["seed"], setting_name=setting_name
            ),
            label=row["label"] or label,
            clean_id=row["clean_id"],
            source_id=None if row["method"] == SOURCE_METHOD else source_ids.get(_get_stream_key(row)),
        )


def _get_variant_key(row: Mapping[str, Any]) -> tuple[str, str, str | None]:
    return row["method"], row["options"], row["label"]


def _get_stream_key(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return *row["corruptions"], row["seed"]
