"""Fitting every spot of a block."""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import in_both_precisions, routine
from daskdeconv.mixture.kernels.likelihood import assess
from daskdeconv.mixture.kernels.models import (
    LEAST_SQUARES,
    MULTINOMIAL,
    NEGATIVE_BINOMIAL,
    Objective,
    Problem,
)
from daskdeconv.mixture.kernels.newton import Solver, maximise
from daskdeconv.mixture.kernels.spot import Spot, gather, mix
from daskdeconv.mixture.kernels.start import warm_up

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""CSR counts: row pointers, genes and values."""


class Fits(NamedTuple):
    """`shares` is (spot, type), in the problem's own terms. It holds the start, or zeros for none."""

    shares: np.ndarray
    iterations: np.ndarray
    gap: np.ndarray
    log_likelihood: np.ndarray  # these two are empty unless they are wanted
    chi_squared: np.ndarray


@routine
def _project_on_basis(problem: Problem, genes: np.ndarray, counts: np.ndarray, spot: Spot, n: int) -> None:
    """Least squares sees a spot's gene shares only through their coordinates in a basis of the profiles."""
    depth = 0.0
    for k in range(n):
        spot.counts[k] = 0
    for entry in range(len(genes)):
        if problem.weights[genes[entry]] > 0:
            depth += counts[entry]
            for k in range(problem.basis.shape[1]):
                spot.counts[k] += counts[entry] * problem.basis[genes[entry], k]
    for k in range(n):
        spot.counts[k] /= depth


@routine
def _scatter(problem: Problem, genes: np.ndarray, counts: np.ndarray, spot: Spot, n: int) -> float:
    """The negative binomial needs the zeros too. Returns the total count."""
    depth = 0.0
    for gene in range(n):
        spot.counts[gene] = 0
    for entry in range(len(genes)):
        if problem.weights[genes[entry]] > 0:
            spot.counts[problem.position[genes[entry]]] = counts[entry]
            depth += counts[entry]
    return depth


def _fit_rows(
    rows: Rows,
    chosen: np.ndarray,
    problem: Problem,
    sparse: Spot,
    dense: Spot,
    solver: Solver,
    keep_zeros: bool,
    fits: Fits,
) -> None:
    """Fit the `chosen` rows. With `keep_zeros`, types absent from a row's start stay absent.

    The multinomial and Dirichlet-multinomial touch only a spot's non-zero genes, gathered into `sparse`.
    The other two have the same design for all spots, in `dense`.
    """
    indptr, indices, data = rows
    objective, n_types = problem.objective, fits.shares.shape[1]
    rough = Objective(MULTINOMIAL, 0.0, 1e-2)
    for row in chosen:
        genes, counts = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        x, n_allowed, started = fits.shares[row], 0, False
        for k in range(n_types):
            started |= x[k] > 0
            if x[k] > 0 or not keep_zeros:
                solver.allowed[n_allowed] = k
                n_allowed += 1

        spot, n = dense, len(dense.counts)
        n_gathered = gather(sparse, genes, counts, problem.profiles, problem.weights)
        if objective.model == LEAST_SQUARES:
            _project_on_basis(problem, genes, counts, dense, n)
            x[0] += not started
        else:
            if not started:
                warm_up(sparse, n_gathered, solver.gradient, x)
                if objective.model != MULTINOMIAL:
                    maximise(rough, sparse, n_gathered, solver, n_allowed, x)
            if objective.model == NEGATIVE_BINOMIAL:
                factor = _scatter(problem, genes, counts, dense, n)
                amount = 0.0
                for k in range(n_types):
                    amount += x[k]
                for k in range(n_types):
                    x[k] *= factor / amount
            else:
                spot, n = sparse, n_gathered
        fits.iterations[row], fits.gap[row] = maximise(objective, spot, n, solver, n_allowed, x)
        if len(fits.chi_squared):
            if objective.model == LEAST_SQUARES or objective.model == NEGATIVE_BINOMIAL:
                mix(sparse, n_gathered, x, sparse.mean)
            fits.log_likelihood[row], fits.chi_squared[row] = assess(problem, sparse, n_gathered, dense, x)


FIT_ROWS = in_both_precisions(_fit_rows)
