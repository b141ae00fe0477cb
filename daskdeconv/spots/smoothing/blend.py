"""Smoothing that keeps edges: a spot's estimate moves toward those of the neighbours that it resembles."""

from typing import NamedTuple

import numpy as np

from daskdeconv.engine.graphs import split
from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.spots.blocks import Recipe, cell_counts
from daskdeconv.spots.calibration.model import SlideModel
from daskdeconv.spots.calibration.sampling import Sample
from daskdeconv.spots.outputs.calls import call_types
from daskdeconv.spots.smoothing.kernels import Points
from daskdeconv.spots.smoothing.tiles import Tiles, pool
from daskdeconv.spots.study import Study
from daskdeconv.spots.variables import CALLS, FITTED, SMOOTHED_ENDS
from daskdeconv.store.regrouping import Groups
from daskdeconv.store.result import Reader
from daskdeconv.store.variables import BlockOutput

_WIDTHS = np.array([1.0, 2.0, 4.0, 8.0])  # multiples of the chi-squared expected between equal spots
_STRENGTHS = (0.015, 0.03, 0.06, 0.125, 0.25, 0.5, 1.0)  # the worth of a neighbour's count against one's own
_COUNTS_AT_ONCE = 2**18
_HELD_OUT = 1 / 3


class Smoothing(NamedTuple):
    strength: float
    width: float
    metric: np.ndarray


def _blend(own: Points, pooled: np.ndarray, strength: float) -> np.ndarray:
    return row_tools.normalise(own.depth[:, None] * own.proportion + strength * pooled, axis=1)


def _thin(counts: Rows, seed: int) -> tuple[Rows, Rows]:
    """Deal each count at random to a larger part and a held-out part."""
    indptr, indices, data = counts
    rng, held = np.random.default_rng(seed), np.empty_like(data)
    for part in split(slice(0, len(data)), _COUNTS_AT_ONCE):
        trials = np.ceil(np.minimum(data[part], 1e9))
        held[part] = rng.binomial(trials.astype(np.int64), _HELD_OUT) / trials * data[part]
    kept = np.maximum(data - held, 0)
    return (indptr, indices, kept), (indptr, indices, held)


def _linearised(slide: SlideModel, mean_proportion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The model near the slide's mean composition: a metric, and a linear estimator of transcripts by type.

    The metric is a root of one count's Fisher information, divided by the degrees of freedom.
    """
    profiles, weights = slide.types.profiles[:, slide.types.known], slide.calibration.gene_weight
    mean = profiles @ (mean_proportion + 0.1 / len(mean_proportion)) / 1.1
    precision = np.divide(weights, mean, out=np.zeros(len(mean)), where=mean > 0)[:, None]
    estimator = (
        np.linalg.pinv(profiles.T @ (precision * profiles), 1e-5, hermitian=True) @ (precision * profiles).T
    )
    differences = profiles - mean[:, None]
    information = differences.T @ (precision * differences) / mean[weights > 0].sum()
    values, vectors = np.linalg.eigh(information)
    return np.ascontiguousarray(vectors * np.sqrt(np.maximum(values, 0) / (len(values) - 1))), estimator


def choose(
    sample: Sample, position: np.ndarray, slide: int, tiles: Tiles, recipe: Recipe, seed: int
) -> Smoothing:
    """The width and strength under which sampled spots best agree with counts held out of their fit.

    The held-out counts give a noisy but unbiased estimate of each spot, so the squared distance from it ranks
    the options as the squared error would. Their likelihood would not: it rewards any hedging of zeros.
    """
    model = recipe.slide(slide)
    fitter, (training, test) = model.fitter("multinomial"), _thin(sample.counts, seed)
    depth, status = model.screen(training)
    usable = (status == FITTED) & ~model.impossible(sample.counts) & np.isfinite(position).all(1)
    best, best_gain = Smoothing(0.0, _WIDTHS[0], np.eye(recipe.calibration.n_types)), 0.0
    if not usable.any() or not tiles.geometry.radius[slide]:
        return best

    proportion = model.known_proportions(training, fitter.proportions(fitter.fit(training, usable).shares))[
        usable
    ]
    metric, estimator = _linearised(model, proportion.mean(0))
    test = row_tools.take(test, usable)
    transcripts = np.stack([row_tools.totals(test, weights) for weights in estimator], axis=1)
    test_depth = row_tools.depths(test)[:, None]

    def loss(estimate: np.ndarray) -> float:
        return (estimate * (test_depth * estimate - 2 * transcripts)).sum()

    position, depth, unsmoothed_loss = position[usable], depth[usable], loss(proportion)
    own = tiles.embed(slide, position, depth, proportion, metric)
    homes = tiles.geometry.tiles(slide, position)
    sums = np.empty((len(_WIDTHS), *proportion.shape))
    for tile in np.unique(homes):
        sums[:, homes == tile] = pool(own.take(homes == tile), tiles.read(tile, metric)[1], _WIDTHS)
    for width, pooled in zip(_WIDTHS, sums, strict=True):
        for strength in _STRENGTHS:
            if (gain := unsmoothed_loss - loss(_blend(own, pooled, strength))) > best_gain:
                best, best_gain = Smoothing(strength, width, metric), gain
    return best


def smoothed_record(n_types: int) -> np.dtype:
    return np.dtype([("row", np.int64), ("proportion", np.float32, (n_types,))], align=True)


def smooth_tile(
    tile: int, tiles: Tiles, smoothing: Smoothing, keep_types: bool, block_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The smoothed estimates of a tile's own spots, and the block of rows that each goes back to."""
    spots, points = tiles.read(tile, smoothing.metric)
    own = points.take(~spots["in_halo"])
    pooled = pool(own, points, np.array([smoothing.width]))[0]
    if keep_types:
        pooled *= own.proportion > 0
    records = np.zeros(len(pooled), smoothed_record(pooled.shape[1]))
    records["row"] = spots["row"][~spots["in_halo"]]
    records["proportion"] = _blend(own, pooled, smoothing.strength)
    return records, records["row"] // block_rows


def finish_block(
    rows: slice,
    smoothed: Groups,
    block_rows: int,
    study: Study,
    stored: Reader,
    recipe: Recipe,
    rna_per_cell: np.ndarray,
) -> BlockOutput:
    """All that follows from the rows' smoothed proportions. A spot that is in no tile keeps its own."""
    proportion = stored.read("proportion_unsmoothed", rows).astype(np.float64)
    records = smoothed.read(rows.start // block_rows, (rows.stop - 1) // block_rows)
    wanted = (records["row"] >= rows.start) & (records["row"] < rows.stop)
    proportion[records["row"][wanted] - rows.start] = records["proportion"][wanted]
    ends = {
        name: stored.read(f"{name}_unsmoothed", rows) for name in recipe.share_names if name in SMOOTHED_ENDS
    }
    values = recipe.finish(proportion, ends, rna_per_cell[study.slides(rows)])
    values |= cell_counts(rows, study, values)
    totals = {"proportion": np.nansum(proportion, axis=0), "absent": (proportion == 0).sum(0)}
    if recipe.max_types:  # smoothing can change which type is the larger
        confidence, unknown = stored.read("confidence", rows), stored.read("unknown_share", rows)
        values |= call_types(proportion, confidence, unknown, recipe.calibration, recipe.max_types)
        totals["calls"] = np.bincount(values["call"], minlength=len(CALLS))
    return BlockOutput(values, totals)
