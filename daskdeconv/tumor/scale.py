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
        # Genes far below all the rest were lost to the protocol or the annotation, not silenced.
        self.cumulative -= np.interp(np.log(self.edge(0.05) / 4), _GRID, self.cumulative, left=0)

    def _mass(self, allowed: np.ndarray, iterations: int) -> np.ndarray:
        """EM, for each column of allowed grid points."""
        mass = allowed
        for _ in range(iterations):
            mass = mass * (self.kernel.T @ (self.weight[:, None] / (self.kernel @ mass))) + 1e-18 * allowed
        return mass

    def edge(self, quantile: float | None = None) -> float:
        """A quantile of the ratios. The default is raised in a small panel, so that no one gene sets it."""
        quantile = quantile or float(np.clip(2 * self.weight.max(), EDGE_QUANTILE, 0.02))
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
    edges = np.array([_Ratios(mixed, normals, blend).edge() for blend in blends])
    support = np.exp((edges - edges.max()) / 0.01)
    blend = support @ blends / support.sum()
    ratios = _Ratios(mixed, normals, blend)

    share = evidence * (1 - ratios.edge()) / (1 - RESIDUAL)
    share = float(np.clip(share, _LEAST_SHARE, 0.99))
    # The edge of a normal cohort's ratios is well below 1, so only full evidence rules out that it is one.
    lower = float(np.clip(0.97 - ratios.edge(0.05), 0, share)) if evidence == 1 else 0.0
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
    its degrees of freedom from the samples' own covariance.
    """
    profiles, mean = np.column_stack([normal.mean for normal in normals]), values.mean(axis=1)
    level = (profiles.mean(axis=1) + mean) / 2 + 1e-100
    unit = level * np.sqrt(np.mean([normal.variance for normal in normals], axis=0) + 1e-3)
    basis, scaled = profiles / unit[:, None], values / unit[:, None]
    loadings = np.linalg.lstsq(basis, scaled)[0]
    outside = scaled - basis @ loadings
    direction = outside.mean(axis=1)
    distance = direction @ direction + 1e-12

    # The direction's variance if the cohort were normal tissue, in units of one sample's of each normal.
    shares = loadings.mean(axis=1) ** 2 / [normal.n for normal in normals]
    shares += (loadings**2).mean(axis=1) / values.shape[1]
    scatters = [_scatter(reference / unit[:, None]) for reference in references]
    traces, programmes, freedoms = np.array(scatters).T
    evidence = _significance(distance / (shares @ traces + 1e-12), programmes.min(), freedoms.min())
    if values.shape[1] > 3:
        # Few references give that test little power, but a normal cohort's own scatter would be as good.
        trace, programme, freedom = _scatter(outside)
        pooled = (freedom * trace * shares.sum() + freedoms.min() * shares @ traces) / (
            freedom + freedoms.min()
        )
        evidence = max(
            evidence, _significance(distance / (pooled + 1e-12), programme, freedom + freedoms.min())
        )
    return evidence, direction @ outside / distance


def _scatter(samples: np.ndarray) -> tuple[float, float, int]:
    """The trace of the genes' covariance, its effective rank, and the degrees of freedom behind both."""
    residual = samples[:, :200] - samples[:, :200].mean(axis=1, keepdims=True)
    gram, freedom = residual.T @ residual, residual.shape[1] - 1
    trace = np.trace(gram) / freedom
    if freedom == 1:
        return trace, 10.0, freedom  # two samples say nothing of the rank
    squares = ((gram**2).sum() - freedom * trace**2) / ((freedom - 1) * (freedom + 2))
    rank = max(trace**2 / (squares + 1e-12), 1)
    # A few samples that miss the main programmes overstate the rank, so it is drawn to their number.
    return trace, float(min(rank, np.sqrt(rank * freedom), 50)), freedom


def _significance(statistic: float, rank: float, freedom: float) -> float:
    """0 up to the F distribution's 95% point, rising to 1 at its 99.9% point."""
    from scipy.special import fdtri

    weak, strong = fdtri(rank, rank * freedom, [0.95, 0.999])
    return float(np.clip((statistic - weak) / (strong - weak), 0, 1))
