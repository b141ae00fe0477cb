"""The best explanation of a spot by a few types, and how far it leads the others."""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import fast_log, in_both_precisions, routine
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.models import MULTINOMIAL, Objective, Problem, differentiate
from daskdeconv.mixture.kernels.newton import Solver, maximise
from daskdeconv.mixture.kernels.spot import Spot, gather, mix

# A set's last three places are open to five candidates. Its other places go to the largest types.
_OPEN_PLACES, _CONTENDERS = 3, 5
MOST_TYPES = 20


class Search(NamedTuple):
    """Working memory, over types."""

    candidates: np.ndarray
    start: np.ndarray
    trial: np.ndarray
    labels: np.ndarray  # of the sets that were tried: a bit for each place among the candidates
    scores: np.ndarray
    fits: np.ndarray


def empty_search(n_types: int) -> Search:
    n_sets = min(n_types, MOST_TYPES) * 10  # there are at most ten sets of a size
    tried = np.zeros(n_sets, np.int64), np.zeros(n_sets), np.zeros((n_sets, n_types))
    return Search(np.zeros(n_types, np.int64), np.zeros(n_types), np.zeros(n_types), *tried)


@routine
def _move_to(spot: Spot, n: int, x: np.ndarray) -> None:
    mix(spot, n, x, spot.mean)
    differentiate(Objective(MULTINOMIAL, 0.0, 0.0), spot, n, False)


@routine
def _toward(spot: Spot, n: int, k: int) -> tuple[float, float]:
    """The log-likelihood's slope and curvature on the way from the current fit to type k alone."""
    slope = curvature = 0.0
    for gene in range(n):
        change = spot.design[k, gene] - spot.mean[gene]
        slope += spot.slope[gene] * change
        curvature += spot.curvature[gene] * change * change
    return slope, curvature


@routine
def _rank_candidates(spot: Spot, n: int, x: np.ndarray, search: Search) -> int:
    """Order the types by their share of the unrestricted fit x, and absent ones by how nearly they had one.

    Returns the number that have a share.
    """
    _move_to(spot, n, x)
    merit, n_present = search.trial, 0
    for k in range(len(x)):
        n_present += x[k] > 0
        merit[k] = x[k] if x[k] > 0 else min(_toward(spot, n, k)[0], 0.0)
        search.start[k] = max(x[k], 0.05)
        place = k
        while place and merit[search.candidates[place - 1]] < merit[k]:
            search.candidates[place] = search.candidates[place - 1]
            place -= 1
        search.candidates[place] = k
    return n_present


@routine
def _odds_of_a_trace(spot: Spot, n: int, x: np.ndarray, size: int, noise: float) -> float:
    """The odds that the fit x lacks a type whose share is too small to show, and so was never tried."""
    _move_to(spot, n, x)
    odds = 0.0
    for k in range(len(x)):
        if x[k] == 0:
            slope, curvature = _toward(spot, n, k)
            if slope <= 0:
                odds += size / (size - slope / noise + np.sqrt(2 * curvature / noise / np.pi))
    return odds * (size + 1) / max(len(x) - size, 1)


@routine
def _log_evidence(spot: Spot, n: int, solver: Solver, size: int, noise: float, search: Search) -> float:
    """Fit the allowed types into `trial`. Returns their marginal likelihood by Laplace's approximation, with
    the likelihood tempered by `noise`, or -inf if the fit has no use for one of them.
    """
    x, amount = search.trial, 0.0
    for i in range(size):
        amount += search.start[solver.allowed[i]]
    for k in range(len(x)):
        x[k] = 0
    for i in range(size):
        x[solver.allowed[i]] = search.start[solver.allowed[i]] / amount
    maximise(Objective(MULTINOMIAL, 0.0, 1e-3), spot, n, solver, size, x)

    value = 0.0
    for gene in range(n):
        value += spot.counts[gene] * fast_log(spot.mean[gene]) / noise
    for i in range(size):
        k = solver.allowed[i]
        if x[k] == 0:
            return -np.inf
        if i:
            # Each further type pays for the part of the range 0 to 1 that the counts rule out for its share.
            information = _toward(spot, n, k)[1]
            value -= 0.5 * fast_log(1 + information / (2 * np.pi * noise * (i * max(1 - x[k], 1e-3)) ** 2))
    return value


