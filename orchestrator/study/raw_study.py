"""Reading a study's plain data before validation, when a key may have any spelling and a value any type."""

from collections.abc import Mapping
from typing import Any

from paretotta.methods.registry.catalog import METHODS
from paretotta.methods.registry.names import find_name
from paretotta.methods.registry.updates import split_method_name
from paretotta.orchestrator.user_code.loading import is_user_code_spec

from .schema import Study

RawStudy = dict[str, Any]

# The field of `Case` that holds the keys that only a user's methods can read.
USER_OPTIONS_KEY = "user_options"


def ensure_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def get_values(section: Any, key: str) -> list[Any]:
    """Return the values of `key` in any spelling, or an empty list if `section` lacks it or is not a mapping."""
    spelling = find_name(key, section) if isinstance(section, Mapping) else None
    return ensure_list(section[spelling]) if spelling else []


def list_method_entries(raw_study: Mapping[str, Any]) -> list[Any]:
    """List the entries under `method`, at the top level and in each case."""
    sections = [raw_study, *get_values(raw_study, "cases")]
    return [entry for section in sections for entry in get_values(section, "method")]


def has_user_method(raw_study: Mapping[str, Any]) -> bool:
    """Return whether any method entry names a user's class, such as "file.py:Class"."""
    names = [name for entry in list_method_entries(raw_study) for name in get_values(entry, "name") or [entry]]
    return any(is_user_code_spec(split_method_name(name, METHODS)[0]) for name in names if isinstance(name, str))


def separate_user_options(section: Any) -> Any:
    """Return a copy of `section` with the unknown keys, also those of its cases, moved under `USER_OPTIONS_KEY`."""
    if not isinstance(section, Mapping):
        return section
    study_keys = {key: value for key, value in section.items() if find_name(key, Study.model_fields)}
    user_options = {key: value for key, value in section.items() if key not in study_keys}
    if cases_key := find_name("cases", study_keys):
        study_keys[cases_key] = [separate_user_options(case) for case in ensure_list(study_keys[cases_key])]
    return {USER_OPTIONS_KEY: user_options} | study_keys
