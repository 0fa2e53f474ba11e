"""Time the remaining commands and the baseline methods, on a small input and on one that is ten times as large."""

import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import alternatives
import timm
import torch
from timing import measure_interleaved, measure_seconds
from workbench import run_cli, write_images, write_study, write_tiny_study

from paretotta.methods import adapt
from paretotta.orchestrator import run_search, run_study
from paretotta.orchestrator.system.memory import disable_memory_trimming

# No optimization in paretotta was tuned on these timm models.
UNTUNED_MODELS = ("resnet10t", "convnext_atto")
METHODS = ("source", "eata", "deyo", "roid", "cotta", "memo")


def print_timing_row(label: str, *functions: Callable[[], object]) -> None:
    """Call each function once, and print the seconds of each as a column."""
    columns = [f"{measure_seconds(function):8.1f}" for function in functions]
    print(f"{label:44}", *columns, flush=True)


def benchmark_startup() -> None:
    for arguments in (["--help"], ["run", "table3", "--dry-run"]):
        median_seconds = median(measure_seconds(partial(run_cli, *arguments)) for _ in range(5))
        print(f"{' '.join(arguments):44} {median_seconds:8.2f}")


def benchmark_build_and_train(directory: Path, scale: int) -> None:
    for image_count, side in ((200 * scale, 32), (10 * scale, 224)):
        clean_directory = write_images(directory / f"clean{side}", image_count, side)
        print_timing_row(
            f"data build, {image_count} images of {side} px",
            partial(run_cli, "data", "build", clean_directory, "--out", f"{clean_directory}-c"),
        )
    options = ["--out", directory / "trained.safetensors", "--depth", 10, "--width", 1, "--epochs", 10]
    print_timing_row(
        f"train, {200 * scale} images, 10 epochs", partial(run_cli, "train", directory / "clean32", *options)
    )


def benchmark_studies(directory: Path, scale: int) -> None:
    """Time a search and two sweeps, each through the CLI and through the Python API in this process."""
    study_path = write_tiny_study(directory / "tiny", trial_count=4)
    search = {"space": {"lr": {"log_uniform": [1e-5, 1]}}, "select_on": "contrast", "budget": 20 * scale}
    print_timing_row(
        f"search, {120 * scale} tiny trials",
        partial(run_cli, "search", study_path, f"search={json.dumps(search)}", "--out", directory / "cli-output"),
        partial(run_search, study_path, directory / "api-output", search=search),
    )
    for model_name in UNTUNED_MODELS:
        study_directory = directory / model_name
        study_path = write_study(
            study_directory,
            image_count=200 * scale,
            side=32,
            model="model.py:create_model",
            method=["tent", "tent+pareto"],
            corruption="fog",
            seed=[0, 1],
        )
        (study_directory / "model.py").write_text(
            f"import timm\ndef create_model(): return timm.create_model({model_name!r}, num_classes=100)"
        )
        print_timing_row(
            f"run, {model_name}, 4 trials of {200 * scale} images",
            partial(run_cli, "run", study_path, "--out", study_directory / "cli-output"),
            partial(run_study, study_path, study_directory / "api-output"),
        )


def benchmark_methods(model_name: str, batch_size: int) -> None:
    """Time each method's step with filters that keep every sample, which is its most expensive case."""
    model = timm.create_model(model_name, num_classes=100).eval()
    images = torch.rand(batch_size, 3, 32, 32)
    options = {"entropy_margin": 9, "diversity_margin": 2, "plpd_threshold": -1, "source_data": [images]}
    steps = {method: adapt(model, method, **options) for method in METHODS}
    steps["plain tent"] = alternatives.plain_tent(model)
    functions = {label: partial(step, images) for label, step in steps.items()}
    timings = measure_interleaved(functions, round_count=3, warmup_count=1)
    ratios = [f"{method} {median(timings[method]) / median(timings['plain tent']):.2f}" for method in METHODS]
    print(f"{model_name}, batch {batch_size}, × plain tent: {', '.join(ratios)}", flush=True)


def main() -> None:
    print(f"{'Seconds':44}  command  library")
    benchmark_startup()
    for run_benchmark, scale in product((benchmark_build_and_train, benchmark_studies), (1, 10)):
        with TemporaryDirectory() as temporary_directory:
            run_benchmark(Path(temporary_directory), scale)
    disable_memory_trimming()
    for model_name, batch_size in product(UNTUNED_MODELS, (2, 20)):
        benchmark_methods(model_name, batch_size)


if __name__ == "__main__":
    main()
