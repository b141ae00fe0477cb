"""From a reference's summed counts to each type's expression profile."""

import numpy as np

from daskdeconv.engine.executor import Threads
from daskdeconv.engine.graphs import split
from daskdeconv.mixture.kernels.posterior import shape_log_likelihoods
from daskdeconv.mixture.rows import normalise

PSEUDOCOUNT = 0.3
_UNSEEN = 0.05  # the count that stands in for a gene that the whole reference lacks

# Gamma shapes for a type's expression over that predicted from the other types: from a marker to a copy.
_SHAPES = np.array([0.3, 1.5, 8.0, 50.0])[:, None]
_TRAINING_GENES = 1500
_ITERATIONS = 15
_TYPES_AT_ONCE = 8


def lightly_shrunk(counts: np.ndarray) -> np.ndarray:
    """Gamma-Poisson shrinkage toward each gene's mean share, so that no type rules a gene out."""
    depth = counts.sum(0)
    mean_share = np.maximum(counts @ (1 / depth) / len(depth), _UNSEEN / depth.sum())
    shrunk = np.add(counts, PSEUDOCOUNT, dtype=np.float32)  # thousands of types need single precision to fit
    shrunk /= np.add.outer(PSEUDOCOUNT / mean_share, depth, dtype=np.float32)
    return normalise(shrunk, axis=0)


def _predict_from_others(counts: np.ndarray, light: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Each type's profile as a non-negative mixture of the other types, and of those pooled."""
    depth, n_types = counts.sum(0), counts.shape[1]
    pooled = np.empty(counts.shape, np.float32)
    pooled = normalise(np.subtract(counts.sum(1, keepdims=True) + 0.5, counts, out=pooled), axis=0)
    others, rest = light[training], pooled[training]
    weights = (1 / (1 + 0.1 * depth * others.mean(1, keepdims=True))).astype(np.float32)
    observed = (weights * counts[training] / depth + 1e-20).astype(np.float32)
    others_sum, rest_sum = others.T @ weights, (rest * weights).sum(0)
    mixture = (1 - np.eye(n_types, dtype=np.float32)) / n_types
    rest_share = np.full(n_types, 1 / n_types, np.float32)
    for _ in range(_ITERATIONS):
        ratio = observed / (others @ mixture + rest * rest_share)
        mixture *= others.T @ ratio / others_sum
        rest_share *= (rest * ratio).sum(0) / rest_sum
    pooled *= rest_share
    pooled += light @ mixture
    return normalise(pooled, axis=0)


def _posterior_mean(counts: np.ndarray, predicted: np.ndarray, training: np.ndarray) -> np.ndarray:
    """One type's expected counts, under a mixture of gamma priors around the prediction."""
    likelihood = np.empty((len(_SHAPES), len(counts)))
    shape_log_likelihoods(counts, predicted, _SHAPES[:, 0].copy(), likelihood)
    likelihood = np.exp(likelihood - likelihood.max(0))
    prior, seen = np.full(len(_SHAPES), 1 / len(_SHAPES)), likelihood[:, training]
    for _ in range(_ITERATIONS):
        prior = prior * (seen @ (1 / (prior @ seen))) / len(training) + 1e-6
    return (
        predicted * (prior @ (likelihood * (counts + _SHAPES) / (predicted + _SHAPES))) / (prior @ likelihood)
    )


def borrowing_strength(counts: np.ndarray, light: np.ndarray, threads: Threads) -> np.ndarray:
    """Empirical-Bayes profiles: each type leans on the types like it, except in the genes that mark it.

    The noise of a type with few cells otherwise makes its share leak to its better-measured neighbours.
    """
    by_expression = np.argsort(light.sum(1), kind="stable")
    step = -(-len(counts) // _TRAINING_GENES)
    training = by_expression[step // 2 :: step]
    profiles = _predict_from_others(counts, light, training)

    def update(types: slice) -> None:
        rows = profiles[:, types].T.copy()
        for own, profile in zip(counts[:, types].T.copy(), rows, strict=True):
            profile[:] = normalise(_posterior_mean(own, profile * own.sum(), training), axis=0)
        profiles[:, types] = rows.T

    threads.map(update, split(slice(0, counts.shape[1]), _TYPES_AT_ONCE))
    return profiles


def specificity(profiles: np.ndarray) -> np.ndarray:
    """The nats that one count of each gene gives about its type. A platform's factors do not change it."""
    odds = normalise(profiles, axis=1) * profiles.shape[1]
    odds *= np.log(odds + 1e-30)
    return np.maximum(odds.mean(1, np.float64), 0)
