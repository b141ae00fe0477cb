"""Means and variances of genes, steadied for references of only a few samples."""

from typing import NamedTuple

import numpy as np

from daskdeconv.tumor.likelihood import LARGEST_SIGMA, SMALLEST_SIGMA

_PRIOR_SAMPLES = 4


class Moments(NamedTuple):
    """Each gene's mean over `n` samples, and its variance relative to the squared mean."""

    mean: np.ndarray
    variance: np.ndarray
    n: float


def moderate(variance: np.ndarray, level: np.ndarray, n: float) -> np.ndarray:
    """Shrink variances from `n` samples toward the typical one among genes of similar level."""
    trend = np.full(len(variance), 0.1)
    order = np.argsort(level, kind="stable")
    order = order[variance[order] > 1e-12]
    if len(order):
        freedom = max(n - 1, 1)
        median_of_chi_square = (1 - 2 / (9 * freedom)) ** 3
        bins = np.array_split(order, np.clip(len(order) // 150, 1, 40))
        levels, typical = ([np.median(values[genes]) for genes in bins] for values in (level, variance))
        trend = np.interp(level, levels, typical) / median_of_chi_square
    return ((n - 1) * variance + _PRIOR_SAMPLES * trend) / (n - 1 + _PRIOR_SAMPLES)


def moments_of(values: np.ndarray) -> Moments:
    n, mean = values.shape[1], values.mean(axis=1)
    variance = values.var(axis=1) * n / max(n - 1, 1) / np.maximum(mean, 1e-100) ** 2
    return Moments(mean, variance, n)


def moderated(moments: Moments) -> Moments:
    return moments._replace(variance=moderate(moments.variance, moments.mean, moments.n))


def lognormal_parameters(logs: np.ndarray, plain: bool) -> tuple[np.ndarray, np.ndarray]:
    mu, variance = logs.mean(axis=1), logs.var(axis=1, ddof=1)
    if not plain:
        # A mixed sample differs from the estimated mean by that estimate's error too.
        variance = moderate(variance, mu, logs.shape[1]) * (1 + 1 / logs.shape[1])
    return mu, np.clip(np.sqrt(variance), SMALLEST_SIGMA, LARGEST_SIGMA)


def count_parameters(counts: np.ndarray, size: np.ndarray, plain: bool) -> tuple[np.ndarray, np.ndarray]:
    """The log mean at size 1, and the root of the dispersion."""
    total = counts.sum(axis=1) + 0.25
    mean = total / size.sum()
    variance = ((counts - mean[:, None] * size) ** 2 / size).sum(axis=1) / (len(size) - 1) / mean**2
    if not plain:
        variance = moderate(variance, mean, len(size))
    dispersion = (variance - 1 / mean) / size.mean() + (0 if plain else 1 / total)
    return np.log(mean), np.clip(np.sqrt(np.maximum(dispersion, 0)), 0.05, LARGEST_SIGMA)
