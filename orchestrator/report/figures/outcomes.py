"""The figures of one setting's calibration, accuracy by class, forgetting and cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paretotta.orchestrator.report.analysis.metrics import ACCURACY, CLEAN_ACCURACY
from paretotta.orchestrator.report.analysis.panels import Estimate, Panel
from paretotta.orchestrator.report.analysis.per_image import MAX_NAMED_CLASSES, PerImageStatistics
from paretotta.orchestrator.report.analysis.statistics import FloatArray, compute_sample_statistics

from .axes import add_legend, wrap_label
from .palette import Palette, SeriesStyle
from .rendering import FigureSpec, RenderedFigure, format_truncation_note, render_figures

MAX_SERIES_COUNT = 16
MAX_CLASS_NAME_LENGTH = 24
# A confidence bin with a smaller fraction of a method's images is too noisy to draw.
MIN_BIN_FRACTION = 0.002
# The cost axis is logarithmic if its largest value exceeds its smallest by this factor.
LOG_COST_RATIO = 30


@dataclass(frozen=True, kw_only=True)
class _Series:
    """A row of the panel, as it is drawn."""

    row_index: int
    label: str
    style: SeriesStyle


def render_outcome_figures(
    panel: Panel, per_image: PerImageStatistics, class_names: Sequence[str], palette: Palette
) -> list[RenderedFigure]:
    """Render those of the figures that `panel` has data for, with its first `MAX_SERIES_COUNT` rows."""
    all_series = [
        _Series(
            row_index=index, label=wrap_label(row.short_label), style=palette.get_style(row.method, row.short_label)
        )
        for index, row in enumerate(panel.rows[:MAX_SERIES_COUNT])
    ]
    error_bar_note = f" Bars are one standard deviation over {panel.unit}s."
    truncation_note = format_truncation_note(len(panel.rows), MAX_SERIES_COUNT)
    return render_figures(
        [
            FigureSpec(
                name="reliability",
                caption=(
                    "Accuracy against confidence in 15 bins, over all corruptions and seeds. Below the diagonal, a "
                    "method is too confident. On the right is each bin's share of the images. Methods that diverged "
                    f"are left out.{truncation_note}"
                ),
                draw=lambda: _draw_reliability(panel, per_image, all_series),
            ),
            FigureSpec(
                name="accuracy-by-class",
                caption=f"Each class's accuracy, averaged over the corruptions.{truncation_note}",
                draw=lambda: _draw_class_accuracies(per_image, class_names, all_series),
            ),
            FigureSpec(
                name="forgetting",
                caption=(
                    "Accuracy of the adapted model, frozen, on clean images, against its accuracy on the stream."
                    f"{error_bar_note}{truncation_note}"
                ),
                draw=lambda: _draw_forgetting(panel, all_series),
            ),
            FigureSpec(
                name=f"{panel.metric.slug}-against-cost",
                caption=(
                    f"Average {panel.metric.display_name} against the median cost of the trials that did not diverge."
                    f"{error_bar_note}{truncation_note}"
                ),
                draw=lambda: _draw_cost(panel, all_series),
            ),
        ]
    )


def _draw_reliability(panel: Panel, per_image: PerImageStatistics, all_series: Sequence[_Series]) -> Figure | None:
    if not per_image.confidence_histograms.any():
        return None
    figure = Figure((8, 3.3))
    accuracy_axes, histogram_axes = figure.subplots(1, 2, sharex=True)
    accuracy_axes.plot([0, 100], [0, 100], color="#bbbbbb", linewidth=0.8)
    for series in all_series:
        image_counts, confidence_sums, correct_counts = per_image.confidence_histograms[series.row_index]
        # There are no confidences after a divergence, and the images before it would overstate the method's accuracy.
        if not image_counts.any() or panel.average_estimates[series.row_index].diverged_count > 0:
            continue
        style = series.style
        bin_mask = image_counts > MIN_BIN_FRACTION * image_counts.sum()
        accuracy_axes.plot(
            100 * confidence_sums[bin_mask] / image_counts[bin_mask],
            100 * correct_counts[bin_mask] / image_counts[bin_mask],
            color=style.color,
            linestyle=style.linestyle,
            marker=style.marker,
            markersize=3,
            label=series.label,
        )
        percentages = 100 * image_counts / image_counts.sum()
        bin_edges = np.linspace(0, 100, len(image_counts) + 1)
        histogram_axes.stairs(percentages, bin_edges, baseline=None, color=style.color, linestyle=style.linestyle)
    accuracy_axes.set(xlabel="Confidence (%)", ylabel="Accuracy (%)", xlim=(0, 102), ylim=(0, 102))
    histogram_axes.set(xlabel="Confidence (%)", ylabel="Share of the images (%)", ylim=(0, None))
    add_legend(figure)
    return figure


def _draw_class_accuracies(
    per_image: PerImageStatistics, class_names: Sequence[str], all_series: Sequence[_Series]
) -> Figure | None:
    accuracy = compute_sample_statistics(per_image.class_accuracies, axis=1)
    labels = np.flatnonzero(accuracy.value_count.any(axis=0)).tolist()
    if not labels:
        return None
    figure = Figure((8, 3.4))
    axes = figure.subplots()
    if len(labels) > MAX_NAMED_CLASSES:
        _plot_ranked_classes(axes, accuracy.mean[:, labels], all_series)
    else:
        names = [class_names[label][:MAX_CLASS_NAME_LENGTH] for label in labels]
        _plot_named_classes(axes, accuracy.mean[:, labels], accuracy.std[:, labels], names, all_series)
    axes.set_ylabel("Accuracy (%)")
    add_legend(figure)
    return figure


def _plot_ranked_classes(axes: Axes, means: FloatArray, all_series: Sequence[_Series]) -> None:
    """Plot each row of `means`, of shape (row_count, class_count), in ascending order."""
    ranks = np.arange(means.shape[1]) + 1
    for series in all_series:
        sorted_means = np.sort(means[series.row_index])
        axes.plot(ranks, sorted_means, linestyle=series.style.linestyle, color=series.style.color, label=series.label)
    axes.set_xlabel("Classes, from each method's worst to its best")


def _plot_named_classes(
    axes: Axes, means: FloatArray, stds: FloatArray, class_names: Sequence[str], all_series: Sequence[_Series]
) -> None:
    """Plot `means` and `stds`, of shape (row_count, class_count), with the rows side by side within each class."""
    class_count = len(class_names)
    for series in all_series:
        offset = 0.7 * ((series.row_index + 0.5) / len(all_series) - 0.5)
        axes.errorbar(
            np.arange(class_count) + offset,
            means[series.row_index],
            yerr=np.nan_to_num(stds[series.row_index]),
            fmt=series.style.marker,
            color=series.style.color,
            markersize=3.5,
            linewidth=0.8,
            label=series.label,
        )
    if class_count * max(map(len, class_names)) > 60:
        axes.set_xticks(range(class_count), class_names, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(class_count), class_names)
    for index in range(0, class_count, 2):
        axes.axvspan(index - 0.5, index + 0.5, color="#f3f3f3", zorder=0, linewidth=0)
    axes.set_xlim(-0.5, class_count - 0.5)


def _draw_forgetting(panel: Panel, all_series: Sequence[_Series]) -> Figure | None:
    if panel.finished_cells[CLEAN_ACCURACY.column].isna().all():
        return None
    clean_estimates = panel.with_metric(CLEAN_ACCURACY).average_estimates
    stream_estimates = panel.with_metric(ACCURACY).average_estimates
    figure = Figure((7, 3.3))
    axes = figure.subplots()
    for series in all_series:
        stream_estimate = stream_estimates[series.row_index]
        if stream_estimate.mean is not None:
            _plot_estimate(axes, series, clean_estimates[series.row_index], stream_estimate.mean, stream_estimate.std)
    if panel.source_row_index is not None:
        source_accuracy = clean_estimates[panel.source_row_index].mean
        if source_accuracy is not None:
            axes.axhline(source_accuracy, color="#bbbbbb", linewidth=0.8, zorder=0)
    axes.set(xlabel="Accuracy on the stream (%)", ylabel="Clean accuracy after it (%)")
    add_legend(figure)
    return figure


def _draw_cost(panel: Panel, all_series: Sequence[_Series]) -> Figure | None:
    cells = panel.finished_cells
    # A trial that diverged stopped early, so its cost is not representative.
    trials = cells[~cells["diverged"].astype(bool)].drop_duplicates(["row_index", "trial_id"])
    if trials["row_index"].nunique() < 2:
        return None
    trials_by_row = trials.assign(passes=trials["forward_passes"] + trials["backward_passes"]).groupby("row_index")
    titles = {"seconds": "Seconds a trial", "passes": "Forward and backward passes a trial"}
    figure = Figure((8, 3.3))
    for axes, (column, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        medians = trials_by_row[column].median()
        for series in all_series:
            if series.row_index in medians:
                _plot_estimate(axes, series, panel.average_estimates[series.row_index], medians[series.row_index])
        if medians.max() > LOG_COST_RATIO * medians.min() > 0:
            axes.set(xlabel=title, xscale="log")
        else:
            axes.set(xlabel=title, xlim=(0, 1.1 * medians.max() or 1))
            axes.locator_params("x", nbins=4)
    figure.axes[0].set_ylabel(panel.metric.title)
    add_legend(figure)
    return figure


def _plot_estimate(axes: Axes, series: _Series, estimate: Estimate, x: float, x_std: float | None = None) -> None:
    """Plot `estimate` on the y-axis as a point with error bars, unless it has no mean."""
    if estimate.mean is None:
        return
    axes.errorbar(
        x,
        estimate.mean,
        yerr=estimate.std,
        xerr=x_std,
        fmt=series.style.marker,
        color=series.style.color,
        linewidth=0.8,
        label=series.label,
    )
