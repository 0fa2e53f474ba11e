"""Time one adaptation step against the reference implementations, in float32, on a GPU if there is one.

This needs torch, timm and SciPy, and uses TorchJD if it is installed. The weights are random, which does not affect
the cost. SAR's margin is raised so that it keeps every sample, which is its most expensive case.
"""

import argparse
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import accumulate
from statistics import median

import alternatives
import timm
import torch
from alternatives import Step
from timing import format_ratio, measure_interleaved, measure_seconds
from torch import Tensor, nn

from paretotta.methods import adapt
from paretotta.methods.step.solver import SOLVERS
from paretotta.orchestrator.models.wide_resnet import Architecture, WideResNet
from paretotta.orchestrator.system.memory import disable_memory_trimming

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# This is paretotta's default `ng`, which the reference implementations must match.
GROUP_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model factory, the side length of its input in pixels, and its default batch size."""

    create_model: Callable[[], nn.Module]
    image_size: int
    batch_size: int


def create_wide_resnet(depth: int, width: int, norm: str) -> nn.Module:
    """Create an untrained WideResNet for 100 classes and 32-pixel images."""
    return WideResNet(Architecture(depth=depth, width=width, norm=norm, classes=100, image_size=32))


MODELS = {
    "resnet50_gn": ModelSpec(
        create_model=partial(timm.create_model, "resnet50_gn", zero_init_last=False), image_size=224, batch_size=16
    ),
    "vit_b": ModelSpec(create_model=partial(timm.create_model, "vit_base_patch16_224"), image_size=224, batch_size=16),
    "wrn-28-10-bn": ModelSpec(create_model=partial(create_wide_resnet, 28, 10, "batch"), image_size=32, batch_size=8),
    "wrn-10-2-bn": ModelSpec(create_model=partial(create_wide_resnet, 10, 2, "batch"), image_size=32, batch_size=16),
    "wrn-10-2-gn": ModelSpec(create_model=partial(create_wide_resnet, 10, 2, "group"), image_size=32, batch_size=64),
    "convnext_atto": ModelSpec(
        create_model=partial(timm.create_model, "convnext_atto", ls_init_value=1.0), image_size=224, batch_size=16
    ),
    "resnet18-bn": ModelSpec(
        create_model=partial(timm.create_model, "resnet18", zero_init_last=False), image_size=224, batch_size=8
    ),
}


def has_batch_norm(model_name: str) -> bool:
    return model_name.endswith("-bn")


def bind_images(steps: Mapping[str, Step], images: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Return functions that run each step on `images` and synchronize, by copying the logits to the CPU."""

    def run_step(step: Step) -> Tensor:
        return step(images).cpu()

    return {label: partial(run_step, step) for label, step in steps.items()}


def measure_peak_bytes(function: Callable[[], object]) -> int:
    """Return the peak tensor memory of a call, excluding what was allocated before it, such as the weights."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        initial_bytes = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - initial_bytes
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    memory_events = sorted(
        (event.start_ns(), event.nbytes()) for event in profile.kineto_results.events() if event.name() == "[memory]"
    )
    return max(accumulate(byte_count for _, byte_count in memory_events))


def create_steps(model_name: str, model: nn.Module, batch_size: int, pareto_only: bool) -> dict[str, Step]:
    """Create the steps to compare, by their row labels."""
    create_adapter = partial(adapt, model, entropy_margin=1e9, recovery_threshold=0)
    steps = {
        "plain tent": alternatives.plain_tent(model),
        "tent": create_adapter("tent"),
        "tent+pareto": create_adapter("tent+pareto"),
    }
    if not pareto_only:
        steps["backward per group"] = alternatives.backward_per_group(model, GROUP_COUNT)
    if not pareto_only and not has_batch_norm(model_name):
        steps["tent+pareto, ng = batch"] = create_adapter("tent+pareto", ng=batch_size)
        steps["plain sar"] = alternatives.plain_sar(model)
        for method in ("sar", "tent+paretosam", "sar+paretosam"):
            steps[method] = create_adapter(method)
    if find_spec("torchjd"):
        steps["torchjd autogram"] = alternatives.torchjd_autogram(model, GROUP_COUNT)
        # If the samples are independent, autogram is by far the faster engine, so autojac is omitted.
        if has_batch_norm(model_name):
            steps["torchjd autojac"] = alternatives.torchjd_autojac(model, GROUP_COUNT)
    return steps


def benchmark_model(model_name: str, round_count: int, batch_size: int | None, pareto_only: bool) -> None:
    spec = MODELS[model_name]
    model = spec.create_model().eval().to(DEVICE)
    batch_size = batch_size or spec.batch_size
    images = torch.rand(batch_size, 3, spec.image_size, spec.image_size, device=DEVICE)
    functions = bind_images(create_steps(model_name, model, batch_size, pareto_only), images)
    timings = measure_interleaved(functions, round_count, warmup_count=1)
    peak_bytes = {label: measure_peak_bytes(functions[label]) for label in ("plain tent", "tent+pareto")}

    print(f"\n{model_name}, batch {batch_size}")
    print(f"{'':25}{'ms':>8}  {'× plain tent':20}{'× tent+pareto':20}memory × plain tent")
    for label, seconds in timings.items():
        tent_ratio = format_ratio(seconds, timings["plain tent"])
        pareto_ratio = format_ratio(seconds, timings["tent+pareto"])
        memory_ratio = f"{peak_bytes[label] / peak_bytes['plain tent']:.2f}" if label in peak_bytes else ""
        print(f"{label:25}{1000 * median(seconds):8.1f}  {tent_ratio:20}{pareto_ratio:20}{memory_ratio}", flush=True)


def benchmark_solvers() -> None:
    print("\nSolvers: median ms over 50 Gram matrices, with norms over three orders of magnitude")
    for group_count in (8, 200):
        # The second term is common to all groups, so that their gradients are correlated.
        directions = torch.randn(50, group_count, 1000) + 0.3 * torch.randn(50, 1, 1000)
        gradients = directions * 10 ** (3 * torch.rand(50, group_count, 1))
        gramians = (gradients.double() @ gradients.double().mT).numpy()
        for name, solve in SOLVERS.items():
            median_seconds = median(measure_seconds(partial(solve, gramian)) for gramian in gramians)
            print(f"ng = {group_count:<4}{name:12}{1000 * median_seconds:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--pareto-only", action="store_true", help="Time only TENT, tent+pareto and TorchJD.")
    parser.add_argument("--default-allocator", action="store_true", help="Keep glibc's default memory trimming.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    # The memory profiler would otherwise log between the rows of the table.
    os.environ["KINETO_LOG_LEVEL"] = "6"
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    if not arguments.default_allocator:
        disable_memory_trimming()
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"CPU, {torch.get_num_threads()} threads")
    for model_name in arguments.models:
        benchmark_model(model_name, arguments.rounds, arguments.batch_size, arguments.pareto_only)
    benchmark_solvers()


if __name__ == "__main__":
    main()
