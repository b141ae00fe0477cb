"""Means and variances of genes, steadied for groups of only a few samples."""

from typing import NamedTuple

import numpy as np

_GENES_A_BIN, _MOST_BINS = 150, 40


class Moments(NamedTuple):
    """For each gene of a group of `n` normalised samples. Variances are relative to the squared mean."""

    mean: np.ndarray
    raw_variance: np.ndarray
    log_mean: np.ndarray
    log_sd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """The least and greatest value as read."""
    variance: np.ndarray
    """Drawn toward that of genes of similar level."""
    n: int


def _mean_and_variance(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row. It overwrites the values, since copies of a block take longer than the sums."""
    mean = values.mean(axis=1)
    values -= mean[:, None]
    return mean, np.einsum("gs,gs->g", values, values) / max(values.shape[1] - 1, 1)


def describe(read: np.ndarray, live: np.ndarray, size: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """The fields of `Moments` that need one gene alone, as columns. Logarithms stop at the `floor`."""
    read = read if live.all() else read.compress(live, axis=1)
    values = read / size
    logs = np.maximum(values, floor / size)
    log_mean, log_variance = _mean_and_variance(np.log(logs, out=logs))
    mean, variance = _mean_and_variance(values)
    variance /= np.maximum(mean, 1e-100) ** 2
    return np.column_stack([mean, variance, log_mean, log_variance**0.5, read.min(axis=1), read.max(axis=1)])


def moments_from(described: np.ndarray, distinct: np.ndarray, n: int, prior_samples: float) -> Moments:
    """Complete the output of `describe`, once all genes are in. Only `distinct` rows set the trend."""
    mean, variance, log_mean, log_sd, low, high = described.T
    trend = np.full(len(variance), 0.1)
    order = np.argsort(mean, kind="stable")
    order = order[distinct[order] & (variance[order] > 1e-12)]
    if len(order):
        median_of_chi_square = (1 - 2 / (9 * max(n - 1, 1))) ** 3
        bins = np.array_split(order, np.clip(len(order) // _GENES_A_BIN, 1, _MOST_BINS))
        levels, typical = ([np.median(values[genes]) for genes in bins] for values in (mean, variance))
        trend = np.interp(mean, levels, typical) / median_of_chi_square
    moderated = ((n - 1) * variance + prior_samples * trend) / (n - 1 + prior_samples)
    return Moments(mean, variance, log_mean, log_sd, low, high, moderated, n)
