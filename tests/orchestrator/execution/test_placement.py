"""The order, the device and the GPU share of trials."""

import pytest
import torch
from input_files import write_study

from paretotta.orchestrator.execution.backend import Capacity, NodeResources
from paretotta.orchestrator.execution.executor import sort_for_execution
from paretotta.orchestrator.execution.placement import get_default_gpu_share
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.preparation.hardware_selection import select_hardware
from paretotta.orchestrator.preparation.preparer import TrialPreparer
from paretotta.orchestrator.study.schema import Study


def prepare_trials(directory, **keys):
    return list(map(TrialPreparer().prepare, plan_study(write_study(directory, **keys), {}).trials))


def test_trials_are_sorted_by_model_then_source_then_cost(tmp_path):
    methods = ["source", "tent+paretosam", "tent"]
    trials = prepare_trials(tmp_path, method=methods, model=["model.py:group", "model.py:batch"])
    ordered = sort_for_execution(trials[::-1])
    assert [trial.method.name for trial in ordered] == ["source", "tent+paretosam", "tent"] * 2
    assert len({trial.inputs.model_key for trial in ordered[:3]}) == 1


def test_small_trials_share_a_gpu(tmp_path):
    trials = prepare_trials(tmp_path, method=["tent", "memo"], batch_size=[64, 5000])
    assert list(map(get_default_gpu_share, trials)) == [0.25, 1, 1, 1]


def test_request_must_fit_on_one_node():
    nodes = [NodeResources(cpu_count=8, gpu_count=0), NodeResources(cpu_count=0, gpu_count=1)]
    assert not Capacity(nodes=nodes, can_autoscale=False).can_fit(cpu_count=1, gpu_share=1)


@pytest.mark.parametrize(
    ("keys", "has_gpu", "expected_device"),
    [
        ({}, True, "cuda"),
        ({}, False, "cpu"),
        ({"gpus_per_trial": 0}, True, "cpu"),
        ({"gpus_per_trial": 0.5}, False, "cuda"),
        ({"device": "cpu"}, True, "cpu"),
    ],
)
def test_device_follows_study_and_available_gpu(monkeypatch, keys, has_gpu, expected_device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.cuda, "get_arch_list", list)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert select_hardware(Study(**keys), is_cluster=False).device == expected_device
    assert select_hardware(Study(), is_cluster=True).device == "cuda"
