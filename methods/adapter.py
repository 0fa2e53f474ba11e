"""The base class of every method: a private model, seeded randomness, resets, state dicts and the export."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from .errors import MethodError
from .model.export import export_model
from .model.provenance import get_provenance
from .model.runner import ModelRunner
from .registry.declarations import MethodDeclarations
from .registry.options import option
from .runners.eager import EagerRunner
from .step.randomness import seed_torch
from .step.state import STATE_FORMAT_VERSION, Stateful

# The other keys of a state dict are attribute names, which this key cannot collide with.
_FORMAT_VERSION_KEY = "format-version"


class Adapter(MethodDeclarations, Stateful):
    """A callable that scores a batch of images and adapts to it. `adapt` creates one.

    Subclass it for a method that is not an objective: override `step`, and `setup` if the method has state. Instance
    attributes are reset and checkpointed automatically, and torch's global generator is seeded for each batch.

    Attributes:
        options: The method's resolved options by name, including the inputs that `needs` requests.
        seed: The seed of all random draws.
        batches: The number of batches since construction or the last `reset()`.
        diagnostics: The measurements of the latest batch by name, such as `norm_ratio` and `group_conflict_update`.
            Tensors stay on their device, so recording them causes no synchronization.
        record_cosines: Set it to True to add the cosine of each sample's gradient with each phase's direction to
            `diagnostics`, as `cosines_perturb` and `cosines_descend`. It does not change the predictions.
        reset_every: The number of batches after which the method returns to its initial state, or None for never.

    Examples:
        >>> class Temperature(Adapter):
        ...     defaults = {"temperature": 2.0}
        ...
        ...     def step(self, images):
        ...         return self.forward(images) / self.options["temperature"]
    """

    reset_every: int | None = option(int, None, "Return to the source model after this many batches.", low=1)
    constants = frozenset({"options", "seed", "diagnostics", "record_cosines", "_initial_state"})

    def __init__(self, model: nn.Module, options: Mapping[str, Any], seed: int) -> None:
        self._model_runner = ModelRunner(model)
        self.options = options
        self.seed = seed
        self.batches = 0
        self.diagnostics: dict[str, float | Tensor] = {}
        self.record_cosines = False
        with self._model_runner.invoker.isolate_from_caller():
            self.reseed()
            self._configure_model()
            self.setup()
            self._model_runner.finish_setup()
            self._initial_state = self.state_dict()

    def setup(self) -> None:
        """Prepare `self.model` and create the method's state. This runs once, and `reset` returns to its result."""

    def step(self, images: Tensor) -> Tensor:
        """Compute the logits to be scored, and adapt. Gradients are enabled.

        Args:
            images: Input batch of shape (batch_size, channels, height, width), on the model's device and in its dtype.

        Returns:
            Logits of shape (batch_size, class_count).

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError

    def __call__(self, images: Tensor) -> Tensor:
        """Score a batch and adapt to it.

        The caller's random generators, gradient mode and `images` are not changed.

        Args:
            images: Floating-point batch of shape (batch_size, channels, height, width), on any device.

        Returns:
            Detached logits of shape (batch_size, class_count), on the model's device.

        Raises:
            MethodError: If `images` has an integer dtype, or if the model cannot be adapted.
        """
        if not images.is_floating_point():
            raise MethodError(f"images must have a floating-point dtype, got {images.dtype}. Divide bytes by 255.")
        with self._model_runner.invoker.isolate_from_caller():
            if self.reset_every and self.batches and self.batches % self.reset_every == 0:
                self._reset_periodically()
            self.diagnostics = {}
            self.reseed()
            logits = self.step(self._begin_batch(self.prepare(images)))
        self.batches += 1
        return logits.detach()

    def forward(self, images: Tensor) -> Tensor:
        """Run `self.model`, count the pass, and extract the logits from its output.

        Args:
            images: Input batch of shape (batch_size, channels, height, width), on the model's device and in its dtype.

        Returns:
            Logits of shape (batch_size, class_count), in float32 or float64.
        """
        return self._model_runner.run(images).logits

    def prepare(self, images: Tensor) -> Tensor:
        """Convert images for `forward`.

        Args:
            images: A floating-point tensor on any device.

        Returns:
            The detached images, on the model's device and in its dtype.
        """
        return self._model_runner.private_model.prepare_images(images.detach())

    def reseed(self, step: int = 0) -> None:
        """Seed torch's global generators from `seed` and `batches`. This happens automatically before each `step`.

        Args:
            step: The index of the step, for a method that takes several on one batch.
        """
        seed_torch(self.seed, self.batches, step, self._model_runner.private_model.device)

    def reset(self) -> None:
        """Restore the state just after construction."""
        self.load_state_dict(self._initial_state)

    def state_dict(self) -> dict[str, Any]:
        """Copy everything that later predictions depend on.

        Returns:
            The state, with its format version. It contains no frozen weights that are unchanged.
        """
        return {_FORMAT_VERSION_KEY: STATE_FORMAT_VERSION, **super().state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state, so that later predictions equal those of the adapter that saved it.

        Args:
            state: A result of `state_dict()` from an adapter with the same model, method and options.

        Raises:
            MethodError: If `state` has no format version, or another one than this release writes. The adapter is then
                unchanged.
        """
        attributes = dict(state)
        format_version = attributes.pop(_FORMAT_VERSION_KEY, None)
        if format_version != STATE_FORMAT_VERSION:
            actual = "0 (unversioned)" if format_version is None else repr(format_version)
            raise MethodError(
                f"state has format version {actual}, expected {STATE_FORMAT_VERSION}. Load it with the release of "
                "paretotta that saved it, or adapt again from the source model."
            )
        super().load_state_dict(attributes)

    def export(self) -> nn.Module:
        """Copy the adapted model.

        Returns:
            A module of the source model's class and dtypes, in eval mode, with the adapted parameters and BatchNorm
            statistics. It shares nothing with the adapter.
        """
        return export_model(self._model_runner.private_model)

    def inspect_model(self, images: Tensor) -> dict[str, Any]:
        """Run the model checks of the first batch without adapting.

        Args:
            images: A batch like the first one, of shape (batch_size, channels, height, width).

        Returns:
            The results as built-in types, for `load_inspection`.

        Raises:
            MethodError: If the model cannot be adapted with this method.
        """
        runner = self._model_runner
        with runner.counter.discard_counts(), runner.invoker.isolate_from_caller():
            self._validate_model(self._begin_batch(self.prepare(images)))
        return runner.inspector.create_report()

    def load_inspection(self, inspection: Mapping[str, Any]) -> None:
        """Adopt the results of another adapter's inspection, so that the first batch does not repeat it.

        Args:
            inspection: A result of `inspect_model` from an adapter with an equal model and the same method.
        """
        self._model_runner.inspector.load_report(inspection)

    @property
    def model(self) -> nn.Module:
        """The adapter's private copy of the model, in eval mode. `setup` may modify or replace it."""
        return self._model_runner.private_model.module

    @model.setter
    def model(self, model: nn.Module) -> None:
        self._model_runner.private_model.replace_module(model)

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of `forward_passes`, `backward_passes` and `recoveries` so far."""
        return self._model_runner.counter.counts

    @property
    def provenance(self) -> dict[str, Any]:
        """How the adapter has run so far.

        `gradient_path` is "one-pass", "general", or None if no step needed group gradients. `memory_layout` is
        "channels-last" or "contiguous". `adapted_tensors` and `adapted_parameters` count the tensors that adapt and
        their elements.
        """
        return get_provenance(self._model_runner)

    def _configure_model(self) -> None:
        """Leave the model trainable and the fast paths disabled, because a subclass may use the model in any way."""

    def _begin_batch(self, images: Tensor) -> Tensor:
        # A subclass may pass the images directly to a model that modifies its input.
        return images.contiguous().clone()

    def _validate_model(self, images: Tensor) -> None:
        """Check nothing, because only the subclass knows how it uses the model."""

    def _reset_periodically(self) -> None:
        """Restore the initial state, except for the batch count, the pass counts and what is known about the model."""
        runner_state = self._initial_state["_model_runner"] | self._model_runner.get_execution_state()
        self.load_state_dict(self._initial_state | {"batches": self.batches, "_model_runner": runner_state})


class BuiltInAdapter(Adapter):
    """An adapter with a frozen model and fast paths.

    Fast paths are safe because subclasses run the model only through the model runner, and only inside
    `EagerRunner.run_with_fallback`.

    Attributes:
        updates_parameters: Whether the subclass takes gradient steps, and so needs float32 parameters.
    """

    constants = Adapter.constants | {"_eager_runner"}
    updates_parameters: ClassVar[bool] = True

    def _configure_model(self) -> None:
        self._model_runner.private_model.freeze(use_float32=self.updates_parameters)
        self._eager_runner = EagerRunner(self._model_runner)

    def _begin_batch(self, images: Tensor) -> Tensor:
        self._model_runner.inspector.inspect_once(images)
        return images

    def _validate_model(self, images: Tensor) -> None:
        """Check that every adapted parameter that the model uses gets a gradient."""
        weights = getattr(self, "weights", None)
        if weights is not None:
            with self._model_runner.private_model.roll_back_mutations():
                self._eager_runner.run_with_fallback(
                    lambda: weights.compute_gradient(self.forward(images).logsumexp(1).sum())
                )
