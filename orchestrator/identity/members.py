"""Selection of the parts of an object, a class, a module or a closure that can affect a result."""

import logging
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from io import IOBase
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from paretotta.methods.registry.options import get_declared_options

logger = logging.getLogger(__name__)

# Constructors affect a result only if reachable code calls the class. For an instance, its attributes are hashed.
_CONSTRUCTOR_NAMES = {"__init__", "__post_init__"}
# These are called without a reference to their names, like other special methods, but cannot affect a result.
_DESCRIPTIVE_METHOD_NAMES = {"__repr__", "__str__", "extra_repr", "__annotate__", "__annotate_func__"}
# A method's resolved options are hashed instead of its defaults, and its cost only determines the order of the trials.
_DECLARATION_NAMES = {"defaults", "loop_defaults", "cost", "teraflops", "needs_whole_gpu"}
_BASE_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))
_PICKLE_PROTOCOL = 4


def list_object_parts(value: Any) -> list[Any]:
    """List the objects that determine the content of `value`. For most types, those are what pickle would store."""
    if type(value) is list:
        return value
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, BuiltinFunctionType):
        return [value.__name__]
    if hasattr(type(value), "__get__"):
        # A descriptor such as `cached_property` or `lru_cache` wraps a function.
        wrapped = getattr(value, "func", getattr(value, "__wrapped__", None))
        if wrapped:
            return [wrapped]
    if isinstance(value, IOBase | type(os.environ)):
        return []
    try:
        return [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(_PICKLE_PROTOCOL)]
    except Exception as error:  # An object without content, such as a lock, may raise any type.
        _log_unpicklable_type(type(value).__qualname__, type(error).__name__)
        return []


@cache
def _log_unpicklable_type(type_name: str, error_name: str) -> None:
    """Log once for each type. The error's message is omitted, because it may contain the object's values."""
    logger.debug("Pickling a %s raised %s, so only the name of its type is hashed.", type_name, error_name)


def select_class_members(
    cls: type, owner: type, *, library_bases: Sequence[type], is_called: bool, is_referenced: Callable[[str], bool]
) -> dict[str, Any]:
    """Select the members that `owner` defines and that can affect a result.

    Args:
        cls: The class that is hashed.
        owner: A class of the user's in the method resolution order of `cls`.
        library_bases: The classes in that order that are not the user's.
        is_called: Whether reachable code can construct instances of `cls`.
        is_referenced: Returns whether reachable code may look up a name.
    """

    def is_relevant(name: str, member: Any) -> bool:
        if name in _DECLARATION_NAMES or name in get_declared_options(cls) or name in _DESCRIPTIVE_METHOD_NAMES:
            return False
        if name in _CONSTRUCTOR_NAMES:
            return is_called
        if name.startswith("__") and name.endswith("__"):
            return isinstance(member, FunctionType)
        if is_referenced(name):
            return True
        # A library calls the overrides of its members, such as `forward`.
        return name != "_abc_impl" and any(hasattr(base, name) for base in library_bases)

    return {name: member for name, member in vars(owner).items() if is_relevant(name, member)}


def get_module_attributes(module: nn.Module) -> dict[str, Any]:
    """Return the instance attributes of `module`, without those that `nn.Module.__init__` creates."""
    return {name: value for name, value in vars(module).items() if name not in _BASE_MODULE_ATTRIBUTES}


def list_module_hooks(module: nn.Module) -> list[Any]:
    """List the hooks of every kind that are registered on `module` itself."""
    registries = [value for name, value in vars(module).items() if name.endswith("hooks") and isinstance(value, dict)]
    return [hook for registry in registries for hook in registry.values() if callable(hook)]


def get_closure_variables(function: FunctionType) -> dict[str, Any]:
    """Return the free variables of `function` by name. A variable that is not yet assigned has the value None."""
    values = map(_get_cell_contents, function.__closure__ or ())
    return dict(zip(function.__code__.co_freevars, values, strict=True))


def _get_cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # This is the only way to test whether a cell is empty.
        return None
