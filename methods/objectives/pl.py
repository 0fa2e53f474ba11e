"""Pseudo-labeling (Lee, 2013), online as in the code of LAME."""

from torch import Tensor

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective
from paretotta.methods.registry.options import option
from paretotta.methods.step.losses import compute_log_probabilities


class PL(Objective):
    """Cross-entropy against the model's own confident predictions."""

    has_per_sample_losses = True
    pseudo_label_threshold: float = option(
        float, 0.9, "PL keeps samples whose top probability is above this.", low=0, high=1
    )

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
        top_log_probabilities = compute_log_probabilities(logits).amax(1)
        return -top_log_probabilities, top_log_probabilities.exp() > self.pseudo_label_threshold
