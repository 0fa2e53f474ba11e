"""Measure the time and driver memory of a sweep of tiny trials, including startup, Ray, Parquet, MLflow and the report.

Usage: python benchmarks/overhead.py [TRIAL_COUNT ...]
"""

import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from workbench import start_sweep, write_tiny_study

DEFAULT_TRIAL_COUNTS = [500, 5000]
POLL_INTERVAL_SECONDS = 0.2


def benchmark_sweep(directory: Path, trial_count: int) -> None:
    study_path = write_tiny_study(directory, trial_count)
    peak_rss = 0
    start_time = time.perf_counter()
    driver = start_sweep(study_path, directory / "out")
    while driver.poll() is None:
        # The driver may exit after `poll` returns.
        with suppress(psutil.NoSuchProcess):
            peak_rss = max(peak_rss, driver.memory_info().rss)
        time.sleep(POLL_INTERVAL_SECONDS)
    seconds = time.perf_counter() - start_time
    assert driver.returncode == 0, f"`paretotta run` exited with code {driver.returncode}."
    print(
        f"{trial_count:6,} trials: {seconds:.0f} s, {seconds / trial_count:.3f} s each; driver {peak_rss / 1e6:.0f} MB",
        flush=True,
    )


def main() -> None:
    for trial_count in map(int, sys.argv[1:] or DEFAULT_TRIAL_COUNTS):
        with TemporaryDirectory() as temporary_directory:
            benchmark_sweep(Path(temporary_directory), trial_count)


if __name__ == "__main__":
    main()
