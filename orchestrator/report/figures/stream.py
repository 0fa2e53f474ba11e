"""The figure of the accuracy along the stream, which is the paper's Figure 2."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paretotta.datasets.protocols import parse_protocol
from paretotta.orchestrator.report.analysis.metrics import ACCURACY
from paretotta.orchestrator.report.analysis.panels import Panel
from paretotta.orchestrator.report.analysis.statistics import FloatArray, compute_sample_statistics
from paretotta.orchestrator.results.labels import abbreviate_corruption_name
from paretotta.orchestrator.results.store import Store

from .axes import add_legend, wrap_label
from .palette import Palette
from .rendering import FigureSpec, format_truncation_note

MAX_LINE_COUNT = 16
MAX_TRIALS_PER_LINE = 90
MAX_LABELED_SEGMENTS = 45


class _StreamKey(NamedTuple):
    """Identifies a stream within a panel. `column_index` is that of its first corruption."""

    unit_index: int
    seed: int
    column_index: int


@dataclass(frozen=True, kw_only=True)
class _Curve:
    """One trial's accuracy in consecutive windows of the stream. `window_ends` counts the images seen."""

    window_ends: FloatArray
    accuracies: FloatArray

    @property
    def window_centers(self) -> FloatArray:
        """The center of each window, as a fraction of the stream."""
        ends = self.window_ends
        return np.asarray((ends - np.diff(ends, prepend=0) / 2) / ends[-1])

    def interpolate(self, positions: FloatArray) -> FloatArray:
        """Interpolate the accuracy at `positions`, which are fractions of the stream."""
        return np.asarray(np.interp(positions, self.window_centers, self.accuracies))


type _CurvesByStream = dict[_StreamKey, _Curve]


def create_stream_spec(panel: Panel, stores: Sequence[Store], palette: Palette) -> FigureSpec:
    """Describe the figure of the gain over `source` along the stream, or of the accuracy if there is no `source`."""
    if _shows_gain(panel):
        name = "gain-along-stream"
        quantity = "Gain over the source model"
    else:
        name = "accuracy-along-stream"
        quantity = "Accuracy"
    caption = f"{quantity} on each stretch of the stream. A band is one standard deviation over {panel.unit}s."
    return FigureSpec(
        name=name,
        caption=caption + format_truncation_note(len(panel.rows), MAX_LINE_COUNT),
        draw=lambda: _draw_stream(panel, stores, palette),
    )


def _shows_gain(panel: Panel) -> bool:
    """Return whether `panel` has results of `source` to subtract from those of other rows.

    `source` receives the same images in the same order, so the gain over it is free of the noise of that order.
    """
    source_index = panel.source_row_index
    if source_index is None or len(panel.rows) == 1:
        return False
    return bool(np.isfinite(panel.with_metric(ACCURACY).unit_averages[source_index]).any())


def _draw_stream(panel: Panel, stores: Sequence[Store], palette: Palette) -> Figure | None:
    shows_gain = _shows_gain(panel)
    curves_by_row = {index: _read_curves(panel, index, stores) for index in range(min(len(panel.rows), MAX_LINE_COUNT))}
    source_index = panel.source_row_index
    source_curves = None
    if shows_gain and source_index is not None:
        source_curves = curves_by_row.pop(source_index, None) or _read_curves(panel, source_index, stores)
    all_curves = [curve for curves in curves_by_row.values() for curve in curves.values()]
    if not all_curves:
        return None
    # Streams of different lengths are drawn against the percentage of their images.
    has_single_length = len({curve.window_ends[-1] for curve in all_curves}) == 1
    axis_length = all_curves[0].window_ends[-1] if has_single_length else 100
    positions = min(all_curves, key=lambda curve: len(curve.window_ends)).window_centers
    x = axis_length * positions

    figure = Figure((8, 3.6))
    axes = figure.subplots()
    for row_index, curves in curves_by_row.items():
        unit_means = _average_by_unit(curves, source_curves, positions)
        if not unit_means:
            continue
        mean, std, _ = compute_sample_statistics(np.array(unit_means), axis=0)
        row = panel.rows[row_index]
        style = palette.get_style(row.method, row.short_label)
        axes.plot(
            x,
            mean,
            color=style.color,
            linestyle=style.linestyle,
            marker=style.marker if len(positions) < 8 else "",
            linewidth=1.2,
            label=wrap_label(row.short_label),
        )
        axes.fill_between(x, mean - std, mean + std, color=style.color, alpha=0.1, linewidth=0)
    if shows_gain:
        axes.axhline(0, color="black", linewidth=0.7)
    _label_segments(axes, panel, axis_length)
    axes.set_ylabel("Gain in accuracy over source (points)" if shows_gain else "Accuracy (%)")
    axes.set(xlabel="Images seen" if has_single_length else "Share of the stream seen (%)", xlim=(0, axis_length))
    add_legend(figure)
    return figure


