"""Calls of the model under controlled torch settings, with a given memory layout and kernel mode."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from paretotta.methods.kernels.cpu.mode import CpuKernelMode
from paretotta.methods.step.randomness import fork_rng

from .memory_layout import MemoryLayout
from .precision import get_autocast_dtype, set_autocast
from .private_model import PrivateModel


def disable_compilation() -> AbstractContextManager[object]:
    """Return a context in which compiled modules run eagerly.

    A compiled graph allows only one backward pass, and outlives the model that it was compiled for.
    """
    # Nothing can be compiled unless the compiler has been imported, and importing it takes seconds.
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


class ModelInvoker:
    """Calls the module. It neither counts passes nor selects fast paths, so the inspection can use it too."""

    def __init__(self, private_model: PrivateModel) -> None:
        self._private_model = private_model
        self._caller_autocast_dtype: torch.dtype | None = None
        self._layout: MemoryLayout | None = None
        self._kernel_mode: CpuKernelMode | None = None
        self._post_forward_hook: Callable[[], None] | None = None

    @property
    def autocast_dtype(self) -> torch.dtype | None:
        """The dtype of the caller's autocast context, or else the 16-bit dtype of weights that were promoted."""
        return self._caller_autocast_dtype or next(iter(self._private_model.original_dtypes.values()), None)

    @property
    def has_dispatched_cpu_kernel(self) -> bool:
        return self._kernel_mode is not None and self._kernel_mode.has_dispatched

    def set_post_forward_hook(self, hook: Callable[[], None]) -> None:
        self._post_forward_hook = hook

    @contextmanager
    def isolate_from_caller(self) -> Iterator[None]:
        """Enable gradients, disable autocast and compilation, and restore the caller's generators on exit.

        The caller's autocast dtype is recorded, and `invoke` applies it to the model alone.
        """
        device = self._private_model.device
        self._caller_autocast_dtype = get_autocast_dtype(device)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            fork_rng(device),
            set_autocast(device, None),
            disable_compilation(),
        ):
            yield

    def get_kernel_mode(self, min_batch_size: int = 1) -> CpuKernelMode:
        """Return the model's kernel mode, set to select kernels as for at least `min_batch_size` images."""
        if self._kernel_mode is None:
            self._kernel_mode = CpuKernelMode(self._private_model.module)
        self._kernel_mode.set_min_batch_size(min_batch_size)
        return self._kernel_mode

    def invoke(
        self,
        images: Tensor,
        *,
        needs_input_grad: bool,
        channels_last: bool = False,
        kernel_mode: CpuKernelMode | None = None,
    ) -> Any:
        """Call the module on a copy of `images`, which it may modify, and return its raw output.

        Args:
            images: A batch on the model's device and in its dtype.
            needs_input_grad: Whether the input must require gradients. Reentrant checkpointing computes no gradients
                for a block whose input does not.
            channels_last: Whether to use the channels-last memory format.
            kernel_mode: The CPU kernels to use, or None for torch's.
        """
        module = self._private_model.module
        if needs_input_grad and torch.is_grad_enabled() and not images.requires_grad:
            images = images.detach().requires_grad_()
        if channels_last and self._layout is None:
            self._layout = MemoryLayout(module)
        if self._layout is None:
            inputs = images.contiguous().clone()
        else:
            inputs = self._layout.apply_format(images, channels_last=channels_last)
        with set_autocast(images.device, self.autocast_dtype), kernel_mode or nullcontext():
            output = module(inputs)
        if self._post_forward_hook:
            self._post_forward_hook()
        return output
