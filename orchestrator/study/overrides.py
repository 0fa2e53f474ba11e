"""Applying `key=value` overrides to a study's plain data, whose keys must already have their canonical spelling."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paretotta.methods.registry.catalog import METHODS
from paretotta.methods.registry.names import find_name, resolve_name
from paretotta.methods.registry.updates import split_method_name
from paretotta.orchestrator.errors import StudyError

from .paths import resolve_model_paths, resolve_paths
from .raw_study import USER_OPTIONS_KEY, RawStudy, ensure_list, get_values, list_method_entries
from .schema import Study


def apply_override(raw_study: RawStudy, dotted_key: str, value: Any) -> None:
    """Set a study key in place. Relative paths in `value` start at the working directory.

    Args:
        raw_study: The study to modify.
        dotted_key: A top-level key, which also replaces the values of the cases, or a nested key such as
            "search.budget" or "model.weights".
        value: The new value.
    """
    top_level_key, *nested_keys = dotted_key.split(".")
    key = resolve_name(top_level_key, Study.model_fields, "key")
    if not nested_keys:
        _set_top_level_key(raw_study, key, value)
    elif key == "model":
        _set_model_key(raw_study, ".".join(nested_keys), value)
    else:
        _set_nested_key(raw_study, [key, *nested_keys], value)


def apply_user_option_override(raw_study: RawStudy, key: str, value: Any) -> None:
    """Set an option of a user's method in place, and remove its other spellings and the values of the cases."""
    for section in (raw_study, *raw_study.get("cases", [])):
        user_options = section.get(USER_OPTIONS_KEY, {})
        section[USER_OPTIONS_KEY] = {name: user_options[name] for name in user_options if not find_name(name, [key])}
    raw_study[USER_OPTIONS_KEY][key] = value


def _set_top_level_key(raw_study: RawStudy, key: str, value: Any) -> None:
    if key == "method":
        value = _resolve_method_labels(raw_study, value)
    raw_study.update(resolve_paths({key: value}, Path.cwd()))
    if key != "cases":
        for case in raw_study.get("cases", []):
            case.pop(key, None)


def _resolve_method_labels(raw_study: RawStudy, value: Any) -> list[Any]:
    """Replace each label in `value` with the study's entry of that label, unless the label is also a method's name."""
    entries_by_label = {
        str(label): entry for entry in list_method_entries(raw_study) for label in get_values(entry, "label")
    }

    def is_label(item: Any) -> bool:
        if not isinstance(item, str) or item not in entries_by_label:
            return False
        base_name, _ = split_method_name(item, METHODS)
        return not find_name(base_name, METHODS)

    return [entries_by_label[item] if is_label(item) else item for item in ensure_list(value)]


def _set_model_key(raw_study: RawStudy, key: str, value: Any) -> None:
    models = get_values(raw_study, "model")
    if len(models) != 1 or any("model" in case for case in raw_study.get("cases", [])):
        raise StudyError(f"model.{key}= needs a study with one model. Give the whole mapping instead.")
    (model,) = models
    entry = dict(model) if isinstance(model, Mapping) else {"name": model}
    raw_study["model"] = entry | resolve_model_paths({key: value}, Path.cwd())


def _set_nested_key(section: dict[str, Any], keys: list[str], value: Any) -> None:
    key = find_name(keys[0], section) or keys[0]
    if len(keys) == 1:
        section[key] = value
        return
    # The nested mapping is copied, because it may belong to the caller.
    section[key] = dict(section[key]) if isinstance(section.get(key), Mapping) else {}
    _set_nested_key(section[key], keys[1:], value)
