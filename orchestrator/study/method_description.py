"""Describing a built-in or user's method, and distinguishing a user's options from built-in ones of the same name.

A study's top-level key, such as `views`, sets the built-in option of that name for every method. A user's method may
use the name for something else. The origin of an option decides whether the key sets it:

| Origin of the option                                                       | Set by the top-level key |
|----------------------------------------------------------------------------|--------------------------|
| A built-in method                                                          | yes                      |
| The update loop, also with another default from `loop_defaults`            | yes                      |
| A built-in base class of the user's class                                  | yes                      |
| An entry of `defaults` whose value is valid for the built-in option        | yes                      |
| Any other entry of `defaults`                                              | no                       |
| An `option(...)` field with the built-in option's type, limits and default | yes                      |
| Any other `option(...)` field of the user                                  | no                       |
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

from paretotta.methods.errors import MethodError
from paretotta.methods.registry.catalog import METHODS, OPTIONS, MethodInfo
from paretotta.methods.registry.options import Option, get_declared_options
from paretotta.orchestrator.user_code.loading import UserCode

logger = logging.getLogger(__name__)

_BUILT_IN_MODULE_PREFIX = "paretotta.methods."


@dataclass(frozen=True, kw_only=True)
class MethodDescription:
    """The catalog entry of a method, and the names of those of its options that are not built in."""

    info: MethodInfo
    user_option_names: frozenset[str]


def describe_base_method(base: str | UserCode) -> MethodDescription:
    """Describe a built-in method, given by its canonical name, or a user's class."""
    if isinstance(base, str):
        return MethodDescription(info=METHODS[base], user_option_names=frozenset())

    # The import is deferred, because the module imports torch.
    from paretotta.methods.introspection import describe_method

    method_class = base.deserialize()
    # `target` is cleared, because workers get the class from `base`, in the state that it had when it was loaded.
    info = replace(describe_method(method_class), target=None)
    return MethodDescription(info=info, user_option_names=_find_user_option_names(method_class))


def _find_user_option_names(method_class: Any) -> frozenset[str]:
    fields = get_declared_options(method_class)
    user_names = {
        name
        for name, option in fields.items()
        if not _is_built_in_field(method_class, name) and not _is_copy_of_built_in_option(name, option)
    }
    for name, default in method_class.defaults.items():
        # A field takes precedence over an entry of `defaults` that has the same name.
        if name not in fields and not _adopts_built_in_option(name, default):
            user_names.add(name)
    return frozenset(user_names)


def _is_built_in_field(method_class: type, name: str) -> bool:
    """Return whether `method_class` inherits the field `name` from a built-in class without redeclaring it."""
    declaring_class = next(base for base in method_class.__mro__ if name in vars(base))
    return declaring_class.__module__.startswith(_BUILT_IN_MODULE_PREFIX)


def _is_copy_of_built_in_option(name: str, option: Option) -> bool:
    """Return whether a built-in method declares `name` as `option`, apart from the help text."""
    built_in_options = [method.options[name] for method in METHODS.values() if name in method.options]
    return any(replace(option, help=built_in.help) == built_in for built_in in built_in_options)


def _adopts_built_in_option(name: str, default: Any) -> bool:
    """Return whether `describe_method` gives an entry of `defaults` the type of the built-in option `name`."""
    if name not in OPTIONS:
        return False
    try:
        return bool(OPTIONS[name].parse(name, default) == default)
    except MethodError as error:
        logger.debug("Treating %s in `defaults` as a user's option, not as the built-in one: %s", name, error)
        return False
