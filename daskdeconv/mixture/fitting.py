"""A model with its profiles and weights, ready to fit rows of counts."""

from dataclasses import dataclass

import numpy as np

from daskdeconv.mixture.kernels import models
from daskdeconv.mixture.kernels.fit import FIT_ROWS, Fits, Rows
from daskdeconv.mixture.kernels.newton import empty_solver
from daskdeconv.mixture.kernels.simd import aligned_zeros, padded
from daskdeconv.mixture.kernels.sparse_prior import sharpen_rows
from daskdeconv.mixture.kernels.spot import Spot, empty_spot, spot_with
from daskdeconv.mixture.models import Model
from daskdeconv.mixture.rows import n_rows, normalise, over_genes, pad_types, positions, rescaled, totals

TOLERANCE, ROUGH_TOLERANCE = 1e-8, 3e-3
SINGLE_TOLERANCE = 1e-5  # the closest that sums in single precision are sure to reach
_CODES = {
    "least-squares": models.LEAST_SQUARES,
    "multinomial": models.MULTINOMIAL,
    "dirichlet-multinomial": models.DIRICHLET_MULTINOMIAL,
    "negative-binomial": models.NEGATIVE_BINOMIAL,
}


@dataclass(frozen=True)
class Fitter:
    """Kernels work with profiles that are weighted and sum to 1 over the fitted genes, and so with shares of
    the weighted counts. `scale` is each type's sum before that; dividing by it undoes the change.
    """

    problem: models.Problem
    scale: np.ndarray
    design: np.ndarray | None = None  # (type, gene), for the models that have one design for all spots
    dispersion: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.problem.weights

    @property
    def profiles(self) -> np.ndarray:
        return self.problem.profiles[:, : len(self.scale)]

    @property
    def precision(self) -> type:
        """Single precision is quicker, and will do unless the tolerance is very small."""
        return np.float64 if self.problem.objective.tolerance < SINGLE_TOLERANCE else np.float32

    def proportions(self, shares: np.ndarray) -> np.ndarray:
        return normalise(shares / self.scale, axis=1)

    def shares(self, proportions: np.ndarray) -> np.ndarray:
        return normalise(proportions * self.scale, axis=1)

    def empty_spot(self, rows: Rows, precision: type = np.float64) -> Spot:
        return empty_spot(len(self.scale), int(np.diff(rows[0]).max(initial=0)), precision)

    def dense_spot(self, precision: type = np.float64) -> Spot:
        """Working memory around the design that all spots have."""
        assert self.design is not None
        spot = spot_with(self.design, precision)
        if self.dispersion is not None:
            spot.dispersion[: len(self.dispersion)] = self.dispersion
        return spot

    def fit(
        self,
        rows: Rows,
        chosen: np.ndarray | None = None,
        start: np.ndarray | None = None,
        keep_zeros: bool = False,
        assess: bool = False,
    ) -> Fits:
        """Fit the rows where the mask `chosen` is set; each needs a count on a fitted gene.

        `assess` adds their likelihoods and chi-squared. Rows that do not meet the tolerance in single
        precision start again in double.
        """
        n, n_types, tolerance = n_rows(rows), len(self.scale), self.problem.objective.tolerance
        shares = np.zeros((n, n_types)) if start is None else start.copy()
        fits = Fits(shares, np.zeros(n, np.int32), np.full(n, np.nan), *np.full((2, n * assess), np.nan))
        left = np.arange(n) if chosen is None else np.flatnonzero(chosen)
        for precision in dict.fromkeys([self.precision, np.float64]):
            if not len(left):
                break
            if precision is np.float64:
                shares[left] = 0 if start is None else start[left]
            sparse = self.empty_spot(rows, precision)
            dense = sparse if self.design is None else self.dense_spot(precision)
            solver = empty_solver(n_types, precision)
            FIT_ROWS[precision](rows, left, self.problem, sparse, dense, solver, keep_zeros, fits)
            left = left[~(np.abs(fits.gap[left]) <= tolerance)]
        return fits

    def sharpen(
        self, rows: Rows, shares: np.ndarray, prior: np.ndarray, effective_counts: float
    ) -> np.ndarray:
        """The multinomial's fitted `shares`, less those that a sparse Dirichlet `prior` takes for noise."""
        shares = shares.copy()
        sharpen_rows(rows, self.problem, prior, effective_counts, self.empty_spot(rows, np.float32), shares)
        return shares


def _padded_design(profiles: np.ndarray) -> np.ndarray:
    design = aligned_zeros((profiles.shape[1], padded(len(profiles))), np.float32)
    design[:, : len(profiles)] = profiles.T
    return design


def make_fitter(
    profiles: np.ndarray,
    weights: np.ndarray,
    model: Model = "multinomial",
    *,
    concentration: float = np.inf,
    dispersion: np.ndarray | None = None,
    handicap: np.ndarray | float = 0.0,
    tolerance: float = TOLERANCE,
) -> Fitter:
    """`profiles` is (gene, type). Genes of weight 0 are not fitted.

    The multinomial multiplies each gene's term by its weight, and least squares its squared residual. The
    other two models have a variance of their own, and use only whether a gene has a weight. Under
    the two multinomial models, a profile takes a share only if it explains counts better by its `handicap`.
    """
    fitted = weights > 0
    count_weights = np.asarray(weights if model == "multinomial" else fitted, np.float64)
    scale = over_genes(count_weights, profiles)
    if model.endswith("multinomial"):
        scale /= 1 - handicap
    scale = np.where(scale > 0, scale, 1)
    weighted = rescaled(profiles, count_weights, 1 / scale, pad=True)
    basis, design, fitted_dispersion = weighted[:0], None, None
    if model == "least-squares":
        root = np.sqrt(weights)[:, None]
        basis, triangle = np.linalg.qr(root * profiles / scale)
        size = np.linalg.norm(triangle, axis=0).max()  # makes the tolerance a relative one
        design = _padded_design(np.pad(triangle / size, ((0, len(scale) - len(triangle)), (0, 0))))
        basis, tolerance = pad_types(root * basis / size, np.float32), tolerance / 100
    elif model == "negative-binomial":
        assert dispersion is not None
        design, fitted_dispersion = _padded_design(weighted[fitted, : len(scale)]), dispersion[fitted]
    objective = models.Objective(_CODES[model], float(concentration), tolerance)
    problem = models.Problem(
        objective, count_weights, weighted, over_genes(fitted, profiles) / scale, basis, positions(fitted)
    )
    return Fitter(problem, scale, design, fitted_dispersion)


def rough_proportions(rows: Rows, profiles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A quick multinomial fit, good enough for sums over spots. A row with no count to fit gets zeros."""
    fitter = make_fitter(profiles, weights, tolerance=ROUGH_TOLERANCE)
    return fitter.proportions(fitter.fit(rows, totals(rows, weights) > 0).shares)
