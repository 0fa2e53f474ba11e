"""One phase of Algorithm 1: the losses at the current parameters, their gradients, and one direction from those."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from paretotta.methods.errors import FastPathError, MethodError
from paretotta.methods.gradients.differentiator import INCOMPLETE_JACOBIAN_CAUSE, Differentiator
from paretotta.methods.gradients.loss_graph import LossGraph
from paretotta.methods.objective import Objective
from paretotta.methods.registry.updates import SOLVER_DIRECTIONS
from paretotta.methods.step.diagnostics import Diagnostics, compute_cosines, compute_diagnostics
from paretotta.methods.step.directions import DirectionFunction, compute_direction
from paretotta.methods.step.group_gradients import GroupGradients
from paretotta.methods.step.grouping import SampleGroups
from paretotta.methods.step.phase import Evaluation, Phase
from paretotta.methods.step.randomness import RngPurpose, create_rng, seed_torch
from paretotta.methods.step.tensors import to_device

from .eager import EagerRunner
from .phase_forward import PhaseForward
from .sample_skipping import SampleSkipper


@dataclass(frozen=True, kw_only=True)
class StepConfig:
    """The settings of one step.

    Attributes:
        seed: The adapter's seed. With the two indices, it determines all random draws.
        batch_index: The index of the batch in the stream.
        step_index: The index of the step on this batch.
        group_count: The option `ng`.
        solver: The option `solver`.
        record_cosines: Whether to compute the cosine of each sample's gradient with the direction.
        track_statistics: Whether the first phase updates BatchNorm's running statistics.
    """

    seed: int
    batch_index: int
    step_index: int
    group_count: int
    solver: str
    record_cosines: bool
    track_statistics: bool


@dataclass(frozen=True, kw_only=True)
class _PhaseGradients:
    """The gradients of a phase, after its autograd graph has been freed.

    Attributes:
        evaluation: The objective's values.
        groups: The partition of the kept samples.
        direct_gradient: The part that needs no solver: the batch loss's gradient, plus Eq. 2 for the direction "mean".
        group_gradients: The input of every other direction, or None if no sample is kept.
        jacobian: The per-sample gradients, if the one-pass path computed them.
        diagnostic_jacobian: The per-sample gradients, if they were computed for `record_cosines`.
    """

    evaluation: Evaluation
    groups: SampleGroups
    direct_gradient: Tensor | None
    group_gradients: GroupGradients | None = None
    jacobian: Tensor | None = None
    diagnostic_jacobian: Tensor | None = None


class _ForwardResult(NamedTuple):
    graph: LossGraph
    evaluation: Evaluation
    groups: SampleGroups


class PhaseRunner:
    """Runs the phases of one step on `images`.

    Attributes:
        diagnostics: The measurements of the phases so far. Those of the descent replace those of the perturbation.
    """

    def __init__(
        self,
        *,
        eager_runner: EagerRunner,
        objective: Objective,
        differentiator: Differentiator,
        images: Tensor,
        config: StepConfig,
    ) -> None:
        self._eager_runner = eager_runner
        self._model_runner = eager_runner.model_runner
        self._objective = objective
        self._differentiator = differentiator
        self._images = images
        self._config = config
        self._skipper = SampleSkipper(self._model_runner, objective, images)
        self.diagnostics: Diagnostics = {}

    def compute_ascent(self, direction: str | DirectionFunction) -> Phase:
        """Run the perturbation phase, which draws new groups."""
        return self._run_phase("perturb", direction, first_phase=None)

    def compute_descent(self, direction: str | DirectionFunction, ascent: Phase | None = None) -> Phase:
        """Run the descent phase on the groups of `ascent`, or on new groups if there was no perturbation."""
        return self._run_phase("descend", direction, first_phase=ascent)

    def _run_phase(
        self, name: Literal["perturb", "descend"], direction: str | DirectionFunction, first_phase: Phase | None
    ) -> Phase:
        gradients = self._eager_runner.run_with_fallback(partial(self._compute_gradients, direction, first_phase))
        if first_phase is None:
            self._skipper.record_first_phase(
                gradients.groups.keep, gradients.evaluation.logits, has_second_phase=name == "perturb"
            )
        vector = gradients.direct_gradient
        if gradients.group_gradients is not None:
            combined = compute_direction(direction, gradients.group_gradients)
            self.diagnostics |= compute_diagnostics(
                gradients.group_gradients, gradients.jacobian, combined, uses_solver=direction in SOLVER_DIRECTIONS
            )
            vector = combined if vector is None else combined + vector
        if gradients.diagnostic_jacobian is not None and vector is not None:
            self.diagnostics[f"cosines_{name}"] = compute_cosines(gradients.diagnostic_jacobian, vector)
        return Phase(evaluation=gradients.evaluation, groups=gradients.groups, direction=vector)

    def _compute_gradients(self, direction: str | DirectionFunction, first_phase: Phase | None) -> _PhaseGradients:
        """Run the forward and backward passes. The autograd graph is freed when this method returns."""
        differentiator = self._differentiator
        needs_groups = direction != "mean"
        graph, evaluation, groups = self._run_forward(first_phase, needs_groups=needs_groups)
        if groups.is_empty:
            batch_loss_gradient = differentiator.compute_batch_loss_gradient(graph)
            return _PhaseGradients(evaluation=evaluation, groups=groups, direct_gradient=batch_loss_gradient)

        diagnostic_jacobian = None
        if self._config.record_cosines:
            diagnostic_jacobian = differentiator.compute_diagnostic_jacobian(graph, groups.keep)
        if not needs_groups:
            return _PhaseGradients(
                evaluation=evaluation,
                groups=groups,
                direct_gradient=differentiator.compute_mean_gradient(graph, groups.keep),
                diagnostic_jacobian=diagnostic_jacobian,
            )

        batch_loss_gradient = differentiator.compute_batch_loss_gradient(graph)
        membership = groups.membership
        rows, jacobian = differentiator.compute_group_rows(graph, membership)
        group_gradients = GroupGradients(rows=rows, sizes=membership.sum(1), solver=self._config.solver, rng=groups.rng)
        # The result of the one-pass completeness check reaches the host as NaN in the Gram matrix.
        if jacobian is not None and not np.isfinite(group_gradients.gram).all():
            if evaluation.losses.isfinite().all():
                raise FastPathError(f"{INCOMPLETE_JACOBIAN_CAUSE}, or are not finite")
            raise FastPathError("the losses are not finite, so the one-pass check failed", log_level=logging.INFO)
        return _PhaseGradients(
            evaluation=evaluation,
            groups=groups,
            direct_gradient=batch_loss_gradient,
            group_gradients=group_gradients,
            jacobian=jacobian,
            diagnostic_jacobian=diagnostic_jacobian,
        )

    def _run_forward(self, first_phase: Phase | None, *, needs_groups: bool) -> _ForwardResult:
        config = self._config
        images = self._images
        # Both phases get the same random draws, so that they evaluate the same loss function.
        seed_torch(config.seed, config.batch_index, config.step_index, self._model_runner.private_model.device)
        hooks = None
        if needs_groups or config.record_cosines:
            hooks = self._differentiator.create_hooks(len(images), preserve_rounding=not needs_groups)
        forward = PhaseForward(self._model_runner, hooks)
        with hooks or nullcontext():
            logits, is_screened = self._compute_logits(forward, first_phase)
            _validate_logits(logits, len(images))
            losses, keep = self._objective.losses(images, logits, forward)
            _validate_losses(self._objective, losses, keep, len(images))
            batch_loss = self._objective.batch_loss(images, logits, forward)
            evaluation, groups = self._group_samples(
                logits.detach(), losses.detach(), keep, forward.get_detached_features(), first_phase
            )
            if is_screened and not groups.is_empty:
                losses = self._skipper.connect_losses(forward, logits, losses, groups.keep)
        _validate_batch_loss(self._objective, batch_loss)
        graph = LossGraph(
            losses=losses,
            batch_loss=batch_loss,
            inputs=forward.loss_inputs,
            hooks=hooks,
            has_per_sample_losses=self._skipper.has_per_sample_losses,
            image_element_count=images.numel(),
        )
        return _ForwardResult(graph=graph, evaluation=evaluation, groups=groups)

    def _compute_logits(self, forward: PhaseForward, first_phase: Phase | None) -> tuple[Tensor, bool]:
        """Return the logits, and whether they come from a screening pass and so have no graph through the model."""
        if first_phase is not None and self._skipper.should_reuse_mask(first_phase):
            return self._skipper.rerun_kept_samples(forward, first_phase), False
        tracks_statistics = first_phase is None and self._config.track_statistics
        with self._model_runner.private_model.track_statistics(self._images) if tracks_statistics else nullcontext():
            if self._skipper.should_screen():
                return self._skipper.screen_batch(forward), True
            return forward(self._images), False

    def _group_samples(
        self, logits: Tensor, losses: Tensor, keep: Tensor | None, features: Tensor | None, first_phase: Phase | None
    ) -> tuple[Evaluation, SampleGroups]:
        """Assign the kept samples to groups. This synchronizes with the device once, and only if `keep` is a mask."""
        if keep is None:
            mask = np.ones(len(losses), bool)
            losses_on_host = losses
        else:
            mask_values, losses_on_host = torch.stack([keep.to(losses), losses]).cpu()
            mask = mask_values.bool().numpy()
        if first_phase is None:
            config = self._config
            rng = create_rng(config.seed, config.batch_index, RngPurpose.GROUPS, config.step_index)
            groups = SampleGroups.draw_partition(mask, config.group_count, rng)
        else:
            groups = first_phase.groups.filter_samples(mask)
        keep_on_host = torch.from_numpy(groups.keep)
        evaluation = Evaluation(
            logits=logits,
            losses=losses,
            keep=keep_on_host if keep is None else to_device(keep_on_host, keep.device),
            features=features,
            keep_on_host=keep_on_host,
            losses_on_host=losses_on_host,
        )
        return evaluation, groups


def _validate_logits(logits: Tensor, batch_size: int) -> None:
    if logits.ndim != 2 or len(logits) != batch_size:
        raise MethodError(f"The model must return logits of shape (batch, classes), not {tuple(logits.shape)}.")


def _validate_losses(objective: Objective, losses: Tensor, keep: Tensor | None, batch_size: int) -> None:
    name = type(objective).__name__
    if losses.shape != (batch_size,):
        raise MethodError(f"{name}.losses() must return shape ({batch_size},), got {tuple(losses.shape)}.")
    if keep is not None and (keep.shape != losses.shape or keep.dtype != torch.bool):
        raise MethodError(
            f"{name}.losses() must return None or a torch.bool mask of shape ({batch_size},) as its second value, "
            f"got {keep.dtype} of shape {tuple(keep.shape)}."
        )


def _validate_batch_loss(objective: Objective, batch_loss: Tensor | None) -> None:
    if batch_loss is not None and batch_loss.ndim:
        name = type(objective).__name__
        raise MethodError(f"{name}.batch_loss() must return a scalar, got shape {tuple(batch_loss.shape)}.")
