"""The overall scale of the tumour shares, which the likelihood of the mixtures barely identifies.

Scaling all tumour shares and moving the tumour's profile to match leaves every mean unchanged. But the
tumour cannot express less than nothing, so a gene's ratio of mixed to normal expression is at least the
normal share, and reaches it if the tumour has silenced the gene. The scale is read from the lower edge of
those ratios, once their sampling noise has been removed: the least tumour that explains the data.
"""

from typing import NamedTuple

import numpy as np

from daskdeconv.tumor.moments import Moments, moderated, moments_of

BRIGHT_GENES = 2000
"""Only each normal's brightest genes are used: background and sampling noise hide the edge among the rest."""
EDGE_QUANTILE = 0.005
RESIDUAL, LARGEST_RESIDUAL = 0.02, 0.25
"""What genes at the edge are taken to keep, in the tumour, of their normal expression; and at most."""
_LEAST_SHARE = 1e-3
_GRID = np.linspace(-5.0, 0.5, 221)


class Scale(NamedTuple):
    """The mean proportions of the cohort, with samples weighted by `weight`."""

    mean: np.ndarray
    weight: np.ndarray
    lower: float
    upper: float
    """Bounds on the mean tumour share."""
    split_error: float
    """How far the first normal's part of all normal signal may be off."""
    candidates: np.ndarray
    log_likelihood: np.ndarray
    """Of the genes' ratios, at each candidate for the mean tumour share."""


class _Ratios:
    """The distribution over genes of log(mixed / normal), by non-parametric maximum likelihood on a grid."""

    def __init__(self, mixed: Moments, normals: list[Moments], blend: np.ndarray) -> None:
        parts = blend[:, None] * np.array([normal.mean for normal in normals])
        genes = np.argsort(-parts.sum(axis=0), kind="stable")[:BRIGHT_GENES]
        genes = genes[parts[:, genes].sum(axis=0) > 0]
        level = parts[:, genes].sum(axis=0)
        variance = mixed.variance[genes] / mixed.n + 2e-4
        for part, normal in zip(parts, normals, strict=True):
            variance += (part[genes] / level) ** 2 * normal.variance[genes] / normal.n
        ratio = np.clip(np.log(mixed.mean[genes] / level + 1e-9), _GRID[0], _GRID[-1])
        # Bright, steady genes count for more, but no handful of them may decide.
        weight = np.sqrt(np.minimum(level, np.quantile(level, 0.98))) / (variance + 0.15**2)
        self.weight = (weight / weight.sum()).astype(np.float32)
        # Student's t: with few references, some genes are far noisier than they seem.
        freedom = min(normal.n for normal in normals) + 1
        distance = ((ratio[:, None] - _GRID) ** 2 / variance[:, None]).astype(np.float32)
        self.kernel = np.exp(np.maximum(-(freedom + 1) / 2 * np.log1p(distance / freedom), -15))
        self.cumulative = np.cumsum(self._mass(np.ones((len(_GRID), 1), np.float32), 60))

    def _mass(self, allowed: np.ndarray, iterations: int) -> np.ndarray:
        """EM, for each column of allowed grid points."""
        mass = allowed
        for _ in range(iterations):
            mass = mass * (self.kernel.T @ (self.weight[:, None] / (self.kernel @ mass))) + 1e-18 * allowed
        return mass

    def edge(self, quantile: float) -> float:
        half_step = (_GRID[1] - _GRID[0]) / 2
        return float(np.exp(np.interp(quantile, self.cumulative, _GRID + half_step)))

    def log_likelihood(self, edges: np.ndarray) -> np.ndarray:
        """The best that can be reached with no gene below each edge."""
        mass = self._mass((_GRID[:, None] >= np.log(edges)).astype(np.float32), 25)
        return (self.weight @ np.log(self.kernel @ mass)).astype(float) / float(self.weight @ self.weight)


