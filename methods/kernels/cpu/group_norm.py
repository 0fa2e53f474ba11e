"""A channels-last GroupNorm whose backward pass also reports the per-sample gradients of its weight and bias.

Torch's kernel computes those gradients and discards them, so the one-pass path would otherwise compute them twice.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .differentiation import reject_double_backward

# It receives the per-sample gradients of the weight and of the bias, each of shape (batch_size, channels).
SampleGradientCallback = Callable[[Tensor, Tensor], None]


def supports_fused_group_norm(inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> bool:
    is_channels_last = inputs.ndim == 4 and inputs.is_contiguous(memory_format=torch.channels_last)
    is_float32 = all(tensor is not None and tensor.dtype == torch.float32 for tensor in (inputs, weight, bias))
    return is_channels_last and inputs.is_cpu and is_float32


def _view_as_rows(images: Tensor) -> Tensor:
    """View `images` as (batch_size, height, width × channels), since torch vectorizes along the last axis."""
    return images.permute(0, 2, 3, 1).flatten(2)


def _sum_over_pixels(rows: Tensor, width: int, group_count: int) -> Tensor:
    """Reduce a tensor in the layout of `_view_as_rows` to shape (batch_size, group_count, channels_per_group)."""
    return rows.sum(1).view(len(rows), width, -1).sum(1).view(len(rows), group_count, -1)


def _expand_along_rows(values: Tensor, width: int) -> Tensor:
    """Expand (n, batch_size, group_count, channels_per_group) to n tensors that broadcast with `_view_as_rows`."""
    return values.flatten(2)[:, :, None].expand(-1, -1, width, -1).reshape(*values.shape[:2], 1, -1)


class FusedGroupNorm(torch.autograd.Function):
    """`F.group_norm` with a callback that each backward pass calls with the per-sample parameter gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        group_count: int,
        eps: float,
        callback: SampleGradientCallback,
    ) -> Tensor:
        batch_size, channels, height, width = inputs.shape
        outputs, mean, inverse_std = torch.native_group_norm(
            inputs, weight, bias, batch_size, channels, height * width, group_count, eps
        )
        # These must be exactly the tensors that torch's kernel saves, because gradient checkpointing recomputes them
        # with that kernel.
        ctx.save_for_backward(inputs, weight, mean, inverse_std)
        ctx.callback = callback
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        reject_double_backward("fused GroupNorm")
        inputs, weight, mean, inverse_std = ctx.saved_tensors
        group_count = mean.shape[1]
        width = inputs.shape[3]
        mean = mean[..., None]
        inverse_std = inverse_std[..., None]
        grad_input = torch.empty_like(inputs)
        input_rows = _view_as_rows(inputs)
        grad_output_rows = _view_as_rows(grad_output.contiguous(memory_format=torch.channels_last))
        grad_input_rows = _view_as_rows(grad_input)

        # `grad_input` serves as scratch memory for the products. The sums have shape (batch_size, group_count,
        # channels_per_group).
        product_sums = _sum_over_pixels(
            torch.mul(grad_output_rows, input_rows, out=grad_input_rows), width, group_count
        )
        grad_bias = _sum_over_pixels(grad_output_rows, width, group_count)
        grad_weight = (product_sums - mean * grad_bias) * inverse_std
        ctx.callback(grad_weight.flatten(1), grad_bias.flatten(1))

        needs_grad_input = ctx.needs_input_grad[0]
        if needs_grad_input:
            # grad_input = gain · grad_output + slope · inputs + offset
            pixel_count = inputs[0, 0].numel()
            gain = weight.view(group_count, -1) * inverse_std
            slope = (gain * grad_weight).mean(2, keepdim=True) * inverse_std / -pixel_count
            offset = (gain * grad_bias).mean(2, keepdim=True) / -pixel_count - slope * mean
            gain, slope, offset = _expand_along_rows(torch.stack(torch.broadcast_tensors(gain, slope, offset)), width)
            torch.addcmul(offset, input_rows, slope, out=grad_input_rows).addcmul_(grad_output_rows, gain)
        return (
            grad_input if needs_grad_input else None,
            grad_weight.sum(0).flatten(),
            grad_bias.sum(0).flatten(),
            None,
            None,
            None,
        )
