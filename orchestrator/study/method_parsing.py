"""Parsing the entries under `method`, and merging each with the options that the study sets for all methods.

The sources of an option's value are, from the lowest precedence to the highest: the study's `defaults`, the study's
top-level key, the entry's `defaults`, and the entry's key.
"""

from collections.abc import Callable, Mapping
from typing import Any

from paretotta.methods.registry.catalog import (
    DEFAULTS_CHOICES,
    METHODS,
    OPTIONS,
    MethodInfo,
    get_option_types,
    get_published_options,
    validate_accepts_update,
)
from paretotta.methods.registry.names import find_name, resolve_name
from paretotta.methods.registry.updates import PHASE_OPTIONS, UPDATES, split_method_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.user_code.loading import UserCode, is_user_code_spec

from .dataset_index import DatasetIndex
from .fields import parse_option_values
from .method_description import MethodDescription, describe_base_method
from .methods import INPUT_DESCRIPTIONS, Method, MethodEntry
from .schema import METHOD_ENTRY_KEYS, Case

UserCodeLoader = Callable[[str], UserCode]


def parse_method_entries(case: Case, load_code: UserCodeLoader, dataset_index: DatasetIndex) -> list[MethodEntry]:
    """Parse the entries of `case.method`.

    Args:
        case: A case that has been merged with the study's top-level keys.
        load_code: Loads the user's object for a spec such as "file.py:Class".
        dataset_index: The dataset, whose class count selects the options of `defaults: published`.

    Raises:
        StudyError: If a name, an option or a user's file is invalid.
    """
    try:
        return [_parse_entry(raw_entry, case, load_code, dataset_index) for raw_entry in case.method]
    except ValueError as error:
        raise StudyError(f"method: {error}") from None


def _parse_entry(
    raw_entry: Mapping[str, Any], case: Case, load_code: UserCodeLoader, dataset_index: DatasetIndex
) -> MethodEntry:
    base_name, update_name = split_method_name(raw_entry["name"], METHODS)
    base = load_code(base_name) if is_user_code_spec(base_name) else resolve_name(base_name, METHODS, "method")
    description = describe_base_method(base)
    info = description.info

    entry_options = _get_entry_options(raw_entry, info, dataset_index)
    update = None if update_name is None else _parse_update(update_name, info, load_code)
    if isinstance(update, UserCode):
        entry_options.setdefault("descend", update.spec)

    pinned = frozenset(entry_options)
    if update is None:
        # A top-level direction varies only entries that name an update, so that a baseline stays that baseline.
        pinned |= frozenset(PHASE_OPTIONS)

    study_defaults = None if "defaults" in raw_entry else case.defaults
    values = {
        **_get_default_options(info, study_defaults, dataset_index),
        **_get_top_level_options(case, description, pinned),
        **entry_options,
    }
    axes = _parse_axes(values, info, load_code)
    label = str(raw_entry["label"]) if raw_entry.get("label") else None
    template = Method(base=base, update=update, options={}, info=info, label=label, inputs=_get_inputs(info, case))
    return MethodEntry(template=template, axes=axes, pinned_options=pinned)


def _parse_update(name: str, info: MethodInfo, load_code: UserCodeLoader) -> str | UserCode:
    update = load_code(name) if is_user_code_spec(name) else resolve_name(name, UPDATES, "update")
    validate_accepts_update(info, update.name if isinstance(update, UserCode) else update)
    return update


def _get_entry_options(raw_entry: Mapping[str, Any], info: MethodInfo, dataset_index: DatasetIndex) -> dict[str, Any]:
    """Return the options that the entry sets, through its keys or through its `defaults`."""
    option_types = get_option_types(info)
    explicit_options = {
        resolve_name(key, option_types, "option"): value
        for key, value in raw_entry.items()
        if key not in METHOD_ENTRY_KEYS
    }
    return {**_get_default_options(info, raw_entry.get("defaults"), dataset_index), **explicit_options}


def _get_default_options(info: MethodInfo, defaults: Any, dataset_index: DatasetIndex) -> Mapping[str, Any]:
    """Return the options that a value of the key `defaults` selects, or no options if it is None."""
    if defaults is None:
        return {}
    choice = resolve_name(defaults, DEFAULTS_CHOICES, "defaults")
    # The class count is None only for a missing dataset, which is rejected before any trial runs.
    class_count = (dataset_index.class_count or 0) if choice == "published" else 0
    return get_published_options(info, choice, class_count)


def _get_top_level_options(case: Case, description: MethodDescription, pinned: frozenset[str]) -> dict[str, Any]:
    """Return the options that the study's top-level keys set for one method.

    The key of a built-in option does not set a user's option that has only its name in common with it.
    """
    excluded_names = pinned | description.user_option_names
    options = {
        name: getattr(case, name) for name in OPTIONS if name not in excluded_names and getattr(case, name) is not None
    }
    for key, value in case.user_options.items():
        if name := find_name(key, description.info.options):
            options[name] = value
    return options


def _parse_axes(values: Mapping[str, Any], info: MethodInfo, load_code: UserCodeLoader) -> dict[str, list[Any]]:
    """Parse each option's values into a grid axis, and load the user's directions among them."""
    option_types = get_option_types(info)
    axes = {name: parse_option_values(option_types[name], name, value) for name, value in values.items()}
    for name in PHASE_OPTIONS:
        if name in axes:
            axes[name] = [load_code(value) if is_user_code_spec(value) else value for value in axes[name]]
    return axes


def _get_inputs(info: MethodInfo, case: Case) -> dict[str, Any]:
    """Return the values of the study keys that the method lists in `needs`."""
    keys = [resolve_name(name, INPUT_DESCRIPTIONS, "input in `needs`:") for name in info.needs]
    if "source_data" in keys:
        keys.append("source_samples")
    return {key: getattr(case, key) for key in keys}
