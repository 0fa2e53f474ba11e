"""An objective's access to the model."""

from typing import NamedTuple

from torch import Tensor, nn

from .errors import MethodError
from .model.outputs import ModelOutput
from .model.runner import ModelRunner

_NO_CLASSIFIER_MESSAGE = "This method needs a classifier, but the model's logits do not come from a torch.nn.Linear."


class ForwardPass(NamedTuple):
    """The output of a forward pass, with the batch index of each of its rows, or None for the whole batch."""

    output: ModelOutput
    sample_indices: Tensor | None


class Forward:
    """The callable that an objective's hooks receive as `forward`. It runs the model and counts the passes."""

    def __init__(self, model_runner: ModelRunner) -> None:
        self._model_runner = model_runner
        self._passes: list[ForwardPass] = []

    def __call__(self, images: Tensor, samples: Tensor | None = None) -> Tensor:
        """Run a forward pass.

        Args:
            images: Inputs of shape (image_count, channels, height, width). They are converted to the model's device and
                dtype.
            samples: If `images` corresponds to a subset of the batch, the boolean mask of that subset, of shape
                (batch_size,). It lets the step stay on the one-pass path.

        Returns:
            The logits, of shape (image_count, class_count).
        """
        images = self._model_runner.private_model.prepare_images(images)
        sample_indices = None if samples is None else samples.nonzero()[:, 0].to(images.device)
        output = self._run_model(images, sample_indices)
        self._passes.append(ForwardPass(output=output, sample_indices=sample_indices))
        return output.logits

    def features(self, logits: Tensor) -> Tensor:
        """Return the classifier's input in the pass that computed `logits`.

        Args:
            logits: The tensor that the hook received or that this object returned. A slice or a copy is not accepted.

        Returns:
            The features, of shape (image_count, feature_count), with gradients if the pass had them.

        Raises:
            MethodError: If no pass returned `logits`, or if the logits do not come from a `torch.nn.Linear`.
        """
        features = self._find_pass(logits).output.features
        if features is None:
            raise MethodError(_NO_CLASSIFIER_MESSAGE)
        return features

    @property
    def classifier(self) -> nn.Linear:
        """The linear layer that computes the logits. It has all outputs, even if a dataset uses only some.

        Before the first forward pass this is the model's last linear layer, and that pass raises `MethodError` if the
        logits come from another one.

        Raises:
            MethodError: If the logits do not come from a `torch.nn.Linear`.
        """
        classifier = self._model_runner.inspector.get_classifier()
        if classifier is None:
            raise MethodError(_NO_CLASSIFIER_MESSAGE)
        return classifier

    def _run_model(self, images: Tensor, sample_indices: Tensor | None) -> ModelOutput:
        return self._model_runner.run(images)

    def _find_pass(self, logits: Tensor) -> ForwardPass:
        for forward_pass in self._passes:
            if forward_pass.output.logits is logits:
                return forward_pass
        raise MethodError(
            "forward.features() expects the logits tensor that a forward pass returned, got another tensor, such as a "
            "slice or a copy."
        )
