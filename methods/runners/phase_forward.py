"""The `forward` callable that an objective receives inside a phase."""

import logging

from torch import Tensor

from paretotta.methods.errors import FastPathError
from paretotta.methods.forward import Forward, ForwardPass
from paretotta.methods.gradients.hooks import PerSampleGradientHooks
from paretotta.methods.gradients.loss_graph import LossInput
from paretotta.methods.model.outputs import ModelOutput
from paretotta.methods.model.runner import ModelRunner


class PhaseForward(Forward):
    """Tells the per-sample hooks which samples each pass covers, and records what the objective receives.

    Attributes:
        loss_inputs: The logits and features that have been returned so far.
    """

    def __init__(self, model_runner: ModelRunner, hooks: PerSampleGradientHooks | None) -> None:
        super().__init__(model_runner)
        self._hooks = hooks
        self._has_substitute_pass = False
        self.loss_inputs: list[LossInput] = []

    def features(self, logits: Tensor) -> Tensor:
        if self._has_substitute_pass:
            raise FastPathError(
                "the objective calls forward.features(), which has no gradients if dropped samples are skipped",
                log_level=logging.INFO,
            )
        features = super().features(logits)
        self.loss_inputs.append(LossInput(tensor=features, sample_indices=self._find_pass(logits).sample_indices))
        return features

    def run_subset(self, images: Tensor, sample_indices: Tensor) -> ModelOutput:
        """Run the model on `images[sample_indices]`, in a pass that the objective does not see."""
        output = self._run_model(images[sample_indices], sample_indices)
        if output.logits.ndim != 2 or len(output.logits) != len(sample_indices):
            raise FastPathError(
                f"the model returned logits of shape {tuple(output.logits.shape)} for {len(sample_indices)} images"
            )
        return output

    def register_substitute_pass(self, output: ModelOutput) -> None:
        """Record `output`, whose features have no gradients, as the pass of the whole batch."""
        self._passes.append(ForwardPass(output=output, sample_indices=None))
        self._has_substitute_pass = True

    def get_detached_features(self) -> Tensor | None:
        """Return the features of the first pass, or None if the model has no classifier."""
        features = self._passes[0].output.features
        return None if features is None else features.detach()

    def _run_model(self, images: Tensor, sample_indices: Tensor | None) -> ModelOutput:
        if self._hooks:
            self._hooks.set_sample_indices(sample_indices)
        output = super()._run_model(images, sample_indices)
        self.loss_inputs.append(LossInput(tensor=output.logits, sample_indices=sample_indices))
        return output
