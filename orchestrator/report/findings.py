"""The sentences of a report: the findings of each setting, and the caveats of all results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from .analysis.comparisons import Comparison
from .analysis.metrics import Metric
from .analysis.panels import Panel
from .analysis.software import list_software_warnings
from .analysis.statistics import TOLERANCE
from .results import Results

MAX_LISTED_ROWS = 6
SELECTION_CAVEATS = {
    "held-out": "Options were selected on held-out corruptions and tested with fresh seeds. "
    "Both sets of corruptions are applied to the same images.",
    "disjoint": "Options were selected on held-out corruptions of other images, and tested with fresh seeds.",
    "oracle": "Oracle: options were selected on corruptions or seeds that are also tested, so these figures are "
    "optimistic.",
    "label-free": "Options were selected by a score that needs no labels, and tested with fresh seeds.",
    "unverified": "The study says that a search selected its options, but not on what. They may be an oracle's.",
}


def list_findings(panel: Panel, comparisons: Sequence[Comparison]) -> list[str]:
    """State the best row of `panel` and the outcome of its comparisons, whose numbers are in the differences table."""
    sentences = []
    if best_row_sentence := _describe_best_row(panel):
        sentences.append(best_row_sentence)
    testable = [comparison for comparison in comparisons if comparison.is_testable]
    significant = [comparison for comparison in testable if comparison.is_significant]
    for direction in ("better", "worse"):
        if matching := [comparison for comparison in significant if comparison.direction == direction]:
            sentences.append(f"Significantly {direction}: {_format_comparisons(panel, matching)}.")
    if testable and not significant:
        sentences.append("No comparison is significant.")
    units_only_count = sum(comparison.is_significant_over_units for comparison in testable) - len(significant)
    if units_only_count > 0:
        subject = "One difference holds" if units_only_count == 1 else f"{units_only_count} differences hold"
        sentences.append(f"{subject} over {panel.unit}s, but not once the images are resampled too.")
    if comparisons and not testable:
        sentences.append("No comparison can be given a verdict. The table of paired differences says why.")
    return sentences


def _describe_best_row(panel: Panel) -> str | None:
    """Name the row with the best average, or return None if fewer than two rows have an average."""
    metric = panel.metric
    means = {
        index: estimate.mean for index, estimate in enumerate(panel.average_estimates) if estimate.mean is not None
    }
    if len(means) < 2:
        return None
    best_mean = max(means.values(), key=lambda mean: metric.sign * mean)
    best_indices = [index for index, mean in means.items() if abs(best_mean - mean) < TOLERANCE]
    if len(best_indices) == 1:
        subject = f"{panel.rows[best_indices[0]].short_label} has"
    else:
        subject = f"{len(best_indices)} methods share"
    superlative = "highest" if metric.higher_is_better else "lowest"
    sentence = f"{subject} the {superlative} average {metric.display_name}, {_format_value(best_mean, metric)}."
    source_index = panel.source_row_index
    if source_index in means and source_index not in best_indices:
        sentence += f" Without adaptation it is {_format_value(means[source_index], metric)}."
    return sentence


def _format_value(value: float, metric: Metric) -> str:
    separator = "" if metric.unit == "%" else " "
    return f"{value:.{metric.decimal_count}f}{separator}{metric.unit}"


def _format_comparisons(panel: Panel, comparisons: Sequence[Comparison]) -> str:
    """Format `comparisons` as `a than b and c; d than b`."""
    references_by_row: dict[int, list[str]] = defaultdict(list)
    for comparison in comparisons:
        references_by_row[comparison.row_index].append(panel.rows[comparison.reference_index].short_label)
    phrases = [
        f"{panel.rows[row_index].short_label} than {' and '.join(references)}"
        for row_index, references in references_by_row.items()
    ]
    if len(phrases) > MAX_LISTED_ROWS:
        phrases = [*phrases[:MAX_LISTED_ROWS], f"and {len(phrases) - MAX_LISTED_ROWS} more"]
    return "; ".join(phrases)


def list_caveats(results: Results) -> list[str]:
    """State what limits the interpretation of all `results`."""
    caveats = []
    status = results.status
    if status.failed or status.missing or status.running or status.stale_count:
        caveats.append(f"Trials: {status}.")
    if results.view.where:
        caveats.append(_describe_filter(results.view.where))
    selections = dict.fromkeys(row.selection for panel in results.panels for row in panel.rows)
    caveats += [SELECTION_CAVEATS[selection] for selection in selections if selection]
    if any(panel.setting["generated"] for panel in results.panels):
        caveats.append(
            "Generated corruptions are not an official benchmark, and figures on them do not compare with it."
        )
    unrecorded_ids = {trial_id for statistics in results.per_image for trial_id in statistics.unrecorded_trial_ids}
    if unrecorded_ids:
        caveats.append(
            f"{len(unrecorded_ids):,} trials have no record of each image, as in format 1. They give no ECE, NLL, "
            "accuracy by class or interval over images. Running their study again adds these."
        )
    caveats += list_software_warnings(results.trials)
    if results.trials["device"].nunique() > 1:
        caveats.append("The trials ran on several kinds of hardware, whose rounding differs.")
    caveats.append(_describe_replication(results.panels))
    return caveats


def _describe_filter(where: Mapping[str, Any]) -> str:
    conditions = []
    for key, condition in where.items():
        values = condition if isinstance(condition, list) else [condition]
        conditions.append(f"{key} is {' or '.join(map(str, values))}")
    return f"Only the trials where {' and '.join(conditions)} are shown."


def _describe_replication(panels: Sequence[Panel]) -> str:
    """State what varies between two observations."""
    if any(panel.unit == "checkpoint" for panel in panels):
        return "Checkpoints are pooled: each one's mean over its seeds counts as one observation."
    sentence = "Seeds vary the order of the stream and a method's random draws, but not the source model."
    if any("label-shift" in panel.setting["protocol"] for panel in panels):
        return f"{sentence} Under label shift, they also decide which test images are drawn."
    return f"{sentence} Every seed sees the same images."
