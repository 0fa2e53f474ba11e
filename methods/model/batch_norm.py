"""Policies that select the statistics of a model's BatchNorm layers. All other layers stay in eval mode."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from paretotta.methods.errors import MethodError
from paretotta.methods.step.state import Stateful

from .fallback_log import FallbackLog
from .layers import get_class_name, is_batch_norm, is_scripted

logger = logging.getLogger(__name__)

# The running statistics average over about this many of the latest images, or over one batch if that is larger.
RUNNING_WINDOW_SIZE = 256
# The attributes that the policies and torch change on every pass, although no prediction depends on their old values.
_TRANSIENT_ATTRIBUTES = ("training", "momentum", "num_batches_tracked")
# A mean and a variance. It is a plain tuple, because state dicts must load with `weights_only=True`.
Statistics = tuple[Tensor, Tensor]


def has_variance(inputs: Tensor) -> bool:
    """Return whether `inputs`, of shape (batch_size, channels, ...), has more than one value per channel."""
    return inputs.numel() > inputs.shape[1]


def is_transient_attribute(module: nn.Module, name: str) -> bool:
    """Return whether `name` is an attribute of a BatchNorm layer whose mutation does not make the model stateful."""
    return name in _TRANSIENT_ATTRIBUTES and is_batch_norm(module)


class BatchNormPolicy(Stateful):
    """Calls `select_statistics` before each BatchNorm layer runs, through forward hooks.

    Attributes:
        layers: The model's BatchNorm layers.
        has_differentiable_statistics: Whether the hooks add operations through which gradients flow between samples.
    """

    constants = frozenset({"layers", "_hook_handles", "_replaced_buffers", "_fallback_log"})
    has_differentiable_statistics: ClassVar[bool] = False

    def __init__(self, model: nn.Module) -> None:
        _reject_scripted_batch_norm(model)
        self.layers: list[Any] = [layer for layer in model.modules() if is_batch_norm(layer)]
        self._hook_handles: list[RemovableHandle] = []
        self._replaced_buffers: dict[nn.Module, Statistics] = {}
        self._fallback_log = FallbackLog()
        for layer in self.layers:
            self._hook_handles.append(layer.register_forward_pre_hook(self._prepare_layer))
            self._hook_handles.append(layer.register_forward_hook(self._restore_buffers, always_call=True))

    def select_statistics(self, layer: Any, inputs: Tensor) -> Statistics | None:
        """Configure `layer` for one call, and return statistics that replace its buffers in that call, or None."""
        raise NotImplementedError

    def uninstall(self) -> None:
        """Remove the hooks, and restore the layers' settings."""
        for handle in self._hook_handles:
            handle.remove()

    def use_scoring_mode(self) -> AbstractContextManager[None]:
        """Return a context for forward passes that score a batch and do not belong to a step."""
        return nullcontext()

    def track_statistics(self, image_count: int) -> AbstractContextManager[None]:
        """Return a context for the one forward pass that sees a batch's `image_count` unmodified test images."""
        return nullcontext()

    def _can_use_batch_statistics(self, inputs: Tensor) -> bool:
        if has_variance(inputs):
            return True
        self._fallback_log.log_once(
            logger,
            logging.INFO,
            "single-value",
            "A BatchNorm layer uses stored statistics, because its input of shape %s has one value per channel.",
            tuple(inputs.shape),
        )
        return False

    def _prepare_layer(self, layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        statistics = self.select_statistics(layer, inputs[0])
        if statistics is not None:
            self._replace_buffers(layer, statistics)
        return None

    def _replace_buffers(self, layer: Any, statistics: Statistics) -> None:
        self._replaced_buffers[layer] = (layer.running_mean, layer.running_var)
        layer.running_mean, layer.running_var = statistics

    def _restore_buffers(self, layer: Any, inputs: Any, outputs: Any) -> None:
        if layer in self._replaced_buffers:
            layer.running_mean, layer.running_var = self._replaced_buffers.pop(layer)


class _LayerSettings(NamedTuple):
    momentum: float | None
    track_running_stats: bool


class BatchStatisticsPolicy(BatchNormPolicy):
    """Normalizes with the current batch. The running statistics track the test images, for the export only."""

    constants = BatchNormPolicy.constants | {"_source_statistics", "_original_settings", "_momentum"}

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.image_count = 0
        self._momentum = 0.0
        self._original_settings: dict[Any, _LayerSettings] = {}
        self._source_statistics: dict[nn.Module, Statistics] = {}
        for layer in self.layers:
            self._original_settings[layer] = _LayerSettings(
                momentum=layer.momentum, track_running_stats=layer.track_running_stats
            )
            layer.training = True
            layer.momentum = 0.0
            if layer.running_mean is not None:
                layer.track_running_stats = True
                self._source_statistics[layer] = (layer.running_mean.clone(), layer.running_var.clone())

    def select_statistics(self, layer: Any, inputs: Tensor) -> Statistics | None:
        uses_batch_statistics = self._can_use_batch_statistics(inputs)
        # Assigning to a module attribute is much slower than reading it.
        if layer.training != uses_batch_statistics:
            layer.training = uses_batch_statistics
        if layer.momentum != self._momentum:
            layer.momentum = self._momentum
        return None if uses_batch_statistics else self._source_statistics.get(layer)

    @contextmanager
    def track_statistics(self, image_count: int) -> Iterator[None]:
        self._momentum = min(1.0, image_count / min(self.image_count + image_count, RUNNING_WINDOW_SIZE))
        try:
            yield
        finally:
            self._momentum = 0.0
        self.image_count += image_count

    def uninstall(self) -> None:
        super().uninstall()
        for layer, settings in self._original_settings.items():
            layer.momentum = settings.momentum
            layer.track_running_stats = settings.track_running_stats


class BlendedStatisticsPolicy(BatchNormPolicy):
    """Interpolates between the source statistics and those of the current batch, which get `batch_weight`."""

    def __init__(self, model: nn.Module, batch_weight: float) -> None:
        super().__init__(model)
        self.batch_weight = batch_weight

    def select_statistics(self, layer: Any, inputs: Tensor) -> Statistics | None:
        if layer.running_mean is None or not self._can_use_batch_statistics(inputs):
            return None
        variance, mean = torch.var_mean(inputs.detach().to(layer.running_mean.dtype), [0, *range(2, inputs.ndim)])
        return layer.running_mean.lerp(mean, self.batch_weight), layer.running_var.lerp(variance, self.batch_weight)


def _reject_scripted_batch_norm(model: nn.Module) -> None:
    for name, layer in model.named_modules():
        has_scripted_forward = is_scripted(layer) and hasattr(layer, "forward")
        if has_scripted_forward and "batch_norm" in str(layer.inlined_graph):
            raise MethodError(
                f"{name or 'The model'} is TorchScript, so its BatchNorm cannot be switched to the test batch's "
                "statistics. Use the model from before torch.jit.script or torch.jit.trace."
            )


def reject_frozen_batch_norm(model: nn.Module) -> None:
    """Raise `MethodError` if a policy cannot control every BatchNorm layer, for methods that change nothing else."""
    for name, layer in model.named_modules():
        if hasattr(layer, "running_var") and not is_batch_norm(layer) and "InstanceNorm" not in get_class_name(layer):
            raise MethodError(
                f"{name} is a {get_class_name(layer)}, which always uses its stored statistics, so this method would "
                "not change it. Build the model with torch.nn.BatchNorm2d."
            )
    if is_scripted(model):
        raise MethodError("The model is TorchScript, which this method cannot change. Use it from before scripting.")
