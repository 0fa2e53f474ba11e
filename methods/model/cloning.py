"""Deep copies of a model that hold no reference to the original."""

import logging
import weakref
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from paretotta.methods.errors import MethodError, format_exception

logger = logging.getLogger(__name__)

# The memo of `copy.deepcopy`, which maps the id of each copied object to its copy.
Memo = dict[int, Any]


class _NonLeafCopyMode(TorchFunctionMode):
    """Copies non-leaf tensors, which `deepcopy` rejects. `weight_norm` and pruning store one on the module."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def deep_copy[T](value: T, memo: Memo) -> T:
    """Call `copy.deepcopy`, with support for non-leaf tensors and inference tensors."""
    with torch.inference_mode(False), torch.no_grad(), _NonLeafCopyMode():
        return deepcopy(value, memo)


def clone_model(model: nn.Module, memo: Memo | None = None) -> nn.Module:
    """Deep-copy `model`, and rebind the closures that serve as its forward functions or hooks to the copy.

    Args:
        model: The module to copy. It is not modified.
        memo: Replacements by the id of the original object. Every copied object is added to it.

    Raises:
        MethodError: If an attribute of `model` cannot be copied.
    """
    memo = {} if memo is None else memo
    try:
        clone = deep_copy(model, memo)
    except Exception as error:  # The user's objects can raise any exception.
        raise MethodError(
            f"The model cannot be copied ({format_exception(error)}). Remove the attribute that `copy.deepcopy` "
            "rejects, or omit it in the module's __getstate__."
        ) from error
    rebinder = _ReferenceRebinder(memo)
    for original_id, copied in list(memo.items()):
        # `deepcopy` keeps the originals alive in a list that it stores under the id of the memo.
        if original_id not in (id(memo), id(copied)):
            rebinder.rebind_members(copied)
    return clone


def _iterate_global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_global_names(constant)


def _get_cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError as error:
        logger.debug("A closure variable is not rebound, because it has no value yet: %s", error)
        return None


def _is_library_function(value: Any, namespace: dict[str, Any]) -> bool:
    """Return whether `value` is a closure-free function of another module.

    Such a function cannot refer to the model, and following it would traverse all of torch.
    """
    return isinstance(value, FunctionType) and value.__globals__ is not namespace and not value.__closure__


class _VisitedObject(NamedTuple):
    original: Any  # It is referenced so that its id is not reused.
    replacement: Any


class _ReferenceRebinder:
    """Replaces references to objects of the original model by references to their copies.

    Objects that refer to no part of the model, such as a list that a hook logs to, stay shared.
    """

    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._copy_ids = {id(copied) for copied in memo.values()}
        self._visited: dict[int, _VisitedObject] = {}

    def rebind_members(self, copied: Any) -> None:
        """Rebind the items or attributes of `copied` in place."""
        if isinstance(copied, partial):
            function, arguments = self._rebind((copied.func, copied.args))
            copied.__setstate__((function, arguments, copied.keywords, vars(copied)))  # type: ignore[attr-defined]
        if isinstance(copied, list):
            copied[:] = map(self._rebind, copied)
        members = copied if isinstance(copied, dict) else getattr(copied, "__dict__", None)
        if isinstance(members, dict):
            for key, member in list(members.items()):
                replacement = self._rebind(member)
                if replacement is not member:
                    members[key] = replacement

    def _rebind(self, value: Any) -> Any:
        """Return the replacement of `value`, or `value` itself if it refers to nothing that was copied."""
        if id(value) in self._memo:
            return self._memo[id(value)]
        if id(value) in self._copy_ids and not isinstance(value, tuple | MethodType):
            return value
        if not isinstance(value, FunctionType | MethodType | partial | weakref.ref | tuple | list | dict):
            return value
        if id(value) not in self._visited:
            # The first entry terminates reference cycles.
            self._visited[id(value)] = _VisitedObject(original=value, replacement=value)
            self._visited[id(value)] = _VisitedObject(original=value, replacement=self._rebuild_object(value))
        return self._visited[id(value)].replacement

    def _rebind_all(self, values: Sequence[Any]) -> list[Any] | None:
        """Return the replacements of `values`, or None if all are unchanged."""
        replacements = [self._rebind(value) for value in values]
        has_changed = any(new is not old for new, old in zip(replacements, values, strict=True))
        return replacements if has_changed else None

    def _rebuild_object(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._rebuild_function(value)
        if isinstance(value, MethodType):
            parts = self._rebind_all([value.__func__, value.__self__])
            return MethodType(*parts) if parts else value
        if isinstance(value, partial):
            parts = self._rebind_all([value.func, value.args, value.keywords])
            return partial(parts[0], *parts[1], **parts[2]) if parts else value
        if isinstance(value, weakref.ref):
            parts = self._rebind_all([value()])
            return weakref.ref(parts[0]) if parts else value
        if type(value) is dict:
            parts = self._rebind_all(list(value.values()))
            return dict(zip(value, parts, strict=True)) if parts else value
        if type(value) in (list, tuple):
            parts = self._rebind_all(value)
            return type(value)(parts) if parts else value
        return value

    def _rebuild_function(self, function: FunctionType) -> FunctionType:
        namespace = function.__globals__
        cells = function.__closure__ or ()
        # A function that is defined in a script refers to the model through its globals.
        used_globals = {
            name: namespace[name]
            for name in _iterate_global_names(function.__code__)
            if name in namespace and not _is_library_function(namespace[name], namespace)
        }
        contents = [_get_cell_contents(cell) for cell in cells]
        parts = self._rebind_all([contents, used_globals, function.__defaults__, function.__kwdefaults__])
        if parts is None:
            return function
        new_contents, new_globals, defaults, keyword_defaults = parts
        new_cells = [
            cell if new is old else CellType(new) for cell, old, new in zip(cells, contents, new_contents, strict=True)
        ]
        new_namespace = namespace if new_globals is used_globals else namespace | new_globals
        rebuilt = FunctionType(function.__code__, new_namespace, function.__name__, defaults, tuple(new_cells))
        rebuilt.__kwdefaults__ = keyword_defaults
        vars(rebuilt).update(self._rebind(vars(function)))
        return rebuilt
