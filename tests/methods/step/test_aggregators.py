"""The directions from TorchJD, against TorchJD's aggregators."""

import numpy as np
import pytest
import torch
from trace_networks import BATCHES, create_network, run_batches

from paretotta.methods import GroupGradients, adapt
from paretotta.methods.registry.updates import AGGREGATORS, get_missing_package_message
from paretotta.methods.step.directions import DIRECTION_FUNCTIONS

pytestmark = pytest.mark.skipif(any(map(get_missing_package_message, AGGREGATORS)), reason="needs the torchjd extra")


def compute_direction(name, rows, seed=0):
    groups = GroupGradients(rows=rows, sizes=np.ones(len(rows), int), solver="exact", rng=np.random.default_rng(seed))
    return DIRECTION_FUNCTIONS[name](groups)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", AGGREGATORS)
def test_aggregator_matches_torchjd_at_any_scale(name, seed):
    from torchjd import aggregation

    rows = torch.randn(6, 9, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    torchjd_aggregator = {
        "upgrad": aggregation.UPGrad(),
        "pcgrad": lambda matrix: aggregation.PCGrad()(matrix) / len(matrix),
        "cagrad": aggregation.CAGrad(0.5),
        "imtlg": aggregation.IMTLG(),
    }[name]
    with torch.random.fork_rng():
        torch.manual_seed(np.random.default_rng(0).integers(2**63))
        expected = torchjd_aggregator(rows)
    for scale in (1, 1e-9):
        torch.testing.assert_close(compute_direction(name, scale * rows) / scale, expected, atol=1e-4, rtol=1e-4)
    control = compute_direction(f"matched-{name}", rows)
    torch.testing.assert_close(control, expected.norm() * rows.mean(0) / rows.mean(0).norm(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["upgrad", "pcgrad"])
def test_aggregator_equals_mean_without_conflict(name):
    rows = torch.rand(5, 7, dtype=torch.float64)
    torch.testing.assert_close(compute_direction(name, rows), rows.mean(0))


@pytest.mark.parametrize("name", AGGREGATORS)
def test_aggregator_perturbation_is_deterministic_on_one_pass_path(name):
    first, second = (adapt(create_network("gn"), f"tent+{name}", perturb=name, lr=0.01) for _ in range(2))
    assert torch.equal(run_batches(first, BATCHES[:3]), run_batches(second, BATCHES[:3]))
    assert first.provenance["gradient_path"] == "one-pass"
    assert first.weights.theta.ne(first.weights.source).any()
