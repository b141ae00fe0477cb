"""Smoothing that keeps edges: a spot's estimate moves toward those of the neighbours that it resembles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskdeconv.engine.result import Reader
from daskdeconv.engine.variables import BlockOutput
from daskdeconv.spots import rows as row_tools
from daskdeconv.spots.blocks import INTERVALS, covering
from daskdeconv.spots.calibration import Calibration
from daskdeconv.spots.composition import composition
from daskdeconv.spots.fitting import Fitter
from daskdeconv.spots.geometry import Geometry, positions_of
from daskdeconv.spots.kernels.fit import Rows
from daskdeconv.spots.kernels.neighbours import Points, hash_points, pool_neighbours
from daskdeconv.spots.sampling import draw
from daskdeconv.spots.study import Study
from daskdeconv.spots.variables import FITTED

_WIDTHS = np.array([1.0, 2.0, 4.0, 8.0])  # multiples of the chi-squared expected between equal spots
_STRENGTHS = (0.03, 0.06, 0.125, 0.25, 0.5, 1.0)  # the worth of a neighbour's count against one's own
_HELD_OUT = 0.2


class Smoothing(NamedTuple):
    strength: float
    width: float
    metric: np.ndarray


@dataclass(frozen=True)
class Neighbourhood:
    """The unsmoothed estimates, as stored, and where they lie."""

    study: Study
    geometry: Geometry
    stored: Reader

    def points(self, rows: slice, slide: int, metric: np.ndarray) -> tuple[np.ndarray, Points]:
        """A mask of the rows that have an estimate and a position on this slide, and those rows."""
        position, proportion = (
            self.study.counts.coordinates(rows),
            self.stored.read("proportion_unsmoothed", rows),
        )
        usable = (
            (self.study.slides(rows) == slide) & np.isfinite(position).all(1) & np.isfinite(proportion[:, 0])
        )
        depth = self.stored.read("fitted_counts", rows)[usable]
        return usable, self.embed(slide, position[usable], depth, proportion[usable], metric)

    def embed(
        self, slide: int, position: np.ndarray, depth: np.ndarray, proportion: np.ndarray, metric: np.ndarray
    ) -> Points:
        proportion = proportion.astype(np.float64)
        return Points(
            position / self.geometry.radius[slide], depth.astype(np.float64), proportion, proportion @ metric
        )

    def pool(self, own: Points, slide: int, metric: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """(width, spot, type): the neighbours' proportions, weighted by depth and likeness, and summed."""
        first, following = np.full(4 << len(own.depth).bit_length(), -1), np.empty(len(own.depth), np.int64)
        hash_points(own.position, first, following)
        sums = np.zeros((len(widths), *own.proportion.shape))
        for span in self.geometry.near(slide, own.position * self.geometry.radius[slide]):
            pool_neighbours(own, first, following, self.points(span, slide, metric)[1], widths, sums)
        return sums


def _blend(own: Points, pooled: np.ndarray, strength: float) -> np.ndarray:
    return row_tools.normalise(own.depth[:, None] * own.proportion + strength * pooled, axis=1)


def _thin(counts: Rows, seed: int) -> tuple[Rows, np.ndarray]:
    """The counts less a random part, and that part's values."""
    indptr, indices, data = counts
    trials = np.ceil(np.minimum(data, 1e9))
    held_out = (
        np.random.default_rng(seed).binomial(trials.astype(np.int64), _HELD_OUT) / trials * data
    ).astype(np.float32)
    return (indptr, indices, np.maximum(data - held_out, 0)), held_out


def _metric(calibration: Calibration, fitter: Fitter, mean_proportion: np.ndarray) -> np.ndarray:
    """A root of one count's Fisher information at the slide's mean composition, over the degrees of freedom."""
    used = (fitter.weights > 0) & calibration.profiles.any(1)
    profiles = row_tools.normalise(calibration.profiles[used].astype(np.float64), axis=0)
    mean = profiles @ (mean_proportion + 0.1 / len(mean_proportion)) / 1.1
    differences = (profiles - mean[:, None]) * np.sqrt(fitter.weights[used] / mean)[:, None]
    values, vectors = np.linalg.eigh(differences.T @ differences)
    return np.ascontiguousarray(vectors * np.sqrt(np.maximum(values, 0) / (len(values) - 1)))


def choose(
    slide_and_candidates: tuple[int, np.ndarray],
    neighbourhood: Neighbourhood,
    calibrations: list[Calibration],
) -> Smoothing:
    """The width and strength under which sampled spots best predict counts that were held out of their fit."""
    (slide, candidates), study = slide_and_candidates, neighbourhood.study
    calibration, sample = calibrations[slide], draw(study, candidates)
    fitter, position = calibration.fitter(study.settings, "multinomial"), positions_of(study, sample.numbers)
    training, held_out = _thin(sample.counts, study.settings.seed)
    depth, status = calibration.screen(training, study.settings)
    usable = (status == FITTED) & ~calibration.impossible(sample.counts) & np.isfinite(position).all(1)
    best = Smoothing(0.0, _WIDTHS[0], np.eye(study.n_types))
    if not usable.any() or not neighbourhood.geometry.radius[slide]:
        return best

    proportion = fitter.proportions(fitter.fit(training, usable).shares)[usable]
    metric = _metric(calibration, fitter, proportion.mean(0))
    own = neighbourhood.embed(slide, position[usable], depth[usable], proportion, metric)
    test = row_tools.take(
        (training[0], training[1], held_out * fitter.weights[training[1]].astype(np.float32)), usable
    )
    test = row_tools.renumber(test, np.arange(len(fitter.weights), dtype=np.int32))  # drops the zeros

    def score(estimate: np.ndarray) -> float:
        # A trace of every type, so that one stray count cannot decide.
        shares = fitter.shares(estimate + 1e-3 / study.n_types)
        return float(test[2] @ np.log(row_tools.mixed_shares(test, fitter.problem.profiles, shares)))

    def options() -> Iterator[tuple[float, Smoothing]]:
        yield score(proportion), best
        for width, pooled in zip(_WIDTHS, neighbourhood.pool(own, slide, metric, _WIDTHS), strict=True):
            for strength in _STRENGTHS:
                yield score(_blend(own, pooled, strength)), Smoothing(strength, width, metric)

    return max(options(), key=lambda option: option[0])[1]


def smooth_block(
    rows: slice, neighbourhood: Neighbourhood, calibrations: list[Calibration], smoothings: list[Smoothing]
) -> BlockOutput:
    study, stored = neighbourhood.study, neighbourhood.stored
    proportion = stored.read("proportion_unsmoothed", rows).astype(np.float64)
    for slide in np.unique(study.slides(rows)):
        strength, width, metric = smoothings[slide]
        if strength:
            usable, own = neighbourhood.points(rows, slide, metric)
            if usable.any():
                proportion[usable] = _blend(
                    own, neighbourhood.pool(own, slide, metric, np.array([width]))[0], strength
                )
    values = composition(rows, proportion, study, calibrations)
    if study.settings.intervals:
        values |= covering(proportion, *(stored.read(f"{name}_unsmoothed", rows) for name in INTERVALS))
    return BlockOutput(
        values, {"proportion": np.nansum(proportion, axis=0), "absent": (proportion == 0).sum(0)}
    )
