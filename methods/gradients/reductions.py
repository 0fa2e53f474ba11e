"""The two per-sample reductions from which the gradients of a normalization layer's weight and bias follow."""

from typing import NamedTuple

import torch
from torch import Tensor

# Products of this many elements stay in the CPU cache until they are summed.
CHUNK_ELEMENT_COUNT = 1 << 17
# From this element count up, one kernel call for each sample is faster than the chunked reduction.
LARGE_SAMPLE_ELEMENT_COUNT = 1 << 16


class SampleGradients(NamedTuple):
    """The per-sample gradients of an affine transform's parameters, each of shape (batch_size, feature_count)."""

    weight: Tensor
    bias: Tensor


def reduce_over_axis(grad_output: Tensor, inputs: Tensor, axis: int) -> SampleGradients:
    """Compute Σ grad_output·inputs and Σ grad_output over `axis` of two 3-D tensors whose first axis is the batch."""
    dtype = torch.promote_types(inputs.dtype, torch.float32)
    chunk_size = max(1, CHUNK_ELEMENT_COUNT // inputs[0].numel()) if inputs.is_cpu else len(inputs)
    product_sums = []
    gradient_sums = []
    chunks = zip(grad_output.to(dtype).split(chunk_size), inputs.split(chunk_size), strict=True)
    for grad_chunk, input_chunk in chunks:
        product_sums.append((grad_chunk * input_chunk).sum(axis))
        gradient_sums.append(grad_chunk.sum(axis))
    return SampleGradients(weight=torch.cat(product_sums), bias=torch.cat(gradient_sums))


def reduce_over_pixels(grad_output: Tensor, inputs: Tensor) -> SampleGradients:
    """Compute Σ grad_output·inputs and Σ grad_output over the trailing axes of (batch_size, channels, ...) tensors."""
    batch_size, channels = inputs.shape[:2]
    if not inputs.is_cpu or inputs.dtype != torch.float32 or inputs[0].numel() < LARGE_SAMPLE_ELEMENT_COUNT:
        shape = (batch_size, channels, -1)
        return reduce_over_axis(grad_output.reshape(shape), inputs.reshape(shape), 2)
    # With mean 0 and variance 1, BatchNorm's backward kernel computes both sums in one pass over the memory.
    mean = inputs.new_zeros(channels)
    variance = inputs.new_ones(channels)
    product_sums = []
    gradient_sums = []
    for sample_grad_output, sample in zip(grad_output.split(1), inputs.split(1), strict=True):
        _, product_sum, gradient_sum = torch.ops.aten.native_batch_norm_backward.default(
            sample_grad_output,
            sample,
            weight=None,
            running_mean=mean,
            running_var=variance,
            save_mean=None,
            save_invstd=None,
            train=False,
            eps=0,
            output_mask=[False, True, True],
        )
        product_sums.append(product_sum)
        gradient_sums.append(gradient_sum)
    return SampleGradients(weight=torch.stack(product_sums), bias=torch.stack(gradient_sums))
