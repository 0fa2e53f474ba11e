"""The one-pass path against the general path, and the checks that select between them."""

import gc
import weakref

import numpy as np
import pytest
import timm
import torch
from edge_case_models import IMAGES, MODEL_FACTORIES
from fast_path_runs import get_fast_paths
from torch import nn
from trace_networks import BATCHES, create_network, run_batches

from paretotta.methods import Objective, adapt, entropy
from paretotta.methods.step.grouping import SampleGroups


def collect_rows(model, images, method="tent", allow_one_pass=True, batch_count=2, **options):
    """Return the group gradients of several steps, the first of which verifies the path, and the path's name."""
    rows = []

    def record_rows(groups):
        rows.append(groups.rows)
        return groups.pareto

    adapter = adapt(model, method, descend=record_rows, lr=0, **options)
    if not allow_one_pass:
        get_fast_paths(adapter).disable_one_pass()
    for _ in range(batch_count):
        adapter(images)
    return torch.cat(rows), adapter.provenance["gradient_path"]


def assert_gradient_path(model, images, expected_path, tolerance=1e-10, **options):
    """Assert that the adapter takes `expected_path`, and that its gradients equal those of the general path."""
    rows, path = collect_rows(model, images, ng=3, **options)
    general_rows, _ = collect_rows(model, images, allow_one_pass=False, ng=3, **options)
    assert path == expected_path
    assert general_rows.norm() > 0
    assert (rows - general_rows).norm() <= tolerance * general_rows.norm()


@pytest.mark.parametrize("norm", ["bn", "gn"])
def test_rows_match_autograd_for_uneven_groups(norm):
    model = create_network(norm)
    images = BATCHES[0][:11]
    rows, _ = collect_rows(model, images, ng=4)
    group_indices = SampleGroups.draw_partition(np.ones(11, bool), 4, np.random.default_rng([0, 0, 2])).group_indices
    assert sorted(np.bincount(group_indices)) == [2, 3, 3, 3]
    losses = entropy(model.train()(images))
    parameters = [*model[1].parameters(), *model[4].parameters()]
    for group_index in range(4):
        expected = torch.autograd.grad(losses[group_indices == group_index].mean(), parameters, retain_graph=True)
        torch.testing.assert_close(rows[group_index], torch.cat(expected), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet50_gn", {"zero_init_last": False}),
        ("vit_tiny_patch16_224", {"img_size": 32, "depth": 3}),
        ("convnext_atto", {"ls_init_value": 1.0}),
        ("regnety_040_sgn", {"zero_init_last": False}),  # This model uses GroupNormAct.
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
def test_timm_models_use_one_pass(name, options, dtype, tolerance):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=10, **options).to(dtype)
    assert_gradient_path(model, torch.rand(5, 3, 32, 32, dtype=dtype), "one-pass", tolerance)


@pytest.mark.parametrize("norm", ["bn", "gn"])
@pytest.mark.parametrize("method", ["tent", "roid"])
def test_large_float32_images_use_one_pass(norm, method):
    images = torch.rand(6, 3, 96, 96, generator=torch.Generator().manual_seed(0))
    assert_gradient_path(create_network(norm).float(), images, "one-pass", 1e-4, method=method, batch_statistics=False)


def test_batch_norm_uses_one_pass_only_with_frozen_statistics():
    assert_gradient_path(create_network("bn"), BATCHES[0], "general")
    assert_gradient_path(create_network("bn"), BATCHES[0], "one-pass", batch_statistics=False)


@pytest.mark.parametrize("method", ["sar", "eta", "deyo", "roid"])
def test_filters_and_partial_passes_use_one_pass(method):
    options = {"entropy_margin": 9, "diversity_margin": 2, "plpd_threshold": -1}
    assert_gradient_path(create_network("gn"), BATCHES[0], "one-pass", method=method, **options)


def add_mean_to_first_sample(norm, x):
    normalized = norm(x)
    return normalized.index_add(0, torch.tensor([0]), normalized.mean(0, True))


def add_first_sample_to_all(norm, x):
    normalized = norm(x)
    return normalized + 0.01 * normalized[0]


NORM_USAGES = {
    "called twice": lambda norm, x: norm(norm(x).tanh()),
    "flattened batch axis": lambda norm, x: norm(x.flatten(0, 1)).view_as(x),
    "transposed batch axis": lambda norm, x: norm(x[:, :16].transpose(0, 1)).transpose(0, 1).repeat(1, 2, 1)[:, :24],
    "coupled neighbors": lambda norm, x: norm(x) + 0.01 * norm(x).roll(1, 0),
    "weakly coupled": lambda norm, x: norm(x) + 1e-9 * norm(x).mean(0),
    "one coupled pair": lambda norm, x: torch.cat([norm(x[:1]) + norm(x[1:2]), norm(x)[1:]]),
    "reversed batch": lambda norm, x: norm(x.flip(0)).flip(0),
    "all depend on first": add_first_sample_to_all,
    "first depends on all": add_mean_to_first_sample,
    "reused weight": lambda norm, x: norm(x) + 0.01 * x * norm.weight,
    "reused weight if positive": lambda norm, x: norm(x) + x.relu() * norm.weight,
    "manual affine": lambda norm, x: x * norm.weight + norm.bias,
}


class NormUsageModel(nn.Module):
    """A classifier that uses its LayerNorm as `NORM_USAGES[usage]` does."""

    def __init__(self, usage):
        super().__init__()
        torch.manual_seed(0)
        self.usage = usage
        self.norm = nn.LayerNorm(8)
        self.head = nn.Linear(192, 10)

    def forward(self, x):
        return self.head(NORM_USAGES[self.usage](self.norm, x.flatten(1, 2)).flatten(1))


