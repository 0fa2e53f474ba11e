"""The batched backward pass against one pass for each group."""

import pytest
from fast_path_runs import PooledCnn, UnbatchableIdentity, assert_runs_close, create_batches, get_fast_paths, run_method
from torch import nn

from paretotta.methods.gradients import general_path


@pytest.mark.parametrize(("transform", "is_batched"), [(lambda x: x, True), (UnbatchableIdentity.apply, False)])
def test_batched_backward_matches_sequential_passes(monkeypatch, transform, is_batched):
    model = PooledCnn(nn.BatchNorm2d(8), transform).double()
    sequential_run = run_method(model, "tent+paretosam", create_batches(), lr=0.01)
    monkeypatch.setattr(general_path, "is_launch_bound", lambda device: True)
    batched_run = run_method(model, "tent+paretosam", create_batches(), lr=0.01)
    assert_runs_close(batched_run, sequential_run, rtol=1e-8, atol=1e-10)
    assert get_fast_paths(batched_run.adapter).is_batched_backward_valid == is_batched
    assert batched_run.adapter.counts == sequential_run.adapter.counts
