"""Spots of a few cells: which types they hold, and whether that is certain enough to say."""

import numpy as np

from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.kernels.few_types import CHOOSE_ROWS, empty_search
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.newton import empty_solver
from daskdeconv.spots.calibration.model import Calibration, SlideModel
from daskdeconv.spots.outputs.uncertainty import cell_inflation
from daskdeconv.spots.variables import CALLS, MOSTLY_UNKNOWN

LEAST_CONFIDENCE = 0.5


def restrict(
    rows: Rows, chosen: np.ndarray, slide: SlideModel, shares: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """From the multinomial's unrestricted `shares`, a start with the best `most` types, and their chance."""
    calibration, shown, fitter = slide.calibration, slide.shown, slide.fitter("multinomial", "types")
    few, confidence = (
        np.hstack([shown.by_type(shares), shares[:, ~shown.known]]),
        np.full(len(shares), np.nan),
    )
    noise = max(calibration.scatter, 1) + cell_inflation(calibration, row_tools.totals(rows, fitter.weights))
    memory = (
        fitter.empty_spot(rows, fitter.precision),
        empty_solver(few.shape[1], fitter.precision),
        empty_search(few.shape[1]),
    )
    limit = calibration.spill_limit
    CHOOSE_ROWS[fitter.precision](
        rows, np.flatnonzero(chosen), fitter.problem, *memory, most, limit, noise, few, confidence
    )
    owner = shown.owner[shown.known]
    return np.hstack([few[:, owner] / np.bincount(owner)[owner], few[:, shown.n_types :]]), confidence


def call_types(
    proportions: np.ndarray, confidence: np.ndarray, unknown: np.ndarray, calibration: Calibration, most: int
) -> dict[str, np.ndarray]:
    decided = (confidence.astype(np.float32) >= LEAST_CONFIDENCE) & (unknown < MOSTLY_UNKNOWN)  # as stored
    order = np.argsort(-proportions, axis=1, kind="stable")[:, :most]
    shares = np.take_along_axis(proportions, order, axis=1)
    named = (shares > calibration.spill_limit * (shares + shares[:, :1])) & decided[:, None]
    return {
        "chosen_type": np.where(named, calibration.cell_type[order], ""),
        "call": np.minimum(named.sum(1), len(CALLS) - 1),
        "confidence": confidence,
    }


def keep_largest(shares: np.ndarray, most: int) -> np.ndarray:
    """Only the `most` largest shares: the choice where a spot has no likelihood by which to compare sets."""
    place = np.argsort(np.argsort(-shares, axis=1, kind="stable"), axis=1)
    return row_tools.normalise(shares * (place < most), axis=1)
