"""Arithmetic on (gene, type) tables of float32. NumPy is slow on such short rows, and a study has many."""

import numpy as np

from daskdeconv.jit import kernel
from daskdeconv.mixture.kernels.simd import LANES, load, store


@kernel
def add_weighted_rows(weights: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    width = table.shape[1]
    for row in range(len(table)):
        weight = weights[row]
        if weight:
            for k in range(0, width - LANES + 1, LANES):
                store(out, k, load(out, k) + weight * load(table, (row, k)))
            for k in range(width - width % LANES, width):
                out[np.uint32(k)] += weight * table[row, np.uint32(k)]


@kernel
def rescale(table: np.ndarray, by_row: np.ndarray, by_column: np.ndarray, out: np.ndarray) -> None:
    """`out` may be wider than the table."""
    width = table.shape[1]
    for row in range(len(table)):
        for k in range(0, width - LANES + 1, LANES):
            store(out, (row, k), by_row[row] * load(by_column, k) * load(table, (row, k)))
        for k in range(width - width % LANES, width):
            out[row, np.uint32(k)] = by_row[row] * by_column[np.uint32(k)] * table[row, np.uint32(k)]
