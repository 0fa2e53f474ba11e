"""Conflict statistics of a step, computed from gradients that the step already has."""

import torch
from torch import Tensor

from paretotta.methods.registry.updates import CONFLICT_COSINE

from .group_gradients import GroupGradients
from .solver import compute_duality_gap
from .tensors import to_float64

Diagnostics = dict[str, float | Tensor]


def compute_cosines(rows: Tensor, direction: Tensor) -> Tensor:
    """Compute the cosine of each row with `direction`, or 0 where either vector is zero.

    The computation uses float64, because the gradients of confident samples underflow in float32.
    """
    rows = to_float64(rows)
    direction = to_float64(direction)
    return torch.nan_to_num(rows @ direction / rows.norm(dim=1) / direction.norm(), 0, 0, 0)


def compute_diagnostics(
    groups: GroupGradients, jacobian: Tensor | None, direction: Tensor, *, uses_solver: bool
) -> Diagnostics:
    """Compute the norm ratio, the conflict rates and the solver's duality gap.

    Args:
        groups: The group gradients from which `direction` was computed.
        jacobian: The per-sample gradients of shape (batch_size, parameter_count), if the one-pass path computed them.
        direction: The update direction, of shape (parameter_count,).
        uses_solver: Whether `direction` depends on the solution of Eq. 7.
    """
    diagnostics: Diagnostics = {"norm_ratio": to_float64(direction).norm() / to_float64(groups.mean).norm()}
    jacobian_float64 = None if jacobian is None else to_float64(jacobian)
    for name, vector in (("mean", groups.mean), ("update", direction)):
        group_conflicts = compute_cosines(groups.rows_float64, vector) < CONFLICT_COSINE
        diagnostics[f"group_conflict_{name}"] = group_conflicts.double().mean()
        if jacobian_float64 is not None:
            conflict_count = (compute_cosines(jacobian_float64, vector) < CONFLICT_COSINE).sum()
            diagnostics[f"sample_conflict_{name}"] = conflict_count / int(groups.sizes.sum())
    if uses_solver:
        diagnostics["solver_gap"] = compute_duality_gap(groups.gram, groups.pareto_weights)
    return diagnostics
