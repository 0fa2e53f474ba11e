"""COME (Zhang et al., 2025), as a replacement for TENT's entropy."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective
from paretotta.methods.registry.options import get_or_default, option


class Come(Objective):
    """Entropy of the class probabilities and an additional uncertainty mass."""

    published = {"imagenet": {"optimizer": "sgd", "lr": 2.5e-4}}
    has_per_sample_losses = True
    uncertainty_mass: float | None = option(float, None, "COME's evidence K for the uncertainty mass.", low=1e-9)

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, None]:
        # `evidence` equals the logits, but no gradient can increase its norm. A logit of −inf stays −inf.
        is_possible = ~logits.isneginf()
        masked_logits = logits.where(is_possible, 0)
        norm = masked_logits.norm(dim=1, keepdim=True).clamp_min(torch.finfo(logits.dtype).tiny)
        evidence = (masked_logits / norm * norm.detach()).where(is_possible, -math.inf)
        uncertainty_logit = math.log(get_or_default(self.uncertainty_mass, logits.shape[1]))
        masses = F.pad(evidence, (0, 1), value=uncertainty_logit).softmax(1) + 1e-7
        return -(masses * masses.log()).sum(1), None
