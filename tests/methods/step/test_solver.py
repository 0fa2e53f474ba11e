"""The solvers of Eq. 7."""

import numpy as np
import pytest
import torch

from paretotta.methods import min_norm_weights
from paretotta.methods.step.solver import compute_duality_gap, solve_exact, solve_frank_wolfe


def create_gradients(seed):
    """Create gradients whose norms span six orders of magnitude. Some seeds give dependent or duplicate rows."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(2, 40))
    rows = rng.normal(size=(row_count, row_count // 2 + 1 if seed % 3 == 0 else 100)) + rng.uniform(0, 2) * rng.normal()
    rows *= 10 ** rng.uniform(-3, 3, (row_count, 1))
    if seed % 5 == 0:
        rows[0] = rows[-1]
    return rows


@pytest.mark.parametrize("seed", range(150))
def test_weights_satisfy_kkt_conditions(seed):
    rows = create_gradients(seed)
    weights = min_norm_weights(torch.from_numpy(rows @ rows.T)).numpy()
    direction = weights @ rows
    norms = np.linalg.norm(rows, axis=1)
    assert (weights >= 0).all()
    assert weights.sum() == pytest.approx(1)
    # g·d ≥ ‖d‖² holds for every g, with equality where its weight is positive. The slack is relative to ‖g‖.
    slack = (rows @ direction - direction @ direction) / (norms * norms.min())
    assert slack.min() > -1e-8
    assert np.abs(slack[weights > 0]).max() < 1e-8


@pytest.mark.parametrize("seed", range(20))
def test_direction_is_invariant_to_order_and_scale(seed):
    rows = create_gradients(seed)
    order = np.random.default_rng(seed).permutation(len(rows))
    direction = solve_exact(rows @ rows.T) @ rows
    scaled_rows = 1e-6 * rows[order]
    np.testing.assert_allclose(
        solve_exact(scaled_rows @ scaled_rows.T) @ rows[order],
        direction,
        atol=1e-7 * np.linalg.norm(rows, axis=1).min(),
    )


@pytest.mark.parametrize("scale", [1, 1e-6])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_shortest_gradient_dominates_at_any_scale(scale, dtype):
    rows = scale * torch.tensor([[1, 0], [0, 0.001]], dtype=dtype)
    weights = min_norm_weights(rows @ rows.T)
    assert weights.dtype == dtype
    assert weights.tolist() == pytest.approx([1e-6, 1], rel=1e-4)


@pytest.mark.parametrize("solver", ["exact", "frank-wolfe"])
@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_zero_gradients_give_simplex_weights(solver, row_count):
    weights = min_norm_weights(torch.zeros(row_count, row_count), solver)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(10))
def test_duality_gap_bounds_frank_wolfe_error(seed):
    rows = np.random.default_rng(seed).normal(size=(8, 50))
    gram = rows @ rows.T
    approximate = solve_frank_wolfe(gram)
    optimal = solve_exact(gram)
    excess = 1 - optimal @ gram @ optimal / (approximate @ gram @ approximate)
    assert 0 <= excess <= min(0.01, 2 * compute_duality_gap(gram, approximate))
    assert compute_duality_gap(gram, optimal) < 1e-10


def test_frank_wolfe_uses_published_end_point_weights():
    assert solve_frank_wolfe(np.array([[1.0, 2], [2, 5]])).tolist() == pytest.approx([0.999, 0.001])


@pytest.mark.parametrize("gram", [torch.ones(2, 3), torch.ones(0, 0), torch.full((2, 2), torch.nan)])
def test_invalid_gram_matrix_is_rejected(gram):
    with pytest.raises(ValueError, match="Gram matrix"):
        min_norm_weights(gram)
