"""The field types of a study's keys.

Their validators normalize what users write, such as a single value for a list. pydantic then checks the result.
"""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from paretotta.methods.registry.names import find_name, resolve_name
from paretotta.methods.registry.options import Option, is_null_value
from paretotta.methods.registry.updates import PHASE_OPTIONS
from paretotta.orchestrator.user_code.loading import is_user_code_spec

from .json_schema import relax_properties

T = TypeVar("T")


def parse_list(key: str, value: Any) -> list[Any]:
    """Convert the value of `key`, which may be a single value, to a list that is not empty."""
    values = list(value) if isinstance(value, list | tuple | range) else [value]
    if not values or values == [""]:
        raise ValueError(f"{key} is empty. Give it a value, or remove the key.")
    return values


def parse_scalar(key: str, value: Any) -> Any:
    """Return the value of `key` unchanged, or raise a `ValueError` if it is a collection or an empty string."""
    if isinstance(value, list | tuple | dict) or value == "":
        raise ValueError(f"{key} needs a single value here, not {value!r}.")
    return value


def parse_string(key: str, value: Any) -> str:
    """Convert the scalar value of `key` to a string."""
    return str(parse_scalar(key, value))


def parse_option_values(option: Option, name: str, value: Any) -> list[Any]:
    """Parse the value or values of the method option `name` into a grid axis without duplicates.

    `option` validates the values instead of pydantic, because `adapt` must work without pydantic. The spec of a user's
    direction, such as "file.py:function", is returned unchanged.
    """
    scalars = [parse_scalar(name, item) for item in parse_list(name, value)]
    return _remove_duplicates(
        scalar if name in PHASE_OPTIONS and is_user_code_spec(str(scalar)) else option.parse(name, scalar)
        for scalar in scalars
    )


def format_duplicate_key_error(keys: Iterable[str]) -> str:
    return f"One key is given twice, in two spellings, among {', '.join(keys)}. Keep one."


def _remove_duplicates(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _parse_list_field(value: Any, info: ValidationInfo) -> list[Any]:
    return parse_list(str(info.field_name), value)


def _parse_string_field(value: Any, info: ValidationInfo) -> str:
    return parse_string(str(info.field_name), value)


def _parse_number_field(value: Any, info: ValidationInfo) -> Any:
    """Convert `value` to a float, even for an integer field, so that "1e3" is accepted as an integer."""
    text = _parse_string_field(value, info)
    try:
        return float(text)
    except ValueError:
        # pydantic validates the original value, and reports the error with its location.
        return value


def _parse_null(value: Any) -> Any:
    return None if is_null_value(value) else value


def _parse_choice_field(choices: tuple[str, ...], value: Any, info: ValidationInfo) -> str:
    return resolve_name(_parse_string_field(value, info), choices, str(info.field_name))


def _parse_open_choice_field(choices: tuple[str, ...], value: Any, info: ValidationInfo) -> str:
    text = _parse_string_field(value, info)
    return find_name(text, choices) or text


# These are plain aliases, because pydantic would give a `type` statement its own entry in the JSON schema.
String = Annotated[str, BeforeValidator(_parse_string_field)]
Integer = Annotated[int, BeforeValidator(_parse_number_field)]
FiniteFloat = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_parse_number_field)]
Nullable = Annotated[T | None, BeforeValidator(_parse_null)]
# Both accept one value or several. A `ValueList` keeps repeated values, and a grid `Axis` removes them.
ValueList = Annotated[list[T], BeforeValidator(_parse_list_field)]
Axis = Annotated[ValueList[T], AfterValidator(_remove_duplicates)]


def require_choice(*choices: str) -> BeforeValidator:
    """Create a validator that converts any spelling of one of `choices` to that choice, and rejects other strings."""
    input_type = Annotated[str, Field(examples=list(choices))]
    return BeforeValidator(partial(_parse_choice_field, choices), json_schema_input_type=input_type)


def normalize_choice(*choices: str) -> BeforeValidator:
    """Create a validator like `require_choice` that keeps other strings, which are checked against the dataset."""
    input_type = Annotated[str, Field(examples=list(choices))]
    return BeforeValidator(partial(_parse_open_choice_field, choices), json_schema_input_type=input_type)


class Section(BaseModel):
    """A mapping of a study whose keys may be written in any case, and with spaces or hyphens."""

    model_config = ConfigDict(extra="forbid", json_schema_extra=relax_properties)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, raw_section: Any) -> Any:
        if not isinstance(raw_section, dict):
            raise ValueError(f"Expected `key: value` lines, not {raw_section!r:.60}.")
        normalized = {resolve_name(key, cls.model_fields, "key"): value for key, value in raw_section.items()}
        if len(normalized) < len(raw_section):
            raise ValueError(format_duplicate_key_error(raw_section))
        return normalized
