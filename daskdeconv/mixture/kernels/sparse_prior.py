"""Shares under a prior that expects a spot to lack most types."""

import numpy as np

from daskdeconv.jit import kernel
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.models import Problem
from daskdeconv.mixture.kernels.spot import Spot, gather
from daskdeconv.mixture.kernels.start import em_factors, vector_sum

_STEPS = 4


@kernel
def sharpen_rows(
    rows: Rows,
    problem: Problem,
    prior: np.ndarray,
    effective_counts: float,
    spot: Spot,
    shares: np.ndarray,
) -> None:
    """In place, a few steps of variational Bayes under a Dirichlet `prior`, from the multinomial's fit.

    A spot's counts are worth at most `effective_counts`. A share that stands for under one of them fades.
    """
    indptr, indices, data = rows
    amounts, factors = spot.amounts, np.zeros_like(spot.amounts)
    for row in range(len(shares)):
        entries, x = slice(indptr[row], indptr[row + 1]), shares[row]
        n = gather(spot, indices[entries], data[entries], problem.profiles, problem.weights)
        if n == 0:
            continue
        depth, size = vector_sum(spot.counts, n), 0
        worth = 1 / (1 / depth + 1 / effective_counts)
        for k in range(len(x)):
            spot.types[size], amounts[size] = k, x[k]
            size += x[k] > 0
        for _ in range(_STEPS):
            for i in range(size):
                # This is exp(digamma(a)) to within 0.04.
                a = prior[spot.types[i]] + worth * amounts[i]
                amounts[i] = a - 0.5 if a > 1 else a * a / 2
            em_factors(spot, n, depth, size, factors)
            for i in range(size):
                amounts[i] *= factors[i]
        for i in range(size):
            x[spot.types[i]] = amounts[i]
