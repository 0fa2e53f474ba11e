"""Display names of methods, settings and corruptions, for reports and MLflow."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from paretotta.methods.registry.catalog import LOOP_OPTIONS, METHODS
from paretotta.methods.registry.updates import PHASE_OPTIONS, get_update_directions, split_method_name

# A row of a table: the method name, its options, and the user's label or None.
type MethodRow = tuple[str, Mapping[str, Any], str | None]

CORRUPTION_ABBREVIATIONS = {
    "gaussian_noise": "Gauss.",
    "shot_noise": "Shot",
    "impulse_noise": "Impul.",
    "defocus_blur": "Defoc.",
    "glass_blur": "Glass",
    "motion_blur": "Motion",
    "zoom_blur": "Zoom",
    "brightness": "Bright.",
    "contrast": "Contr.",
    "elastic_transform": "Elastic",
    "pixelate": "Pixel",
    "jpeg_compression": "JPEG",
    "speckle_noise": "Speckle",
    "gaussian_blur": "G. blur",
}
# If one of these options varies between rows, every label includes it. A label includes any other option only if its
# value is not the default.
PRIMARY_OPTIONS = ("optimizer", "lr", "ng", "rho")


def format_corruption_name(corruption: str) -> str:
    return corruption.replace("_", " ").capitalize()


def abbreviate_corruption_name(corruption: str) -> str:
    return CORRUPTION_ABBREVIATIONS.get(corruption, format_corruption_name(corruption))


def format_option_value(value: Any) -> str:
    """Format a float with up to 10 significant digits, None as "auto", and any other value with `str`."""
    if isinstance(value, float):
        return f"{value:.10g}"
    return "auto" if value is None else str(value)


def format_options(options: Mapping[str, Any]) -> str:
    """Format `options` as comma-separated `name=value` pairs, in which None stays "None"."""
    return ", ".join(
        f"{name}={'None' if value is None else format_option_value(value)}" for name, value in options.items()
    )


@cache
def get_default_options(method: str) -> dict[str, Any]:
    """Return the default value of each option of `method`. The dictionary is cached and must not be modified."""
    base_name, update = split_method_name(method)
    loop_defaults = {name: option.default for name, option in LOOP_OPTIONS.items()}
    method_defaults = METHODS[base_name].defaults if base_name in METHODS else {}
    return loop_defaults | method_defaults | get_update_directions(update)


def get_changed_directions(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options `perturb` and `descend` where they differ from the values that the method name implies."""
    return {
        name: options[name]
        for name in PHASE_OPTIONS
        if name in options and options[name] != get_default_options(method)[name]
    }


