"""A custom adapter that changes no weight, and lowers the logits of frequently predicted classes."""

import torch
from torch import Tensor

from paretotta.methods import Adapter


class Rebalance(Adapter):
    defaults = {"rate": 0.1}

    def setup(self) -> None:
        # Attributes are reset and checkpointed for you.
        self.prior: Tensor | None = None

    @torch.no_grad()
    def step(self, images: Tensor) -> Tensor:
        logits = self.forward(images)
        seen = logits.softmax(1).mean(0)
        self.prior = seen if self.prior is None else self.prior.lerp(seen, self.options["rate"])
        return logits - self.prior.clamp_min(1e-6).log()
