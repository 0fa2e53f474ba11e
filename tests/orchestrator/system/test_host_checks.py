"""Tests of the checks that run before any trial: the platform, the tracking server, the dry run and `doctor`."""

import os
import sys
from pathlib import Path

import pytest
import torch
from cli_process import run_cli
from input_files import write_study

from paretotta.orchestrator import run_study
from paretotta.orchestrator.errors import ExecutionError, StudyError
from paretotta.orchestrator.planning import plan_study

# This makes GELU wrong in float32 only.
FAULTY_GELU_SOURCE = """
import torch.nn.functional as F
original_gelu = F.gelu
F.gelu = lambda x, **options: original_gelu(x) + 0.05 * x * (x.itemsize == 4)
"""


def test_windows_error_recommends_wsl(tmp_path, monkeypatch):
    study = write_study(tmp_path)
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(ExecutionError, match="Use WSL 2"):
        run_study(study, tmp_path / "out")


def test_databricks_requires_absolute_experiment_name(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    with pytest.raises(StudyError, match="MLFLOW_EXPERIMENT_NAME=/Users/"):
        run_study(write_study(tmp_path), tmp_path / "out", local=True)


def test_dry_run_reports_downloads_and_cost_of_presets():
    output = run_cli("run", "table4", "--dry-run")
    assert "dda takes about 225 TFLOP for each of 9,000,000 images" in output
    assert "at least 18,750 hours" in output
    assert "1,500,000 files, with `paretotta data fetch imagenet-c --severity 3 --severity 5`" in output
    (requirement,) = plan_study("table1", {"corruption": ["fog", "snow"]}).missing_requirements
    assert "12.8 GB, which unpack to 100,000 files" in requirement
    assert "imagenet-c --corruption fog,snow --severity 5`" in requirement


@pytest.mark.slow
def test_doctor_passes_on_this_host_and_detects_faulty_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PARETOTTA_DATA", "~/benchmarks")
    output = run_cli("doctor", "--device", "cpu")
    torch_version = torch.__version__.partition("+")[0]
    assert all(text in output for text in (f"torch {torch_version}", "~/benchmarks", "tent+pareto", "No problem"))
    assert f"{Path.home()}/" not in output

    (tmp_path / "sitecustomize.py").write_text(FAULTY_GELU_SOURCE)
    output = run_cli("doctor", "--device", "cpu", env=os.environ | {"PYTHONPATH": str(tmp_path)}, exit_code=1)
    assert all(text in output for text in ("differs from float64", "Reinstall torch"))
