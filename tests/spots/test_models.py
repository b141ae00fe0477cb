"""The four textbook estimators, against known values and SciPy."""

import mpmath
import numpy as np
import pytest
from scipy import optimize, sparse, stats
from spot_inputs import fit, random_profiles, sparse_mixtures

from daskdeconv.mixture.fitting import make_fitter
from daskdeconv.mixture.kernels.special import log_rising_derivatives
from daskdeconv.mixture.rows import log_rising
from daskdeconv.spots.variables import FITTED, ZERO_LIKELIHOOD

MODELS = ["least-squares", "multinomial", "dirichlet-multinomial", "negative-binomial"]
PHI = 150.0


def as_rows(counts):
    return counts.indptr.astype(np.int64), counts.indices, counts.data


def log_likelihood(model, counts, mixed, result, exposure=None):
    if model == "dirichlet-multinomial":
        return stats.dirichlet_multinomial.logpmf(counts, PHI * mixed, counts.sum())
    if model == "negative-binomial":
        size = 1 / result["dispersion"].values
        return stats.nbinom.logpmf(counts, size, size / (size + exposure * mixed)).sum()
    return stats.multinomial.logpmf(counts, counts.sum(), mixed / mixed.sum())


def scipy_estimate(model, counts, profiles, result):
    depth, free = counts.sum(), model == "negative-binomial"

    def loss(x):
        if model == "least-squares":
            return 1e3 * ((counts / depth - x @ profiles) ** 2).sum()
        if model == "multinomial":
            return -counts @ np.log(x @ profiles) / depth
        return -log_likelihood(model, counts, x @ profiles, result, depth) / depth

    start, on_simplex = (
        np.full(len(profiles), 1 / len(profiles)),
        {"type": "eq", "fun": lambda x: x.sum() - 1},
    )
    best = optimize.minimize(
        loss, start, method="SLSQP", jac="3-point", bounds=[(1e-12, None)] * len(start),
        constraints=[] if free else [on_simplex], options={"ftol": 1e-15, "maxiter": 500},
    )  # fmt: skip
    return best.x / best.x.sum()


@pytest.mark.parametrize("model", ["least-squares", "multinomial"])
def test_known_mixture(model):
    result = fit([45, 30, 25], [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], model=model, plain=True)
    np.testing.assert_allclose(result["proportion"], [[0.7, 0.3]], atol=1e-6)


def test_ten_times_the_counts_give_the_same_estimate_and_ten_times_the_information():
    result = fit([[70, 30], [700, 300]], [[0.8, 0.2], [0.2, 0.8]], plain=True, intervals=True)
    np.testing.assert_allclose(result["proportion"][:, 0], 5 / 6, atol=1e-6)
    width = (result["proportion_upper"] - result["proportion_lower"]).values[:, 0]
    standard_error = np.sqrt(0.7 * 0.3 / np.array([100, 1000])) / 0.6
    np.testing.assert_allclose(width, 2 * 1.96 * standard_error, rtol=0.03)


@pytest.mark.parametrize(
    ("depth", "share", "phi", "variance"), [(100, 0.5, 20, 142.86), (50, 0.4, 24, 35.52)]
)
def test_dirichlet_multinomial_variance(depth, share, phi, variance):
    first = np.arange(depth + 1)
    profile = [share, 1 - share]
    options = {"model": "dirichlet-multinomial", "concentration": phi, "plain": True}
    result = fit(np.c_[first, depth - first], [profile, profile], **options)
    probability = np.exp(result["log_likelihood"].values)
    assert probability.sum() == pytest.approx(1, abs=1e-5)
    assert probability @ (first - depth * share) ** 2 == pytest.approx(variance, abs=0.01)


def test_a_gene_equally_likely_in_both_types_says_nothing():
    result = fit([[45, 30, 25], [45, 3000, 25]], [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], plain=True)
    np.testing.assert_allclose(result["proportion"][:, 0], 0.7, atol=1e-5)


