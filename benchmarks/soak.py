"""Kill actors and the driver at random during a long sweep, and check that each trial is stored exactly once."""

import argparse
import os
import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil
from workbench import start_sweep, write_tiny_study

DRIVER_KILL_PROBABILITY = 0.3
POLL_INTERVAL_SECONDS = 0.3


def list_actor_processes(driver: psutil.Popen) -> list[psutil.Process]:
    actors = []
    for process in driver.children(recursive=True):
        # A child may exit after it is listed.
        with suppress(psutil.Error):
            if "TrialActor" in " ".join(process.cmdline()):
                actors.append(process)
    return actors


def wait_for_trials(driver: psutil.Popen, output_directory: Path, trial_count: int) -> list[psutil.Process]:
    """Wait until `trial_count` trials are stored and an actor is running, and return the actor processes."""
    while True:
        stored_count = len(list(output_directory.glob("trials/[!.]*")))
        if stored_count >= trial_count and (actors := list_actor_processes(driver)):
            return actors
        assert driver.poll() is None, "The sweep ended before all kills were sent."
        time.sleep(POLL_INTERVAL_SECONDS)


def list_mlflow_runs(output_directory: Path) -> list[tuple[str, str]]:
    """Return the trial id and the status of each MLflow run."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{output_directory}/mlflow.db")
    runs = mlflow.search_runs(search_all_experiments=True, output_format="list")
    return [(run.data.tags["trial_id"], run.info.status) for run in runs]


def assert_trials_stored_once(output_directory: Path, trial_count: int) -> None:
    planned_ids = sorted(pd.read_parquet(output_directory / "plan.parquet")["trial_id"])
    assert len(set(planned_ids)) == trial_count
    assert sorted(pd.read_parquet(output_directory / "trials", columns=["trial_id"])["trial_id"]) == planned_ids
    assert sorted(list_mlflow_runs(output_directory)) == [(trial_id, "FINISHED") for trial_id in planned_ids]


def run_soak_test(directory: Path, trial_count: int, kill_count: int) -> None:
    rng = random.Random(0)
    study_path = write_tiny_study(directory, trial_count)
    output_directory = directory / "out"
    kill_counts: Counter[str] = Counter()
    orphans: list[psutil.Process] = []
    start_time = time.monotonic()
    driver = start_sweep(study_path, output_directory)
    for stored_count in sorted(rng.sample(range(1, int(0.95 * trial_count)), kill_count)):
        actors = wait_for_trials(driver, output_directory, stored_count)
        if rng.random() < DRIVER_KILL_PROBABILITY:
            orphans += driver.children(recursive=True)
            driver.kill()
            driver.wait()
            driver = start_sweep(study_path, output_directory)
            kill_counts["driver"] += 1
        else:
            rng.choice(actors).kill()
            kill_counts["actor"] += 1
    assert driver.wait() == 0
    assert_trials_stored_once(output_directory, trial_count)
    assert not [process for process in orphans if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
    print(f"Kills: {dict(kill_counts)}. Each of {trial_count:,} trials is once in Parquet and once in MLflow.")
    print(f"No process was left behind. {time.monotonic() - start_time:.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    # The check reads the default SQLite mirror in the output directory.
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with TemporaryDirectory() as temporary_directory:
        run_soak_test(Path(temporary_directory), arguments.trials, arguments.kills)


if __name__ == "__main__":
    main()
