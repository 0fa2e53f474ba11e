"""Collects the data of the curves: the average metric along each part of the setting and each option that varies."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from paretotta.methods.registry.updates import PHASE_OPTIONS
from paretotta.orchestrator.report.analysis.panels import Estimate, Panel
from paretotta.orchestrator.results.labels import format_short_labels

from .palette import Palette, SeriesStyle


@dataclass(kw_only=True)
class Line:
    """One method's average estimate and median trial time, by the value of the variable."""

    style: SeriesStyle
    estimates: dict[Any, Estimate] = field(default_factory=dict)
    median_seconds: dict[Any, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ReferenceLine:
    """The average of a method that does not have the variable as an option."""

    style: SeriesStyle
    mean: float


@dataclass(kw_only=True)
class Facet:
    """The lines of one subplot, by label. They agree in `setting`, apart from the variable."""

    setting: dict[str, Any]
    lines: dict[str, Line] = field(default_factory=dict)
    reference_lines: dict[str, ReferenceLine] = field(default_factory=dict)


class _LineKey(NamedTuple):
    """What the rows on one line have in common."""

    method: str
    other_options: tuple[tuple[str, Any], ...]
    user_label: str | None
    label_suffix: str


def collect_facets(panels: Sequence[Panel], palette: Palette) -> dict[str, list[Facet]]:
    """Collect, by the name of each variable, the facets that have a line of at least two points."""
    candidates: dict[str, list[Facet]] = {}
    for variable in dict.fromkeys(key for panel in panels for key in _get_numeric_setting_values(panel)):
        candidates[variable] = _create_setting_facets(panels, variable, palette)
    for panel in panels:
        for option in _list_varying_options(panel):
            candidates.setdefault(option, []).append(_create_option_facet(panel, option, palette))
    facets_by_variable = {}
    for variable, facets in candidates.items():
        if facets_with_curves := [facet for facet in facets if _has_curve(facet)]:
            facets_by_variable[variable] = facets_with_curves
    return facets_by_variable


def _has_curve(facet: Facet) -> bool:
    return any(len(line.estimates) > 1 for line in facet.lines.values())


def _get_numeric_setting_values(panel: Panel) -> dict[str, Any]:
    stream = {key: value for key, value in json.loads(panel.setting["stream"]).items() if key != "outputs"}
    values = {"severity": panel.setting["severity"], "batch_size": panel.setting["batch_size"], **stream}
    return {key: value for key, value in values.items() if isinstance(value, int | float)}


def _list_varying_options(panel: Panel) -> list[str]:
    """List the options that have several values. Directions are excluded, because each makes a separate method."""
    options = dict.fromkeys(key for row in panel.rows for key in row.options if key not in PHASE_OPTIONS)
    return [key for key in options if len({row.options[key] for row in panel.rows if key in row.options}) > 1]


def _create_setting_facets(panels: Sequence[Panel], variable: str, palette: Palette) -> list[Facet]:
    """Create a facet for each group of panels whose settings differ only in `variable`."""
    facets: dict[Hashable, Facet] = {}
    for panel in panels:
        value = _get_numeric_setting_values(panel).get(variable)
        if value is None:
            continue
        setting = _clear_variable(panel, variable)
        # An average over other corruptions is a different quantity, so it belongs to another facet.
        facet = facets.setdefault((*setting.values(), frozenset(panel.corruptions)), Facet(setting=setting))
        for row, estimate in zip(panel.rows, panel.average_estimates, strict=True):
            if estimate.mean is not None:
                style = palette.get_style(row.method, row.short_label)
                facet.lines.setdefault(row.short_label, Line(style=style)).estimates[value] = estimate
    return list(facets.values())


def _clear_variable(panel: Panel, variable: str) -> dict[str, Any]:
    """Return the panel's setting with `variable` removed from the stream, or set to 0, which titles omit."""
    stream = json.loads(panel.setting["stream"])
    stream.pop(variable, None)
    setting = {**panel.setting, "stream": json.dumps(stream)}
    if variable in setting:
        setting[variable] = 0
    return setting


def _create_option_facet(panel: Panel, option: str, palette: Palette) -> Facet:
    """Create a facet with a line for each group of rows that differ only in `option`."""
    facet = Facet(setting=dict(panel.setting))
    median_seconds = panel.finished_cells.groupby("row_index")["seconds"].median()
    rows_by_line = _group_rows(panel, option)
    labels = format_short_labels([(key.method, dict(key.other_options), key.user_label) for key in rows_by_line])
    line_counts: Counter[str] = Counter()
    for label, (key, row_indices) in zip(labels, rows_by_line.items(), strict=True):
        line = Line(style=palette.get_variant_style(key.method, line_counts[key.method]))
        line_counts[key.method] += 1
        for row_index in row_indices:
            value = panel.rows[row_index].options[option]
            line.estimates[value] = panel.average_estimates[row_index]
            line.median_seconds[value] = median_seconds[row_index]
        facet.lines[label + key.label_suffix] = line
    for row, estimate in zip(panel.rows, panel.average_estimates, strict=True):
        if option not in row.options and estimate.mean is not None:
            style = palette.get_style(row.method, row.short_label)
            facet.reference_lines[row.short_label] = ReferenceLine(style=style, mean=estimate.mean)
    return facet


def _group_rows(panel: Panel, option: str) -> dict[_LineKey, list[int]]:
    """Group the indices of the rows that have an average and differ only in `option`, omitting groups of one."""
    groups = defaultdict(list)
    for row_index, row in enumerate(panel.rows):
        if panel.average_estimates[row_index].mean is not None:
            key = _LineKey(
                method=row.method,
                other_options=tuple((name, value) for name, value in row.options.items() if name != option),
                user_label=row.user_label,
                label_suffix=row.label_suffix,
            )
            groups[key].append(row_index)
    return {key: row_indices for key, row_indices in groups.items() if len(row_indices) > 1}
