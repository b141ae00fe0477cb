"""One spot as the solver sees it, and the three sums over its genes that take most of the time."""

from typing import NamedTuple

import numpy as np

from daskdeconv.jit import inline, routine
from daskdeconv.mixture.kernels.simd import LANES, aligned_zeros, load, padded, store, totals, transpose
from daskdeconv.mixture.kernels.tiles import (
    add_multiple,
    add_outer,
    add_rows,
    load_tile,
    next_eight,
    zero_tile,
)

# Keeps a gene that no type in the mixture expresses from dividing by zero. It is a normal float32.
LEAST_MEAN = 1e-30


class Spot(NamedTuple):
    """Arrays over a spot's genes, padded to whole vectors with zero counts. A block's spots reuse them."""

    design: np.ndarray  # (type, gene): the mean is design' x
    genes: np.ndarray
    types: np.ndarray  # a list of the types in the mixture
    amounts: np.ndarray  # of the listed types
    counts: np.ndarray  # times their genes' weights
    unweighted: np.ndarray
    dispersion: np.ndarray
    mean: np.ndarray
    slope: np.ndarray  # the objective's derivative in each mean
    curvature: np.ndarray  # minus its second derivative
    scratch: np.ndarray


def spot_with(design: np.ndarray, precision: type = np.float64) -> Spot:
    n_types, width = design.shape
    listed = np.zeros(n_types, np.uint32), np.zeros(n_types + LANES, precision)
    return Spot(design, np.zeros(width, np.uint32), *listed, *aligned_zeros((7, width), precision))


def empty_spot(n_types: int, n_genes: int, precision: type = np.float64) -> Spot:
    # An odd number of cache lines a row keeps the rows from competing for the same cache sets.
    width = ((n_genes + LANES) // 16 + 1 | 1) * 16
    return spot_with(aligned_zeros((padded(n_types), width), np.float32), precision)


@inline
def _weigh(spot: Spot, genes: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> int:
    """List the genes that have a weight, with their weighted counts. Returns their number."""
    weighted, n = spot.counts, 0
    # In one loop, each place to write to would wait for a weight to arrive from memory.
    for entry in range(len(genes)):
        weighted[entry] = weights[np.uint32(genes[entry])] * counts[entry]
    for entry in range(len(genes)):
        count, place = weighted[entry], np.uint32(n)
        spot.genes[place], spot.unweighted[place], weighted[place] = genes[entry], counts[entry], count
        n += count > 0
    store(weighted, n, 0)
    return n


@routine
def gather(
    spot: Spot, genes: np.ndarray, counts: np.ndarray, profiles: np.ndarray, weights: np.ndarray
) -> int:
    """Load the weighted counts and profiles of the genes that have a weight. Returns the padded length."""
    design, kept, n = spot.design, spot.genes, _weigh(spot, genes, counts, weights)
    for position in range(0, n, LANES):
        rows = next_eight(kept, position, n)
        for first in range(0, len(design), LANES):
            columns = transpose(load_tile(profiles, rows, first))
            for k in range(LANES):
                store(design, (first + k, position), columns[k])
    return -(-n // LANES) * LANES


@routine
def mix_listed(
    design: np.ndarray, n: int, types: np.ndarray, amounts: np.ndarray, size: int, mean: np.ndarray
) -> None:
    """The mean that the first `size` of `types` give in these amounts."""
    store(amounts, size, 0)
    for first in range(0, max(size, 1), LANES):
        rows, factors = next_eight(types, first, max(size, 1)), next_eight(amounts, first, first + LANES)
        if first:
            for gene in range(0, n, LANES):
                store(mean, gene, add_rows(load(mean, gene), load_tile(design, rows, gene), factors))
        else:
            least = mean.dtype.type(LEAST_MEAN)
            for gene in range(0, n, LANES):
                store(mean, gene, add_rows(least, load_tile(design, rows, gene), factors))


@inline
def mix(spot: Spot, n: int, x: np.ndarray, mean: np.ndarray) -> None:
    """mean = design' x."""
    size = 0
    for k in range(len(x)):
        spot.types[np.uint32(size)], spot.amounts[np.uint32(size)] = k, x[k]
        size += x[k] != 0
    mix_listed(spot.design, n, spot.types, spot.amounts, size, mean)


@routine
def project(
    design: np.ndarray, n: int, values: np.ndarray, types: np.ndarray, size: int, out: np.ndarray
) -> None:
    """out[i] = design[types[i]] . values, to the end of the vector that holds the last of `size` types."""
    for first in range(0, size, LANES):
        rows, sums = next_eight(types, first, size), zero_tile(values)
        for gene in range(0, n, LANES):
            sums = add_multiple(sums, load_tile(design, rows, gene), load(values, gene))
        store(out, first, totals(sums))


@routine
def information(spot: Spot, n: int, types: np.ndarray, size: int, out: np.ndarray) -> None:
    """Minus the objective's Hessian in the given types. It is summed two rows by four columns at a time."""
    design, curvature, block = spot.design, spot.curvature, spot.scratch
    for i in range(0, size, 2):
        rows = next_eight(types, i, size)
        for j in range(0, i + 2, 4):
            columns, sums = next_eight(types, j, size), zero_tile(curvature)
            for gene in range(0, n, LANES):
                left, right = load_tile(design, rows, gene), load_tile(design, columns, gene)
                sums = add_outer(
                    sums, load(curvature, gene) * left[0], load(curvature, gene) * left[1], right
                )
            store(block, 0, totals(sums))
            for place in range(LANES):
                row, column = np.uint32(i + place // 4), np.uint32(j + place % 4)
                out[row, column] = out[column, row] = block[place]
