"""CoTTA (Wang et al., 2022)."""

import torch
from torch import Tensor, nn

from paretotta.methods.adapter import BuiltInAdapter
from paretotta.methods.model.batch_norm import BatchStatisticsPolicy
from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.model.parameter_selection import select_parameters
from paretotta.methods.registry.options import get_or_default, option
from paretotta.methods.step.augmentation import augment_images
from paretotta.methods.step.class_count import select_by_class_count
from paretotta.methods.step.losses import compute_cross_entropy, compute_symmetric_cross_entropy
from paretotta.methods.step.optimizer import FlatOptimizer, OptimizerOptions

TEACHER_MOMENTUM = 0.999
DEFAULT_VIEW_COUNT = 32


class Cotta(BuiltInAdapter, OptimizerOptions):
    """Mean teacher with stochastic restoration.

    The student, the teacher and the source are three flat vectors that are substituted into one model.
    """

    version = 2
    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "nesterov", "lr": 0.01}}
    cost = 35
    views: int | None = option(int, None, "Augmented views of MEMO and CoTTA.", low=1)
    confidence_threshold: float | None = option(
        float, None, "CoTTA augments below this source confidence.", low=0, high=1
    )
    restore_probability: float | None = option(
        float, None, "Probability that CoTTA restores a weight at each step.", low=0, high=1
    )

    def setup(self) -> None:
        self._model_runner.private_model.set_batch_norm_policy(BatchStatisticsPolicy(self.model))
        self.weights = FlatParameters(self._model_runner, select_parameters(self.model, "all"))
        self.flat_optimizer = FlatOptimizer(self.weights, self)
        self.teacher = self.weights.source.clone()

    def step(self, images: Tensor) -> Tensor:
        teacher_logits = self._eager_runner.run_with_fallback(lambda: self._compute_teacher_logits(images))
        gradient = self._eager_runner.run_with_fallback(lambda: self._compute_student_gradient(images, teacher_logits))
        self.flat_optimizer.step(gradient)
        theta = self.weights.theta
        self.teacher.lerp_(theta, 1 - TEACHER_MOMENTUM)
        default_probability = select_by_class_count(teacher_logits, cifar10=0.01, cifar100=0.01, imagenet=0.001)
        restore_probability = get_or_default(self.restore_probability, default_probability)
        is_restored = torch.rand(len(theta), device=theta.device) < restore_probability
        theta.copy_(torch.where(is_restored, self.weights.source, theta))
        return teacher_logits

    def export(self) -> nn.Module:
        """Export the teacher, because its output is what is scored."""
        with self.weights.substitute_theta(self.teacher):
            return super().export()

    @torch.no_grad()
    def _compute_teacher_logits(self, images: Tensor) -> Tensor:
        """Run the teacher on `images`, or average it over augmented views if the source model is not confident."""
        with self.weights.substitute_theta(self.weights.source):
            source_logits = self.forward(images)
        default_threshold = select_by_class_count(source_logits, cifar10=0.92, cifar100=0.72, imagenet=0.1)
        confidence_threshold = get_or_default(self.confidence_threshold, default_threshold)
        with self.weights.substitute_theta(self.teacher):
            with self._model_runner.private_model.track_statistics(images):
                teacher_logits = self.forward(images)
            if source_logits.softmax(1).amax(1).mean() >= confidence_threshold:
                return teacher_logits
            view_logits = [
                self.forward(augment_images(images, padding_mode="edge", add_blur_and_noise=True))
                for _ in range(self.views or DEFAULT_VIEW_COUNT)
            ]
            return torch.stack(view_logits).mean(0)

    def _compute_student_gradient(self, images: Tensor, teacher_logits: Tensor) -> Tensor:
        compute_losses = compute_symmetric_cross_entropy if teacher_logits.shape[1] > 100 else compute_cross_entropy
        return self.weights.compute_gradient(compute_losses(self.forward(images), teacher_logits).mean())
