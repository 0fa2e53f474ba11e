"""Time `paretotta report` and `status` on stores of about 2,000 and 20,000 trials, with 10,000 predictions each."""

import json
import os
import subprocess
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from timing import measure_seconds
from workbench import CLI_PATH, run_cli, write_study

from paretotta.datasets.catalog import TEST_CORRUPTIONS
from paretotta.datasets.streams import create_stream
from paretotta.methods.registry.catalog import METHODS, resolve_options
from paretotta.methods.registry.updates import split_method_name
from paretotta.orchestrator import load_results, run_trial
from paretotta.orchestrator.results.outcomes import serialize_outcomes
from paretotta.orchestrator.results.schema import Record
from paretotta.orchestrator.results.store import Store
from paretotta.orchestrator.trial.predictions import BatchPredictions, PredictionBuffer

IMAGE_COUNT = 10_000
CLASS_COUNT = 10
METHOD_NAMES = [
    base + update for base in ("tent", "sar") for update in ("", "+pareto", "+paretosam", "+matched", "+random")
]


def create_template_row(directory: Path) -> dict[str, Any]:
    """Run one real trial, and return its row with None in place of NaN."""
    study_path = write_study(directory, image_count=8, side=8, method="tent+pareto", corruption="fog")
    row = run_trial(study_path).iloc[0].to_dict()
    # NaN is the only value that differs from itself.
    return {column: None if value != value else value for column, value in row.items()}


def create_random_predictions(seed: int) -> bytes:
    """Return the content of a predictions file with random logits, in the stream order of `seed`."""
    domain = ("fog", 5)
    stream = create_stream("standard", [domain], {domain: np.arange(IMAGE_COUNT) % CLASS_COUNT}, seed)
    logits = 3 * torch.randn(IMAGE_COUNT, CLASS_COUNT)
    buffer = PredictionBuffer.allocate(IMAGE_COUNT)
    buffer.add(0, [BatchPredictions.from_logits(logits, IMAGE_COUNT)], stream.labels)
    return serialize_outcomes(buffer.to_table(stream, [np.arange(IMAGE_COUNT)], None))


def populate_store(store: Store, template_row: dict[str, Any], batch_size_count: int, seed_count: int) -> int:
    """Write a synthetic trial for each batch size, method, corruption and seed, and return the number of trials."""
    rng = np.random.default_rng(0)
    prediction_files = [create_random_predictions(seed) for seed in range(100)]
    curve = [{"seen": 250 * point, "accuracy": 50.0, "running_accuracy": 50.0} for point in range(1, 41)]
    batch_sizes = [2**exponent for exponent in range(batch_size_count)]
    grid = product(batch_sizes, METHOD_NAMES, TEST_CORRUPTIONS, range(seed_count))
    plan_rows = []
    for index, (batch_size, method, corruption, seed) in enumerate(grid):
        trial_id = f"{index:024}"
        base, update = split_method_name(method)
        row = template_row | {
            "trial_id": trial_id,
            "batch_size": batch_size,
            "method": method,
            "corruption": corruption,
            "seed": seed,
            "classes": CLASS_COUNT,
            "options": json.dumps(resolve_options(METHODS[base], update, {})),
            "accuracy": rng.normal(50, 2),
        }
        store.write_record(Record(trial_id=trial_id, rows=[row], curve=curve, cosines=[]))
        store.write(f"predictions/{trial_id}.parquet", prediction_files[rng.integers(len(prediction_files))])
        plan_rows.append(row | {"phase": "test", "variant_id": method, "label": None, "corruptions": [corruption]})
    store.write_plan(plan_rows, {"name": "benchmark", "baseline": None, "paper": None, "selection": None}, "00000000")
    return len(plan_rows)


def benchmark_store(output_directory: Path, trial_count: int) -> None:
    start_time = time.perf_counter()
    process = subprocess.Popen([CLI_PATH, "report", output_directory], stdout=subprocess.DEVNULL)
    # Unlike `Popen.wait`, `wait4` returns the peak memory of the process.
    _, wait_status, usage = os.wait4(process.pid, 0)
    report_seconds = time.perf_counter() - start_time
    assert wait_status == 0, f"`paretotta report` ended with wait status {wait_status}."
    print(f"{trial_count:6,} trials: report {report_seconds:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB;", end=" ")
    results = load_results(output_directory)
    print(f"reading every outcome alone {measure_seconds(lambda: results.per_image):.1f} s;", end=" ")
    print(f"status {measure_seconds(lambda: run_cli('status', output_directory)):.1f} s", flush=True)


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        template_row = create_template_row(Path(temporary_directory))
        for batch_size_count, seed_count in ((2, 7), (9, 15)):
            output_directory = Path(temporary_directory, str(batch_size_count))
            trial_count = populate_store(Store(output_directory), template_row, batch_size_count, seed_count)
            benchmark_store(output_directory, trial_count)


if __name__ == "__main__":
    main()
