"""GP regression and ordered outcomes, against closed forms and importance sampling."""

import pickle
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import skbayes
from benchmarks.gp_cases import CASES, compute_periodic, compute_rbf
from skbayes import GPRegressor
from skbayes.kernels import RBF, Linear, Matern, Periodic

SIGMA_GRID = np.geomspace(0.5, 30, 120)


def compute_covariance(A, B):
    """Of f under `fixed_fit`'s kernel, without the intercept."""
    return 8**2 * compute_rbf(A, B, 30) + 5**2 * compute_periodic(A, B, 12, 1.5)


def solve_closed_form(X, y, X_new, center, scale):
    """For each of SIGMA_GRID: the unnormalized log posterior, and f's mean and covariance."""
    prior, cross, new = (
        compute_covariance(A, B) + (2.5 * scale) ** 2
        for A, B in [(X, X), (X_new, X), (X_new, X_new)]
    )
    results = []
    for sigma in SIGMA_GRID:
        gram = prior + sigma**2 * np.eye(len(X))
        log_density = stats.multivariate_normal(np.full(len(y), center), gram).logpdf(y)
        log_density += stats.halfnorm(scale=scale).logpdf(sigma) + np.log(sigma)
        regression = np.linalg.solve(gram, cross.T).T
        results.append(
            (log_density, center + regression @ (y - center), new - regression @ cross.T)
        )
    return map(np.array, zip(*results, strict=True))


@pytest.fixture(scope="module")
def fixed_fit():
    """The model, and its rows repeated by their weights. Some X recur with another y."""
    rng = np.random.default_rng(0)
    X, weight = np.resize(rng.uniform(0, 100, 27), (30, 1)), np.resize([1, 1, 1, 1, 1, 1, 2], 30)
    y = 500 + rng.multivariate_normal(np.zeros(30), compute_covariance(X, X) + 9 * np.eye(30))
    kernel = RBF(30, amplitude=8) + Periodic(12, length_scale=1.5, amplitude=5)
    model = GPRegressor(kernel=kernel, bins=[495, 505], random_state=0).fit(X, y, weight)
    return model, X.repeat(weight, axis=0), y.repeat(weight)


def test_fixed_kernel_equals_the_closed_form(fixed_fit):
    model, X, y = fixed_fit
    X_new = np.array([[X[0, 0]], [50], [110], [400], [412], [418]])
    log_density, means, covariances = solve_closed_form(X, y, X_new, y.mean(), y.std())
    share = special.softmax(log_density)
    sigma = model.summary().loc["sigma"]
    assert abs(sigma["mean"] - share @ SIGMA_GRID) < 4 * sigma["mcse_mean"]

    mean = share @ means
    covariance = np.tensordot(share, covariances, 1) + np.cov(means.T, aweights=share, ddof=0)
    sd, draws = np.sqrt(covariance.diagonal()), model.predict_draws(X_new)
    assert (abs(model.predict(X_new) - mean) < 4 * sd / np.sqrt(512)).all()
    assert (abs(draws.mean(axis=0) - mean) < 4 * sd / np.sqrt(2000)).all()
    assert (abs(np.cov(draws.T) - covariance) < 4 * np.outer(sd, sd) / np.sqrt(1000)).all()

    sds = np.sqrt(covariances.diagonal(axis1=1, axis2=2) + SIGMA_GRID[:, None] ** 2)
    for end, level in zip(model.predict_interval(X_new, 0.9).T, (0.05, 0.95), strict=True):
        assert_allclose(share @ stats.norm(means, sds).cdf(end), level, atol=0.015)
    expected = share @ stats.norm(means, sds).cdf(495)
    assert_allclose(model.predict_proba(X_new)[:, 0], expected, atol=0.02)


def test_loo_equals_the_closed_form(fixed_fit):
    model, X, y = fixed_fit

    def compute_log_evidence(rows):
        log_density, *_ = solve_closed_form(X[rows], y[rows], X[:1], y.mean(), y.std())
        return special.logsumexp(log_density)

    result, everything = model.loo(max_refits=0), np.arange(len(y))
    for row in 0, 6, 10:  # a shared X, a weight of 2, and neither
        others = np.delete(everything, int(result.weight[:row].sum()))
        expected = compute_log_evidence(everything) - compute_log_evidence(others)
        assert result.elpd_i[row] == pytest.approx(expected, abs=0.06)


def test_composite_model_is_saved_without_its_outcomes(fixed_fit, tmp_path):
    model, X, _ = fixed_fit
    model.save(tmp_path / "model.nc")
    for loaded in skbayes.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model)):
        assert loaded.kernel == loaded.kernel_ == model.kernel
        assert_array_equal(loaded.predict(X), model.predict(X))
        assert loaded.prior_summary().index.tolist() == ["intercept", "sigma"]
    assert "observed_data" not in az.from_netcdf(str(tmp_path / "model.nc")).children
    assert not hasattr(model, "feature_importances_")
    assert {variable.name for variable in model.to_pymc().free_RVs} == {"intercept", "f", "sigma"}


