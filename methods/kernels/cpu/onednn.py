"""Matrix products with a frozen weight through oneDNN."""

import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .differentiation import reject_double_backward

logger = logging.getLogger(__name__)


@cache
def is_onednn_preferred() -> bool:
    """Return whether the CPU is an AMD one with AVX-512, which oneDNN uses and torch's default, MKL, does not."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return False
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    try:
        return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    except OSError as error:
        logger.debug("Matrix products use MKL, because the CPU vendor cannot be read: %s", error)
        return False


class OneDnnLinear(torch.autograd.Function):
    """`F.linear` for a matrix of inputs. Only the inputs get a gradient."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, get_transposed_weight: Callable[[], Tensor]
    ) -> Any:
        ctx.get_transposed_weight = get_transposed_weight
        return F.linear(inputs.to_mkldnn(), weight, bias).to_dense()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        reject_double_backward("oneDNN linear")
        grad_input = F.linear(grad_output.contiguous().to_mkldnn(), ctx.get_transposed_weight()).to_dense()
        return grad_input, None, None, None
