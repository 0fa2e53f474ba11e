"""Baselines against independent computations, and their state dicts and exports."""

from io import BytesIO

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from trace_networks import BATCHES, create_network, run_batches

from paretotta.methods import adapt
from paretotta.methods.baselines import augmix


def test_fisher_penalty_bypasses_solver():
    model = create_network("bn").train()
    parameters = [*model[1].parameters(), *model[4].parameters()]
    squared_gradients = []
    for batch in BATCHES[:3]:
        logits = model(batch)
        squared_gradients.append(
            torch.cat(torch.autograd.grad(F.cross_entropy(logits, logits.argmax(1)), parameters)) ** 2
        )
    options = {"lr": 0.1, "momentum": 0, "diversity_margin": 2, "source_data": BATCHES[:3], "fisher_alpha": 7}
    eata = adapt(create_network("bn"), "eata+pareto", **options)
    eta = adapt(create_network("bn"), "eta+pareto", **options)
    eata(BATCHES[4])
    eta(BATCHES[4])
    drift = eta.weights.theta - eta.weights.source
    eata(BATCHES[5])
    eta(BATCHES[5])
    expected = -0.1 * 7 * 2 * torch.stack(squared_gradients).mean(0) * drift
    assert expected.norm() > 1e-6
    torch.testing.assert_close(eata.weights.theta - eta.weights.theta, expected, rtol=0, atol=1e-12)


def run_with_blended_statistics(model, x):
    for layer in model:
        if isinstance(layer, torch.nn.BatchNorm2d):
            mean = (16 * layer.running_mean + x.detach().mean((0, 2, 3))) / 17
            variance = (16 * layer.running_var + x.detach().var((0, 2, 3))) / 17
            x = F.batch_norm(x, mean, variance, layer.weight, layer.bias)
        else:
            x = layer(x)
    return x


@pytest.mark.parametrize("norm", ["bn", "gn"])
def test_memo_scores_each_image_after_separate_step(norm, monkeypatch):
    recorded_views = []
    create_views = augmix.create_views

    def record_views(*arguments):
        recorded_views.append(create_views(*arguments))
        return recorded_views[-1]

    monkeypatch.setattr(augmix, "create_views", record_views)
    images = BATCHES[0][:3]
    logits = adapt(create_network(norm), "memo", lr=0.005)(images)
    for image, views, actual in zip(images, recorded_views, logits, strict=True):
        assert views.shape == (32, 3, 8, 8)
        model = create_network(norm)
        marginal = run_with_blended_statistics(model, views.double()).softmax(1).mean(0)
        (-(marginal * marginal.log()).sum()).backward()
        unadapted_logits = run_with_blended_statistics(model, image[None])[0]
        torch.optim.SGD(model.parameters(), 0.005).step()
        torch.testing.assert_close(actual, run_with_blended_statistics(model, image[None])[0])
        assert (actual - unadapted_logits).abs().max() > 1e-4


@pytest.mark.parametrize("is_large", [False, True])
def test_augmix_views_are_distinct_and_bounded(is_large):
    torch.manual_seed(0)
    image = torch.linspace(0.3, 0.7, 32).expand(3, 32, 32)
    views = augmix.create_views(image, 40, is_large, np.random.default_rng(0))
    assert len(views.flatten(1).unique(dim=0)) == 40
    assert 0 <= views.min() <= views.max() <= 1 + 1e-6
    assert abs(views.mean() - 0.5) < 0.1


@pytest.mark.parametrize("method", ["pl", "come", "cmf", "shot", "sotta+paretosam", "rotta+pareto", "t3a", "alpha-bn"])
def test_baseline_resumes_and_exports_scored_model(method):
    options = {"lr": 0.1, "bank_size": 24, "bank_threshold": 0.5, "supports": 3}
    uninterrupted, resumed = (adapt(create_network("bn"), method, **options) for _ in range(2))
    run_batches(uninterrupted, BATCHES[:4])
    buffer = BytesIO()
    torch.save(uninterrupted.state_dict(), buffer)
    resumed.load_state_dict(torch.load(BytesIO(buffer.getvalue()), weights_only=True))
    exported = uninterrupted.export()
    expected = run_batches(uninterrupted, BATCHES[4:8])
    assert torch.equal(run_batches(resumed, BATCHES[4:8]), expected)
    if method.startswith(("sotta", "rotta")):
        torch.testing.assert_close(exported(BATCHES[4]), expected[0])
    if method == "t3a":
        torch.testing.assert_close(uninterrupted.export()(BATCHES[7]), expected[-1])
