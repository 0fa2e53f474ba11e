"""ROID (Marsden et al., 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from paretotta.methods.forward import Forward
from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.objective import Objective, Step
from paretotta.methods.step.augmentation import augment_images
from paretotta.methods.step.losses import compute_symmetric_cross_entropy, entropy


def _normalize_min_max(values: Tensor) -> Tensor:
    # For a batch of one, the authors' code divides 0 by 0. This returns 0, which gives the sample the weight 1.
    return (values - values.min()) / (values.max() - values.min()).clamp_min(torch.finfo(values.dtype).tiny)


class Roid(Objective):
    """Weighted likelihood ratio, weight averaging and prior correction."""

    version = 2
    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "nesterov", "lr": 2.5e-4}}
    cost = 4

    # The exponential moving average of the predicted probabilities. None stands for the uniform distribution.
    recent_probabilities: Tensor | None = None
    max_batch_size = 0

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
        probabilities = logits.softmax(1)
        with torch.no_grad():
            similarities = F.cosine_similarity(probabilities, self._get_recent_probabilities(probabilities)[None])
            diversity = _normalize_min_max(1 - similarities)
            keep = ~(diversity < diversity.mean())
            sample_weights = (3 * diversity * _normalize_min_max(-entropy(logits))).exp()
        clamped = probabilities.clamp(max=0.99)
        likelihood_ratio = -(clamped * (clamped / (1 - clamped) + 1e-5).log()).sum(1)
        augmented_images = augment_images(images[keep], padding_mode="reflect", add_blur_and_noise=False)
        augmented_logits = forward(augmented_images, keep)
        consistency = torch.zeros_like(sample_weights).masked_scatter(
            keep, compute_symmetric_cross_entropy(augmented_logits, logits[keep])
        )
        # The loop averages over the kept samples, whereas ROID divides their sum by the full batch size.
        full_batch_size = max(self.max_batch_size, len(images))
        return sample_weights * (likelihood_ratio + consistency) * keep.sum() / full_batch_size, keep

    def after_step(self, step: Step) -> None:
        probabilities = step.first.logits.softmax(1)
        self.recent_probabilities = 0.9 * self._get_recent_probabilities(probabilities) + 0.1 * probabilities.mean(0)
        self.max_batch_size = max(self.max_batch_size, len(probabilities))
        self.average_weights(step.weights)

    def average_weights(self, weights: FlatParameters) -> None:
        """Move θ towards the source weights after a step."""
        weights.theta.lerp_(weights.source, 0.01)

    def predict(self, logits: Tensor) -> Tensor:
        prior = logits.softmax(1).mean(0)
        smoothing = 1 / min(logits.shape) / prior.max()
        corrected: Tensor = logits * (prior + smoothing) / (1 + smoothing * logits.shape[1])
        return corrected

    def _get_recent_probabilities(self, probabilities: Tensor) -> Tensor:
        if self.recent_probabilities is None:
            return torch.full_like(probabilities[0], 1 / probabilities.shape[1])
        return self.recent_probabilities
