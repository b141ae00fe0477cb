"""A start for Newton's method that already has about the right types."""

import numpy as np

from daskdeconv.jit import inline, routine
from daskdeconv.mixture.kernels.simd import LANES, load, store, total, zero_like
from daskdeconv.mixture.kernels.spot import Spot, mix_listed, project

# Each EM step's factors are squared this often. Short steps damp what the long ones overshoot.
_SQUARINGS = (1, 2, 1, 3, 1, 0)
_LARGEST_FACTOR = 30.0
_LEAST_SHARE, _HOLDING = 0.03, 0.97  # a type is dropped if its share and its last factor are below these
_MANY_TYPES = 64  # of more than these, each step drops those below the average
_MOST_TYPES = 24  # Newton's steps are cubic in the types, and they add any that are missing


@inline
def vector_sum(values: np.ndarray, n: int) -> float:
    """Of values that are padded with zeros to whole vectors."""
    amount = zero_like(values)
    for i in range(0, n, LANES):
        amount += load(values, i)
    return total(amount)


@inline
def em_factors(spot: Spot, n: int, depth: float, size: int, factors: np.ndarray) -> None:
    """What one step of EM would multiply the amount of each listed type by."""
    mix_listed(spot.design, n, spot.types, spot.amounts, size, spot.mean)
    part = spot.counts.dtype.type(1 / depth)
    for gene in range(0, n, LANES):
        store(spot.slope, gene, part * load(spot.counts, gene) / load(spot.mean, gene))
    project(spot.design, n, spot.slope, spot.types, size, factors)


@inline
def _drop_fading(spot: Spot, size: int, least: float, factors: np.ndarray, holding: float) -> int:
    """Keep the listed types whose amount is over `least` or whose factor is over `holding`."""
    types, amounts, kept = spot.types, spot.amounts, 0
    for i in range(size):
        stays = (amounts[i] > least) | (factors[i] > holding)
        types[np.uint32(kept)], amounts[np.uint32(kept)] = types[i], amounts[i]
        kept += stays
    store(amounts, kept, 0)
    return kept


@inline
def _revive_sources(spot: Spot, n: int, before: np.ndarray, depth: float, x: np.ndarray) -> None:
    """Where the mean has lost nearly all that it had `before`, give the counts to their likeliest type."""
    part, lowest = before.dtype.type(0.001), zero_like(before)
    for gene in range(0, n, LANES):
        lowest = min(lowest, load(spot.mean, gene) - part * load(before, gene))
    if total(lowest) == 0:
        return
    for gene in range(n):
        if spot.mean[gene] < part * before[gene]:
            best = 0
            for k in range(len(x)):
                if spot.design[k, gene] > spot.design[best, gene]:
                    best = k
            x[best] += spot.counts[gene] / depth


@routine
def warm_up(spot: Spot, n: int, factors: np.ndarray, x: np.ndarray) -> None:
    """Set x, which is zero, by a few lengthened steps of the multinomial's EM, then drop the fading types."""
    size, amounts, cast = len(x), spot.amounts, spot.amounts.dtype.type
    depth, even_mean = vector_sum(spot.counts, n), spot.scratch
    for k in range(size):
        spot.types[k], amounts[k] = k, 1 / size
    for step in range(len(_SQUARINGS)):
        em_factors(spot, n, depth, size, factors)
        if step == 0:
            for gene in range(0, n, LANES):
                store(even_mean, gene, load(spot.mean, gene))
        for i in range(0, size, LANES):
            factor = load(factors, i)
            for _ in range(_SQUARINGS[step]):
                factor *= factor
            factor = min(max(factor, cast(1 / _LARGEST_FACTOR)), cast(_LARGEST_FACTOR))
            store(amounts, i, factor * load(amounts, i))
        if size > _MANY_TYPES and _SQUARINGS[step]:
            size = _drop_fading(spot, size, 0.99 * vector_sum(amounts, size) / size, factors, np.inf)
        amount = vector_sum(amounts, size)
        for i in range(0, size, LANES):
            store(amounts, i, load(amounts, i) / amount)

    size, least = _drop_fading(spot, size, _LEAST_SHARE, factors, _HOLDING), 0.1 / len(x)
    while size > _MOST_TYPES and least < 0.5 / size:
        size, least = _drop_fading(spot, size, least, factors, np.inf), 1.3 * least
    for i in range(size):
        x[spot.types[i]] = amounts[i]
    mix_listed(spot.design, n, spot.types, amounts, size, spot.mean)
    _revive_sources(spot, n, even_mean, depth, x)
    amount = 0.0
    for k in range(len(x)):
        amount += x[k]
    for k in range(len(x)):
        x[k] /= amount
