"""The description of each built-in method, readable without torch, and the resolution of a method's options.

Each method declares its description in its module, and `make catalog` collects the descriptions in catalog.json.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paretotta.methods.errors import MethodError

from .names import resolve_name
from .options import Option
from .updates import AGGREGATORS, MATCHED_CONTROLS, PHASE_OPTIONS, UPDATES

CATALOG_PATH = Path(__file__).with_name("catalog.json")
# The method that does not adapt, and so is the baseline of all others.
SOURCE_METHOD = "source"
# The values of `defaults`: the Pareto paper's optimizer, or the method's published one by class count or by benchmark.
DEFAULTS_CHOICES = ("paper", "published", "cifar", "imagenet")
# The options that determine which other options a method reads.
STRUCTURAL_OPTIONS = (*PHASE_OPTIONS, "optimizer")
_TYPES_BY_NAME = {"bool": bool, "int": int, "float": float, "str": str}
_DIRECTIONS_WITHOUT_GROUPS = frozenset({"none", "mean"})
_DIRECTIONS_WITHOUT_SOLVER = _DIRECTIONS_WITHOUT_GROUPS | {"random", *AGGREGATORS, *MATCHED_CONTROLS.values()}


@dataclass(frozen=True, kw_only=True)
class MethodInfo:
    """The description of a method. `MethodDeclarations` documents the fields that are not listed here.

    Attributes:
        target: The method's class, or "module:Class" in the catalog, so that torch is imported only when needed.
        help: The first line of the class's docstring.
        options: All options that the method may read, with its defaults.
        is_objective: Whether the class is an `Objective` rather than an `Adapter`.
    """

    target: Any
    help: str
    options: Mapping[str, Option]
    is_objective: bool
    needs: tuple[str, ...]
    version: int | str
    cost: float
    needs_whole_gpu: bool
    teraflops: float = 0
    keeps_source_model: bool = False
    published: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: option.default for name, option in self.options.items()}

    def estimate_pass_count(self, options: Mapping[str, Any]) -> float:
        """Estimate the number of passes through the model for each image, given a result of `resolve_options`."""
        if not self.is_objective:
            return self.cost
        step_count: int = options["steps"]
        group_factor = 1.5 if "ng" in options else 1
        phase_count = 2 if "rho" in options else 1
        return self.cost * step_count * group_factor * phase_count


def _parse_options(entries: Mapping[str, dict[str, Any]]) -> dict[str, Option]:
    options = {}
    for name, entry in entries.items():
        converted: dict[str, Any] = {"kind": _TYPES_BY_NAME[entry["kind"]], "choices": tuple(entry.get("choices", ()))}
        options[name] = Option(**entry | converted)
    return options


def _load_catalog() -> tuple[dict[str, Option], dict[str, MethodInfo]]:
    """Return the options of the update loop, and the methods by name."""
    catalog = json.loads(CATALOG_PATH.read_bytes())
    loop_options = _parse_options(catalog["loop"])
    methods = {}
    for name, entry in catalog["methods"].items():
        method_options = _parse_options(entry["options"])
        options = loop_options | method_options if entry["is_objective"] else method_options
        methods[name] = MethodInfo(**entry | {"options": options, "needs": tuple(entry["needs"])})
    return loop_options, methods


def _merge_options(loop_options: Mapping[str, Option], methods: Mapping[str, MethodInfo]) -> dict[str, Option]:
    """Collect all options by name. Methods that share a name share its type, so a study can set it for all of them."""
    options = dict(loop_options)
    for method in methods.values():
        for name, option in method.options.items():
            options.setdefault(name, option)
    return options


LOOP_OPTIONS, METHODS = _load_catalog()
OPTIONS = _merge_options(LOOP_OPTIONS, METHODS)


def get_option_types(method: MethodInfo) -> dict[str, Option]:
    """Return the options that `method` accepts. Those of other methods are validated and then ignored."""
    return OPTIONS | dict(method.options)


def get_published_options(method: MethodInfo, defaults: str, class_count: int) -> Mapping[str, Any]:
    """Return the option values that `defaults`, one of `DEFAULTS_CHOICES`, selects for `method`."""
    if defaults == "published":
        return method.published.get("cifar" if class_count <= 100 else "imagenet", {})
    return method.published.get(defaults, {})


def validate_accepts_update(method: MethodInfo, update: str) -> None:
    """Raise `MethodError` unless `method` is an objective."""
    if not method.is_objective:
        objective_names = ", ".join(name for name, info in METHODS.items() if info.is_objective)
        raise MethodError(f"Only objectives take an update such as +{update}: {objective_names}.")


def resolve_options(method: MethodInfo, update: str | None, user_options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `user_options`, and return the options that `method` reads with `update`, completed with defaults.

    Raises:
        MethodError: If the update or an option is unknown, or if a value is invalid.
    """
    option_types = get_option_types(method)
    options = method.defaults
    if update is not None:
        validate_accepts_update(method, update)
        options |= UPDATES[resolve_name(update, UPDATES, "update")]
    for key, value in {**options, **user_options}.items():
        name = key if key in option_types else resolve_name(key, option_types, "option")
        is_direction_function = name in PHASE_OPTIONS and callable(value)
        parsed_value = value if is_direction_function else option_types[name].parse(name, value)
        if name in options:
            options[name] = parsed_value
    for name in _list_unused_options(options, is_objective=method.is_objective):
        options.pop(name, None)
    return options


def _list_unused_options(options: Mapping[str, Any], *, is_objective: bool) -> list[str]:
    """Return the names of the options that have no effect, given the values of `STRUCTURAL_OPTIONS`."""
    unused_names = []
    if options.get("optimizer") == "adam":
        unused_names.append("momentum")
    if is_objective:
        directions = {options["perturb"], options["descend"]}
        if options["perturb"] == "none":
            unused_names.append("rho")
        if directions <= _DIRECTIONS_WITHOUT_GROUPS:
            unused_names.append("ng")
        if directions <= _DIRECTIONS_WITHOUT_SOLVER:
            unused_names.append("solver")
    return unused_names
