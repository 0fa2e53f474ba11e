"""Preprocessing and postprocessing around a source model.

The class and attribute names of these modules, and the `repr` of a resizer, are inputs of trial ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn

from paretotta.datasets.images import Pixels, Resizer
from paretotta.methods.integration import ModelWrapper, OutputFormat, to_device


def convert_to_float_batch(pixels: Pixels | Tensor, device: torch.device) -> Tensor:
    """Convert images to a model's input. They are transferred to `device` as bytes, and converted there.

    Args:
        pixels: uint8 images of shape (batch_size, height, width, 3).
        device: The device of the result.

    Returns:
        Floats in [0, 1], of shape (batch_size, 3, height, width).
    """
    return to_device(torch.as_tensor(pixels), device).permute(0, 3, 1, 2) / 255


class Normalized(ModelWrapper):
    """A wrapper that subtracts `mean` from each channel of the input and divides it by `std`."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(model)
        self.register_buffer("mean", torch.tensor(mean)[:, None, None])
        self.register_buffer("std", torch.tensor(std)[:, None, None])

    def forward(self, images: Tensor) -> Any:
        return self.model((images - self.mean) / self.std)


class Grayscale(ModelWrapper):
    """A wrapper that converts RGB input to its luma, for a model that takes one channel."""

    def forward(self, images: Tensor) -> Any:
        red, green, blue = images.split(1, dim=1)
        # In this form of the weighted sum, an image with three equal channels keeps its values exactly.
        return self.model(green + 0.299 * (red - green) + 0.114 * (blue - green))


class Restricted(ModelWrapper):
    """A wrapper that returns only the logits at the indices `outputs`, as is usual for ImageNet-R's 200 classes."""

    outputs: Tensor

    def __init__(self, model: nn.Module, outputs: Sequence[int], output_format: OutputFormat) -> None:
        super().__init__(model)
        self.output_format = output_format
        self.register_buffer("outputs", torch.tensor(outputs))

    def forward(self, images: Tensor) -> Tensor:
        return self.output_format.extract_logits(self.model(images))[:, self.outputs]


class Bfloat16(ModelWrapper):
    """A wrapper that autocasts only the network. Losses, Gram matrices and the optimizer keep their precision."""

    def forward(self, images: Tensor) -> Any:
        with torch.autocast(images.device.type, torch.bfloat16):
            return self.model(images)


@dataclass(frozen=True, kw_only=True)
class ResizeIfNeeded:
    """A resizer that applies `resizer` unless the image already has its output `size`, which is (width, height).

    A benchmark such as ImageNet-C is already cropped, and resizing it again would weaken its corruptions.
    """

    resizer: Resizer
    size: tuple[int, int]

    @classmethod
    def from_resizer(cls, resizer: Resizer) -> Self:
        """Wrap `resizer`, whose output size is measured on a blank image."""
        return cls(resizer=resizer, size=resizer(Image.new("RGB", (256, 256))).size)

    def __call__(self, image: Image.Image) -> Image.Image:
        return image if image.size == self.size else self.resizer(image)
