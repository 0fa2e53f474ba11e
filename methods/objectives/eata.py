"""EATA (Niu et al., 2022)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from paretotta.methods.errors import MethodError
from paretotta.methods.forward import Forward
from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.registry.options import get_or_default, option
from paretotta.methods.step.class_count import select_by_class_count

from .eta import Eta


class Eata(Eta):
    """ETA with a Fisher penalty."""

    version = 2
    needs = ("source_data",)
    fisher_alpha: float | None = option(float, None, "Weight of EATA's Fisher penalty.", low=0)

    def setup(self, forward: Forward, weights: FlatParameters) -> None:
        """Estimate the diagonal Fisher information. As in the authors' code, it squares each batch's mean gradient."""
        batches = self.options["source_data"]
        if isinstance(batches, Tensor) and batches.ndim == 4:
            raise MethodError(
                f"source_data must be a sequence of batches, got one batch of shape {tuple(batches.shape)}. "
                "Pass images.split(batch_size)."
            )
        squared_gradient_sum = torch.zeros_like(weights.source)
        batch_count = 0
        for images in batches:
            logits = forward(images.detach())
            squared_gradient_sum += weights.compute_gradient(F.cross_entropy(logits, logits.argmax(1))) ** 2
            batch_count += 1
        if not batch_count:
            raise MethodError("source_data must contain at least one batch, got none.")
        default_alpha = select_by_class_count(logits, cifar10=1, cifar100=1, imagenet=2000)
        self.scaled_fisher = get_or_default(self.fisher_alpha, default_alpha) * squared_gradient_sum / batch_count

    def penalty_gradient(self, weights: FlatParameters) -> Tensor:
        return 2 * self.scaled_fisher * (weights.theta - weights.source)
