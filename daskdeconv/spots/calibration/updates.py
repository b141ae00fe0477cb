"""The two steps that a calibration alternates: divide counts among profiles, and update the profiles."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskdeconv.engine.graphs import split
from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.components import Components
from daskdeconv.mixture.fitting import ROUGH_TOLERANCE, make_fitter
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.rows import normalise, over_genes, over_types
from daskdeconv.spots.calibration.ambient import Ambient
from daskdeconv.spots.calibration.genes import platform_spread
from daskdeconv.spots.parameters import Parameters

OFF = 1e12  # a prior that no slide can outweigh
_GENES_AT_ONCE = 1000  # bounds the memory that thousands of types need
_MOST_HELD = 64  # types; rarer ones have too few counts to move the factors
UNKNOWN_PRIOR = 100.0  # counts of the slide's mean in an unknown profile, so that it rules no gene out


class Fit(NamedTuple):
    """Spots fitted with `profiles`. `counts` is each component's part of each gene, without ambient RNA."""

    rows: Rows
    profiles: np.ndarray
    proportions: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Belief:
    """What is held of a slide before a round's counts. `components` has the reference's own profiles."""

    components: Components
    reference_counts: np.ndarray  # (gene, type)
    weights: np.ndarray
    ambient: Ambient
    parameters: Parameters
    platform_hold: float = 1.0  # these two multiply the priors of the parameters
    refinement_hold: float = OFF

    def with_unknown(self, handicap: np.ndarray) -> "Belief":
        return replace(self, components=self.components.with_unknown(handicap))

    def fit(self, rows: Rows, profiles: np.ndarray, start: np.ndarray | None = None) -> Fit:
        """Fit spots and divide their counts. Shares too small to believe get none, as they feed on noise."""
        components, shown = self.components, self.ambient.blend(profiles)
        fitter = make_fitter(shown, self.weights, handicap=components.handicap, tolerance=ROUGH_TOLERANCE)
        shares = fitter.fit(rows, start=None if start is None else fitter.shares(start)).shares
        n_states = np.bincount(components.owner)[components.owner]
        abundance = np.bincount(components.owner, shares.sum(0))[components.owner] + 1e-3 * (len(shares) + 1)
        dirichlet = self.parameters.mixing * normalise(abundance / n_states, axis=0)
        believed = fitter.sharpen(rows, shares, dirichlet, self.parameters.effective_counts)
        return Fit(
            rows,
            profiles,
            fitter.proportions(shares),
            self.divide(rows, profiles, fitter.proportions(believed)),
        )

    def divide(self, rows: Rows, profiles: np.ndarray, proportions: np.ndarray) -> np.ndarray:
        ratios = row_tools.count_ratios(rows, self.ambient.blend(profiles), proportions)
        ratios *= 1 - self.ambient.share
        ratios *= profiles
        return ratios

    def spread(self, factor: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
        """The centred logarithms of platform factors, and how far they usually are from 0."""
        return platform_spread(
            factor, np.minimum(*(np.einsum("gk->g", each) for each in (counts, self.reference_counts)))
        )

    def factor(self, counts: np.ndarray) -> np.ndarray:
        """Each gene's platform factor, from counts by (gene, component)."""
        known, prior = self.components.known, self.platform_hold * self.parameters.platform_prior
        factor, profiles = np.ones(len(counts)), self.components.profiles
        if self.platform_hold == OFF:
            return factor
        totals, observed = over_genes(np.ones(len(counts)), counts) * known, over_types(counts, known)
        # If the prior gained as known counts dwindle, an unknown type would take over the platform's effects.
        prior *= max(totals.sum() / (counts.sum() + 1e-9), 1e-3)
        for _ in range(3):
            expected = over_types(profiles, totals / over_genes(factor, profiles))
            factor = (observed + prior) / (expected + prior)
        return self.held_in_place(factor, totals, observed, self.spread(factor, counts)[1])

    def held_in_place(
        self, factor: np.ndarray, totals: np.ndarray, observed: np.ndarray, spread: float
    ) -> np.ndarray:
        """Gene factors, less most of their mean over each type's genes. `totals` are the components' counts.

        Raising a type's markers and lowering its share give nearly the same counts, so that mean would drift
        wherever the spots' noise led. It is let go only as far as the factors `spread` from gene to gene.
        """
        components, logs = self.components, platform_spread(factor, observed)[0]
        amounts = totals + 0.1 * totals.mean()
        everything = over_types(components.profiles, amounts * components.known)
        parts = components.by_type(row_tools.rescaled(components.profiles, 1 / everything, amounts))
        if components.n_types > _MOST_HELD:
            parts = parts[:, row_tools.largest(over_genes(everything, parts), _MOST_HELD)]
        parts, root = parts.astype(np.float64), np.sqrt(observed * self.weights)
        weighted = parts * root[:, None]
        gram = weighted.T @ weighted
        by_type = np.linalg.solve(gram + np.diag(1e-5 * np.diag(gram) + 1e-9), (root * logs) @ weighted)
        return factor * np.exp(parts @ -by_type / (1 + (spread / self.parameters.platform_release) ** 2))

    def posterior(self, counts: np.ndarray) -> np.ndarray:
        """The reference's profiles, times a factor for each gene, times one for each gene and type."""
        components, parameters, known = self.components, self.parameters, self.components.known
        profiles = row_tools.times(components.profiles, self.factor(counts))
        if self.refinement_hold < OFF:
            totals = counts.sum(0, np.float64).astype(profiles.dtype)
            for genes in split(slice(0, len(counts)), _GENES_AT_ONCE):
                held = parameters.refinement_prior + parameters.reference_worth * self.reference_counts[genes]
                held *= self.refinement_hold
                expected = components.by_type(profiles[genes] * totals)
                change = (components.by_type(counts[genes]) + held) / (expected + held)
                profiles[genes, : known.sum()] *= change[:, components.owner[known]]
        profiles[:, ~known] = counts[:, ~known] + UNKNOWN_PRIOR * self.ambient.profile[:, None]
        return normalise(profiles, axis=0)
