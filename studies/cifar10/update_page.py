"""Update the tables and figures of docs/cifar10-study.md and README.md from results/ in the working directory."""

import re
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from paretotta.orchestrator import load_results
from paretotta.orchestrator.report.results import Results
from paretotta.orchestrator.report.writer import write_report
from paretotta.orchestrator.results.store import Store

PROJECT_ROOT = Path(__file__).resolve().parents[2]
RESULTS_DIRECTORY = "results/cifar10"
CHECKS_DIRECTORY = "results/checks"
OPTIMIZER_LABELS = {"sgd": "SGD", "adam": "Adam"}

# Each of these is a prefix of the `name` of one study in RESULTS_DIRECTORY.
PAPER_STUDY = "The paper's settings"
CONTROLS_STUDY = "The absence of conflict"
TUNED_STUDY = "Every learning rate"
RATES_STUDY = "The learning rates"
RESNET20_STUDY = "Small batches"


def load_study(name_prefix: str, metric: str = "accuracy") -> Results:
    """Load the results of the study whose name starts with `name_prefix`, and exit if they are incomplete."""
    (plan,) = [plan for plan in Store(RESULTS_DIRECTORY).plans() if plan.study["name"].startswith(name_prefix)]
    results = load_results(RESULTS_DIRECTORY, plan=plan.key, metric=metric)
    if results.status.reasons():
        raise SystemExit(f"Finish the study '{plan.study['name']}' first: {results.status}.")
    return results


def get_average_rows(results: Results) -> pd.DataFrame:
    """Return the summary rows that average over the corruptions."""
    return results.summary.query("corruption == 'average'")


def format_cells(average_rows: pd.DataFrame) -> pd.Series:
    """Format each row as MEAN±STD, with ‡ if a trial collapsed. The result is indexed by method."""
    cells = []
    for row in average_rows.itertuples():
        collapse_mark = "‡" if row.collapsed > 0 else ""
        cells.append(f"{row.mean:.1f}±{row.std:.1f}{collapse_mark}")
    return pd.Series(cells, index=average_rows["method"])


def format_numbers(values: pd.Series, format_spec: str) -> pd.Series:
    """Format each value with `format_spec`, leaving missing values missing."""
    return values.map(lambda value: format(value, format_spec), na_action="ignore")


