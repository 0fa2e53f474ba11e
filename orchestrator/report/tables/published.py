"""The table that shows the paper's accuracies beside the measured ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from paretotta.datasets.catalog import TEST_CORRUPTIONS
from paretotta.orchestrator.report.analysis.metrics import ACCURACY
from paretotta.orchestrator.report.analysis.panels import AVERAGE, Panel
from paretotta.orchestrator.results.labels import abbreviate_corruption_name

from .published_results import PublishedResults, find_published_results, get_published_key, list_setup_differences
from .table import Cell, Table, create_number_cell, create_text_cell


@dataclass(frozen=True, kw_only=True)
class _MethodCells:
    """The cells of one method, with an entry for each published column in each list."""

    label: str
    measured: list[Cell]
    published: list[Cell]
    differences: list[Cell]


def create_published_table(table_name: str | None, panel: Panel) -> Table | None:
    """Compare `panel` with the paper's table `table_name`, or return None if that has no corresponding part."""
    if table_name is None:
        return None
    published = find_published_results(table_name, panel)
    if published is None:
        return None
    rows = []
    if published.has_corruption_columns:
        header = ["Method", "", *map(abbreviate_corruption_name, TEST_CORRUPTIONS), "Avg."]
        for method in _compare_methods(published, panel, [*TEST_CORRUPTIONS, AVERAGE]):
            rows.append([create_text_cell(method.label), create_text_cell("measured"), *method.measured])
            rows.append([create_text_cell(""), create_text_cell("published"), *method.published])
            rows.append([create_text_cell(""), create_text_cell("difference"), *method.differences])
    else:
        header = ["Method", "Measured", "Published", "Difference"]
        for method in _compare_methods(published, panel, [AVERAGE]):
            rows.append([create_text_cell(method.label), *method.measured, *method.published, *method.differences])
    setup_differences = list_setup_differences(published, panel)
    return Table(
        heading=f"Accuracy (%) beside the paper's {table_name.replace('table', 'Table ')}",
        setting=panel.title,
        header=header,
        rows=rows,
        notes=["Published figures are quoted from the paper, not measured here. An empty cell was not run."],
        warnings=[f"Not comparable with the paper: {'; '.join(setup_differences)}."] if setup_differences else [],
    )


def _compare_methods(published: PublishedResults, panel: Panel, column_names: Sequence[str]) -> Iterator[_MethodCells]:
    """Yield, for each published method, the cells of each of its rows in `panel`, or unmeasured ones if it has none."""
    comparable_columns = set(panel.corruptions)
    # An average over other corruptions is a different quantity.
    if set(panel.averaged_corruptions) == set(TEST_CORRUPTIONS):
        comparable_columns.add(AVERAGE)
    for key, published_values in published.accuracies.items():
        row_indices = [index for index, row in enumerate(panel.rows) if get_published_key(row) == key]
        if not row_indices:
            yield _create_method_cells(key, [None] * len(column_names), published_values)
        for row_index in row_indices:
            estimates = panel.with_metric(ACCURACY).estimates[row_index]
            measured_values = [estimates[name].mean if name in comparable_columns else None for name in column_names]
            yield _create_method_cells(panel.rows[row_index].short_label, measured_values, published_values)


def _create_method_cells(
    label: str, measured_values: Sequence[float | None], published_values: Sequence[float]
) -> _MethodCells:
    differences = [
        None if measured is None else measured - published
        for measured, published in zip(measured_values, published_values, strict=True)
    ]
    return _MethodCells(
        label=label,
        measured=[create_number_cell(value) for value in measured_values],
        published=[create_number_cell(value) for value in published_values],
        differences=[create_number_cell(value, "+.1f") for value in differences],
    )
