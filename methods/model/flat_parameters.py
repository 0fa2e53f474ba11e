"""The adapted parameters as one flat vector θ, and gradients with respect to it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from paretotta.methods.errors import MethodError
from paretotta.methods.registry.names import format_name_list
from paretotta.methods.step.state import Stateful

from .parameter_selection import ParameterSelection
from .runner import ModelRunner

logger = logging.getLogger(__name__)

# Small gradients underflow in float16 unless the loss is scaled up. The first scale that does not overflow is used.
FLOAT16_LOSS_SCALES = (1024.0, 32.0, 1.0)


class FlatParameters(Stateful):
    """The adapted parameters as one vector. An objective's hooks receive this object as `weights`.

    The model's parameters are views of `theta`, so an in-place change of `theta` changes the model.

    Attributes:
        theta: The current values, of shape (parameter_count,). Modify it only in place.
        source: The source model's values, of shape (parameter_count,). Do not modify it.
        slices_by_name: The slice of `theta` that holds each parameter, by parameter name.
        slices_by_id: The same slices, by the id of the parameter.
        idle_names: The names of the parameters that the latest pass did not use. The optimizer skips them.
    """

    constants = frozenset({"_runner", "_parameters", "source", "slices_by_name", "slices_by_id"})

    def __init__(self, runner: ModelRunner, selection: ParameterSelection) -> None:
        self._runner = runner
        self._parameters = list(selection.parameters.values())
        tensor_types = {f"{parameter.dtype} on {parameter.device}" for parameter in self._parameters}
        if len(tensor_types) > 1:
            raise MethodError(
                f"The adapted parameters must have one dtype and device, got {' and '.join(sorted(tensor_types))}."
            )
        self.source = torch.cat([parameter.detach().reshape(-1) for parameter in self._parameters])
        # `load_state_dict` restores a Parameter in place, which keeps the views valid.
        self.theta = nn.Parameter(self.source.clone(), requires_grad=False)
        self.idle_names: list[str] = []
        self.slices_by_name: dict[str, slice] = {}
        self.slices_by_id: dict[int, slice] = {}
        views = []
        start = 0
        for name, parameter in selection.parameters.items():
            columns = slice(start, start + parameter.numel())
            self.slices_by_name[name] = columns
            self.slices_by_id[id(parameter)] = columns
            view = self.theta.data[columns].view(parameter.shape)
            views.append(view)
            parameter.data = view
            parameter.requires_grad_(True)
            start = columns.stop
        runner.private_model.set_selection(selection)
        runner.invoker.set_post_forward_hook(partial(_rebind_views, self._parameters, views))

    def restore_source(self) -> None:
        """Set `theta` to `source`. The optimizer's state is not reset."""
        self.theta.copy_(self.source)

    @contextmanager
    def substitute_theta(self, theta: Tensor) -> Iterator[None]:
        """Run the model with other parameter values, and restore the current ones on exit.

        Args:
            theta: The values to use inside the context, of shape (parameter_count,).
        """
        saved_theta = self.theta.clone()
        self.theta.copy_(theta.detach())
        try:
            yield
        finally:
            self.theta.copy_(saved_theta)

    def compute_gradient(self, loss: Tensor, *, retain_graph: bool = False, is_total_loss: bool = True) -> Tensor:
        """Compute the gradient of `loss` with respect to `theta`, with loss scaling if the model uses float16.

        Args:
            loss: A scalar that was computed from the model's output.
            retain_graph: Whether to keep the autograd graph for another backward pass.
            is_total_loss: Whether `loss` must reach every adapted parameter that the forward pass used.

        Returns:
            The gradient, of shape (parameter_count,).

        Raises:
            MethodError: If `is_total_loss` is set and a parameter that was used gets no gradient.
        """
        for scale in self.loss_scales[:-1]:
            gradient = self.run_backward(scale * loss, retain_graph=True, is_total_loss=is_total_loss) / scale
            if gradient.isfinite().all():
                return gradient
            self.log_loss_scale_overflow(scale)
        return self.run_backward(loss, retain_graph=retain_graph, is_total_loss=is_total_loss)

    @property
    def loss_scales(self) -> tuple[float, ...]:
        """The loss scales to try in order. The last one is 1."""
        return FLOAT16_LOSS_SCALES if self._runner.uses_float16 else (1.0,)

    def log_loss_scale_overflow(self, scale: float) -> None:
        """Log, once for each adapter, that a backward pass is repeated with a smaller loss scale.

        Args:
            scale: The loss scale at which the gradient was not finite.
        """
        message = (
            "The backward pass is retried with a smaller float16 loss scale, because %g gave non-finite gradients."
        )
        self._runner.fallback_log.log_once(logger, logging.INFO, "loss-scale", message, scale)

    def run_backward(self, loss: Tensor, *, retain_graph: bool, is_total_loss: bool) -> Tensor:
        """Run one counted backward pass without loss scaling.

        Args:
            loss: A scalar that was computed from the model's output.
            retain_graph: Whether to keep the autograd graph for another backward pass.
            is_total_loss: Whether `loss` must reach every adapted parameter that the forward pass used.

        Returns:
            The gradient, of shape (parameter_count,). It is zero for parameters that `loss` does not depend on.
        """
        self._runner.counter.add_backward_passes()
        with self._runner.fast_paths.wrap_fast_path_errors():
            gradients = self._differentiate(loss, retain_graph)
        if is_total_loss:
            self._update_idle_names(gradients)
        flat_gradients = [
            (torch.zeros_like(parameter) if gradient is None else gradient).reshape(-1)
            for parameter, gradient in zip(self._parameters, gradients, strict=True)
        ]
        return torch.cat(flat_gradients)

    def run_batched_backward(self, losses: Tensor, cotangents: Tensor) -> Tensor:
        """Run one vectorized backward pass that retains the graph and is not counted.

        Every adapted parameter must have been used in the forward pass.

        Args:
            losses: The per-sample losses, of shape (batch_size,).
            cotangents: The weights of the losses, of shape (row_count, batch_size).

        Returns:
            The gradient of each weighted sum of the losses, of shape (row_count, parameter_count).
        """

        def compute_row(cotangent: Tensor) -> Tensor:
            gradients = torch.autograd.grad(losses, self._parameters, cotangent, retain_graph=True)
            return torch.cat([gradient.flatten() for gradient in gradients])

        rows: Tensor = torch.vmap(compute_row)(cotangents)
        self.idle_names = []
        return rows

    def _differentiate(self, loss: Tensor, retain_graph: bool) -> Sequence[Tensor | None]:
        if not loss.requires_grad:
            return [None] * len(self._parameters)
        if self._runner.fast_paths.is_enabled and not self._runner.inspection.has_hidden_graph:
            return torch.autograd.grad(loss, self._parameters, retain_graph=retain_graph, allow_unused=True)
        # Reentrant checkpointing supports `backward`, but not `torch.autograd.grad`.
        try:
            loss.backward(retain_graph=retain_graph)
            return [parameter.grad for parameter in self._parameters]
        finally:
            for parameter in self._parameters:
                parameter.grad = None

    def _update_idle_names(self, gradients: Sequence[Tensor | None]) -> None:
        """Mark the parameters without a gradient as idle.

        Raises:
            MethodError: If the forward pass used one of them.
        """
        named_parameters = self._runner.private_model.selection.parameters.items()
        unreached_parameters = {
            name: parameter
            for (name, parameter), gradient in zip(named_parameters, gradients, strict=True)
            if gradient is None
        }
        detached_names = self._runner.get_used_names(unreached_parameters) if unreached_parameters else []
        if detached_names:
            with self._runner.fast_paths.wrap_fast_path_errors():
                raise MethodError(
                    f"{format_name_list(detached_names)} ran, but got no gradient, so it cannot adapt. Look for "
                    "torch.no_grad() or detach() between it and the loss, or exclude it with `parameters`."
                )
        self.idle_names = list(unreached_parameters)
        self._runner.inspector.update_idle_names(unreached_parameters)


def _rebind_views(parameters: Sequence[nn.Parameter], views: Sequence[Tensor]) -> None:
    """Make each parameter a view of θ again, if the model's forward pass has assigned to its `data`."""
    for parameter, view in zip(parameters, views, strict=True):
        if parameter.data_ptr() != view.data_ptr():
            parameter.data = view.copy_(parameter.data)
