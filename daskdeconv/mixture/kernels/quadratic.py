"""Newton's quadratic subproblem under bounds, solved by conditioning.

The inverse Hessian is treated as a covariance. Each constraint that comes into force is then one rank-one
update, as when conditioning a Gaussian, and nothing is factorised twice. Rows are padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import routine
from daskdeconv.mixture.kernels.simd import LANES, aligned_zeros, load, padded, store, zero_like


class Quadratic(NamedTuple):
    """Arrays over the types in play, of which `types` lists the numbers."""

    types: np.ndarray
    matrix: np.ndarray  # minus the Hessian, and then its inverse
    gradient: np.ndarray
    point: np.ndarray
    target: np.ndarray
    column: np.ndarray


def empty_quadratic(n_types: int) -> Quadratic:
    width = padded(n_types)
    return Quadratic(np.zeros(n_types, np.uint32), aligned_zeros((width, width)), *aligned_zeros((4, width)))


@routine
def invert(matrix: np.ndarray, n: int, column: np.ndarray) -> bool:
    """Gauss-Jordan elimination in place. False if the matrix is not positive definite."""
    for i in range(n):
        for j in range(n, -(-n // LANES) * LANES):
            matrix[i, j] = 0
    for pivot in range(n):
        if not 0 < matrix[pivot, pivot] < np.inf:
            return False
        inverse = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1
        for j in range(0, n, LANES):
            store(column, j, inverse * load(matrix, (pivot, j)))
        for i in range(n):
            factor = matrix[i, pivot]
            for j in range(0, n, LANES):
                store(matrix, (i, j), load(matrix, (i, j)) - factor * load(column, j))
            matrix[i, pivot] = -factor * inverse
        for j in range(0, n, LANES):
            store(matrix, (pivot, j), load(column, j))
    return True


@routine
def combine_rows(matrix: np.ndarray, n: int, factors: np.ndarray, out: np.ndarray) -> None:
    """out = factors' matrix."""
    for j in range(0, n, LANES):
        values = zero_like(matrix)
        for i in range(n):
            values += factors[i] * load(matrix, (i, j))
        store(out, j, values)


@routine
def _condition(problem: Quadratic, n: int, variance: float, excess: float) -> None:
    """Remove `excess` from a linear function of the target, whose covariances are in `column`."""
    inverse = 1 / variance
    for j in range(0, n, LANES):
        scaled = inverse * load(problem.column, j)
        store(problem.target, j, load(problem.target, j) - excess * scaled)
        for i in range(n):
            store(problem.matrix, (i, j), load(problem.matrix, (i, j)) - problem.column[i] * scaled)


@routine
def descend(problem: Quadratic, n: int, on_simplex: bool) -> None:
    """From `point`, with the matrix inverted, find a non-negative `target` that improves the quadratic.

    It heads for the unconstrained optimum and pins each type that reaches zero on the way.
    """
    matrix, point, target, column = problem.matrix, problem.point, problem.target, problem.column
    combine_rows(matrix, n, problem.gradient, target)
    if on_simplex:
        for i in range(n):
            problem.gradient[i] = 1
        combine_rows(matrix, n, problem.gradient, column)
        variance = excess = 0.0
        for i in range(n):
            variance += column[i]
            excess += target[i]
        _condition(problem, n, variance, excess)
    for i in range(n):
        target[i] += point[i]
    for _ in range(n):
        blocking, reach = -1, 1.0
        for i in range(n):
            if target[i] < 0 and point[i] < reach * (point[i] - target[i]):
                blocking, reach = i, point[i] / (point[i] - target[i])
        if blocking < 0:
            break
        for i in range(n):
            point[i] = max(point[i] + reach * (target[i] - point[i]), 0.0)
            column[i] = matrix[blocking, i]
        if column[blocking] > 0:
            _condition(problem, n, column[blocking], target[blocking])
        # Exact zeros, so that rounding cannot free the type again.
        point[blocking] = target[blocking] = 0
        for i in range(n):
            matrix[i, blocking] = matrix[blocking, i] = 0
