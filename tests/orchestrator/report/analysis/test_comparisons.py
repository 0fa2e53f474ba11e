"""Which methods are compared, and the verdicts of the comparisons."""

import re

import numpy as np
import pytest
from stores import ACCURACIES, GAINS, create_rows, create_rows_with_outcomes, create_store

from paretotta.orchestrator import load_results
from paretotta.orchestrator.report.tables.main import create_main_table
from paretotta.orchestrator.report.writer import write_report


def test_method_is_compared_with_base_control_and_baseline(tmp_path):
    rows = [
        *create_rows("source", ACCURACIES),
        *create_rows("tent", ACCURACIES),
        *create_rows("tent", ACCURACIES + 1, options={"lr": 1}),
        *create_rows("tent+pareto", ACCURACIES + GAINS),
        *create_rows("tent+matched", ACCURACIES + 1),
        *create_rows("tent+paretosam", ACCURACIES),
        *create_rows("tent+paretosam", ACCURACIES, options={"descend": "matched"}),
    ]
    significance = create_store(tmp_path, rows, baseline="source").significance
    pareto = significance.query("method == 'tent+pareto'")
    assert pareto[["kind", "baseline_label"]].to_numpy().tolist() == [
        ["base", "tent (lr=0.00025)"],
        ["control", "tent+matched (lr=0.00025)"],
        ["baseline", "source"],
    ]
    assert pareto["mean_diff"].tolist() == pytest.approx([2, 1, 2])
    assert pareto[["wins", "losses", "p_exact"]].iloc[0].tolist() == [1, 0, 2 / 64]
    control_labels = significance.query("method == 'tent+paretosam' and kind == 'control'")["baseline_label"]
    assert control_labels.str.contains("matched").tolist() == [True]


def test_aggregator_is_compared_with_its_matched_control(tmp_path):
    methods = ["tent+upgrad", "tent+matched-upgrad", "tent+matched", "tent+matched-pcgrad"]
    rows = [row for method in methods for row in create_rows(method, ACCURACIES)]
    significance = create_store(tmp_path, rows).significance
    assert significance[["method", "kind", "baseline"]].to_numpy().tolist() == [[methods[0], "control", methods[1]]]


@pytest.mark.parametrize(
    ("base_accuracies", "accuracies", "verdict"),
    [
        ([50], [60], "no verdict from one seed"),
        (ACCURACIES, ACCURACIES, "identical in every seed"),
        (ACCURACIES, ACCURACIES + 0.1, "the same difference in every seed"),
        (ACCURACIES, [*(ACCURACIES + GAINS)[:5], None], "trials are missing or failed"),
        (ACCURACIES, [None] * 6, "trials are missing or failed"),
        (ACCURACIES[:2], [60, 62.01], "2 seeds are too few for a verdict"),
        (ACCURACIES[:3], [51, 51, 53], r"3 seeds are too few for a verdict; about \d+ are needed"),
    ],
)
def test_untestable_comparison_has_reason_and_no_significance_mark(tmp_path, base_accuracies, accuracies, verdict):
    results = create_store(tmp_path, create_rows("tent", base_accuracies) + create_rows("tent+pareto", accuracies))
    write_report(results)
    page = re.sub(r"base64,[^\"]*", "", (tmp_path / "report/index.html").read_text())
    assert re.search(verdict, page)
    assert not re.search(r"\bnan\b|\binf\b|None|<sup>\*", page.replace("NaN", "nan"))
    assert not results.significance["significant"].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("net_fixed_count", "verdict"),
    [
        (100, "significantly better over seeds and images"),
        (4, "not significant: better over seeds, but not over images"),
    ],
)
def test_significance_requires_gain_on_enough_images(tmp_path, net_fixed_count, verdict):
    """Change the same images in every corruption, so that three corruptions are no more evidence than one."""
    base_correct = np.arange(2000) < 1000
    correct = base_correct.copy()
    correct[:2] = False
    correct[1000 : 1002 + net_fixed_count] = True
    # Each odd seed fixes one more image, so that the differences vary over seeds.
    correct_by_seed = [correct.copy() for _ in range(6)]
    for seed in (1, 3, 5):
        correct_by_seed[seed][1999 - seed] = True
    rows = []
    for corruption in ("fog", "snow", "frost"):
        rows += create_rows_with_outcomes("tent", [base_correct] * 6, corruption)
        rows += create_rows_with_outcomes("tent+pareto", correct_by_seed, corruption)
    results = create_store(tmp_path, rows)

    (comparison,) = results.significance.itertuples()
    has_mark = "*" in create_main_table(results.panels[0], results.comparisons[0]).rows[1][-2].marks
    is_significant = net_fixed_count == 100
    assert (comparison.verdict, comparison.significant, has_mark) == (verdict, is_significant, is_significant)
    assert comparison.ci_low > 0

    differences = 100.0 * correct - 100.0 * base_correct
    rng = np.random.default_rng(0)
    bootstrap_std = np.std([rng.choice(differences, 2000).mean() for _ in range(3000)])
    margin = (comparison.ci_images_high - comparison.ci_images_low) / 2
    assert margin == pytest.approx(1.96 * bootstrap_std, rel=0.06)

    error_significance = load_results(tmp_path, metric="error").significance
    assert error_significance["verdict"][0] == verdict
    assert error_significance["ci_images_low"][0] == pytest.approx(-comparison.ci_images_high)
