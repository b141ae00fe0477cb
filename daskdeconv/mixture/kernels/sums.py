"""Sums over the rows of a block, from which the reference and the shared parameters are estimated."""

import numpy as np

from daskdeconv.jit import fast_log, inline, kernel
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.simd import LANES, load, store, total, totals
from daskdeconv.mixture.kernels.special import log_rising
from daskdeconv.mixture.kernels.spot import LEAST_MEAN
from daskdeconv.mixture.kernels.tiles import add_multiple, load_tile, next_eight, zero_tile

_BATCH = 64  # genes, whose rows stay in the nearest cache


@kernel
def sum_cells(rows: Rows, types: np.ndarray, sums: np.ndarray, pairs: np.ndarray, sizes: np.ndarray) -> None:
    """Add each cell's counts y to its type's row of `sums`, and y (y - 1) to `pairs`. Type -1 is skipped."""
    indptr, indices, data = rows
    for cell in range(len(types)):
        if types[cell] >= 0:
            type_sums, size = sums[types[cell]], 0.0
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                gene, count = np.uint32(indices[entry]), np.float64(data[entry])
                type_sums[gene] += count
                pairs[gene] += count * max(count - 1, 0.0)
                size += count
            sizes[cell] = size


@kernel
def copy_rows(rows: Rows, chosen: np.ndarray, out: Rows) -> None:
    indptr, indices, data = rows
    for place in range(len(chosen)):
        source, target = np.uint64(indptr[chosen[place]]), np.uint64(out[0][place])
        for entry in range(np.uint64(out[0][place + 1] - out[0][place])):
            out[1][target + entry], out[2][target + entry] = indices[source + entry], data[source + entry]


@kernel
def copy_genes(rows: Rows, places: np.ndarray, out: Rows) -> None:
    """Genes whose place is -1 are left out."""
    (indptr, indices, data), n = rows, 0
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            place, count = places[np.uint32(indices[entry])], data[entry]
            out[1][np.uint64(n)], out[2][np.uint64(n)] = place, count
            n += place >= 0
        out[0][row + 1] = n


@kernel
def weighted_totals(rows: Rows, weights: np.ndarray, out: np.ndarray) -> None:
    """Each row's counts, weighted by gene and summed."""
    indptr, indices, data = rows
    for row in range(len(out)):
        amount = 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            amount += weights[np.uint32(indices[entry])] * data[entry]
        out[row] = amount


@kernel
def row_totals(rows: Rows, out: np.ndarray) -> None:
    indptr, _, data = rows
    for row in range(len(out)):
        amount = 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            amount += data[entry]
        out[row] = amount


@inline
def held_vectors(shares: np.ndarray, row: int, starts: np.ndarray) -> np.ndarray:
    """Where the vectors of a row's shares begin that are not all zero. A spot has few of many types."""
    n = 0
    for k in range(0, shares.shape[1], LANES):
        starts[n] = k
        n += total(load(shares, (row, k))) > 0
    return starts[:n]


@inline
def mix_eight(profiles: np.ndarray, genes: tuple, shares: np.ndarray, row: int, held: np.ndarray) -> float:
    """profiles[gene] . shares[row] for eight genes. Both are padded to whole vectors of types."""
    sums = zero_tile(shares)
    for place in range(len(held)):
        sums = add_multiple(sums, load_tile(profiles, genes, held[place]), load(shares, (row, held[place])))
    return totals(sums) + np.float32(LEAST_MEAN)


@kernel
def allocate(rows: Rows, profiles: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """The E step: `out` times `profiles` is each gene's counts, divided among the types that explain them."""
    indptr, indices, data = rows
    starts, ratios = np.empty(shares.shape[1], np.uint32), np.empty(_BATCH, np.float32)
    for row in range(len(shares)):
        held = held_vectors(shares, row, starts)
        for first in range(indptr[row], indptr[row + 1], _BATCH):
            n = min(indptr[row + 1] - first, _BATCH)
            for place in range(0, n, LANES):
                genes = next_eight(indices, first + place, first + n)
                store(ratios, place, 1 / mix_eight(profiles, genes, shares, row, held))
            for k in held:
                own = load(shares, (row, k))
                for place in range(n):
                    entry = np.uint64(first + place)
                    cell, ratio = (np.uint32(indices[entry]), k), ratios[place] * data[entry]
                    store(out, cell, load(out, cell) + ratio * own)


@kernel
def mixed_shares(rows: Rows, profiles: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """The fitted share of the gene of each stored count. `out` needs a vector to spare."""
    indptr, indices, _ = rows
    starts = np.empty(shares.shape[1], np.uint32)
    for row in range(len(shares)):
        held = held_vectors(shares, row, starts)
        for entry in range(indptr[row], indptr[row + 1], LANES):
            genes = next_eight(indices, entry, indptr[row + 1])
            store(out, entry, mix_eight(profiles, genes, shares, row, held))


@kernel
def add_excess_terms(rows: Rows, say: np.ndarray, means: np.ndarray, out: np.ndarray) -> None:
    """To each gene, the part of (y - mean)^2 - y that vanishes with y, times each row's `say`."""
    indptr, indices, data = rows
    for row in range(len(say)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            out[np.uint32(indices[entry])] += say[row] * data[entry] * (data[entry] - 1.0 - 2 * means[entry])


@kernel
def gene_totals(rows: Rows, chosen: np.ndarray, out: np.ndarray) -> None:
    indptr, indices, data = rows
    for row in chosen:
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            out[np.uint32(indices[entry])] += data[entry]


@kernel
def grouped_totals(rows: Rows, groups: np.ndarray, out: np.ndarray) -> None:
    """Add each count to its row of `out`, in the column of its gene's group. Group -1 is skipped."""
    indptr, indices, data = rows
    for row in range(len(out)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            if groups[indices[entry]] >= 0:
                out[row, groups[indices[entry]]] += data[entry]


@kernel
def largest_counts(rows: Rows, out: np.ndarray) -> None:
    """Each gene's largest few counts, in falling order. `out` starts as zeros."""
    _, indices, data = rows
    for entry in range(len(data)):
        gene, count = indices[entry], data[entry]
        if count > out[gene, -1]:
            for place in range(out.shape[1]):
                if count > out[gene, place]:
                    out[gene, place], count = count, out[gene, place]


@kernel
def standardise(counts: np.ndarray, expected: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        spread = np.sqrt(expected[i] * (1 + 0.3 * expected[i]) + 0.3)
        out[i] = min(max((counts[i] - expected[i]) / spread, -4.0), 4.0)


@kernel
def weighted_log_sum(rows: Rows, weights: np.ndarray, values: np.ndarray) -> float:
    """The sum over stored counts of each times its gene's weight and the logarithm of its value."""
    _, indices, data = rows
    result, weighted = 0.0, np.empty(_BATCH)
    for first in range(0, len(data), _BATCH):
        genes, counts, own = indices[first:], data[first:], values[first : first + _BATCH]
        for place in range(len(own)):
            weighted[place] = weights[np.uint32(genes[place])] * counts[place]
        for place in range(len(own)):
            result += weighted[place] * fast_log(np.float64(own[place]))
    return result


@kernel
def log_rising_factorials(a: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = log_rising(a[i], y[i])
