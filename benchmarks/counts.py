"""Counts on the CPU what limits a GPU on small batches: a step's kernel launches and device synchronizations."""

from collections import Counter
from unittest.mock import patch

import torch
from step import create_wide_resnet
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # the documented way to see torch's operations

from paretotta.methods import Adapter, adapt
from paretotta.methods.integration import iterate_tensors

SYNCHRONIZING_FUNCTIONS = {"cpu", "item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "masked_scatter"}


class OperationCounter(TorchDispatchMode):
    """Counts the operations that would launch a kernel, and separately the views and allocations."""

    def __init__(self) -> None:
        super().__init__()
        self.launch_counts: Counter[str] = Counter()
        self.view_count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.is_view or func.overloadpacket.__name__ in ("_unsafe_view", "empty", "new_empty", "empty_like"):
            self.view_count += 1
        else:
            self.launch_counts[func.overloadpacket.__name__] += 1
        return func(*args, **kwargs or {})


class SynchronizationCounter(TorchFunctionMode):
    """Counts the reads of device tensors. Tensors from NumPy, from `cpu` or only from those count as host tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        inputs = list(iterate_tensors([args, kwargs]))
        device_inputs = [tensor for tensor in inputs if getattr(tensor, "is_on_device", tensor.requires_grad)]
        is_masked = name in ("__getitem__", "__setitem__") and any(
            tensor.dtype == torch.bool and tensor is not args[0] for tensor in device_inputs
        )
        self.count += bool(device_inputs) and (name in SYNCHRONIZING_FUNCTIONS or is_masked)
        result = func(*args, **kwargs or {})
        result = result.clone() if name == "cpu" else result
        for tensor in iterate_tensors(result):
            tensor.is_on_device = bool(device_inputs) and name != "cpu"
        return result


def create_warm_adapter(norm: str, method: str) -> tuple[Adapter, torch.Tensor]:
    images = torch.rand(8, 3, 32, 32)
    images.is_on_device = True
    model = create_wide_resnet(40, 2, norm)
    with torch.no_grad():
        entropies = torch.distributions.Categorical(logits=model.eval()(images)).entropy()
    margin = float(entropies.median()) if norm == "group" else 1e9
    adapter = adapt(model, method, entropy_margin=margin, diversity_margin=2, plpd_threshold=-1, lr=0)
    for _ in range(3):
        adapter(images)
    return adapter, images


def format_operation_counts(method: str, is_batched: bool) -> str:
    with patch("paretotta.methods.gradients.general_path.is_launch_bound", lambda device: is_batched):
        adapter, images = create_warm_adapter("batch", method)
        with OperationCounter() as counter:
            adapter(images)
    return f"{counter.launch_counts.total():,} that launch a kernel, and {counter.view_count:,} views and allocations"


def count_synchronizations(norm: str, method: str) -> int:
    adapter, images = create_warm_adapter(norm, method)
    with SynchronizationCounter() as counter:
        adapter(images)
    return counter.count


if __name__ == "__main__":
    # Channels-last and the CPU kernels are not used on a GPU.
    with patch("paretotta.methods.model.inspector.supports_channels_last", lambda images: False):
        print("Operations a step on WRN-40-2 with BatchNorm, batch 8")
        print(f"  tent: {format_operation_counts('tent', False)}")
        print(f"  tent+pareto, a pass for each group: {format_operation_counts('tent+pareto', False)}")
        print(f"  tent+pareto, batched as on CUDA: {format_operation_counts('tent+pareto', True)}")
        print("Waits for the device a step, with BatchNorm and with GroupNorm")
        for name in ("tent", "tent+pareto", "sar", "sar+paretosam", "eta", "eta+pareto", "deyo", "roid"):
            print(f"  {name}: {count_synchronizations('batch', name)} and {count_synchronizations('group', name)}")
