"""Parsing a search space, and creating a grid over it."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from paretotta.methods.registry.catalog import STRUCTURAL_OPTIONS, get_option_types
from paretotta.methods.registry.names import find_name, resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.study.fields import parse_option_values
from paretotta.orchestrator.study.methods import MethodEntry

# Both are keyed by option name.
type SearchSpace = dict[str, BaseDistribution]
type OptionValues = dict[str, Any]


def parse_search_space(space_spec: Mapping[str, Any], entry: MethodEntry) -> SearchSpace:
    """Return the distributions of the options in `space_spec` that the method uses and `entry` does not pin.

    Args:
        space_spec: The value of `search.space` in the study.
        entry: The method's entry in the study.

    Raises:
        StudyError: If the list or range of such an option is invalid.
    """
    try:
        specs = {find_name(key, get_option_types(entry.info)): spec for key, spec in space_spec.items()}
        space = {
            name: _parse_distribution(name, spec, entry)
            for name, spec in specs.items()
            if name and name not in entry.pinned_options
        }
    except ValueError as error:
        raise StudyError(f"search.space: {error}") from None
    return _remove_unused_options(space, entry)


def _parse_distribution(name: str, spec: Any, entry: MethodEntry) -> BaseDistribution:
    option = get_option_types(entry.info)[name]
    if not isinstance(spec, Mapping):
        return CategoricalDistribution(parse_option_values(option, name, spec))
    if len(spec) != 1:
        raise StudyError(
            f"{name} takes a list, {{uniform: [low, high]}} or {{log_uniform: [low, high]}}, got {dict(spec)}."
        )
    ((raw_kind, raw_values),) = spec.items()
    kind = resolve_name(raw_kind, ("choice", "uniform", "log_uniform"), "kind of range")
    values = parse_option_values(option, name, raw_values)
    if kind == "choice":
        return CategoricalDistribution(values)
    is_log = kind == "log_uniform"
    is_number_pair = option.kind in (int, float) and len(values) == 2 and None not in values
    if not is_number_pair or values[0] >= values[1] or (is_log and values[0] <= 0):
        raise StudyError(
            f"{name}: a range is two numbers [low, high] with low < high, and 0 < low if it is log_uniform. "
            f"Got {raw_values!r}."
        )
    distribution_class = IntDistribution if option.kind is int else FloatDistribution
    return distribution_class(values[0], values[1], log=is_log)


def _remove_unused_options(space: SearchSpace, entry: MethodEntry) -> SearchSpace:
    """Remove the options that have no effect on the method anywhere in `space`."""
    axes = {}
    for name, distribution in space.items():
        # Structural options determine which other options are used, so each of their values is probed.
        if name in STRUCTURAL_OPTIONS and isinstance(distribution, CategoricalDistribution):
            axes[name] = list(distribution.choices)
        else:
            axes[name] = _create_axis(distribution, 1)
    probe_entry = entry.with_axes(axes)
    return {
        name: distribution
        for name, distribution in space.items()
        if any(name in grid for grid in probe_entry.list_grids())
    }


def count_combinations(space: SearchSpace) -> float:
    """Count the points of `space`. The result is infinite if it has a range of floats."""
    return math.prod(_count_values(distribution) for distribution in space.values())


def _count_values(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    if isinstance(distribution, IntDistribution):
        return distribution.high - distribution.low + 1
    return math.inf


def count_categorical_combinations(space: SearchSpace) -> int:
    """Count the combinations of the listed values of `space`, which is the size of its smallest grid."""
    return math.prod(_get_min_axis_sizes(space).values())


def _get_min_axis_sizes(space: SearchSpace) -> dict[str, int]:
    return {
        name: len(distribution.choices) if isinstance(distribution, CategoricalDistribution) else 1
        for name, distribution in space.items()
    }


def round_value(value: Any, distribution: BaseDistribution) -> Any:
    """Round a float to three significant digits within its range, so that tables show the exact value that ran."""
    if isinstance(distribution, FloatDistribution):
        return min(max(float(f"{value:.3g}"), distribution.low), distribution.high)
    return value


def create_grid(space: SearchSpace, budget: int) -> list[OptionValues]:
    """Create a grid with every listed value, and with as many values of each range as `budget` allows.

    A method with fewer searched options therefore gets a finer grid.
    """
    axis_sizes = _get_min_axis_sizes(space)
    growable_names = [
        name for name, distribution in space.items() if not isinstance(distribution, CategoricalDistribution)
    ]
    while growable_names:
        shortest_name = min(growable_names, key=lambda name: axis_sizes[name])
        grown_sizes = axis_sizes | {shortest_name: axis_sizes[shortest_name] + 1}
        if math.prod(grown_sizes.values()) <= budget:
            axis_sizes = grown_sizes
        else:
            growable_names.remove(shortest_name)
    axes = {name: _create_axis(distribution, axis_sizes[name]) for name, distribution in space.items()}
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _create_axis(distribution: BaseDistribution, size: int) -> list[Any]:
    """Return up to `size` values: the first ones of a list, or distinct and evenly spaced ones of a range."""
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices[:size])
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    # A single value is the midpoint of the range, which is the second of three points.
    points = _create_range_points(distribution, size) if size > 1 else _create_range_points(distribution, 3)[1:2]
    if isinstance(distribution, IntDistribution):
        values = [round(point) for point in points]
    else:
        values = [round_value(point, distribution) for point in points]
    return list(dict.fromkeys(values))


def _create_range_points(distribution: IntDistribution | FloatDistribution, count: int) -> list[float]:
    if distribution.log:
        return list(np.geomspace(distribution.low, distribution.high, count).tolist())
    return list(np.linspace(distribution.low, distribution.high, count).tolist())
