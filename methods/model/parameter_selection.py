"""Resolution of the `parameters` option to the parameters that adapt."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase

from torch import nn

from paretotta.methods.errors import MethodError

from .layers import ModelWrapper, get_norm_parameters

# It takes a normalization layer's name and the model, and returns whether that layer adapts.
LayerFilter = Callable[[str, nn.Module], bool]
# The prefixes that `torch.compile` and `DataParallel` add to parameter names.
_WRAPPER_PREFIX_PATTERN = re.compile(r"_orig_mod\.|^module\.")


@dataclass(frozen=True, kw_only=True)
class ParameterSelection:
    """The parameters that adapt.

    Attributes:
        parameters: The selected parameters by name, in the order of `named_parameters()`.
        names_by_pattern: The names that each comma-separated pattern of the option selected.
    """

    parameters: dict[str, nn.Parameter] = field(default_factory=dict)
    names_by_pattern: dict[str, list[str]] = field(default_factory=dict)


def select_parameters(model: nn.Module, patterns: str, layer_filter: LayerFilter | None = None) -> ParameterSelection:
    """Select the parameters of `model` that match `patterns`.

    Args:
        model: The model to select from.
        patterns: A comma-separated list of "norm", "all" and glob patterns.
        layer_filter: Restricts the layers that "norm" selects.

    Raises:
        MethodError: If a pattern selects no parameter.
    """
    matches = {}
    for pattern in patterns.split(","):
        if pattern == "norm":
            matches[pattern] = _select_norm_parameters(model, layer_filter)
        else:
            matches[pattern] = _select_matching_parameters(model, "*" if pattern == "all" else pattern)
    selected_ids = {id(parameter) for match in matches.values() for parameter in match}
    parameters = {name: parameter for name, parameter in model.named_parameters() if id(parameter) in selected_ids}
    names_by_id = {id(parameter): name for name, parameter in parameters.items()}
    names_by_pattern = {
        pattern: [names_by_id[id(parameter)] for parameter in match] for pattern, match in matches.items()
    }
    return ParameterSelection(parameters=parameters, names_by_pattern=names_by_pattern)


def _select_norm_parameters(model: nn.Module, layer_filter: LayerFilter | None) -> list[nn.Parameter]:
    selected = []
    for layer_name, parameters in get_norm_parameters(model).items():
        if layer_filter is None or layer_filter(layer_name, model):
            selected.extend(parameters)
    if not selected:
        raise MethodError(
            "The model has no BatchNorm, GroupNorm or LayerNorm layer, nor an RMSNorm or InstanceNorm, with a scale or "
            "shift that this method adapts. Use a model that has one (affine=True), or choose others with `parameters`."
        )
    return selected


def _select_matching_parameters(model: nn.Module, pattern: str) -> list[nn.Parameter]:
    while isinstance(model, ModelWrapper):
        model = model.model
    candidates = {
        name: parameter
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if parameter.is_floating_point()
    }
    candidates |= {_WRAPPER_PREFIX_PATTERN.sub("", name): parameter for name, parameter in candidates.items()}
    # A pattern that matches a layer's name selects all parameters of that layer.
    selected = [
        parameter
        for name, parameter in candidates.items()
        if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
    ]
    if not selected:
        examples = get_close_matches(pattern, candidates, 3, cutoff=0.3) or list(candidates)[:3]
        hint = f"It has names such as {', '.join(examples)}." if examples else "It has none."
        raise MethodError(f"parameters: {pattern!r} matches none of the model's parameters. {hint}")
    return selected
