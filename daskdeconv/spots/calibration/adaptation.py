"""Adapting the reference's profiles to a sample of spots.

Platform factors come first, one for each gene. Only then can ambient RNA, states and unknown types be told
from the platform. With those in the model, little is left for a spare type to drift into, and each profile
can be refined. The sample is cut in two throughout, and each half is fitted with profiles from the other.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskdeconv.engine.executor import Threads
from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.components import Components
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.sums import weighted_log_sum
from daskdeconv.mixture.profiles import borrowing_strength, lightly_shrunk
from daskdeconv.mixture.rows import normalise, over_genes, over_types
from daskdeconv.mixture.states import States, split_types
from daskdeconv.spots.calibration import genes, unknown
from daskdeconv.spots.calibration.ambient import Ambient, Background, ambient_profile, measure_ambient
from daskdeconv.spots.calibration.slides import slide_factor
from daskdeconv.spots.calibration.updates import OFF, Belief, Fit
from daskdeconv.spots.parameters import Parameters

_BORROWINGS = (0.0, 0.5, 1.0)
_PLATFORM_HOLDS = (1.0, 8.0, 64.0, OFF)
_REFINEMENT_HOLDS = (1.0, 4.0, 16.0, OFF)


class ShrunkReference:
    """What adaptation needs of a signature. Its profiles are (gene, type), shrunk lightly and in full."""

    def __init__(self, counts: np.ndarray, variability: np.ndarray, states: States, threads: Threads) -> None:
        self.counts, self.variability, self.states = counts, variability, states
        self._light = lightly_shrunk(counts)
        self._borrowed = borrowing_strength(counts, self._light, threads)

    def profiles(self, borrowing: float = 0.5, genes: np.ndarray | slice = slice(None)) -> np.ndarray:
        if self._light is self._borrowed:
            return self._light[genes]
        return self._light[genes] + borrowing * (self._borrowed[genes] - self._light[genes])

    def settle(self, borrowing: float) -> None:
        """Keep just the chosen profiles, since with thousands of types each set is large."""
        self._light = self._borrowed = self.profiles(borrowing)


class Adapted(NamedTuple):
    """Over all genes. `belief` has the profiles that adaptation began with, and the gene weights."""

    belief: Belief
    borrowing: float
    moved: float  # the share of a spot that refining moved between types
    doubt: np.ndarray  # of each unknown component
    counts: np.ndarray
    proportions: np.ndarray


class _Halves:
    """The sample on the fitted genes, and the latest fit of each half of it."""

    def __init__(self, rows: Rows, belief: Belief, profiles: np.ndarray, threads: Threads) -> None:
        self.rows, self.belief, self._threads = rows, belief, threads
        self._first = np.arange(row_tools.n_rows(rows)) % 2 == 0
        parts = row_tools.take(rows, self._first), row_tools.take(rows, ~self._first)
        self.fits = threads.map(belief.fit, parts, profiles)

    @property
    def counts(self) -> np.ndarray:
        return self.fits[0].counts + self.fits[1].counts

    @property
    def proportions(self) -> np.ndarray:
        joined = np.empty((len(self._first), self.fits[0].proportions.shape[1]))
        joined[self._first], joined[~self._first] = (fit.proportions for fit in self.fits)
        return joined

    def believe(self, **changes: object) -> None:
        self.belief = replace(self.belief, **changes)  # type: ignore[arg-type]

    def advance(self) -> None:
        self.fits = self._threads.map(_refit, [self.fits, self.fits[::-1]], self.belief)

    def held_out(self, **changes: object) -> float:
        """The log-likelihood of each half under the profiles that the other proposes, with these beliefs."""
        belief = replace(self.belief, **changes)  # type: ignore[arg-type]
        return sum(self._threads.map(_log_likelihood, [self.fits, self.fits[::-1]], belief))


def _refit(halves: Sequence[Fit], belief: Belief) -> Fit:
    own, other = halves
    return belief.fit(own.rows, belief.posterior(other.counts), own.proportions)


def _log_likelihood(halves: Sequence[Fit], belief: Belief) -> float:
    fit, other = halves
    weights, shown = belief.weights, belief.ambient.blend(belief.posterior(other.counts))
    shares = normalise(fit.proportions * (weights @ belief.ambient.blend(fit.profiles)), axis=1)
    means = row_tools.mixed_shares(fit.rows, shown, shares / (weights @ shown))
    return weighted_log_sum(fit.rows, weights, means)


def _excess_variance(fit: Fit, ambient: Ambient) -> np.ndarray:
    return genes.excess_variance(fit.rows, ambient.blend(fit.profiles), fit.proportions)


def _boldest(holds: Sequence[float], score: Callable[[float], float], least_gain: float) -> float:
    """The weakest hold on the profiles that does better on held-out counts than the next."""
    for (hold, own), (_, following) in pairwise((hold, score(hold)) for hold in holds):
        if own > following + least_gain:
            return hold
    return holds[-1]


class _Adaptation:
    def __init__(
        self,
        reference: ShrunkReference,
        sample: Rows,
        fitted: np.ndarray,
        parameters: Parameters,
        threads: Threads,
    ) -> None:
        self.reference, self.fitted, self.parameters, self.threads = reference, fitted, parameters, threads
        rows = row_tools.keep_genes(sample, fitted)
        self.depth = float(np.median(row_tools.depths(rows)))
        self.borrowing, self.moved, self.doubt = 0.5, 0.0, np.zeros(0)
        self.whole = Components.of_types(reference.profiles())
        components = self._on_fitted(self.whole)
        self.specificity = genes.specificity_weights(components.profiles, parameters)
        mean = normalise(row_tools.gene_totals(rows, fitted.sum()) + 0.01, axis=0)
        weights = self._count_weights(components.profiles) * self.specificity
        belief = Belief(components, reference.counts[fitted], weights, Ambient(0.0, mean), parameters)
        self.halves = _Halves(rows, belief, components.profiles, threads)

    def _on_fitted(self, components: Components) -> Components:
        return components.with_profiles(normalise(components.profiles[self.fitted], axis=0))

    def _count_weights(self, profiles: np.ndarray) -> np.ndarray:
        return genes.count_weights(
            profiles, self.reference.variability[self.fitted], self.depth, self.parameters
        )

    def choose_borrowing(self) -> None:
        def score(borrowing: float) -> float:
            profiles = self.reference.profiles(borrowing, self.fitted)
            return self.halves.held_out(components=Components.of_types(normalise(profiles, axis=0)))

        self.borrowing = max(_BORROWINGS, key=score)
        self.reference.settle(self.borrowing)
        self.whole = Components.of_types(self.reference.profiles())
        self.halves.believe(components=self._on_fitted(self.whole))

    def fit_platform(self) -> None:
        halves = self.halves
        hold = _boldest(
            _PLATFORM_HOLDS, lambda hold: halves.held_out(platform_hold=hold), self.parameters.least_gain
        )
        halves.believe(platform_hold=hold)
        halves.believe(weights=self._count_weights(halves.belief.posterior(halves.counts)) * self.specificity)
        halves.advance()

    def level_slides(self, slide: np.ndarray) -> None:
        """Divide each slide's own factors out, or they would pass for differences between types."""
        halves, (indptr, gene, counts) = self.halves, self.halves.rows
        profiles = halves.belief.posterior(halves.counts)
        shared = replace(halves.belief, components=Components.of_types(profiles))
        sampled = np.flatnonzero(np.bincount(slide) >= self.parameters.fewest_spots)
        factors = np.ones((slide.max() + 1, len(profiles)), np.float32)
        if len(sampled):
            parts = [row_tools.take(halves.rows, slide == number) for number in sampled]
            factors[sampled] = self.threads.map(slide_factor, parts, shared)
        levelled = indptr, gene, counts / factors[np.repeat(slide, np.diff(indptr)), gene]
        self.halves = _Halves(levelled, halves.belief, profiles, self.threads)

    def fit_ambient(self, background: Background | None) -> None:
        halves = self.halves
        profiles = halves.belief.posterior(halves.counts)
        weights = self._count_weights(profiles) * self.specificity
        off_tissue = background and background.on(self.fitted)
        halves.believe(
            weights=weights,
            ambient=measure_ambient(halves.rows, profiles, weights, off_tissue, self.parameters),
        )
        halves.advance()

    def add_components(self) -> None:
        """Split common types into states, and add the types that the reference lacks."""
        halves, parameters, states = self.halves, self.parameters, self.reference.states
        factor = halves.belief.factor(halves.counts)
        spread = halves.belief.spread(factor, halves.counts)[1]
        worth = states.gain * halves.proportions.mean(0)[states.cell_type]
        worth[worth < parameters.state_gain * (1 + (spread / parameters.state_spread) ** 2)] = 0
        every_state = split_types(
            halves.belief.components.profiles,
            states._replace(counts=states.counts[self.fitted]),
            np.ones(len(worth), bool),
        )
        self.whole = split_types(
            self.whole.profiles, states, row_tools.largest(worth, 2 * parameters.most_splits)
        )
        halves.believe(components=self._on_fitted(self.whole))
        profiles = halves.belief.components.times(factor).profiles
        if parameters.unknown_candidates:
            # A missing type's markers are common on the slide alone, and so are weighted by the slide's mean.
            level = np.maximum(profiles.mean(1), halves.belief.ambient.profile)[:, None]
            searching = replace(halves.belief, weights=self._count_weights(level))
            profiles, self.doubt = unknown.search(halves.rows, searching, profiles, every_state, self.threads)
            handicap = parameters.unknown_handicap + self.doubt * parameters.doubt_handicap
            handicap *= min(spread + 0.1, 1)  # on the reference's own platform, known types fit closely
            halves.belief = halves.belief.with_unknown(handicap)
            self.whole = self.whole.with_unknown(handicap)
        self.halves = _Halves(halves.rows, halves.belief, profiles, self.threads)

    def weigh_genes(self) -> None:
        """Give less weight to the genes that the slide shows to be erratic."""
        halves, belief, counts = self.halves, self.halves.belief, self.halves.counts
        shown = belief.components.with_profiles(replace(belief, refinement_hold=OFF).posterior(counts))
        profiles = shown.merged(counts.sum(0, np.float64)).profiles
        excess = self.threads.map(_excess_variance, halves.fits, belief.ambient)
        variance = 1 / self._count_weights(profiles) + np.mean(excess, axis=0)
        halves.believe(weights=genes.specificity_weights(profiles, self.parameters) / variance)

    def refine(self) -> None:
        halves, parameters = self.halves, self.parameters
        hold = _boldest(
            _REFINEMENT_HOLDS, lambda hold: halves.held_out(refinement_hold=hold), parameters.least_gain
        )
        halves.believe(refinement_hold=hold)
        before = halves.proportions
        for _ in range(parameters.refinement_rounds):
            halves.advance()
        self.moved = np.abs(self.whole.by_type(halves.proportions - before)).sum(1).mean() / 2

    def on_all_genes(self, sample: Rows, background: Background | None) -> Adapted:
        """Divide the counts of the other genes too, by the proportions that the fitted ones gave."""
        halves, fitted, whole = self.halves, self.fitted, self.whole
        observed = row_tools.gene_totals(sample, len(fitted))
        weights = np.zeros(len(fitted))
        weights[fitted] = halves.belief.weights
        ambient = halves.belief.ambient._replace(profile=ambient_profile(observed, background))
        belief = replace(
            halves.belief,
            components=whole,
            reference_counts=self.reference.counts,
            weights=weights,
            ambient=ambient,
        )

        seen = over_genes(halves.belief.factor(halves.counts), whole.profiles[fitted])
        seen[~whole.known] = seen[whole.known].mean()
        expected = over_types(whole.profiles, halves.counts.sum(0, np.float64) / (1 - ambient.share) / seen)
        profiles = whole.profiles * ((observed + 1) / (expected + 1)).astype(np.float32)[:, None]
        profiles[fitted] = seen * (halves.fits[0].profiles + halves.fits[1].profiles) / 2
        totals = profiles.sum(0, np.float64)
        profiles /= totals
        proportions = normalise(halves.proportions * totals / seen, axis=1)
        counts = belief.divide(sample, profiles, proportions)
        counts[fitted] = halves.counts
        return Adapted(belief, self.borrowing, self.moved, self.doubt, counts, proportions)


def adapt(
    reference: ShrunkReference,
    sample: Rows,
    slide: np.ndarray,
    fitted: np.ndarray,
    background: Background | None,
    parameters: Parameters,
    threads: Threads,
) -> Adapted:
    """Learn what a sample says of the profiles. Each spot has a `slide`, and counts on `fitted` genes."""
    adaptation = _Adaptation(reference, sample, fitted, parameters, threads)
    if len(slide) < parameters.fewest_spots or not parameters.adapt:
        adaptation.halves.believe(platform_hold=OFF)
        return adaptation.on_all_genes(sample, background)
    adaptation.choose_borrowing()
    adaptation.fit_platform()
    if slide.any():
        adaptation.level_slides(slide)
    adaptation.fit_ambient(background)
    adaptation.add_components()
    adaptation.weigh_genes()
    adaptation.refine()
    adaptation.weigh_genes()
    return adaptation.on_all_genes(sample, background)
