"""The main table of a setting, and its options table."""

import re

import pytest
from stores import ACCURACIES, GAINS, create_rows, create_store

from paretotta.datasets.catalog import TEST_CORRUPTIONS
from paretotta.orchestrator import load_results
from paretotta.orchestrator.report.tables.formats import format_csv_tables, format_markdown_table
from paretotta.orchestrator.report.tables.latex import format_latex_table
from paretotta.orchestrator.report.tables.main import create_main_table, create_options_table


def create_first_table(results):
    return create_main_table(results.panels[0], results.comparisons[0])


def test_single_seed_has_no_std_and_missing_trial_has_no_average(tmp_path):
    rows = [row for name in TEST_CORRUPTIONS for row in create_rows("tent", [None if name == "frost" else 40], name)]
    table = create_first_table(create_store(tmp_path, rows))
    assert [[cell.text for cell in row] for row in table.rows] == [["tent", *["40.0"] * 8, "", *["40.0"] * 6, "", "0"]]
    assert "Missing: tent on frost (seed 0)" in table.warnings[0]


def test_best_mean_is_bold_and_significant_difference_is_marked(tmp_path):
    rows = [
        *create_rows("tent", ACCURACIES),
        *create_rows("tent+pareto", ACCURACIES + GAINS),
        *create_rows("tent+sam", ACCURACIES[::-1] - 0.1),
        *create_rows("sar", ACCURACIES + 9),
    ]
    averages = [row[-2] for row in create_first_table(create_store(tmp_path, rows)).rows]
    assert [(cell.bold, cell.marks) for cell in averages] == [(False, ""), (False, "*"), (False, ""), (True, "")]


def test_mixed_software_versions_add_warning(tmp_path):
    rows = create_rows("tent", ACCURACIES, software='{"torch": "2.8", "timm": "1"}')
    assert not create_first_table(create_store(tmp_path, rows)).warnings
    rows += create_rows("sar", ACCURACIES, software='{"torch": "2.14", "timm": "1"}')
    table = create_first_table(create_store(tmp_path, rows))
    assert table.warnings == ["These trials ran with different software versions: torch (2.14, 2.8)."]


@pytest.mark.slow
def test_diverged_and_collapsed_trials_are_marked_in_all_formats(tmp_path):
    rows = create_rows("tent", [21], diverged=True, ece=None) + create_rows("sar", [12], collapsed=True, ece=3.0)
    results = create_store(tmp_path, rows)
    table = create_main_table(results.panels[0], [])
    assert "21.0†" in format_csv_tables([table])
    assert re.search(r"12\.0‡.*†: includes a trial that diverged", format_markdown_table(table), re.DOTALL)
    latex_pattern = r"\\ddagger\$: includes.*label\{tab:x\}.*12\.0\\rlap\{\$\^\{\\ddagger"
    assert re.search(latex_pattern, format_latex_table(table, "x"), re.DOTALL)
    assert results.summary[["diverged", "collapsed"]].to_numpy().tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert create_main_table(load_results(tmp_path, metric="ece").panels[0], []).rows[0][1].marked_text == "n/a†"


@pytest.mark.slow
def test_options_table_lists_tuned_options(tmp_path):
    rows = create_rows("tent", [1], options={"lr": 0.1}) + create_rows("sar", [1], options={"lr": 0.2}, label="Theirs")
    (panel,) = create_store(tmp_path, rows).panels
    table = create_options_table(panel)
    assert [[cell.text for cell in row[:2]] for row in table.rows] == [["tent", "0.1"], ["Theirs", "0.2"]]
