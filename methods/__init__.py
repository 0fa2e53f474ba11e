"""Test-time adaptation of a torch module, batch by batch. This package does not depend on studies, Ray or MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .adapter import Adapter
    from .factory import adapt
    from .objective import Objective
    from .registry.options import option
    from .step.group_gradients import GroupGradients
    from .step.losses import entropy
    from .step.solver import min_norm_weights

__all__ = ["Adapter", "GroupGradients", "Objective", "adapt", "entropy", "min_norm_weights", "option"]
_MODULES_BY_EXPORT = {
    "Adapter": "adapter",
    "GroupGradients": "step.group_gradients",
    "Objective": "objective",
    "adapt": "factory",
    "entropy": "step.losses",
    "min_norm_weights": "step.solver",
    "option": "registry.options",
}


def __getattr__(name: str) -> Any:
    # Exports are imported lazily, so that reading the catalog for `--help` or a report does not import torch.
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES_BY_EXPORT[name]}", __name__), name)
