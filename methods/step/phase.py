"""The results of a phase of Algorithm 1: an evaluation of the objective, the sample groups and a direction."""

from dataclasses import dataclass

from torch import Tensor

from .grouping import SampleGroups


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The values of an objective on one batch at one point in parameter space. No tensor requires gradients.

    Attributes:
        logits: The model's output, of shape (batch_size, class_count).
        losses: The per-sample losses, of shape (batch_size,).
        keep: The boolean mask of the samples that the phase used, of shape (batch_size,).
        features: The classifier's input, of shape (batch_size, feature_count), or None if the logits do not come from
            a `torch.nn.Linear`.
        keep_on_host: A CPU copy of `keep`, which can be read without a device synchronization.
        losses_on_host: A CPU copy of `losses` if the objective returned a mask, since both are transferred together.
            Otherwise it is `losses` itself.
    """

    logits: Tensor
    losses: Tensor
    keep: Tensor
    features: Tensor | None
    keep_on_host: Tensor
    losses_on_host: Tensor

    @property
    def kept_count(self) -> int:
        """The number of kept samples."""
        return int(self.keep_on_host.sum())

    @property
    def mean_kept_loss(self) -> float:
        """The mean loss of the kept samples, or NaN if no sample is kept."""
        return float(self.losses_on_host[self.keep_on_host].mean())


@dataclass(frozen=True, kw_only=True)
class Phase:
    """The result of the perturbation phase or of the descent phase.

    Attributes:
        evaluation: The objective's values at the parameters at which the phase ran.
        groups: The partition of the kept samples.
        direction: The combined gradient, of shape (parameter_count,), or None if there is no loss to minimize.
    """

    evaluation: Evaluation
    groups: SampleGroups
    direction: Tensor | None
