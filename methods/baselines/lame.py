"""LAME (Boudiaf et al., 2022)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from paretotta.methods.adapter import BuiltInAdapter
from paretotta.methods.registry.options import option

MAX_ITERATIONS = 100
RELATIVE_TOLERANCE = 1e-8


class Lame(BuiltInAdapter):
    """Laplacian regularisation of a batch's predictions, with a frozen model."""

    cost = 1
    updates_parameters = False
    keeps_source_model = True
    neighbours: int = option(
        int, 5, "LAME's kernel is as wide as the distance to this neighbour, self included.", low=1
    )

    @torch.no_grad()
    def step(self, images: Tensor) -> Tensor:
        forward = self._eager_runner.create_forward()
        logits = forward(images)
        affinity = self._compute_affinity(forward.features(logits).to(logits))
        unary_scores = (logits.softmax(1) + 1e-10).log()
        scores = unary_scores
        previous_energy = math.inf
        for iteration in range(MAX_ITERATIONS):
            scores = unary_scores + affinity @ scores.softmax(1)
            energy = -float(scores.logsumexp(1).sum())
            if iteration > 1 and abs(energy - previous_energy) <= RELATIVE_TOLERANCE * abs(previous_energy):
                break
            previous_energy = energy
        return scores

    def _compute_affinity(self, features: Tensor) -> Tensor:
        """Compute the RBF kernel matrix of the normalized features, of shape (batch_size, batch_size)."""
        normalized = F.normalize(features, dim=1)
        distances = torch.cdist(normalized, normalized, compute_mode="donot_use_mm_for_euclid_dist")
        bandwidth = distances.sort(1).values[:, min(self.neighbours, len(normalized)) - 1].mean()
        # The bandwidth is 0 for a batch of one.
        return (-(distances**2) / (2 * bandwidth**2).clamp_min(torch.finfo(bandwidth.dtype).tiny)).exp()

    def _validate_model(self, images: Tensor) -> None:
        with self._model_runner.private_model.roll_back_mutations():
            self.step(images)