@routine
def _label(search: Search, spill_limit: float, n_places: int) -> int:
    """The candidates whose share in the trial is too large, beside the largest, to be spill-over."""
    x, largest, label = search.trial, 0.0, 0
    for k in range(len(x)):
        largest = max(largest, x[k])
    for place in range(n_places):
        share = x[search.candidates[place]]
        label |= (share > spill_limit * (share + largest)) << place
    return label


@routine
def _try_sets(
    spot: Spot, n: int, solver: Solver, search: Search, most: int, spill_limit: float, noise: float
) -> int:
    """Fit, score and label the promising sets of up to `most` types. Returns their number."""
    n_types, n_tried, log_prior, most_held = len(search.trial), 0, 0.0, 0.0
    for size in range(1, most + 1):
        log_prior += fast_log(size / (n_types - size + 1))  # every number of types is as likely as another
        most_held += search.start[search.candidates[size - 1]]
        settled = max(size - _OPEN_PLACES, 0)
        n_places = min(settled + _CONTENDERS, n_types)
        for subset in range(1, 1 << (n_places - settled)):
            members, held = 0, 0.0
            for place in range(n_places):
                if place < settled or subset >> (place - settled) & 1:
                    solver.allowed[members] = search.candidates[place]
                    members, held = members + 1, held + search.start[search.candidates[place]]
            if members != size or held < 0.3 * most_held:  # a set of minor types cannot compete
                continue
            score = log_prior + _log_evidence(spot, n, solver, size, noise, search)
            if score > -np.inf:
                search.scores[n_tried], search.labels[n_tried] = score, _label(search, spill_limit, n_places)
                for k in range(n_types):
                    search.fits[n_tried, k] = search.trial[k]
                n_tried += 1
    return n_tried


@routine
def _choose_types(
    spot: Spot,
    n: int,
    solver: Solver,
    search: Search,
    most: int,
    spill_limit: float,
    noise: float,
    x: np.ndarray,
) -> float:
    """Replace the unrestricted fit x by the best set with the likeliest label, and return its chance."""
    n_tried = _try_sets(
        spot, n, solver, search, min(most, _rank_candidates(spot, n, x, search)), spill_limit, noise
    )
    scores, highest, evidence = search.scores, -np.inf, 0.0
    for i in range(n_tried):
        highest = max(highest, scores[i])
    for i in range(n_tried):
        scores[i] = np.exp(scores[i] - highest)
        evidence += scores[i]
    best, best_support = 0, 0.0
    for i in range(n_tried):
        support = 0.0
        for j in range(n_tried):
            support += scores[j] * (search.labels[j] == search.labels[i])
        if support > best_support or (support == best_support and scores[i] > scores[best]):
            best, best_support = i, support
    size = 0
    for k in range(len(x)):
        x[k] = search.fits[best, k]
        size += x[k] > 0
    if size < most and spill_limit == 0:
        evidence += scores[best] * _odds_of_a_trace(spot, n, x, size, noise)
    return best_support / evidence


def _choose_rows(
    rows: Rows,
    chosen: np.ndarray,
    problem: Problem,
    spot: Spot,
    solver: Solver,
    search: Search,
    most: int,
    spill_limit: float,
    noise: np.ndarray,
    shares: np.ndarray,
    confidence: np.ndarray,
) -> None:
    indptr, indices, data = rows
    for row in chosen:
        entries = slice(indptr[row], indptr[row + 1])
        n = gather(spot, indices[entries], data[entries], problem.profiles, problem.weights)
        confidence[row] = _choose_types(spot, n, solver, search, most, spill_limit, noise[row], shares[row])


CHOOSE_ROWS = in_both_precisions(_choose_rows)
