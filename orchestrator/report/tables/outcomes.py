"""The tables of one setting that derive from per-image outcomes: all metrics, and the accuracy by class."""

from collections.abc import Sequence

import numpy as np

from paretotta.orchestrator.report.analysis.metrics import ACCURACY, BALANCED_ACCURACY, CLEAN_ACCURACY, ECE, NLL
from paretotta.orchestrator.report.analysis.panels import AVERAGE, Panel
from paretotta.orchestrator.report.analysis.per_image import MAX_NAMED_CLASSES, PerImageStatistics
from paretotta.orchestrator.report.analysis.statistics import FloatArray, compute_sample_statistics

from .estimates import create_estimate_column, format_marks, format_mean_and_std, list_legend_notes
from .table import Cell, Table, create_text_cell, format_number


def create_all_metrics_table(panel: Panel, per_image: PerImageStatistics) -> Table | None:
    """Create the table of each stored metric's average, or None if only the accuracy is stored."""
    other_metrics = [
        metric
        for metric in (BALANCED_ACCURACY, ECE, NLL, CLEAN_ACCURACY)
        if panel.finished_cells[metric.column].notna().any()
    ]
    if not other_metrics:
        return None
    columns = {
        metric.title: create_estimate_column(panel.with_metric(metric), AVERAGE)
        for metric in (ACCURACY, *other_metrics)
    }
    notes = [f"Averages over the corruptions, mean±std over {panel.unit}s. ECE has 15 bins of equal width."]
    if CLEAN_ACCURACY in other_metrics:
        notes.append("Clean accuracy is that of the adapted model, frozen, after the stream.")
    if np.isfinite(per_image.fixed_counts).any():
        columns["Fixed (%)"] = _create_percentage_column(panel, per_image.fixed_counts)
        columns["Broke (%)"] = _create_percentage_column(panel, per_image.broken_counts)
        notes.append("Fixed: images that it gets right and the source model wrong. Broke: the other way round.")
    rows = [
        [create_text_cell(row.short_label), *(column[row_index] for column in columns.values())]
        for row_index, row in enumerate(panel.rows)
    ]
    return Table(
        heading="All metrics",
        setting=panel.title,
        header=["Method", *columns],
        rows=rows,
        notes=notes + list_legend_notes(rows),
    )


def _create_percentage_column(panel: Panel, image_counts: FloatArray) -> list[Cell]:
    """Show `image_counts`, of shape (cell_count,), as each row's average percentage of the images."""
    percentages = panel.scatter_mean(100 * image_counts / panel.cells["samples"])
    means, stds, _ = compute_sample_statistics(percentages[:, panel.average_mask].mean(axis=1), axis=1)
    return [Cell(text=format_mean_and_std(mean, std)) for mean, std in zip(means, stds, strict=True)]


def create_per_class_table(panel: Panel, per_image: PerImageStatistics, class_names: Sequence[str]) -> Table | None:
    """Create the table of the accuracy by method and class, or None for no or more than `MAX_NAMED_CLASSES` classes."""
    accuracy = compute_sample_statistics(per_image.class_accuracies, axis=1)
    labels = np.flatnonzero(accuracy.value_count.any(axis=0)).tolist()
    if not 0 < len(labels) <= MAX_NAMED_CLASSES:
        return None
    means = accuracy.mean[:, labels].round(1)
    best_mask = (means == np.nanmax(means, axis=0)) & (len(panel.rows) > 1)
    rows = []
    for row_index, row in enumerate(panel.rows):
        label_cell = Cell(text=row.short_label, marks=format_marks(panel.average_estimates[row_index]), is_text=True)
        value_cells = [
            Cell(text=format_number(mean), bold=bool(is_best))
            for mean, is_best in zip(means[row_index], best_mask[row_index], strict=True)
        ]
        rows.append([label_cell, *value_cells])
    return Table(
        heading="Accuracy (%) by class",
        setting=panel.title,
        header=["Method", *(class_names[label] for label in labels)],
        rows=rows,
        notes=[f"Averages over the corruptions and the {panel.unit}s.", *list_legend_notes(rows)],
    )
