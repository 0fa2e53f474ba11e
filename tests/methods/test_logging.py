"""Each fallback logs its cause once for each adapter, and ordinary models log no warning."""

import re
from logging import INFO, WARNING

import pytest
import torch
from edge_case_models import IMAGES, MODEL_FACTORIES, SmallCnn, create_cnn_with_forward, create_group_norm
from fast_path_runs import PooledCnn, UnbatchableIdentity, create_batches, create_filter_options, create_wide_cnn
from torch import nn
from trace_adapters import OBJECTIVE_NAMES
from trace_networks import BATCHES, create_network, run_batches

from paretotta.methods import Objective, adapt, entropy
from paretotta.methods.gradients import general_path
from paretotta.methods.kernels.cpu import winograd
from paretotta.methods.objectives.sar import Sar
from paretotta.methods.registry.catalog import METHODS

requires_channels_last_group_norm = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="a model that starts with GroupNorm needs torch 2.14 for channels-last"
)


@pytest.fixture(autouse=True)
def capture_info_messages(caplog):
    caplog.set_level(INFO, logger="paretotta")


def assert_logged_once(caplog, adapter, batches, level, pattern):
    """Run `batches` before and after a reset, and assert that one message matches `pattern` and none repeats."""
    run_batches(adapter, batches)
    adapter.reset()
    run_batches(adapter, batches)
    assert [record.levelno for record in caplog.records if re.search(pattern, record.message)] == [level], caplog.text
    assert len(set(caplog.messages)) == len(caplog.messages)


def get_warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= WARNING]


@pytest.mark.parametrize("norm", ["bn", "gn"])
@pytest.mark.parametrize(
    "method", [*sorted(METHODS.keys() - {"dda"}), *(f"{name}+paretosam" for name in OBJECTIVE_NAMES)]
)
def test_ordinary_model_logs_no_warning(caplog, method, norm):
    requires_batch_norm = method in ("norm", "alpha-bn")
    model = create_network("bn" if requires_batch_norm else norm).float()
    adapter = adapt(model, method, views=2, source_data=BATCHES[:1], bank_size=16, bank_threshold=0)
    run_batches(adapter, BATCHES[:3])
    assert get_warnings(caplog) == []


def test_divergence_logs_no_warning(caplog):
    adapter = adapt(SmallCnn(), "tent+pareto")
    batches = [IMAGES[0], torch.nan * IMAGES[1], IMAGES[2]]
    assert_logged_once(caplog, adapter, batches, INFO, "All fast paths are disabled.*losses are not finite")
    assert get_warnings(caplog) == []


def test_each_adapter_logs_separately(caplog):
    for _ in range(2):
        adapt(SmallCnn(nn.BatchNorm2d), "tent+pareto")(IMAGES[0])
    assert sum("One-pass gradients are disabled" in message for message in caplog.messages) == 2


def view_feature_maps(self, x):
    return self.head(self.neck(self.body(self.stem(x)).view(len(x), -1)))


def read_with_fixed_strides(self, x):
    return self.head(self.neck(self.body(self.stem(x)).as_strided((len(x), 32), (32, 1))))


@pytest.mark.parametrize(
    ("forward", "cause"),
    [(view_feature_maps, "RuntimeError: view size is not compatible"), (read_with_fixed_strides, "relative error")],
)
def test_failed_channels_last_probe_is_logged_once(caplog, forward, cause):
    adapter = adapt(create_cnn_with_forward(forward, nn.BatchNorm2d), "tent")
    assert_logged_once(caplog, adapter, IMAGES, WARNING, f"channels-last layout is disabled.*{cause}")
    assert len(get_warnings(caplog)) == 1


def test_incorrect_cpu_kernel_is_logged_once(caplog, monkeypatch):
    transform_weight = winograd.transform_weight
    monkeypatch.setattr(winograd, "transform_weight", lambda weight: 1.02 * transform_weight(weight))
    adapter = adapt(create_wide_cnn(), "tent")
    batches = create_batches(2, dtype=torch.float32)
    assert_logged_once(caplog, adapter, batches, WARNING, "CPU kernels are disabled.*relative error")


def test_cpu_kernel_exception_is_logged_once(caplog, monkeypatch):
    def raise_error(*arguments):
        raise RuntimeError("injected failure")

    monkeypatch.setattr(winograd, "convolve", raise_error)
    adapter = adapt(create_wide_cnn(), "tent")
    batches = create_batches(2, dtype=torch.float32)
    assert_logged_once(caplog, adapter, batches, WARNING, "CPU kernels are disabled.*RuntimeError: injected failure")


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    ("name", "level", "pattern"),
    [
        ("instance_and_rms_norm", INFO, "channels-last layout is disabled.*InstanceNorm"),
        ("unused_layer", INFO, "CPU kernels are disabled.*no layer has a shape"),
        ("fixed_batch_size", INFO, "inspection is retried on all 6 images.*RuntimeError: shape"),
        ("checkpointed_batch_norm", INFO, "One-pass gradients are disabled.*batch statistics"),
        ("checkpointed_reentrant", INFO, "One-pass gradients are disabled.*reentrant checkpointing"),
        ("late_sample_coupling", WARNING, "One-pass gradients are disabled.*flow between samples"),
        ("reused_norm_weight", WARNING, "One-pass gradients are disabled.*do not sum to autograd's gradient"),
        ("checkpointed_batch_norm", INFO, "batched backward pass is not used.*not bound by kernel launches"),
        ("conditional_layer", WARNING, r"All fast paths are disabled.*expert\.weight, expert\.bias got no gradient"),
        pytest.param(
            "late_feature_map_view",
            WARNING,
            "All fast paths are disabled.*RuntimeError: view size is not compatible",
            marks=requires_channels_last_group_norm,
        ),
    ],
)
def test_model_dependent_fallback_is_logged_once(caplog, name, level, pattern):
    assert_logged_once(caplog, adapt(MODEL_FACTORIES[name](), "tent+pareto"), IMAGES, level, pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        "channels-last layout is disabled.*torch.float64",
        "CPU kernels are disabled.*torch.float64",
        "Fused GroupNorm is not used",
    ],
)
def test_float64_fallback_is_logged_once(caplog, pattern):
    assert_logged_once(caplog, adapt(SmallCnn().double(), "tent+pareto"), IMAGES, INFO, pattern)


