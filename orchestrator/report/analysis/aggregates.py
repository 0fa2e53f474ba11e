"""The aggregate tables that a report stores as Parquet."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from paretotta.orchestrator.results.schema import BOOLEAN, FLOAT, INTEGER, SETTING_COLUMNS, STRING

from .comparisons import Comparison
from .panels import Panel
from .per_image import PerImageStatistics
from .statistics import compute_sample_statistics

# The options that have a column of their own, besides their entry in `options`.
_OPTION_COLUMNS = {"ng": INTEGER, "rho": FLOAT, "lr": FLOAT, "optimizer": STRING}
# The columns that identify a row of a panel. Every aggregate starts with them.
_KEY_COLUMNS = {
    **SETTING_COLUMNS,
    "method": STRING,
    "label": STRING,
    **_OPTION_COLUMNS,
    "options": STRING,
    "selection": STRING,
}
SUMMARY_SCHEMA = pa.schema(
    {
        **_KEY_COLUMNS,
        "corruption": STRING,
        **dict.fromkeys(("mean", "std"), FLOAT),
        **dict.fromkeys(("n", "planned", "diverged", "collapsed"), INTEGER),
        **dict.fromkeys(("metric", "unit"), STRING),
    }
)
SIGNIFICANCE_SCHEMA = pa.schema(
    {
        **_KEY_COLUMNS,
        **dict.fromkeys(("baseline", "baseline_label", "baseline_options", "kind"), STRING),
        "n": INTEGER,
        **dict.fromkeys(("mean_diff", "ci_low", "ci_high", "p_t", "p_exact", "p_holm", "effect_size"), FLOAT),
        **dict.fromkeys(("wins", "losses", "seeds_needed"), INTEGER),
        "significant": BOOLEAN,
        "verdict": STRING,
        **dict.fromkeys(("ci_images_low", "ci_images_high", "p_images", "p_images_holm"), FLOAT),
        **dict.fromkeys(("metric", "unit"), STRING),
    }
)
PER_CLASS_SCHEMA = pa.schema(
    {
        **_KEY_COLUMNS,
        "class": INTEGER,
        "class_name": STRING,
        **dict.fromkeys(("mean", "std"), FLOAT),
        "n": INTEGER,
    }
)
CHANGES_SCHEMA = pa.schema(
    {
        **_KEY_COLUMNS,
        **dict.fromkeys(("trial_id", "corruption"), STRING),
        **dict.fromkeys(("seed", "samples", "fixed", "broke"), INTEGER),
    }
)


def aggregate_summary(panels: Sequence[Panel]) -> pa.Table:
    """Create `summary.parquet`, with a record for each row on each planned corruption and on their average."""
    records = []
    for panel in panels:
        for key_record, estimates in zip(_create_key_records(panel), panel.estimates, strict=True):
            records += [
                {
                    **key_record,
                    "corruption": corruption,
                    "mean": estimate.mean,
                    "std": estimate.std,
                    "n": estimate.unit_count,
                    "planned": estimate.planned_count,
                    "diverged": estimate.diverged_count,
                    "collapsed": estimate.collapsed_count,
                    "metric": panel.metric.name,
                    "unit": panel.unit,
                }
                for corruption, estimate in estimates.items()
                if estimate.planned_count > 0
            ]
    return pa.Table.from_pylist(records, SUMMARY_SCHEMA)


def aggregate_significance(panels: Sequence[Panel], comparisons: Sequence[Sequence[Comparison]]) -> pa.Table:
    """Create `significance.parquet`, with a record for each comparison. `comparisons` has an entry for each panel."""
    records = []
    for panel, panel_comparisons in zip(panels, comparisons, strict=True):
        key_records = _create_key_records(panel)
        for comparison in panel_comparisons:
            reference = key_records[comparison.reference_index]
            records.append(
                {
                    **key_records[comparison.row_index],
                    "baseline": reference["method"],
                    "baseline_label": reference["label"],
                    "baseline_options": reference["options"],
                    "kind": comparison.kind,
                    "n": comparison.unit_count,
                    **asdict(comparison.paired_test),
                    "p_holm": comparison.p_holm,
                    "wins": comparison.win_count,
                    "losses": comparison.loss_count,
                    "significant": comparison.is_significant,
                    "verdict": comparison.verdict,
                    **asdict(comparison.image_test),
                    "p_images_holm": comparison.p_images_holm,
                    "metric": panel.metric.name,
                    "unit": panel.unit,
                }
            )
    return pa.Table.from_pylist(records, SIGNIFICANCE_SCHEMA)


def aggregate_per_class(
    panels: Sequence[Panel], per_image: Sequence[PerImageStatistics], class_names: Sequence[Sequence[str]]
) -> pa.Table:
    """Create `per_class.parquet`, with a record for each row and class. Each argument has an entry for each panel."""
    tables = [PER_CLASS_SCHEMA.empty_table()]
    for panel, statistics, names in zip(panels, per_image, class_names, strict=True):
        accuracy = compute_sample_statistics(statistics.class_accuracies, axis=1)
        row_indices, labels = np.nonzero(accuracy.value_count)
        columns = {
            "class": labels,
            "class_name": [names[label] for label in labels.tolist()],
            "mean": accuracy.mean[row_indices, labels],
            "std": accuracy.std[row_indices, labels],
            "n": accuracy.value_count[row_indices, labels],
        }
        tables.append(_create_keyed_table(panel, row_indices, columns, PER_CLASS_SCHEMA))
    return pa.concat_tables(tables)


def aggregate_changes(panels: Sequence[Panel], per_image: Sequence[PerImageStatistics]) -> pa.Table:
    """Create `changes.parquet`, with a record for each cell that shares its stream with a trial of `source`."""
    column_names = ("model", "trial_id", "corruption", "seed", "samples", "fixed", "broke")
    tables = [CHANGES_SCHEMA.empty_table()]
    for panel, statistics in zip(panels, per_image, strict=True):
        cells = panel.cells.assign(fixed=statistics.fixed_counts, broke=statistics.broken_counts).dropna(subset="fixed")
        columns = {name: cells[name] for name in column_names}
        tables.append(_create_keyed_table(panel, cells["row_index"], columns, CHANGES_SCHEMA))
    return pa.concat_tables(tables)


def _create_key_records(panel: Panel) -> list[dict[str, Any]]:
    """Create the values of the `_KEY_COLUMNS` for each row of `panel`."""
    return [
        {
            **panel.setting,
            "method": row.method,
            "label": row.label,
            **{name: row.options.get(name) for name in _OPTION_COLUMNS},
            "options": json.dumps(row.options, sort_keys=True),
            "selection": row.selection,
        }
        for row in panel.rows
    ]


def _create_keyed_table(
    panel: Panel, row_indices: ArrayLike, columns: Mapping[str, Any], schema: pa.Schema
) -> pa.Table:
    """Create a table of the `_KEY_COLUMNS` of the rows at `row_indices`, and of `columns`, which take precedence."""
    keys = pa.Table.from_pylist(_create_key_records(panel), pa.schema(_KEY_COLUMNS))
    keys = keys.take(pa.array(row_indices, INTEGER))
    arrays = {name: keys[name] for name in _KEY_COLUMNS}
    for name, values in columns.items():
        arrays[name] = pa.array(values, schema.field(name).type, from_pandas=True)
    return pa.table(arrays, schema=schema)
