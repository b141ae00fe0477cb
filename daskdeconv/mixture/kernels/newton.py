"""The solver of all four models: Newton's method on a working set of types, ended by an optimality test."""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import inline, routine
from daskdeconv.mixture.kernels.models import LEAST_SQUARES, NEGATIVE_BINOMIAL, Objective, differentiate
from daskdeconv.mixture.kernels.quadratic import Quadratic, descend, empty_quadratic, invert
from daskdeconv.mixture.kernels.simd import LANES
from daskdeconv.mixture.kernels.spot import Spot, information, mix, project

# In single and in double precision. The ridge keeps the Hessian invertible if types are identical or
# outnumber the genes. The limit is a safeguard: fits take under 20 steps.
_RIDGES, _MOST_ITERATIONS = (1e-6, 1e-9), (60, 300)
_MOST_ENTRANTS = 8  # to the working set in one step, whose cost is cubic in its size


class Solver(NamedTuple):
    """Working memory. Only the first few of `allowed` may take a share; `gradient` follows that list."""

    allowed: np.ndarray
    gradient: np.ndarray
    places: np.ndarray  # of the working set's types in `allowed`
    change: np.ndarray  # of their shares
    quadratic: Quadratic


def empty_solver(n_types: int, precision: type = np.float64) -> Solver:
    allowed = np.arange(n_types, dtype=np.uint32)
    gradient: np.ndarray = np.zeros(n_types + LANES, precision)
    return Solver(allowed, gradient, allowed.copy(), np.zeros(n_types), empty_quadratic(n_types))


@inline
def _narrow(solver: Solver, n_watched: int, x: np.ndarray, bar: float) -> int:
    """Put first in `allowed` the types that have a share or a gradient over `bar`. Returns their number."""
    allowed, gradient, n_left = solver.allowed, solver.gradient, 0
    for i in range(n_watched):
        k, own, place = allowed[i], gradient[i], np.uint32(n_left)
        allowed[i], gradient[i] = allowed[place], gradient[place]
        allowed[place], gradient[place] = k, own
        n_left += (x[k] > 0) | (own > bar)
    return n_left


@inline
def _choose_working_set(solver: Solver, n_allowed: int, x: np.ndarray, level: float, worst: float) -> int:
    """The types with a share, and those without one that would gain most from it."""
    quadratic, least_gain = solver.quadratic, 0.3 * worst
    while True:
        size = n_held = 0
        for i in range(n_allowed):
            held = x[solver.allowed[i]] > 0
            solver.places[np.uint32(size)] = i
            size += held | (solver.gradient[i] - level > least_gain)
            n_held += held
        if size - n_held <= _MOST_ENTRANTS or least_gain >= 0.99 * worst:
            break
        least_gain += 0.3 * (worst - least_gain)
    for i in range(size):
        k, gain = solver.allowed[solver.places[i]], solver.gradient[solver.places[i]] - level
        quadratic.types[i], quadratic.gradient[i], quadratic.point[i] = k, gain, x[k]
    return size


@inline
def _invert_hessian(spot: Spot, n: int, quadratic: Quadratic, size: int, ridge: float) -> bool:
    information(spot, n, quadratic.types, size, quadratic.matrix)
    # Along the current point the curvature is never zero, so it sets a floor for types without any.
    along = amount = 0.0
    for i in range(size):
        along += quadratic.matrix[i, i] * quadratic.point[i] ** 2
        amount += quadratic.point[i]
    for i in range(size):
        quadratic.matrix[i, i] += ridge * (quadratic.matrix[i, i] + 100 * along / amount**2)
    return invert(quadratic.matrix, size, quadratic.column)


@inline
def _move_to(objective: Objective, spot: Spot, n: int, solver: Solver, n_allowed: int, x: np.ndarray) -> None:
    mix(spot, n, x, spot.mean)
    differentiate(objective, spot, n, False)
    project(spot.design, n, spot.slope, solver.allowed, n_allowed, solver.gradient)


@inline
def _slope_along_change(solver: Solver, size: int, level: float) -> float:
    slope = 0.0
    for i in range(size):
        slope += solver.change[i] * (solver.gradient[solver.places[i]] - level)
    return slope


@inline
def _step(
    objective: Objective,
    spot: Spot,
    n: int,
    solver: Solver,
    n_watched: int,
    x: np.ndarray,
    size: int,
    level: float,
    slack: float,
) -> None:
    """Move x to the target, or less far if that overshoots. Slopes decide, as they need no logarithms."""
    types, change = solver.quadratic.types, solver.change
    for i in range(size):
        change[i] = max(solver.quadratic.target[i], 0.0) - x[types[i]]
    least_slope = -0.5 * abs(_slope_along_change(solver, size, level)) - slack
    taken, length = 0.0, 1.0
    while True:
        for i in range(size):
            x[types[i]] = max(x[types[i]] + (length - taken) * change[i], 0.0)
        _move_to(objective, spot, n, solver, n_watched, x)
        if _slope_along_change(solver, size, level) >= least_slope or length < 1e-6:
            return
        taken, length = length, 0.7 * length


@routine
def maximise(
    objective: Objective, spot: Spot, n: int, solver: Solver, n_allowed: int, x: np.ndarray
) -> tuple[int, float]:
    """Improve x in place. Returns the number of Newton steps, and the optimality gap that is left.

    On the simplex, the gap max_k g_k - x'g bounds the distance to the maximum of a concave objective.
    The negative binomial has x >= 0 only, and its gap measures the Karush-Kuhn-Tucker conditions.
    """
    on_simplex, double = objective.model != NEGATIVE_BINOMIAL, int(spot.mean.itemsize == 8)
    quadratic, gradient = solver.quadratic, solver.gradient
    iteration, n_watched = 0, n_allowed
    _move_to(objective, spot, n, solver, n_watched, x)
    while True:
        highest, average, amount = -np.inf, 0.0, 0.0
        for i in range(n_watched):
            highest = max(highest, gradient[i])
            average += x[solver.allowed[i]] * gradient[i]
            amount += x[solver.allowed[i]]
        level = average / amount if on_simplex else 0.0
        scale = level if on_simplex and objective.model != LEAST_SQUARES else 1.0
        gap = max(highest - level, abs(average / amount - level)) / scale
        if not gap > objective.tolerance or iteration == _MOST_ITERATIONS[double]:
            if n_watched == n_allowed:
                return iteration, gap
            others = solver.allowed[n_watched:n_allowed]
            project(spot.design, n, spot.slope, others, len(others), gradient[n_watched:])
            n_watched = n_allowed
            continue

        if n_watched > LANES:  # types that are far from gaining are looked at again only at the end
            n_watched = _narrow(solver, n_watched, x, level - gap * scale)
        size = _choose_working_set(solver, n_watched, x, level, gap * scale)
        concave = False
        while not _invert_hessian(spot, n, quadratic, size, _RIDGES[double]):
            if concave:
                return iteration, gap
            concave = True
            differentiate(objective, spot, n, concave)
        descend(quadratic, size, on_simplex)
        _step(objective, spot, n, solver, n_watched, x, size, level, 1e-14 * scale * amount)
        iteration += 1
