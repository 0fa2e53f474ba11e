"""Reference implementations of adaptation steps in plain PyTorch and TorchJD, against which paretotta is timed.

Each factory copies `source_model` and returns a step, which adapts on a batch of images and returns its logits. `ng`
is the number of groups, and `margin` is the entropy above which a sample is dropped.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from paretotta.methods.objectives.deyo import shuffle_tiles

Step = Callable[[Tensor], Tensor]
# The rate is so small that the entropy filter keeps the same samples in every round.
LEARNING_RATE = 1e-12
NORM_TYPES = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
# SAR and DeYO freeze the modules whose names have these prefixes.
TOP_LAYER_PREFIXES = ("layer4", "blocks.9", "blocks.10", "blocks.11", "norm")


class TrainableModel(NamedTuple):
    """A model, its trainable parameters and their optimizer."""

    model: nn.Module
    parameters: list[Tensor]
    optimizer: torch.optim.SGD


def compute_entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def configure_model(source_model: nn.Module, frozen_prefixes: tuple[str, ...] = ()) -> TrainableModel:
    """Copy `source_model` to use batch statistics and to train its normalization layers outside `frozen_prefixes`."""
    model = deepcopy(source_model).eval().requires_grad_(False)
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean = None
            module.running_var = None
        if isinstance(module, NORM_TYPES) and not name.startswith(frozen_prefixes):
            module.requires_grad_(True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(parameters, LEARNING_RATE, momentum=0.9)
    return TrainableModel(model=model, parameters=parameters, optimizer=optimizer)


def draw_group_weights(batch: Tensor, ng: int) -> Tensor:
    """Return a (group_count, batch_size) matrix whose rows average the groups of a random partition of `batch`."""
    membership = torch.randperm(len(batch)) % ng == torch.arange(min(ng, len(batch)))[:, None]
    return (membership / membership.sum(1, keepdim=True)).to(batch)


def _create_entropy_step(model: nn.Module, optimizer: torch.optim.SGD, backward: Callable[[Tensor], object]) -> Step:
    """Create a step in which `backward` sets the gradients from the per-sample entropies."""

    def run_step(images: Tensor) -> Tensor:
        logits = model(images)
        backward(compute_entropy(logits))
        optimizer.step()
        optimizer.zero_grad()
        return logits.detach()

    return run_step


def create_source_step(source_model: nn.Module) -> Step:
    """Create a step that only predicts."""
    return torch.no_grad()(deepcopy(source_model).eval())


def plain_tent(source_model: nn.Module) -> Step:
    """Create a TENT step."""
    model, _, optimizer = configure_model(source_model)
    return _create_entropy_step(model, optimizer, lambda losses: losses.mean().backward())


def plain_sar(source_model: nn.Module, margin: float = math.inf, rho: float = 0.05) -> Step:
    """Create a SAR step with a perturbation of length `rho`, without model recovery."""
    model, parameters, optimizer = configure_model(source_model, TOP_LAYER_PREFIXES)

    def run_step(images: Tensor) -> Tensor:
        logits = model(images)
        losses = compute_entropy(logits)
        keep_mask = losses < margin
        gradients = torch.autograd.grad(losses[keep_mask].mean(), parameters)
        scale = rho / (torch.stack([gradient.norm() for gradient in gradients]).norm() + 1e-12)
        original_values = []
        for parameter, gradient in zip(parameters, gradients, strict=True):
            original_values.append(parameter.data.clone())
            parameter.data += scale * gradient
        losses = compute_entropy(model(images))[keep_mask]
        losses[losses < margin].mean().backward()
        for parameter, value in zip(parameters, original_values, strict=True):
            parameter.data = value
        optimizer.step()
        optimizer.zero_grad()
        return logits.detach()

    return run_step


def create_eta_step(source_model: nn.Module, margin: float, *, is_deyo: bool = False) -> Step:
    """Create an ETA step, or a DeYO step if `is_deyo`. The second filter of either method drops no sample."""
    model, _, optimizer = configure_model(source_model, TOP_LAYER_PREFIXES if is_deyo else ())

    def run_step(images: Tensor) -> Tensor:
        logits = model(images)
        losses = compute_entropy(logits)
        keep_mask = losses < margin
        weights = (margin - losses.detach()[keep_mask]).exp()
        if is_deyo:
            with torch.no_grad():
                shuffled_probabilities = model(shuffle_tiles(images[keep_mask])).softmax(1)
            weights = weights + (logits.detach()[keep_mask].softmax(1) - shuffled_probabilities).amax(1).exp()
        (weights * losses[keep_mask]).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return logits.detach()

    return run_step


def backward_per_group(source_model: nn.Module, ng: int) -> Step:
    """Create a Pareto step that runs one backward pass per group."""
    from paretotta.methods import min_norm_weights

    model, parameters, optimizer = configure_model(source_model)

    def set_gradients(losses: Tensor) -> None:
        group_losses = draw_group_weights(losses, ng) @ losses
        group_gradients = [torch.autograd.grad(loss, parameters, retain_graph=True) for loss in group_losses]
        jacobian = torch.stack([nn.utils.parameters_to_vector(gradients) for gradients in group_gradients])
        direction = min_norm_weights(jacobian @ jacobian.T) @ jacobian
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, gradient in zip(parameters, direction.split(sizes), strict=True):
            parameter.grad = gradient

    return _create_entropy_step(model, optimizer, set_gradients)


def torchjd_autojac(source_model: nn.Module, ng: int) -> Step:
    """Create a Pareto step with TorchJD's `autojac` engine."""
    from torchjd import autojac
    from torchjd.aggregation import MGDA

    model, parameters, optimizer = configure_model(source_model)

    def set_gradients(losses: Tensor) -> None:
        autojac.backward(draw_group_weights(losses, ng) @ losses, inputs=parameters)
        autojac.jac_to_grad(parameters, MGDA())

    return _create_entropy_step(model, optimizer, set_gradients)


