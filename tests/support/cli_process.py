"""Helpers that run the `paretotta` command in a subprocess, and inspect its processes and its output directory."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

BIN_DIRECTORY = Path(sys.executable).parent
PROJECT_ROOT = Path(__file__).parents[2]
EXIT_TIMEOUT_SECONDS = 400


def start_cli(*arguments, prefix=(), **options):
    """Start `paretotta` under the wrapper command `prefix`, with stderr merged into stdout. `options` go to Popen."""
    command = [*prefix, BIN_DIRECTORY / "paretotta", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for_exit(process, exit_code=0):
    """Return the output of `process`, which must exit with `exit_code` and report no traceback or leak."""
    try:
        output, _ = process.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == exit_code, output
    assert "Traceback" not in output, output
    assert "leaked" not in output, output
    return output


def run_cli(*arguments, exit_code=0, **options):
    return wait_for_exit(start_cli(*arguments, **options), exit_code)


def list_trial_files(output_directory):
    return sorted((Path(output_directory) / "trials").glob("[!.]*.parquet"))


def list_descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def filter_alive(processes):
    alive_processes = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive_processes.append(process)
    return alive_processes


def list_mlflow_runs(uri):
    """Return the runs of the only experiment at `uri`, which is a tracking URI or an output directory."""
    from mlflow import MlflowClient

    client = MlflowClient(uri if "://" in str(uri) else f"sqlite:///{uri}/mlflow.db")
    (experiment,) = (experiment for experiment in client.search_experiments() if experiment.name != "Default")
    return client.search_runs([experiment.experiment_id])


def can_mount():
    """Return whether this user can create a mount namespace."""
    try:
        result = subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/mnt"], capture_output=True)
    except FileNotFoundError:
        return False
    return result.returncode == 0
