"""Autocast, and the promotion of 16-bit weights to float32."""

from contextlib import AbstractContextManager
from itertools import chain

import torch
from torch import Tensor, nn

HALF_PRECISION_DTYPES = (torch.float16, torch.bfloat16)


def get_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the dtype of the active autocast context for `device`, or None if there is none."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def set_autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[object]:
    """Return a context that autocasts to `dtype`, or disables autocast if `dtype` is None.

    The weight cache is cleared and disabled, because it would return stale weights after an update.
    """
    torch.clear_autocast_cache()
    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)


def get_named_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers of `model` by name."""
    return dict(chain(model.named_parameters(), model.named_buffers()))


def promote_to_float32(model: nn.Module) -> dict[str, torch.dtype]:
    """Convert the 16-bit tensors of `model` to float32, and return their original dtypes by name.

    An update is far smaller than the resolution of a 16-bit weight.
    """
    original_dtypes = {
        name: tensor.dtype for name, tensor in get_named_tensors(model).items() if tensor.dtype in HALF_PRECISION_DTYPES
    }
    set_dtypes(model, dict.fromkeys(original_dtypes, torch.float32))
    return original_dtypes


def set_dtypes(model: nn.Module, dtypes: dict[str, torch.dtype]) -> None:
    """Convert each tensor that `dtypes` names in place."""
    for name, tensor in get_named_tensors(model).items():
        if name in dtypes:
            tensor.data = tensor.data.to(dtypes[name])
