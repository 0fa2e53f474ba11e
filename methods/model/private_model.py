"""The model that an adapter owns, with its mutable state."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from paretotta.methods.errors import MethodError
from paretotta.methods.step.randomness import fork_rng

from .batch_norm import BatchNormPolicy, is_transient_attribute
from .cloning import clone_model
from .mutations import ModelMutationTracker
from .parameter_selection import ParameterSelection
from .precision import get_named_tensors, promote_to_float32

# The attribute that `transfer_ownership` sets and `PrivateModel` removes. Its value is the id of the marked model, so
# that a copy of that model does not count as transferred.
_OWNERSHIP_ATTRIBUTE = "_paretotta_transferred_id"


def transfer_ownership(model: nn.Module) -> nn.Module:
    """Declare that the caller no longer uses `model`, so that the next `adapt` call uses it without a copy.

    Returns:
        `model` itself.
    """
    vars(model)[_OWNERSHIP_ATTRIBUTE] = id(model)
    return model


class PrivateModel:
    """Owns the adapter's copy of the user's model. Other classes read its attributes and never assign them.

    Attributes:
        module: The copy, in eval mode.
        selection: The parameters that adapt.
        batch_norm_policy: The policy that controls the BatchNorm layers, or None to use their stored statistics.
        is_frozen: Whether `freeze` has been called.
        trainable_names: The names of the parameters that required gradients in the user's model.
        original_dtypes: The dtype of each tensor before its promotion to float32, by name.
    """

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise MethodError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
        if any(map(nn.parameter.is_lazy, get_named_tensors(model).values())):
            raise MethodError("The model has lazy layers without weights. Load its weights, or run it once, first.")
        is_transferred = vars(model).get(_OWNERSHIP_ATTRIBUTE) == id(model)
        self._original = None if is_transferred else weakref.ref(model)
        self.module = model if is_transferred else clone_model(model)
        for submodule in self.module.modules():
            vars(submodule).pop(_OWNERSHIP_ATTRIBUTE, None)
        # The result of `eval()` is not used, because a model that overrides `train()` may return None.
        self.module.eval()
        self.selection = ParameterSelection()
        self.batch_norm_policy: BatchNormPolicy | None = None
        self.is_frozen = False
        self.trainable_names = {name for name, parameter in self.module.named_parameters() if parameter.requires_grad}
        self.original_dtypes: dict[str, torch.dtype] = {}
        self._mutation_tracker: ModelMutationTracker | None = None

    def replace_module(self, module: nn.Module) -> None:
        self.module = module

    def set_selection(self, selection: ParameterSelection) -> None:
        self.selection = selection

    def set_batch_norm_policy(self, policy: BatchNormPolicy) -> None:
        self.batch_norm_policy = policy

    def freeze(self, *, use_float32: bool) -> None:
        """Disable the gradients of all parameters, and promote 16-bit tensors to float32 if `use_float32` is set."""
        for parameter in self.module.parameters():
            parameter.requires_grad_(False)
        self.is_frozen = True
        if use_float32:
            self.original_dtypes = promote_to_float32(self.module)

    def record_initial_state(self) -> None:
        """Make the model's current state the baseline of state dicts and resets."""
        self._mutation_tracker = self._create_mutation_tracker()

    @property
    def mutation_tracker(self) -> ModelMutationTracker:
        """The tracker of all state but the adapted parameters. It exists after `record_initial_state`."""
        assert self._mutation_tracker
        return self._mutation_tracker

    @property
    def device(self) -> torch.device:
        reference = self._find_floating_point_tensor()
        return torch.device("cpu") if reference is None else reference.device

    def prepare_images(self, images: Tensor) -> Tensor:
        """Convert `images` to the model's device and dtype. An inference tensor is cloned for use with autograd."""
        reference = self._find_floating_point_tensor()
        if reference is not None:
            images = images.to(reference)
        return images.clone() if images.is_inference() else images

    def get_original_tensor_names(self) -> dict[int, str]:
        """Return the names of the tensors of the user's model by id, or nothing if that model no longer exists."""
        original = self._original() if self._original else None
        if original is None:
            return {}
        return {id(tensor): name for name, tensor in get_named_tensors(original).items()}

    def track_statistics(self, images: Tensor) -> AbstractContextManager[None]:
        """Return the BatchNorm policy's context for the one forward pass that sees the unmodified test `images`."""
        return self.batch_norm_policy.track_statistics(len(images)) if self.batch_norm_policy else nullcontext()

    def use_scoring_mode(self) -> AbstractContextManager[None]:
        """Return the BatchNorm policy's context for forward passes that only score."""
        return self.batch_norm_policy.use_scoring_mode() if self.batch_norm_policy else nullcontext()

    @contextmanager
    def roll_back_mutations(self) -> Iterator[list[str]]:
        """Restore the model and torch's generators on exit.

        Yields:
            A list that is filled on exit with the keys of the members that the block mutated.
        """
        if self._mutation_tracker:
            tracker = self._mutation_tracker
            saved_state = tracker.state_dict()
        else:
            tracker = self._create_mutation_tracker()
            saved_state = {}
        saved_parameters = {name: parameter.detach().clone() for name, parameter in self.selection.parameters.items()}
        mutated_keys: list[str] = []
        try:
            with fork_rng(self.device):
                yield mutated_keys
        finally:
            restored_keys = tracker.load_state_dict(saved_state)
            mutated_keys.extend(key for key in restored_keys if not is_transient_attribute(*tracker.resolve_key(key)))
            for name, value in saved_parameters.items():
                self.selection.parameters[name].data.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        return {
            "mutations": self.mutation_tracker.state_dict(),
            "batch_norm_policy": self.batch_norm_policy.state_dict() if self.batch_norm_policy else {},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.mutation_tracker.load_state_dict(state["mutations"])
        if self.batch_norm_policy:
            self.batch_norm_policy.load_state_dict(state["batch_norm_policy"])

    def _create_mutation_tracker(self) -> ModelMutationTracker:
        return ModelMutationTracker(self.module, ignored_tensors=self.selection.parameters.values())

    def _find_floating_point_tensor(self) -> Tensor | None:
        tensors = chain(self.module.parameters(), self.module.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), None)
