"""Group gradients for any model and objective: a backward pass for each group, or one vectorized pass for all."""

import logging

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paretotta.methods.errors import format_exception
from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.model.runner import ModelRunner
from paretotta.methods.step.tensors import to_tensor_like

from .loss_graph import LossGraph

logger = logging.getLogger(__name__)

# This exceeds TF32's rounding error, because cuDNN may select other kernels for the vectorized pass.
BATCHED_RELATIVE_TOLERANCE = 1e-2
# Batches up to the size of 32 RGB images of 32×32 pixels are bound by kernel launches on a GPU.
MAX_BATCHED_ELEMENT_COUNT = 32 * 3 * 32 * 32


def is_launch_bound(device: torch.device) -> bool:
    """Return whether `device` runs small kernels faster than Python launches them, so that fewer launches help."""
    return device.type == "cuda"


class GeneralPath:
    """Computes gradients of weighted sums of the losses with ordinary backward passes."""

    def __init__(self, runner: ModelRunner, weights: FlatParameters) -> None:
        self._runner = runner
        self._weights = weights

    def compute_rows(self, graph: LossGraph, cotangents: NDArray[np.float64]) -> Tensor:
        """Compute `cotangents @ Jacobian`, where `cotangents` has shape (row_count, batch_size)."""
        rows = self._try_batched_backward(graph, cotangents) if self._should_batch(graph, len(cotangents)) else None
        return self.compute_rows_sequentially(graph, cotangents, retain_graph=False) if rows is None else rows

    def compute_rows_sequentially(
        self, graph: LossGraph, cotangents: NDArray[np.float64], *, retain_graph: bool
    ) -> Tensor:
        """Compute `cotangents @ Jacobian` with one backward pass for each row."""
        rows = []
        for index, cotangent in enumerate(to_tensor_like(cotangents, graph.losses)):
            is_last_row = index == len(cotangents) - 1
            row = self._weights.compute_gradient(
                graph.losses @ cotangent,
                retain_graph=retain_graph or not is_last_row,
                is_total_loss=graph.batch_loss is None,
            )
            rows.append(row)
        return torch.stack(rows)

    def _should_batch(self, graph: LossGraph, row_count: int) -> bool:
        fast_paths = self._runner.fast_paths
        if row_count <= 1 or not fast_paths.is_enabled or fast_paths.is_batched_backward_valid is False:
            return False
        cause = self._find_batching_restriction(graph)
        if cause is not None:
            message = "The batched backward pass is not used, because %s."
            self._runner.fallback_log.log_once(logger, logging.INFO, "batched-backward-rule", message, cause)
        return cause is None

    def _find_batching_restriction(self, graph: LossGraph) -> str | None:
        runner = self._runner
        if not is_launch_bound(runner.private_model.device):
            return "the device is not bound by kernel launches"
        if graph.image_element_count > MAX_BATCHED_ELEMENT_COUNT:
            return f"the batch has {graph.image_element_count} elements, more than {MAX_BATCHED_ELEMENT_COUNT}"
        if runner.inspection.has_hidden_graph:
            return "the model uses reentrant checkpointing"
        if runner.inspection.idle_names:
            return "the model does not use all adapted parameters"
        if runner.uses_float16:
            return "float16 needs loss scaling"
        return None

    def _try_batched_backward(self, graph: LossGraph, cotangents: NDArray[np.float64]) -> Tensor | None:
        """Run one vectorized backward pass, or return None if it raises. The first is checked against separate ones."""
        fast_paths = self._runner.fast_paths
        cotangent_tensor = to_tensor_like(cotangents, graph.losses)
        try:
            rows = self._weights.run_batched_backward(graph.losses, cotangent_tensor)
        except RuntimeError as error:  # An operation has no batching rule, a layer did not run, or memory ran out.
            self._disable_batching(f"it raised {format_exception(error)}")
            return None
        if fast_paths.is_batched_backward_valid:
            self._runner.counter.add_backward_passes(len(rows))
            return rows
        expected = self.compute_rows_sequentially(graph, cotangents, retain_graph=False)
        if expected.isfinite().all():
            error_norm = (rows - expected).norm()
            if error_norm <= BATCHED_RELATIVE_TOLERANCE * expected.norm():
                fast_paths.record_batched_backward_check(True)
            else:
                relative_error = float(error_norm / expected.norm())
                self._disable_batching(
                    f"its relative error is {relative_error:.2g}, expected at most {BATCHED_RELATIVE_TOLERANCE}"
                )
        return expected

    def _disable_batching(self, cause: str) -> None:
        self._runner.fast_paths.record_batched_backward_check(False)
        message = "The batched backward pass is disabled, because %s"
        self._runner.fallback_log.log_once(logger, logging.WARNING, "batched-backward", message, cause)
