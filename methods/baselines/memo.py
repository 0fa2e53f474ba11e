"""MEMO (Zhang et al., 2022)."""

import math
from functools import partial

import torch
from torch import Tensor

from paretotta.methods.adapter import BuiltInAdapter
from paretotta.methods.model.batch_norm import BlendedStatisticsPolicy
from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.model.parameter_selection import select_parameters
from paretotta.methods.registry.options import option
from paretotta.methods.step.losses import compute_log_probabilities
from paretotta.methods.step.randomness import RngPurpose, create_rng

from . import augmix


class Memo(BuiltInAdapter):
    """One step on augmented views of each image."""

    version = 2
    published = {"cifar": {"lr": 5e-3}, "imagenet": {"lr": 2.5e-4}}
    cost = 100
    needs_whole_gpu = True
    keeps_source_model = True
    lr: float = option(float, 2.5e-4, "Learning rate. It is never rescaled with the batch size.", low=0)
    views: int | None = option(int, None, "Augmented views of MEMO and CoTTA.", low=1)
    prior_strength: float = option(float, 16.0, "Weight of the source statistics in MEMO's BatchNorm.", low=0)
    # Every image starts from the source weights, so the weights are not part of the state.
    constants = BuiltInAdapter.constants | {"weights"}

    def setup(self) -> None:
        policy = BlendedStatisticsPolicy(self.model, batch_weight=1 / (self.prior_strength + 1))
        self._model_runner.private_model.set_batch_norm_policy(policy)
        self.weights = FlatParameters(self._model_runner, select_parameters(self.model, "all"))

    def step(self, images: Tensor) -> Tensor:
        rng = create_rng(self.seed, self.batches, RngPurpose.VIEWS)
        is_large = min(images.shape[2:]) >= 128
        view_count = self.views or (64 if is_large else 32)
        logits = []
        for image in images:
            views = self.prepare(augmix.create_views(image, view_count, is_large, rng))
            logits.append(self._eager_runner.run_with_fallback(partial(self._adapt_and_score, image, views)))
        return torch.cat(logits)

    def _adapt_and_score(self, image: Tensor, views: Tensor) -> Tensor:
        """Take one SGD step on the marginal entropy of `views`, and return the resulting logits of `image`."""
        self.weights.restore_source()
        log_marginal = compute_log_probabilities(self.forward(views)).logsumexp(0) - math.log(len(views))
        gradient = self.weights.compute_gradient(-(log_marginal.exp() * log_marginal).sum())
        with torch.no_grad(), self.weights.substitute_theta(self.weights.source - self.lr * gradient):
            return self.forward(image[None])
