"""Which genes are fitted, and with what weight."""

import numpy as np

from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.sums import add_excess_terms
from daskdeconv.mixture.profiles import specificity
from daskdeconv.spots.parameters import Parameters

_LEAST_SPECIFICITY = 0.02  # a gene that marks no type still tells how much RNA is left for the others
_WELL_MEASURED = 100  # counts, beyond which a gene's platform factor is as good as known


def count_weights(
    profiles: np.ndarray, variability: np.ndarray, depth: float, parameters: Parameters
) -> np.ndarray:
    """Poisson variance over the variance expected of a gene in a spot of this depth."""
    overdispersion = parameters.overdispersion * variability**parameters.variability_power
    return 1 / (1 + overdispersion * depth * profiles.mean(1))


def specificity_weights(profiles: np.ndarray, parameters: Parameters) -> np.ndarray:
    """More weight for genes that mark few types, and 1 on average over the information."""
    nats = specificity(profiles)
    weights = (nats + _LEAST_SPECIFICITY) ** parameters.specificity_power
    return weights / np.average(weights, weights=profiles.mean(1) * nats + 1e-300)


def choose_genes(
    profiles: np.ndarray, variability: np.ndarray, sample: Rows, parameters: Parameters
) -> np.ndarray:
    """A mask of the genes that say most about a transcript's type, or about what the reference lacks."""
    depth = row_tools.depths(sample)
    observed = row_tools.gene_totals(sample, len(profiles))
    weights = count_weights(profiles, variability, float(np.median(depth[depth > 0])), parameters)
    information = profiles.mean(1) * (specificity(profiles) + 1e-9) * weights
    most_expected = profiles.max(1) * observed.sum() + 1
    excess = np.maximum(observed, most_expected)
    surplus = excess * np.log(excess / most_expected) - excess + most_expected
    return row_tools.largest(information, parameters.most_genes) | row_tools.largest(
        surplus, parameters.surplus_genes
    )


def platform_spread(factor: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
    """The centred logarithms of platform factors, and their robust spread among well-measured genes."""
    weights = np.minimum(counts, _WELL_MEASURED) ** 2 + 1e-9
    logs = np.log(factor) - np.average(np.log(factor), weights=weights)
    return logs, float(1.25 * np.average(np.abs(logs), weights=weights))


def excess_variance(rows: Rows, profiles: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Each gene's squared residuals beyond counting noise, over its counts, in a spot of usual depth."""
    depth = row_tools.depths(rows)
    means = proportions * depth[:, None]
    say = np.minimum(np.median(depth) / np.maximum(depth, 1), 1) ** 2
    excess = np.zeros(len(profiles))
    add_excess_terms(rows, say, row_tools.mixed_shares(rows, profiles, means), excess)
    weighted = (np.sqrt(say)[:, None] * means).astype(np.float32)
    excess += np.einsum("gk,gk->g", profiles @ (weighted.T @ weighted), profiles)
    return np.maximum(excess, 0) / (row_tools.over_types(profiles, say @ means) + 10)


def marker_weights(profiles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(gene, type): how far each gene marks each type. A type's weights sum to 1, or to 0 if none does."""
    standing_out = min(2, profiles.shape[1] / 1.6)  # times the mean over types
    contrast = np.log(profiles / profiles.mean(1, keepdims=True) / standing_out + 1e-300)
    return row_tools.normalise(weights[:, None] * profiles * np.maximum(contrast, 0), axis=0)


def marker_support(
    rows: Rows, profiles: np.ndarray, proportions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each type's markers' counts over those that `profiles` expect, in the spots that were given it."""
    depth = row_tools.depths(rows)
    rows, profiles = row_tools.keep_genes(rows, weights > 0), profiles[weights > 0]
    expected = profiles * (depth @ proportions)
    seen = profiles * row_tools.count_ratios(rows, profiles, proportions)
    return np.exp(
        (marker_weights(profiles, weights[weights > 0]) * np.log((seen + 1) / (expected + 1))).sum(0)
    )
