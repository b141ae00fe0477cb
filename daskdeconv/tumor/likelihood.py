"""The penalised likelihood of a panel of genes, under either model, with its gradient and information.

Parameters are in natural logs. A gene's free parameters are the tumour's mu and log sigma. A sample enters
through its log weights: proportion times size factor, for each component.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskdeconv.tumor.lognormal import pair_scores, triple_scores
from daskdeconv.tumor.mode import modal_shares
from daskdeconv.tumor.negative_binomial import count_scores

OUTLIER_DENSITY = 1e-4
"""On the log scale: one value in a thousand is taken to lie anywhere in a range of e^10."""
SMALLEST_SIGMA, LARGEST_SIGMA = 0.02 * np.log(2), 2.0
_PRIOR_PRECISION = np.array([1.5, 0.7]) ** -2.0


@dataclass(frozen=True)
class Panel:
    """Some genes' values in every sample, and what the references say of them."""

    values: np.ndarray
    """Genes by samples: counts, or for the log-normal model their logs."""
    normal_mu: np.ndarray
    normal_sigma: np.ndarray
    centre: np.ndarray
    """For each gene, a plausible mu and log sigma of the tumour."""
    counts: bool
    plain: bool

    def __getitem__(self, genes: Any) -> "Panel":
        arrays = (self.values, self.normal_mu, self.normal_sigma, self.centre)
        values, mu, sigma, centre = (np.ascontiguousarray(array[genes]) for array in arrays)
        return Panel(values, mu, sigma, centre, self.counts, self.plain)

    def __len__(self) -> int:
        return len(self.values)

    def parameters(self, tumor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """mu and sigma of all components."""
        mu = np.column_stack([self.normal_mu, tumor[:, 0]])
        sigma = np.column_stack([self.normal_sigma, np.exp(tumor[:, 1])])
        return np.ascontiguousarray(mu), np.ascontiguousarray(sigma)


class Terms(NamedTuple):
    """Each gene's objective and its gradient, and the gradient by each sample's log weights."""

    value: np.ndarray
    by_gene: np.ndarray
    by_sample: np.ndarray


def _scores(panel: Panel, tumor: np.ndarray, log_weight: np.ndarray) -> np.ndarray:
    density = count_scores if panel.counts else pair_scores if log_weight.shape[1] == 2 else triple_scores
    return density(panel.values, *panel.parameters(tumor), np.ascontiguousarray(log_weight))


def _penalty(panel: Panel, tumor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The prior's log density, gradient and precision. The plain model has only walls, far out."""
    gap = tumor - panel.centre
    inside = np.clip(tumor[:, 1], np.log(SMALLEST_SIGMA), np.log(LARGEST_SIGMA))
    beyond = np.column_stack([gap[:, 0] - np.clip(gap[:, 0], -7, 7), tumor[:, 1] - inside])
    precision = 0 * _PRIOR_PRECISION if panel.plain else _PRIOR_PRECISION
    value = -0.5 * (precision * gap**2 + 100 * beyond**2).sum(axis=1)
    return value, -precision * gap - 100 * beyond, precision + 100 * (beyond != 0) + 0.05


def terms(panel: Panel, tumor: np.ndarray, log_weight: np.ndarray) -> Terms:
    last = log_weight.shape[1]
    scores = _scores(panel, tumor, log_weight)
    log_density, slopes = scores[0], scores[1 : last + 2]
    if not panel.plain:
        outlier = np.log(OUTLIER_DENSITY) - (np.log1p(panel.values) if panel.counts else panel.values)
        odds = np.exp(np.maximum(log_density - outlier, -200.0))
        log_density = outlier + np.log(1 + odds)
        slopes *= odds / (1 + odds)
    prior, pull, _ = _penalty(panel, tumor)
    return Terms(log_density.sum(axis=1) + prior, slopes[-2:].sum(axis=2).T + pull, slopes[:-1].sum(axis=1).T)


def information(panel: Panel, tumor: np.ndarray, log_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The diagonal blocks of the expected information, for genes and for samples' log weights.

    The sum is treated as one log-normal of the same variance, which is close and always positive definite.
    """
    mu, sigma = panel.parameters(tumor)
    shares = np.exp(mu.T)[:, :, None] * np.exp(log_weight.T)[:, None, :]
    mean = shares.sum(axis=0)
    shares /= mean
    parts = (shares * sigma.T[:, :, None]) ** 2
    spread = parts.sum(axis=0)
    noise = 1 / mean if panel.counts else 0.0
    inverse = 1 / (spread + noise)
    # Derivatives of the standardised mean and of the log standard deviation.
    shift = shares * np.sqrt(inverse)
    widen = (parts - shares * spread) * (np.sqrt(2) * inverse)
    by_sigma = parts[-1] * (np.sqrt(2) * inverse)

    gene = np.empty((len(panel), 2, 2))
    gene[:, 0, 0] = (shift[-1] ** 2 + widen[-1] ** 2).sum(axis=1)
    gene[:, 0, 1] = gene[:, 1, 0] = (widen[-1] * by_sigma).sum(axis=1)
    gene[:, 1, 1] = (by_sigma**2).sum(axis=1)
    gene[:, [0, 1], [0, 1]] += _penalty(panel, tumor)[2]
    return gene, np.einsum("cgi,dgi->icd", shift, shift) + np.einsum("cgi,dgi->icd", widen, widen)


def split(panel: Panel, tumor: np.ndarray, log_weight: np.ndarray) -> np.ndarray:
    """Each component's share of each value: at the joint mode or, for counts, the conditional mean."""
    if not panel.counts:
        return modal_shares(panel.values, *panel.parameters(tumor), np.ascontiguousarray(log_weight))
    from_tumor = _scores(panel, tumor, log_weight)[-1]
    normals = np.exp(panel.normal_mu.T)[:, :, None] * np.exp(log_weight.T)[:-1, None, :]
    return np.concatenate([normals / normals.sum(axis=0) * (1 - from_tumor), from_tumor[None]])


def first_guess(panel: Panel, log_weight: np.ndarray) -> np.ndarray:
    """The tumour's parameters by the method of moments."""
    size = np.exp(log_weight).sum(axis=1)
    share = np.exp(log_weight) / size[:, None]
    values = (panel.values + 0.1 / len(size) if panel.counts else np.exp(panel.values)) / size
    inflation = 0.0 if panel.counts else panel.normal_sigma**2 / 2
    normal = np.exp(panel.normal_mu + inflation)
    weight = share[:, -1] / share[:, -1].sum()
    mean = (values * weight).sum(axis=1)
    share_of = weight @ share
    part = np.maximum(mean - (normal * share_of[:-1]).sum(axis=1), 0.05 * mean * share_of[-1])
    # Where the tumour's part is lost in the noise, the moments say nothing.
    noise = mean * panel.normal_sigma.mean(axis=1) / np.sqrt(len(size))
    trust = 1 / (1 + (noise / (3 * mean * share_of[-1])) ** 2)
    mu = panel.centre[:, 0] + trust * (np.log(part / share_of[-1]) - panel.centre[:, 0])
    return np.column_stack([mu, np.maximum(panel.centre[:, 1], np.log(0.2))])
