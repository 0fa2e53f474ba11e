"""Groups cells into one panel for each setting."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from paretotta.orchestrator.results.labels import format_row_labels, format_short_labels
from paretotta.orchestrator.results.schema import SETTING_COLUMNS

from .cells import ROW_KEY_COLUMNS
from .metrics import Metric
from .panels import Panel, PanelRow, ReplicationUnit

MAX_LISTED_CHECKPOINTS = 4


def create_panels(cells: pd.DataFrame, metric: Metric, unit: ReplicationUnit) -> list[Panel]:
    """Create a panel for each setting. If `unit` is `checkpoint`, settings that differ only in the model are pooled."""
    key_columns = [column for column in SETTING_COLUMNS if column != "model" or unit == "seed"]
    return [
        _create_panel(dict(zip(key_columns, key, strict=True)), setting_cells, metric, unit)
        for key, setting_cells in cells.groupby(key_columns, sort=False)
    ]


def _create_panel(setting: dict[str, Any], cells: pd.DataFrame, metric: Metric, unit: ReplicationUnit) -> Panel:
    if unit == "checkpoint":
        # The same weights under two names are one checkpoint.
        cells = cells.drop_duplicates([*ROW_KEY_COLUMNS, "trial_id", "corruption"])
        unit_indices, units = pd.factorize(cells["model"])
        setting = setting | {"model": _describe_checkpoints(units.tolist())}
    else:
        unit_indices, units = pd.factorize(cells["seed"])
    column_indices, corruptions = pd.factorize(cells["corruption"])
    cells = cells.assign(
        row_index=cells.groupby(ROW_KEY_COLUMNS, sort=False).ngroup(),
        column_index=column_indices,
        unit_index=unit_indices,
    )
    return Panel(
        setting={column: _to_python_scalar(setting[column]) for column in SETTING_COLUMNS},
        rows=_create_rows(cells),
        corruptions=list(corruptions),
        unit=unit,
        units=units.tolist(),
        metric=metric,
        cells=cells,
    )


def _to_python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _describe_checkpoints(names: Sequence[str]) -> str:
    if len(names) == 1:
        return names[0]
    if len(names) <= MAX_LISTED_CHECKPOINTS:
        return f"{len(names)} checkpoints ({', '.join(names)})"
    return f"{len(names)} checkpoints"


def _create_rows(cells: pd.DataFrame) -> list[PanelRow]:
    first_cells = cells.drop_duplicates("row_index")
    variants = [
        (method, json.loads(options), label or None)
        for method, options, label in first_cells[["method", "options", "label"]].to_numpy()
    ]
    labels = format_row_labels(variants)
    short_labels = format_short_labels(variants)
    rows = []
    for index, (variant_id, selection) in enumerate(first_cells[["variant_id", "selection"]].to_numpy()):
        method, options, user_label = variants[index]
        suffix = " [oracle]" if selection == "oracle" else ""
        rows.append(
            PanelRow(
                method=method,
                options=options,
                label=labels[index] + suffix,
                short_label=short_labels[index] + suffix,
                label_suffix=suffix,
                user_label=user_label,
                variant_id=variant_id,
                selection=selection or None,
            )
        )
    return rows
