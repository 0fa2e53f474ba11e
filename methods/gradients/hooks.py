"""Backward hooks that collect the per-sample gradients of the normalization layers.

If samples do not interact, the gradient of a layer's output separates by sample, and autograd sums over the batch only
in its last operation. A hook on the output repeats that operation without the sum. The hooks are attached to calls of
the normalization functions, not to modules, so subclasses that override `forward` need no special handling.
"""

import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from paretotta.methods.kernels.cpu.group_norm import FusedGroupNorm, SampleGradientCallback, supports_fused_group_norm
from paretotta.methods.model.fallback_log import FallbackLog
from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.model.precision import HALF_PRECISION_DTYPES
from paretotta.methods.model.tracing import iterate_tensors

from .norm_rules import NORM_FUNCTIONS, GradientRule

logger = logging.getLogger(__name__)


class PerSampleGradientHooks(TorchFunctionMode):
    """Attaches hooks in the forward passes that run inside it. `collect_jacobian` activates them for a backward pass.

    Attributes:
        unsupported_cause: The reason why the hooks cannot compute the Jacobian of these passes, or None.
        has_half_precision_input: Whether a hooked layer had a 16-bit input.
    """

    def __init__(
        self, weights: FlatParameters, fallback_log: FallbackLog, *, batch_size: int, use_fused_group_norm: bool
    ) -> None:
        super().__init__()
        self._weights = weights
        self._fallback_log = fallback_log
        self._batch_size = batch_size
        self._use_fused_group_norm = use_fused_group_norm
        self._sample_indices: Tensor | None = None
        self._operation_names: list[str] = []
        self._jacobian: Tensor | None = None
        self.unsupported_cause: str | None = None
        self.has_half_precision_input = False

    @property
    def checksum(self) -> int:
        """A checksum of the differentiable operations. It changes if the model or objective takes another branch."""
        return zlib.crc32(" ".join(self._operation_names).encode())

    def set_sample_indices(self, sample_indices: Tensor | None) -> None:
        """Set the batch indices of the images in the next forward pass, or None if it covers the whole batch."""
        self._sample_indices = sample_indices

    @contextmanager
    def collect_jacobian(self) -> Iterator[Tensor]:
        """Yield a zero matrix of shape (batch_size, parameter_count), to which backward passes in the context add."""
        self._jacobian = self._weights.source.new_zeros(self._batch_size, len(self._weights.source))
        try:
            yield self._jacobian
        finally:
            self._jacobian = None

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func in NORM_FUNCTIONS and self.unsupported_cause is None and torch.is_grad_enabled():
            result = self._run_norm_function(func, args, kwargs)
        else:
            result = func(*args, **kwargs or {})
        # Only operations through which gradients flow can couple the samples' gradients.
        if any(tensor.requires_grad for tensor in iterate_tensors(args[0] if func is Tensor.__setitem__ else result)):
            self._operation_names.append(getattr(func, "__name__", ""))
        return result

    def _run_norm_function(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs = args[0]
        weight = kwargs["weight"]
        bias = kwargs.get("bias")
        slices = [self._weights.slices_by_id.get(id(weight)), self._weights.slices_by_id.get(id(bias))]
        if not any(slices):
            return func(*args, **kwargs)
        sample_count = self._batch_size if self._sample_indices is None else len(self._sample_indices)
        if len(inputs) != sample_count:
            self.unsupported_cause = (
                f"the first axis of a {func.__name__} input has size {len(inputs)}, expected {sample_count} samples"
            )
            return func(*args, **kwargs)
        self.has_half_precision_input |= inputs.dtype in HALF_PRECISION_DTYPES
        accumulate = partial(self._accumulate_gradients, slices, self._sample_indices)
        if func is F.group_norm and self._use_fused_group_norm:
            if supports_fused_group_norm(inputs, weight, bias):
                return FusedGroupNorm.apply(inputs, weight, bias, args[1], kwargs["eps"], accumulate)
            message = "Fused GroupNorm is not used for a layer, because it needs channels-last float32 CPU tensors."
            self._fallback_log.log_once(logger, logging.INFO, "fused-group-norm", message)
        outputs, rule = NORM_FUNCTIONS[func](*args, **kwargs)
        if rule is None:
            self.unsupported_cause = "BatchNorm uses batch statistics, which couple the samples"
        else:
            outputs.register_hook(partial(self._apply_rule, rule, accumulate))
        return outputs

    def _apply_rule(self, rule: GradientRule, accumulate: SampleGradientCallback, grad_output: Tensor | None) -> None:
        if self._jacobian is not None and grad_output is not None:
            gradients = rule(grad_output)
            accumulate(gradients.weight, gradients.bias)

    def _accumulate_gradients(
        self, slices: list[slice | None], sample_indices: Tensor | None, grad_weight: Tensor, grad_bias: Tensor
    ) -> None:
        if self._jacobian is None:
            return
        for columns, gradients in zip(slices, (grad_weight, grad_bias), strict=True):
            if columns is None:
                continue
            if sample_indices is None:
                self._jacobian[:, columns].add_(gradients)
            else:
                self._jacobian[:, columns].index_add_(0, sample_indices, gradients.to(self._jacobian))
