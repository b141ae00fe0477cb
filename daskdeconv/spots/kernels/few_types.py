"""The best explanation of a spot by a few types, and how far it leads the others."""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import fast_log, kernel, routine
from daskdeconv.spots.kernels.fit import Rows
from daskdeconv.spots.kernels.models import MULTINOMIAL, Objective, Problem
from daskdeconv.spots.kernels.newton import Solver, maximise
from daskdeconv.spots.kernels.spot import Spot, gather

_SPARE_CANDIDATES = 2


class Search(NamedTuple):
    """Working memory, over types."""

    candidates: np.ndarray
    trial: np.ndarray
    leader: np.ndarray  # the best fit with one type fewer than those being tried
    challenger: np.ndarray  # the best with as many


def empty_search(n_types: int) -> Search:
    return Search(np.zeros(n_types, np.int64), *np.zeros((3, n_types)))


@routine
def _list_candidates(x: np.ndarray, most: int, search: Search) -> int:
    """The types with the largest shares of the unrestricted fit."""
    for k in range(len(x)):
        search.trial[k] = x[k]
    for found in range(most):
        largest = 0
        for k in range(len(x)):
            largest = k if search.trial[k] > search.trial[largest] else largest
        if search.trial[largest] <= 0:
            return found
        search.candidates[found], search.trial[largest] = largest, 0
    return most


@routine
def _fit_subset(spot: Spot, n: int, solver: Solver, x: np.ndarray) -> float:
    """Refit the types that have a share of x. Returns the log-likelihood, or -inf if one is not needed."""
    size, amount = 0, 0.0
    for k in range(len(x)):
        if x[k] > 0:
            solver.allowed[size] = k
            size, amount = size + 1, amount + x[k]
    for k in range(len(x)):
        x[k] /= amount
    maximise(Objective(MULTINOMIAL, 0.0, 1e-4), spot, n, solver, size, x)
    for i in range(size):
        if x[solver.allowed[i]] == 0:
            return -np.inf
    value = 0.0
    for gene in range(n):
        value += spot.counts[gene] * fast_log(spot.mean[gene])
    return value


@routine
def _choose_types(
    spot: Spot, n: int, solver: Solver, search: Search, most: int, noise: float, x: np.ndarray
) -> float:
    """Replace the unrestricted multinomial fit x by the best one with at most `most` types.

    Every single candidate and every pair is tried; larger sets grow from the best smaller one. A set scores
    its log-likelihood over `noise`, less a price for each type. Returns the winner's posterior probability.
    """
    n_candidates = _list_candidates(x, min(most + _SPARE_CANDIDATES, len(x)), search)
    price = 0.5 * fast_log(2.0 * len(x))
    candidates, trial, leader, challenger = search
    best, evidence = -np.inf, 0.0
    for size in range(1, min(most, n_candidates) + 1):
        best_of_size = -np.inf
        for i in range(n_candidates):
            for j in range(i if size == 2 else 1):
                if size > 2 and leader[candidates[i]] > 0:
                    continue
                for k in range(len(x)):
                    trial[k] = leader[k] if size > 2 else 0.0
                if size == 2:
                    trial[candidates[j]] = 1
                trial[candidates[i]] = 1 / size
                score = _fit_subset(spot, n, solver, trial) / noise - price * size
                if score == -np.inf:
                    continue
                evidence = evidence * np.exp(min(best - score, 0.0)) + np.exp(min(score - best, 0.0))
                for k in range(len(x)):
                    challenger[k] = trial[k] if score > best_of_size else challenger[k]
                    x[k] = trial[k] if score > best else x[k]
                best_of_size, best = max(best_of_size, score), max(best, score)
        if best_of_size == -np.inf:
            break
        for k in range(len(x)):
            leader[k] = challenger[k]
    return 1 / evidence


@kernel
def choose_rows(
    rows: Rows,
    chosen: np.ndarray,
    problem: Problem,
    spot: Spot,
    solver: Solver,
    search: Search,
    most: int,
    noise: np.ndarray,
    shares: np.ndarray,
    confidence: np.ndarray,
) -> None:
    indptr, indices, data = rows
    for row in chosen:
        entries = slice(indptr[row], indptr[row + 1])
        n = gather(spot, indices[entries], data[entries], problem.profiles, problem.weights)
        confidence[row] = _choose_types(spot, n, solver, search, most, noise[row], shares[row])
