"""The base class of the losses that the update loop minimizes. Every objective works with every update."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from .forward import Forward
from .model.batch_norm import BatchNormPolicy, BatchStatisticsPolicy
from .model.flat_parameters import FlatParameters
from .model.work_counter import WorkCounter
from .registry.declarations import MethodDeclarations
from .step.phase import Evaluation
from .step.state import Stateful


@dataclass(frozen=True, kw_only=True)
class Step:
    """A finished update step, which `Objective.after_step` receives.

    Attributes:
        first: The evaluation at the parameters θ before the step, with `logits`, `losses`, `keep` and `features`.
        last: The evaluation at the perturbed parameters θ + ε, or `first` if the step had no perturbation.
        weights: The adapted parameters after the optimizer's update. `weights.theta` may be modified in place.
        counter: The adapter's counts of passes and recoveries.
    """

    first: Evaluation
    last: Evaluation
    weights: FlatParameters
    counter: WorkCounter


class Objective(MethodDeclarations, Stateful):
    """The base class of a method that is defined by a loss for each sample.

    Override `losses`, and pass the subclass to `adapt`. All other hooks are optional. Instance attributes are reset and
    checkpointed automatically. Draw random numbers from torch's global generator, which is seeded for each step.

    Attributes:
        options: The method's resolved options by name, including the inputs that `needs` requests.
        has_per_sample_losses: Whether a sample's loss, and whether it is kept, depend only on its image and logits.
            If so, no backward pass runs on dropped samples. A subclass that overrides `losses` or `after_step` must
            declare it again.
        draws_at_random: Whether `losses` draws random numbers, so that removing a sample changes the draws of others.
        steps_when_empty: Whether the optimizer steps on its momentum alone if no sample is kept.

    Examples:
        >>> class MirroredEntropy(Objective):
        ...     def losses(self, images, logits, forward):
        ...         return entropy(logits + forward(images.flip(3))), None
    """

    constants = frozenset({"options"})
    has_per_sample_losses: ClassVar[bool] = False
    draws_at_random: ClassVar[bool] = False
    steps_when_empty: ClassVar[bool] = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, Tensor | None]:
        """Compute the per-sample losses and the sample filter.

        This may run several times for one batch, so it must not change state. Do that in `after_step` or
        `choose_images`.

        Args:
            images: Input batch of shape (batch_size, channels, height, width).
            logits: Model output of shape (batch_size, class_count), with gradients.
            forward: Runs further forward passes, and provides the features and the classifier.

        Returns:
            The losses, of shape (batch_size,), and a boolean mask of that shape or None to keep every sample.

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError

    def batch_loss(self, images: Tensor, logits: Tensor, forward: Forward) -> Tensor | None:
        """Compute an additional loss on the batch as a whole.

        Its gradient is added to the perturbation and to the descent, after their directions have been computed.

        Args:
            images: Input batch of shape (batch_size, channels, height, width).
            logits: Model output of shape (batch_size, class_count), with gradients.
            forward: Runs further forward passes, and provides the features and the classifier.

        Returns:
            A scalar tensor, or None for no additional loss, which is the default.
        """
        return None

    def choose_images(self, images: Tensor, logits: Tensor, forward: Forward) -> Tensor | None:
        """Select the images to step on, such as the contents of a memory bank.

        This runs once for each batch, without gradients, and may change state. If it is overridden, the batch is scored
        in a separate forward pass.

        Args:
            images: Input batch of shape (batch_size, channels, height, width).
            logits: The scoring pass's output, of shape (batch_size, class_count).
            forward: Runs further forward passes, and provides the features and the classifier.

        Returns:
            Images of shape (image_count, channels, height, width), or None to take no step. The default is `images`.
        """
        return images

    def adapts(self, name: str, model: nn.Module) -> bool:
        """Decide whether `parameters="norm"` selects a normalization layer.

        Args:
            name: The layer's name in `model.named_modules()`.
            model: The adapter's copy of the model.

        Returns:
            Whether the layer's weight and bias adapt. The default is True.
        """
        return True

    def setup(self, forward: Forward, weights: FlatParameters) -> None:
        """Create the objective's state. This runs once, before the first batch.

        Args:
            forward: Runs forward passes of the source model, and provides the classifier.
            weights: The adapted parameters.
        """

    def penalty_gradient(self, weights: FlatParameters) -> Tensor | float:
        """Compute the gradient of a regularizer. It is added to the descent after its direction has been computed.

        Args:
            weights: The adapted parameters, with the current values in `theta` and the source values in `source`.

        Returns:
            A tensor of shape (parameter_count,), or a number. The default is 0.
        """
        return 0.0

    def after_step(self, step: Step) -> None:
        """Update the objective's state or the parameters. This runs without gradients, after the optimizer.

        Args:
            step: The step's evaluations, and the adapted parameters.
        """

    def predict(self, logits: Tensor) -> Tensor:
        """Correct the prediction that is scored. This runs without gradients, after the batch's steps.

        Args:
            logits: Model output of shape (batch_size, class_count).

        Returns:
            The logits that the adapter returns, of the same shape. The default is `logits`.
        """
        return logits

    def create_batch_norm_policy(self, model: nn.Module) -> BatchNormPolicy:
        """Create the policy that selects BatchNorm's statistics. This is not called if `batch_statistics` is False.

        Args:
            model: The adapter's copy of the model.

        Returns:
            The policy. The default normalizes with the statistics of the current batch.
        """
        return BatchStatisticsPolicy(model)

    def get_scoring_weights(self) -> Tensor | None:
        """Return a teacher's parameters, which are scored and exported instead of θ. This requires `choose_images`.

        Returns:
            A tensor of shape (parameter_count,), or None to score θ, which is the default.
        """
        return None
