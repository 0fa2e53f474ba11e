"""Recording of the torch operations that a model runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from paretotta.methods.errors import MethodError


def iterate_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in `value`, which may be a tensor or any nesting of lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iterate_tensors(item)
    elif isinstance(value, dict):
        yield from iterate_tensors(list(value.values()))


class TensorUsageMode(TorchFunctionMode):
    """Collects in `used_ids` the id of every tensor from which another is computed. Reading a shape does not count."""

    def __init__(self) -> None:
        super().__init__()
        self.used_ids: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if next(iterate_tensors(result), None) is not None:
            self.used_ids.update(map(id, iterate_tensors([args, kwargs])))
        return result


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One call of a torch function that produced or modified a tensor."""

    name: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]
    is_grad_enabled: bool


class OperationTrace(TorchFunctionMode):
    """Records every operation with its tensors.

    Args:
        original_tensor_names: The names of the original model's tensors, by id. Using one raises `MethodError`.
    """

    def __init__(self, original_tensor_names: Mapping[int, str]) -> None:
        super().__init__()
        self._original_tensor_names = original_tensor_names
        self.operations: list[Operation] = []

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        inputs = list(iterate_tensors([args, kwargs]))
        for tensor in inputs:
            if id(tensor) in self._original_tensor_names:
                raise MethodError(
                    f"The copy of the model still uses the original's {self._original_tensor_names[id(tensor)]}, "
                    "through a global or an object that could not be copied. Access the layers through `self`."
                )
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        outputs = inputs[:1] if name == "__setitem__" else list(iterate_tensors(result))
        if outputs:
            operation = Operation(
                name=name,
                args=args,
                kwargs=kwargs or {},
                inputs=inputs,
                outputs=outputs,
                is_grad_enabled=torch.is_grad_enabled(),
            )
            self.operations.append(operation)
        return result

    def find_producer_name(self, tensor: Tensor) -> str | None:
        """Return the name of the last operation that computed `tensor`, ignoring those that returned it unchanged."""
        for operation in reversed(self.operations):
            is_input = any(operand is tensor for operand in operation.inputs)
            is_identity = is_input and not operation.name.endswith("_")
            if not is_identity and any(output is tensor for output in operation.outputs):
                return operation.name
        return None

    def find_ancestor_ids(self, tensor: Tensor) -> set[int]:
        """Return the ids of `tensor` and of all tensors from which it was computed."""
        ancestor_ids = {id(tensor)}
        for operation in reversed(self.operations):
            if any(id(output) in ancestor_ids for output in operation.outputs):
                ancestor_ids.update(map(id, operation.inputs))
        return ancestor_ids
