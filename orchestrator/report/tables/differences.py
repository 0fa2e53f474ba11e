"""The table of the paired differences in one setting."""

from collections.abc import Sequence

from paretotta.orchestrator.report.analysis.comparisons import Comparison
from paretotta.orchestrator.report.analysis.panels import Panel

from .table import SIGNIFICANT_MARK, Cell, Table, create_number_cell, create_text_cell, format_number


def create_differences_table(panel: Panel, comparisons: Sequence[Comparison]) -> Table | None:
    """Create a table with a row for each comparison, or None if there are none."""
    if not comparisons:
        return None
    metric = panel.metric
    unit = panel.unit
    interval_titles = [f"Over {unit}s", "p", f"Over {unit}s and images", "p"]
    note = (
        f"Differences in average {metric.display_name} ({metric.difference_unit}), paired by {unit}, with 95% "
        "intervals. The second interval also resamples the test images. Each p has Holm's correction within this "
        f"table, and the intervals have none. {SIGNIFICANT_MARK}: significant. Won/lost counts corruptions."
    )
    return Table(
        heading="Paired differences",
        setting=panel.title,
        header=["Method", "Against", "Diff.", *interval_titles, "Won/lost", "n", "Verdict"],
        rows=[_create_row(panel, comparison) for comparison in comparisons],
        notes=[note],
    )


def _create_row(panel: Panel, comparison: Comparison) -> list[Cell]:
    format_spec = f"+.{panel.metric.decimal_count + 1}f"
    paired_test = comparison.paired_test
    image_test = comparison.image_test
    marks = SIGNIFICANT_MARK if comparison.is_significant else ""
    return [
        create_text_cell(panel.rows[comparison.row_index].short_label),
        create_text_cell(panel.rows[comparison.reference_index].short_label),
        Cell(text=format_number(paired_test.mean_diff, format_spec), marks=marks),
        _create_interval_cell(paired_test.ci_low, paired_test.ci_high, format_spec),
        _create_p_value_cell(comparison.p_holm),
        _create_interval_cell(image_test.ci_images_low, image_test.ci_images_high, format_spec),
        _create_p_value_cell(comparison.p_images_holm),
        Cell(text=f"{comparison.win_count}/{comparison.loss_count}"),
        Cell(text=str(comparison.unit_count)),
        create_text_cell(comparison.verdict),
    ]


def _create_interval_cell(low: float | None, high: float | None, format_spec: str) -> Cell:
    return Cell(text="" if low is None else f"[{low:{format_spec}}, {high:{format_spec}}]")


def _create_p_value_cell(p_value: float | None) -> Cell:
    if p_value is not None and p_value < 0.001:
        return Cell(text="<0.001")
    return create_number_cell(p_value, ".3f")