def torchjd_autogram(source_model: nn.Module, ng: int, rho: float = 0, margin: float | None = None) -> Step:
    """Create a Pareto step with TorchJD's `autogram` engine.

    A nonzero `rho` makes it a ParetoSAM step. A `margin` adds SAR's entropy filter and frozen layers.
    """
    from torchjd.aggregation import MGDAWeighting
    from torchjd.autogram import Engine

    model, parameters, optimizer = configure_model(source_model, () if margin is None else TOP_LAYER_PREFIXES)
    has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    norm_layers = [
        module for module in model.modules() if isinstance(module, NORM_TYPES) and module.weight.requires_grad
    ]
    engine = Engine(*norm_layers, batch_dim=None if has_batch_norm else 0)

    def run_forward_backward(images: Tensor, group_weights: Tensor) -> Tensor:
        optimizer.zero_grad()
        logits = model(images)
        losses = compute_entropy(logits)
        if margin is not None:
            group_weights = group_weights * (losses.detach() < margin)
            group_weights = group_weights[group_weights.sum(1) > 0]
        if has_batch_norm:
            gramian = engine.compute_gramian(group_weights @ losses)
        else:
            gramian = group_weights @ engine.compute_gramian(losses) @ group_weights.T
        losses.backward(MGDAWeighting()(gramian) @ group_weights)
        return logits.detach()

    def run_step(images: Tensor) -> Tensor:
        group_weights = draw_group_weights(images, ng)
        logits = run_forward_backward(images, group_weights)
        if rho:
            theta = nn.utils.parameters_to_vector(parameters).detach()
            ascent = nn.utils.parameters_to_vector([parameter.grad for parameter in parameters])
            nn.utils.vector_to_parameters(theta + rho * ascent / (ascent.norm() + 1e-12), parameters)
            run_forward_backward(images, group_weights)
            nn.utils.vector_to_parameters(theta, parameters)
        optimizer.step()
        return logits

    return run_step
