"""Formats tables as Markdown and CSV. Text from the user is escaped, so it is never interpreted as markup."""

import csv
import html
import re
from collections.abc import Iterable
from io import StringIO

import pandas as pd

from .table import Cell, Table

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace, including line breaks, with one space."""
    return " ".join(text.split())


def escape_markdown(text: str) -> str:
    """Convert `text` to one line without Markdown or HTML syntax."""
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(collapse_whitespace(text), quote=False))


def escape_csv(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def format_markdown_table(table: Table) -> str:
    """Format `table` with its title and remarks."""
    lines = [
        [escape_markdown(title) for title in table.flat_header],
        ["---" if is_text else "--:" for is_text in table.text_columns],
    ]
    for row_index, row in enumerate(table.rows):
        if row_index in table.blocks:
            padding = [""] * (len(row) - 1)
            lines.append([f"*{escape_markdown(table.blocks[row_index])}*", *padding])
        lines.append([_format_markdown_cell(cell) for cell in row])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([f"### {escape_markdown(table.title)}", body, *map(escape_markdown, table.remarks)]) + "\n"


def _format_markdown_cell(cell: Cell) -> str:
    text = escape_markdown(cell.text)
    if cell.bold:
        text = f"**{text}**"
    return text + escape_markdown(cell.marks)


def format_csv_tables(tables: Iterable[Table]) -> str:
    """Format `tables` one after another, each with its header and with its setting as the first column."""
    buffer = StringIO()
    writer = csv.writer(buffer)
    for table in tables:
        writer.writerow(["Setting", *map(escape_csv, table.header)])
        for row in table.rows:
            writer.writerow([escape_csv(table.setting), *map(_format_csv_cell, row)])
    return buffer.getvalue()


def _format_csv_cell(cell: Cell) -> str:
    return escape_csv(cell.marked_text) if cell.is_text else cell.marked_text


def format_csv_frame(frame: pd.DataFrame) -> str:
    """Format `frame` without its index, and with its text columns escaped."""
    text_columns = frame.select_dtypes(exclude=["number", "bool"])
    escaped_columns = {name: text_columns[name].map(escape_csv, na_action="ignore") for name in text_columns}
    return str(frame.assign(**escaped_columns).to_csv(index=False))
