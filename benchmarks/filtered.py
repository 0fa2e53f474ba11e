"""Time the steps that drop samples, or the six methods of the paper's Table 1, against plain PyTorch and TorchJD.

The weights are random. The entropy margin is set to keep a stated fraction of the batch, and the learning rate is too
small to change that fraction.
"""

import argparse
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import alternatives
import torch
from alternatives import Step
from step import DEVICE, GROUP_COUNT, MODELS, bind_images
from timing import format_ratio, measure_interleaved
from torch import Tensor, nn

from paretotta.methods import adapt
from paretotta.orchestrator.system.memory import disable_memory_trimming

RHO = 1e-6


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A model, a batch, and an entropy margin that keeps a fixed fraction of that batch."""

    model: nn.Module
    images: Tensor
    margin: float

    def create_adapter(self, method: str) -> Step:
        """Create paretotta's adapter, with the entropy filter as its only active filter."""
        return adapt(
            self.model,
            method,
            lr=alternatives.LEARNING_RATE,
            rho=RHO,
            entropy_margin=self.margin,
            diversity_margin=2,
            plpd_threshold=-1,
            recovery_threshold=0,
        )


def create_workload(model_name: str, batch_size: int, keep_fraction: float) -> Workload:
    spec = MODELS[model_name]
    model = spec.create_model().eval().to(DEVICE)
    # Each image has a different contrast, so that the entropies are well separated.
    contrasts = torch.linspace(0.2, 3, batch_size, device=DEVICE)[:, None, None, None]
    images = torch.rand(batch_size, 3, spec.image_size, spec.image_size, device=DEVICE) * contrasts
    with torch.no_grad():
        sorted_entropies = alternatives.compute_entropy(model(images)).sort().values
    keep_count = round(keep_fraction * batch_size)
    margin = float(sorted_entropies[keep_count - 1 : keep_count + 1].mean())
    return Workload(model=model, images=images, margin=margin)


def measure_steps(
    adapters: Mapping[str, Step], reference_steps: Mapping[str, Step], images: Tensor, round_count: int
) -> dict[str, list[float]]:
    """Return the seconds per round of each adapter under METHOD, and of each reference step under "plain METHOD"."""
    # An adapter needs two warm-up steps: the first measures the keep fraction, and the second verifies its fast path.
    for adapter in adapters.values():
        adapter(images)
    steps = dict(adapters) | {f"plain {method}": step for method, step in reference_steps.items()}
    return measure_interleaved(bind_images(steps, images), round_count, warmup_count=1)


def benchmark_filtered_steps(model_name: str, batch_size: int, round_count: int) -> None:
    workload = create_workload(model_name, batch_size, keep_fraction=1 / 4)
    adapters = {method: workload.create_adapter(method) for method in ("sar", "sar+paretosam", "eta", "deyo")}
    reference_steps = {
        "sar": alternatives.plain_sar(workload.model, workload.margin, RHO),
        "eta": alternatives.create_eta_step(workload.model, workload.margin),
        "deyo": alternatives.create_eta_step(workload.model, workload.margin, is_deyo=True),
    }
    timings = measure_steps(adapters, reference_steps, workload.images, round_count)
    print(f"\n{model_name}, batch {batch_size}, a quarter kept: times as fast as the plain form")
    for method in adapters:
        base_method = method.partition("+")[0]
        print(f"{method:16}{format_ratio(timings[f'plain {base_method}'], timings[method])}", flush=True)


def benchmark_table_1(model_name: str, batch_size: int, round_count: int) -> None:
    workload = create_workload(model_name, batch_size, keep_fraction=1 / 3)
    reference_steps = {
        "source": alternatives.create_source_step(workload.model),
        "tent": alternatives.plain_tent(workload.model),
        "tent+pareto": alternatives.torchjd_autogram(workload.model, GROUP_COUNT),
        "tent+paretosam": alternatives.torchjd_autogram(workload.model, GROUP_COUNT, RHO),
        "sar": alternatives.plain_sar(workload.model, workload.margin, RHO),
        "sar+paretosam": alternatives.torchjd_autogram(workload.model, GROUP_COUNT, RHO, workload.margin),
    }
    adapters = {method: workload.create_adapter(method) for method in reference_steps}
    timings = measure_steps(adapters, reference_steps, workload.images, round_count)

    paretotta_totals = []
    reference_totals = []
    for round_index in range(round_count):
        paretotta_totals.append(sum(timings[method][round_index] for method in adapters))
        reference_totals.append(sum(timings[f"plain {method}"][round_index] for method in adapters))
    speedup = format_ratio(reference_totals, paretotta_totals)
    print(f"\n{model_name}, batch {batch_size}, a third kept: Table 1 is {speedup} times as fast")
    for method in adapters:
        print(f"{method:16}{format_ratio(timings[f'plain {method}'], timings[method])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--batch-size", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--table-1", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    disable_memory_trimming()
    print(f"{DEVICE}, {torch.get_num_threads()} threads")
    run_benchmark = benchmark_table_1 if arguments.table_1 else benchmark_filtered_steps
    run_benchmark(arguments.model, arguments.batch_size, arguments.rounds)


if __name__ == "__main__":
    main()
