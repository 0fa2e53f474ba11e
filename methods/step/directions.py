"""The built-in directions. Each is a pure function from the group gradients to one gradient."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from paretotta.methods.errors import MethodError
from paretotta.methods.registry.updates import AGGREGATORS, MATCHED_CONTROLS

from .aggregators import aggregate_gradients
from .group_gradients import GroupGradients
from .tensors import to_float64

DirectionFunction = Callable[[GroupGradients], Tensor]


def _match_norm(vector: Tensor, reference: Tensor) -> Tensor:
    """Scale `vector` to the norm of `reference`."""
    vector_float64 = to_float64(vector)
    scaled: Tensor = vector_float64 * (to_float64(reference).norm() / vector_float64.norm().clamp_min(1e-100))
    return scaled.to(vector.dtype).to(vector.device)


def _compute_matched_control(aggregator_name: str, groups: GroupGradients) -> Tensor:
    return _match_norm(groups.mean, aggregate_gradients(aggregator_name, groups))


# "mean" is absent because it needs no group gradients, only one ordinary backward pass.
DIRECTION_FUNCTIONS: dict[str, DirectionFunction] = {
    "pareto": lambda groups: groups.pareto,
    "matched": lambda groups: _match_norm(groups.mean, groups.pareto),
    "rescaled": lambda groups: _match_norm(groups.pareto, groups.mean),
    "random": lambda groups: groups.combine(groups.rng.dirichlet(np.ones(len(groups.rows)))),
    **{name: partial(aggregate_gradients, name) for name in AGGREGATORS},
    **{control: partial(_compute_matched_control, name) for name, control in MATCHED_CONTROLS.items()},
}


def compute_direction(direction: str | DirectionFunction, groups: GroupGradients) -> Tensor:
    """Apply `direction`, a key of `DIRECTION_FUNCTIONS` or a user's function, and validate the result's shape."""
    function = DIRECTION_FUNCTIONS[direction] if isinstance(direction, str) else direction
    vector = function(groups)
    if not isinstance(vector, Tensor) or vector.shape != groups.rows.shape[1:]:
        actual = f"shape {tuple(vector.shape)}" if isinstance(vector, Tensor) else f"a {type(vector).__name__}"
        raise MethodError(
            f"An update must return a tensor of shape ({groups.rows.shape[1]},), like a row of `rows`, got {actual}."
        )
    return vector
