"""RDumb (Press et al., 2023)."""

from torch import Tensor

from paretotta.methods.step.class_count import select_by_class_count

from .eta import Eta


class RDumb(Eta):
    """ETA with periodic resets."""

    version = 2
    loop_defaults = {"reset_every": 1000}

    def get_default_diversity_margin(self, logits: Tensor) -> float:
        return select_by_class_count(logits, cifar10=0.4, cifar100=0.4, imagenet=0.05)
