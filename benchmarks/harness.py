"""Time source, TENT, SAR and ETA on MEMO's ResNet-26, end to end, against mariodoebler/test-time-adaptation.

That harness needs yacs, iopath and einops. It runs as `--processes` single-threaded worker processes, each of which
imports it once and runs one partition of the configurations. Both programs use the GPU if there is one.
"""

import argparse
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import MagicMock

import yaml
from timing import format_ratio, measure_interleaved
from workbench import CLI_PATH

CORRUPTIONS = ["gaussian_noise", "motion_blur", "fog"]
SEEDS = (1, 2, 3)


@dataclass(frozen=True, kw_only=True)
class HarnessMethod:
    """The harness's equivalent of a paretotta method.

    Attributes:
        config_name: Stem of the harness's configuration file.
        relative_cost: Approximate duration of one run, as a multiple of a TENT run.
        overrides: Additional command-line arguments, as alternating keys and values.
    """

    config_name: str
    relative_cost: float
    overrides: tuple[str, ...] = ()


# The methods are in descending order of cost, which `partition_runs` relies on.
HARNESS_METHODS = {
    "sar": HarnessMethod(config_name="sar", relative_cost=2.0),
    "tent": HarnessMethod(config_name="tent", relative_cost=1.0),
    # ETA is EATA without the Fisher term.
    "eta": HarnessMethod(config_name="eata", relative_cost=1.0, overrides=("EATA.FISHER_ALPHA", "0.0")),
    "source": HarnessMethod(config_name="source", relative_cost=0.4),
}


class HarnessRun(NamedTuple):
    """One evaluation of a method on all corruptions."""

    method: str
    seed: int


def partition_runs(process_count: int) -> list[list[HarnessRun]]:
    """Assign each run to the process with the lowest total cost, starting with the longest runs."""

    def compute_cost(runs: list[HarnessRun]) -> float:
        return sum(HARNESS_METHODS[run.method].relative_cost for run in runs)

    partitions: list[list[HarnessRun]] = [[] for _ in range(process_count)]
    for method, seed in product(HARNESS_METHODS, SEEDS):
        min(partitions, key=compute_cost).append(HarnessRun(method=method, seed=seed))
    return partitions


def run_harness_worker(arguments: argparse.Namespace) -> None:
    """Run one partition of the runs in this process, whose working directory is the harness's `classification/`."""
    import torch

    # The harness decorates functions of methods that are not timed with TorchScript, which torch 2.16 lacks.
    if not hasattr(torch.jit, "script"):
        torch.jit.script = torch.jit.unused = lambda function: function
    for module_name in ("open_clip", "webdataset", "autoattack", "autoattack.state"):
        sys.modules[module_name] = MagicMock()
    sys.path.insert(0, str(Path.cwd()))
    import conf
    import test_time

    default_config = conf.cfg.clone()
    for run in partition_runs(arguments.processes)[arguments.worker_index]:
        conf.cfg.defrost()
        conf.cfg.merge_from_other_cfg(default_config)
        settings = {
            "MODEL.ARCH": "resnet26_gn",
            "MODEL.CKPT_PATH": arguments.data_root / "models/resnet26_gn.pth",
            "SETTING": "reset_each_shift",
            "CORRUPTION.TYPE": CORRUPTIONS,
            "CORRUPTION.NUM_EX": arguments.samples,
            "TEST.BATCH_SIZE": 64,
            "TEST.NUM_WORKERS": 0,
            "RNG_SEED": run.seed,
            "DATA_DIR": arguments.work_directory,
            "SAVE_DIR": arguments.work_directory / "harness-output",
        }
        method = HARNESS_METHODS[run.method]
        sys.argv = ["test_time.py", "--cfg", f"cfgs/cifar10_c/{method.config_name}.yaml"]
        for key, value in settings.items():
            sys.argv += [key, str(value)]
        sys.argv += method.overrides
        print(f"running {run.method}", file=sys.stderr)
        test_time.evaluate("")


def run_harness(arguments: argparse.Namespace, work_directory: Path) -> None:
    """Run all workers of the harness, and print the mean error of each method."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    command = [
        sys.executable,
        __file__,
        str(arguments.checkout),
        str(arguments.dataset),
        str(arguments.data_root),
        f"--samples={arguments.samples}",
        f"--processes={arguments.processes}",
        f"--work-directory={work_directory}",
    ]
    log_paths = [work_directory / f"worker{index}.log" for index in range(arguments.processes)]
    workers = []
    for index, log_path in enumerate(log_paths):
        with log_path.open("w") as log_file:
            worker = subprocess.Popen(
                [*command, f"--worker-index={index}"],
                cwd=arguments.checkout / "classification",
                env=environment,
                stdout=subprocess.DEVNULL,
                stderr=log_file,
            )
        workers.append(worker)
    exit_codes = [worker.wait() for worker in workers]
    log_text = "".join(log_path.read_text() for log_path in log_paths)
    assert not any(exit_codes), log_text[-3000:]

    errors_by_method: dict[str, list[float]] = {method: [] for method in HARNESS_METHODS}
    for method, error in re.findall(r"running (\w+).*?mean error: ([\d.]+)%", log_text, re.DOTALL):
        errors_by_method[method].append(float(error))
    print("their errors:", {method: round(fmean(errors), 1) for method, errors in errors_by_method.items()})


def run_paretotta(arguments: argparse.Namespace, work_directory: Path) -> None:
    """Run the equivalent study in a new output directory, and print the mean error of each method."""
    study = {
        "dataset": str(arguments.dataset),
        "model": "resnet26_gn",
        "method": list(HARNESS_METHODS),
        "defaults": "published",
        "corruption": CORRUPTIONS,
        "seed": list(SEEDS),
        "samples": arguments.samples,
    }
    study_path = work_directory / "study.yaml"
    study_path.write_text(yaml.safe_dump(study))
    with TemporaryDirectory() as output_directory:
        command = [CLI_PATH, "run", study_path, "--out", output_directory, "--data-root", arguments.data_root]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # A table row ends with the average accuracy, its standard deviation and the number of seeds.
    accuracies = re.findall(r"^(\w+) .* ([\d.]+)±\S+ +3$", output, re.MULTILINE)
    print("our errors:  ", {method: round(100 - float(accuracy), 1) for method, accuracy in accuracies})


def parse_absolute_path(text: str) -> Path:
    return Path(text).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=parse_absolute_path, help="A clone of the harness.")
    parser.add_argument(
        "dataset", type=parse_absolute_path, help="CIFAR-10-C, or all five severities from `data build`."
    )
    parser.add_argument("data_root", type=parse_absolute_path, help="A data root that already contains resnet26_gn.")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=2, help="The number of the harness's processes.")
    # `run_harness` passes these two options when it starts this script as a worker.
    parser.add_argument("--worker-index", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--work-directory", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker_index is not None:
        run_harness_worker(arguments)
        return

    with TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        (work_directory / "CIFAR-10-C").symlink_to(arguments.dataset)
        programs = {
            "theirs": partial(run_harness, arguments, work_directory),
            "ours": partial(run_paretotta, arguments, work_directory),
        }
        timings = measure_interleaved(programs, arguments.rounds)
    print({label: list(map(round, seconds)) for label, seconds in timings.items()}, "seconds")
    print(f"paretotta is {format_ratio(timings['theirs'], timings['ours'])} times as fast")


if __name__ == "__main__":
    main()
