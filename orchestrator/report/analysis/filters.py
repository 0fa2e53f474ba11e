"""Filters cells by the conditions of `--where`."""

import json
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

import pandas as pd

from paretotta.methods.registry.names import find_name, resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.results.schema import SETTING_COLUMNS

logger = logging.getLogger(__name__)

# The columns that a condition can name. It can also name a key of the JSON columns `options` and `stream`.
FILTER_COLUMNS = [*(name for name in SETTING_COLUMNS if name != "stream"), "method", "label", "corruption", "seed"]
MAX_LISTED_VALUES = 20

# The distinct values of a JSON column, each mapped to the object that it encodes.
type _ParsedColumn = Mapping[str, Mapping[str, Any]]


def filter_cells(cells: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """Return the cells that meet every condition.

    Args:
        cells: The cells of all studies.
        where: For each key, the accepted value, or several as a collection or a comma-separated string.

    Raises:
        StudyError: If a key is unknown, if no cell has one of the values, or if no cell meets all conditions.
    """
    options = _parse_json_column(cells["options"])
    streams = _parse_json_column(cells["stream"])
    json_keys = [key for parsed in (*options.values(), *streams.values()) for key in parsed if key != "order"]
    valid_keys = dict.fromkeys([*FILTER_COLUMNS, *json_keys])
    mask = pd.Series(True, index=cells.index)
    for name, condition in where.items():
        key = resolve_name(name, valid_keys, "--where key")
        if key in FILTER_COLUMNS:
            mask &= _match_column(cells, key, condition)
        elif any(key in parsed for parsed in options.values()):
            mask &= _match_option(cells["options"], options, key, condition)
        else:
            mask &= _match_json_key(cells["stream"], streams, key, condition)
    if where and not mask.any():
        raise StudyError(f"--where: no trial meets all the conditions on {', '.join(where)}. Leave one out.")
    return cells[mask]


def _parse_json_column(column: pd.Series) -> _ParsedColumn:
    return {text: json.loads(text) for text in column.unique()}


def _match_column(cells: pd.DataFrame, key: str, condition: Any) -> pd.Series:
    """Return the mask of the cells whose column `key` meets `condition`. The key `method` also accepts labels."""
    labels = [label for label in cells["label"].unique() if label] if key == "method" else []
    matches = _find_matching_values(key, condition, [*cells[key].unique().tolist(), *labels])
    matching_labels = [label for label in labels if label in matches]
    return cells[key].isin(matches) | cells["label"].isin(matching_labels)


def _match_option(column: pd.Series, options: _ParsedColumn, key: str, condition: Any) -> pd.Series:
    """Return the mask of the cells whose option `key` meets `condition`, or whose method has no such option.

    The latter are kept so that `source` remains available for comparison.
    """
    has_option = column.isin([text for text, parsed in options.items() if key in parsed])
    return _match_json_key(column, options, key, condition) | ~has_option


def _match_json_key(column: pd.Series, parsed_column: _ParsedColumn, key: str, condition: Any) -> pd.Series:
    """Return the mask of the JSON objects in `column` whose `key` meets `condition`."""
    value_by_text = {text: parsed[key] for text, parsed in parsed_column.items() if key in parsed}
    matches = _find_matching_values(key, condition, list(dict.fromkeys(value_by_text.values())))
    return column.isin([text for text, value in value_by_text.items() if value in matches])


def _find_matching_values(key: str, condition: Any, stored_values: list[Any]) -> list[Any]:
    """Return the stored values that `condition` accepts. An exact match takes precedence over an equivalent one."""
    all_matches = []
    for requested in _split_condition(condition, stored_values):
        matches = [value for value in stored_values if value == requested]
        if not matches:
            matches = [value for value in stored_values if _is_equivalent(requested, value)]
        if not matches:
            choices = ", ".join(str(value) for value in stored_values[:MAX_LISTED_VALUES] if value != "")
            raise StudyError(f"--where: no trial has {key}={requested}. The values are: {choices or 'none'}.")
        all_matches += matches
    return all_matches


def _split_condition(condition: Any, stored_values: list[Any]) -> list[Any]:
    """Split `condition` into its alternatives.

    A string is split at its commas unless it matches a stored value as a whole, because a label may contain commas.
    """
    if isinstance(condition, list | tuple | range | set):
        return [alternative for item in condition for alternative in _split_condition(item, stored_values)]
    if not isinstance(condition, str) or any(_is_equivalent(condition, value) for value in stored_values):
        return [condition]
    items = condition.strip().removeprefix("[").removesuffix("]").split(",")
    return [item.strip(" '\"") for item in items]


def _is_equivalent(requested: Any, value: Any) -> bool:
    """Compare two values as numbers if both parse as numbers, and otherwise as names."""
    requested_number = _parse_number(str(requested))
    number = _parse_number(str(value))
    if requested_number is not None and number is not None:
        return requested_number == number
    return find_name(str(requested), [str(value)]) is not None


@cache
def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        logger.debug("--where compares %r as a name, because it is not a number.", text)
        return None
