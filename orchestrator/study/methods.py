"""A study's method entries, and the methods that the grid of an entry's options expands into."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

from paretotta.methods.registry.catalog import STRUCTURAL_OPTIONS, MethodInfo, resolve_options
from paretotta.methods.registry.updates import (
    PHASE_OPTIONS,
    get_missing_package_message,
    infer_update,
    join_method_name,
)
from paretotta.orchestrator.errors import create_missing_extra_error
from paretotta.orchestrator.user_code.loading import UserCode

# The study keys that a method may list in `needs`.
INPUT_DESCRIPTIONS = {
    "source_data": "a directory of clean images with one subdirectory per class",
    "diffusion": "the path of a diffusion model",
}

# The attribute that represents a `UserCode` in plain data: the object's name, or "file.py:object".
UserCodeAttribute = Literal["name", "spec"]


def _to_plain_value(value: Any, attribute: UserCodeAttribute) -> Any:
    return getattr(value, attribute) if isinstance(value, UserCode) else value


@dataclass(frozen=True, kw_only=True)
class Method:
    """A method with one value for each option that it reads.

    Attributes:
        base: The name of a built-in objective or adapter, or a user's class.
        update: The part of the name after "+": a built-in update, a user's direction, or None.
        options: The options that the method reads, with their defaults filled in.
        info: The catalog entry of `base`.
        label: The name to show in reports, or None to show `name`.
        inputs: The values of `source_data` and `source_samples`, or of `diffusion`, if the method needs them.
    """

    base: str | UserCode
    update: str | UserCode | None
    options: Mapping[str, Any]
    info: MethodInfo
    label: str | None
    inputs: Mapping[str, Any]

    @property
    def name(self) -> str:
        """The name without file paths, such as "tent+pareto". It is stored with each trial."""
        return self._format_name("name")

    @cached_property
    def key(self) -> str:
        """A string that is equal for methods with equal behavior, regardless of their spelling and label."""
        return repr([_to_plain_value(self.base, "spec"), sorted(self.get_plain_options("spec").items()), self.inputs])

    @property
    def user_code(self) -> list[UserCode]:
        """The user's class and directions that the method uses."""
        return [part for part in (self.base, *self.options.values()) if isinstance(part, UserCode)]

    def deserialize_user_objects(self) -> dict[UserCode, Any]:
        """Deserialize a new copy of each object of `user_code`."""
        return {code: code.deserialize() for code in self.user_code}

    def find_missing_input(self) -> str | None:
        """Return a message about the first input or package that the method needs and lacks, or None."""
        for key, value in self.inputs.items():
            if value is None:
                return f"{self.name} needs {key}: {INPUT_DESCRIPTIONS[key]}. Set it, or leave the method out."
        if any(get_missing_package_message(self.options.get(phase)) for phase in PHASE_OPTIONS):
            return str(create_missing_extra_error("torchjd", f"for {self.name}"))
        return None

    def get_plain_options(self, attribute: UserCodeAttribute) -> dict[str, Any]:
        """Return the options as plain data, with a user's direction replaced by its `attribute`."""
        return {name: _to_plain_value(value, attribute) for name, value in self.options.items()}

    def to_study_entry(self) -> dict[str, Any]:
        """Return the entry under `method` that expands into only this method."""
        entry = {"name": self._format_name("spec")}
        if self.label:
            entry["label"] = self.label
        return entry | self.get_plain_options("spec")

    def _format_name(self, attribute: UserCodeAttribute) -> str:
        return join_method_name(_to_plain_value(self.base, attribute), _to_plain_value(self.update, attribute))


@dataclass(frozen=True, kw_only=True)
class MethodEntry:
    """One entry under `method`: a method with a list of values for each option that the study sets.

    Attributes:
        template: The method without its options.
        axes: The values of each option, including options that the method does not read.
        pinned_options: The options that neither the study's top-level keys nor a search can change.
    """

    template: Method
    axes: Mapping[str, list[Any]]
    pinned_options: frozenset[str]

    @property
    def info(self) -> MethodInfo:
        return self.template.info

    def create_method(self, values: Mapping[str, Any]) -> Method:
        """Create the method that has the option `values`, and defaults for all other options."""
        update = self.template.update
        built_in_update = update if isinstance(update, str) else None
        options = resolve_options(self.info, built_in_update, values)
        if update is None and self.info.is_objective:
            # For example, {name: tent, descend: pareto} is tent+pareto.
            update = infer_update(options, self.info.defaults)
        return replace(self.template, options=options, update=update)

    def with_axes(self, axes: Mapping[str, list[Any]]) -> MethodEntry:
        """Return a copy in which `axes` are added, or replace the axes of the same names."""
        return replace(self, axes={**self.axes, **axes})

    def list_grids(self) -> list[dict[str, list[Any]]]:
        """List the distinct grids of the axes that the method reads.

        There is one for each combination of the structural options, because those determine which others are read.
        For example, `rho` is not read with `perturb: none`.
        """
        structural_axes = {name: self.axes[name] for name in STRUCTURAL_OPTIONS if name in self.axes}
        grids = []
        for structural_values in expand_grid(structural_axes):
            read_options = self.create_method(structural_values).options
            grid = {
                name: [structural_values[name]] if name in structural_values else axis
                for name, axis in self.axes.items()
                if name in read_options
            }
            if grid not in grids:
                grids.append(grid)
        return grids

    def inherits_option(self, name: str) -> bool:
        """Return whether the method reads the option `name` and takes its value from the study's top-level key."""
        return name not in self.pinned_options and any(name in grid for grid in self.list_grids())

    def count_methods(self) -> int:
        """Count the methods of `expand_methods` without creating them."""
        return sum(math.prod(map(len, grid.values())) for grid in self.list_grids())

    def expand_methods(self) -> list[Method]:
        """Create one method for each point of each grid."""
        return [self.create_method(values) for grid in self.list_grids() for values in expand_grid(grid)]


def expand_grid(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Yield each combination of one value per axis. The last axis varies fastest."""
    for values in product(*axes.values()):
        yield dict(zip(axes, values, strict=True))
