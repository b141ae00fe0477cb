"""What each slide of a study has of its own: a factor for each gene, and its ambient RNA."""

from typing import NamedTuple

import numpy as np

from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.components import Components
from daskdeconv.mixture.fitting import rough_proportions
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.rows import normalise, over_genes, over_types, times
from daskdeconv.spots.calibration.ambient import Ambient, Background, ambient_profile, measure_ambient
from daskdeconv.spots.calibration.updates import Belief

_ROUNDS = 2
_LEAST_VARIANCE = 1e-4


class SlideEffects(NamedTuple):
    factor: np.ndarray
    ambient: Ambient


def slide_factor(rows: Rows, belief: Belief) -> np.ndarray:
    """Each gene's factor on one slide, against the study's profiles in `belief`.

    The factors are drawn toward 1 by as much as their spread is counting noise, so slides of one platform
    keep the same profiles. They may not shift the slide's composition, which is what a study compares.
    """
    components = belief.components
    factor, observed = np.ones(len(belief.weights)), row_tools.gene_totals(rows, len(belief.weights))
    if row_tools.n_rows(rows) < belief.parameters.fewest_spots:
        return factor
    depth = row_tools.totals(rows, factor)
    for _ in range(_ROUNDS):
        totals = depth @ rough_proportions(rows, times(components.profiles, factor), belief.weights)
        expected = over_types(components.profiles, totals / over_genes(factor, components.profiles))
        say = (expected / (expected + 10)) ** 2
        variance = np.average(np.log((observed + 1) / (expected + 1)) ** 2 - 1 / (expected + 1), weights=say)
        prior = 1 / max(variance, _LEAST_VARIANCE)
        factor = belief.held_in_place(
            (observed + prior) / (expected + prior), totals, observed, np.sqrt(1 / prior)
        )
    return factor


def slide_effects(
    rows: Rows, background: Background | None, belief: Belief, fitted: np.ndarray
) -> SlideEffects:
    """A slide's effects over all genes, from its spots and from a `belief` over the `fitted` ones."""
    own = row_tools.keep_genes(row_tools.without_wild_counts(rows, len(fitted)), fitted)
    own = row_tools.take(own, row_tools.totals(own, belief.weights) > 0)
    factor = np.ones(len(fitted))
    factor[fitted] = slide_factor(own, belief)
    profiles = times(belief.components.profiles, factor[fitted])
    share = measure_ambient(
        own, profiles, belief.weights, background and background.on(fitted), belief.parameters
    ).share
    return SlideEffects(
        factor, Ambient(share, ambient_profile(row_tools.gene_totals(rows, len(fitted)), background))
    )


def shared_belief(belief: Belief, components: Components, counts: np.ndarray, fitted: np.ndarray) -> Belief:
    """`belief` on the fitted genes, with each type's states as one profile, to measure slides against."""
    types = Components.of_types(normalise(components.merged(counts.sum(0)).profiles[fitted], axis=0))
    return Belief(
        types, belief.reference_counts[fitted], belief.weights[fitted], belief.ambient, belief.parameters
    )
