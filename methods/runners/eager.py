"""Eager execution, with one retry without fast paths."""

import logging
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from paretotta.methods.errors import FastPathError
from paretotta.methods.forward import Forward
from paretotta.methods.model.outputs import ModelOutput
from paretotta.methods.model.runner import ModelRunner

logger = logging.getLogger(__name__)


class EagerRunner:
    """Runs functions that use `model_runner`, and falls back to plain PyTorch if a fast path fails."""

    def __init__(self, model_runner: ModelRunner) -> None:
        self.model_runner = model_runner

    def run_with_fallback[T](self, function: Callable[[], T]) -> T:
        """Call `function`. If it raises `FastPathError`, disable all fast paths and call it again.

        The model's state and the CPU generator are restored before the retry, so `function` must change nothing else.
        """
        runner = self.model_runner
        fast_paths = runner.fast_paths
        if not fast_paths.is_enabled:
            runner.reset_usage_tracking()
            return function()

        mutation_tracker = runner.private_model.mutation_tracker
        saved_members = mutation_tracker.read_members(runner.inspection.mutated_keys)
        rng_state = torch.get_rng_state()
        # Usage tracking is slow, and it is needed only if some adapted parameters are idle.
        runner.reset_usage_tracking(is_enabled=bool(runner.inspection.idle_names))
        try:
            with fast_paths.mark_retryable():
                return function()
        except FastPathError as error:
            # The exception is not kept, because its traceback would hold the failed graph during the retry.
            cause = str(error)
            log_level = error.log_level
        finally:
            runner.reset_usage_tracking()

        mutation_tracker.write_members(saved_members)
        torch.set_rng_state(rng_state)
        fast_paths.set_enabled(False)
        try:
            result = function()
        except Exception:
            # The error also occurs without fast paths, so they were not its cause.
            fast_paths.set_enabled(True)
            raise
        message = "All fast paths are disabled, because a pass succeeded only without them. Cause: %s"
        runner.fallback_log.log_once(logger, log_level, "all-fast-paths", message, cause)
        return result

    def create_forward(self) -> Forward:
        """Create a `Forward` that retries each pass separately, for code that cannot be repeated as a whole."""
        return _RetryingForward(self)


class _RetryingForward(Forward):
    """Runs each forward pass through `EagerRunner.run_with_fallback`."""

    def __init__(self, eager_runner: EagerRunner) -> None:
        super().__init__(eager_runner.model_runner)
        self._eager_runner = eager_runner

    def _run_model(self, images: Tensor, sample_indices: Tensor | None) -> ModelOutput:
        return self._eager_runner.run_with_fallback(partial(self._model_runner.run, images))