def _read_curves(panel: Panel, row_index: int, stores: Sequence[Store]) -> _CurvesByStream:
    """Read the curves of about `MAX_TRIALS_PER_LINE` of a row's trials at most.

    Only complete units are read, so that every line averages over the same corruptions.
    """
    cells = panel.finished_cells
    mask = (cells["row_index"] == row_index) & panel.average_mask[cells["column_index"]]
    trials = cells[mask].drop_duplicates("trial_id")
    complete_unit_indices = np.flatnonzero(np.isfinite(panel.with_metric(ACCURACY).unit_averages[row_index]))
    max_unit_count = max(1, MAX_TRIALS_PER_LINE * trials["unit_index"].nunique() // max(1, len(trials)))
    selected_trials = trials.loc[
        trials["unit_index"].isin(complete_unit_indices[:max_unit_count]),
        ["study_index", "trial_id", "unit_index", "seed", "column_index"],
    ]
    curves = {}
    for study_index, trial_id, unit_index, seed, column_index in selected_trials.to_numpy():
        if table := stores[study_index].read_table(f"curves/{trial_id}.parquet", ["seen", "accuracy"]):
            key = _StreamKey(unit_index=unit_index, seed=seed, column_index=column_index)
            curves[key] = _Curve(window_ends=table["seen"].to_numpy(), accuracies=table["accuracy"].to_numpy())
    return curves


def _average_by_unit(
    curves: _CurvesByStream, source_curves: _CurvesByStream | None, positions: FloatArray
) -> list[FloatArray]:
    """Average `curves` at `positions` within each unit.

    Unless `source_curves` is None, each curve has that of the same stream subtracted, and is skipped if there is none.
    """
    values_by_unit: dict[int, list[FloatArray]] = defaultdict(list)
    for key, curve in curves.items():
        if source_curves is None:
            values_by_unit[key.unit_index].append(curve.interpolate(positions))
        elif key in source_curves:
            gains = curve.interpolate(positions) - source_curves[key].interpolate(positions)
            values_by_unit[key.unit_index].append(gains)
    return [np.mean(values, axis=0) for values in values_by_unit.values()]


def _label_segments(axes: Axes, panel: Panel, axis_length: float) -> None:
    """Mark and label the segment of each corruption, if the stream visits several in sequence."""
    if parse_protocol(panel.setting["protocol"]).corruption_order == "mixed":
        return
    stream = json.loads(panel.setting["stream"])
    order = stream.get("order", []) * stream.get("repeats", 1)
    image_counts = panel.finished_cells.groupby("corruption")["samples"].first()
    if not 1 < len(order) <= MAX_LABELED_SEGMENTS or not set(order) <= set(image_counts.index):
        return
    edges = np.cumsum([0, *(image_counts[name] / order.count(name) for name in order)])
    edges *= axis_length / edges[-1]
    for edge in edges[1:-1]:
        axes.axvline(edge, color="#e4e4e4", linewidth=0.7, zorder=0)
    top_axis = axes.secondary_xaxis("top")
    centers = (edges[1:] + edges[:-1]) / 2
    rotation = 60 if len(order) > 8 else 0
    top_axis.set_xticks(centers, map(abbreviate_corruption_name, order), rotation=rotation, fontsize=7)
    top_axis.tick_params(length=0)
