"""The unadapted source model."""

import torch
from torch import Tensor

from paretotta.methods.adapter import BuiltInAdapter


class Source(BuiltInAdapter):
    """No adaptation."""

    version = 3
    cost = 1
    updates_parameters = False
    keeps_source_model = True

    @torch.no_grad()
    def step(self, images: Tensor) -> Tensor:
        return self._eager_runner.run_with_fallback(lambda: self.forward(images))
