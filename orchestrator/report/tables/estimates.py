"""Formats estimates as table cells, and explains their marks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from paretotta.orchestrator.report.analysis.comparisons import Comparison
from paretotta.orchestrator.report.analysis.panels import AVERAGE, Estimate, Panel
from paretotta.orchestrator.results.labels import format_options

from .table import COLLAPSED_MARK, DIVERGED_MARK, SIGNIFICANT_MARK, Cell, format_number

UNDEFINED_TEXT = "n/a"
MARK_DESCRIPTIONS = {
    SIGNIFICANT_MARK: "differs significantly from its base method",
    DIVERGED_MARK: "includes a trial that diverged, whose images count as wrong from then on",
    COLLAPSED_MARK: "includes a trial that collapsed to a few classes",
}


def format_mean_and_std(mean: float | None, std: float | None, decimal_count: int = 1) -> str:
    """Format `mean±std`, omitting a value that is None or NaN."""
    mean_text = format_number(mean, f".{decimal_count}f")
    std_text = format_number(std, f".{decimal_count}f")
    return f"{mean_text}±{std_text}" if std_text else mean_text


def format_marks(estimate: Estimate, *, is_significant: bool = False) -> str:
    """Return the marks for significance, divergence and collapse that apply to `estimate`."""
    marks = ""
    if is_significant:
        marks += SIGNIFICANT_MARK
    if estimate.diverged_count > 0:
        marks += DIVERGED_MARK
    if estimate.collapsed_count > 0:
        marks += COLLAPSED_MARK
    return marks


def create_estimate_column(panel: Panel, column_name: str, comparisons: Sequence[Comparison] = ()) -> list[Cell]:
    """Create a cell for each row of `panel`. The cells that are best at the displayed precision are bold.

    Args:
        panel: The panel whose estimates are shown.
        column_name: A corruption, or `AVERAGE`.
        comparisons: The source of the significance marks, which only the average gets.
    """
    metric = panel.metric
    estimates = [row_estimates[column_name] for row_estimates in panel.estimates]
    scores = [
        -math.inf if estimate.mean is None else metric.sign * round(estimate.mean, metric.decimal_count)
        for estimate in estimates
    ]
    has_several_means = sum(estimate.mean is not None for estimate in estimates) > 1
    best_score = max(scores) if has_several_means else None
    significant_indices = _find_significant_rows(comparisons) if column_name == AVERAGE else set()
    return [
        Cell(
            text=_format_estimate(estimate, metric.decimal_count),
            bold=scores[row_index] == best_score,
            marks=format_marks(estimate, is_significant=row_index in significant_indices),
        )
        for row_index, estimate in enumerate(estimates)
    ]


def _format_estimate(estimate: Estimate, decimal_count: int) -> str:
    if estimate.mean is None:
        return UNDEFINED_TEXT if estimate.unit_count > 0 else ""
    text = format_mean_and_std(estimate.mean, estimate.std, decimal_count)
    if estimate.unit_count < estimate.planned_count:
        text += f" (n={estimate.unit_count})"
    return text


def _find_significant_rows(comparisons: Sequence[Comparison]) -> set[int]:
    """Return the indices of the rows that have base rows and differ significantly from all of them."""
    significance_by_row: dict[int, list[bool]] = defaultdict(list)
    for comparison in comparisons:
        if comparison.kind == "base":
            significance_by_row[comparison.row_index].append(comparison.is_significant)
    return {row_index for row_index, flags in significance_by_row.items() if all(flags)}


def list_legend_notes(rows: Iterable[Sequence[Cell]]) -> list[str]:
    """Return one note that explains exactly the marks that occur in `rows`, or none if no mark occurs."""
    cells = [cell for row in rows for cell in row]
    sentences = []
    if any(cell.bold for cell in cells):
        sentences.append("Bold: the best in its column.")
    for mark, description in MARK_DESCRIPTIONS.items():
        if any(mark in cell.marks for cell in cells):
            sentences.append(f"{mark}: {description}.")
    if any(cell.text == UNDEFINED_TEXT for cell in cells):
        sentences.append(f"{UNDEFINED_TEXT}: not a finite number for some trial.")
    return [" ".join(sentences)] if sentences else []


def list_shared_option_notes(options: Mapping[str, Any]) -> list[str]:
    """Return one note that states the `options` that all rows share, or none if there are none."""
    return [f"Options, where they apply: {format_options(options)}."] if options else []
