"""ETA (Niu et al., 2022)."""

from torch import Tensor
from torch.nn import functional as F

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective, Step
from paretotta.methods.registry.options import get_or_default, option
from paretotta.methods.step.class_count import scale_max_entropy, select_by_class_count
from paretotta.methods.step.losses import entropy


class Eta(Objective):
    """Entropy of reliable, non-redundant samples."""

    version = 2
    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "sgd", "lr": 2.5e-4}}
    has_per_sample_losses = True
    entropy_margin: float | None = option(float, None, "Samples above this entropy (nats) are dropped.", low=0)
    diversity_margin: float | None = option(
        float, None, "EATA drops samples whose cosine to recent ones is above this.", low=0
    )

    # The exponential moving average of the kept samples' probabilities.
    recent_probabilities: Tensor | None = None

    def get_default_diversity_margin(self, logits: Tensor) -> float:
        return select_by_class_count(logits, cifar10=0.4, cifar100=0.1, imagenet=0.05)

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
        entropies = entropy(logits)
        entropy_margin = get_or_default(self.entropy_margin, scale_max_entropy(0.4, logits))
        keep = entropies < entropy_margin
        if self.recent_probabilities is not None:
            similarities = F.cosine_similarity(logits.detach().softmax(1), self.recent_probabilities[None])
            keep &= similarities.abs() < get_or_default(
                self.diversity_margin, self.get_default_diversity_margin(logits)
            )
        return entropies * (entropy_margin - entropies.detach()).exp(), keep

    def after_step(self, step: Step) -> None:
        kept_count = step.first.kept_count
        if not kept_count:
            return
        mean_probabilities = step.first.logits.softmax(1).where(step.first.keep[:, None], 0).sum(0) / kept_count
        if self.recent_probabilities is None:
            self.recent_probabilities = mean_probabilities
        else:
            self.recent_probabilities = 0.9 * self.recent_probabilities + 0.1 * mean_probabilities
