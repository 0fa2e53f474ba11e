"""A table that is independent of the output format."""

from dataclasses import dataclass, field

import pandas as pd

SIGNIFICANT_MARK = "*"
DIVERGED_MARK = "†"
COLLAPSED_MARK = "‡"


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One entry of a table.

    Attributes:
        text: The content, which is not escaped.
        bold: Whether the content is set in bold.
        marks: The marks that follow the content as a superscript, one character each.
        is_text: Whether the content is arbitrary text, rather than a number that the report formatted.
    """

    text: str
    bold: bool = False
    marks: str = ""
    is_text: bool = False

    @property
    def marked_text(self) -> str:
        """The content, followed by its marks."""
        return self.text + self.marks


@dataclass(frozen=True, kw_only=True)
class ColumnGroup:
    """A heading of one or more `lines` that spans `column_count` columns."""

    lines: tuple[str, ...]
    column_count: int


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table with its caption.

    Attributes:
        heading: What the table shows.
        setting: The description of the setting that it shows this for, or an empty string.
        header: The title of each column.
        rows: The cells, row by row.
        notes: Explanations for the caption.
        warnings: Problems that a reader must not miss.
        column_groups: Headings above `header`. If there are any, they span all columns but the first.
        blocks: The headings of blocks of rows, by the index of each block's first row.
    """

    heading: str
    setting: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    column_groups: list[ColumnGroup] = field(default_factory=list)
    blocks: dict[int, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The heading, with the setting."""
        return f"{self.heading}: {self.setting}" if self.setting else self.heading

    @property
    def remarks(self) -> list[str]:
        """The warnings, followed by the notes."""
        return self.warnings + self.notes

    @property
    def text_columns(self) -> list[bool]:
        """For each column, whether it holds text rather than numbers."""
        return [cell.is_text for cell in self.rows[0]] if self.rows else [True] * len(self.header)

    @property
    def flat_header(self) -> list[str]:
        """The header with each group's heading in its columns' titles, for formats that cannot span columns."""
        if not self.column_groups:
            return self.header
        prefixes: list[tuple[str, ...]] = [()]
        for group in self.column_groups:
            prefixes += [group.lines] * group.column_count
        return [", ".join([*prefix, title]) for prefix, title in zip(prefixes, self.header, strict=True)]


def format_number(value: float | None, format_spec: str = ".1f") -> str:
    """Format `value`, or return an empty string if it is None or NaN."""
    return "" if value is None or pd.isna(value) else format(value, format_spec)


def create_text_cell(text: str) -> Cell:
    return Cell(text=text, is_text=True)


def create_number_cell(value: float | None, format_spec: str = ".1f") -> Cell:
    return Cell(text=format_number(value, format_spec))
