"""BatchNorm policies whose statistics start at the source's and change only in a method's steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .batch_norm import BatchNormPolicy, Statistics


class MovingStatisticsPolicy(BatchNormPolicy):
    """Keeps exponential moving averages of the statistics. Scoring passes use them without updating them."""

    constants = BatchNormPolicy.constants | {"_is_scoring"}

    def __init__(self, model: nn.Module, momentum: float) -> None:
        super().__init__(model)
        self.momentum = momentum
        self._is_scoring = False

    @contextmanager
    def use_scoring_mode(self) -> Iterator[None]:
        self._is_scoring = True
        try:
            yield
        finally:
            self._is_scoring = False


class TrainingStatisticsPolicy(MovingStatisticsPolicy):
    """SoTTA's policy. Each pass of a step runs in training mode, so it uses its batch and updates the buffers."""

    constants = MovingStatisticsPolicy.constants | {"_original_momenta"}

    def __init__(self, model: nn.Module, momentum: float) -> None:
        super().__init__(model, momentum)
        self._original_momenta = {layer: layer.momentum for layer in self.layers}
        for layer in self.layers:
            layer.momentum = momentum

    def select_statistics(self, layer: Any, inputs: Tensor) -> None:
        layer.training = not self._is_scoring and self._can_use_batch_statistics(inputs)

    def uninstall(self) -> None:
        super().uninstall()
        for layer, momentum in self._original_momenta.items():
            layer.momentum = momentum


class _UpdateKey(NamedTuple):
    is_teacher: bool
    layer_index: int


class RobustStatisticsPolicy(MovingStatisticsPolicy):
    """RoTTA's policy. A pass interpolates between the stored statistics and those of its batch.

    The layers' buffers hold the teacher's statistics, and `student_statistics` holds the student's.
    """

    constants = MovingStatisticsPolicy.constants | {"_is_teacher_pass", "_pending_updates", "_layer_indices"}
    has_differentiable_statistics = True

    def __init__(self, model: nn.Module, momentum: float) -> None:
        super().__init__(model, momentum)
        self.layers = [layer for layer in self.layers if layer.running_mean is not None]
        self.student_statistics = [(layer.running_mean.clone(), layer.running_var.clone()) for layer in self.layers]
        self._layer_indices = {layer: index for index, layer in enumerate(self.layers)}
        self._is_teacher_pass = False
        # Updates are deferred until `commit_updates`, because a pass may be repeated.
        self._pending_updates: dict[_UpdateKey, Statistics] = {}

    @contextmanager
    def use_teacher_mode(self) -> Iterator[None]:
        """Run the teacher's pass, which begins a step and so discards pending updates."""
        self._is_teacher_pass = True
        self._pending_updates = {}
        try:
            yield
        finally:
            self._is_teacher_pass = False

    def commit_updates(self) -> None:
        """Store the statistics of the step's first teacher pass and first student pass."""
        for key, (mean, variance) in self._pending_updates.items():
            if key.is_teacher:
                self.layers[key.layer_index].running_mean.copy_(mean)
                self.layers[key.layer_index].running_var.copy_(variance)
            else:
                self.student_statistics[key.layer_index] = (mean, variance)
        self._pending_updates = {}

    def _prepare_layer(self, layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        if self._is_scoring or layer not in self._layer_indices:
            return None
        features = inputs[0]
        layer_index = self._layer_indices[layer]
        if self._is_teacher_pass:
            stored_mean = layer.running_mean
            stored_variance = layer.running_var
        else:
            stored_mean, stored_variance = self.student_statistics[layer_index]
        reduced_axes = [0, *range(2, features.ndim)]
        batch_variance, batch_mean = torch.var_mean(features.to(stored_mean), reduced_axes, correction=0)
        mean = stored_mean.lerp(batch_mean, self.momentum)
        variance = stored_variance.lerp(batch_variance, self.momentum)
        key = _UpdateKey(is_teacher=self._is_teacher_pass, layer_index=layer_index)
        self._pending_updates.setdefault(key, (mean.detach(), variance.detach()))
        self._replace_buffers(layer, (mean.detach(), variance.detach()))
        # This leaves the values unchanged, and adds the gradients that flow through the batch's statistics.
        shape = (-1, *[1] * (features.ndim - 2))
        scale = ((variance.detach() + layer.eps) / (variance + layer.eps)).sqrt().view(shape)
        connected_features = (features - mean.view(shape)) * scale + mean.detach().view(shape)
        return connected_features.to(features.dtype), *inputs[1:]
