"""Residuals and likelihoods of fitted spots."""

import math
from typing import NamedTuple

import numpy as np

from daskdeconv.jit import fast_log, inline, kernel, routine
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.models import DIRICHLET_MULTINOMIAL, NEGATIVE_BINOMIAL, Objective
from daskdeconv.mixture.kernels.simd import LANES, store
from daskdeconv.mixture.kernels.special import log1p, log_rising
from daskdeconv.mixture.kernels.spot import LEAST_MEAN, Spot, mix, weigh
from daskdeconv.mixture.kernels.sums import held_vectors, mix_eight
from daskdeconv.mixture.kernels.tiles import next_eight

_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(256)])


class Expectation(NamedTuple):
    """(gene, type) shares, padded to whole vectors of types, and arrays over genes."""

    fitted: np.ndarray
    used: np.ndarray
    dispersion: np.ndarray


class Assessment(NamedTuple):
    """Two arrays over spots, then each gene's sum over spots."""

    log_likelihood: np.ndarray
    chi_squared: np.ndarray
    observed: np.ndarray


@inline
def _log_factorials(spot: Spot, n: int) -> float:
    """Of the counts. Most are 1, and most of the others are in a table."""
    n_others, value = 0, 0.0
    for gene in range(n):
        spot.scratch[np.uint32(n_others)] = spot.counts[gene]
        n_others += spot.counts[gene] != 1
    for count in spot.scratch[:n_others]:
        whole = np.uint8(min(count, 255.0))
        value += _LOG_FACTORIALS[whole] if whole == count else math.lgamma(count + 1)
    return value


@routine
def _log_likelihood(objective: Objective, spot: Spot, n: int, depth: float, exposure: float) -> float:
    """Without the counts' factorials, and without the negative binomial's term that is free of the counts."""
    counts, shares, value = spot.counts, spot.mean, 0.0
    if objective.model == NEGATIVE_BINOMIAL:
        for gene in range(n):
            size, mean = 1 / spot.dispersion[gene], exposure * shares[gene]
            value += log_rising(size, counts[gene]) + counts[gene] * fast_log(mean / (size + mean))
        return value
    if objective.model == DIRICHLET_MULTINOMIAL:
        for gene in range(n):
            value += log_rising(objective.concentration * shares[gene], counts[gene])
        value -= log_rising(objective.concentration, depth)
    else:
        for gene in range(n):
            value += counts[gene] * fast_log(shares[gene])
    return value + math.lgamma(depth + 1)


@kernel
def misfit_rows(
    rows: Rows,
    chosen: np.ndarray,
    profiles: np.ndarray,
    proportions: np.ndarray,
    suspicion: np.ndarray,
    depth: np.ndarray,
    scale: np.ndarray,
    by_spot: np.ndarray,
    by_gene: np.ndarray,
) -> None:
    """Sums of standardised residuals beyond 1, times each gene's `suspicion` and each spot's `scale`.

    The floor on the variance means that a lone count never qualifies.
    """
    indptr, indices, data = rows
    starts, genes = np.empty(proportions.shape[1], np.uint32), np.empty(len(suspicion) + 1, np.uint32)
    counts, excess = np.zeros(len(suspicion) + LANES), np.zeros(len(suspicion) + LANES)
    for row in chosen:
        n, held = 0, held_vectors(proportions, row, starts)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            genes[np.uint32(n)], counts[np.uint32(n)] = indices[entry], data[entry]
            n += data[entry] > 1
        for place in range(0, n, LANES):
            store(excess, place, mix_eight(profiles, next_eight(genes, place, n), proportions, row, held))
        for place in range(-(-n // LANES) * LANES):
            mean = depth[row] * excess[place]
            excess[place] = max((counts[place] - mean) / np.sqrt(1 + mean + 0.1 * mean * mean) - 1, 0.0)
        total = 0.0
        for place in range(n):
            part = excess[place] * suspicion[genes[place]] * scale[row]
            by_gene[genes[place]] += part
            total += part
        by_spot[row] = total


@kernel
def assess_rows(
    rows: Rows,
    chosen: np.ndarray,
    objective: Objective,
    expectation: Expectation,
    proportions: np.ndarray,
    used_share: np.ndarray,
    exposure: np.ndarray,
    spot: Spot,
    out: Assessment,
) -> None:
    """`used_share` is the part of each spot's expected counts that falls on the used genes."""
    indptr, indices, data = rows
    starts = np.empty(proportions.shape[1], np.uint32)
    for row in chosen:
        genes, counts = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        for entry in range(len(genes)):
            out.observed[np.uint32(genes[entry])] += counts[entry]
        n, held = weigh(spot, genes, counts, expectation.used), held_vectors(proportions, row, starts)
        for position in range(0, n, LANES):
            eight = next_eight(spot.genes, position, n)
            store(spot.mean, position, mix_eight(expectation.fitted, eight, proportions, row, held))
        if objective.model == NEGATIVE_BINOMIAL:
            for position in range(n):
                spot.dispersion[position] = expectation.dispersion[spot.genes[position]]
        impossible, depth, chi_squared, rescale = 0, 0.0, 0.0, 1 / used_share[row]
        for position in range(n):
            impossible += spot.mean[position] < 2 * LEAST_MEAN
            spot.mean[position] *= rescale
            depth += spot.counts[position]
            chi_squared += spot.counts[position] ** 2 / spot.mean[position]
        value = _log_likelihood(objective, spot, n, depth, exposure[row]) - _log_factorials(spot, n)
        out.log_likelihood[row] = -np.inf if impossible else value
        out.chi_squared[row] = np.nan if impossible else chi_squared / depth - depth


@kernel
def add_zero_terms(chosen: np.ndarray, x: np.ndarray, n_genes: int, spot: Spot, out: np.ndarray) -> None:
    """Add the negative binomial's log probability of no counts at all."""
    sizes = 1 / spot.dispersion[:n_genes]
    for row in chosen:
        mix(spot, len(spot.mean), x[row], spot.mean)
        value = 0.0
        for gene in range(n_genes):
            value += log1p(spot.dispersion[gene] * spot.mean[gene]) * sizes[gene]
        out[row] -= value


@kernel
def dispersion_sums(
    rows: Rows, x: np.ndarray, spot: Spot, excess: np.ndarray, information: np.ndarray
) -> None:
    """For each gene, weighted sums over spots of (y - mu)^2 - y and of mu^2; their ratio is a dispersion."""
    indptr, indices, data = rows
    n_genes, counts, mean, dispersion = len(excess), spot.counts, spot.mean, spot.dispersion
    for row in range(len(x)):
        mix(spot, len(mean), x[row], mean)
        counts[:] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            counts[indices[entry]] = data[entry]
        n_present, precision = 0, 0.0
        for k in range(x.shape[1]):
            n_present += x[row, k] > 0
        for gene in range(n_genes):
            precision += mean[gene] / (1 + dispersion[gene] * mean[gene])
        for gene in range(n_genes):
            mu, damping = mean[gene], 1 / (1 + dispersion[gene] * mean[gene])
            # The fit follows each count a little, which hides this share of its variance.
            leverage = min(n_present * mu * damping / precision, 0.9)
            excess[gene] += ((counts[gene] - mu) ** 2 - counts[gene] + leverage * mu / damping) * damping**2
            information[gene] += (mu * damping) ** 2
