"""Dispatch of convolutions and linear layers with frozen weights to the CPU kernels.

A kernel is selected by a rule on shapes and hardware, never by a timing, so that a rerun is bitwise identical.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from . import onednn, winograd

# The memory limit for transformed copies of the weights.
MAX_CACHE_BYTES = 1 << 30
# Below these sizes, a kernel's overhead exceeds what it saves.
MIN_CHANNEL_COUNT = 128
MIN_TILE_COUNT = 16
MIN_ROW_COUNT = 128


class _CacheEntry(NamedTuple):
    weight_sum: float
    transformed_weight: Tensor


def _transpose_weight(weight: Tensor) -> Tensor:
    return weight.flatten(1).T.contiguous()


def _get_cache_bytes(weight: Tensor) -> int:
    """Return the size of the transformed copy of `weight`, or 0 if no kernel supports the weight."""
    if weight.requires_grad or weight.ndim not in (2, 4) or weight.dtype != torch.float32:
        return 0
    if weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= MIN_CHANNEL_COUNT:
        return 4 * weight.nbytes
    is_large_matrix = weight.shape[2:] in ((), (1, 1)) and weight.numel() >= MIN_CHANNEL_COUNT**2
    return weight.nbytes if is_large_matrix and onednn.is_onednn_preferred() else 0


def _equals_on_all_axes(value: Any, expected: int) -> bool:
    return bool(value == expected or (isinstance(value, tuple | list) and set(value) == {expected}))


class CpuKernelMode(TorchFunctionMode):
    """Replaces `F.linear` and `F.conv2d` in the forward passes that run inside it.

    Attributes:
        has_dispatched: Whether any call has been replaced so far.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.has_dispatched = False
        self._min_batch_size = 1
        self._cache: dict[int, _CacheEntry] = {}
        # The weights are referenced here so that their ids are not reused.
        self._supported_weights: dict[int, Tensor] = {}
        free_bytes = MAX_CACHE_BYTES
        for weight in model.parameters():
            cache_bytes = _get_cache_bytes(weight)
            if 0 < cache_bytes <= free_bytes:
                self._supported_weights[id(weight)] = weight
                free_bytes -= cache_bytes

    def set_min_batch_size(self, batch_size: int) -> None:
        """Select kernels as for at least `batch_size` images, so that a small probe tests those of a real batch."""
        self._min_batch_size = batch_size

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kernel = _KERNELS.get(func)
        if kernel and args and args[0].dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            outputs = kernel(self, *args, **kwargs or {})
            if outputs is not None:
                self.has_dispatched = True
                return outputs
        return func(*args, **kwargs or {})

    def try_linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        """Compute `F.linear` with oneDNN, or return None to leave the call to torch."""
        if not self._is_supported(weight) or inputs.ndim <= 1:
            return None
        return self._try_matrix_product(inputs, weight, bias)

    def try_conv2d(
        self,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        """Compute `F.conv2d` with oneDNN or Winograd's algorithm, or return None to leave the call to torch."""
        is_dense = _equals_on_all_axes(stride, 1) and _equals_on_all_axes(dilation, 1) and groups == 1
        if not (self._is_supported(weight) and is_dense):
            return None
        if inputs.ndim != 4 or not inputs.is_contiguous(memory_format=torch.channels_last):
            return None
        if weight.shape[2:] == (1, 1):
            return self._try_pointwise_convolution(inputs, weight, bias, padding)
        return self._try_winograd(inputs, weight, bias, padding)

    def _try_pointwise_convolution(
        self, inputs: Tensor, weight: Tensor, bias: Tensor | None, padding: Any
    ) -> Tensor | None:
        # In all other cases torch already uses oneDNN.
        torch_uses_mkl = _equals_on_all_axes(padding, 0) and torch.get_num_threads() == 1 and len(inputs) < 16
        if not torch_uses_mkl:
            return None
        outputs = self._try_matrix_product(inputs.permute(0, 2, 3, 1), weight, bias)
        return None if outputs is None else outputs.permute(0, 3, 1, 2)

    def _try_winograd(self, inputs: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Tensor | None:
        height, width = inputs.shape[2:]
        tile_count = self._get_batch_size(inputs) * winograd.count_tiles(height) * winograd.count_tiles(width)
        # The cost of the transforms grows with the image size, and the saving grows with the channel count.
        has_enough_channels = min(weight.shape[:2]) >= 4 * max(height, width)
        has_enough_tiles = min(height, width) >= winograd.OUTPUT_TILE_SIZE and tile_count >= MIN_TILE_COUNT
        if not (_equals_on_all_axes(padding, 1) and has_enough_channels and has_enough_tiles):
            return None
        outputs = winograd.convolve(inputs, self._get_transformed_weight(weight, winograd.transform_weight))
        return outputs if bias is None else outputs + bias[:, None, None]

    def _try_matrix_product(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        """Multiply the last axis of `inputs` by `weight`, unless the product is small or `bias` needs a gradient."""
        row_count = self._get_batch_size(inputs) * inputs.shape[1:-1].numel()
        if row_count < MIN_ROW_COUNT or (bias is not None and bias.requires_grad):
            return None
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        matrix = weight.flatten(1).contiguous()
        outputs = onednn.OneDnnLinear.apply(
            rows, matrix, bias, lambda: self._get_transformed_weight(weight, _transpose_weight)
        )
        return cast(Tensor, outputs).view(*inputs.shape[:-1], len(weight))

    def _is_supported(self, weight: Tensor) -> bool:
        return id(weight) in self._supported_weights and not weight.requires_grad

    def _get_batch_size(self, inputs: Tensor) -> int:
        return max(len(inputs), self._min_batch_size)

    def _get_transformed_weight(self, weight: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `transform(weight)` from the cache. A change in the weight's sum invalidates the entry."""
        weight_sum = float(weight.sum())
        entry = self._cache.get(id(weight))
        if entry is None or entry.weight_sum != weight_sum:
            entry = _CacheEntry(weight_sum=weight_sum, transformed_weight=transform(weight))
            self._cache[id(weight)] = entry
        return entry.transformed_weight


_KERNELS: dict[Any, Callable[..., Tensor | None]] = {
    F.linear: CpuKernelMode.try_linear,
    F.conv2d: CpuKernelMode.try_conv2d,
}
