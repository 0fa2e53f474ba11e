"""The gradients of a batch's groups, which are the input of every update direction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .solver import SOLVERS
from .tensors import to_float64, to_tensor_like


@dataclass(frozen=True, kw_only=True)
class GroupGradients:
    """The gradients of the groups of one batch, with respect to the adapted parameters.

    An update is a function that maps this object to one direction of shape (parameter_count,). Pass it to `adapt` as
    `descend` or `perturb`. The properties are computed on first access and cached.

    Attributes:
        rows: The gradient of each group's mean loss, of shape (group_count, parameter_count).
        sizes: The number of samples in each group, of shape (group_count,).
        solver: The name of the solver for `pareto_weights`, "exact" or "frank-wolfe".
        rng: A NumPy generator that is seeded for this batch and step.

    Examples:
        >>> def median(groups: GroupGradients) -> Tensor:
        ...     return groups.rows.median(0).values
    """

    rows: Tensor
    sizes: NDArray[np.int64]
    solver: str
    rng: np.random.Generator

    def combine(self, weights: NDArray[np.float64]) -> Tensor:
        """Compute the weighted sum of `rows`. It is accumulated in float64, because the terms may nearly cancel.

        Args:
            weights: The weight of each group, as a NumPy array of shape (group_count,).

        Returns:
            The sum, of shape (parameter_count,), with the dtype and device of `rows`.
        """
        weighted_sum = to_tensor_like(weights, self.rows_float64) @ self.rows_float64
        return weighted_sum.to(self.rows.dtype).to(self.rows.device)

    @cached_property
    def rows_float64(self) -> Tensor:
        """`rows` in float64. They are on the CPU if the device has no float64."""
        return to_float64(self.rows)

    @cached_property
    def gram(self) -> NDArray[np.float64]:
        """The dot products of all pairs of `rows`, as a NumPy array of shape (group_count, group_count)."""
        return (self.rows_float64 @ self.rows_float64.T).cpu().numpy()

    @cached_property
    def mean(self) -> Tensor:
        """The gradient of the mean loss of the kept samples (Eq. 2), of shape (parameter_count,)."""
        return self.combine(self.sizes / self.sizes.sum())

    @cached_property
    def pareto_weights(self) -> NDArray[np.float64]:
        """The simplex weights of the minimum-norm combination of `rows` (Eq. 7), of shape (group_count,).

        They are NaN if `gram` is not finite. The NaN propagates to the parameters, so the next logits show that the run
        has diverged.
        """
        if not np.isfinite(self.gram).all():
            return np.full(len(self.gram), np.nan)
        return SOLVERS[self.solver](self.gram)

    @cached_property
    def pareto(self) -> Tensor:
        """The Pareto direction (Eq. 8), of shape (parameter_count,).

        At a Pareto-critical point it is exactly zero, so that a later normalization cannot amplify rounding errors.
        """
        weights = self.pareto_weights
        is_critical = weights @ self.gram @ weights <= (1e-7 * weights @ np.sqrt(self.gram.diagonal())) ** 2
        return torch.zeros_like(self.rows[0]) if is_critical else self.combine(weights)
