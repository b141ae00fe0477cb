"""The likelihood and the residuals of a spot that has just been fitted, while its genes are at hand."""

import math

import numpy as np

from daskdeconv.jit import fast_log, inline, routine
from daskdeconv.mixture.kernels.models import DIRICHLET_MULTINOMIAL, NEGATIVE_BINOMIAL, Problem
from daskdeconv.mixture.kernels.special import log1p, log_rising
from daskdeconv.mixture.kernels.spot import LEAST_MEAN, Spot

_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(256)])


@inline
def _log_factorials(counts: np.ndarray, n: int, others: np.ndarray) -> float:
    """Most counts are 1, and most of the others are in a table."""
    n_others, value = 0, 0.0
    for gene in range(n):
        count = counts[gene]
        others[np.uint32(n_others)] = count
        n_others += count != 1
    for place in range(n_others):
        count = others[place]
        whole = np.uint8(min(count, 255.0))
        value += _LOG_FACTORIALS[whole] if whole == count else math.lgamma(np.float64(count) + 1)
    return value


@inline
def _negative_binomial(problem: Problem, spot: Spot, n: int, dense: Spot, exposure: float) -> float:
    value = 0.0
    for gene in range(len(dense.mean)):  # as if there were no counts
        alpha = np.float64(dense.dispersion[gene]) + 1e-30
        value -= log1p(alpha * dense.mean[gene]) / alpha
    for gene in range(n):
        spot.dispersion[gene] = dense.dispersion[problem.position[spot.genes[gene]]]
    for gene in range(n):
        size, mean = 1 / np.float64(spot.dispersion[gene]), exposure * spot.mean[gene]
        count = np.float64(spot.unweighted[gene])
        value += log_rising(size, count) + count * fast_log(mean / (size + mean))
    return value


@routine
def assess(problem: Problem, spot: Spot, n: int, dense: Spot, x: np.ndarray) -> tuple[float, float]:
    """The unweighted log-likelihood and Pearson's chi-squared, from means that are those of x."""
    objective, counts, shares = problem.objective, spot.unweighted, spot.mean
    while n and spot.counts[n - 1] == 0:
        n -= 1
    exposure = whole = 0.0
    for k in range(len(x)):
        exposure += x[k]
        whole += x[k] * problem.unweighted_sums[k]
    impossible, depth, chi_squared, value = 0, 0.0, 0.0, 0.0
    for gene in range(n):
        impossible += shares[gene] < 2 * LEAST_MEAN
        shares[gene] *= counts[gene] / spot.counts[gene] * shares.dtype.type(1 / whole)
    if impossible:
        return -np.inf, np.nan
    for gene in range(n):
        depth += counts[gene]
        chi_squared += np.float64(counts[gene]) * (counts[gene] / shares[gene])

    if objective.model == NEGATIVE_BINOMIAL:
        value = _negative_binomial(problem, spot, n, dense, exposure)
    elif objective.model == DIRICHLET_MULTINOMIAL:
        for gene in range(n):
            value += log_rising(objective.concentration * shares[gene], np.float64(counts[gene]))
        value += math.lgamma(depth + 1) - log_rising(objective.concentration, depth)
    else:
        for gene in range(n):
            value += counts[gene] * fast_log(np.float64(shares[gene]))
        value += math.lgamma(depth + 1)
    return value - _log_factorials(counts, n, spot.scratch), chi_squared / depth - depth
