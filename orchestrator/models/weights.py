"""Extraction of a model's state dict from the common checkpoint layouts, and strict loading of it."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from paretotta.methods.registry.names import format_name_list
from paretotta.orchestrator.errors import StudyError

from .checkpoints import format_load_error, read_checkpoint

logger = logging.getLogger(__name__)

_COMMON_STATE_DICT_KEYS = ("state_dict", "model", "net", "model_state_dict", "model_state", "network")
# This matches the key components that torch.compile and DataParallel add.
_WRAPPER_PATTERN = re.compile(r"(?<![^.])_orig_mod\.|^(module\.|_orig_mod\.)+")
# This matches the keys of a loss function, which a training module stores beside the network.
_LOSS_KEY_PATTERN = re.compile(r"[^.]*(criterion|loss)[^.]*\.")
# Checkpoints from old versions of torch lack this buffer of BatchNorm.
_OPTIONAL_KEY_SUFFIX = "num_batches_tracked"


def load_weights(model: nn.Module, path: Path, weights_key: str | None = None) -> None:
    """Load the weights of a checkpoint into `model`.

    Args:
        model: The model, which is modified in place.
        path: A safetensors or PyTorch checkpoint.
        weights_key: The dotted location of the state dict in the checkpoint, or None to infer it.

    Raises:
        StudyError: If the file cannot be read, its state dict is ambiguous, or its keys or shapes are not the model's.
    """
    if not path.is_file():
        raise StudyError(f"weights: {path} does not exist. Paths are relative to the study file.")
    try:
        checkpoint = read_checkpoint(path)
    except Exception as error:  # A damaged file can raise any exception type.
        raise StudyError(
            f"weights: cannot read {path}: {format_load_error(error)}. Save the weights alone, as with "
            "torch.save(model.state_dict(), FILE)."
        ) from None
    unwrapped_to_model_key = {_unwrap_key(key): key for key in model.state_dict()}
    try:
        state_dict = _select_state_dict(checkpoint, weights_key) if weights_key else _infer_state_dict(checkpoint)
        state_dict = {_unwrap_key(key): value for key, value in state_dict.items()}
        state_dict = _remove_parent_prefix(state_dict, unwrapped_to_model_key.keys())
    except ValueError as error:
        raise StudyError(f"weights: cannot use {path}: {error}.") from None
    state_dict = {unwrapped_to_model_key.get(key, key): value for key, value in state_dict.items()}
    if mismatches := _list_mismatches(model, state_dict):
        raise StudyError(f"weights: {path} does not match the model. {' '.join(mismatches)}")
    model.load_state_dict(state_dict, strict=False)


def _unwrap_key(key: str) -> str:
    return _WRAPPER_PATTERN.sub("", key)


def _select_state_dict(checkpoint: Any, weights_key: str) -> dict[str, Any]:
    tensors = _flatten_tensors(checkpoint)
    state_dict = _select_by_prefix(tensors, f"{weights_key}.")
    if not state_dict:
        raise ValueError(
            f"it has no tensors under weights_key {weights_key!r}. Its keys are {format_name_list(list(tensors))}"
        )
    return state_dict


def _infer_state_dict(checkpoint: Any) -> dict[str, Any]:
    """Return `checkpoint` itself or one of its entries. Entries of `_COMMON_STATE_DICT_KEYS` take precedence."""
    if not isinstance(checkpoint, Mapping):
        raise ValueError(f"it holds a {type(checkpoint).__name__}, not a state dict")
    candidate_keys = [key for key in _COMMON_STATE_DICT_KEYS if _is_state_dict(checkpoint.get(key))]
    if not candidate_keys:
        candidate_keys = [key for key, value in checkpoint.items() if _is_state_dict(value)]
    if not candidate_keys:
        if _is_state_dict(checkpoint):
            return dict(checkpoint)
        entry_names = format_name_list([str(key) for key in checkpoint])
        raise ValueError(f"none of its entries ({entry_names}) is a state dict. Set weights_key")
    first, *others = (checkpoint[key] for key in candidate_keys)
    if not all(_have_equal_tensors(first, other) for other in others):
        raise ValueError(f"it has several state dicts: {format_name_list(candidate_keys)}. Name one with weights_key")
    logger.info("The checkpoint's entry %r is used as the state dict.", candidate_keys[0])
    return dict(first)


def _remove_parent_prefix(state_dict: dict[str, Any], model_keys: Collection[str]) -> dict[str, Any]:
    """Remove the prefix of a parent module. Lightning, for example, saves the network under a name such as `model`."""
    required_keys = {key for key in model_keys if not key.endswith(_OPTIONAL_KEY_SUFFIX)}
    if required_keys <= state_dict.keys():
        return state_dict
    probe_key = min(required_keys)
    prefixes = [key.removesuffix(probe_key) for key in state_dict if key.endswith(f".{probe_key}")]
    if not prefixes:
        return state_dict
    complete_prefixes = [prefix for prefix in prefixes if required_keys <= _select_by_prefix(state_dict, prefix).keys()]
    if len(complete_prefixes) > 1:
        parent_names = format_name_list([prefix.removesuffix(".") for prefix in complete_prefixes])
        raise ValueError(f"it has the model several times, under {parent_names}. Name one with weights_key")
    # An incomplete prefix is removed too, so that the error lists only the keys that are really missing.
    prefix = complete_prefixes[0] if complete_prefixes else prefixes[0]
    parent_name = prefix.removesuffix(".")
    outside_keys = [key for key in state_dict if not key.startswith(prefix) and not _LOSS_KEY_PATTERN.match(key)]
    if outside_keys and complete_prefixes:
        raise ValueError(
            f"outside the model under {parent_name!r} it has {format_name_list(outside_keys)}. If those do not affect "
            f"the prediction, set weights_key to the model's location, such as state_dict.{parent_name}"
        )
    logger.info("The prefix %r is removed from the checkpoint's keys.", prefix)
    return _select_by_prefix(state_dict, prefix) | {key: state_dict[key] for key in outside_keys if key in model_keys}


def _list_mismatches(model: nn.Module, state_dict: Mapping[str, Any]) -> list[str]:
    """List one sentence for each type of mismatch: missing keys, unexpected keys and different shapes."""
    model_state = model.state_dict()
    model_tensors = {key: value for key, value in model_state.items() if isinstance(value, Tensor)}
    # safetensors stores tied weights under only one of their keys.
    loaded_pointers = {tensor.data_ptr() for key, tensor in model_tensors.items() if key in state_dict}
    tied_keys = {key for key, tensor in model_tensors.items() if tensor.data_ptr() in loaded_pointers}
    missing_keys = [
        key
        for key in model_state
        if key not in state_dict and key not in tied_keys and not key.endswith(_OPTIONAL_KEY_SUFFIX)
    ]
    unexpected_keys = [key for key in state_dict if key not in model_state]
    shape_mismatches = [
        f"{key} is {tuple(value.shape)} in the file but {tuple(model_tensors[key].shape)} in the model"
        for key, value in state_dict.items()
        if isinstance(value, Tensor) and key in model_tensors and value.shape != model_tensors[key].shape
    ]
    mismatches = []
    if missing_keys:
        mismatches.append(f"Missing keys: {format_name_list(missing_keys)}.")
    if unexpected_keys:
        mismatches.append(f"Unexpected keys: {format_name_list(unexpected_keys)}.")
    if shape_mismatches:
        mismatches.append(
            f"{format_name_list(shape_mismatches)}. Does the model need an argument, such as num_classes?"
        )
    return mismatches


def _is_state_dict(value: Any) -> bool:
    """Check whether `value` is a mapping with string keys and at least one tensor."""
    if not isinstance(value, Mapping):
        return False
    return all(isinstance(key, str) for key in value) and any(isinstance(item, Tensor) for item in value.values())


def _flatten_tensors(value: Any, prefix: str = "") -> dict[str, Tensor]:
    """Collect the tensors of nested mappings under dotted keys. Other values are dropped."""
    if isinstance(value, Tensor):
        return {prefix.rstrip("."): value}
    tensors: dict[str, Tensor] = {}
    if isinstance(value, Mapping):
        for key, item in value.items():
            tensors |= _flatten_tensors(item, f"{prefix}{key}.")
    return tensors


def _select_by_prefix(state_dict: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Select the entries whose keys start with `prefix`, and remove it from the keys."""
    return {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}


def _have_equal_tensors(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    first_tensors = _flatten_tensors(first)
    second_tensors = _flatten_tensors(second)
    if first_tensors.keys() != second_tensors.keys():
        return False
    return all(torch.equal(tensor, second_tensors[key]) for key, tensor in first_tensors.items())
