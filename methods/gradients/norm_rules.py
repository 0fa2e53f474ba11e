"""For each normalization function, a forward pass that also returns the rule for its per-sample parameter gradients.

The functions accept the arguments that `torch.nn.functional` passes to a `TorchFunctionMode`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from paretotta.methods.step.tensors import to_float32_or_wider

from .reductions import SampleGradients, reduce_over_axis, reduce_over_pixels

# It maps the gradient of a layer's output to the per-sample gradients of the layer's weight and bias.
GradientRule = Callable[[Tensor], SampleGradients]


class NormResult(NamedTuple):
    """A normalization's output and its gradient rule. The rule is None if the call couples the samples."""

    outputs: Tensor
    rule: GradientRule | None


def _compute_from_statistics(inputs: Tensor, mean: Tensor, inverse_std: Tensor, grad_output: Tensor) -> SampleGradients:
    """Compute the gradients from statistics of each channel or channel group, with an optional batch axis."""
    product_sums, grad_bias = reduce_over_pixels(grad_output, inputs)
    channels_per_group = inputs.shape[1] // mean.shape[-1]
    mean = mean.repeat_interleave(channels_per_group, -1)
    inverse_std = inverse_std.repeat_interleave(channels_per_group, -1)
    return SampleGradients(weight=(product_sums - mean * grad_bias) * inverse_std, bias=grad_bias)


def _compute_per_channel(normalize: Callable[[], Tensor], grad_output: Tensor) -> SampleGradients:
    """Compute the gradients of per-channel parameters. `normalize` recomputes the normalized input."""
    return reduce_over_pixels(grad_output, normalize())


def _compute_per_element(normalize: Callable[[], Tensor], shape: Sequence[int], grad_output: Tensor) -> SampleGradients:
    """Compute the gradients of parameters that span the trailing axes `shape`."""
    flat_shape = (len(grad_output), -1, torch.Size(shape).numel())
    return reduce_over_axis(grad_output.reshape(flat_shape), normalize().reshape(flat_shape), 1)


def _run_group_norm(inputs: Tensor, num_groups: int, weight: Any, bias: Any, eps: float) -> NormResult:
    saved_inputs = inputs.detach()
    if weight is not None and inputs.dtype == weight.dtype and inputs.is_contiguous():
        batch_size, channels = inputs.shape[:2]
        outputs, mean, inverse_std = torch.native_group_norm(
            inputs, weight, bias, batch_size, channels, inputs[0, 0].numel(), num_groups, eps
        )
        rule = partial(_compute_from_statistics, saved_inputs, mean.detach(), inverse_std.detach())
    else:
        outputs = F.group_norm(inputs, num_groups, weight, bias, eps)
        rule = partial(
            _compute_per_channel, lambda: F.group_norm(to_float32_or_wider(saved_inputs), num_groups, eps=eps)
        )
    return NormResult(outputs=outputs, rule=rule)


def _run_layer_norm(inputs: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> NormResult:
    saved_inputs = inputs.detach()
    if weight is not None and inputs.dtype == weight.dtype:
        outputs, mean, inverse_std = torch.native_layer_norm(inputs, shape, weight, bias, eps)
        mean = mean.detach()
        inverse_std = inverse_std.detach()
        rule = partial(_compute_per_element, lambda: (saved_inputs - mean).mul_(inverse_std), shape)
    else:
        outputs = F.layer_norm(inputs, shape, weight, bias, eps)
        rule = partial(
            _compute_per_element, lambda: F.layer_norm(to_float32_or_wider(saved_inputs), shape, eps=eps), shape
        )
    return NormResult(outputs=outputs, rule=rule)


def _run_rms_norm(inputs: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> NormResult:
    normalize = partial(F.rms_norm, inputs.detach(), list(shape), eps=eps)
    outputs = F.rms_norm(inputs, list(shape), weight, eps)
    return NormResult(outputs=outputs, rule=partial(_compute_per_element, normalize, shape))


def _run_batch_norm(inputs: Tensor, mean: Any, variance: Any, **kwargs: Any) -> NormResult:
    outputs = F.batch_norm(inputs, mean, variance, **kwargs)
    if kwargs["training"]:
        return NormResult(outputs=outputs, rule=None)
    inverse_std = (variance + kwargs["eps"]).rsqrt()
    return NormResult(outputs=outputs, rule=partial(_compute_from_statistics, inputs.detach(), mean, inverse_std))


def _run_instance_norm(inputs: Tensor, **kwargs: Any) -> NormResult:
    saved_inputs = inputs.detach()
    eps = kwargs["eps"]
    # The output is a view, and a hook on a view is lost when an in-place activation overwrites it.
    outputs = F.instance_norm(inputs, **kwargs).clone()
    if kwargs["use_input_stats"]:
        rule = partial(_compute_per_channel, lambda: F.instance_norm(to_float32_or_wider(saved_inputs), eps=eps))
    else:
        inverse_std = (kwargs["running_var"] + eps).rsqrt()
        rule = partial(_compute_from_statistics, saved_inputs, kwargs["running_mean"], inverse_std)
    return NormResult(outputs=outputs, rule=rule)


NORM_FUNCTIONS: dict[Any, Callable[..., NormResult]] = {
    F.group_norm: _run_group_norm,
    F.layer_norm: _run_layer_norm,
    F.rms_norm: _run_rms_norm,
    F.batch_norm: _run_batch_norm,
    F.instance_norm: _run_instance_norm,
}