@pytest.mark.slow
def test_trend_and_unknown_season_extrapolate_on_dates():
    X = pd.DataFrame({"month": pd.date_range("2010", periods=120, freq="MS")})
    years = (X["month"] - X["month"][0]).dt.days.to_numpy() / 365.25
    truth = 300 + 4 * years + 3 * np.sin(2 * np.pi * years) + 2 * np.cos(4 * np.pi * years)
    y = truth + np.random.default_rng(0).normal(size=120)
    model = GPRegressor(kernel=Linear() + Periodic(), chains=2, draws=600, random_state=0).fit(
        X[:60], y[:60]
    )
    period = model.summary().loc["periodic_period"]
    assert abs(period["mean"] - 365.25) < 3 * period["sd"] < 6
    draws = model.predict_draws(X[60:])
    assert (abs(draws.mean(axis=0) - truth[60:]) < 3.5 * draws.std(axis=0)).all()
    assert draws.std(axis=0)[:12].mean() < draws.std(axis=0)[-12:].mean() < 1
    lower, upper = model.predict_interval(X[60:], 0.9).T
    assert stats.binomtest(int(((lower < y[60:]) & (y[60:] < upper)).sum()), 60, 0.9).pvalue > 0.01


@pytest.mark.slow
def test_each_draw_has_its_own_amplitudes_far_from_the_data():
    X = np.linspace(0, 10, 30)[:, None]
    y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 30)
    model = GPRegressor(kernel=RBF() + Matern(), chains=2, random_state=0).fit(X, y)
    draws = {name: values.values.ravel() for name, values in model.idata_.posterior.items()}
    sd = np.hypot(draws["rbf_amplitude"], draws["matern_amplitude"])
    scores = (model.predict_draws([[1e6]])[:, 0] - draws["intercept"]) / sd
    assert stats.kstest(scores, "norm").pvalue > 0.001
    assert stats.spearmanr(abs(scores), sd).pvalue > 0.001


@pytest.mark.slow
def test_inducing_points_match_the_exact_regression_with_missing_values():
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (150, 1))
    y = 1e-4 * (2 * np.sin(X[:, 0]) + rng.normal(0, 0.2, 150))
    X[::3], X_new = np.nan, np.append(np.linspace(-2.8, 2.8, 15), np.nan)[:, None]
    exact, model = (
        GPRegressor(approximation=name, chains=2, random_state=0).fit(X, y)
        for name in ("exact", "inducing")
    )
    assert (model.approximation_, model.rank_) == ("inducing", 32)
    mean, sd = model.predict(X_new, return_std=True)
    expected_mean, expected_sd = exact.predict(X_new, return_std=True)
    assert (abs(mean - expected_mean) < 0.06 * sd).all()
    assert_allclose(sd, expected_sd, rtol=0.06)
    # Only the incomplete row has the variance of f over the column.
    assert_allclose(sd, 1e-4 * np.append(np.full(15, 0.21), 1.45), rtol=0.2)
    table = skbayes.compare({"exact": exact, "inducing": model})
    assert abs(table["elpd_diff"]).max() < 1


def compute_poisson_likelihood(y, f, truth):
    return stats.poisson.logpmf(y, np.exp(f)).sum()


def compute_ordered_likelihood(y, f, truth):
    edges = np.array([-np.inf, *truth["cutpoints"], np.inf])
    return np.log(special.expit(edges[y + 1] - f) - special.expit(edges[y] - f) + 1e-300).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "y", "compute_likelihood"),
    [
        ("GP poisson", np.array([0, 1, 0, 2, 3]), compute_poisson_likelihood),
        ("GP ordered", np.array([0, 1, 1, 3, 2]), compute_ordered_likelihood),
    ],
)
def test_posterior_matches_importance_sampling_from_the_prior(name, y, compute_likelihood):
    case = replace(CASES[name], X=np.linspace(-1, 1, 5)[:, None])
    rng = np.random.default_rng(0)
    samples = [case.sample_prior(rng)[0] for _ in range(20_000)]
    share = special.softmax([compute_likelihood(y, truth["f"], truth) for truth in samples])
    posterior = case.build_estimator(random_state=0).fit(case.X, y).idata_.posterior
    assert set(samples[0]) == set(posterior)
    for variable in posterior:
        values = np.array([np.ravel(truth[variable]) for truth in samples])
        expected, draws = share @ values, posterior[variable].values.reshape(4000, -1)
        error = np.sqrt(share**2 @ (values - expected) ** 2 + draws.var(axis=0) / 1000)
        assert (abs(draws.mean(axis=0) - expected) < 4 * error).all(), variable
        assert_allclose(draws.std(axis=0), np.sqrt(share @ (values - expected) ** 2), rtol=0.15)
