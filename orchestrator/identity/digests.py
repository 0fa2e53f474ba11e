"""Hashes of JSON values and of tensors."""

import hashlib
import json
from typing import Any

import torch
from torch import Tensor

# The number of hexadecimal digits of a SHA-256 digest that an id keeps.
DIGEST_LENGTH = 24


def hash_json(value: Any) -> str:
    """Hash a JSON-serializable `value`, independently of the order of its dictionary keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def hash_tensor(tensor: Tensor) -> str:
    """Hash the dtype, shape and values of `tensor`, independently of its device and memory layout."""
    cpu_tensor = tensor.detach().cpu()
    dense_tensor = cpu_tensor.dequantize() if cpu_tensor.is_quantized else cpu_tensor.to_dense()
    content = dense_tensor.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return f"{tensor.dtype} {tuple(tensor.shape)} {hashlib.sha256(content.data).hexdigest()}"