@pytest.mark.parametrize("model", MODELS[1:])
def test_a_count_that_no_type_expresses(model):
    spots, profiles = [[70, 30, 0], [70, 30, 1]], [[800, 200, 0], [200, 800, 0]]
    plain = fit(spots, profiles, plain=True, model=model)
    assert plain["status"].values.tolist() == [FITTED, ZERO_LIKELIHOOD]
    assert np.isnan(plain["proportion"][1]).all()
    assert plain["log_likelihood"][1] == -np.inf
    default = fit(spots, profiles, model=model)
    np.testing.assert_allclose(default["proportion"][:, 0], 5 / 6, atol=0.01)
    assert default.attrs["adjustments"]["genes detected in the reference"] == 2


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("n_types", "n_genes", "depth"), [(2, 9, 60), (5, 40, 300), (9, 150, 2000)])
def test_matches_scipy(rng, model, n_types, n_genes, depth):
    profiles = random_profiles(rng, n_types, n_genes)
    means = sparse_mixtures(rng, 40, n_types) @ profiles * depth
    spots = rng.poisson(means * rng.gamma(5, 1 / 5, means.shape))
    phi = {"concentration": PHI} if model == "dirichlet-multinomial" else {}
    result = fit(spots, profiles, model=model, plain=True, **phi)
    assert (result["status"] == FITTED).all()
    assert (result["types_on_boundary"][:8] > 0).any()
    for row, counts in enumerate(spots[:8]):
        ours = result["proportion"].values[row]
        np.testing.assert_allclose(ours, scipy_estimate(model, counts, profiles, result), atol=1e-4)
        exposure = result["exposure"].values[row] if "exposure" in result else None
        expected = log_likelihood(model, counts, ours @ profiles, result, exposure)
        assert result["log_likelihood"].values[row] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("seed", range(6))
def test_awkward_problems_converge(model, seed):
    """Exclusive genes, copies of a type, more types than genes, and depths from 1 to a million."""
    rng = np.random.default_rng(seed)
    n_types, n_genes = rng.integers(2, 30), rng.integers(3, 80)
    profiles = random_profiles(rng, n_types, n_genes, 2.0) * (rng.random((n_types, n_genes)) < 0.5)
    profiles[:, 0] += 1e-3
    profiles[-1] = profiles[0] if seed % 2 else profiles[-1]
    profiles /= profiles.sum(1, keepdims=True)
    mixtures = rng.dirichlet(np.full(n_types, 0.1), 200)
    spots = rng.multinomial((10 ** rng.uniform(0, 6, 200)).astype(int), mixtures @ profiles)
    result = fit(spots, profiles, model=model, plain=True)
    assert (result["status"] == FITTED).all()
    assert (result["proportion"] >= 0).all()
    np.testing.assert_allclose(result["proportion"].sum("cell_type"), 1, atol=1e-6)


@pytest.mark.parametrize("spread", [1e-3, 6.0], ids=["nearly-alike", "beyond-float32"])
def test_profiles_that_single_precision_cannot_resolve_reach_the_optimum(rng, spread):
    profiles = rng.gamma(0.5, size=150) * np.exp(rng.normal(0, spread, (9, 150)))
    profiles /= profiles.sum(1, keepdims=True)
    spots = rng.multinomial(100_000, rng.dirichlet(np.full(9, 0.2), 50) @ profiles)
    shares = fit(spots, profiles, plain=True)["proportion"].values.astype(float)
    gradient = spots / (shares @ profiles) @ profiles.T / 100_000
    assert gradient.max() < 1 + 1e-6


@pytest.mark.parametrize("model", MODELS[1:])
@pytest.mark.parametrize("n_types", [3, 21, 150])
def test_single_precision_comes_within_its_tolerance_of_double(rng, model, n_types):
    profiles = random_profiles(rng, n_types, 400)
    counts = sparse.csr_matrix(rng.poisson(sparse_mixtures(rng, 60, n_types) @ profiles * 500), dtype="f4")
    rows, options = as_rows(counts), {"concentration": PHI, "dispersion": np.full(400, 0.2)}
    single, double = (
        make_fitter(profiles.T, np.ones(400), model, tolerance=tolerance, **options)
        for tolerance in (1e-5, 1e-8)
    )
    assert (single.precision, double.precision) == (np.float32, np.float64)
    quick, exact = single.fit(rows), double.fit(rows)
    assert (quick.gap <= 1e-5).all()
    np.testing.assert_allclose(single.proportions(quick.shares), double.proportions(exact.shares), atol=1e-3)


