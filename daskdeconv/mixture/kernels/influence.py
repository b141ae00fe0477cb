"""How each count moves each proportion, and so how far the proportions can be trusted.

The weighted multinomial fit is an M-estimator. With counts x of each type and information H, one more count
of gene g moves a proportion by a_g = w_g (d_g . H^-1 grad p) / m_g. Sums of powers of a_g give its moments.
"""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import kernel, routine
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.models import Problem, differentiate
from daskdeconv.mixture.kernels.quadratic import Quadratic, combine_rows, invert
from daskdeconv.mixture.kernels.simd import LANES, load, padded, total, zero_like
from daskdeconv.mixture.kernels.spot import Spot, gather, mix, project

_VAGUE = 4.0  # precision of a share about which the counts say nothing
_NEARLY_PRESENT = 1.5  # an absent type within this many standard errors of a share competes with the others


class Moments(NamedTuple):
    """(spot, target) arrays."""

    centre: np.ndarray  # for an absent type, the negative proportion that the counts would prefer
    variance: np.ndarray  # if the counts are Poisson
    growth: np.ndarray  # the variance's derivative in the proportion
    scatter: np.ndarray  # the variance that the spot's own residuals imply


class Targets(NamedTuple):
    """The proportions whose moments are wanted: each is a group's share of the counted profiles."""

    members: np.ndarray  # (target, profile)
    worth: np.ndarray  # the transcripts that a share of each profile stands for; 0 if it is not counted
    gram: np.ndarray  # the profiles' inner products


class Workspace(NamedTuple):
    gene_weights: np.ndarray  # of the gathered genes
    every_type: np.ndarray
    hessian: np.ndarray  # rows of the types in play, against all types
    diagonal: np.ndarray
    gradient: np.ndarray
    x: np.ndarray
    direction: np.ndarray


def empty_workspace(n_types: int, n_genes: int) -> Workspace:
    hessian, gradient = np.zeros((n_types, padded(n_types))), np.zeros(padded(n_types))
    return Workspace(
        np.zeros(n_genes),
        np.arange(n_types, dtype=np.uint32),
        hessian,
        np.zeros(n_types),
        gradient,
        *np.zeros((2, n_types)),
    )


@routine
def _add_type(spot: Spot, n: int, work: Workspace, quadratic: Quadratic, size: int, k: int) -> int:
    for gene in range(n):
        spot.scratch[gene] = spot.curvature[gene] * spot.design[k, gene]
    project(spot.design, n, spot.scratch, work.every_type, len(work.x), work.hessian[size])
    quadratic.types[size] = k
    return size + 1


@routine
def _invert_in_play(work: Workspace, quadratic: Quadratic, size: int, ridge: float) -> None:
    for i in range(size):
        for j in range(size):
            quadratic.matrix[i, j] = work.hessian[i, quadratic.types[j]]
        quadratic.matrix[i, i] = quadratic.matrix[i, i] * (1 + 1e-12) + ridge
    invert(quadratic.matrix, size, quadratic.column)


@routine
def _own_information(work: Workspace, quadratic: Quadratic, size: int, k: int, ridge: float) -> float:
    """What is known of absent type k once those in play adjust. Leaves their adjustment in `target`."""
    for i in range(size):
        quadratic.gradient[i] = -work.hessian[i, k]
    combine_rows(quadratic.matrix, size, quadratic.gradient, quadratic.target)
    remaining = work.diagonal[k]
    for i in range(size):
        remaining -= quadratic.gradient[i] * quadratic.target[i]
    return max(remaining, 0.0) + ridge


@routine
def _influence_sums(spot: Spot, n: int, work: Workspace) -> tuple[float, float, float]:
    """Over the non-zero genes: y a^2, y a^3 and a^2 (y^2 - 2 y mu)."""
    mix(spot, n, work.direction, spot.scratch)
    second = third = residual = zero_like(spot.slope)
    for gene in range(0, n, LANES):
        weight, counts, slope = load(work.gene_weights, gene), load(spot.counts, gene), load(spot.slope, gene)
        moved = load(spot.scratch, gene)
        term = weight * moved * moved * load(spot.curvature, gene)
        second += term
        third += term * weight * moved * slope / (counts + 1e-300)
        residual += moved * moved * slope * (slope - 2.0)
    return total(second), total(third), total(residual)


