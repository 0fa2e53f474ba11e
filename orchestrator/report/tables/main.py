"""The main table of one setting, and the table of the options that it does not show."""

from collections.abc import Sequence

import numpy as np

from paretotta.datasets.catalog import CLEAN, CORRUPTIONS, TEST_CORRUPTIONS
from paretotta.datasets.protocols import is_reset_protocol
from paretotta.orchestrator.report.analysis.comparisons import Comparison
from paretotta.orchestrator.report.analysis.metrics import ACCURACY, CLEAN_ACCURACY
from paretotta.orchestrator.report.analysis.panels import AVERAGE, Panel
from paretotta.orchestrator.report.analysis.software import list_software_warnings
from paretotta.orchestrator.results.labels import abbreviate_corruption_name, format_option_value, get_notable_options

from .estimates import create_estimate_column, list_legend_notes, list_shared_option_notes
from .table import Cell, Table, create_text_cell

MAX_LISTED_MISSING_RESULTS = 12
MAX_LISTED_UNITS = 10
MAX_LISTED_CORRUPTIONS = 3


def create_main_table(panel: Panel, comparisons: Sequence[Comparison]) -> Table:
    """Create the table of the metric by method and corruption."""
    # A stream of several corruptions has a single clean accuracy, which is measured at its end.
    has_only_average = panel.metric is CLEAN_ACCURACY and not is_reset_protocol(panel.setting["protocol"])
    corruptions = [] if has_only_average else panel.corruptions
    columns = [create_estimate_column(panel, name, comparisons) for name in [*corruptions, AVERAGE]]
    rows = [
        [
            create_text_cell(row.short_label),
            *(column[row_index] for column in columns),
            Cell(text=str(panel.average_estimates[row_index].unit_count)),
        ]
        for row_index, row in enumerate(panel.rows)
    ]
    return Table(
        heading=panel.metric.title,
        setting=panel.title,
        header=["Method", *map(abbreviate_corruption_name, corruptions), "Avg.", "n"],
        rows=rows,
        notes=[
            f"Mean±std over n {panel.unit}s.",
            *list_legend_notes(rows),
            *list_shared_option_notes(panel.shared_options),
            *_list_average_notes(panel),
        ],
        warnings=[
            *_list_missing_result_warnings(panel),
            *_list_missing_metric_warnings(panel),
            *list_software_warnings(panel.finished_cells),
        ],
    )


def _list_average_notes(panel: Panel) -> list[str]:
    """State which corruptions the average covers, where a reader could assume others."""
    notes = []
    if not panel.average_mask.all():
        notes.append("The clean images are not in the average.")
    absent = [name for name in TEST_CORRUPTIONS if name not in panel.corruptions]
    present_count = len(TEST_CORRUPTIONS) - len(absent)
    has_only_standard_names = set(panel.corruptions) <= {*CORRUPTIONS, CLEAN}
    if absent and present_count > 1 and has_only_standard_names:
        exceptions = f", without {', '.join(absent)}" if len(absent) <= MAX_LISTED_CORRUPTIONS else ""
        notes.append(f"The average is over {present_count} of the 15 test corruptions{exceptions}.")
    return notes


def _list_missing_result_warnings(panel: Panel) -> list[str]:
    """Name the corruptions that have no result in a unit for which the row has any planned trial."""
    is_missing = panel.planned_mask.any(axis=1, keepdims=True) & np.isnan(panel.with_metric(ACCURACY).values)
    missing_indices = np.argwhere(is_missing.any(axis=2))
    if len(missing_indices) == 0:
        return []
    phrases = []
    for row_index, column_index in missing_indices[:MAX_LISTED_MISSING_RESULTS]:
        unit_indices = np.flatnonzero(is_missing[row_index, column_index])[:MAX_LISTED_UNITS]
        units = ", ".join(str(panel.units[index]) for index in unit_indices)
        label = panel.rows[row_index].short_label
        phrases.append(f"{label} on {panel.corruptions[column_index]} ({panel.unit} {units})")
    if len(missing_indices) > MAX_LISTED_MISSING_RESULTS:
        phrases.append(f"and {len(missing_indices) - MAX_LISTED_MISSING_RESULTS:,} more")
    return [f"Missing: {'; '.join(phrases)}. A {panel.unit} with a gap has no average."]


def _list_missing_metric_warnings(panel: Panel) -> list[str]:
    """Count the finished trials that have no value of the metric although they did not diverge."""
    cells = panel.finished_cells
    has_no_value = cells[panel.metric.column].isna() & ~cells["diverged"].astype(bool)
    trial_count = cells.loc[has_no_value, "trial_id"].nunique()
    if trial_count == 0:
        return []
    if panel.metric is CLEAN_ACCURACY:
        cause = "were not scored on clean_data"
    else:
        cause = "were stored without each image's outcome"
    return [f"{trial_count:,} trials have no {panel.metric.display_name}, because they {cause}."]


def create_options_table(panel: Panel) -> Table | None:
    """Create the table of the options that differ between rows, or None if the main table shows them all."""
    notable_keys = dict.fromkeys(key for row in panel.rows for key in get_notable_options(row.method, row.options))
    keys = [key for key in notable_keys if key not in panel.shared_options]
    if not keys or all(row.short_label == row.label and not row.user_label for row in panel.rows):
        return None
    rows = []
    for row in panel.rows:
        if row.options.keys() & keys:
            values = [format_option_value(row.options[key]) if key in row.options else "" for key in keys]
            rows.append([create_text_cell(text) for text in (row.short_label, *values)])
    notes = []
    if any(not cell.text for cells in rows for cell in cells):
        notes.append("An empty cell is an option that the method lacks.")
    return Table(heading="Options", setting=panel.title, header=["Method", *keys], rows=rows, notes=notes)
