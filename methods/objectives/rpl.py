"""Robust pseudo-labeling (Rusak et al., 2022)."""

from torch import Tensor

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective
from paretotta.methods.registry.options import option


class RPL(Objective):
    """Generalised cross-entropy against the model's own predictions."""

    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "nesterov", "lr": 5e-4}}
    has_per_sample_losses = True
    rpl_exponent: float = option(float, 0.8, "The q of RPL's loss (1 − p^q) / q.", low=1e-3, high=1)

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, None]:
        return (1 - logits.softmax(1).amax(1) ** self.rpl_exponent) / self.rpl_exponent, None
