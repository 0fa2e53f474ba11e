"""Solvers for Eq. 7: the weights of the minimum-norm point in the convex hull of the gradients."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls
from torch import Tensor

from paretotta.methods.errors import MethodError
from paretotta.methods.registry.names import resolve_name

FloatArray = NDArray[np.float64]
FRANK_WOLFE_MAX_ITERATIONS = 250
FRANK_WOLFE_TOLERANCE = 1e-5
_get_triu_indices = lru_cache(np.triu_indices)


def solve_exact(gram: FloatArray) -> FloatArray:
    """Solve Eq. 7 as a non-negative least-squares problem.

    With AᵀA = `gram`, minimize ‖Au‖² + (1ᵀu − 1)² over u ≥ 0. The weights are u / Σu.

    Args:
        gram: A finite Gram matrix of shape (n, n).

    Returns:
        Simplex weights of shape (n,).
    """
    norms = np.sqrt(np.maximum(gram.diagonal(), 0))
    if not norms.all():
        return np.asarray((norms == 0) / (norms == 0).sum())
    # Substituting v = u·norms/min(norms) gives an equivalent problem whose columns have equal norms.
    scales = norms.min() / norms
    # NumPy's eigh would wake a second thread pool, which then busy-waits on the cores that the next pass needs.
    eigenvalues, eigenvectors = map(Tensor.numpy, torch.linalg.eigh(torch.from_numpy(gram / norms / norms[:, None])))
    system = np.vstack([np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T, scales])
    target = np.zeros(len(system))
    target[-1] = 1
    weights = scales * nnls(system, target, maxiter=30 * len(gram))[0]
    return np.asarray(weights / weights.sum())


def _solve_line_search(uu: FloatArray, uv: FloatArray, vv: FloatArray) -> FloatArray:
    """Return the weight on u of the minimum-norm point between u and v, from their dot products.

    The weights at the end points are Sener and Koltun's.
    """
    return np.where(uv >= uu, 0.999, np.where(uv >= vv, 0.001, (vv - uv) / (uu + vv - 2 * uv)))


def _solve_best_pair(gram: FloatArray) -> FloatArray:
    """Return the weights of the minimum-norm point on any segment between two gradients."""
    first, second = _get_triu_indices(len(gram), 1)
    uu = gram[first, first]
    uv = gram[first, second]
    vv = gram[second, second]
    first_weights = _solve_line_search(uu, uv, vv)
    squared_norms = np.where(uv >= uu, uu, np.where(uv >= vv, vv, vv + first_weights * (uv - vv)))
    best_pair = np.argmin(squared_norms)
    weights = np.zeros(len(gram))
    weights[first[best_pair]] = first_weights[best_pair]
    weights[second[best_pair]] = 1 - first_weights[best_pair]
    return weights


@np.errstate(divide="ignore", invalid="ignore")
def solve_frank_wolfe(gram: FloatArray) -> FloatArray:
    """Approximate Eq. 7 by Frank-Wolfe, with the initialization and stopping rule of Sener and Koltun (2018).

    Args:
        gram: A finite Gram matrix of shape (n, n).

    Returns:
        Simplex weights of shape (n,). The iteration may stop before the optimum.
    """
    if len(gram) == 1:
        return np.ones(1)
    weights = _solve_best_pair(gram)
    if len(gram) == 2:
        return weights
    for _ in range(FRANK_WOLFE_MAX_ITERATIONS):
        products = gram @ weights
        vertex = products.argmin()
        current_weight = _solve_line_search(weights @ products, products[vertex], gram[vertex, vertex])
        next_weights = current_weight * weights
        next_weights[vertex] += 1 - current_weight
        if np.abs(next_weights - weights).sum() < FRANK_WOLFE_TOLERANCE:
            break
        weights = next_weights
    return weights


SOLVERS = {"exact": solve_exact, "frank-wolfe": solve_frank_wolfe}


def compute_duality_gap(gram: FloatArray, weights: FloatArray) -> float:
    """Compute the relative duality gap (‖d‖² − min g·d) / ‖d‖² of the direction d that `weights` define.

    Args:
        gram: The Gram matrix of the gradients g, of shape (n, n).
        weights: Simplex weights of shape (n,).

    Returns:
        0 at the optimum, and a value above 1 if d conflicts with a gradient.
    """
    products = gram @ weights
    squared_norm = weights @ products
    return float(max(0, 1 - products.min() / squared_norm)) if squared_norm > 0 else 0.0


def min_norm_weights(gram: Tensor, solver: str = "exact") -> Tensor:
    """Compute the simplex weights w that minimize wᵀGw for a Gram matrix G (Eq. 7).

    The computation runs in float64 on the CPU.

    Args:
        gram: The dot products of n gradients, of shape (n, n).
        solver: "exact" for non-negative least squares, or "frank-wolfe" for the iterative algorithm of Sener and
            Koltun (2018), which may stop before the optimum.

    Returns:
        Non-negative weights of shape (n,) that sum to 1. They have the device and dtype of `gram`, or float64 if `gram`
        has an integer dtype.

    Raises:
        MethodError: If `gram` is empty, not square or not finite, or if `solver` is unknown.

    Examples:
        >>> min_norm_weights(torch.tensor([[1.0, 0.0], [0.0, 3.0]]))
        tensor([0.7500, 0.2500])
    """
    if gram.ndim != 2 or gram.shape[0] != gram.shape[1] or not len(gram):
        raise MethodError(f"gram must be a Gram matrix of shape (n, n) with n ≥ 1, got shape {tuple(gram.shape)}.")
    matrix = gram.detach().cpu().double().numpy()
    if not np.isfinite(matrix).all():
        raise MethodError("gram must be a finite Gram matrix, but it contains NaN or infinite values.")
    weights = SOLVERS[resolve_name(solver, SOLVERS, "solver")](matrix)
    return torch.from_numpy(weights).to(gram.device, gram.dtype if gram.is_floating_point() else torch.float64)
