"""SAR (Niu et al., 2023), with the behavior of its authors' code."""

from torch import Tensor, nn

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective, Step
from paretotta.methods.registry.options import get_or_default, option
from paretotta.methods.step.class_count import scale_max_entropy
from paretotta.methods.step.losses import entropy

from .top_layers import is_below_top_layers


class Sar(Objective):
    """Filtered entropy with SAM and recovery."""

    version = 2
    published = {"cifar": {"optimizer": "sgd", "lr": 1e-3}, "imagenet": {"optimizer": "sgd", "lr": 2.5e-4}}
    has_per_sample_losses = True
    entropy_margin: float | None = option(float, None, "Samples above this entropy (nats) are dropped.", low=0)
    recovery_threshold: float = option(
        float, 0.2, "SAR restores the source weights below this average loss; 0 is off.", low=0
    )
    loop_defaults = {"perturb": "mean"}
    steps_when_empty = True

    # The exponential moving average of the kept samples' loss after the perturbation.
    average_loss: float | None = None

    def adapts(self, name: str, model: nn.Module) -> bool:
        return is_below_top_layers(name, model)

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
        entropies = entropy(logits)
        return entropies, entropies < get_or_default(self.entropy_margin, scale_max_entropy(0.4, logits))

    def after_step(self, step: Step) -> None:
        if step.last.kept_count:
            loss = step.last.mean_kept_loss
            self.average_loss = loss if self.average_loss is None else 0.9 * self.average_loss + 0.1 * loss
        # A recovery resets neither the momentum nor `average_loss`, so it repeats until that exceeds the threshold.
        if self.average_loss is not None and self.average_loss < self.recovery_threshold:
            step.weights.restore_source()
            step.counter.add_recovery()