def test_one_pass_parameter_restriction_is_logged_once(caplog):
    adapter = adapt(SmallCnn(), "tent+pareto", parameters="all")
    assert_logged_once(caplog, adapter, IMAGES, INFO, "One-pass gradients are disabled.*outside normalization layers")


def test_sample_coupling_objective_is_logged_once(caplog):
    class CenteredEntropy(Objective):
        def losses(self, images, logits, forward):
            return entropy(logits - logits.mean(0)), None

    adapter = adapt(SmallCnn(), CenteredEntropy, descend="pareto")
    assert_logged_once(caplog, adapter, IMAGES, WARNING, "One-pass gradients are disabled.*its logits alone")


def test_cosine_recording_fallback_is_logged_once(caplog):
    adapter = adapt(SmallCnn(nn.BatchNorm2d), "tent")
    adapter.record_cosines = True
    assert_logged_once(caplog, adapter, IMAGES, INFO, "Recording cosines.*batch statistics")


@requires_channels_last_group_norm
def test_fused_group_norm_failure_is_logged_once(caplog):
    class GradientPenalty(Objective):
        def setup(self, forward, weights):
            self.get_parameter = lambda: adapter.model.stem[1].weight

        def losses(self, images, logits, forward):
            (gradient,) = torch.autograd.grad(logits.sum(), self.get_parameter(), create_graph=True)
            return entropy(logits) + gradient.square().sum(), None

    adapter = adapt(SmallCnn(), GradientPenalty, descend="pareto")
    assert_logged_once(
        caplog, adapter, IMAGES, WARNING, "All fast paths are disabled.*fused GroupNorm.*second derivatives"
    )


def test_batched_backward_exception_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(general_path, "is_launch_bound", lambda device: True)
    adapter = adapt(PooledCnn(nn.BatchNorm2d(8), UnbatchableIdentity.apply).double(), "tent+pareto")
    assert_logged_once(
        caplog, adapter, create_batches(), WARNING, "batched backward pass is disabled.*RuntimeError: vmap"
    )


def test_incorrect_batched_backward_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(general_path, "is_launch_bound", lambda device: True)
    adapter = adapt(PooledCnn(nn.BatchNorm2d(8)).double(), "tent+pareto")
    run_batched_backward = adapter.weights.run_batched_backward
    monkeypatch.setattr(
        adapter.weights, "run_batched_backward", lambda *arguments: 2 * run_batched_backward(*arguments)
    )
    assert_logged_once(
        caplog, adapter, create_batches(), WARNING, "batched backward pass is disabled.*relative error is 1"
    )


class UndeclaredSar(Sar):
    has_per_sample_losses = False


@pytest.mark.parametrize(
    ("transform", "method", "cause"),
    [
        (lambda x: x + 1e-6 * x.mean(0), "sar", "depend on the other images"),
        (lambda x: x.view(12, 8), "sar", "RuntimeError: shape"),
        (lambda x: x, UndeclaredSar, "has_per_sample_losses does not hold for UndeclaredSar"),
    ],
)
def test_disabled_sample_skipping_is_logged_once(caplog, transform, method, cause):
    adapter = adapt(
        PooledCnn(transform=transform).double(), method, **create_filter_options(PooledCnn().double(), 0.25)
    )
    assert_logged_once(caplog, adapter, create_batches(), INFO, f"Dropped samples are not skipped.*{cause}")


@pytest.mark.parametrize(("norm", "descend"), [(create_group_norm, "pareto"), (nn.BatchNorm2d, "mean")])
def test_float16_overflow_is_logged_once(caplog, norm, descend):
    class LargeEntropy(Objective):
        def losses(self, images, logits, forward):
            return 1e4 * entropy(logits), None

    adapter = adapt(SmallCnn(norm).half(), LargeEntropy, descend=descend, lr=0)
    assert_logged_once(caplog, adapter, IMAGES, INFO, "smaller float16 loss scale, because 1024")


def test_single_value_batch_norm_is_logged_once(caplog):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 10), nn.BatchNorm1d(10))
    assert_logged_once(caplog, adapt(model, "norm"), BATCHES[:3, :1], INFO, r"stored statistics.*shape \(1, 10\)")


def test_incomplete_inspection_is_logged_once(caplog):
    assert_logged_once(caplog, adapt(SmallCnn(), "source"), torch.nan * IMAGES, INFO, "inspection is repeated.*NaN")
