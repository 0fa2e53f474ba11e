"""A custom objective that trains on the model's confident predictions. It supports every update."""

from torch import Tensor
from torch.nn import functional as F

from paretotta.methods import Objective


class PseudoLabel(Objective):
    # These become options in a study, and can be grid axes or be searched.
    defaults = {"confidence": 0.5}

    def losses(self, images: Tensor, logits: Tensor, forward: object) -> tuple[Tensor, Tensor]:
        confidence, labels = logits.detach().softmax(1).max(1)
        return F.cross_entropy(logits, labels, reduction="none"), confidence >= self.options["confidence"]
