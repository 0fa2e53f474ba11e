"""Tracking of the state that a model mutates: parameters, buffers, and attributes such as a counter or a cache."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from .cloning import deep_copy
from .equality import SCALAR_TYPES, is_deep_equal
from .layers import is_scripted

# The internal attributes of every module. The parameters, buffers and children in them are tracked individually.
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
# The value in a state dict of a member that the model has deleted.
DELETED = "<deleted by the model>"


class ModelMutationTracker:
    """Compares a model's members with their initial values.

    A member is a parameter, buffer, child or attribute of any submodule, and its key is "module name.member name". The
    state dict holds only the members that differ, so it is usually empty.
    """

    def __init__(self, model: nn.Module, ignored_tensors: Iterable[Tensor] = ()) -> None:
        self._modules = dict(model.named_modules())
        self._ignored_ids = {id(tensor) for tensor in ignored_tensors}
        self._tensors = [*model.parameters(), *model.buffers()]
        self._declared_names = {name: _get_declared_names(module) for name, module in self._modules.items()}
        self._initial_objects = self._get_members()
        self._initial_values = self._copy_members(self._initial_objects)

    def get_mutations(self) -> dict[str, Any]:
        """Return the members that differ from their initial values, by key and without copying them."""
        return _get_differences(self._get_members(), baseline=self._initial_values)

    def state_dict(self) -> dict[str, Any]:
        return self._copy_members(self.get_mutations())

    def load_state_dict(self, state: Mapping[str, Any]) -> list[str]:
        """Set all members to their values in `state`, or else to their initial ones, and return the changed keys."""
        differences = _get_differences({**self._initial_values, **state}, baseline=self._get_members())
        self.write_members(differences)
        return list(differences)

    def resolve_key(self, key: str) -> tuple[nn.Module, str]:
        """Return the module that owns the member `key`, and the member's name in it."""
        module_name, _, member_name = key.rpartition(".")
        return self._modules[module_name], member_name

    def read_members(self, keys: Collection[str]) -> dict[str, Any]:
        """Copy only the members `keys`, which is far cheaper than `state_dict`."""
        if not keys:
            return {}
        return self._copy_members({key: getattr(*self.resolve_key(key), DELETED) for key in keys})

    @torch.no_grad()
    def write_members(self, values: Mapping[str, Any]) -> None:
        """Set the members to copies of `values`, in place where that is possible."""
        for key, value in self._copy_members(values).items():
            if isinstance(value, str) and value == DELETED:
                self._delete_member(key)
                continue
            module, name = self.resolve_key(key)
            current: Any = getattr(module, name, None)
            # An object that a forward pass assigned may have another owner, so it is replaced and not overwritten.
            if current is self._initial_objects.get(key) and _try_overwrite(current, value):
                continue
            is_parameter = isinstance(current, nn.Parameter) and isinstance(value, Tensor)
            setattr(module, name, nn.Parameter(value, current.requires_grad) if is_parameter else value)

    def _delete_member(self, key: str) -> None:
        module, name = self.resolve_key(key)
        declared_names = self._declared_names[key.rpartition(".")[0]]
        was_none_buffer = name not in vars(module) and name in declared_names and key not in self._initial_values
        if was_none_buffer:
            setattr(module, name, None)
        elif hasattr(module, name):
            delattr(module, name)

    def _get_members(self) -> dict[str, Any]:
        return {
            f"{module_name}.{name}": value
            for module_name, module in self._modules.items()
            for name, value in _iterate_members(module)
            if id(value) not in self._ignored_ids
        }

    def _copy_members(self, members: Mapping[str, Any]) -> dict[str, Any]:
        # A container of the model's layers or parameters must keep referring to them, not to copies.
        memo = {id(part): part for part in chain(self._modules.values(), self._tensors)}
        objects = {
            key: value for key, value in members.items() if not isinstance(value, (Tensor, nn.Module, *SCALAR_TYPES))
        }
        tensors = {key: value.detach().clone() for key, value in members.items() if isinstance(value, Tensor)}
        return {**members, **tensors, **deep_copy(objects, memo)}


def _iterate_members(module: nn.Module) -> Iterator[tuple[str, Any]]:
    yield from module.named_parameters(recurse=False, remove_duplicate=False)
    yield from module.named_buffers(recurse=False, remove_duplicate=False)
    yield from module.named_children()
    # The attributes of a scripted module are all TorchScript internals.
    if not is_scripted(module):
        yield from ((name, value) for name, value in vars(module).items() if name not in _MODULE_INTERNALS)


def _get_declared_names(module: nn.Module) -> frozenset[str]:
    """Return the attribute names of `module`, including buffers that are None.

    Torch's layers are skipped, because `dir` is slow and they never assign such a buffer.
    """
    is_torch_layer = type(module).__module__.startswith("torch.nn.modules")
    return frozenset() if is_torch_layer else frozenset(dir(module))


def _get_differences(members: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, Any]:
    """Return the assignments that turn `baseline` into `members`, with `DELETED` for the keys to remove."""
    changed = {
        key: value for key, value in members.items() if key not in baseline or not is_deep_equal(baseline[key], value)
    }
    return changed | {key: DELETED for key in baseline if key not in members}


def _try_overwrite(current: Any, value: Any) -> bool:
    """Copy `value` into `current`, to which a closure or another layer may refer. Return whether that was possible."""
    if isinstance(current, Tensor) and isinstance(value, Tensor):
        if current.grad_fn is not None:
            return False
        # The storage is replaced, because the shape may have changed.
        current.data = value.to(current.device)
    elif type(current) is not type(value) or callable(current):
        return False
    elif isinstance(current, list):
        current[:] = value
    elif isinstance(current, dict | set):
        current.clear()
        current.update(value)
    elif hasattr(current, "__dict__") and not isinstance(current, Collection):
        vars(current).clear()
        vars(current).update(vars(value))
    else:
        return False
    return True
