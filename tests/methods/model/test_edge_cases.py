"""Every model either adapts as in a plain PyTorch loop, or is rejected with an error that names the cause."""

import gc
import threading
import weakref
from collections import namedtuple
from copy import deepcopy
from dataclasses import make_dataclass
from io import BytesIO

import pytest
import torch
from edge_case_models import IMAGES, MODEL_FACTORIES, SmallCnn, create_cnn_with_forward
from reference_loop import DIRECTIONS_BY_UPDATE, ReferenceLoop
from torch import nn
from torch.nn import functional as F
from torchvision.ops import FrozenBatchNorm2d
from trace_networks import run_batches

from paretotta.methods import Adapter, adapt
from paretotta.methods.errors import MethodError
from paretotta.methods.registry.catalog import METHODS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:None of the inputs"),
]
LR = 0.05


def run_method(model, method="tent", **options):
    default_options = {"lr": LR, "ng": 4, "views": 2, "source_data": IMAGES[:1]}
    return run_batches(adapt(model, method, **default_options | options), IMAGES)


def assert_close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("update", DIRECTIONS_BY_UPDATE)
@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_adaptation_matches_reference_loop(name, update):
    create_model = MODEL_FACTORIES[name]
    directions = DIRECTIONS_BY_UPDATE[update]
    with torch.compiler.set_stance("force_eager"):
        expected = run_batches(ReferenceLoop(create_model(), **directions, lr=LR, weight_decay=0.1), IMAGES)
        unadapted = run_batches(ReferenceLoop(create_model(), **directions, lr=0), IMAGES)
    assert (expected - unadapted).abs().max() > 1e-2
    assert_close(run_method(create_model(), f"tent{update}", weight_decay=0.1), expected)


def test_instance_norm_adapts_on_single_images():
    create_model = MODEL_FACTORIES["instance_and_rms_norm"]
    adapter = adapt(create_model(), "tent", lr=LR)
    reference = ReferenceLoop(create_model(), lr=LR)
    for images in [IMAGES[0], *IMAGES[1, :, None]]:
        assert_close(adapter(images), reference(images))


def test_adam_step_count_excludes_idle_steps():
    create_model = MODEL_FACTORIES["conditional_layer"]
    batches = IMAGES.repeat(2, 1, 1, 1, 1)
    expected = run_batches(ReferenceLoop(create_model(), lr=LR, optimizer="adam"), batches)
    assert_close(run_batches(adapt(create_model(), "tent", lr=LR, optimizer="adam"), batches), expected, 1e-4)


class TwoPassAdapter(Adapter):
    def step(self, images):
        return self.model(images) + self.forward(images)


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_original_model_and_images_are_unchanged(name):
    model = MODEL_FACTORIES[name]()
    batches = IMAGES.clone()
    methods = ["source", "eata+paretosam", "cotta", TwoPassAdapter]
    if name != "fixed_batch_size":
        methods.append("memo")
    for method in methods:
        adapt(model, method, lr=LR, views=2, source_data=batches[:1])(batches[0])
    assert torch.equal(batches, IMAGES)
    assert all(parameter.grad is None for parameter in model.parameters())
    with torch.compiler.set_stance("force_eager"):
        assert torch.equal(model(batches[1]), MODEL_FACTORIES[name]()(IMAGES[1].clone()))


@pytest.mark.parametrize("method", ["source", "tent+paretosam", TwoPassAdapter])
@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_model_state_resets_and_resumes(name, method):
    adapter = adapt(MODEL_FACTORIES[name](), method, lr=LR)
    resumed = adapt(MODEL_FACTORIES[name](), method, lr=LR)
    expected = run_batches(adapter, IMAGES)
    adapter.reset()
    assert torch.equal(run_batches(adapter, IMAGES[:2]), expected[:2])
    buffer = BytesIO()
    torch.save(adapter.state_dict(), buffer)
    resumed.load_state_dict(torch.load(BytesIO(buffer.getvalue()), weights_only=name != "object_mutation"))
    assert torch.equal(run_batches(resumed, IMAGES[2:]), expected[2:])


def test_periodic_reset_includes_model_state():
    create_model = MODEL_FACTORIES["attribute_mutation"]
    logits = run_method(create_model(), reset_every=2)
    assert torch.equal(logits[2:], run_batches(adapt(create_model(), "tent", lr=LR), IMAGES[2:]))


