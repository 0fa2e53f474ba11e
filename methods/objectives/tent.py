"""TENT (Wang et al., 2021)."""

from torch import Tensor

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective
from paretotta.methods.step.losses import entropy


class Tent(Objective):
    """Entropy minimisation."""

    version = 2
    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "nesterov", "lr": 2.5e-4}}
    has_per_sample_losses = True

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, None]:
        return entropy(logits), None
