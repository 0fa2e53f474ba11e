"""A comparison of every built-in method on a device with float64 on the CPU, for `paretotta doctor` and CUDA tests."""

import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import erf
from torch import Tensor, nn

from .factory import adapt
from .registry.catalog import METHODS
from .step.losses import entropy
from .step.randomness import fork_rng

_CPU = torch.device("cpu")
# The gradient path that a network with each type of normalization must take.
EXPECTED_PATHS_BY_NORM = {"GroupNorm": "one-pass", "BatchNorm": "general"}
# No filter drops a sample and nothing is drawn on the device, so that no branch depends on rounding.
CHECK_OPTIONS: dict[str, Any] = {
    "lr": 0.1,
    "ng": 2,
    "views": 2,
    "entropy_margin": 2.0,
    "diversity_margin": 2,
    "plpd_threshold": -1,
    "recovery_threshold": 0,
    "confidence_threshold": 1,
    "restore_probability": 0,
    "diffusion_steps": 2,
    "pseudo_label_threshold": 0,
    "bank_size": 8,
    "bank_threshold": 0,
}


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """The outcome of one check. `detail` has the measured error or the cause of the failure."""

    name: str
    passed: bool
    detail: str


class _MethodRun(NamedTuple):
    tensors: list[Tensor]  # The logits and, if parameters adapt, their change.
    gradient_path: str | None


def list_checked_methods() -> list[str]:
    """Return the methods that `run_checks` runs. DDA is omitted if diffusers is not installed."""
    names = [name for name, method in METHODS.items() if "diffusion" not in method.needs or find_spec("diffusers")]
    return names + [f"{name}+paretosam" for name in names if METHODS[name].is_objective] + ["tent+pareto"]


def run_checks(device: torch.device) -> Iterator[CheckResult]:
    """Run all checks on `device`, under the caller's torch settings."""
    for norm in EXPECTED_PATHS_BY_NORM:
        yield _check_layers(norm, device)
        for method in list_checked_methods():
            if norm == "BatchNorm" or method not in ("norm", "alpha-bn"):
                yield _check_method(method, norm, device)
    yield _check_sample_skipping(device)


def measure_step_milliseconds(model: nn.Module, images: Tensor, method: str) -> float:
    """Return the median duration of five steps of `method` on `images`, after one warm-up step."""
    adapter = adapt(model, method)
    durations = []
    for _ in range(6):
        start_time = time.perf_counter()
        adapter(images).cpu()
        durations.append(1000 * (time.perf_counter() - start_time))
    return median(durations[1:])


def _check_layers(norm: str, device: torch.device) -> CheckResult:
    model = _create_network(norm)
    images = _create_batches()[0]
    with torch.no_grad():
        logits = deepcopy(model).to(device).train()(images.to(device)).cpu().double()
    error = _compute_relative_error(logits, _compute_numpy_logits(model, images))
    return CheckResult(
        name=f"the layers with {norm}",
        passed=error <= _get_tolerance(device),
        detail=f"differ from NumPy by {error:.0e}",
    )


def _check_method(method: str, norm: str, device: torch.device) -> CheckResult:
    name = f"{method} with {norm}"
    try:
        reference_run = _run_method(method, norm, _CPU, torch.float64)
        first_run = _run_method(method, norm, device, torch.float32)
        second_run = _run_method(method, norm, device, torch.float32)
    except Exception as exception:  # A broken installation can raise any exception.
        return CheckResult(name=name, passed=False, detail=f"{type(exception).__name__}: {str(exception)[:200]}")
    error = max(map(_compute_relative_error, first_run.tensors, reference_run.tensors))
    expected_path = EXPECTED_PATHS_BY_NORM[norm]
    if error > _get_tolerance(device):
        return CheckResult(name=name, passed=False, detail=f"differs from float64 on the CPU by {error:.1e}")
    if first_run.gradient_path not in (None, expected_path):
        detail = f"took the {first_run.gradient_path} path instead of the {expected_path} one"
        return CheckResult(name=name, passed=False, detail=detail)
    if not all(map(torch.equal, first_run.tensors, second_run.tensors)):
        return CheckResult(name=name, passed=False, detail="is not bitwise identical when it is repeated")
    return CheckResult(name=name, passed=True, detail=f"{error:.0e}")


