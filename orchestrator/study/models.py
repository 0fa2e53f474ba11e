"""A study's model entries: a name, or a mapping of a name, weights, preprocessing and arguments."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from paretotta.methods.registry.names import find_name
from paretotta.methods.registry.options import format_number_error

from .fields import parse_list, parse_string

MODEL_SCHEMES = ("robustbench", "timm", "torchvision", "digits", "hf", "clip", "memo")
# "resnet26_gn" is the name of MEMO's model in mariodoebler's harness.
MODEL_ALIASES = {"resnet26_gn": "memo:resnet26_gn"}
MODEL_KEY_DESCRIPTIONS = {
    "name": "The architecture: timm:NAME, torchvision:NAME, hf:NAME, clip:NAME, file.py:function and so on.",
    "weights": "A safetensors or PyTorch file with its state dict.",
    "weights_key": "Where in that file the state dict is, if that is not clear, such as state_dict.student.",
    "mean": "Subtracted from images in [0, 1]: one number, or one for each channel.",
    "std": "What they are then divided by.",
    "image_size": "The side that photos are resized and cropped to.",
    "label": "Its name in tables and figures.",
    "template": "For clip: the prompt, with {} for the class, or several to average.",
    "arguments": "Keywords for the architecture. They may also stand beside the name.",
}
MAX_IMAGE_SIZE = 8192

_KEY_ALIASES = {"args": "arguments", "kwargs": "arguments", "templates": "template"}
_STRING_KEYS = ("name", "weights", "weights_key", "label")
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None, "~": None}


@dataclass(frozen=True, kw_only=True)
class ModelEntry:
    """One entry under `model`. `MODEL_KEY_DESCRIPTIONS` describes the fields."""

    name: str
    weights: str | None = None
    weights_key: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    image_size: int | None = None
    label: str | None = None
    template: tuple[str, ...] | None = None
    arguments_json: str = "{}"  # The arguments are stored as JSON, so that the entry is hashable.

    @property
    def scheme(self) -> str | None:
        """The prefix of a name such as "timm:resnet18", or None if the name is a path."""
        scheme, separator, _ = self.name.partition(":")
        return scheme if separator and scheme in MODEL_SCHEMES else None

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for the architecture."""
        return dict(json.loads(self.arguments_json))

    @property
    def download_notice(self) -> str:
        """The suffix for a message about this model. It is empty if no weights are downloaded."""
        if self.scheme in (None, "digits") or self.weights:
            return ""
        return " (downloaded on first use, then cached)"

    def to_study_value(self) -> str | dict[str, Any]:
        """Return the entry as a study would write it: only the name if no other key is set, or else a mapping."""
        entry = {}
        for key in MODEL_KEY_DESCRIPTIONS:
            if value := getattr(self, key):
                entry[key] = list(value) if isinstance(value, tuple) else value
        return entry if len(entry) > 1 else self.name

    def __str__(self) -> str:
        return f"{self.name} with {self.weights}" if self.weights else self.name


class _Normalization(NamedTuple):
    """The mean and standard deviation for pixels in [0, 1], or None for both if the entry does not set them."""

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None


def find_model_key(key: str) -> str | None:
    """Return the canonical spelling of a key of a model entry, or None if it is an argument of the architecture."""
    return find_name(key, MODEL_KEY_DESCRIPTIONS) or _KEY_ALIASES.get(key.lower())