def test_a_fit_that_overflows_in_single_precision_is_made_in_double():
    profiles = np.array([[1, 0, 0], [1, 1e-25, 0], [1, 0, 1e-25]]).T
    fitter = make_fitter(profiles, np.ones(3), tolerance=1e-5)
    fits = fitter.fit(as_rows(sparse.csr_matrix([[5, 3, 1]], dtype="f4")), start=np.full((1, 3), 1 / 3))
    np.testing.assert_allclose(fits.shares[0], [0, 0.75, 0.25], atol=1e-4)


def test_scaling_a_spot_leaves_the_multinomial_unchanged(rng):
    profiles = random_profiles(rng, 6, 80)
    spots = rng.multinomial(200, sparse_mixtures(rng, 30, 6) @ profiles)
    original = fit(spots, profiles, plain=True)["proportion"]
    for factor in (0.125, 7, 1000):
        np.testing.assert_allclose(
            fit(factor * spots, profiles, plain=True)["proportion"], original, atol=1e-6
        )


def test_a_large_concentration_gives_the_multinomial(rng):
    profiles = random_profiles(rng, 5, 60)
    spots = rng.multinomial(500, sparse_mixtures(rng, 30, 5) @ profiles)
    multinomial = fit(spots, profiles, plain=True)
    limit = fit(spots, profiles, plain=True, model="dirichlet-multinomial", concentration=1e12)
    np.testing.assert_allclose(limit["proportion"], multinomial["proportion"], atol=1e-6)
    np.testing.assert_allclose(limit["log_likelihood"], multinomial["log_likelihood"], atol=1e-4)


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize("phi", [50, 2000])
def test_concentration_is_recovered(rng, phi, plain):
    profiles = random_profiles(rng, 4, 60)
    shares = rng.gamma(phi * sparse_mixtures(rng, 500, 4) @ profiles)
    spots = rng.multinomial(3000, shares / shares.sum(1, keepdims=True))
    result = fit(spots, profiles, model="dirichlet-multinomial", plain=plain)
    assert result["concentration"].item() == pytest.approx(phi, rel=0.07)
    assert result["overdispersion"].median() == pytest.approx((3000 + phi) / (1 + phi), rel=0.3)


@pytest.mark.parametrize("plain", [True, False])
def test_dispersions_are_recovered(rng, plain):
    profiles, dispersion = random_profiles(rng, 4, 100), np.exp(rng.uniform(np.log(0.02), 0, 100))
    means = rng.uniform(2000, 8000, (800, 1)) * sparse_mixtures(rng, 800, 4) @ profiles
    spots = rng.poisson(means * rng.gamma(1 / dispersion, dispersion, means.shape))
    result = fit(spots, profiles, model="negative-binomial", plain=plain)
    log_ratio = np.log(result["dispersion"].values / dispersion)
    assert abs(np.median(log_ratio)) < 0.06
    assert np.quantile(np.abs(log_ratio), 0.9) < 0.25


def test_rising_factorials_match_mpmath():
    with mpmath.workdps(50):
        for a in map(mpmath.mpf, (1e-9, 0.3, 4.0, 250.0, 1e5, 1e11)):
            for y in (0.4, 1, 7, 3000):
                value = float(mpmath.loggamma(a + y) - mpmath.loggamma(a))
                assert log_rising(float(a), np.array([y]))[0] == pytest.approx(value, rel=1e-9, abs=1e-9)
                first, second = log_rising_derivatives(float(a), float(y))
                assert first == pytest.approx(float(mpmath.psi(0, a + y) - mpmath.psi(0, a)), rel=1e-9)
                assert second == pytest.approx(
                    float(mpmath.psi(1, a) - mpmath.psi(1, a + y)), rel=1e-4, abs=0
                )