def test_state_dict_excludes_frozen_weights():
    adapter = adapt(SmallCnn(), "tent+pareto")
    adapter(IMAGES[0])
    assert adapter.state_dict()["_model_runner"]["model"]["mutations"] == {}


def test_later_change_of_original_does_not_affect_adapter():
    model = SmallCnn()
    adapter = adapt(model, "tent", lr=LR)
    nn.init.zeros_(model.head.weight)
    adapter.reset()
    assert torch.equal(run_batches(adapter, IMAGES), run_method(SmallCnn()))


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"dda"}))
def test_adapter_is_freed_without_cycle_collector(method):
    gc.disable()
    try:
        adapter = adapt(SmallCnn(nn.BatchNorm2d), method, views=2, source_data=IMAGES[:1], descend="pareto")
        adapter(IMAGES[0])
        weight_reference = weakref.ref(adapter.model.head.weight)
        del adapter
        assert weight_reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("update", DIRECTIONS_BY_UPDATE)
def test_reentrant_checkpoint_adapts_without_input_gradient(update):
    def forward(self, x):
        return self.head(torch.utils.checkpoint.checkpoint(self.extract_features, x, use_reentrant=True))

    actual = run_method(create_cnn_with_forward(forward), f"eata{update}", entropy_margin=9)
    assert_close(actual, run_method(SmallCnn(), f"eata{update}", entropy_margin=9))


def run_stem_without_gradients(self, x):
    with torch.no_grad():
        feature_maps = self.stem(x)
    return self.head(self.neck(self.body(feature_maps)))


def detach_stem_after_two_calls(self, x):
    self.call_count += 1
    feature_maps = self.stem(x)
    return self.head(self.neck(self.body(feature_maps.detach() if self.call_count > 2 else feature_maps)))


@pytest.mark.parametrize("method", ["tent", "tent+pareto", "eata", "cotta", "memo"])
@pytest.mark.parametrize("forward", [run_stem_without_gradients, detach_stem_after_two_calls])
def test_detached_layer_is_named_in_error(forward, method):
    with pytest.raises(MethodError, match=r"stem\.1\.weight, stem\.1\.bias ran, but got no gradient"):
        run_method(create_cnn_with_forward(forward, call_count=0), method, entropy_margin=9, diversity_margin=2)


def test_detached_layer_can_be_excluded():
    reference = ReferenceLoop(
        SmallCnn(), lr=LR, select_parameters=lambda model: [*model.body[1].parameters(), *model.neck.parameters()]
    )
    actual = run_method(create_cnn_with_forward(run_stem_without_gradients), parameters="body.1,neck")
    assert_close(actual, run_batches(reference, IMAGES))


def test_inspect_model_detects_detached_layer_without_side_effects():
    with pytest.raises(MethodError, match="got no gradient"):
        adapt(create_cnn_with_forward(run_stem_without_gradients), "tent").inspect_model(IMAGES[0])
    adapter = adapt(MODEL_FACTORIES["tensor_mutation"](), "tent", lr=LR)
    adapter.inspect_model(IMAGES[0])
    assert torch.equal(run_batches(adapter, IMAGES), run_method(MODEL_FACTORIES["tensor_mutation"]()))


def test_forward_that_uses_original_model_is_rejected():
    class Registry:
        model = None

    Registry.model = create_cnn_with_forward(lambda self, x: SmallCnn.forward(Registry.model, x), nn.BatchNorm2d)
    initial_state = deepcopy(Registry.model.state_dict())
    with pytest.raises(MethodError, match=r"still uses the original's stem\.0\.weight"):
        run_method(Registry.model)
    torch.testing.assert_close(Registry.model.state_dict(), initial_state)


class StoredStatisticsBatchNorm(nn.BatchNorm2d):
    def forward(self, x):
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


def create_partly_scripted_cnn():
    model = SmallCnn(nn.BatchNorm2d)
    model.body = torch.jit.script(model.body)
    return model


