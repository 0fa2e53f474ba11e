"""The behavior that all adapters share: state dicts, resets, isolation from the caller and argument errors."""

import subprocess
import sys
from io import BytesIO

import pytest
import torch
from torch import nn
from trace_adapters import OBJECTIVE_NAMES, create_adapter
from trace_networks import BATCHES, LEARNING_RATES_BY_NORM, create_network, run_batches

from paretotta.methods import Adapter, adapt
from paretotta.methods.errors import MethodError
from paretotta.methods.step.state import STATE_FORMAT_VERSION

METHOD_NAMES = [
    "source",
    "cotta",
    "memo",
    "tent+random",
    *OBJECTIVE_NAMES,
    *(f"{name}+paretosam" for name in OBJECTIVE_NAMES),
]


@pytest.mark.parametrize(
    ("method", "norm"), [("norm", "bn"), *((name, norm) for name in METHOD_NAMES for norm in LEARNING_RATES_BY_NORM)]
)
def test_reset_and_resume_reproduce_predictions(method, norm):
    batches = BATCHES[:10, :6]
    adapter = create_adapter(method, norm, optimizer="adam")
    expected = run_batches(adapter, batches)
    adapter.reset()
    assert torch.equal(run_batches(adapter, batches[:5]), expected[:5])
    buffer = BytesIO()
    torch.save(adapter.state_dict(), buffer)
    resumed = create_adapter(method, norm, optimizer="adam")
    resumed.load_state_dict(torch.load(BytesIO(buffer.getvalue()), weights_only=True))
    assert torch.equal(run_batches(resumed, batches[5:]), expected[5:])


@pytest.mark.parametrize("format_version", [None, STATE_FORMAT_VERSION + 1])
def test_other_state_format_is_rejected_without_side_effects(format_version):
    adapter = create_adapter("tent+pareto")
    state = adapter.state_dict()
    assert state.pop("format-version") == STATE_FORMAT_VERSION
    if format_version is not None:
        state["format-version"] = format_version
    run_batches(adapter, BATCHES[:2])

    with pytest.raises(
        MethodError, match=rf"format version {format_version or 0}\b.*expected {STATE_FORMAT_VERSION}\b"
    ):
        adapter.load_state_dict(state)

    expected = run_batches(create_adapter("tent+pareto"), BATCHES[:4])
    assert torch.equal(run_batches(adapter, BATCHES[2:4]), expected[2:])


@pytest.mark.parametrize("method", ["norm", *METHOD_NAMES])
def test_caller_model_and_rng_state_are_unchanged(method):
    model = create_network("bn").float()
    initial_state = {name: value.clone() for name, value in model.state_dict().items()}
    rng_state = torch.get_rng_state()
    with torch.inference_mode():
        run_batches(adapt(model, method, lr=0.1, views=2, source_data=BATCHES[:1]), BATCHES[:2, :3].clone())
    assert all(torch.equal(value, initial_state[name]) for name, value in model.state_dict().items())
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    assert torch.equal(rng_state, torch.get_rng_state())


def test_reset_every_restores_source_model():
    logits = run_batches(create_adapter("tent", reset_every=4))
    assert torch.equal(logits[4:8], run_batches(create_adapter("tent"), BATCHES[4:8]))


def test_custom_adapter_resets_and_resumes():
    class AdamAdapter(Adapter):
        def setup(self):
            self.adapted_parameters = list(self.model[1].parameters())
            self.optimizer = torch.optim.Adam(self.adapted_parameters, 0.01)

        def step(self, images):
            logits = self.forward(images) + getattr(self, "previous_mean", 0)
            self.previous_mean = logits.detach().mean(0)
            logits.square().mean().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            return logits

    adapter = adapt(create_network("gn"), AdamAdapter)
    resumed = adapt(create_network("gn"), AdamAdapter)
    expected = run_batches(adapter)
    adapter.reset()
    assert torch.equal(run_batches(adapter, BATCHES[:5]), expected[:5])
    resumed.load_state_dict(adapter.state_dict())
    assert torch.equal(run_batches(resumed, BATCHES[5:]), expected[5:])
    assert resumed.adapted_parameters[0] is resumed.model[1].weight


def test_custom_adapter_can_replace_model_and_use_common_names():
    class BiasAdapter(Adapter):
        defaults = {"lr": 0.1}  # noqa: RUF012

        def setup(self):
            self.model = nn.Sequential(self.model, nn.LayerNorm(10).double())
            self.network = 1
            self.weights = 1
            self.statistics = 1

        def step(self, images):
            self.model[1].bias.data += self.options["lr"]
            return self.forward(images)

    adapter = adapt(create_network("gn"), BiasAdapter, lr=1)
    logits = run_batches(adapter, BATCHES[:2])
    adapter.reset()
    assert logits.mean((1, 2)).tolist() == pytest.approx([1, 2])
    assert torch.equal(run_batches(adapter, BATCHES[:2]), logits)
    assert adapter.provenance["adapted_parameters"] == 10


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("tnet", {}, "Did you mean 'tent'"),
        ("tent+paretto", {}, "Did you mean 'pareto'"),
        ("source+pareto", {}, "Only objectives"),
        ("tent", {"rhoo": 1}, "Did you mean 'rho'"),
        ("tent+sam", {"rho": -1}, "rho must be at least 0"),
        ("tent+pareto", {"ng": 2.5}, "whole number"),
        ("tent", {"lr": float("nan")}, "lr must be a number"),
        ("eata", {}, "needs source_data"),
        ("dda", {}, "needs diffusion"),
    ],
)
def test_invalid_argument_error_names_remedy(method, options, message):
    with pytest.raises(ValueError, match=message):
        adapt(create_network("gn"), method, **options)


def test_missing_norm_layers_and_byte_images_are_rejected():
    with pytest.raises(ValueError, match=r"no BatchNorm, GroupNorm or LayerNorm.*Use a model"):
        adapt(nn.Linear(3, 3), "tent")
    with pytest.raises(ValueError, match="Divide bytes by 255"):
        create_adapter("tent")(BATCHES[0].byte())


def test_adapt_imports_no_orchestrator_dependency():
    code = (
        "import sys, torch; from paretotta.methods import adapt;"
        "adapt(torch.nn.LayerNorm(3), 'tent+paretosam')(torch.rand(4, 3));"
        "print([name for name in ('ray', 'mlflow', 'pydantic', 'pandas') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == "[]"
