"""A fast path that runs no backward pass on the samples that an objective drops, if samples do not interact.

Screening runs the batch without gradients, and then only the kept samples with gradients. For a kept fraction k, that
costs 1 + 2k passes instead of 2. After a perturbation the kept samples are already known, so that phase costs 2k.
"""

import logging

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paretotta.methods.model.outputs import ModelOutput
from paretotta.methods.model.runner import ModelRunner
from paretotta.methods.objective import Objective
from paretotta.methods.step.phase import Phase
from paretotta.methods.step.tensors import to_device

from .phase_forward import PhaseForward

logger = logging.getLogger(__name__)

# Below this kept fraction of the previous batch, screening is cheaper than a backward pass of the whole batch.
SCREENING_THRESHOLD = 0.45


def has_per_sample_losses(objective: Objective) -> bool:
    """Return the objective's declaration, unless a subclass of the declaring class overrides what it describes."""
    if type(objective).batch_loss is not Objective.batch_loss:
        return False
    for base in type(objective).__mro__:
        if "has_per_sample_losses" in vars(base):
            return objective.has_per_sample_losses
        if "losses" in vars(base) or "after_step" in vars(base):
            break
    return False


class SampleSkipper:
    """Decides whether the phases of one step skip dropped samples, and runs the partial forward passes.

    Attributes:
        has_per_sample_losses: Whether the objective declares that each loss depends only on its sample.
    """

    def __init__(self, runner: ModelRunner, objective: Objective, images: Tensor) -> None:
        self._runner = runner
        self._objective = objective
        self._images = images
        self.has_per_sample_losses = has_per_sample_losses(objective)

    def record_first_phase(self, keep: NDArray[np.bool_], logits: Tensor, *, has_second_phase: bool) -> None:
        """Record the kept fraction, and check the model's sample independence once skipping would save work."""
        fast_paths = self._runner.fast_paths
        fast_paths.record_kept_fraction(float(keep.mean()))
        threshold = 1 if has_second_phase else SCREENING_THRESHOLD
        if not fast_paths.is_enabled or not fast_paths.kept_fraction < threshold:
            return
        if self.has_per_sample_losses:
            self._runner.inspector.is_sample_independent(self._images, logits)
        else:
            message = "Dropped samples are not skipped, because has_per_sample_losses does not hold for %s."
            objective_name = type(self._objective).__name__
            self._runner.fallback_log.log_once(logger, logging.INFO, "undeclared-losses", message, objective_name)

    def should_reuse_mask(self, first_phase: Phase) -> bool:
        """Return whether the second phase should run only the samples that `first_phase` kept."""
        return self._is_enabled and not first_phase.groups.keep.all() and not self._objective.draws_at_random

    def should_screen(self) -> bool:
        return self._is_enabled and self._runner.fast_paths.kept_fraction < SCREENING_THRESHOLD

    def screen_batch(self, forward: PhaseForward) -> Tensor:
        """Compute the logits without a graph through the model, as a leaf that receives the losses' gradients."""
        with torch.no_grad():
            output = self._runner.run(self._images)
        logits = output.logits.detach().requires_grad_()
        forward.register_substitute_pass(ModelOutput(logits=logits, features=output.features))
        return logits

    def connect_losses(
        self, forward: PhaseForward, screened_logits: Tensor, losses: Tensor, keep: NDArray[np.bool_]
    ) -> Tensor:
        """Return the values of `losses`, with gradients through the model for the samples in `keep`."""
        sample_indices = self._get_sample_indices(keep)
        grad_logits = torch.autograd.grad(losses.sum(), screened_logits, retain_graph=True)[0][sample_indices]
        logits = forward.run_subset(self._images, sample_indices).logits
        # This pass and the screening pass count as one, which is what the plain method runs.
        self._runner.counter.add_forward_passes(-1)
        # The added term is zero, and its gradient is `grad_logits`. A logit of −inf has no gradient.
        differentiable_zeros = torch.where(logits.isfinite(), logits - logits.detach(), 0)
        return losses.index_add(0, sample_indices, (grad_logits * differentiable_zeros).sum(1))

    def rerun_kept_samples(self, forward: PhaseForward, first_phase: Phase) -> Tensor:
        """Compute the second phase's logits. Samples that `first_phase` dropped keep their logits and stay dropped."""
        first_evaluation = first_phase.evaluation
        sample_indices = self._get_sample_indices(first_phase.groups.keep)
        output = forward.run_subset(self._images, sample_indices)
        features = None
        with self._runner.fast_paths.wrap_fast_path_errors():
            if first_evaluation.features is not None and output.features is not None:
                features = first_evaluation.features.index_copy(0, sample_indices, output.features.detach())
            logits = first_evaluation.logits.index_copy(0, sample_indices, output.logits)
        forward.register_substitute_pass(ModelOutput(logits=logits, features=features))
        return logits

    @property
    def _is_enabled(self) -> bool:
        fast_paths = self._runner.fast_paths
        return fast_paths.is_enabled and self.has_per_sample_losses and bool(fast_paths.is_sample_independent)

    def _get_sample_indices(self, keep: NDArray[np.bool_]) -> Tensor:
        return to_device(torch.from_numpy(np.flatnonzero(keep)), self._images.device)
