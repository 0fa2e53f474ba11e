"""The tables that describe how the trials ran: diagnostics, cost and provenance."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd

from paretotta.orchestrator.report.analysis.panels import Panel

from .table import Cell, Table, create_number_cell, create_text_cell

FINGERPRINT_PREFIX_LENGTH = 12


class _MeanColumn(NamedTuple):
    """A table column that shows the mean of the column `name` of `trials/`."""

    name: str
    title: str
    format_spec: str


_DIAGNOSTICS_COLUMNS = [
    _MeanColumn(name="group_conflict_mean", title="Groups in conflict with mean", format_spec=".1%"),
    _MeanColumn(name="group_conflict_update", title="Groups in conflict with update", format_spec=".1%"),
    _MeanColumn(name="sample_conflict_mean", title="Samples in conflict with mean", format_spec=".1%"),
    _MeanColumn(name="sample_conflict_update", title="Samples in conflict with update", format_spec=".1%"),
    _MeanColumn(name="norm_ratio", title="Length over mean's", format_spec=".2f"),
    _MeanColumn(name="solver_gap", title="Solver gap", format_spec=".1e"),
    _MeanColumn(name="recoveries", title="Recoveries", format_spec=".1f"),
]
_COST_COLUMNS = [
    _MeanColumn(name="seconds", title="Seconds", format_spec=",.2f"),
    _MeanColumn(name="forward_passes", title="Forward passes", format_spec=",.0f"),
    _MeanColumn(name="backward_passes", title="Backward passes", format_spec=",.0f"),
    _MeanColumn(name="peak_memory_mb", title="Peak memory (MB)", format_spec=",.0f"),
]


def create_diagnostics_table(panel: Panel) -> Table:
    """Create the table of each row's collapses, divergences and gradient diagnostics, without empty columns."""
    cells = panel.finished_cells.astype({"collapsed": float, "diverged": float})
    means = cells.groupby("row_index")[[column.name for column in _DIAGNOSTICS_COLUMNS]].mean()
    if not means["recoveries"].any():
        means["recoveries"] = np.nan
    columns = [column for column in _DIAGNOSTICS_COLUMNS if means[column.name].notna().any()]
    trial_flags = cells.groupby(["row_index", "trial_id"])[["collapsed", "diverged", "collapse_at"]].max()
    row_totals = trial_flags.groupby("row_index").agg(
        collapsed_count=("collapsed", "sum"),
        diverged_count=("diverged", "sum"),
        trial_count=("diverged", "size"),
        median_collapse_at=("collapse_at", "median"),
    )
    rows = [
        [
            create_text_cell(panel.rows[row_index].short_label),
            Cell(text=f"{totals['collapsed_count']:.0f}/{totals['trial_count']:.0f}"),
            create_number_cell(totals["median_collapse_at"], ",.0f"),
            Cell(text=f"{totals['diverged_count']:.0f}/{totals['trial_count']:.0f}"),
            *_create_mean_cells(means, row_index, columns),
        ]
        for row_index, totals in row_totals.iterrows()
    ]
    note = (
        "A trial has collapsed if it ends a corruption predicting few classes. Time to collapse is the median number "
        "of images seen, among the trials that never recovered."
    )
    return Table(
        heading="Diagnostics",
        setting=panel.title,
        header=["Method", "Collapsed", "Time to collapse", "Diverged", *(column.title for column in columns)],
        rows=rows,
        notes=[note],
    )


def create_cost_table(panel: Panel) -> Table:
    """Create the table of each row's mean time, passes and memory for one trial."""
    trials = panel.finished_cells.drop_duplicates(["row_index", "trial_id"])
    means = trials.groupby("row_index")[[column.name for column in _COST_COLUMNS]].mean()
    rows = [
        [create_text_cell(panel.rows[row_index].short_label), *_create_mean_cells(means, row_index, _COST_COLUMNS)]
        for row_index in means.index
    ]
    return Table(
        heading="Cost",
        setting=panel.title,
        header=["Method", *(column.title for column in _COST_COLUMNS)],
        rows=rows,
        notes=["Means for one trial. Trials that share a machine slow each other."],
    )


def _create_mean_cells(means: pd.DataFrame, row_index: int, columns: list[_MeanColumn]) -> list[Cell]:
    return [create_number_cell(means.at[row_index, column.name], column.format_spec) for column in columns]


def create_provenance_table(trials: pd.DataFrame) -> Table:
    """Create the table of the models, data, devices and software that `trials` recorded."""
    models = trials[["model", "model_id"]].drop_duplicates().to_numpy()
    total_seconds = trials.drop_duplicates("trial_id")["seconds"].sum()
    entries = {
        "Models": [f"{name} (fingerprint {model_id[:FINGERPRINT_PREFIX_LENGTH]})" for name, model_id in models],
        "Data": trials["dataset"].unique(),
        "Devices": trials["device"].unique(),
        "Software": [_format_software(software) for software in trials["software"].unique()],
        "Finished": [f"{trials['finished'].min():%Y-%m-%d %H:%M} to {trials['finished'].max():%Y-%m-%d %H:%M} UTC"],
        "Trial time": [f"{total_seconds / 60:,.1f} minutes"],
    }
    return Table(
        heading="Provenance",
        setting="",
        header=["What", "Recorded"],
        rows=[[create_text_cell(title), create_text_cell("; ".join(values))] for title, values in entries.items()],
    )


def _format_software(software_json: str) -> str:
    return ", ".join(f"{package} {version}" for package, version in json.loads(software_json).items())
