"""How well each spot is explained."""

import numpy as np

from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.moments import (
    misfit_rows,
)
from daskdeconv.spots.calibration.model import Calibration

LEAST_MISFIT = 0.002  # the yardstick where a study's spots have next to no excess counts
_LEAST_SUSPICION = 0.05


def lack_of_fit(
    rows: Rows, depth: np.ndarray, chosen: np.ndarray, calibration: Calibration, proportions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each spot's excess counts over those of a usual spot of its depth; and each gene's part of their sum.

    The excess is over the reference's own profiles, since adapting them would absorb a missing type. Genes
    that are in surplus over the whole study count most: an odd cell of a known type has none.
    """
    depth = np.maximum(depth, 1e-30)
    usual = np.exp(
        np.interp(np.log(depth), np.log(calibration.usual_depth), np.log(calibration.usual_misfit))
    )
    by_spot, by_gene = np.full(len(depth), np.nan), np.zeros(len(calibration.gene))
    misfit_rows(
        rows,
        np.flatnonzero(chosen),
        row_tools.pad_types(calibration.reference_profile, np.float32),
        row_tools.pad_types(proportions, np.float32),
        _LEAST_SUSPICION + calibration.surplus,
        depth,
        depth**-0.75 / usual,
        by_spot,
        by_gene,
    )
    return by_spot, by_gene