@pytest.mark.parametrize(
    ("usage", "path"),
    [
        ("called twice", "one-pass"),
        ("flattened batch axis", "general"),
        ("transposed batch axis", "general"),
        ("coupled neighbors", "general"),
        ("weakly coupled", "general"),
        ("one coupled pair", "general"),
        ("reversed batch", "general"),
        ("all depend on first", "general"),
        ("first depends on all", "general"),
        ("reused weight", "general"),
        ("manual affine", "general"),
    ],
)
@pytest.mark.parametrize("batch_size", [2, 3, 16])
def test_unusual_norm_usage_gives_exact_gradients(usage, path, batch_size):
    if usage == "transposed batch axis":
        batch_size = 16
    assert_gradient_path(NormUsageModel(usage).double(), BATCHES[0][:batch_size], path)


def test_late_parameter_reuse_disables_one_pass():
    mean_gradients = []

    def record_mean(groups):
        mean_gradients.append(groups.mean)
        return groups.mean

    images = BATCHES[0].abs()
    model = NormUsageModel("reused weight if positive").double()
    adapter = adapt(model, "tent", descend=record_mean, lr=0, ng=4)
    adapter(-images)
    assert adapter.provenance["gradient_path"] == "one-pass"
    adapter(images)
    assert adapter.provenance["gradient_path"] == "general"
    expected = torch.autograd.grad(entropy(model(images)).mean(), list(model.norm.parameters()))
    torch.testing.assert_close(mean_gradients[-1], torch.cat(expected))


@pytest.mark.parametrize("usage", ["called twice", "coupled neighbors"])
def test_recorded_cosines_match_per_sample_gradients(usage):
    model = NormUsageModel(usage).double()
    adapter = adapt(model, "tent")
    adapter.record_cosines = True
    adapter(BATCHES[0])
    parameters = list(model.norm.parameters())
    losses = entropy(model(BATCHES[0]))
    rows = torch.stack([torch.cat(torch.autograd.grad(loss, parameters, retain_graph=True)) for loss in losses])
    expected = torch.cosine_similarity(rows, rows.mean(0, keepdim=True))
    np.testing.assert_allclose(adapter.diagnostics["cosines_descend"], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["checkpointed", "instance_and_rms_norm", "attribute_mutation", "unused_layer"])
def test_edge_case_models_use_one_pass(name):
    assert_gradient_path(MODEL_FACTORIES[name](), IMAGES[0], "one-pass", 1e-5)


class RoundToTf32(torch.autograd.Function):
    """Rounds values and gradients to ten mantissa bits, as cuDNN's convolutions do by default."""

    @staticmethod
    def forward(ctx, x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    backward = forward


def test_tf32_rounding_preserves_one_pass():
    torch.manual_seed(0)
    model = timm.create_model("resnet50_gn", num_classes=10, zero_init_last=False)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda module, inputs, output: RoundToTf32.apply(output).clone())
    assert_gradient_path(model, torch.rand(5, 3, 32, 32), "one-pass", 2e-2)


def test_sample_coupling_objective_disables_one_pass():
    class DiversityObjective(Objective):
        def losses(self, images, logits, forward):
            return entropy(logits) + (logits.softmax(1) * logits.softmax(1).mean(0).log()).sum(1), None

    assert_gradient_path(create_network("gn"), BATCHES[0], "general", method=DiversityObjective)


@pytest.mark.parametrize("coupling", ["branch", "coefficient", "indexing", "features", "second pass"])
def test_late_sample_coupling_disables_one_pass(coupling):
    class LateCouplingObjective(Objective):
        step_count = 0

        def losses(self, images, logits, forward):
            is_coupled = self.step_count >= 2
            indices = torch.arange(len(images)).roll(int(is_coupled))
            couplings = {
                "branch": lambda: logits + logits.mean(0) if is_coupled else logits,
                "coefficient": lambda: logits + 1e-3 * is_coupled * logits.mean(0),
                "indexing": lambda: logits + logits[indices],
                "features": lambda: logits + forward.features(logits)[indices, :10],
                "second pass": lambda: logits + forward(images)[indices],
            }
            return entropy(couplings[coupling]()), None

        def after_step(self, step):
            self.step_count += 1

    assert_gradient_path(create_network("gn"), BATCHES[0], "general", method=LateCouplingObjective, batch_count=4)
    if coupling != "coefficient":
        _, early_path = collect_rows(create_network("gn"), BATCHES[0], LateCouplingObjective)
        assert early_path == "one-pass"


def test_one_pass_is_verified_once_and_unused_by_mean():
    pareto_adapter = adapt(create_network("gn").float(), "tent+paretosam")
    mean_adapter = adapt(create_network("gn"), "tent")
    run_batches(pareto_adapter)
    run_batches(mean_adapter)
    assert pareto_adapter.counts == {"forward_passes": 24, "backward_passes": 25, "recoveries": 0}
    sizes = {"adapted_tensors": 4, "adapted_parameters": 48}
    layout = "channels-last" if torch.__version__ >= "2.14" else "contiguous"
    assert pareto_adapter.provenance == sizes | {"gradient_path": "one-pass", "memory_layout": layout}
    assert mean_adapter.provenance == sizes | {"gradient_path": None, "memory_layout": "contiguous"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_autograd_graph_is_freed_after_step(dtype):
    model = create_network("gn").to(dtype)
    activation_references = []
    model[4].register_forward_pre_hook(lambda module, inputs: activation_references.append(weakref.ref(inputs[0])))
    adapter = adapt(model, "tent+paretosam")
    gc.disable()
    try:
        adapter(BATCHES[0])
        assert activation_references
        assert all(reference() is None for reference in activation_references)
    finally:
        gc.enable()
