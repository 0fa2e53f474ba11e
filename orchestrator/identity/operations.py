"""The hash of the operations, arguments and tensors that a model runs on a probe batch.

It reflects the model's behavior whatever determines it: a library, a configuration file or an environment variable.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from paretotta.methods.integration import disable_compilation, get_named_tensors, iterate_tensors
from paretotta.orchestrator.system.process_state import isolate_process_state

from .digests import DIGEST_LENGTH, hash_tensor

_PROBE_BATCH_SIZE = 2
# These convert a tensor to Python or NumPy values. After one of them, an argument may derive from the model's
# arithmetic, whose last digits differ between processors.
_CONVERSION_NAMES = {"item", "__float__", "tolist", "numpy", "__array__"}


def create_probe_images(shape: Sequence[int]) -> Tensor:
    """Create a fixed batch of random images on the CPU.

    Args:
        shape: The image shape as (height, width, channels).

    Returns:
        A tensor of shape (2, channels, height, width) with values in [0, 1].
    """
    height, width, channel_count = shape
    batch_shape = (_PROBE_BATCH_SIZE, channel_count, height, width)
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, batch_shape, generator=generator, device="cpu").float() / 255


def hash_operations(model: nn.Module, shape: Sequence[int]) -> str:
    """Hash the operations that `model` runs on the probe batch. Parameters and buffers are hashed by name only.

    Args:
        model: A copy that nothing else uses, because the forward pass may mutate it.
        shape: The image shape as (height, width, channels).
    """
    named_tensors = get_named_tensors(model)
    float_tensors = (tensor for tensor in named_tensors.values() if tensor.is_floating_point())
    reference_tensor = next(float_tensors, torch.empty(0, dtype=torch.float32))
    images = create_probe_images(shape).to(reference_tensor)
    recorder = _OperationRecorder(named_tensors | {"the images": images})
    with isolate_process_state(), disable_compilation(), torch.no_grad(), recorder:
        model(images)
    return recorder.hasher.hexdigest()[:DIGEST_LENGTH]


class _TensorLabel(NamedTuple):
    """The label that is hashed for a tensor. The entry keeps `tensor` alive, so that its `id` is not reused."""

    label: int | str
    tensor: Tensor


class _OperationRecorder(TorchFunctionMode):
    """A mode that hashes the name and the arguments of each torch function that returns tensors or assigns to one.

    A tensor of `named_tensors` is labeled by its name, the output of an operation by an index, and any other tensor by
    its values.
    """

    def __init__(self, named_tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.hasher = hashlib.sha256()
        self._labels = {id(tensor): _TensorLabel(label=name, tensor=tensor) for name, tensor in named_tensors.items()}
        # This is True until the model calls one of _CONVERSION_NAMES. After that, floats are rounded.
        self._is_exact = True

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        arguments = self._describe_value([args, sorted(kwargs.items())])
        result = func(*args, **kwargs)
        if name in _CONVERSION_NAMES:
            self._is_exact = False
        outputs = list(iterate_tensors(result))
        if outputs or name == "__setitem__":
            self.hasher.update(repr([name, arguments]).encode())
        for output in outputs:
            self._labels.setdefault(id(output), _TensorLabel(label=len(self._labels), tensor=output))
        return result

    def _describe_value(self, value: Any) -> Any:
        """Convert an argument to nested lists of labels and strings whose `repr` is the same in every process."""
        if isinstance(value, Tensor):
            return self._label_tensor(value)
        if isinstance(value, list | tuple):
            return [self._describe_value(item) for item in value]
        if isinstance(value, slice):
            return self._describe_value([value.start, value.stop, value.step])
        if isinstance(value, float) and not self._is_exact:
            return f"{value:.3g}"
        if hasattr(value, "tolist"):
            return self._describe_value(value.tolist())
        if value is None or isinstance(value, int | float | str | torch.dtype):
            return repr(value)
        return type(value).__name__

    def _label_tensor(self, tensor: Tensor) -> int | str:
        if id(tensor) not in self._labels:
            label = hash_tensor(tensor) if self._is_exact else self._describe_value(float(tensor.abs().float().mean()))
            self._labels[id(tensor)] = _TensorLabel(label=label, tensor=tensor)
        return self._labels[id(tensor)].label
