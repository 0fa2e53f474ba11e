"""The figures of the metric against each part of the setting or option that varies, such as the paper's Figure 4."""

import math
import re
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paretotta.orchestrator.report.analysis.panels import Panel
from paretotta.orchestrator.results.labels import select_distinguishing_parts

from .axes import add_legend, configure_scale, convert_to_coordinates, wrap_label
from .facets import Facet, collect_facets
from .palette import Palette
from .rendering import FigureSpec, RenderedFigure, render_figures

MAX_FACET_COUNT = 6
MAX_LINE_COUNT = 16
MAX_REFERENCE_LINE_COUNT = 8
AXIS_TITLES = {
    "severity": "Severity",
    "batch_size": "Batch size",
    "ng": "Groups (ng)",
    "lr": "Learning rate",
    "rho": "ρ",
}


def render_curve_figures(panels: Sequence[Panel], palette: Palette) -> list[RenderedFigure]:
    """Render a figure for each variable along which `panels` have at least two results of one method."""
    specs = []
    for variable, facets in collect_facets(panels, palette).items():
        metric = panels[0].metric
        specs.append(
            FigureSpec(
                name=re.sub(r"[\W_]", "-", f"{metric.name} by {variable}"),
                caption=_format_caption(panels[0], variable, facets),
                draw=partial(_draw_facets, facets[:MAX_FACET_COUNT], variable, metric.title),
            )
        )
    return render_figures(specs)


def _format_caption(panel: Panel, variable: str, facets: Sequence[Facet]) -> str:
    sentences = [
        f"Average {panel.metric.display_name} against {variable.replace('_', ' ')}.",
        f"A band is one standard deviation over {panel.unit}s.",
    ]
    if any(facet.reference_lines for facet in facets):
        sentences.append("A level line is a method without this option.")
    if len(facets) > MAX_FACET_COUNT:
        sentences.append(f"The first {MAX_FACET_COUNT} of {len(facets)} settings are drawn.")
    line_count = max(len(facet.lines) for facet in facets)
    if line_count > MAX_LINE_COUNT:
        sentences.append(f"The first {MAX_LINE_COUNT} of {line_count} lines are drawn.")
    return " ".join(sentences)


def _draw_facets(facets: Sequence[Facet], variable: str, metric_title: str) -> Figure:
    setting_parts = select_distinguishing_parts([facet.setting for facet in facets])
    plots = []
    for facet, parts in zip(facets, setting_parts, strict=True):
        title = wrap_label(", ".join(parts.values()), width=40)
        plots.append((facet, title, False))
        # More groups take more time, so a plot of the time accompanies that of the metric.
        if variable == "ng":
            plots.append((facet, title, True))
    column_count = min(2, len(plots))
    row_count = math.ceil(len(plots) / column_count)
    width = 8 if column_count > 1 else 7
    height = 3.3 if row_count == 1 else 2.5 * row_count
    figure = Figure((width, height))
    for plot_number, (facet, title, shows_seconds) in enumerate(plots, start=1):
        axes = figure.add_subplot(row_count, column_count, plot_number)
        _plot_facet(axes, facet, shows_seconds)
        y_title = "Seconds a trial" if shows_seconds else metric_title
        axes.set(title=title, xlabel=AXIS_TITLES.get(variable, variable), ylabel=y_title)
        if shows_seconds:
            axes.set_ylim(bottom=0)
    add_legend(figure)
    return figure


def _plot_facet(axes: Axes, facet: Facet, shows_seconds: bool) -> None:
    """Plot the metric with its bands and reference lines, or the median trial time if `shows_seconds` is set."""
    values = list(dict.fromkeys(value for line in facet.lines.values() for value in line.estimates))
    coordinates = dict(zip(values, convert_to_coordinates(values), strict=True))
    for label, line in list(facet.lines.items())[:MAX_LINE_COUNT]:
        sorted_values = sorted(line.estimates, key=lambda value: coordinates[value])
        x = [coordinates[value] for value in sorted_values]
        if shows_seconds:
            y = np.array([line.median_seconds[value] for value in sorted_values], float)
        else:
            y = np.array([line.estimates[value].mean for value in sorted_values], float)
        style = line.style
        axes.plot(
            x,
            y,
            color=style.color,
            linestyle=style.linestyle,
            marker=style.marker,
            markersize=4,
            label=wrap_label(label),
        )
        if not shows_seconds:
            std = np.array([line.estimates[value].std or 0 for value in sorted_values])
            axes.fill_between(x, y - std, y + std, color=style.color, alpha=0.15, linewidth=0)
    if not shows_seconds:
        for label, reference in list(facet.reference_lines.items())[:MAX_REFERENCE_LINE_COUNT]:
            style = reference.style
            axes.axhline(
                reference.mean, color=style.color, linestyle=style.linestyle, linewidth=0.9, label=wrap_label(label)
            )
    configure_scale(axes, "x", coordinates.values())
