"""The documented behavior of the demo. No test asserts on the accuracy of the Pareto updates."""

import shlex
import subprocess

import pytest
from cli_process import BIN_DIRECTORY

from paretotta.orchestrator import run_study
from paretotta.orchestrator.commands import format_command


@pytest.mark.slow
def test_tent_improves_on_contrast_and_collapses_on_frost(tmp_path, monkeypatch, demo_cache, no_mirror):
    monkeypatch.setenv("PARETOTTA_CACHE", str(demo_cache))
    trials = run_study("demo", tmp_path, local=True, method=["source", "tent"], seed=[0, 1, 2]).trials
    accuracy = trials.groupby(["corruption", "method"])["accuracy"].mean()
    assert accuracy["contrast", "tent"] > accuracy["contrast", "source"] + 5
    assert accuracy["frost", "tent"] < accuracy["frost", "source"] - 10
    assert set(trials.query("method == 'tent' and collapsed")["corruption"]) == {"frost"}


def test_formatted_command_runs_without_activated_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    command = format_command("paretotta", "status", tmp_path / "it's $HERE")
    process = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert "it's $HERE holds no results" in process.stderr
    monkeypatch.setenv("PATH", str(BIN_DIRECTORY))
    assert shlex.split(format_command("mlflow", "ui")) == ["mlflow", "ui"]
