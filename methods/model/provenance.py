"""The description of how an adapter has run, which each trial records."""

from typing import Any

from torch import nn

from .runner import ModelRunner


def get_provenance(runner: ModelRunner) -> dict[str, Any]:
    """Return the value of `Adapter.provenance`."""
    parameters = _get_adapted_parameters(runner)
    return {
        "gradient_path": runner.fast_paths.gradient_path,
        "memory_layout": runner.fast_paths.memory_layout,
        "adapted_tensors": len(parameters),
        "adapted_parameters": sum(parameter.numel() for parameter in parameters),
    }


def _get_adapted_parameters(runner: ModelRunner) -> list[nn.Parameter]:
    """Return the selected parameters that have been used, or the mutated ones if the method selects none."""
    selected_parameters = runner.private_model.selection.parameters
    if selected_parameters:
        idle_names = runner.inspection.idle_names
        return [parameter for name, parameter in selected_parameters.items() if name not in idle_names]
    tracker = runner.private_model.mutation_tracker
    members = (getattr(*tracker.resolve_key(key), None) for key in tracker.get_mutations())
    return [member for member in members if isinstance(member, nn.Parameter)]
