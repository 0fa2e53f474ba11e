"""Conversion of a model and its input between the contiguous and the channels-last memory format."""

import torch
from torch import Tensor, nn


def supports_channels_last(images: Tensor) -> bool:
    """Return whether `images` is a float32 CPU batch. Channels-last is faster there, and unmeasured on GPUs."""
    return images.ndim == 4 and images.is_cpu and images.dtype == torch.float32


class MemoryLayout:
    """Switches the frozen convolution weights of a model between the two formats."""

    def __init__(self, model: nn.Module) -> None:
        # Adapted parameters are excluded, because they must remain views of the flat vector θ.
        self._weights = [
            weight
            for weight in model.parameters()
            if weight.ndim == 4 and not weight.requires_grad and weight.is_contiguous()
        ]
        self._memory_format = torch.contiguous_format

    def apply_format(self, images: Tensor, *, channels_last: bool) -> Tensor:
        """Convert the weights if necessary, and return a copy of `images` in the same format."""
        memory_format = torch.channels_last if channels_last else torch.contiguous_format
        if memory_format != self._memory_format:
            for weight in self._weights:
                weight.data = weight.data.clone(memory_format=memory_format)
            self._memory_format = memory_format
        return images.clone(memory_format=memory_format if images.ndim == 4 else torch.contiguous_format)
