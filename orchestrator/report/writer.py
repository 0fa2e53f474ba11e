"""Writes the files of a report to a store."""

import hashlib
import json
import logging
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path

import jinja2

from paretotta.orchestrator.results.store import Store

from .analysis.aggregates import aggregate_changes, aggregate_per_class, aggregate_significance, aggregate_summary
from .contents import Report, build_report
from .results import Results
from .tables.details import create_provenance_table
from .tables.formats import escape_markdown, format_csv_frame, format_csv_tables, format_markdown_table
from .tables.latex import LATEX_DOCUMENT, format_latex_table, format_latex_tables
from .tables.table import Table

logger = logging.getLogger(__name__)

# In a directory of the report, this file holds the checksums of the files that paretotta wrote there.
MANIFEST_NAME = ".written.json"


def write_report(results: Results, output_store: Store | None = None) -> Report:
    """Write the aggregates and the `report/` directory.

    Args:
        results: The results to report.
        output_store: Where the files are written. The default is the first store of `results`.

    Returns:
        The contents that were written.
    """
    store = output_store or results.store
    report = build_report(results)
    aggregates = {
        "summary": aggregate_summary(results.panels),
        "significance": aggregate_significance(results.panels, results.comparisons),
        "per_class": aggregate_per_class(results.panels, results.per_image, results.class_names),
        "changes": aggregate_changes(results.panels, results.per_image),
    }
    for name, aggregate in aggregates.items():
        store.write_table(f"{name}.parquet", aggregate)

    paper_tables = _collect_paper_tables(results, report)
    documents = {
        "index.html": _render_html(results, report),
        "tables.md": _render_markdown(results, report, paper_tables.values()),
        "tables.tex": format_latex_tables(paper_tables),
        "document.tex": LATEX_DOCUMENT,
        "tables.csv": format_csv_tables(section.main_table for section in report.sections),
        "summary.csv": format_csv_frame(aggregates["summary"].to_pandas()),
        "significance.csv": format_csv_frame(aggregates["significance"].to_pandas()),
    }
    for name, text in documents.items():
        store.write(f"report/{name}", text.encode())

    _replace_files(store, "report/figures", _collect_figure_files(report))
    latex_files = {f"{name}.tex": format_latex_table(table, name).encode() for name, table in paper_tables.items()}
    _replace_files(store, "report/latex", latex_files)
    return report


def _collect_paper_tables(results: Results, report: Report) -> dict[str, Table]:
    tables = {}
    if report.overview:
        tables[f"{results.metric.slug}-overview"] = report.overview
    for section in report.sections:
        for name, table in section.paper_tables.items():
            tables[section.qualify_name(name)] = table
    return tables


def _collect_figure_files(report: Report) -> dict[str, bytes]:
    figures = {figure.name: figure for figure in report.curve_figures}
    for section in report.sections:
        for figure in section.figures:
            figures[section.qualify_name(figure.name)] = figure
    files = {}
    for name, figure in figures.items():
        files[f"{name}.png"] = figure.png
        files[f"{name}.pdf"] = figure.pdf
    return files


def _render_html(results: Results, report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("index.html").render(
        name=results.name,
        status=results.status,
        trial_ids_by_reason=results.status.group_by_reason(),
        report=report,
        provenance=None if results.trials.empty else create_provenance_table(results.trials),
    )


def _render_markdown(results: Results, report: Report, tables: Iterable[Table]) -> str:
    blocks = [f"# {escape_markdown(results.name)}\n"]
    blocks += [f"{escape_markdown(text)}\n" for text in report.warnings + report.caveats]
    blocks += [format_markdown_table(table) for table in tables]
    return "\n".join(blocks)


def _replace_files(store: Store, directory: str, files: Mapping[str, bytes]) -> None:
    """Write `files` to `directory`, and delete those of an earlier report, which could be mistaken for this one's.

    A file is deleted only if it still has the checksum in the manifest, so files that the user added or edited stay.
    """
    previous_checksums = _read_manifest(store, directory)
    stale_names = set(store.list_file_names(directory)).intersection(previous_checksums) - files.keys()
    for name in stale_names:
        if _compute_checksum(store.read(f"{directory}/{name}") or b"") == previous_checksums[name]:
            store.delete(f"{directory}/{name}")
    checksums = {name: _compute_checksum(content) for name, content in files.items()}
    store.write(f"{directory}/{MANIFEST_NAME}", json.dumps(checksums).encode())
    for name, content in files.items():
        store.write(f"{directory}/{name}", content)


def _read_manifest(store: Store, directory: str) -> dict[str, str]:
    """Read the checksum of each file name. A missing or damaged manifest lists no files."""
    path = f"{directory}/{MANIFEST_NAME}"
    try:
        return dict(json.loads(store.read(path) or b"{}"))
    except (ValueError, TypeError) as error:
        logger.warning("%s is damaged (%s), so the files of earlier reports in %s are kept.", path, error, directory)
        return {}


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