@pytest.mark.parametrize(
    ("create_model", "method", "message"),
    [
        (lambda: torch.jit.script(SmallCnn(nn.BatchNorm2d)), "norm", "The model is TorchScript"),
        (lambda: torch.jit.trace(SmallCnn(nn.BatchNorm2d).eval(), IMAGES[0]), "tent", "The model is TorchScript"),
        (lambda: torch.jit.freeze(torch.jit.script(SmallCnn(nn.BatchNorm2d).eval())), "norm", "TorchScript"),
        (create_partly_scripted_cnn, "norm", "body is TorchScript"),
        (lambda: SmallCnn(FrozenBatchNorm2d), "norm", r"stem\.1 is a FrozenBatchNorm2d"),
        (lambda: SmallCnn(lambda channels: nn.GroupNorm(2, channels)), "norm", "no BatchNorm layer"),
        (lambda: SmallCnn(StoredStatisticsBatchNorm), "norm", "calls batch_norm with its stored statistics"),
        (lambda: create_cnn_with_forward(SmallCnn.forward, lock=threading.Lock()), "source", "cannot be copied.*lock"),
        (lambda: nn.LazyLinear(3), "source", "lazy layers"),
        (lambda: SmallCnn().forward, "source", "must be a torch.nn.Module, not a method"),
        (lambda: nn.Sequential(SmallCnn(), nn.Sigmoid()), "tent", "ends in a sigmoid"),
        (
            lambda: create_cnn_with_forward(lambda self, x: self.body(self.stem(x))),
            "tent",
            r"logits of shape \(batch, classes\)",
        ),
        (
            lambda: create_cnn_with_forward(lambda self, x: self.head(x.flatten(1)[:, :32])),
            "tent",
            "never uses what 'norm' selects",
        ),
    ],
)
def test_unadaptable_model_is_rejected(create_model, method, message):
    if "TorchScript" in message and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    with pytest.raises(MethodError, match=message):
        run_method(create_model(), method)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_scripted_group_norm_adapts():
    assert_close(run_method(torch.jit.script(SmallCnn()), "tent+pareto"), run_method(SmallCnn(), "tent+pareto"))


def test_model_error_propagates_and_preserves_fast_paths():
    adapter = adapt(SmallCnn(), "tent+pareto")
    adapter(IMAGES[0])
    with pytest.raises(RuntimeError, match="to have 3 channels"):
        adapter(IMAGES[0][:, :2])
    adapter(IMAGES[1])
    assert adapter.provenance["gradient_path"] == "one-pass"


OUTPUT_FORMATTERS = {
    "single-element tuple": lambda features, logits: (logits,),
    "logits first": lambda features, logits: (logits, features),
    "features first": lambda features, logits: [features, logits],
    "with normalized features": lambda features, logits: (F.normalize(features), logits, None),
    "with probabilities": lambda features, logits: (logits.softmax(1), logits, logits.argmax(1)),
    "log-probabilities": lambda features, logits: (features, logits.log_softmax(1)),
    "dict": lambda features, logits: {"loss": None, "embedding": features, "logits": logits},
    "dict with other keys": lambda features, logits: {"feat": features, "out": logits},
    "named tuple": lambda features, logits: namedtuple("Output", "aux_logits logits")(logits.flip(1), logits),
    "dataclass": lambda features, logits: make_dataclass("Output", ["features", "logits"])(features, logits),
    "probabilities": lambda features, logits: logits.softmax(1),
    "manual probabilities in dict": lambda features, logits: {"p": logits.exp() / logits.exp().sum(1, True)},
}


def create_cnn_with_output(format_output):
    def forward(self, x):
        features = self.extract_features(x)
        return format_output(features, self.head(features))

    return create_cnn_with_forward(forward)


@pytest.mark.parametrize("method", ["source", "tent+paretosam", "memo"])
@pytest.mark.parametrize("output_format", OUTPUT_FORMATTERS)
def test_logits_are_extracted_from_output(output_format, method):
    actual = run_method(create_cnn_with_output(OUTPUT_FORMATTERS[output_format]), method)
    assert_close(actual.log_softmax(2), run_method(SmallCnn(), method).log_softmax(2))


@pytest.mark.parametrize(
    "format_output",
    [
        lambda features, logits: (logits, F.linear(features, torch.ones(7, 32))),
        lambda features, logits: (logits.topk(2).values, logits),
        lambda features, logits: "cat",
    ],
)
def test_ambiguous_output_is_rejected(format_output):
    with pytest.raises(MethodError, match="not clear where the logits are"):
        run_method(create_cnn_with_output(format_output))
