"""Autocast and 16-bit weights give the gradients of float32, up to their rounding."""

import numpy as np
import pytest
import torch
from edge_case_models import IMAGES, SmallCnn, create_group_norm
from reference_loop import compute_entropy, get_norm_parameters
from torch import nn
from trace_networks import run_batches

from paretotta.methods import Objective, adapt
from paretotta.methods.step.grouping import SampleGroups

TOLERANCES_BY_DTYPE = {torch.bfloat16: 0.15, torch.float16: 0.03}


def create_smooth_cnn(norm=create_group_norm):
    """Create a model without ReLU, whose gradient is discontinuous where rounding changes a sign."""
    model = SmallCnn(norm)
    activation = nn.GELU()
    model.stem[2] = activation
    model.body[2] = activation
    return model


def collect_rows(model, autocast_dtype=None, method="tent"):
    """Return the per-sample gradients of the second batch, and the adapter."""
    rows = []

    def record_rows(groups):
        rows.append(groups.rows)
        return groups.pareto

    adapter = adapt(model, method, lr=0, ng=6, descend=record_rows)
    with torch.autocast("cpu", autocast_dtype, enabled=autocast_dtype is not None):
        run_batches(adapter, IMAGES[:2])
    return rows[1], adapter


def compute_float64_rows(model):
    losses = compute_entropy(model.double().train()(IMAGES[1].double()))
    rows = [torch.cat(torch.autograd.grad(loss, get_norm_parameters(model), retain_graph=True)) for loss in losses]
    order = SampleGroups.draw_partition(np.ones(6, bool), 6, np.random.default_rng([0, 1, 2])).group_indices.argsort()
    return torch.stack(rows)[order].float()


@pytest.mark.parametrize(("norm", "path"), [(create_group_norm, "one-pass"), (nn.BatchNorm2d, "general")])
@pytest.mark.parametrize("precision_mode", ["autocast", "weights"])
@pytest.mark.parametrize("dtype", TOLERANCES_BY_DTYPE)
def test_half_precision_sample_gradients_match_float64(dtype, precision_mode, norm, path):
    if precision_mode == "autocast":
        rows, adapter = collect_rows(create_smooth_cnn(norm), dtype)
    else:
        rows, adapter = collect_rows(create_smooth_cnn(norm).to(dtype))
    expected = compute_float64_rows(create_smooth_cnn(norm))
    errors = (rows - expected).norm(dim=1) / expected.norm(dim=1)
    assert 1e-5 < errors.max() < TOLERANCES_BY_DTYPE[dtype] / 3
    assert adapter.provenance["gradient_path"] == path
    assert {tensor.dtype for tensor in (rows, adapter.weights.theta, *adapter.flat_optimizer.moments)} == {
        torch.float32
    }


@pytest.mark.parametrize("norm", [create_group_norm, nn.BatchNorm2d])
@pytest.mark.parametrize("loss_factor", [1e-5, 1e3])
def test_float16_gradients_neither_underflow_nor_overflow(loss_factor, norm):
    class ScaledEntropy(Objective):
        def losses(self, images, logits, forward):
            return loss_factor * compute_entropy(logits), None

    expected = loss_factor * compute_float64_rows(create_smooth_cnn(norm))
    rows, _ = collect_rows(create_smooth_cnn(norm).half(), method=ScaledEntropy)
    assert (rows - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("method", ["tent", "tent+paretosam", "memo", "cotta", "roid+pareto"])
@pytest.mark.parametrize("precision_mode", ["autocast", "weights"])
@pytest.mark.parametrize("dtype", TOLERANCES_BY_DTYPE)
def test_half_precision_adaptation_matches_float32(dtype, precision_mode, method):
    def measure_change(model, *, use_autocast):
        options = {"views": 2, "parameters": "all", "restore_probability": 0, "confidence_threshold": 1}
        with torch.autocast("cpu", dtype, enabled=use_autocast):
            adapter = adapt(model, method, lr=0.02, **options)
            frozen_adapter = adapt(model, method, lr=0, **options)
            logit_change = run_batches(adapter, IMAGES) - run_batches(frozen_adapter, IMAGES)
        return adapter.weights.theta - adapter.weights.source if method == "cotta" else logit_change

    expected = measure_change(create_smooth_cnn(), use_autocast=False)
    if precision_mode == "autocast":
        actual = measure_change(create_smooth_cnn(), use_autocast=True)
    else:
        actual = measure_change(create_smooth_cnn().to(dtype), use_autocast=False)
    assert (actual - expected).norm() < TOLERANCES_BY_DTYPE[dtype] * expected.norm()


def test_updates_below_bfloat16_resolution_accumulate():
    changes = []
    for model in (SmallCnn(), SmallCnn().bfloat16()):
        adapter = adapt(model, "tent", optimizer="adam", lr=1e-4)
        run_batches(adapter, IMAGES.repeat(5, 1, 1, 1, 1))
        changes.append((adapter.model.stem[1].weight - 1).abs().mean().item())
    assert changes[1] == pytest.approx(changes[0], rel=0.2)
    assert {parameter.dtype for parameter in adapter.export().parameters()} == {torch.bfloat16}
