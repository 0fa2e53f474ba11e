"""Structural equality of tensors, containers and objects that define no `__eq__`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

SCALAR_TYPES = (bool, int, float, complex, str, bytes, type(None))


def is_deep_equal(first: Any, second: Any) -> bool:
    """Compare two values by content. NaNs in tensors are equal, and modules are compared by identity."""
    return _is_equal(first, second, {})


def _is_equal(first: Any, second: Any, visited_pairs: dict[tuple[int, int], Any]) -> bool:
    # `visited_pairs` terminates reference cycles, and keeps the objects alive so that their ids are not reused.
    if first is second or (id(first), id(second)) in visited_pairs:
        return True
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return _is_tensor_equal(first, second)
    if type(first) is not type(second) or isinstance(first, nn.Module):
        return False
    if type(first) in (*SCALAR_TYPES, set, frozenset):
        return bool(first == second)
    visited_pairs[id(first), id(second)] = (first, second)
    first_components = _get_components(first)
    second_components = _get_components(second)
    if len(first_components) != len(second_components):
        return False
    pairs = zip(first_components, second_components, strict=True)
    return all(_is_equal(left, right, visited_pairs) for left, right in pairs)


def _is_tensor_equal(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    if first.layout != torch.strided:
        first = first.to_dense()
        second = second.to_dense()
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


def _get_components(value: Any) -> list[Any]:
    """Return the values from which `deepcopy` would rebuild `value`."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return [*value, *value.values()]
    try:
        return [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(4)]
    except TypeError:  # The type does not implement the pickle protocol, so it exposes no components.
        return []
