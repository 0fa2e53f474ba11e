"""The per-sample Jacobian from one backward pass, and the checks that it is valid.

The checks multiply each sample's loss by a power of two. That changes no rounding in any floating-point format,
including TF32, so if samples do not interact, each sample's gradient is scaled by exactly its factor. One loss is
multiplied by NaN, which propagates through any coupling between samples, however weak.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.step.tensors import to_tensor_like

from .loss_graph import LossGraph

# Kernels with a varying summation order differ slightly. The factors differ up to 128-fold, so coupling exceeds this.
RELATIVE_TOLERANCE = 1e-2


class OnePassJacobian:
    """Runs one backward pass on the sum of the kept samples' losses, and collects the per-sample gradients.

    Args:
        graph: The losses, whose forward passes ran inside `graph.hooks`.
        keep: The mask of the kept samples, of shape (batch_size,).
        weights: The parameters to differentiate by.
        retain_graph: Whether to keep the autograd graph, which `is_model_separable` needs.

    Attributes:
        matrix: The Jacobian, of shape (batch_size, parameter_count). The rows of dropped samples are zero.
    """

    def __init__(
        self, graph: LossGraph, keep: NDArray[np.bool_], weights: FlatParameters, *, retain_graph: bool
    ) -> None:
        assert graph.hooks
        self._graph = graph
        self._hooks = graph.hooks
        self._keep = keep
        self._weights = weights
        for loss_scale in weights.loss_scales:
            self._loss_scale = loss_scale
            is_last_scale = loss_scale == weights.loss_scales[-1]
            self.matrix, self._total_gradient = self._run_backward(
                keep.astype(np.float64), retain_graph=retain_graph or not is_last_scale
            )
            if is_last_scale or self.matrix.isfinite().all():
                break
            weights.log_loss_scale_overflow(loss_scale)

    def is_complete(self) -> Tensor:
        """Return whether the rows sum to autograd's gradient, as a boolean tensor on the device.

        They do not if a parameter is also used outside a normalization function.
        """
        error = (self.matrix.sum(0) - self._total_gradient).abs().max()
        tolerance = 2e-2 if self._hooks.has_half_precision_input else 1e-4
        return error <= tolerance * self.matrix.abs().sum(0).max() + torch.finfo(error.dtype).tiny / tolerance

    def is_model_separable(self, *, uses_float16: bool) -> bool:
        """Return whether no gradient flows between samples inside the model. This costs another backward pass."""
        underflow_threshold = 1e-3 * float(self.matrix.abs().max()) if uses_float16 else 1e-30
        for factors in _create_test_factors(self._keep):
            scaled_matrix, _ = self._run_backward(factors, retain_graph=True)
            if not _is_row_scaled(
                scaled_matrix, self.matrix, to_tensor_like(factors, self.matrix), underflow_threshold
            ):
                return False
        return True

    def _run_backward(self, factors: NDArray[np.float64], *, retain_graph: bool) -> tuple[Tensor, Tensor]:
        """Return the Jacobian of the losses times `factors`, and autograd's gradient of their sum."""
        losses = self._graph.losses
        loss = losses @ to_tensor_like(self._loss_scale * factors, losses)
        with self._hooks.collect_jacobian() as jacobian:
            total_gradient = self._weights.run_backward(
                loss, retain_graph=retain_graph, is_total_loss=self._graph.batch_loss is None
            )
        if self._loss_scale == 1:
            return jacobian, total_gradient
        return jacobian / self._loss_scale, total_gradient / self._loss_scale


def is_objective_separable(graph: LossGraph, keep: NDArray[np.bool_]) -> bool:
    """Return whether each loss depends only on its sample's logits. This is cheap, since it stops at the logits."""
    inputs = [loss_input for loss_input in graph.inputs if loss_input.tensor.requires_grad]
    if not inputs or not graph.losses.requires_grad:
        return False
    tensors = [loss_input.tensor for loss_input in inputs]

    def compute_gradients(factors: Tensor) -> tuple[Tensor | None, ...]:
        return torch.autograd.grad(graph.losses @ factors, tensors, retain_graph=True, allow_unused=True)

    unscaled_gradients = compute_gradients(to_tensor_like(keep.astype(np.float64), graph.losses))
    for test_factors in _create_test_factors(keep):
        factors = to_tensor_like(test_factors, graph.losses)
        scaled_gradients = compute_gradients(factors)
        for (tensor, sample_indices), unscaled, scaled in zip(
            inputs, unscaled_gradients, scaled_gradients, strict=True
        ):
            if unscaled is None or scaled is None or not unscaled.numel():
                continue
            row_factors = factors if sample_indices is None else factors[sample_indices]
            underflow_threshold = torch.finfo(tensor.dtype).tiny / RELATIVE_TOLERANCE
            if len(tensor) != len(row_factors) or not _is_row_scaled(
                scaled, unscaled, row_factors, underflow_threshold
            ):
                return False
    return True


@lru_cache(64)
def _get_powers_of_two(count: int) -> NDArray[np.float64]:
    values = np.concatenate([2.0 ** -np.arange(8), -(2.0 ** -np.arange(8))])
    rng = np.random.default_rng(0)
    return np.concatenate([rng.permutation(values) for _ in range(0, count, len(values))])[:count]


def _create_test_factors(keep: NDArray[np.bool_]) -> list[NDArray[np.float64]]:
    """Create the vectors of loss factors to test with. Dropped samples get the factor 0."""
    sample_indices = np.flatnonzero(keep)
    finite_factors = np.zeros(len(keep))
    finite_factors[sample_indices] = _get_powers_of_two(len(sample_indices))
    factors_with_nan = finite_factors.copy()
    factors_with_nan[sample_indices[len(sample_indices) // 2]] = np.nan
    # The NaN excludes its sample from the comparison, so two samples need both tests.
    return [factors_with_nan] if len(sample_indices) > 2 else [finite_factors, factors_with_nan]


def _is_row_scaled(scaled: Tensor, unscaled: Tensor, factors: Tensor, underflow_threshold: float) -> bool:
    """Return whether each row of `scaled` is that of `unscaled` times its factor, up to rounding and underflow."""
    unscaled = unscaled.flatten(1)
    expected = factors[:, None] * unscaled
    errors = (scaled.flatten(1) - expected).abs().amax(1)
    # A dropped sample has the factor 0, and must have no gradient in either pass.
    errors = errors + torch.where(factors == 0, unscaled.abs().amax(1), 0)
    return bool(((errors <= RELATIVE_TOLERANCE * expected.abs().amax(1) + underflow_threshold) | factors.isnan()).all())
