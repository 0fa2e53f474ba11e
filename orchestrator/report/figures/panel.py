"""The figures that every setting gets: the paired differences, the stream and the gradient cosines."""

import math
from collections.abc import Sequence
from typing import Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paretotta.methods.registry.updates import CONFLICT_COSINE
from paretotta.orchestrator.report.analysis.comparisons import Comparison
from paretotta.orchestrator.report.analysis.panels import Panel
from paretotta.orchestrator.results.store import Store

from .axes import wrap_label
from .palette import Palette
from .rendering import FigureSpec, RenderedFigure, format_truncation_note, render_figures
from .stream import create_stream_spec

MAX_COMPARISON_COUNT = 40
MAX_HEATMAP_COUNT = 8

type _Phase = Literal["perturb", "descend"]


def render_panel_figures(
    panel: Panel, comparisons: Sequence[Comparison], stores: Sequence[Store], palette: Palette
) -> list[RenderedFigure]:
    """Render those of the figures that `panel` has data for. `stores` has the store of each study."""
    differences_caption = (
        f"Paired differences with 95% intervals: thick over {panel.unit}s, and thin over images as well. "
        f"Filled points are significant.{format_truncation_note(len(comparisons), MAX_COMPARISON_COUNT)}"
    )
    return render_figures(
        [
            FigureSpec(
                name=f"{panel.metric.slug}-differences",
                caption=differences_caption,
                draw=lambda: _draw_forest_plot(panel, comparisons, palette),
            ),
            create_stream_spec(panel, stores, palette),
            _create_cosine_spec(panel, stores, "descend", "update"),
            _create_cosine_spec(panel, stores, "perturb", "perturbation"),
        ]
    )


def _draw_forest_plot(panel: Panel, comparisons: Sequence[Comparison], palette: Palette) -> Figure | None:
    comparisons = [comparison for comparison in comparisons if comparison.paired_test.mean_diff is not None]
    comparisons = comparisons[:MAX_COMPARISON_COUNT]
    if not comparisons:
        return None
    labels = [_format_comparison_label(panel, comparison) for comparison in comparisons]
    line_count = max(label.count("\n") + 1 for label in labels)
    figure = Figure((8, 0.9 + len(comparisons) * (0.16 + 0.12 * line_count)))
    axes = figure.subplots()
    for y, comparison in enumerate(comparisons):
        color = palette.get_color(panel.rows[comparison.row_index].method)
        paired_test = comparison.paired_test
        image_test = comparison.image_test
        _plot_interval(axes, y, paired_test.ci_low, paired_test.ci_high, color, linewidth=3)
        _plot_interval(axes, y, image_test.ci_images_low, image_test.ci_images_high, color, linewidth=1)
        face_color = color if comparison.is_significant else "white"
        axes.plot(paired_test.mean_diff or 0, y, "o", color=color, markerfacecolor=face_color)
    axes.axvline(0, color="black", linewidth=0.7)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.set_yticks(range(len(comparisons)), labels)
    axes.set_xlabel(f"Difference in average {panel.metric.display_name} ({panel.metric.difference_unit})")
    axes.set_ylim(len(comparisons) - 0.4, -0.6)
    return figure


def _format_comparison_label(panel: Panel, comparison: Comparison) -> str:
    row = panel.rows[comparison.row_index]
    reference = panel.rows[comparison.reference_index]
    return wrap_label(f"{row.short_label}  vs  {reference.short_label}", width=62)


def _plot_interval(axes: Axes, y: int, low: float | None, high: float | None, color: str, linewidth: int) -> None:
    if low is not None and high is not None:
        axes.plot([low, high], [y, y], color=color, linewidth=linewidth, solid_capstyle="butt")


def _create_cosine_spec(panel: Panel, stores: Sequence[Store], phase: _Phase, vector_name: str) -> FigureSpec:
    """Describe the paper's Figures 1 and 3 for one `phase`, whose direction the caption calls `vector_name`."""
    return FigureSpec(
        name=f"{vector_name}-cosines",
        caption=(
            f"Cosine between each sample's gradient and the {vector_name}, in each method's first trial. "
            "Red is conflict."
        ),
        draw=lambda: _draw_cosine_heatmaps(_read_cosines(panel, stores, phase)),
    )


def _read_cosines(panel: Panel, stores: Sequence[Store], phase: _Phase) -> dict[str, pd.DataFrame]:
    """Read the cosines of each row's first trial, of shape (batch_count, batch_size), by the row's short label."""
    cosines_by_label = {}
    first_cells = panel.finished_cells.drop_duplicates("row_index").head(MAX_HEATMAP_COUNT)
    for row_index, study_index, trial_id in first_cells[["row_index", "study_index", "trial_id"]].to_numpy():
        table = stores[study_index].read_table(f"cosines/{trial_id}.parquet")
        if not table:
            continue
        records = table.to_pandas()
        records = records[records["phase"] == phase]
        if not records.empty:
            label = panel.rows[row_index].short_label
            cosines_by_label[label] = records.pivot(index="batch", columns="sample", values="cosine")
    return cosines_by_label


def _draw_cosine_heatmaps(cosines_by_label: dict[str, pd.DataFrame]) -> Figure | None:
    if not cosines_by_label:
        return None
    column_count = min(2, len(cosines_by_label))
    row_count = math.ceil(len(cosines_by_label) / column_count)
    figure = Figure((8, 0.5 + 2.2 * row_count))
    for plot_number, (label, cosines) in enumerate(cosines_by_label.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, plot_number)
        mesh = axes.pcolormesh(cosines.columns, cosines.index, cosines, cmap="RdBu", vmin=-1, vmax=1, shading="nearest")
        conflict_fraction = (cosines < CONFLICT_COSINE).sum().sum() / cosines.count().sum()
        title = f"{wrap_label(label, width=56)}\n{conflict_fraction:.0%} in conflict"
        axes.set(title=title, xlabel="Sample", ylabel="Batch", facecolor="#cccccc")
        axes.invert_yaxis()
        axes.locator_params(integer=True)
    figure.colorbar(mesh, ax=figure.axes, label="Cosine")
    return figure
