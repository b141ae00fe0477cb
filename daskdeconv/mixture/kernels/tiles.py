"""Eight vectors at a time. A processor works on that many sums at once, and would idle over fewer."""

import numpy as np

from daskdeconv.jit import inline
from daskdeconv.mixture.kernels.simd import load, zero_like


@inline
def zero_tile(like: np.ndarray) -> tuple:
    zero = zero_like(like)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inline
def next_eight(values: np.ndarray, first: int, stop: int) -> tuple:
    """Eight values from `first` on. Those from `stop` on repeat the one before it."""
    last = stop - 1
    return (
        values[np.uint64(first)],
        values[np.uint64(min(first + 1, last))],
        values[np.uint64(min(first + 2, last))],
        values[np.uint64(min(first + 3, last))],
        values[np.uint64(min(first + 4, last))],
        values[np.uint64(min(first + 5, last))],
        values[np.uint64(min(first + 6, last))],
        values[np.uint64(min(first + 7, last))],
    )


@inline
def load_tile(table: np.ndarray, rows: tuple, column: int) -> tuple:
    """A vector from each of eight rows."""
    return (
        load(table, (rows[0], column)),
        load(table, (rows[1], column)),
        load(table, (rows[2], column)),
        load(table, (rows[3], column)),
        load(table, (rows[4], column)),
        load(table, (rows[5], column)),
        load(table, (rows[6], column)),
        load(table, (rows[7], column)),
    )


@inline
def add_multiple(sums: tuple, tile: tuple, factor: float) -> tuple:
    """sums + factor * tile."""
    return (
        sums[0] + factor * tile[0],
        sums[1] + factor * tile[1],
        sums[2] + factor * tile[2],
        sums[3] + factor * tile[3],
        sums[4] + factor * tile[4],
        sums[5] + factor * tile[5],
        sums[6] + factor * tile[6],
        sums[7] + factor * tile[7],
    )


@inline
def add_outer(sums: tuple, upper: float, lower: float, tile: tuple) -> tuple:
    """`sums`, plus the tile's first four rows times `upper`, and then times `lower`."""
    return (
        sums[0] + upper * tile[0],
        sums[1] + upper * tile[1],
        sums[2] + upper * tile[2],
        sums[3] + upper * tile[3],
        sums[4] + lower * tile[0],
        sums[5] + lower * tile[1],
        sums[6] + lower * tile[2],
        sums[7] + lower * tile[3],
    )


@inline
def add_rows(start: float, tile: tuple, factors: tuple) -> float:
    """`start`, plus each row of the tile times its factor."""
    even = start + factors[0] * tile[0] + factors[2] * tile[2] + factors[4] * tile[4] + factors[6] * tile[6]
    return even + (factors[1] * tile[1] + factors[3] * tile[3] + factors[5] * tile[5] + factors[7] * tile[7])