def _check_sample_skipping(device: torch.device) -> CheckResult:
    """Compare steps that skip the dropped samples with the same steps without fast paths."""
    model = _create_network("GroupNorm").to(device)
    images = _create_batches()[0].to(device)
    with torch.no_grad():
        # This margin keeps three of the eight samples in both phases.
        margin = float(entropy(model(images)).sort().values[2:4].mean())
    options: dict[str, Any] = CHECK_OPTIONS | {"entropy_margin": margin, "lr": 1e-4, "rho": 1e-4}

    def compute_momentum(*, use_fast_paths: bool) -> Tensor:
        adapter: Any = adapt(model, "sar+paretosam", **options)
        adapter._model_runner.fast_paths.set_enabled(use_fast_paths)
        for _ in range(3):
            adapter(images)
        momentum: Tensor = adapter.flat_optimizer.moments[0]
        return momentum.cpu().double()

    error = _compute_relative_error(compute_momentum(use_fast_paths=True), compute_momentum(use_fast_paths=False))
    return CheckResult(
        name="skipping dropped samples",
        passed=error <= _get_tolerance(device),
        detail=f"differs from a step on the whole batch by {error:.0e}",
    )


def _run_method(method: str, norm: str, device: torch.device, dtype: torch.dtype) -> _MethodRun:
    batches = _create_batches()
    needs_diffusion = "diffusion" in METHODS[method.partition("+")[0]].needs
    unet = _create_unet().to(device) if needs_diffusion else None
    model = _create_network(norm).to(dtype).to(device)
    adapter = adapt(model, method, source_data=batches[:1], diffusion=unet, **CHECK_OPTIONS)
    tensors = [torch.cat([adapter(images) for images in batches])]
    if weights := getattr(adapter, "weights", None):
        tensors.append(weights.theta - weights.source)
    return _MethodRun(
        tensors=[tensor.cpu().double() for tensor in tensors], gradient_path=adapter.provenance["gradient_path"]
    )


def _get_tolerance(device: torch.device) -> float:
    """Return the allowed relative error. cuDNN may round to TF32, and a wrong kernel has a far larger error."""
    return 2e-2 if device.type == "cuda" else 1e-3


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float(torch.nan_to_num((actual - expected).norm() / expected.norm().clamp_min(1e-12), nan=float("inf")))


def _create_batches() -> Tensor:
    return torch.rand(3, 8, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def _create_network(norm: str) -> nn.Sequential:
    def create_norm_layer() -> nn.Module:
        return nn.GroupNorm(2, 16) if norm == "GroupNorm" else nn.BatchNorm2d(16)

    with fork_rng(_CPU):
        torch.default_generator.manual_seed(0)
        return nn.Sequential(
            nn.Conv2d(3, 16, 3, bias=False),
            create_norm_layer(),
            nn.GELU(),
            nn.Conv2d(16, 16, 3, bias=False),
            create_norm_layer(),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(256, 32),
            nn.LayerNorm(32),
            nn.Linear(32, 5),
        ).eval()


def _create_unet() -> nn.Module:
    from diffusers import UNet2DModel

    with fork_rng(_CPU):
        torch.default_generator.manual_seed(0)
        unet: nn.Module = UNet2DModel(
            sample_size=8,
            layers_per_block=1,
            add_attention=False,
            down_block_types=["DownBlock2D"],
            up_block_types=["UpBlock2D"],
            block_out_channels=[32],
        )
        return unet


def _compute_numpy_logits(model: nn.Sequential, images: Tensor) -> Tensor:
    """Run the network of `_create_network` without torch's kernels, in case one of them is also wrong in float64."""

    def standardize(values: Any, axes: Any) -> Any:
        return (values - values.mean(axes, keepdims=True)) / np.sqrt(values.var(axes, keepdims=True) + 1e-5)

    x: Any = images.double().numpy()
    for layer in model:
        weights = [parameter.detach().double().numpy() for parameter in layer.parameters()]
        if isinstance(layer, nn.Conv2d):
            x = np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), weights[0])
        elif isinstance(layer, nn.GroupNorm):
            x = standardize(x.reshape(len(x), 2, -1), 2).reshape(x.shape)
        elif isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            x = standardize(x, (0, 2, 3) if x.ndim == 4 else 1)
        elif isinstance(layer, nn.GELU):
            x = x * (1 + erf(x / np.sqrt(2))) / 2
        elif isinstance(layer, nn.Linear):
            x = x.reshape(len(x), -1) @ weights[0].T + weights[1]
    return torch.from_numpy(x)
