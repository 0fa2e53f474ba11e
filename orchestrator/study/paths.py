"""Making a study's paths absolute, so that the paths of a file and those of the command line can be merged."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paretotta.datasets.catalog import BENCHMARKS, DIGITS_DATASET
from paretotta.methods.registry.catalog import METHODS
from paretotta.methods.registry.names import find_name
from paretotta.methods.registry.updates import PHASE_OPTIONS, join_method_name, split_method_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.user_code.loading import is_user_code_spec

from .fields import format_duplicate_key_error
from .models import MODEL_ALIASES, MODEL_SCHEMES, find_model_key
from .raw_study import USER_OPTIONS_KEY
from .schema import Study

_PATH_KEYS = ("weights", "classes", "source_data", "clean_data", "diffusion")
_SECTIONS_WITHOUT_PATHS = ("search", "selected_on", USER_OPTIONS_KEY)
_EMPTY_VALUES = ("", "~", "none", "null")


def resolve_paths(value: Any, base_directory: Path, key: str = "") -> Any:
    """Return `value` with absolute paths, and with the canonical spelling of its keys.

    Args:
        value: A study's plain data, or any part of it.
        base_directory: The directory at which relative paths start.
        key: The key that `value` belongs to, which determines whether a string is a path. It is empty for a study.
    """
    if isinstance(value, list | tuple):
        # A list under `classes` holds class names. Only a single string is a path.
        return value if key == "classes" else [resolve_paths(item, base_directory, key) for item in value]
    if isinstance(value, Mapping):
        return _resolve_mapping(value, base_directory, key)
    if isinstance(value, str | Path) and str(value).lower() not in _EMPTY_VALUES:
        return _resolve_string(str(value), base_directory, key)
    return value


def resolve_model_paths(entry: Mapping[str, Any], base_directory: Path) -> dict[str, Any]:
    """Return a model entry with canonical keys, and with absolute paths under `name` and `weights`."""
    resolved = {find_model_key(key) or key: value for key, value in entry.items()}
    if "name" in resolved:
        resolved["name"] = resolve_paths(resolved["name"], base_directory, "model")
    if "weights" in resolved:
        resolved["weights"] = resolve_paths(resolved["weights"], base_directory, "weights")
    return resolved


def _resolve_mapping(mapping: Mapping[str, Any], base_directory: Path, key: str) -> Mapping[str, Any]:
    if key in _SECTIONS_WITHOUT_PATHS:
        return mapping
    if key == "model":
        return resolve_model_paths(mapping, base_directory)
    known_keys = [*Study.model_fields, "label"]
    normalized = {find_name(name, known_keys) or name: value for name, value in mapping.items()}
    if len(normalized) < len(mapping):
        raise StudyError(format_duplicate_key_error(mapping))
    resolved = {}
    for name, value in normalized.items():
        is_method_name = key == "method" and name == "name"
        resolved[name] = resolve_paths(value, base_directory, "method" if is_method_name else name)
    return resolved


def _resolve_string(text: str, base_directory: Path, key: str) -> str:
    if key == "dataset":
        return _resolve_dataset(text, base_directory)
    if key == "model":
        return _resolve_model_name(text, base_directory)
    if key == "method":
        base, update = split_method_name(text, METHODS)
        if update:
            update = _resolve_user_code_spec(update, base_directory)
        return join_method_name(_resolve_user_code_spec(base, base_directory), update)
    if key in _PATH_KEYS:
        return _make_absolute(text, base_directory)
    if key in PHASE_OPTIONS:
        return _resolve_user_code_spec(text, base_directory)
    return text


def _resolve_dataset(text: str, base_directory: Path) -> str:
    """Return the name of a built-in dataset or an absolute path. An existing directory takes precedence."""
    built_in_name = find_name(text, [*BENCHMARKS, DIGITS_DATASET])
    if built_in_name and not (base_directory / text).is_dir():
        return built_in_name
    return _make_absolute(text, base_directory)


def _resolve_model_name(text: str, base_directory: Path) -> str:
    """Return "scheme:name" or an absolute path. An existing file takes precedence over an alias."""
    scheme, separator, name = text.partition(":")
    scheme = scheme.lower()
    if separator and scheme in MODEL_SCHEMES:
        name = name.strip()
        # "hf:" names either a repository on the hub or a local directory that holds a saved model.
        if scheme == "hf" and Path(_make_absolute(name, base_directory), "config.json").is_file():
            name = _make_absolute(name, base_directory)
        return f"{scheme}:{name}"
    if text in MODEL_ALIASES and not (base_directory / text).is_file():
        return MODEL_ALIASES[text]
    return _make_absolute(text, base_directory)


def _resolve_user_code_spec(name: str, base_directory: Path) -> str:
    """Make the path in "file.py:object" absolute, and return a built-in name unchanged."""
    return _make_absolute(name, base_directory) if is_user_code_spec(name) else name


def _make_absolute(path: str, base_directory: Path) -> str:
    return str(base_directory / Path(path).expanduser())
