"""The scales, ticks, labels and legends that several figures share."""

import textwrap
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from paretotta.orchestrator.results.labels import format_option_value

MAX_TICK_COUNT = 5
# An axis of positive values is logarithmic if its largest value exceeds its smallest by this factor.
LOG_SCALE_RATIO = 5


def wrap_label(label: str, width: int = 36) -> str:
    """Wrap `label` to at most three lines of `width` characters."""
    if label.startswith("_"):
        # A legend skips labels that start with an underscore, so a zero-width space is prepended.
        label = f"\u200b{label}"
    return textwrap.fill(label, width, max_lines=3)


def configure_scale(
    axes: Axes, axis_name: Literal["x", "y"], values: Iterable[Any], max_tick_count: int = MAX_TICK_COUNT
) -> None:
    """Choose a linear or logarithmic scale for `values`, with ticks whose labels do not overlap.

    The axis is left unchanged unless all `values` are numbers.
    """
    ticks = sorted(set(values))
    if not all(isinstance(value, int | float) for value in ticks):
        return
    minimum = ticks[0]
    maximum = ticks[-1]
    is_logarithmic = minimum > 0 and maximum > LOG_SCALE_RATIO * minimum
    if is_logarithmic:
        axes.set(**{f"{axis_name}scale": "log"})
    if len(ticks) > 2 * max_tick_count:
        locator = LogLocator(subs=(1, 2, 5), numticks=99) if is_logarithmic else MaxNLocator(max_tick_count)
        round_values = [value for value in locator.tick_values(minimum, maximum) if minimum <= value <= maximum]
        ticks = round_values or ticks
    label_length = max(len(_format_tick(value)) for value in ticks)
    positions = np.log10(ticks) if is_logarithmic else np.array(ticks, float)
    tick_indices = _select_spaced_indices(positions, min_spacing=(label_length + 2) / (7 * max_tick_count))
    axis = axes.xaxis if axis_name == "x" else axes.yaxis
    axis.set_ticks([ticks[index] for index in tick_indices])
    axis.set_major_formatter(_format_tick)
    axis.set_ticks([], minor=True)


def _format_tick(value: float, position: object = None) -> str:
    """Format a tick label. Matplotlib passes `position` to every formatter."""
    if value == 0 or 0.01 <= abs(value) < 1e5:
        return f"{value:g}"
    return np.format_float_scientific(value, precision=2, trim="-", exp_digits=1)


def _select_spaced_indices(positions: np.ndarray, min_spacing: float) -> list[int]:
    """Greedily select sorted `positions` that are `min_spacing` apart, as a fraction of their range."""
    min_distance = 0.99 * min_spacing * (positions[-1] - positions[0])
    indices = [0]
    for index in range(1, len(positions)):
        if positions[index] - positions[indices[-1]] >= min_distance:
            indices.append(index)
    return indices


def convert_to_coordinates(values: list[Any]) -> list[Any]:
    """Return `values` unchanged if all are numbers, and otherwise as the strings of a categorical axis."""
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return values
    return [format_option_value(value) for value in values]


def add_legend(figure: Figure) -> None:
    """Add a legend beside the axes that has each label once, and make `figure` tall enough for it."""
    handle_by_label: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handle_by_label.update(zip(labels, handles, strict=True))
    height_in_lines = sum(label.count("\n") + 1.4 for label in handle_by_label)
    figure.set_figheight(max(figure.get_figheight(), 0.125 * height_in_lines + 0.3))
    figure.legend(
        handle_by_label.values(), handle_by_label.keys(), loc="outside right upper", fontsize=8, handlelength=3
    )
