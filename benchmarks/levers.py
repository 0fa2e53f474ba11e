"""Time optimizations of a step's forward and backward passes against eager PyTorch with one pass per cotangent.

Usage: python benchmarks/levers.py [MODEL ...]
"""

import sys
import warnings
from collections.abc import Callable

import alternatives
import torch
from step import DEVICE, GROUP_COUNT, MODELS, has_batch_norm
from timing import format_ratio, measure_interleaved, measure_seconds
from torch import Tensor, nn

from paretotta.orchestrator.system.memory import disable_memory_trimming

DEFAULT_MODELS = ["wrn-10-2-bn", "wrn-28-10-bn", "resnet50_gn"]
COMPILE_MODES = {"torch.compile": "default", "CUDA graphs": "reduce-overhead"}


def list_variants(model_name: str) -> list[str]:
    """List the baseline and the optimizations that apply to this model and device."""
    variants = ["eager", "channels-last"]
    if has_batch_norm(model_name):
        variants.append("batched cotangents")
    variants.append("torch.compile")
    if DEVICE.type == "cuda":
        variants.append("CUDA graphs")
    return variants


def create_jacobian_function(
    source_model: nn.Module, images: Tensor, cotangent_count: int, variant: str
) -> Callable[[], Tensor]:
    """Create a function that computes the gradients of `cotangent_count` group losses and copies them to the CPU."""
    # paretotta uses channels-last on a CPU, so there every other optimization is measured in addition to it.
    uses_channels_last = variant == "channels-last" or (variant != "eager" and DEVICE.type == "cpu")
    memory_format = torch.channels_last if uses_channels_last else torch.contiguous_format
    model, parameters, _ = alternatives.configure_model(source_model)
    model = model.to(memory_format=memory_format)
    images = images.contiguous(memory_format=memory_format)
    forward = torch.compile(model, mode=COMPILE_MODES[variant]) if variant in COMPILE_MODES else model

    def compute_jacobian() -> Tensor:
        losses = alternatives.compute_entropy(forward(images))

        def compute_row(cotangent: Tensor) -> Tensor:
            return torch.cat(torch.autograd.grad(losses, parameters, cotangent, retain_graph=True))

        cotangents = alternatives.draw_group_weights(losses, cotangent_count)
        if variant == "batched cotangents":
            return torch.vmap(compute_row)(cotangents).cpu()
        return torch.stack([compute_row(cotangent) for cotangent in cotangents]).cpu()

    return compute_jacobian


def benchmark_model(model_name: str) -> None:
    spec = MODELS[model_name]
    model = spec.create_model().to(DEVICE)
    images = torch.rand(spec.batch_size, 3, spec.image_size, spec.image_size, device=DEVICE)
    # Without BatchNorm, paretotta gets the gradients of all groups from one backward pass.
    cotangent_count = GROUP_COUNT if has_batch_norm(model_name) else 1
    functions = {
        variant: create_jacobian_function(model, images, cotangent_count, variant)
        for variant in list_variants(model_name)
    }
    first_call_seconds = {variant: measure_seconds(function) for variant, function in functions.items()}
    timings = measure_interleaved(functions, round_count=5)
    print(f"\n{model_name}, batch {spec.batch_size}\n{'':20}{'× eager':20}first call")
    for variant, seconds in timings.items():
        ratio = format_ratio(seconds, timings["eager"])
        print(f"{variant:20}{ratio:20}{first_call_seconds[variant]:.1f} s", flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    disable_memory_trimming()
    torch.backends.cudnn.allow_tf32 = False
    # With donated buffers, a compiled graph allows only one backward pass.
    with torch._functorch.config.patch(donated_buffer=False):
        for model_name in sys.argv[1:] or DEFAULT_MODELS:
            torch.compiler.reset()
            benchmark_model(model_name)


if __name__ == "__main__":
    main()
