"""The CPU kernels against torch's."""

import pytest
import torch
from fast_path_runs import assert_runs_close, create_batches, create_wide_cnn, get_fast_paths, run_method
from torch.nn import functional as F

from paretotta.methods.kernels.cpu import mode, onednn, winograd
from paretotta.methods.kernels.cpu.group_norm import FusedGroupNorm


@pytest.mark.parametrize("shape", [(8, 8), (7, 7), (4, 13), (14, 5)])
def test_winograd_matches_conv2d(shape):
    torch.manual_seed(0)
    inputs = torch.randn(3, 6, *shape, requires_grad=True)
    weight = torch.randn(5, 6, 3, 3)
    actual = winograd.convolve(inputs.contiguous(memory_format=torch.channels_last), winograd.transform_weight(weight))
    expected = F.conv2d(inputs, weight, padding=1)
    grad_output = torch.randn_like(actual)
    (actual_gradient,) = torch.autograd.grad(actual, inputs, grad_output)
    (expected_gradient,) = torch.autograd.grad(expected, inputs, grad_output)
    torch.testing.assert_close((actual, actual_gradient), (expected, expected_gradient), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(3, 8, 5, 7), (2, 16, 64, 72), (1, 16, 1, 1)])
@pytest.mark.parametrize("group_count", [1, 2])
def test_fused_group_norm_matches_total_and_per_sample_gradients(shape, group_count):
    torch.manual_seed(0)
    inputs = (torch.randn(shape) + 1).contiguous(memory_format=torch.channels_last).requires_grad_()
    weight = torch.randn(shape[1], requires_grad=True)
    bias = torch.randn(shape[1], requires_grad=True)
    grad_output = torch.randn(shape)
    sample_gradients = []
    outputs = FusedGroupNorm.apply(inputs, weight, bias, group_count, 0.01, lambda *pair: sample_gradients.extend(pair))
    reference = F.group_norm(inputs.double().contiguous(), group_count, weight.double(), bias.double(), 0.01)

    actual_gradients = torch.autograd.grad(outputs, (inputs, weight, bias), grad_output)
    actual_gradients += tuple(gradients[-1] for gradients in sample_gradients)
    expected_gradients = torch.autograd.grad(reference, (inputs, weight, bias), grad_output.double(), retain_graph=True)
    expected_gradients += torch.autograd.grad(reference[-1], (weight, bias), grad_output[-1].double())
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        assert (actual - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("use_onednn", [False, True])
@pytest.mark.parametrize("method", ["tent", "tent+paretosam"])
def test_kernels_match_torch_and_detect_edited_weight(method, use_onednn, monkeypatch):
    monkeypatch.setattr(onednn, "is_onednn_preferred", lambda: use_onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(mode, "MIN_ROW_COUNT", 1)
    monkeypatch.setattr(mode, "MIN_TILE_COUNT", 1)
    batches = create_batches(3, dtype=torch.float32)
    fast_run = run_method(create_wide_cnn(), method, batches, lr=0.01)
    plain_run = run_method(create_wide_cnn(), method, batches, use_fast_paths=False, lr=0.01)
    assert_runs_close(fast_run, plain_run, rtol=1e-3, atol=1e-4)
    fast_paths = get_fast_paths(fast_run.adapter)
    assert (fast_paths.is_enabled, fast_paths.uses_cpu_kernels, fast_paths.is_one_pass_enabled) == (True, True, True)
    assert not torch.equal(fast_run.logits, plain_run.logits)
    assert torch.equal(fast_run.logits, run_method(create_wide_cnn(), method, batches, lr=0.01).logits)

    for run in (fast_run, plain_run):
        run.adapter.model.body[3].weight.data *= -2
    torch.testing.assert_close(fast_run.adapter(batches[0]), plain_run.adapter(batches[0]), rtol=1e-3, atol=1e-4)


def test_incorrect_kernel_is_disabled(monkeypatch):
    transform_weight = winograd.transform_weight
    monkeypatch.setattr(winograd, "transform_weight", lambda weight: 1.02 * transform_weight(weight))
    adapter = run_method(create_wide_cnn(), "tent", create_batches(1, dtype=torch.float32)).adapter
    assert (get_fast_paths(adapter).uses_cpu_kernels, adapter.provenance["memory_layout"]) == (False, "channels-last")
