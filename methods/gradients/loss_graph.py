"""The differentiable result of one evaluation of an objective."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from .hooks import PerSampleGradientHooks


class LossInput(NamedTuple):
    """Logits or features that an objective received, with the batch index of each row, or None for the whole batch."""

    tensor: Tensor
    sample_indices: Tensor | None


@dataclass(frozen=True, kw_only=True)
class LossGraph:
    """The losses with their autograd graph, which holds most of a step's memory.

    Attributes:
        losses: The per-sample losses, of shape (batch_size,).
        batch_loss: The scalar result of `Objective.batch_loss`, or None.
        inputs: The model outputs from which the objective computed the losses.
        hooks: The hooks that were attached in the forward passes, or None if the one-pass path does not apply.
        has_per_sample_losses: Whether the objective declares that each loss depends only on its sample.
        image_element_count: The number of elements in the batch of images.
    """

    losses: Tensor
    batch_loss: Tensor | None
    inputs: list[LossInput]
    hooks: PerSampleGradientHooks | None
    has_per_sample_losses: bool
    image_element_count: int
