"""The table of the averages of all settings, in the layout of the paper's Tables 3 and 4."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from paretotta.datasets.protocols import is_reset_protocol
from paretotta.orchestrator.report.analysis.comparisons import Comparison
from paretotta.orchestrator.report.analysis.panels import AVERAGE, Panel, PanelRow
from paretotta.orchestrator.report.analysis.software import list_software_warnings
from paretotta.orchestrator.results.labels import (
    describe_setting,
    format_options,
    format_short_labels,
    select_distinguishing_parts,
    select_varying_parts,
)

from .estimates import create_estimate_column, list_legend_notes, list_shared_option_notes
from .table import Cell, ColumnGroup, Table, create_text_cell

# With more settings, the column groups are stacked vertically.
MAX_COLUMN_COUNT = 12
# A study that runs its methods with up to MAX_BLOCK_COUNT values of these options has a block of rows for each.
BLOCK_OPTIONS = ("optimizer", "lr")
MAX_BLOCK_COUNT = 4


class _RowKey(NamedTuple):
    """Identifies a row across settings. `block` is empty for a row that is in no block."""

    block: str
    label: str


type _ColumnCells = dict[_RowKey, Cell]


@dataclass(frozen=True, kw_only=True)
class _Column:
    """The averages of one setting. `group` and `title` together distinguish the setting from the others."""

    group: tuple[str, ...]
    title: str
    cells: _ColumnCells


@dataclass(frozen=True, kw_only=True)
class _Layout:
    """The arrangement of the columns.

    Attributes:
        titles: The header, without the column of labels.
        sections: The vertically stacked parts of the table, by heading. Each has the cells under each of `titles`.
        column_groups: The headings above `titles`.
    """

    titles: list[str]
    sections: dict[str, list[_ColumnCells]]
    column_groups: list[ColumnGroup] = field(default_factory=list)


def create_overview_table(panels: Sequence[Panel], comparisons: Sequence[Sequence[Comparison]]) -> Table:
    """Create the table of the average by method and setting. `comparisons` has an entry for each panel."""
    uses_blocks = all(_has_option_blocks(panel) for panel in panels)
    columns = _create_columns(panels, comparisons, uses_blocks)
    layout = _arrange_columns(columns)
    rows, blocks = _create_rows(layout)
    notes = [
        f"Averages over each setting's corruptions, mean±std over {_format_unit_count(panels)}.",
        *list_legend_notes(rows),
        *_list_column_notes(panels, columns),
        *list_shared_option_notes(_intersect_items([panel.shared_options for panel in panels])),
    ]
    if not uses_blocks and any(row.short_label != row.label for panel in panels for row in panel.rows):
        notes.append("The methods differ in further options, which each setting's tables list.")
    metric = panels[0].metric
    common_parts = _intersect_items([describe_setting(panel.setting) for panel in panels])
    return Table(
        heading=f"Average {metric.display_name} ({metric.unit})",
        setting=", ".join(common_parts.values()),
        header=["Method", *layout.titles],
        rows=rows,
        notes=notes,
        warnings=_list_warnings(panels),
        column_groups=layout.column_groups,
        blocks=blocks,
    )


def _intersect_items[T](mappings: Sequence[Mapping[str, T]]) -> dict[str, T]:
    first, *others = mappings
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}


def _format_block_heading(row: PanelRow) -> str:
    return format_options({key: row.options[key] for key in BLOCK_OPTIONS if key in row.options})


def _has_option_blocks(panel: Panel) -> bool:
    """Return whether the rows form a few blocks by `BLOCK_OPTIONS`, each of which has several methods."""
    methods_by_block = defaultdict(set)
    for row in panel.rows:
        methods_by_block[_format_block_heading(row)].add(row.method)
    methods_by_block.pop("", None)
    has_few_blocks = 1 < len(methods_by_block) <= MAX_BLOCK_COUNT
    return has_few_blocks and all(len(methods) > 1 for methods in methods_by_block.values())


def _create_row_keys(panel: Panel, uses_blocks: bool) -> list[_RowKey]:
    """Create the key of each row. Within a block, a label names only the options that differ in that block."""
    if not uses_blocks:
        return [_RowKey(block="", label=row.short_label) for row in panel.rows]
    rows_by_block: dict[str, dict[int, PanelRow]] = defaultdict(dict)
    for row_index, row in enumerate(panel.rows):
        rows_by_block[_format_block_heading(row)][row_index] = row
    keys = {}
    for block, rows in rows_by_block.items():
        labels = format_short_labels([(row.method, row.options, row.user_label) for row in rows.values()])
        for (row_index, row), label in zip(rows.items(), labels, strict=True):
            keys[row_index] = _RowKey(block=block, label=label + row.label_suffix)
    return [keys[row_index] for row_index in range(len(panel.rows))]


def _create_columns(
    panels: Sequence[Panel], comparisons: Sequence[Sequence[Comparison]], uses_blocks: bool
) -> list[_Column]:
    """Create a column for each panel. One part of the settings gives the titles, and the others give the groups."""
    setting_parts = select_distinguishing_parts([panel.setting for panel in panels])
    common_keys = [key for key in setting_parts[0] if all(key in parts for parts in setting_parts)]
    title_key = next((key for key in ("batch_size", "severity", *reversed(common_keys)) if key in common_keys), None)
    columns = []
    for panel, parts, panel_comparisons in zip(panels, setting_parts, comparisons, strict=True):
        if title_key:
            group = tuple(text for key, text in parts.items() if key != title_key)
            title = parts[title_key]
        else:
            group = ()
            title = ", ".join(parts.values()) or "default"
        row_keys = _create_row_keys(panel, uses_blocks)
        cells = create_estimate_column(panel, AVERAGE, panel_comparisons)
        columns.append(_Column(group=group, title=title, cells=dict(zip(row_keys, cells, strict=True))))
    return columns


def _arrange_columns(columns: Sequence[_Column]) -> _Layout:
    """Arrange the groups side by side, or stack them if there are more than `MAX_COLUMN_COUNT` columns."""
    columns_by_group: dict[tuple[str, ...], list[_Column]] = defaultdict(list)
    for column in columns:
        columns_by_group[column.group].append(column)

    if len(columns) <= MAX_COLUMN_COUNT:
        ordered_columns = [column for members in columns_by_group.values() for column in members]
        groups = [ColumnGroup(lines=group, column_count=len(members)) for group, members in columns_by_group.items()]
        return _Layout(
            titles=[column.title for column in ordered_columns],
            sections={"": [column.cells for column in ordered_columns]},
            column_groups=groups if any(group.lines for group in groups) else [],
        )

    titles = list(dict.fromkeys(column.title for column in columns))
    sections = {}
    for group, members in columns_by_group.items():
        cells_by_title = {column.title: column.cells for column in members}
        sections[", ".join(group)] = [cells_by_title.get(title, {}) for title in titles]
    return _Layout(titles=titles, sections=sections)


def _create_rows(layout: _Layout) -> tuple[list[list[Cell]], dict[int, str]]:
    """Create `Table.rows` and `Table.blocks`. In each section, the rows that are in no block come first."""
    rows: list[list[Cell]] = []
    blocks = {}
    for section_heading, columns in layout.sections.items():
        keys_by_block: dict[str, list[_RowKey]] = {"": []}
        for key in dict.fromkeys(key for cells in columns for key in cells):
            keys_by_block.setdefault(key.block, []).append(key)
        for block, keys in keys_by_block.items():
            heading = "; ".join(filter(None, [section_heading, block]))
            if keys and heading:
                blocks[len(rows)] = heading
            for key in keys:
                rows.append([create_text_cell(key.label), *(cells.get(key, Cell(text="")) for cells in columns)])
    return rows, blocks


def _list_column_notes(panels: Sequence[Panel], columns: Sequence[_Column]) -> list[str]:
    """State how the settings differ beyond their headings, such as in the model that goes with each dataset.

    A difference is stated once for a group whose columns agree in it.
    """
    setting_parts = []
    for panel in panels:
        option_parts = {key: format_options({key: value}) for key, value in panel.shared_options.items()}
        setting_parts.append(describe_setting(panel.setting) | option_parts)
    details_by_group: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for parts, column in zip(select_varying_parts(setting_parts), columns, strict=True):
        omitted_parts = [text for text in parts.values() if text not in (*column.group, column.title)]
        details_by_group[column.group][column.title] = ", ".join(omitted_parts)
    sentences = []
    for group, details_by_title in details_by_group.items():
        distinct_details = set(details_by_title.values())
        if group and len(distinct_details) == 1:
            details_by_heading = {group: distinct_details.pop()}
        else:
            details_by_heading = {(*group, title): details for title, details in details_by_title.items()}
        sentences += [f"{', '.join(heading)}: {details}." for heading, details in details_by_heading.items() if details]
    return [" ".join(sentences)] if sentences else []


def _format_unit_count(panels: Sequence[Panel]) -> str:
    """Format the number or range of planned units, such as `3 to 6 seeds`."""
    counts = sorted({estimate.planned_count for panel in panels for estimate in panel.average_estimates})
    amount = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    noun = f"{panels[0].unit}s" if counts[-1] > 1 else panels[0].unit
    return f"{amount} {noun}"


def _list_warnings(panels: Sequence[Panel]) -> list[str]:
    warnings = list_software_warnings(pd.concat([panel.finished_cells[["software"]] for panel in panels]))
    datasets = {panel.setting["dataset"] for panel in panels}
    corruption_sets = {(panel.setting["dataset"], frozenset(panel.corruptions)) for panel in panels}
    # The title of a stream of one corruption names that corruption, so a reader cannot confuse two such streams.
    titles_name_corruptions = all(
        len(panel.corruptions) == 1 and not is_reset_protocol(panel.setting["protocol"]) for panel in panels
    )
    if len(corruption_sets) > len(datasets) and not titles_name_corruptions:
        warnings.append("The settings do not all cover the same corruptions, so not all averages compare.")
    return warnings
