"""How far a study's spots stray from their fits: the yardsticks of intervals, calls and the lack of fit."""

import numpy as np

from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.dispersion import fit_concentration, fit_dispersions
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.spots.calibration.model import Calibration
from daskdeconv.spots.outputs import assessment, uncertainty
from daskdeconv.spots.reference.signature import Signature

_SPOTS_A_KNOT, _MOST_KNOTS = 100, 8
_FEW_SPOTS = 300
# From cells that are all alike to real ones: a usual gene's squared variation, and the residuals' scatter.
_ALIKE_TO_REAL_CELLS, _ALIKE_TO_REAL_SCATTER = (0.02, 0.06), (1.03, 1.15)


def heterogeneity_of_cells(signature: Signature) -> float:
    """0 if the cells of a type are all alike, 1 if they differ as real ones do, NaN for a table."""
    return float(np.interp(signature.overdispersion, _ALIKE_TO_REAL_CELLS, (0, 1)))


def with_overdispersion(calibration: Calibration, sample: Rows, concentration: float | None) -> Calibration:
    """Add the model's concentration, unless it is given, or its dispersions."""
    if concentration:
        return calibration.having(concentration=concentration)
    profiles, model = calibration.slide(-1).shown.profiles, calibration.method.model
    fitted = (calibration.gene_weight > 0) & profiles.any(1)
    if model == "dirichlet-multinomial":
        return calibration.having(
            concentration=fit_concentration(row_tools.keep_genes(sample, fitted), profiles[fitted])
        )
    if model == "negative-binomial":
        dispersion = np.ones(len(fitted))
        dispersion[fitted] = fit_dispersions(row_tools.keep_genes(sample, fitted), profiles[fitted])
        return calibration.having(dispersion=dispersion)
    return calibration


def with_usual_misfit(calibration: Calibration, sample: Rows) -> Calibration:
    """Add the excess counts of a usual spot at each depth, since deep spots show more of any misfit."""
    sample = row_tools.take(sample, row_tools.thinned(sample, _SPOTS_A_KNOT * _MOST_KNOTS))
    slide, every = calibration.slide(-1), np.ones(row_tools.n_rows(sample), bool)
    fitter = slide.fitter("multinomial")
    proportions = slide.known_proportions(sample, fitter.proportions(fitter.fit(sample).shares))
    depth = row_tools.depths(sample)
    misfit = assessment.lack_of_fit(sample, depth, every, calibration, proportions)[0]
    groups = np.array_split(
        np.argsort(depth, kind="stable"), np.clip(len(depth) // _SPOTS_A_KNOT, 1, _MOST_KNOTS)
    )
    # Most shallow spots have no excess at all, so there the mean stands in for the median.
    usual = [
        max(np.median(misfit[spots]), misfit[spots].mean() / 2, assessment.LEAST_MISFIT) for spots in groups
    ]
    return calibration.having(usual_depth=[np.median(depth[spots]) for spots in groups], usual_misfit=usual)


def with_scatter(calibration: Calibration, sample: Rows, of_cells: float) -> Calibration:
    """Add how much more the spots vary than counts alone would make them."""
    slide, few = calibration.slide(-1), row_tools.take(sample, row_tools.thinned(sample, _FEW_SPOTS))
    fitter, every = slide.fitter("multinomial"), np.ones(row_tools.n_rows(few), bool)
    shares = fitter.fit(few).shares
    found = uncertainty.moments(few, every, slide, shares, np.eye(calibration.n_types, dtype=bool))
    scatter = float(np.median(uncertainty.scatter_ratio(found)))
    if calibration.method.plain:
        return calibration.having(scatter=scatter)
    # The reference's cells show directly whether cells of a type differ. Without them, the residuals must.
    evidence = np.interp(scatter, _ALIKE_TO_REAL_SCATTER, (0, 1)) if np.isnan(of_cells) else of_cells
    return calibration.having(scatter=scatter, heterogeneity=evidence)
