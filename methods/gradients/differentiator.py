"""Selection of the cheapest exact path to a batch's gradients that is valid for the model and the objective."""

import logging
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.model.layers import get_norm_parameters
from paretotta.methods.model.runner import ModelRunner
from paretotta.methods.step.tensors import to_tensor_like

from .general_path import GeneralPath
from .hooks import PerSampleGradientHooks
from .loss_graph import LossGraph
from .one_pass import OnePassJacobian, is_objective_separable

logger = logging.getLogger(__name__)

INCOMPLETE_JACOBIAN_CAUSE = "the per-sample gradients do not sum to autograd's gradient"


class GroupRows(NamedTuple):
    """The gradients of the groups' mean losses.

    Attributes:
        rows: The gradients, of shape (group_count, parameter_count).
        jacobian: The per-sample gradients of shape (batch_size, parameter_count), or None on the general path. If the
            one-pass path failed its completeness check, both tensors are NaN and the autograd graph is already freed.
    """

    rows: Tensor
    jacobian: Tensor | None


class Differentiator:
    """Computes the gradients of a `LossGraph` with respect to the flat parameter vector."""

    def __init__(self, runner: ModelRunner, weights: FlatParameters) -> None:
        self._runner = runner
        self._weights = weights
        self._general_path = GeneralPath(runner, weights)
        norm_parameters = get_norm_parameters(runner.private_model.module)
        norm_parameter_ids = {id(parameter) for parameters in norm_parameters.values() for parameter in parameters}
        self._adapts_only_norm_layers = weights.slices_by_id.keys() <= norm_parameter_ids

    def create_hooks(self, batch_size: int, *, preserve_rounding: bool) -> PerSampleGradientHooks | None:
        """Create the hooks for the one-pass path, or return None if that path does not apply.

        Args:
            batch_size: The number of samples in the batch.
            preserve_rounding: Whether the step must be bitwise identical to one without hooks.
        """
        fast_paths = self._runner.fast_paths
        if not (fast_paths.is_enabled and fast_paths.is_one_pass_enabled):
            return None
        if not self._adapts_only_norm_layers:
            self._log_general_path("parameters outside normalization layers adapt", logging.INFO)
            return None
        if self._runner.inspection.has_hidden_graph:
            self._log_general_path("the model uses reentrant checkpointing", logging.INFO)
            return None
        return PerSampleGradientHooks(
            self._weights, self._runner.fallback_log, batch_size=batch_size, use_fused_group_norm=not preserve_rounding
        )

    def compute_mean_gradient(self, graph: LossGraph, keep: NDArray[np.bool_]) -> Tensor:
        """Compute the gradient of the mean loss of the samples in `keep`, plus that of the batch loss."""
        if keep.all():
            loss = graph.losses.mean()
        else:
            loss = graph.losses @ to_tensor_like(keep / max(1, int(keep.sum())), graph.losses)
        return self._weights.compute_gradient(loss if graph.batch_loss is None else loss + graph.batch_loss)

    def compute_batch_loss_gradient(self, graph: LossGraph) -> Tensor | None:
        """Compute the gradient of the batch loss, if there is one, and retain the graph."""
        if graph.batch_loss is None:
            return None
        # The zero term keeps a layer that only the per-sample losses reach from being reported as detached.
        return self._weights.compute_gradient(graph.batch_loss + 0 * graph.losses.sum(), retain_graph=True)

    def compute_group_rows(self, graph: LossGraph, membership: NDArray[np.bool_]) -> GroupRows:
        """Compute the gradient of each group's mean loss. `membership` has shape (group_count, batch_size)."""
        self._runner.fast_paths.record_group_gradients()
        averaging_matrix = membership / membership.sum(1, keepdims=True)
        jacobian = self._try_one_pass(graph, keep=averaging_matrix.sum(0) > 0)
        if jacobian is None:
            return GroupRows(rows=self._general_path.compute_rows(graph, averaging_matrix), jacobian=None)
        return GroupRows(rows=to_tensor_like(averaging_matrix, jacobian) @ jacobian, jacobian=jacobian)

    def compute_diagnostic_jacobian(self, graph: LossGraph, keep: NDArray[np.bool_]) -> Tensor:
        """Compute the per-sample Jacobian without changing the graph, the gradient path or the pass counts."""
        with self._runner.counter.discard_counts():
            if graph.hooks and keep.sum() > 1:
                cause = graph.hooks.unsupported_cause
                if cause is None:
                    jacobian = OnePassJacobian(graph, keep, self._weights, retain_graph=True)
                    cause = self._find_jacobian_defect(jacobian)
                    if cause is None:
                        return jacobian.matrix
                message = "Recording cosines takes a backward pass for each sample, because %s."
                self._runner.fallback_log.log_once(logger, logging.INFO, "diagnostic-jacobian", message, cause)
            return self._general_path.compute_rows_sequentially(graph, np.diag(keep * 1.0), retain_graph=True)

    def _try_one_pass(self, graph: LossGraph, keep: NDArray[np.bool_]) -> Tensor | None:
        """Return the Jacobian, or return None and leave the graph intact for the general path."""
        fast_paths = self._runner.fast_paths
        hooks = graph.hooks
        if hooks is None or keep.sum() < 2:
            return None
        if hooks.unsupported_cause is not None:
            self._disable_one_pass(graph, hooks.unsupported_cause, logging.INFO)
            return None

        checksum = hooks.checksum
        is_verified = checksum in fast_paths.verified_checksums
        with fast_paths.wrap_fast_path_errors():
            is_separable = (is_verified and graph.has_per_sample_losses) or is_objective_separable(graph, keep)
        if not is_separable:
            self._disable_one_pass(graph, "a sample's loss does not depend on its logits alone", logging.WARNING)
            return None

        jacobian = OnePassJacobian(graph, keep, self._weights, retain_graph=not is_verified)
        if is_verified:
            # NaN signals a failed check to the caller, which avoids a separate device synchronization.
            return jacobian.matrix.add_(torch.where(jacobian.is_complete(), 0, torch.nan))
        defect = self._find_jacobian_defect(jacobian)
        if defect is not None:
            policy = self._runner.private_model.batch_norm_policy
            is_expected = policy is not None and policy.has_differentiable_statistics and bool(policy.layers)
            self._disable_one_pass(graph, defect, logging.INFO if is_expected else logging.WARNING)
            return None
        fast_paths.record_verified_checksum(checksum)
        return jacobian.matrix

    def _find_jacobian_defect(self, jacobian: OnePassJacobian) -> str | None:
        if not jacobian.is_complete():
            return INCOMPLETE_JACOBIAN_CAUSE
        if not jacobian.is_model_separable(uses_float16=self._runner.uses_float16):
            return "gradients flow between samples inside the model"
        return None

    def _disable_one_pass(self, graph: LossGraph, cause: str, log_level: int) -> None:
        # A diverged run fails every check, which says nothing about the validity of the path.
        if graph.losses.isfinite().all():
            self._runner.fast_paths.disable_one_pass()
            self._log_general_path(cause, log_level)

    def _log_general_path(self, cause: str, log_level: int) -> None:
        message = "One-pass gradients are disabled, because %s. The general path is used instead."
        self._runner.fallback_log.log_once(logger, log_level, "one-pass", message, cause)
