"""The four models, each as the derivatives of its objective in a gene's mean."""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import routine
from daskdeconv.mixture.kernels.simd import LANES, load, store
from daskdeconv.mixture.kernels.special import log_rising_derivatives
from daskdeconv.mixture.kernels.spot import Spot

LEAST_SQUARES, MULTINOMIAL, DIRICHLET_MULTINOMIAL, NEGATIVE_BINOMIAL = range(4)


class Objective(NamedTuple):
    model: int
    concentration: float
    tolerance: float  # on the optimality gap, relative to the objective's scale


class Problem(NamedTuple):
    """What is the same for every spot of a slide. Genes with no weight are not fitted."""

    objective: Objective
    weights: np.ndarray  # (gene,)
    profiles: np.ndarray  # (gene, padded type), weighted to sums of 1
    unweighted_sums: np.ndarray  # (type,): what those sums would be if each weight were 1
    basis: np.ndarray  # of the profiles, for least squares
    position: np.ndarray  # (gene,): a gene's column in a design that holds every fitted gene


@routine
def differentiate(objective: Objective, spot: Spot, n: int, concave: bool) -> None:
    """Set the spot's slope and curvature at its mean. `concave` leaves out curvature of the wrong sign."""
    counts, mean, slope, curvature = spot.counts, spot.mean, spot.slope, spot.curvature
    if objective.model == LEAST_SQUARES:
        for gene in range(n):
            slope[gene], curvature[gene] = counts[gene] - mean[gene], 1.0
    elif objective.model == DIRICHLET_MULTINOMIAL:
        phi = objective.concentration
        for gene in range(n):
            first, second = log_rising_derivatives(phi * mean[gene], counts[gene])
            slope[gene], curvature[gene] = phi * first, phi * phi * second
    elif objective.model == MULTINOMIAL:
        for gene in range(0, n, LANES):
            inverse = 1 / load(mean, gene)
            ratio = load(counts, gene) * inverse
            store(slope, gene, ratio)
            store(curvature, gene, ratio * inverse)
    else:
        convex_part = 0 if concave else 1
        for gene in range(0, n, LANES):
            y, mu, alpha = load(counts, gene), load(mean, gene), load(spot.dispersion, gene)
            inverse = 1 / (mu * (1 + alpha * mu))
            over_mu, damping = inverse * (1 + alpha * mu), inverse * mu
            store(slope, gene, (y - mu) * inverse)
            pull = convex_part * alpha * (1 + alpha * y) * damping * damping
            store(curvature, gene, y * over_mu * over_mu - pull)
