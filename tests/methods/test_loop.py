"""The update loop: its directions, diagnostics and degenerate batches."""

import pytest
import torch
from torch import nn
from trace_adapters import OBJECTIVE_NAMES, create_adapter
from trace_networks import BATCHES, LEARNING_RATES_BY_NORM, create_network, run_batches

from paretotta.methods import adapt
from paretotta.methods.registry.updates import UPDATES, get_missing_package_message


def measure_direction(method, **options):
    """Return the first step's direction d, since one SGD step with lr = 1 changes θ by exactly −d."""
    adapter = create_adapter(method, lr=1, **options)
    adapter(BATCHES[0])
    return adapter.weights.source - adapter.weights.theta


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("objective", OBJECTIVE_NAMES)
def test_objective_supports_update_on_any_batch_size(objective, update):
    if message := get_missing_package_message(update):
        pytest.skip(message)
    disabled_filters = {"entropy_margin": 2, "plpd_threshold": -1, "recovery_threshold": 0, "bank_threshold": 0}
    adapter = create_adapter(f"{objective}+{update}", "bn", bank_size=8, **disabled_filters)
    for batch, batch_size in zip(BATCHES, (16, 2, 1), strict=False):
        logits = adapter(batch[:batch_size])
        assert logits.shape == (batch_size, 10)
        assert logits.isfinite().all()
    assert not torch.equal(adapter.weights.theta, adapter.weights.source)


def test_scored_logits_precede_update():
    assert torch.equal(create_adapter("tent+paretosam", lr=1)(BATCHES[0]), create_adapter("source")(BATCHES[0]))


def test_norm_uses_only_current_batch_statistics():
    torch.testing.assert_close(run_batches(create_adapter("norm", "bn"))[5], create_network("bn").train()(BATCHES[5]))


def test_seed_determines_groups():
    assert not torch.equal(measure_direction("tent+pareto", seed=0), measure_direction("tent+pareto", seed=1))


def test_controls_have_documented_directions_and_norms():
    mean = measure_direction("tent")
    pareto = measure_direction("tent+pareto")
    torch.testing.assert_close(measure_direction("tent+matched"), mean * pareto.norm() / mean.norm())
    torch.testing.assert_close(measure_direction("tent+rescaled"), pareto * mean.norm() / pareto.norm())
    assert pareto.norm() < measure_direction("tent+random").norm()
    torch.testing.assert_close(measure_direction("tent+pareto", ng=1), mean)


def test_diagnostics_describe_step():
    adapter = create_adapter("tent+pareto", lr=1, ng=16)
    adapter(BATCHES[0])
    pareto = adapter.weights.source - adapter.weights.theta
    diagnostics = adapter.diagnostics
    assert diagnostics["group_conflict_update"] == diagnostics["sample_conflict_update"] == 0
    assert diagnostics["group_conflict_mean"] == diagnostics["sample_conflict_mean"] > 0
    assert diagnostics["norm_ratio"] == pytest.approx(pareto.norm() / measure_direction("tent").norm())
    assert diagnostics["solver_gap"] < 1e-9


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
def test_recording_cosines_preserves_logits_and_counts(norm):
    adapter = create_adapter("tent+paretosam", norm, ng=16)
    recording_adapter = create_adapter("tent+paretosam", norm, ng=16)
    recording_adapter.record_cosines = True
    assert torch.equal(run_batches(adapter), run_batches(recording_adapter))
    assert adapter.counts == recording_adapter.counts
    assert min(recording_adapter.diagnostics[f"cosines_{phase}"].min() for phase in ("perturb", "descend")) > 0


@pytest.mark.parametrize("method", ["sar+paretosam", "eta+pareto", "deyo+paretosam"])
def test_empty_mask_preserves_source_predictions(method):
    assert torch.equal(run_batches(create_adapter(method, entropy_margin=0)), run_batches(create_adapter("source")))


@pytest.mark.parametrize("method", ["tent+paretosam", "tent+matched", "tent+rescaled"])
@pytest.mark.parametrize("solver", ["exact", "frank-wolfe"])
def test_zero_gradients_preserve_weights(method, solver):
    model = create_network("gn")
    nn.init.zeros_(model[-1].weight)
    adapter = adapt(model, method, lr=1, solver=solver)
    run_batches(adapter)
    assert torch.equal(adapter.weights.theta, adapter.weights.source)


@pytest.mark.parametrize("method", ["tent", "tent+paretosam", "tent+rescaled", "roid+pareto"])
def test_divergence_returns_non_finite_logits(method):
    adapter = create_adapter(method)
    adapter(torch.full_like(BATCHES[0], torch.nan))
    assert not adapter(BATCHES[1]).isfinite().any()


def test_single_value_per_channel_uses_source_statistics():
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 10), nn.BatchNorm1d(10)).double().eval()
    torch.testing.assert_close(adapt(model, "tent")(BATCHES[0][:1]), model(BATCHES[0][:1]))


def test_feature_map_view_is_supported():
    class ViewModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = create_network("gn").float()[:6]
            self.head = nn.Linear(256, 10)

        def forward(self, x):
            return self.head(self.features(x).view(len(x), -1))

    model = ViewModel()
    torch.testing.assert_close(adapt(model, "tent+pareto")(BATCHES[0]), model(BATCHES[0].float()))
