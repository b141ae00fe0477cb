"""How well gamma priors of several shapes explain a reference's counts."""

import numpy as np

from daskdeconv.jit import fast_log, kernel
from daskdeconv.mixture.kernels.special import log_rising


@kernel
def shape_log_likelihoods(counts: np.ndarray, means: np.ndarray, shapes: np.ndarray, out: np.ndarray) -> None:
    """Of each count under a gamma prior of each shape, less the terms that are free of the shape."""
    for row, shape in enumerate(shapes):
        for gene in range(len(counts)):
            tilt = (shape + counts[gene]) * fast_log(shape + means[gene])
            out[row, gene] = log_rising(shape, counts[gene]) + shape * fast_log(shape) - tilt
