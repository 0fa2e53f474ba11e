"""The figures of one setting's search.

The drawing functions take `candidates`, which has the columns of `SearchRecord.candidates` and each candidate's
`legend_label` and `style`, and `options`, which has the same index and a column for each searched option.
"""

import json
import math

import pandas as pd
from matplotlib.figure import Figure

from .axes import add_legend, configure_scale, convert_to_coordinates, wrap_label
from .palette import Palette
from .rendering import FigureSpec, RenderedFigure, render_figures

MAX_RHO_NG_PLOTS = 4


def render_search_figures(candidates: pd.DataFrame, palette: Palette) -> list[RenderedFigure]:
    """Render the scores of `candidates` against their options and against time."""
    options = pd.DataFrame(map(json.loads, candidates["values"]), index=candidates.index)
    styled_candidates = candidates.assign(
        legend_label=candidates["short_label"].map(wrap_label),
        style=list(map(palette.get_style, candidates["method"], candidates["short_label"], strict=True)),
    )
    return render_figures(
        [
            FigureSpec(
                name="search-rho-ng",
                caption="Scores over ρ and ng; other options vary too. The winner is ringed.",
                draw=lambda: _draw_scores_by_rho_and_ng(styled_candidates, options),
            ),
            FigureSpec(
                name="search-sensitivity",
                caption="Scores against each option. Winners are ringed.",
                draw=lambda: _draw_scores_by_option(styled_candidates, options),
            ),
            FigureSpec(
                name="search-time",
                caption="Scores against time.",
                draw=lambda: _draw_scores_by_time(styled_candidates),
            ),
        ]
    )


def _draw_scores_by_rho_and_ng(candidates: pd.DataFrame, options: pd.DataFrame) -> Figure | None:
    if "rho" not in options or "ng" not in options:
        return None
    coordinates = options[["rho", "ng"]].dropna()
    if coordinates.empty:
        return None
    points = candidates.loc[coordinates.index].join(coordinates)
    groups = [group for _, group in points.groupby("contest")][:MAX_RHO_NG_PLOTS]
    figure = Figure((8, 3.2))
    for axes, group in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        ranked = group.sort_values("score")
        markers = axes.scatter(
            ranked["rho"],
            ranked["ng"],
            s=110,
            c=ranked["score"],
            vmin=points["score"].min(),
            vmax=points["score"].max(),
        )
        winners = ranked[ranked["winner"]]
        axes.scatter(winners["rho"], winners["ng"], s=260, c="none", edgecolors="black")
        configure_scale(axes, "x", points["rho"].tolist(), max_tick_count=max(2, 6 - len(groups)))
        configure_scale(axes, "y", points["ng"].tolist())
        axes.set(xlabel="ρ", ylabel="ng", title=ranked["legend_label"].iloc[0])
        axes.margins(0.1)
    figure.colorbar(markers, ax=figure.axes, label="Score (%)")
    return figure


def _draw_scores_by_option(candidates: pd.DataFrame, options: pd.DataFrame) -> Figure:
    column_count = min(2, len(options.columns))
    row_count = math.ceil(len(options.columns) / column_count)
    figure = Figure((8, 0.6 + 2.6 * row_count))
    for plot_index, option_name in enumerate(options):
        first_axes = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(row_count, column_count, plot_index + 1, sharey=first_axes)
        values = options[option_name].dropna()
        coordinates = pd.Series(convert_to_coordinates(values.tolist()), index=values.index)
        for _, group in candidates.groupby("contest"):
            points = group.loc[group.index.intersection(coordinates.index)]
            if points.empty:
                continue
            style = points["style"].iloc[0]
            axes.scatter(
                coordinates[points.index],
                points["score"],
                s=points["winner"].map({True: 66, False: 16}),
                c=style.color,
                marker=style.marker,
                edgecolors=points["winner"].map({True: "black", False: "none"}).tolist(),
                label=points["legend_label"].iloc[0],
            )
        configure_scale(axes, "x", coordinates.tolist())
        is_first_column = plot_index % column_count == 0
        axes.set(xlabel=option_name, ylabel="Score (%)" if is_first_column else "")
    add_legend(figure)
    return figure


def _draw_scores_by_time(candidates: pd.DataFrame) -> Figure:
    figure = Figure((8, 3.3))
    candidate_axes, progress_axes = figure.subplots(1, 2, sharey=True)
    for _, group in candidates.groupby("contest"):
        style = group["style"].iloc[0]
        trial_seconds = group["seconds"] / group["trial_ids"].map(len)
        label = group["legend_label"].iloc[0]
        candidate_axes.scatter(trial_seconds, group["score"], s=16, c=style.color, marker=style.marker, label=label)
        elapsed_seconds = group["seconds"].cumsum()
        best_scores = group["score"].mask(group["pruned"]).cummax().ffill()
        progress_axes.step(
            elapsed_seconds, best_scores, where="post", color=style.color, linestyle=style.linestyle, marker="."
        )
    candidate_axes.set(xlabel="Seconds a trial", ylabel="Score (%)", xlim=(0, None), title="Each candidate")
    progress_axes.set(xlabel="Seconds searched", xlim=(0, None), title="Best so far")
    add_legend(figure)
    return figure
