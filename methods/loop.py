"""Algorithm 1, for any objective and any two directions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .adapter import BuiltInAdapter
from .forward import Forward
from .gradients.differentiator import Differentiator
from .model.flat_parameters import FlatParameters
from .model.parameter_selection import select_parameters
from .objective import Objective, Step
from .registry.options import option
from .registry.updates import DIRECTIONS
from .runners.phase_runner import PhaseRunner, StepConfig
from .step.optimizer import FlatOptimizer, OptimizerOptions
from .step.solver import SOLVERS


class UpdateLoop(BuiltInAdapter, OptimizerOptions):
    """The adapter of every objective. It minimizes `objective` with the directions `perturb` and `descend`."""

    ng: int = option(int, 8, "Number of groups that a batch is split into.", low=1)
    rho: float = option(float, 0.05, "Length ρ of the perturbation.", low=0)
    solver: str = option(str, "exact", "How Eq. 7 is solved.", choices=tuple(SOLVERS))
    perturb: Any = option(str, "none", "Direction of the perturbation.", choices=("none", *DIRECTIONS))
    descend: Any = option(str, "mean", "Direction of the update.", choices=tuple(DIRECTIONS))
    batch_statistics: bool = option(bool, True, "Whether BatchNorm uses the test batch's statistics or the source's.")
    parameters: str = option(
        str, "norm", "Parameters that adapt: norm, all, or comma-separated glob patterns.", is_list=True
    )
    steps: int = option(int, 1, "Steps on each batch.", low=1)
    score: str = option(str, "before", "Score a batch before its steps, or after.", choices=("before", "after"))
    constants = BuiltInAdapter.constants | {"_differentiator"}

    def __init__(self, model: nn.Module, options: Mapping[str, Any], seed: int, objective: Objective) -> None:
        self.objective = objective
        super().__init__(model, options, seed)

    def update(self, phases: PhaseRunner) -> Tensor:
        """Take one step of Algorithm 1 from θ_t to θ_t+1, and return the logits at θ_t.

        A phase computes each sample's loss, the gradients of the `ng` groups, and their combination into one direction:
        with the weights of Eq. 7 for "pareto", or with equal weights (Eq. 2) for "mean".
        """
        theta = self.weights.theta
        if self.perturb == "none":
            descent = phases.compute_descent(self.descend)  # Eqs. 7 and 8
            at_theta = descent.evaluation
        else:
            ascent = phases.compute_ascent(self.perturb)  # lines 2 and 3: Eq. 10
            at_theta = ascent.evaluation
            if ascent.direction is None:  # The objective kept no sample.
                descent = ascent
            else:
                epsilon = self.rho * ascent.direction / (ascent.direction.norm() + 1e-12)  # line 4: Eq. 11
                with self.weights.substitute_theta(theta + epsilon):
                    descent = phases.compute_descent(self.descend, ascent)  # lines 5 and 6: Eq. 13

        with torch.no_grad():
            if descent.direction is not None or self.objective.steps_when_empty:
                d = torch.zeros_like(theta) if descent.direction is None else descent.direction
                self.flat_optimizer.step(d + self.objective.penalty_gradient(self.weights))  # line 7: θ ← θ − ηd
            counter = self._model_runner.counter
            self.objective.after_step(
                Step(first=at_theta, last=descent.evaluation, weights=self.weights, counter=counter)
            )
        return at_theta.logits

    def step(self, images: Tensor) -> Tensor:
        """Select the images to adapt on, take `steps` updates on them, and return the logits of `images`."""
        logits: Tensor | None = None
        training_images: Tensor | None = images
        if type(self.objective).choose_images is not Objective.choose_images:
            logits, training_images = self._score_and_choose_images(images)
        if training_images is not None:
            for step_index in range(self.steps):
                # Only the first forward pass on the test images updates the running statistics and is scored.
                phases = self._create_phase_runner(training_images, step_index, track_statistics=logits is None)
                step_logits = self.update(phases)
                self.diagnostics |= phases.diagnostics
                if logits is None:
                    logits = step_logits
        with torch.no_grad():
            if self.score == "after":
                with self._use_scoring_model():
                    logits = self._eager_runner.run_with_fallback(lambda: self.forward(images))
            assert logits is not None
            return self.objective.predict(logits)

    def setup(self) -> None:
        runner = self._model_runner
        if self.batch_statistics:
            runner.private_model.set_batch_norm_policy(self.objective.create_batch_norm_policy(self.model))
        self.weights = FlatParameters(runner, select_parameters(self.model, self.parameters, self.objective.adapts))
        self.flat_optimizer = FlatOptimizer(self.weights, self)
        self._differentiator = Differentiator(runner, self.weights)
        self.objective.setup(Forward(runner), self.weights)

    def export(self) -> nn.Module:
        with self._use_scoring_model():
            return super().export()

    def _create_phase_runner(self, images: Tensor, step_index: int, *, track_statistics: bool) -> PhaseRunner:
        config = StepConfig(
            seed=self.seed,
            batch_index=self.batches,
            step_index=step_index,
            group_count=self.ng,
            solver=self.solver,
            record_cosines=self.record_cosines,
            track_statistics=track_statistics,
        )
        return PhaseRunner(
            eager_runner=self._eager_runner,
            objective=self.objective,
            differentiator=self._differentiator,
            images=images,
            config=config,
        )

    @torch.no_grad()
    def _score_and_choose_images(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the logits of `images`, and the images that the objective chooses to step on, if there are any."""
        forward = self._eager_runner.create_forward()
        with self._use_scoring_model(), self._model_runner.private_model.track_statistics(images):
            logits = forward(images)
        chosen_images = self.objective.choose_images(images, logits, forward)
        if chosen_images is None or not len(chosen_images):
            return logits, None
        return logits, self.prepare(chosen_images)

    @contextmanager
    def _use_scoring_model(self) -> Iterator[None]:
        """Switch to the parameters and the BatchNorm statistics that are scored and exported."""
        teacher = self.objective.get_scoring_weights()
        parameter_context = nullcontext() if teacher is None else self.weights.substitute_theta(teacher)
        with parameter_context, self._model_runner.private_model.use_scoring_mode():
            yield
