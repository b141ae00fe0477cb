"""Types that the slide holds and the reference lacks.

Groups of spots with like residuals are tried as new types. Most turn out to be states of known ones. One is
kept only if it has markers of its own and lacks those of every known type.
"""

import numpy as np

from daskdeconv.engine.executor import Threads
from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.components import Components
from daskdeconv.mixture.fitting import rough_proportions
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.profiles import specificity
from daskdeconv.mixture.rows import normalise
from daskdeconv.spots.calibration.genes import marker_weights
from daskdeconv.spots.calibration.updates import UNKNOWN_PRIOR, Belief, Fit

_MOST_SPOTS = 1200
_GENES = 1500
_DIMENSIONS = 8
_GROUP_SHARE, _SMALLEST_GROUP = 0.02, 6
_LEAST_SHARE, _MOST_TYPES = 0.005, 40  # of the types that a candidate is compared with
_FARTHEST = 200  # spots that are tried as the centre of a group


def _group_size(rows: Rows) -> int:
    return max(int(_GROUP_SHARE * row_tools.n_rows(rows)), _SMALLEST_GROUP)


def _principal_scores(residuals: np.ndarray) -> np.ndarray:
    """Each spot's place along the leading principal components, by a few steps of subspace iteration."""
    residuals -= residuals.mean(0)
    basis = np.random.default_rng(0).standard_normal((len(residuals), 2 * _DIMENSIONS), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(residuals @ (residuals.T @ basis))[0]
    vectors, lengths, _ = np.linalg.svd(basis.T @ residuals, full_matrices=False)
    return (basis @ vectors * lengths)[:, :_DIMENSIONS]


def _candidate_counts(rows: Rows, profiles: np.ndarray, proportions: np.ndarray, number: int) -> np.ndarray:
    """(gene, candidate): the summed counts of the groups of spots that stray farthest from their fit."""
    genes = row_tools.largest(row_tools.gene_totals(rows, len(profiles)), _GENES)
    depth = row_tools.depths(rows)
    expected = (depth[:, None] * proportions).astype(np.float32) @ profiles[genes].T.astype(np.float32)
    scores = _principal_scores(row_tools.standardised(row_tools.dense(rows, genes), expected))
    size, groups = _group_size(rows), []
    for _ in range(number):
        distance = np.linalg.norm(scores, axis=1) + 1e-9
        farthest = np.argsort(-distance, kind="stable")[:_FARTHEST]
        along = (scores[farthest] / distance[farthest, None]) @ scores.T
        reach = np.partition(along, -size, axis=1)[:, -size:].mean(1)
        group = row_tools.largest(along[reach.argmax()], size)
        groups.append(row_tools.gene_totals(rows, len(profiles), group))
        direction = scores[group].sum(0)
        direction /= np.linalg.norm(direction) + 1e-9
        scores = scores - np.outer(np.maximum(scores @ direction, 0), direction)
    return np.stack(groups, axis=1)


def _known_part(shares: np.ndarray, totals: np.ndarray, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How much of each candidate the known profiles make up, if their markers alone decide.

    A gene's excess is capped, since no known type can be credited with the candidate's own markers.
    """
    amounts = np.full((shares.shape[1], known.shape[1]), 0.5 / known.shape[1], np.float32)
    weighted = row_tools.normalise(known * weights[:, None], axis=0).astype(np.float32)
    shares, known, slack = (
        np.array(each.T, np.float32, order="C") for each in (shares, known, 2 / totals[None])
    )
    for _ in range(60):
        fitted = amounts @ known + 1e-30
        amounts *= np.minimum(shares, 2 * fitted + slack) / fitted @ weighted
    return amounts.sum(1, np.float64)


def _richest(rows: Rows, proportion: np.ndarray, n_genes: int) -> np.ndarray:
    """The summed counts of the spots that hold most of a component."""
    return row_tools.gene_totals(rows, n_genes, row_tools.largest(proportion + 1e-12, _group_size(rows)))


def _borrowed_markers(fit: Fit, trial: Components, belief: Belief) -> np.ndarray:
    """For each candidate, the highest level of any type's markers in its spots, over that in the type's own.

    It is near 1 where a candidate is a known type as this slide shows it, whatever the reference expected.
    """
    mean, types = belief.ambient.profile[:, None], trial.type_profiles(fit.counts.sum(0))
    shares = trial.by_type(fit.proportions)
    present = row_tools.largest(shares.mean(0) - _LEAST_SHARE, _MOST_TYPES)
    markers = marker_weights(types, belief.weights)
    present &= markers.any(0)
    if not present.any():
        return np.ones((~trial.known).sum())
    markers = markers[:, present]
    own, candidates = (
        np.stack([_richest(fit.rows, column, len(mean)) for column in columns.T], axis=1)
        for columns in (shares[:, present], fit.proportions[:, ~trial.known])
    )
    own = np.maximum(normalise(own + mean, axis=0), mean)
    levels = [
        (markers * np.log((counts[:, None] + 1) / (own * counts.sum() + 1))).sum(0) for counts in candidates.T
    ]
    return np.exp(np.max(levels, axis=1))


def _novelty(fit: Fit, trial: Components, known: Components, weights: np.ndarray) -> np.ndarray:
    """The part of each candidate's counts that is on markers of its own.

    A marker is at twice the level of any `known` type, and of the spots that have least of the candidate.
    What is high in those spots too belongs to the platform.
    """
    counts, backgrounds = fit.counts[:, ~trial.known], []
    for share in fit.proportions[:, ~trial.known].T:
        lack = 2 - share - 1e-9 * row_tools.scattered(np.arange(len(share)))
        poorest = row_tools.largest(lack, len(share) // 3)
        backgrounds.append(normalise(row_tools.gene_totals(fit.rows, len(counts), poorest), axis=0))
    ceiling = 2 * np.maximum(known.profiles.max(1), backgrounds).T * counts.sum(0)
    return weights @ (counts * (counts > ceiling + 3 * np.sqrt(ceiling) + 1)) / (weights @ counts + 1e-30)


def _doubt(fit: Fit, trial: Components, known: Components, belief: Belief) -> np.ndarray:
    """For each candidate, the chance that it is no new type, but the platform or a state of a `known` one."""
    counts, parameters = fit.counts[:, ~trial.known], belief.parameters
    totals = counts.sum(0) + 1e-9
    marking = belief.weights * specificity(known.type_profiles(np.ones(len(known.owner)))) ** 2
    in_reference = _known_part(counts / totals, totals, known.profiles, marking)
    likeness = (2 * in_reference + _borrowed_markers(fit, trial, belief)) / 3
    spread = belief.spread(belief.factor(fit.counts), fit.counts)[1]
    least_novelty = parameters.least_novelty + parameters.platform_novelty * spread**2
    has_markers = _novelty(fit, trial, known, belief.weights) >= least_novelty
    return np.where(has_markers, np.interp(likeness, parameters.likeness_range, (0, 1)), 1)


def _refit(part: tuple[Rows, np.ndarray], belief: Belief, profiles: np.ndarray) -> Fit:
    rows, start = part
    return belief.fit(rows, profiles, start)


def search(
    rows: Rows, belief: Belief, profiles: np.ndarray, every_state: Components, threads: Threads
) -> tuple[np.ndarray, np.ndarray]:
    """`profiles` with those of any new types after them, and the doubt about each new type.

    The platform factors are fitted anew beside the candidates, or they would hide a new type's markers.
    """
    rows = row_tools.take(rows, row_tools.thinned(rows, _MOST_SPOTS))
    first = np.arange(row_tools.n_rows(rows)) < row_tools.n_rows(rows) // 2
    parts = [row_tools.take(rows, chosen) for chosen in (first, ~first)]  # one for each of two threads
    parameters, shown = belief.parameters, belief.ambient.blend(profiles)
    starts = threads.map(rough_proportions, parts, shown, belief.weights)
    seeds = _candidate_counts(rows, shown, np.vstack(starts), parameters.unknown_candidates)
    seeds = normalise(seeds + UNKNOWN_PRIOR * belief.ambient.profile[:, None], axis=0)
    belief, trial = (
        belief.with_unknown(np.zeros(seeds.shape[1])),
        np.hstack([profiles, seeds], dtype=np.float32),
    )
    known, starts = (
        belief.components.known,
        [np.pad(start, ((0, 0), (0, seeds.shape[1]))) for start in starts],
    )
    for _ in range(parameters.unknown_rounds):
        fits = threads.map(_refit, zip(parts, starts, strict=True), belief, trial)
        starts = [each.proportions for each in fits]
        fit = Fit(
            rows, trial, np.vstack([each.proportions for each in fits]), fits[0].counts + fits[1].counts
        )
        trial = belief.posterior(fit.counts)
    states = every_state.times(belief.factor(fit.counts))
    doubt = _doubt(fit, belief.components.with_profiles(trial), states, belief)
    new = doubt < 0.5
    return trial[:, np.append(known[known], new)] if new.any() else profiles, doubt[new]
