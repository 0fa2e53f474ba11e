"""Conversions between devices and dtypes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor to `device` asynchronously. A blocking copy would wait for all queued CUDA work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_tensor_like(values: NDArray[np.float64], reference: Tensor) -> Tensor:
    """Convert `values` to a tensor with the dtype and device of `reference`."""
    return to_device(torch.from_numpy(values).to(reference.dtype), reference.device)


def to_float64(tensor: Tensor) -> Tensor:
    """Convert `tensor` to float64. An MPS tensor moves to the CPU, because MPS has no float64."""
    return tensor.cpu().double() if tensor.is_mps else tensor.double()


def to_float32_or_wider(tensor: Tensor) -> Tensor:
    """Convert a 16-bit tensor to float32, and return a float32 or float64 tensor unchanged."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
