"""Formats tables as LaTeX for a paper. Text from the user is escaped, so it is never interpreted as a command."""

from collections.abc import Mapping

from .formats import collapse_whitespace
from .table import COLLAPSED_MARK, DIVERGED_MARK, SIGNIFICANT_MARK, Cell, Table

_ESCAPE_SEQUENCES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    "±": r"$\pm$", "×": r"$\times$", "–": "--", "—": "---",
    DIVERGED_MARK: r"$\dagger$", COLLAPSED_MARK: r"$\ddagger$",
    "ρ": r"$\rho$", "ε": r"$\epsilon$", "α": r"$\alpha$", "η": r"$\eta$", "θ": r"$\theta$",
    "β": r"$\beta$", "λ": r"$\lambda$", "σ": r"$\sigma$", "τ": r"$\tau$", "γ": r"$\gamma$",
}  # fmt: skip
_MATH_MARKS = {SIGNIFICANT_MARK: "*", DIVERGED_MARK: r"\dagger", COLLAPSED_MARK: r"\ddagger"}
# LaTeX can defer only a limited number of floats, so `\clearpage` flushes them after this many.
MAX_PENDING_FLOATS = 12
LATEX_DOCUMENT = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[landscape,margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
\input{tables}
\end{document}
"""


def escape_latex(text: str) -> str:
    """Convert `text` to one line of literal LaTeX text."""
    return "".join(map(_escape_character, collapse_whitespace(text)))


def _escape_character(character: str) -> str:
    if character in _ESCAPE_SEQUENCES:
        return _ESCAPE_SEQUENCES[character]
    if " " <= character <= "~" or "À" <= character <= "ÿ":
        return character
    # pdfLaTeX stops at a character that it has no glyph for, so its code point is written instead.
    return f"{{[}}U+{ord(character):04X}{{]}}"


def format_latex_tables(tables: Mapping[str, Table]) -> str:
    """Format `tables`, by name, as one file."""
    parts = ["% Needs \\usepackage{booktabs,graphicx}. document.tex compiles these tables alone."]
    for table_number, (name, table) in enumerate(tables.items(), start=1):
        text = format_latex_table(table, name)
        if table_number % MAX_PENDING_FLOATS == 0:
            text += "\\clearpage\n"
        parts.append(text)
    return "\n".join(parts)


def format_latex_table(table: Table, name: str) -> str:
    """Format `table` as a float with the label `tab:NAME`, which shrinks to the line width if necessary."""
    caption = " ".join([f"{table.title}.", *table.remarks])
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{escape_latex(caption)}}}",
            rf"\label{{tab:{name}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{_format_column_spec(table)}}}",
            r"\toprule",
            *_format_column_groups(table),
            " & ".join(map(escape_latex, table.header)) + r" \\",
            r"\midrule",
            *_format_body(table),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def _format_column_spec(table: Table) -> str:
    """Format the argument of `tabular`. A numeric column gets extra space for its marks."""
    spec = ""
    for column_index, is_text in enumerate(table.text_columns):
        spec += "l" if is_text else "r"
        mark_count = max((len(row[column_index].marks) for row in table.rows), default=0)
        if mark_count > 0 and not is_text:
            spec += rf"@{{\hspace{{{1 + 0.4 * mark_count:.1f}em}}}}"
    return spec


def _format_column_groups(table: Table) -> list[str]:
    """Format the line of group headings and the line of rules below it, or no lines for a table without groups."""
    if not table.column_groups:
        return []
    headings = []
    rules = []
    # LaTeX counts columns from 1, and the first is in no group.
    first_column = 2
    for group in table.column_groups:
        lines = r"\\".join(map(escape_latex, group.lines))
        headings.append(rf"\multicolumn{{{group.column_count}}}{{c}}{{\shortstack{{{lines}}}}}")
        rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + group.column_count - 1}}}")
        first_column += group.column_count
    return [" & ".join(["", *headings]) + r" \\", " ".join(rules)]


def _format_body(table: Table) -> list[str]:
    lines = []
    for row_index, row in enumerate(table.rows):
        if row_index in table.blocks:
            if row_index > 0:
                lines.append(r"\midrule")
            heading = escape_latex(table.blocks[row_index])
            lines.append(rf"\multicolumn{{{len(table.header)}}}{{l}}{{\emph{{{heading}}}}} \\")
        lines.append(" & ".join(map(_format_cell, row)) + r" \\")
    return lines


def _format_cell(cell: Cell) -> str:
    text = escape_latex(cell.text)
    if not cell.is_text:
        text = text.replace("-", "$-$")
    if cell.bold:
        text = rf"\textbf{{{text}}}"
    if not cell.marks:
        return text
    superscript = f"$^{{{''.join(_MATH_MARKS[mark] for mark in cell.marks)}}}$"
    if cell.is_text:
        return text + superscript
    # The marks of a number have no width, so that the digits of a column stay aligned.
    return text + rf"\rlap{{{superscript}}}"
