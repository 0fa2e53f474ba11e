"""The files that a report writes and deletes."""

import csv
import html
import logging
import re
import shutil
import subprocess

import pandas as pd
import pytest
from cli_process import run_cli
from stores import ACCURACIES, GAINS, create_rows, create_store

from paretotta.orchestrator import load_results
from paretotta.orchestrator.report.writer import write_report

# Each label has characters with a special meaning in HTML, Markdown, CSV, LaTeX or a Matplotlib legend.
SPECIAL_LABELS = ["<b>a_b & 5%</b>", "=1+1", r"[x] \input{y} $z$ #^~|", "_模型"]


@pytest.fixture(scope="module")
def special_report_directory(tmp_path_factory):
    """The report of a study whose name, dataset and labels have special characters."""
    methods = ["tent", "tent+pareto", "tent+sam", "tent+matched"]
    rows = []
    for index, (method, label) in enumerate(zip(methods, SPECIAL_LABELS, strict=True)):
        rows += create_rows(method, ACCURACIES + index * GAINS, label=label, dataset="@<i>d</i>")
    directory = tmp_path_factory.mktemp("special")
    write_report(create_store(directory, rows, name="<script>x</script>"))
    return directory / "report"


def test_labels_are_escaped_in_all_formats(special_report_directory):
    directory = special_report_directory
    page = (directory / "index.html").read_text()
    assert all(html.escape(label) in page for label in SPECIAL_LABELS)
    assert not re.search("<(script|b|i)>", page)
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert r"| &lt;b&gt;a\_b &amp; 5%&lt;/b&gt; |" in (directory / "tables.md").read_text()
    assert r"\textless{}b\textgreater{}a\_b \& 5\%" in (directory / "tables.tex").read_text()
    for name in ("tables", "summary", "significance"):
        cells = {cell for row in csv.reader((directory / f"{name}.csv").read_text().splitlines()) for cell in row}
        assert "'=1+1" in cells
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert set(pd.read_parquet(directory.parent / "summary.parquet")["label"]) == set(SPECIAL_LABELS)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_document_compiles(special_report_directory):
    command = ["pdflatex", "-interaction=nonstopmode", "document.tex"]
    process = subprocess.run(command, cwd=special_report_directory, capture_output=True)
    assert process.returncode == 0, process.stdout[-2000:]


def test_page_lists_failed_trials(tmp_path):
    rows = create_rows("tent", [50, None])
    create_store(tmp_path, rows).store.write_failure(rows[1]["trial_id"], "out of memory", "", "")
    write_report(load_results(tmp_path))
    assert "<li>1 failed: out of memory</li>" in (tmp_path / "report/index.html").read_text()


def test_only_unmodified_stale_figures_are_deleted(tmp_path):
    rows = create_rows("tent", ACCURACIES)
    write_report(create_store(tmp_path, rows + create_rows("tent+pareto", ACCURACIES + GAINS)))
    figure_directory = tmp_path / "report/figures"
    user_file_names = ["2027-01-04-camera-ready.pdf", "forest-edited.png", "accuracy-differences.pdf"]
    assert (figure_directory / "accuracy-differences.png").exists()
    for name in user_file_names:
        (figure_directory / name).write_text("edited")
    write_report(create_store(tmp_path, rows))
    assert not (figure_directory / "accuracy-differences.png").exists()
    assert [(figure_directory / name).read_text() for name in user_file_names] == ["edited"] * 3


def test_damaged_manifest_logs_warning_and_deletes_nothing(tmp_path, caplog):
    results = create_store(tmp_path, create_rows("tent", [50]))
    latex_directory = tmp_path / "report/latex"
    latex_directory.mkdir(parents=True)
    (latex_directory / "error.tex").write_text("stale")
    (latex_directory / ".written.json").write_text('{"error.tex"')
    with caplog.at_level(logging.WARNING, "paretotta"):
        write_report(results)
    (message,) = caplog.messages
    assert "report/latex/.written.json is damaged" in message
    assert (latex_directory / "error.tex").exists()


@pytest.mark.slow
def test_two_outputs_are_joined_in_one_error_table(tmp_path):
    create_store(tmp_path / "a", create_rows("tent", [10, 20]) + create_rows("tent", [50, 50], batch_size=8))
    create_store(tmp_path / "b", create_rows("tent", [10, 20, 30]) + create_rows("sar", [40, 40, 40], label="Theirs"))
    arguments = ("--metric", "error", "--where", "batch_size=64")
    output = run_cli("report", tmp_path / "a", tmp_path / "b", *arguments, "--out", tmp_path / "both")
    assert re.search(r"Error \(%\).*\ntent +80.0±10.0 +80.0±10.0 +3\nTheirs +60.0±0.0", output, re.DOTALL)
    assert r"\textbf{60.0$\pm$0.0}" in (tmp_path / "both/report/latex/error.tex").read_text()
    assert not (tmp_path / "a/report").exists()