@routine
def _choose_types_in_play(spot: Spot, n: int, work: Workspace, quadratic: Quadratic, ridge: float) -> int:
    size = 0
    for k in range(len(work.x)):
        if work.x[k] > 0:
            size = _add_type(spot, n, work, quadratic, size, k)
    _invert_in_play(work, quadratic, size, ridge)
    present = size
    for k in range(len(work.x)):
        if work.x[k] == 0:
            spread = np.sqrt(_own_information(work, quadratic, present, k, ridge))
            if 1 - work.gradient[k] < _NEARLY_PRESENT * spread:
                size = _add_type(spot, n, work, quadratic, size, k)
    if size > present:
        _invert_in_play(work, quadratic, size, ridge)
    return size


@kernel
def influence_moments(
    rows: Rows,
    chosen: np.ndarray,
    problem: Problem,
    shares: np.ndarray,
    targets: Targets,
    spot: Spot,
    work: Workspace,
    quadratic: Quadratic,
    out: Moments,
) -> None:
    """Moments of the proportions at the multinomial fit `shares`."""
    indptr, indices, data = rows
    (members, worth, gram), n_types, x, direction = targets, len(work.x), work.x, work.direction
    for row in chosen:
        genes, counts = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        n = gather(spot, genes, counts, problem.profiles, problem.weights)
        depth, transcripts = 0.0, 1e-6
        for gene in range(n):
            depth += spot.counts[gene]
            work.gene_weights[gene] = problem.weights[spot.genes[gene]] if spot.counts[gene] else 0.0
        for k in range(n_types):
            x[k] = depth * shares[row, k]
            transcripts += x[k] * worth[k]
        mix(spot, n, x, spot.mean)
        differentiate(problem.objective, spot, n, False)
        project(spot.design, n, spot.slope, work.every_type, n_types, work.gradient)
        for k in range(n_types):
            own = zero_like(spot.curvature)
            for gene in range(0, n, LANES):
                own += (
                    load(spot.curvature, gene) * load(spot.design, (k, gene)) * load(spot.design, (k, gene))
                )
            work.diagonal[k] = total(own)
        ridge = _VAGUE / depth**2
        size = _choose_types_in_play(spot, n, work, quadratic, ridge)

        for target in range(len(members)):
            # A group that is absent is judged by the member that came nearest to having a share.
            k, proportion, in_play = -1, 0.0, False
            for j in range(n_types):
                if members[target, j]:
                    proportion += x[j] * worth[j] / transcripts
                    k = j if k < 0 or work.gradient[j] > work.gradient[k] else k
            for i in range(size):
                j = quadratic.types[i]
                if members[target, j] and (not in_play or work.gradient[j] > work.gradient[k]):
                    k, in_play = j, True
                quadratic.gradient[i] = (members[target, j] - proportion) * worth[j] / transcripts
            for j in range(n_types):
                direction[j] = 0
            if in_play:
                combine_rows(quadratic.matrix, size, quadratic.gradient, quadratic.target)
                length = 1.0
            else:
                length = worth[k] / (_own_information(work, quadratic, size, k, ridge) * transcripts)
                direction[k] = length
            for i in range(size):
                direction[quadratic.types[i]] = length * quadratic.target[i]

            second, third, residual = _influence_sums(spot, n, work)
            vague = 0.0
            for i in range(n_types):
                if direction[i] != 0:
                    vague += ridge * direction[i] ** 2
                    for j in range(n_types):
                        residual += direction[i] * gram[i, j] * direction[j]
            wanted = min(work.gradient[k] - 1, 0.0) * abs(direction[k])
            out.centre[row, target] = proportion if proportion > 0 else wanted
            out.variance[row, target] = second + vague
            out.growth[row, target] = third / (second + vague + 1e-300)
            out.scatter[row, target] = max(residual, 0.0) + vague
