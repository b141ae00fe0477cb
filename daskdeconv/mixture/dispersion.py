"""The Dirichlet-multinomial's concentration and the negative binomial's dispersions, from a sample."""

from collections.abc import Callable

import numpy as np

from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.fitting import make_fitter
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.moments import dispersion_sums

LARGEST_CONCENTRATION = 1e9  # where counts are no more variable than multinomial ones
_LEAST_DISPERSION, _MOST_DISPERSION = 1e-8, 1e3
_MOST_SPOTS = 2000
_MOST_ROUNDS = 12
_REFITS = 2  # after these, further changes of the dispersions hardly move the shares


def _best_on_log_scale(function: Callable[[float], float], low: float, high: float) -> float:
    """A one-humped function's maximiser, to 0.5%, by golden sections: importing SciPy's takes longer."""
    golden, a, b = (5**0.5 - 1) / 2, np.log(low), np.log(high)
    left, right = b - golden * (b - a), a + golden * (b - a)
    at_left, at_right = function(np.exp(left)), function(np.exp(right))
    while b - a > 0.005:
        if at_left > at_right:
            b, right, at_right = right, left, at_left
            at_left = function(np.exp(left := b - golden * (b - a)))
        else:
            a, left, at_left = left, right, at_right
            at_right = function(np.exp(right := a + golden * (b - a)))
    return float(np.exp((a + b) / 2))


def _best_concentration(counts: np.ndarray, shares: np.ndarray, depth: np.ndarray, free: np.ndarray) -> float:
    """Maximise the likelihood, with Cox and Reid's allowance for the `free` proportions of each spot."""
    # A count of 1 contributes log(phi q), whose dependence on phi needs no gamma function.
    several = counts != 1
    n_single, counts, shares = int((~several).sum()), counts[several].astype(np.float64), shares[several]

    def adjusted_likelihood(phi: float) -> float:
        value = n_single * np.log(phi) + row_tools.log_rising(phi * shares, counts).sum()
        return value - row_tools.log_rising(phi, depth).sum() - free @ np.log((1 + phi) / (depth + phi)) / 2

    return _best_on_log_scale(adjusted_likelihood, 1e-2, LARGEST_CONCENTRATION)


def fit_concentration(sample: Rows, profiles: np.ndarray) -> float:
    """The concentration, alternating with the spots' fits until it settles. All genes given are fitted."""
    sample, every_gene = (
        row_tools.take(sample, row_tools.thinned(sample, _MOST_SPOTS)),
        np.ones(len(profiles)),
    )
    depth = row_tools.totals(sample, every_gene)
    concentration, shares = LARGEST_CONCENTRATION, None
    for _ in range(_MOST_ROUNDS):
        fitter = make_fitter(
            profiles, every_gene, "dirichlet-multinomial", concentration=concentration, tolerance=1e-4
        )
        shares = fitter.fit(sample, start=shares).shares
        mixed = row_tools.mixed_shares(sample, fitter.profiles, shares)
        previous, concentration = (
            concentration,
            _best_concentration(sample[2], mixed, depth, (shares > 0).sum(1) - 1),
        )
        if abs(np.log(concentration / previous)) < 0.02:
            break
    return concentration


def fit_dispersions(sample: Rows, profiles: np.ndarray) -> np.ndarray:
    """Each gene's dispersion by pseudo-likelihood, drawn toward the common one where it has few counts."""
    sample, every_gene = (
        row_tools.take(sample, row_tools.thinned(sample, _MOST_SPOTS)),
        np.ones(len(profiles)),
    )
    dispersion, shares = np.full(len(profiles), 0.1), np.zeros((row_tools.n_rows(sample), profiles.shape[1]))
    for number in range(_MOST_ROUNDS):
        fitter = make_fitter(profiles, every_gene, "negative-binomial", dispersion=dispersion, tolerance=1e-3)
        if number < _REFITS:
            shares = fitter.fit(sample, start=shares).shares
        excess, information = np.zeros((2, len(profiles)))
        dispersion_sums(sample, shares, fitter.dense_spot(), excess, information)
        # The prior is as informative as an estimate with a standard error of about 1.
        common = max(excess.sum() / information.sum(), 0.0)
        previous = dispersion
        dispersion = np.clip((excess + 2 * common) / (information + 2), _LEAST_DISPERSION, _MOST_DISPERSION)
        if np.quantile(np.abs(dispersion - previous) / (dispersion + 0.01), 0.9) < 0.05:
            break
    return dispersion
