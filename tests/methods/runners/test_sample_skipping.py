"""Skipping dropped samples changes only the rounding."""

import pytest
import torch
from fast_path_runs import (
    PooledCnn,
    assert_runs_close,
    create_batches,
    create_filter_options,
    get_fast_paths,
    run_method,
)
from torch import nn
from torch.nn import functional as F

from paretotta.methods import Objective, entropy
from paretotta.methods.objectives.sar import Sar


def run_and_compare(model, method, **options):
    """Assert that fast paths do not change the result, and return the run that used them."""
    fast_run = run_method(model, method, create_batches(), **options)
    plain_run = run_method(model, method, create_batches(), use_fast_paths=False, **options)
    assert_runs_close(fast_run, plain_run, rtol=1e-9, atol=1e-11)
    return fast_run


@pytest.mark.parametrize("kept_fraction", [0.25, 0.7])
@pytest.mark.parametrize("options", [{}, {"parameters": "all", "steps": 2}])
@pytest.mark.parametrize("method", ["sar", "sar+paretosam", "eta", "eta+pareto", "deyo", "deyo+paretosam"])
def test_skipping_dropped_samples_preserves_results(method, options, kept_fraction):
    model = PooledCnn().double()
    run = run_and_compare(model, method, ng=3, **options, **create_filter_options(model, kept_fraction))
    assert get_fast_paths(run.adapter).is_enabled
    if kept_fraction < 0.5 or method.startswith("sar"):
        assert run.pass_sizes[-1] < 12


class SampleCounter(nn.Module):
    sample_count = 0

    def forward(self, features):
        self.sample_count += len(features)
        return features + self.sample_count / 100


DEPENDENT_MODEL_FACTORIES = {
    "batch statistics": lambda: PooledCnn(nn.BatchNorm2d(8)),
    "weak batch mean": lambda: PooledCnn(transform=lambda x: x + 1e-6 * x.mean(0)),
    "detached batch mean": lambda: PooledCnn(transform=lambda x: x - x.detach().mean(0)),
    "sample index": lambda: PooledCnn(transform=lambda x: x * (1 + torch.arange(len(x))[:, None] / 9)),
    "batch size": lambda: PooledCnn(transform=lambda x: x * (2 if len(x) > 8 else 1)),
    "value-dependent branch": lambda: PooledCnn(transform=lambda x: 2 * x if x.mean() > 1e3 else x),
    "randomness": lambda: PooledCnn(transform=lambda x: F.dropout(x, 1e-9)),
    "state": lambda: PooledCnn(transform=SampleCounter()),
    "fixed batch size": lambda: PooledCnn(transform=lambda x: x.view(12, 8)),
}


@pytest.mark.parametrize("dependence", DEPENDENT_MODEL_FACTORIES)
def test_sample_dependent_model_runs_on_full_batch(dependence):
    model = DEPENDENT_MODEL_FACTORIES[dependence]().double()
    options = create_filter_options(PooledCnn().double(), 0.25)
    options["entropy_margin"] = float(entropy(model(create_batches()[0])).quantile(0.3).detach())
    run = run_and_compare(model, "sar", **options)
    assert set(run.pass_sizes) == {12}
    assert get_fast_paths(run.adapter).is_sample_independent is False


class CenteredSar(Sar):
    def losses(self, images, logits, forward):
        return super().losses(images, logits - 0.1 * logits.mean(0), forward)


class FeatureNormObjective(Objective):
    has_per_sample_losses = True

    def losses(self, images, logits, forward):
        return forward.features(logits).square().mean(1), torch.arange(len(logits)) < 3


@pytest.mark.parametrize("method", [CenteredSar, FeatureNormObjective])
def test_objective_with_additional_inputs_preserves_results(method):
    model = PooledCnn().double()
    run_and_compare(model, method, **create_filter_options(model, 0.25))
