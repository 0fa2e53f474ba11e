"""Converting the errors of a study into one message that names the file, the key and the remedy."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from paretotta.datasets.errors import DataError
from paretotta.methods.errors import MethodError
from paretotta.methods.registry.options import (
    format_boolean_error,
    format_integer_error,
    format_number_error,
    format_range_error,
)
from paretotta.orchestrator.errors import StudyError

from .schema import Search, Study

# The path of a study file, the name of a preset, or a mapping of study keys.
StudySource = str | Path | Mapping[str, Any]


@contextmanager
def wrap_study_errors(source: StudySource) -> Iterator[None]:
    """Re-raise a validation, study, data or method error as a `StudyError` whose message starts with `source`."""
    source_name = "study" if isinstance(source, Mapping) else str(source)
    try:
        yield
    except ValidationError as error:
        details = error.errors()[0]
        location = _trim_location(details["loc"])
        key = location[-1] if location else ""
        message = _format_error_details(details, key)
        if location and message.startswith(key):
            location.pop()
        raise StudyError(": ".join(part for part in (source_name, ".".join(location), message) if part)) from None
    except (StudyError, DataError, MethodError) as error:
        raise StudyError(f"{source_name}: {error}") from None


def _trim_location(location: Iterable[int | str]) -> list[str]:
    """Drop the trailing list indices of a pydantic error location, except a case's, which the user needs."""
    parts = list(location)
    while parts and isinstance(parts[-1], int) and parts[-2] != "cases":
        parts.pop()
    return [str(part) for part in parts]


def _format_error_details(details: Mapping[str, Any], key: str) -> str:
    """Format one pydantic error for `key` with the wording that method options use for the same error."""
    error_type = details["type"]
    value = details["input"]
    value_text = f"{value:.10g}" if isinstance(value, float) else str(value)
    if error_type in ("greater_than_equal", "less_than_equal"):
        section_type = Search if "search" in details["loc"] else Study
        key_schema = section_type.model_json_schema()["properties"][key]
        minimum = next(_find_limits(key_schema, "minimum"), -math.inf)
        maximum = next(_find_limits(key_schema, "maximum"), math.inf)
        return format_range_error(key, value_text, minimum, maximum)
    if error_type == "int_from_float":
        return format_integer_error(key, value_text)
    if error_type.startswith(("int_", "float_", "finite_")):
        return format_number_error(key, value_text)
    if error_type.startswith("bool_"):
        return format_boolean_error(key, value)
    return str(details["msg"]).removeprefix("Value error, ")


def _find_limits(schema: Any, keyword: str) -> Iterator[float]:
    """Yield the values of `keyword` at any depth of a JSON schema, in depth-first order."""
    if isinstance(schema, dict):
        if keyword in schema:
            yield float(schema[keyword])
        yield from _find_limits(list(schema.values()), keyword)
    elif isinstance(schema, list):
        for subschema in schema:
            yield from _find_limits(subschema, keyword)
