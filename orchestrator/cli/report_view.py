"""The terminal output of a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

if TYPE_CHECKING:
    from paretotta.orchestrator.report.contents import Report
    from paretotta.orchestrator.report.tables.table import Table
    from paretotta.orchestrator.results.store import Store

MAX_PRINTED_SECTIONS = 12
# A file or a pipe has no width, so tables are printed whole.
REDIRECTED_WIDTH = 1000
COLUMN_PADDING = 2


def print_report(report: Report, store: Store) -> None:
    """Print the main tables of `report`, its caveats and warnings, and the path of its page in `store`."""
    console = Console()
    if not console.is_terminal:
        console.width = REDIRECTED_WIDTH
    for section in report.sections[:MAX_PRINTED_SECTIONS]:
        column_count = len(section.main_table.header)
        # The columns of the method, the average and n.
        _print_table(console, section.main_table, essential_columns=[0, column_count - 2, column_count - 1])
        if section.options_table:
            _print_table(console, section.options_table)
    # The overview is printed last, so that it stays on the screen.
    if report.overview:
        _print_table(console, report.overview)
    print()
    if len(report.sections) > MAX_PRINTED_SECTIONS:
        print(f"The report has tables for {len(report.sections) - MAX_PRINTED_SECTIONS:,} more settings.")
    for caveat in report.caveats:
        print(caveat)
    for warning in report.warnings:
        console.print(Text(f"\n{warning}", "bold red"), soft_wrap=True)
    print(f"\nReport: {store}/report/index.html")


def _measure_width(table: Table) -> int:
    width = 0
    for index, title in enumerate(table.flat_header):
        texts = [title, *(row[index].marked_text for row in table.rows)]
        width += max(map(len, texts)) + COLUMN_PADDING
    return width


def _print_table(console: Console, table: Table, essential_columns: Sequence[int] = ()) -> None:
    """Print `table`. If it is wider than the terminal and has `essential_columns`, print only those."""
    header = table.flat_header
    column_indices: Sequence[int] = range(len(header))
    remarks = list(table.remarks)
    if essential_columns and _measure_width(table) > console.width:
        column_indices = essential_columns
        remarks.append("The columns for the corruptions need a wider terminal; see the report.")

    rich_table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index in column_indices:
        is_text = table.text_columns[index]
        rich_table.add_column(Text(header[index]), justify="left" if is_text else "right", overflow="fold")
    for row_index, row in enumerate(table.rows):
        if row_index in table.blocks:
            rich_table.add_row(Text(table.blocks[row_index], "italic"))
        cells = [row[index] for index in column_indices]
        rich_table.add_row(*(Text.assemble((cell.text, "bold" if cell.bold else ""), cell.marks) for cell in cells))

    console.print(Text(f"\n{table.title}", "bold"), soft_wrap=True)
    console.print(rich_table)
    for remark in remarks:
        console.print(Text(remark, "dim"), soft_wrap=True)