def estimate_scale(values: np.ndarray, references: list[np.ndarray]) -> Scale:
    """From the normalised values of the bright genes in the mixed samples and in each reference."""
    normals = [moderated(moments_of(reference)) for reference in references]
    evidence, excess = _departure(values, references, normals)
    # The purest samples show the edge best, but without clear evidence they are only the oddest ones.
    weight = (1 - evidence) + evidence * np.maximum(excess, 0) + 1e-3
    weight /= weight.sum()
    mixed = _weighted_moments(values, weight, excess, normals)

    splits = np.linspace(0.02, 0.98, 13) if len(normals) == 2 else np.ones(1)
    blends = np.column_stack([splits, 1 - splits])[:, : len(normals)]
    edges = np.array([_Ratios(mixed, normals, blend).edge(EDGE_QUANTILE) for blend in blends])
    support = np.exp((edges - edges.max()) / 0.01)
    blend = support @ blends / support.sum()
    ratios = _Ratios(mixed, normals, blend)

    share = evidence * (1 - ratios.edge(EDGE_QUANTILE)) / (1 - RESIDUAL)
    share = float(np.clip(share, _LEAST_SHARE, 0.99))
    lower = float(np.clip(evidence * (1 - ratios.edge(0.05)) - 0.03, 0, share))
    upper = float(np.clip((1 - ratios.edge(EDGE_QUANTILE / 2)) / (1 - LARGEST_RESIDUAL) + 0.01, share, 1))
    split_error = np.abs(splits - blend[0])[edges > edges.max() - 0.02].max() + 0.05 * (len(normals) - 1)
    candidates = np.linspace(0.0, 0.96, 25)
    mean = np.append((1 - share) * blend, share)
    return Scale(mean, weight, lower, upper, split_error, candidates, ratios.log_likelihood(1 - candidates))


def _weighted_moments(
    values: np.ndarray, weight: np.ndarray, excess: np.ndarray, normals: list[Moments]
) -> Moments:
    """The weighted mean profile. Variation that follows the tumour share is no error of that mean."""
    n, mean = 1 / (weight @ weight), values @ weight
    residual = values - mean[:, None]
    if len(weight) > 3:
        trend = excess - weight @ excess
        residual -= np.outer(residual @ (weight * trend) / (weight @ trend**2 + 1e-12), trend)
    freedom = max(n - 1 - (len(weight) > 3), 0.0)
    # With few samples, the references' spread stands in.
    prior = np.mean([normal.variance for normal in normals], axis=0)
    squares = n * (residual**2 @ weight) / np.maximum(mean, 1e-100) ** 2
    return Moments(mean, (squares + 2 * prior) / (freedom + 2), n)


def _departure(
    values: np.ndarray, references: list[np.ndarray], normals: list[Moments]
) -> tuple[float, np.ndarray]:
    """Whether the cohort's mean is more than a blend of normals, from 0 to 1; and each sample's part in that.

    Normal samples vary along a few shared programmes, so genes are far from independent. The F test takes
    its degrees of freedom from the references' own covariance.
    """
    from scipy.special import fdtri

    profiles, mean = np.column_stack([normal.mean for normal in normals]), values.mean(axis=1)
    level = (profiles.mean(axis=1) + mean) / 2 + 1e-100
    unit = level * np.sqrt(np.mean([normal.variance for normal in normals], axis=0) + 1e-3)
    basis, scaled = profiles / unit[:, None], values / unit[:, None]
    loadings = np.linalg.lstsq(basis, scaled)[0]
    outside = scaled - basis @ loadings
    direction = outside.mean(axis=1)
    distance = direction @ direction + 1e-12

    expected, freedom, n_least = 1e-12, np.inf, min(normal.n for normal in normals)
    for reference, normal, loading in zip(references, normals, loadings, strict=True):
        residual = (reference[:, :200] - reference[:, :200].mean(axis=1, keepdims=True)) / unit[:, None]
        gram, m = residual.T @ residual, residual.shape[1] - 1
        trace = np.trace(gram) / m
        expected += trace * (loading.mean() ** 2 / normal.n + np.mean(loading**2) / len(loading))
        # An unbiased estimate of tr(covariance^2); two samples allow none.
        squares = ((gram**2).sum() - m * trace**2) / ((m - 1) * (m + 2)) if m > 1 else trace**2 / 10
        freedom = min(freedom, np.clip(trace**2 / (squares + 1e-12), 1, 50))
    weak, strong = fdtri(freedom, freedom * (n_least - 1), [0.95, 0.999])
    evidence = np.clip((distance / expected - weak) / (strong - weak), 0, 1)
    return float(evidence), direction @ outside / distance