def format_markdown_table(table: pd.DataFrame, text_column_count: int = 1) -> str:
    """Format a table of strings, aligning the columns after the first `text_column_count` to the right."""
    alignments = ["---" if index < text_column_count else "--:" for index in range(len(table.columns))]
    rows = [table.columns, alignments, *table.fillna("").to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def format_method_table(columns: dict[str, pd.Series]) -> str:
    """Format a table with one row per method, from columns that are indexed by method."""
    return format_markdown_table(pd.concat(columns, axis=1).reset_index(names="Method"))


def format_difference_table(comparisons: pd.DataFrame, **leading_columns: pd.Series) -> str:
    """Format rows of `Results.significance`, after `leading_columns`."""
    rows = list(comparisons.itertuples())
    significance_marks = [r"\*" if row.significant else "" for row in rows]
    p_values = comparisons[["p_holm", "p_images_holm"]].max(axis=1)
    table = pd.DataFrame({**leading_columns, "Method": comparisons["method"], "Against": comparisons["baseline"]})
    table["Difference"] = [f"{row.mean_diff:+.2f}{mark}" for row, mark in zip(rows, significance_marks, strict=True)]
    table["Over seeds"] = [f"{row.ci_low:+.2f} to {row.ci_high:+.2f}" for row in rows]
    table["Over seeds and images"] = [f"{row.ci_images_low:+.2f} to {row.ci_images_high:+.2f}" for row in rows]
    table["p"] = ["< 0.001" if p_value < 0.001 else f"{p_value:.3f}" for p_value in p_values]
    return format_markdown_table(table, text_column_count=len(leading_columns) + 2)


def format_main_table() -> str:
    paper_rows = get_average_rows(load_study(PAPER_STUDY))
    tuned_rows = get_average_rows(load_study(TUNED_STUDY))
    # The negations include the methods that have no optimizer.
    columns = {
        "SGD at 2.5e-4": format_cells(paper_rows.query("optimizer != 'adam'")),
        "Adam at 1e-3": format_cells(paper_rows.query("optimizer != 'sgd'")),
        "Adam, tuned": format_cells(tuned_rows),
    }
    return format_method_table(columns)


def format_paper_differences() -> str:
    comparisons = load_study(PAPER_STUDY).significance.query("kind == 'base' and method != 'tent+matched'")
    return format_difference_table(comparisons, Optimiser=comparisons["optimizer"].map(OPTIMIZER_LABELS))


def format_control_tables() -> str:
    results = load_study(CONTROLS_STUDY)
    means = results.trials.groupby("method").mean(numeric_only=True)
    columns = {
        "Accuracy": format_cells(get_average_rows(results)),
        "Length against the mean": format_numbers(means["norm_ratio"], ".2f"),
        "Groups in conflict with the step": format_numbers(means["group_conflict_update"], ".1%"),
    }
    comparisons = results.significance.query("kind != 'baseline'")
    return format_method_table(columns) + "\n" + format_difference_table(comparisons)


def format_tuned_tables() -> str:
    results = load_study(TUNED_STUDY)
    average_rows = get_average_rows(results)
    means = results.trials.query("selection != 'search'").groupby("method").mean(numeric_only=True)
    columns = {
        "Rate": format_numbers(average_rows.set_index("method")["lr"], "g"),
        "Accuracy": format_cells(average_rows),
        "ECE (%)": format_cells(get_average_rows(load_study(TUNED_STUDY, "ece"))),
        "Clean accuracy afterwards": format_cells(get_average_rows(load_study(TUNED_STUDY, "clean_accuracy"))),
        "Forward passes": format_numbers(means["forward_passes"], ".0f"),
        "Backward passes": format_numbers(means["backward_passes"], ".0f"),
    }
    return format_method_table(columns) + "\n" + format_difference_table(results.significance)


def format_rate_tables() -> str:
    results = load_study(RATES_STUDY)
    columns = {f"{lr:g}": format_cells(rows) for lr, rows in get_average_rows(results).groupby("lr")}
    comparisons = results.significance.query("method == 'tent+pareto' and kind != 'baseline'")
    rates = format_numbers(comparisons["lr"], "g")
    return format_method_table(columns) + "\n" + format_difference_table(comparisons, Rate=rates)


def format_resnet20_tables() -> str:
    results = load_study(RESNET20_STUDY)
    average_rows = get_average_rows(results)
    columns = {
        "Batch 8, Adam": format_cells(average_rows.query("batch_size == 8 and optimizer != 'sgd'")),
        "Batch 8, SGD": format_cells(average_rows.query("batch_size == 8 and optimizer != 'adam'")),
        "Batch 64, Adam": format_cells(average_rows.query("batch_size == 64")),
    }
    comparisons = results.significance.query("kind != 'baseline' and method != 'tent+matched'")
    # The control was run only with Adam.
    comparisons = comparisons.query("kind == 'base' or optimizer == 'adam'")
    settings = "Batch " + comparisons["batch_size"].astype(str) + ", " + comparisons["optimizer"].map(OPTIMIZER_LABELS)
    return format_method_table(columns) + "\n" + format_difference_table(comparisons, Setting=settings)


def format_checks_table() -> str:
    average_rows = get_average_rows(load_results(CHECKS_DIRECTORY, metric="error"))
    return format_method_table({"Error (%)": format_numbers(average_rows.set_index("method")["mean"], ".2f")})


# In a page, the text between <!-- KEY --> and <!-- end --> is replaced by the result of the key's function.
FORMATTERS_BY_MARKER = {
    "main_table": format_main_table,
    "paper_differences": format_paper_differences,
    "controls": format_control_tables,
    "tuned": format_tuned_tables,
    "rates": format_rate_tables,
    "resnet20": format_resnet20_tables,
    "checks": format_checks_table,
}


def update_page(path: Path) -> None:
    text = path.read_text()
    for marker, format_tables in FORMATTERS_BY_MARKER.items():
        if match := re.search(rf"<!-- {marker} -->\n(.*?)<!-- end -->", text, re.DOTALL):
            text = text[: match.start(1)] + format_tables() + text[match.end(1) :]
    path.write_text(text)


def update_figure(results: Results, figure_name: str, image_name: str) -> None:
    """Render the report of `results`, and copy its figure `figure_name` to `image_name` in docs/images."""
    with tempfile.TemporaryDirectory() as directory:
        write_report(results, Store(directory))
        shutil.copy(Path(directory, "report/figures", figure_name), PROJECT_ROOT / "docs/images" / image_name)


def main() -> None:
    update_page(PROJECT_ROOT / "README.md")
    update_page(PROJECT_ROOT / "docs/cifar10-study.md")
    update_figure(load_study(CONTROLS_STUDY), "gain-along-stream.png", "cifar10-stream.png")
    update_figure(load_study(TUNED_STUDY), "forgetting.png", "cifar10-forgetting.png")
    update_figure(load_study(RATES_STUDY), "accuracy-by-lr.png", "cifar10-rates.png")


if __name__ == "__main__":
    main()