def parse_model_entry(raw_entry: Any) -> ModelEntry:
    """Parse one entry under `model`.

    Args:
        raw_entry: A name or a mapping. Keys that `find_model_key` does not know are arguments of the architecture.

    Raises:
        ValueError: If a value is invalid, or if an unknown key is probably a misspelling of a known one.
    """
    if isinstance(raw_entry, ModelEntry):
        return raw_entry
    if not isinstance(raw_entry, Mapping):
        return ModelEntry(name=parse_string("model", raw_entry))

    values = {}
    inline_arguments = {}
    for raw_key, value in raw_entry.items():
        key = find_model_key(raw_key)
        if key is None:
            _validate_argument_name(raw_key)
            inline_arguments[raw_key] = value
        elif value is not None:
            values[key] = value
    if "name" not in values:
        raise ValueError(
            "name is missing. Each model is a name, or a mapping such as {name: 'timm:resnet18', weights: best.pth}."
        )
    nested_arguments = values.get("arguments", {})
    if not isinstance(nested_arguments, Mapping):
        raise ValueError(f"arguments must be a mapping such as {{num_classes: 10}}, not {nested_arguments!r}.")

    strings = {key: parse_string(key, values[key]) for key in _STRING_KEYS if key in values}
    image_size = _parse_image_size(values.get("image_size"))
    template = _parse_template(values["template"], strings["name"]) if "template" in values else None
    if "weights_key" in values and "weights" not in values:
        raise ValueError("weights_key needs weights. Set weights, or remove weights_key.")
    arguments_json = _serialize_arguments({**inline_arguments, **nested_arguments})
    normalization = _parse_normalization(values)
    return ModelEntry(
        name=strings["name"],
        weights=strings.get("weights"),
        weights_key=strings.get("weights_key"),
        mean=normalization.mean,
        std=normalization.std,
        image_size=image_size,
        label=strings.get("label"),
        template=template,
        arguments_json=arguments_json,
    )


def _validate_argument_name(name: str) -> None:
    if matches := get_close_matches(name.lower(), MODEL_KEY_DESCRIPTIONS, n=1, cutoff=0.8):
        raise ValueError(f"Unknown key {name!r}. Did you mean {matches[0]!r}? If not, put it under arguments.")


def _parse_literals(value: Any) -> Any:
    """Convert the strings in `value` that spell a number, a boolean or None, since a study file holds only strings."""
    if isinstance(value, Mapping):
        return {key: _parse_literals(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_parse_literals(item) for item in value]
    if not isinstance(value, str):
        return value
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(value)
    return _CONSTANTS.get(value.lower(), value)


def _parse_image_size(value: Any) -> int | None:
    image_size = _parse_literals(value)
    if image_size is None or (isinstance(image_size, int) and 1 <= image_size <= MAX_IMAGE_SIZE):
        return image_size
    raise ValueError(f"image_size must be a whole number from 1 to {MAX_IMAGE_SIZE}, not {image_size}.")


def _parse_template(value: Any, model_name: str) -> tuple[str, ...]:
    prompts = tuple(parse_string("template", prompt) for prompt in parse_list("template", value))
    for prompt in prompts:
        if "{}" not in prompt:
            raise ValueError(
                f"A template has {{}} where the class name goes, as in 'a photo of a {{}}.', but {prompt!r} has none."
            )
    if not model_name.lower().startswith("clip:"):
        raise ValueError(f"Only a clip: model reads template, but the model is {model_name!r}. Remove template.")
    return prompts


def _serialize_arguments(arguments: Mapping[str, Any]) -> str:
    try:
        return json.dumps(_parse_literals(arguments), sort_keys=True)
    except TypeError as error:
        raise ValueError(f"A model's arguments must be numbers, strings, booleans or lists ({error}).") from None


def _parse_normalization(values: Mapping[str, Any]) -> _Normalization:
    if ("mean" in values) != ("std" in values):
        raise ValueError("mean and std go together. Give both.")
    if "mean" not in values:
        return _Normalization(mean=None, std=None)
    mean = _parse_channel_values("mean", values["mean"])
    std = _parse_channel_values("std", values["std"])
    if min(std) <= 0:
        raise ValueError(f"std must be above 0, not {min(std):g}.")
    if max(mean) > 1:
        # A mean above 1 shows that both statistics are for pixels in [0, 255].
        mean = tuple(value / 255 for value in mean)
        std = tuple(value / 255 for value in std)
    return _Normalization(mean=mean, std=std)


def _parse_channel_values(key: str, value: Any) -> tuple[float, ...]:
    # A string is split, because users often paste a Python tuple such as (0.5, 0.5, 0.5).
    items = value.strip("() ").split(", ") if isinstance(value, str) else parse_list(key, value)
    for item in items:
        number = _parse_literals(item)
        if not isinstance(number, int | float) or not math.isfinite(number):
            raise ValueError(format_number_error(key, str(item)))
    if len(items) not in (1, 3):
        raise ValueError(f"{key} is one number, or one for each of three channels, not {len(items)}.")
    return tuple(map(float, items))
