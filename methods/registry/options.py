"""Options with a type, a range, a default and a help text. Each is declared in the class that reads it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paretotta.methods.errors import MethodError

from .names import resolve_name

_BOOLEANS_BY_TEXT = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def is_null_value(value: Any) -> bool:
    """Return whether `value` is one of the spellings that leave an optional setting unset."""
    return str(value).strip().lower() in ("none", "null", "~", "auto")


def format_boolean_error(name: str, value: Any) -> str:
    """Return the message for a `value` of the setting `name` that is not a boolean."""
    return f"{name} is true or false, not {value!r}."


def format_number_error(name: str, text: str) -> str:
    """Return the message for a `text` of the setting `name` that is not a finite number."""
    hint = " Write decimals with a point (0.05), and lists in brackets ([1, 2])." if "," in text else ""
    return f"{name} must be a number, not {text!r}.{hint}"


def format_integer_error(name: str, text: str) -> str:
    """Return the message for a `text` of the setting `name` that is not an integer."""
    return f"{name} must be a whole number, not {text}."


def format_range_error(name: str, text: str, low: float, high: float) -> str:
    """Return the message for a `text` of the setting `name` that is outside [`low`, `high`]."""
    limits = f"at least {low:.10g}" if high == math.inf else f"{low:.10g} to {high:.10g}"
    return f"{name} must be {limits}, not {text}."


@dataclass(frozen=True, kw_only=True)
class Option:
    """The declaration of an option.

    Attributes:
        kind: The type of its values: bool, int, float or str.
        help: Its description in `--help` and in the study schema.
        low: The inclusive lower bound of a number.
        high: The inclusive upper bound of a number.
        choices: The allowed strings, or an empty tuple to allow any.
        optional: Whether the value may be None.
        default: The default value.
        is_list: Whether the value is a comma-separated list in one string.
    """

    kind: type
    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    optional: bool = False
    default: Any = None
    is_list: bool = False

    def parse(self, name: str, value: Any) -> Any:
        """Convert a value to its canonical form, so that 1, 1.0 and "1" are the same setting.

        Args:
            name: The option's name, for error messages.
            value: The value, or its text.

        Returns:
            A value of type `kind`, or None.

        Raises:
            MethodError: If the value has the wrong type or is out of range.
        """
        text = str(value).strip().lower()
        if self.optional and is_null_value(value):
            return None
        if self.choices:
            return resolve_name(value, self.choices, name)
        if self.is_list:
            return _parse_list(name, value)
        if self.kind is str:
            return str(value)
        if self.kind is bool:
            if text not in _BOOLEANS_BY_TEXT:
                raise MethodError(format_boolean_error(name, value))
            return _BOOLEANS_BY_TEXT[text]
        return self._parse_number(name, text)

    def _parse_number(self, name: str, text: str) -> float:
        try:
            number = float(text) + 0.0  # The addition converts -0.0 to 0.0.
        except ValueError:
            raise MethodError(format_number_error(name, text)) from None
        if not math.isfinite(number):
            raise MethodError(format_number_error(name, text))
        if self.kind is int and not number.is_integer():
            raise MethodError(format_integer_error(name, text))
        if not self.low <= number <= self.high:
            raise MethodError(format_range_error(name, text, self.low, self.high))
        return int(number) if self.kind is int else number


def _parse_list(name: str, value: Any) -> str:
    items = [item.strip() for item in value.split(",")] if isinstance(value, str) else []
    if not any(items):
        raise MethodError(f"{name} must be one comma-separated string, such as 'layer3.*,fc.*', not {value!r}.")
    return ",".join(sorted({item for item in items if item}))


class HasOptions:
    """A base class whose attributes that are declared with `option` read their values from `options`."""

    options: Mapping[str, Any]


class _OptionDescriptor:
    """Reads an option's value from the instance's `options`, or else returns its default."""

    def __init__(self, declaration: Option) -> None:
        self.declaration = declaration

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: HasOptions | None, owner: type) -> Any:
        return self if instance is None else instance.options.get(self.name, self.declaration.default)


def option(kind: type, default: Any, help: str = "", **limits: Any) -> Any:
    """Declare an option as a class attribute of an `Objective` or an `Adapter`.

    The option can then be passed to `adapt` or set in a study, and an instance reads it as that attribute.

    Args:
        kind: The type of its values: bool, int, float or str.
        default: The default value. None makes the option optional, and leaves the choice to the method.
        help: A one-line description.
        **limits: `low` and `high`, the inclusive bounds of a number, or `choices`, a tuple of the allowed strings.

    Returns:
        A descriptor that reads the validated value from the instance's `options`.

    Examples:
        >>> class Filtered(Objective):
        ...     margin: float = option(float, 0.4, "Samples above this entropy are dropped.", low=0)
    """
    return _OptionDescriptor(Option(kind=kind, help=help, optional=default is None, default=default, **limits))


def get_declared_options(owner: type) -> dict[str, Option]:
    """Collect the options that a class and its bases declare with `option`.

    Args:
        owner: The class.

    Returns:
        The options by name, with those of base classes first.
    """
    members = {name: member for base in reversed(owner.__mro__) for name, member in vars(base).items()}
    return {name: member.declaration for name, member in members.items() if isinstance(member, _OptionDescriptor)}


def get_or_default(value: float | None, default: float) -> float:
    """Return `value`, or `default` if the option is unset. Unlike with `or`, a value of 0 counts as set."""
    return default if value is None else value
