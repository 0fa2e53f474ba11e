"""Loading a study from a file, a preset or a mapping, with overrides."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from paretotta.methods.registry.names import find_name, resolve_name
from paretotta.orchestrator.errors import StudyError

from .error_messages import StudySource
from .overrides import apply_override, apply_user_option_override
from .paths import resolve_paths
from .raw_study import RawStudy, has_user_method, separate_user_options
from .schema import Study
from .yaml_io import MAX_BYTES, parse_yaml

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}

_REQUIRED_KEYS = ("dataset", "model", "method")


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse the `key=value` arguments of the command line.

    Raises:
        StudyError: If an argument has no "=", or if a key is given twice.
    """
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        if not separator:
            raise StudyError(f"{argument!r} is not key=value. Quote a list that has spaces: 'seed=[0, 1]'.")
        if key in overrides:
            raise StudyError(f"{key} is given twice. Keep one, or use a list.")
        # Only a bracket or a quote starts YAML, so that a path that contains ": " or " #" is kept intact.
        is_yaml = text.startswith(("[", "{", "'", '"'))
        overrides[key] = parse_yaml(f"{key}: {text}".encode())[key] if is_yaml else text
    return overrides


def load_study(source: StudySource, overrides: Mapping[str, Any] | None = None) -> Study:
    """Load and validate a study. Call it inside `wrap_study_errors`, which formats its errors for the user.

    Args:
        source: The path of a study file, the name of a preset, or a mapping of study keys. Relative paths in a file
            start at the file's directory, and all others at the working directory.
        overrides: Values that replace the study's, by key. A dotted key such as "search.budget" sets a nested value.

    Returns:
        The study, with absolute paths.
    """
    overrides = overrides or {}
    if isinstance(source, Mapping):
        raw_study = dict(source)
        base_directory = Path.cwd()
    else:
        path = Path(source).expanduser()
        raw_study = _read_study_file(_find_study_file(path))
        base_directory = path.absolute().parent

    accepts_user_options = has_user_method(raw_study) or has_user_method(overrides)
    if accepts_user_options:
        raw_study = separate_user_options(raw_study)
    # The steps below rely on the structure of the study, so it is also validated before the overrides are applied.
    Study.model_validate(raw_study)
    raw_study = resolve_paths(raw_study, base_directory)

    for key, value in overrides.items():
        if accepts_user_options and not find_name(key.partition(".")[0], Study.model_fields):
            apply_user_option_override(raw_study, key, value)
        else:
            apply_override(raw_study, key, value)

    study = Study.model_validate(raw_study)
    for key in _REQUIRED_KEYS:
        if not all(getattr(case, key) for case in study.resolve_cases()):
            raise StudyError(f"{key} is missing. A study needs dataset, model and method.")
    return study


def _find_study_file(path: Path) -> Path:
    """Return `path` if it is a file, or else the file of the preset that it names."""
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise StudyError("There is no such file. Give a study file, or a preset from `paretotta list`.")
    return PRESETS[resolve_name(path, PRESETS, "study file or preset")]


def _read_study_file(path: Path) -> RawStudy:
    """Parse a study file. The file's stem is the default of `name`."""
    with path.open("rb") as file:
        raw_study = parse_yaml(file.read(MAX_BYTES + 1))
    if not isinstance(raw_study, dict):
        raise StudyError("The file holds no `key: value` lines. A study needs dataset, model and method.")
    if find_name("name", raw_study):
        return raw_study
    return {"name": path.stem} | raw_study
