"""Tests of GPU detection, with a fake nvidia-smi and a patched `torch.cuda`."""

import os
import warnings

import pytest
import torch
from cli_process import run_cli
from input_files import write_study

from paretotta.orchestrator.errors import HostSetupError
from paretotta.orchestrator.preparation.hardware_selection import select_hardware
from paretotta.orchestrator.study.schema import Study


@pytest.fixture
def fake_nvidia_smi(tmp_path, monkeypatch):
    """Put an nvidia-smi on the PATH that reports one GPU with an old driver."""
    executable_path = tmp_path / "bin/nvidia-smi"
    executable_path.parent.mkdir()
    executable_path.write_text("#!/bin/sh\necho 'Tesla T4, 470.57'")
    executable_path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{executable_path.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="requires a torch that cannot use a GPU")
def test_unusable_gpu_fails_run_before_any_output(tmp_path, fake_nvidia_smi):
    output = run_cli("run", write_study(tmp_path), "--out", tmp_path / "out", exit_code=1)
    assert all(text in output for text in ("Tesla T4, driver 470.57", "cannot use", "pip install", "device: cpu"))
    assert not (tmp_path / "out").exists()
    assert "PROBLEM" in run_cli("doctor", exit_code=1)


def test_unusable_gpu_error_names_cause_unless_cpu_is_selected(fake_nvidia_smi, monkeypatch):
    def warn_about_old_driver():
        warnings.warn(
            "CUDA initialization: The NVIDIA driver on your system is too old (found 11040). See", stacklevel=1
        )
        return False

    monkeypatch.setattr(torch.cuda, "is_available", warn_about_old_driver)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(HostSetupError, match=r"driver on your system is too old \(found 11040\)"):
        select_hardware(Study(), is_cluster=False)
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(HostSetupError, match="for CPUs only"):
        select_hardware(Study(device="cuda"), is_cluster=False)
    assert select_hardware(Study(device="cpu"), is_cluster=False).device == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert select_hardware(Study(), is_cluster=False).device == "cpu"


@pytest.mark.parametrize(
    ("capability", "architectures", "expected_remedy"),
    [
        ((7, 0), ["sm_75", "sm_80", "sm_120", "compute_120"], "cu126"),
        ((12, 0), ["sm_70", "sm_90"], "--upgrade"),
        ((8, 9), ["sm_75", "sm_86", "sm_90a"], None),
        ((12, 0), ["sm_90", "compute_90"], None),
        ((9, 4), ["gfx942"], None),
    ],
)
def test_gpu_without_kernels_is_rejected(monkeypatch, capability, architectures, expected_remedy):
    return_values = {
        "is_available": True,
        "get_arch_list": architectures,
        "device_count": 1,
        "get_device_capability": capability,
        "get_device_name": "card",
    }
    for name, value in return_values.items():
        monkeypatch.setattr(torch.cuda, name, lambda *arguments, value=value: value)
    if expected_remedy is None:
        assert select_hardware(Study(), is_cluster=False).device == "cuda"
    else:
        with pytest.raises(HostSetupError, match=rf"(?s)no kernels for the card.*{expected_remedy}"):
            select_hardware(Study(), is_cluster=False)
