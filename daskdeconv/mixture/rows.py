"""Blocks of counts in memory: picking rows and genes, and sums over them."""

from collections.abc import Sequence

import numpy as np

from daskdeconv.mixture.kernels import sums, tables
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.simd import LANES, aligned_zeros, padded


def n_rows(rows: Rows) -> int:
    return len(rows[0]) - 1


def _pointers(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def take(rows: Rows, chosen: np.ndarray) -> Rows:
    """The rows where the mask `chosen` is set."""
    if chosen.all():
        return rows
    indptr, indices, data = rows
    pointers = _pointers(np.diff(indptr)[chosen])
    taken = pointers, np.empty_like(indices, shape=pointers[-1]), np.empty_like(data, shape=pointers[-1])
    sums.copy_rows(rows, np.flatnonzero(chosen), taken)
    return taken


def stack(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    indptrs, indices, data = zip(*parts, strict=True)
    lengths = np.concatenate([np.diff(indptr) for indptr in indptrs])
    return _pointers(lengths), np.concatenate(indices), np.concatenate(data)


def positions(chosen: np.ndarray) -> np.ndarray:
    """For a mask, each chosen item's place among the chosen, and -1 for the others."""
    return np.where(chosen, np.cumsum(chosen) - 1, -1).astype(np.int32)


def keep_genes(rows: Rows, chosen: np.ndarray) -> Rows:
    """The counts of the genes in the mask `chosen`, which are numbered anew."""
    if chosen.all():
        return rows
    indptr, indices, data = kept = np.zeros_like(rows[0]), np.empty_like(rows[1]), np.empty_like(rows[2])
    sums.copy_genes(rows, positions(chosen), kept)
    return indptr, indices[: indptr[-1]], data[: indptr[-1]]


def totals(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Each row's counts, weighted by gene and summed."""
    out = np.empty(n_rows(rows))
    sums.weighted_totals(rows, weights.astype(np.float64), out)
    return out


def depths(rows: Rows) -> np.ndarray:
    """Each row's total count."""
    out = np.empty(n_rows(rows))
    sums.row_totals(rows, out)
    return out


def gene_totals(rows: Rows, n_genes: int, chosen: np.ndarray | None = None) -> np.ndarray:
    """Each gene's counts in all rows, or in those of the mask `chosen`."""
    out = np.zeros(n_genes)
    sums.gene_totals(rows, np.arange(n_rows(rows)) if chosen is None else np.flatnonzero(chosen), out)
    return out


def grouped_totals(rows: Rows, groups: np.ndarray) -> np.ndarray:
    """(row, group): counts summed over each group of genes. Genes of group -1 are left out."""
    out = np.zeros((n_rows(rows), groups.max() + 1), np.float32)
    sums.grouped_totals(rows, groups.astype(np.int32), out)
    return out


def dense(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """(row, gene): the counts of the genes in the mask `chosen`."""
    return grouped_totals(rows, positions(chosen))


def thinned(rows: Rows, most: int) -> np.ndarray:
    """A mask of at most `most` rows, evenly spaced."""
    return np.arange(n_rows(rows)) % max(-(-n_rows(rows) // most), 1) == 0


def scattered(numbers: np.ndarray, offset: float = 0.0) -> np.ndarray:
    """Values from 0 to 1, of which any number of the lowest are spread evenly over consecutive `numbers`."""
    return (offset + numbers * (5**0.5 - 1) / 2) % 1


def without_wild_counts(rows: Rows, n_genes: int) -> Rows:
    """Cap each count at a few times its gene's third largest, so that no one spot decides a gene's sum."""
    largest = np.zeros((n_genes, 3), np.float32)
    sums.largest_counts(rows, largest)
    cap = 3 * largest[:, -1] + 10
    if (largest[:, 0] <= cap).all():
        return rows
    capped = cap.take(rows[1])
    return rows[0], rows[1], np.minimum(rows[2], capped, out=capped)


def pad_types(values: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """A matrix with types in columns, widened with zeros to whole vectors."""
    out = aligned_zeros((len(values), padded(values.shape[1])), dtype)
    out[:, : values.shape[1]] = values
    return out


def mixed_shares(rows: Rows, profiles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(shares @ profiles') at each stored count."""
    out = np.empty(len(rows[1]) + LANES, np.float32)
    sums.mixed_shares(rows, pad_types(profiles, np.float32), pad_types(shares, np.float32), out)
    return out[:-LANES]


def count_ratios(rows: Rows, profiles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(gene, type): times `profiles`, each gene's counts divided among the types as each would give them."""
    padded_profiles = pad_types(profiles, np.float32)
    ratios = aligned_zeros(padded_profiles.shape, np.float32)
    sums.allocate(rows, padded_profiles, pad_types(shares, np.float32), ratios)
    return ratios[:, : profiles.shape[1]]


def log_rising(a: np.ndarray | float, y: np.ndarray) -> np.ndarray:
    """log Gamma(a + y) - log Gamma(a)."""
    first, second = (np.array(part, np.float64, order="C") for part in np.broadcast_arrays(a, y))
    out = np.empty(first.shape)
    sums.log_rising_factorials(first.ravel(), second.ravel(), out.ravel())
    return out


def _is_table(values: np.ndarray) -> bool:
    return values.ndim == 2 and values.dtype == np.float32


def _for_kernel(values: np.ndarray, dtype: type) -> np.ndarray:
    return np.require(values, dtype, ["C", "W"])


def rescaled(table: np.ndarray, by_row: np.ndarray, by_column: np.ndarray, pad: bool = False) -> np.ndarray:
    """Each entry times its row's and its column's factor, in single precision. `pad` is as in `pad_types`."""
    out = aligned_zeros((len(table), padded(table.shape[1]) if pad else table.shape[1]), np.float32)
    factors = _for_kernel(by_row, np.float64), _for_kernel(by_column, np.float64)
    tables.rescale(_for_kernel(table, np.float32), *factors, out)
    return out


def normalise(values: np.ndarray, axis: int) -> np.ndarray:
    """Scale to sums of 1 along an axis. Zeros stay zeros."""
    if axis == 0 and _is_table(values):
        return times(values, np.ones(len(values)))
    amounts = np.expand_dims(np.einsum("...k->...", np.moveaxis(values, axis, -1), dtype=np.float64), axis)
    return values / np.where(amounts > 0, amounts, 1).astype(np.result_type(values, np.float32))


def times(profiles: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Profiles as a platform sees them that has this factor for each gene."""
    amounts = over_genes(factor, profiles)
    return rescaled(profiles, factor, 1 / np.where(amounts > 0, amounts, 1))


def over_genes(weights: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """weights @ profiles in double precision, without a double copy of the profiles."""
    if not _is_table(profiles):
        return weights.astype(np.float64) @ profiles
    out = np.zeros(profiles.shape[1])
    tables.add_weighted_rows(_for_kernel(weights, np.float64), _for_kernel(profiles, np.float32), out)
    return out


def over_types(profiles: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """profiles @ amounts, summed in the profiles' own precision."""
    return (profiles @ amounts.astype(np.result_type(profiles, np.float32))).astype(np.float64)


def largest(scores: np.ndarray, most: int) -> np.ndarray:
    """A mask of the `most` largest scores, among those above 0."""
    chosen, positive = np.zeros(len(scores), bool), np.flatnonzero(scores > 0)
    if 0 < most < len(positive):
        positive = np.flatnonzero(scores >= np.partition(scores[positive], -most)[-most])
    chosen[positive[np.argsort(-scores[positive], kind="stable")[:most]]] = True
    return chosen


def standardised(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Residuals over the spread of real cells' counts, clipped so that no one count makes a cluster."""
    residuals = np.empty(counts.shape, np.float32)
    sums.standardise(counts.ravel(), expected.astype(np.float32, copy=False).ravel(), residuals.ravel())
    return residuals
