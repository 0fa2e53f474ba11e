"""State dicts built from an object's attributes, so that a method needs no code to reset or resume."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

# The format of `Adapter.state_dict()`. Its keys are attribute names, so increment this number whenever an attribute of
# a built-in `Stateful` class is added, removed or renamed.
STATE_FORMAT_VERSION = 1


class Stateful:
    """A mixin that saves and restores every instance attribute, except functions and those named in `constants`.

    Attributes:
        constants: Names of the attributes that are excluded from the state, because they never change after
            construction or do not affect later predictions.
    """

    constants: ClassVar[frozenset[str]] = frozenset()

    def state_dict(self) -> dict[str, Any]:
        """Copy all attributes that later predictions depend on.

        Returns:
            A deep copy of each attribute's value, by attribute name.
        """
        return {name: _copy_value(value) for name, value in self._get_state_attributes().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the attributes in `state`, and delete those that it does not contain.

        Args:
            state: A result of `state_dict()`. It is copied, so it can be loaded again.
        """
        attributes = self._get_state_attributes()
        for name in attributes.keys() - state.keys():
            delattr(self, name)
        for name, saved in state.items():
            setattr(self, name, _restore_value(attributes.get(name), saved))

    def _get_state_attributes(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in self.constants and (hasattr(value, "state_dict") or not callable(value))
        }


def _copy_value(value: Any) -> Any:
    if hasattr(value, "state_dict"):
        return deepcopy(value.state_dict())
    if isinstance(value, Tensor):
        return value.detach().clone()
    if type(value) is dict:
        return {key: _copy_value(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy_value, value))
    return deepcopy(value)


@torch.no_grad()
def _restore_value(current: Any, saved: Any) -> Any:
    """Return the restored value. Modules, optimizers and parameters are restored in place, since others use them."""
    if hasattr(current, "load_state_dict"):
        current.load_state_dict(deepcopy(saved))
        return current
    if isinstance(current, nn.Parameter) or (isinstance(current, Tensor) and current.is_leaf and current.requires_grad):
        return current.copy_(saved)
    if type(saved) is dict and type(current) is dict:
        return {key: _restore_value(current.get(key), item) for key, item in saved.items()}
    if type(saved) in (list, tuple) and type(current) is type(saved) and len(current) == len(saved):
        return type(saved)(map(_restore_value, current, saved))
    return deepcopy(saved)
