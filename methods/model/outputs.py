"""Extraction of the logits from a model's return value."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

from paretotta.methods.errors import MethodError
from paretotta.methods.step.tensors import to_float32_or_wider

from .tracing import OperationTrace

# Hugging Face's classifiers and torchvision's Inception use the first key, and Hugging Face's CLIP uses the second.
LOGIT_KEYS = ("logits", "logits_per_image")
# The tolerance for a row sum of 1. It is wide enough for a softmax in bfloat16.
PROBABILITY_SUM_TOLERANCE = 1e-2


@dataclass(frozen=True, kw_only=True)
class ModelOutput:
    """The result of a forward pass.

    Attributes:
        logits: The logits, of shape (batch_size, class_count).
        features: The classifier's input, or None if the logits do not come from a `torch.nn.Linear`.
    """

    logits: Tensor
    features: Tensor | None


@dataclass(frozen=True, kw_only=True)
class OutputFormat:
    """The location and form of the logits in a model's return value.

    Attributes:
        key: The key, index or attribute name of the logits, or None if the model returns a tensor.
        is_probabilities: Whether the model returns probabilities, whose logarithms serve as the logits.
    """

    key: str | int | None = None
    is_probabilities: bool = False

    def extract_logits(self, output: Any) -> Tensor:
        """Return the logits in `output`, in float32 or wider so that losses keep their precision."""
        tensor = to_float32_or_wider(output if self.key is None else _get_entries(output)[self.key])
        if self.is_probabilities:
            return tensor.clamp_min(torch.finfo(tensor.dtype).tiny).log()
        return tensor


def infer_output_format(output: Any, batch_size: int, trace: OperationTrace) -> OutputFormat:
    """Infer the format of `output`, which the operations in `trace` computed from `batch_size` images.

    Raises:
        MethodError: If the logits are ambiguous, or if the model ends in a sigmoid.
    """
    key = None if isinstance(output, Tensor) else _find_logits_key(output, batch_size, trace)
    tensor = output if key is None else _get_entries(output)[key]
    if trace.find_producer_name(tensor) in ("sigmoid", "sigmoid_"):
        raise MethodError("The model ends in a sigmoid, so it returns probabilities. Remove it to return logits.")
    return OutputFormat(key=key, is_probabilities=_is_probabilities(tensor))


def _get_entries(output: Any) -> dict[str | int, Any]:
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, list | tuple):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    if is_dataclass(output):
        return {field.name: getattr(output, field.name) for field in fields(output)}
    return dict(getattr(output, "__dict__", {}))


def _is_probabilities(tensor: Tensor) -> bool:
    if tensor.ndim != 2 or not tensor.is_floating_point():
        return False
    return bool((tensor >= 0).all() and ((tensor.float().sum(1) - 1).abs() < PROBABILITY_SUM_TOLERANCE).all())


def _find_logits_key(output: Any, batch_size: int, trace: OperationTrace) -> str | int:
    entries = _get_entries(output)
    for name in LOGIT_KEYS:
        if isinstance(entries.get(name), Tensor):
            return name
    tensors = {key: value for key, value in entries.items() if isinstance(value, Tensor)}
    matrices = {
        key: tensor
        for key, tensor in tensors.items()
        if tensor.is_floating_point() and tensor.ndim == 2 and len(tensor) == batch_size
    }
    candidate_keys = _find_candidate_keys(matrices, trace)
    if len(candidate_keys) != 1:
        description = type(output).__name__
        if tensors:
            shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
            description += f" with the shapes {shapes}"
        raise MethodError(
            f"The model returns a {description}, and it is not clear where the logits are. Return them alone, or in a "
            "dict under the key 'logits'."
        )
    return candidate_keys[0]


def _find_candidate_keys(matrices: dict[str | int, Tensor], trace: OperationTrace) -> list[str | int]:
    """Return the keys of the matrices that may be logits.

    Logits are the output of a linear layer. Unlike features, they are not an ancestor of a matrix of another width.
    """
    ancestor_ids = {key: trace.find_ancestor_ids(matrix) for key, matrix in matrices.items()}

    def is_features(matrix: Tensor) -> bool:
        return any(
            id(matrix) in ancestor_ids[key] and other.shape[1] != matrix.shape[1] for key, other in matrices.items()
        )

    final_keys = [key for key, matrix in matrices.items() if not is_features(matrix)]
    linear_keys = [key for key, matrix in matrices.items() if trace.find_producer_name(matrix) == "linear"]
    return [key for key in final_keys if key in linear_keys] if linear_keys else final_keys