def get_notable_options(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the primary options, followed by the options whose value is not the default."""
    defaults = get_default_options(method)
    changed_names = [name for name, value in options.items() if value != defaults.get(name)]
    return {name: options[name] for name in (*PRIMARY_OPTIONS, *changed_names) if name in options}


def format_row_labels(rows: Sequence[MethodRow]) -> list[str]:
    """Return a unique label for each row, which includes only the options that distinguish the rows.

    A user's label that occurs once is returned unchanged. Rows that the options do not distinguish are numbered.
    """
    varying_names = _list_varying_options(rows)
    user_label_counts = Counter(user_label for _, _, user_label in rows)
    label_counts: Counter[str] = Counter()
    labels = []
    for method, options, user_label in rows:
        label = user_label or method
        has_unique_user_label = bool(user_label) and user_label_counts[user_label] == 1
        label_options = _select_label_options(method, options, varying_names)
        if label_options and not has_unique_user_label:
            label += f" ({format_options(label_options)})"
        label_counts[label] += 1
        labels.append(label if label_counts[label] == 1 else f"{label} #{label_counts[label]}")
    return labels


def _list_varying_options(rows: Sequence[MethodRow]) -> list[str]:
    """List the options, except the directions, that have several values in `rows`, with the primary ones first."""
    values_by_name = defaultdict(set)
    for _, options, _ in rows:
        for name, value in options.items():
            values_by_name[name].add(value)
    names = dict.fromkeys([*PRIMARY_OPTIONS, *sorted(values_by_name)])
    return [name for name in names if len(values_by_name[name]) > 1 and name not in PHASE_OPTIONS]


def _select_label_options(method: str, options: Mapping[str, Any], varying_names: Sequence[str]) -> dict[str, Any]:
    return get_changed_directions(method, options) | {
        name: options[name]
        for name in varying_names
        if name in options and (name in PRIMARY_OPTIONS or options[name] != get_default_options(method).get(name))
    }


def format_short_labels(rows: Sequence[MethodRow]) -> list[str]:
    """Return a unique label for each row, which distinguishes it only from the rows with the same name.

    Tables list the other options separately. If the short labels collide, the result is `format_row_labels(rows)`.
    """
    indices_by_name = defaultdict(list)
    for index, (method, options, user_label) in enumerate(rows):
        directions = tuple(get_changed_directions(method, options).items())
        indices_by_name[user_label or method, directions].append(index)
    labels_by_index: dict[int, str] = {}
    for indices in indices_by_name.values():
        group_labels = format_row_labels([rows[index] for index in indices])
        labels_by_index.update(zip(indices, group_labels, strict=True))
    labels = [labels_by_index[index] for index in range(len(rows))]
    return labels if len(set(labels)) == len(labels) else format_row_labels(rows)


def describe_setting(setting: Mapping[str, Any]) -> dict[str, str]:
    """Return the display text of each part of `setting`, such as `{"batch_size": "batch 64"}`.

    Args:
        setting: The values of `SETTING_COLUMNS`, of which `stream` is a JSON object.
    """
    parts = {key: str(setting[key]) for key in ("dataset", "model", "protocol")}
    if setting["severity"]:
        parts["severity"] = f"severity {setting['severity']}"
    if setting["batch_size"]:
        parts["batch_size"] = f"batch {setting['batch_size']}"
    if setting["precision"] != "fp32":
        parts["precision"] = setting["precision"]
    stream_options = json.loads(setting["stream"])
    output_count = stream_options.pop("outputs", setting["classes"])
    parts["ways"] = f"{output_count:,}-way"
    for name, value in stream_options.items():
        parts[name] = _format_stream_option(name, value)
    return parts


def _format_stream_option(name: str, value: Any) -> str:
    if name == "order":
        if len(value) > 1:
            return f"{abbreviate_corruption_name(value[0])} to {abbreviate_corruption_name(value[-1])}"
        return format_corruption_name(value[0])
    if name == "samples":
        return f"{value:,} images"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return f"{name.replace('_', ' ')} {text}"


def select_varying_parts(descriptions: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Remove the parts that are common to all `descriptions`, which are results of `describe_setting`."""
    if not descriptions:
        return []
    common_parts = set.intersection(*(set(description.items()) for description in descriptions))
    return [
        {key: text for key, text in description.items() if (key, text) not in common_parts}
        for description in descriptions
    ]


def select_distinguishing_parts(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """Describe each setting with only the parts that are needed to distinguish it from the others.

    Parts are selected greedily, so a model that is determined by its dataset is omitted.
    """
    descriptions = select_varying_parts([describe_setting(setting) for setting in settings])

    def count_distinct(keys: Sequence[str]) -> int:
        return len({tuple(description.get(key) for key in keys) for description in descriptions})

    selected_keys: list[str] = []
    for key in dict.fromkeys(key for description in descriptions for key in description):
        if count_distinct([*selected_keys, key]) > count_distinct(selected_keys):
            selected_keys.append(key)
    selected = [{key: description[key] for key in selected_keys if key in description} for description in descriptions]
    return _number_duplicates(selected)


def _number_duplicates(descriptions: list[dict[str, str]]) -> list[dict[str, str]]:
    """Number the settings whose difference has no display text, such as the middle of a corruption order."""
    numbered = []
    for index, description in enumerate(descriptions):
        if descriptions.count(description) > 1:
            number = descriptions[:index].count(description) + 1
            numbered.append(description | {"number": f"#{number}"})
        else:
            numbered.append(description)
    return numbered
