"""The self-check accepts TF32 rounding, and detects incorrect and nondeterministic kernels."""

from itertools import count

import pytest
import torch
from torch.nn import functional as F

from paretotta.methods import selfcheck

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def limit_checked_methods(monkeypatch):
    monkeypatch.setattr(selfcheck, "list_checked_methods", lambda: ["tent", "sar+paretosam", "cotta"])


def list_failed_checks():
    return [check.name for check in selfcheck.run_checks(CPU) if not check.passed]


class TransformGradient(torch.autograd.Function):
    """The identity, whose backward pass applies `transform` to the gradient."""

    @staticmethod
    def forward(ctx, x, transform):
        ctx.transform = transform
        return x.clone()

    @staticmethod
    def backward(ctx, grad_output):
        return ctx.transform(grad_output), None


def patch_conv2d(monkeypatch, transform, dtypes=(torch.float32,)):
    """Apply `transform` to the output of every convolution whose input has one of `dtypes`."""
    conv2d = F.conv2d

    def run_patched_conv2d(inputs, *arguments):
        outputs = conv2d(inputs, *arguments)
        return transform(outputs) if inputs.dtype in dtypes else outputs.clone()

    monkeypatch.setattr(F, "conv2d", run_patched_conv2d)


def test_tf32_rounding_passes_at_cuda_tolerance(monkeypatch):
    def round_to_tf32(x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    patch_conv2d(
        monkeypatch, lambda x: TransformGradient.apply(x, round_to_tf32) + (round_to_tf32(x.detach()) - x.detach())
    )
    tolerance = selfcheck._get_tolerance(torch.device("cuda"))
    monkeypatch.setattr(selfcheck, "_get_tolerance", lambda device: tolerance)
    assert list_failed_checks() == []


def test_incorrect_backward_kernel_fails_all_method_checks(monkeypatch):
    patch_conv2d(monkeypatch, lambda x: TransformGradient.apply(x, lambda grad_output: 1.05 * grad_output))
    assert len(list_failed_checks()) == 6


def test_incorrect_float64_kernel_fails_layer_checks(monkeypatch):
    patch_conv2d(monkeypatch, lambda x: x.roll(1, 3), (torch.float32, torch.float64))
    assert list_failed_checks() == ["the layers with GroupNorm", "the layers with BatchNorm"]


def test_nondeterministic_kernel_is_detected(monkeypatch):
    call_indices = count()
    patch_conv2d(monkeypatch, lambda x: x * (1 + 1e-7 * (next(call_indices) % 101)))
    assert "not bitwise identical" in next(check for check in selfcheck.run_checks(CPU) if not check.passed).detail
