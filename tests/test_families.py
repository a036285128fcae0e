"""Fits with trials, exposures and censoring, and each family's way through the interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import has_fit_parameter

import skbayes
from skbayes import BayesianOrdinalClassifier, MonotonicOrdinalRegressor
from skbayes._backend.compilation import _compile_for_signature
from skbayes._model.families import FAMILIES
from skbayes.model_selection import LOOSearchCV
from tests.conftest import assert_summary_matches
from tests.extensions.logistic_family import Logistic
from tests.test_to_pymc import assert_predictive_matches, sample_prior

pytestmark = pytest.mark.filterwarnings("error::skbayes.exceptions.SamplingWarning")
WIDE_PRIORS = {"prior_scale": 100, "intercept_scale": 100, "standardize": False, "random_state": 0}
ROW_COUNT = 76  # as in the kidney data, so that the fits share programs
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
ETA = X @ [0.6, -0.3]


def get_draws(model, name):
    values = model.idata_.posterior[name].values
    return values.reshape(-1, *values.shape[2:])


def compute_eta_draws(model, X):
    return get_draws(model, "intercept")[:, None] + get_draws(model, "coef") @ np.asarray(X).T


def get_log_likelihood(model):
    return model.idata_.log_likelihood["y"].stack(sample=("chain", "draw")).values.T


@pytest.mark.parametrize(
    ("family", "value", "weight"),
    [
        ("lognormal", 0.0, None),
        ("gamma", -2.0, None),
        ("beta", 1.0, None),
        ("beta", 0.0, None),
        ("binomial", 3.0, 4),
        ("binomial", 0.3, None),
        ("binomial", 0.3, 4),
        ("poisson", 1.5, None),
        ("poisson", -0.5, 4),
        ("negative_binomial", 1.5, 4),
        ("zero_inflated_poisson", 1.5, None),
        ("zero_inflated_negative_binomial", -1.0, None),
    ],
)
def test_target_outside_the_support_is_named(family, value, weight):
    y = np.full(ROW_COUNT, 0.5 if family == "beta" else 1.0)
    y[7] = value
    with pytest.raises(ValueError, match=f"family='{family}'.* y holds {value}"):
        MonotonicOrdinalRegressor(family=family).fit(X, y, weight)


@pytest.mark.parametrize(
    ("family", "metadata", "message"),
    [
        ("binomial", {"sample_weight": 2.5}, "`sample_weight`.* whole numbers, not 2.5"),
        ("poisson_rate", {}, "`family` must be"),
        ("censored", {}, "`family` must be"),
        ("gaussian", {"censored": [0, 1]}, r"`censored` has shape \(2,\)"),
        ("gaussian", {"censored": np.arange(ROW_COUNT)}, "`censored`.* row 2 holds 2"),
        ("gaussian", {"censored": ["right"] * ROW_COUNT}, "`censored`.* holds 'right'"),
        ("gaussian", {"censored": pd.array([None] * ROW_COUNT, "boolean")}, "`censored`.* row 0"),
        ("logistic", {"censored": ETA > 0}, "`censored`.* family='logistic'"),
    ],
)
def test_invalid_metadata_is_named(family, metadata, message, monkeypatch):
    monkeypatch.setitem(FAMILIES, "logistic", Logistic)
    with pytest.raises(ValueError, match=message):
        MonotonicOrdinalRegressor(family=family).fit(X, np.ones(ROW_COUNT), **metadata)


@pytest.mark.parametrize(("name", "value"), [("family", "gaussian"), ("link", "log")])
def test_invalid_ordinal_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must be .* not '{value}'"):
        BayesianOrdinalClassifier(**{name: value}).fit(X, np.arange(ROW_COUNT) % 3)


def test_only_regressors_take_censoring():
    for name in "MonotonicOrdinalRegressor", "GPRegressor":
        assert has_fit_parameter(getattr(skbayes, name), "censored")
    with pytest.raises(TypeError, match="censored"):
        BayesianOrdinalClassifier().fit(X, np.arange(ROW_COUNT) % 3, censored=ETA > 0)


def test_kidney_matches_brms(real_data):
    X, y = real_data("kidney")
    model = MonotonicOrdinalRegressor(family="lognormal", ordinal_features=None, standardize=False)
    model.set_params(prior_scale=2, intercept_scale=10, sigma_scale=2, random_state=0)
    model.fit(X[["age", "sex"]], y, censored=1 - X["status"])
    expected = {
        "intercept": (2.11171, 0.71692),
        "coef[age]": (-0.00499, 0.01013),
        "coef[sex]": (1.34888, 0.33235),
        "sigma": (1.2358, 0.11857),
    }
    assert_summary_matches(model, expected, reference_error=0.01, rounding=0)
    means = model.predict(X[["age", "sex"]].iloc[[0, 7, 41, 68]])
    errors = np.array([24.38, 72.01, 20.39, 93.12]) * np.hypot(2000**-0.5, 0.01)
    assert (abs(means - [63.768, 235.336, 57.494, 251.778]) < 4 * errors).all()


def test_lognormal_is_the_gaussian_fit_of_log_y():
    y = 1e6 * np.exp(ETA + np.random.default_rng(1).normal(size=ROW_COUNT))
    model = MonotonicOrdinalRegressor(family="lognormal", random_state=0).fit(X, y)
    reference = MonotonicOrdinalRegressor(random_state=0).fit(X, np.log(y))
    assert_allclose(model.coef_, reference.coef_)
    assert_allclose(get_log_likelihood(model), get_log_likelihood(reference) - np.log(y))
    assert_allclose(np.log(model.predict_interval(X)), reference.predict_interval(X), atol=1e-4)


@pytest.fixture(scope="module")
def survival():
    """(model, y, censored): a lognormal outcome that is censored on both sides."""
    outcome = np.exp(ETA + np.random.default_rng(1).normal(size=ROW_COUNT))
    censored = 1 * (outcome > 2) - 1 * (outcome < 0.3)
    model = MonotonicOrdinalRegressor(family="lognormal", **WIDE_PRIORS)
    return model.fit(X, outcome.clip(0.3, 2), censored=censored), outcome.clip(0.3, 2), censored


def test_censored_rows_score_their_tail_probability(survival):
    model, y, censored = survival
    outcome = stats.lognorm(
        get_draws(model, "sigma")[:, None], 0, np.exp(compute_eta_draws(model, X))
    )
    expected = np.choose(censored + 1, [outcome.logcdf(y), outcome.logpdf(y), outcome.logsf(y)])
    assert_allclose(get_log_likelihood(model), expected, atol=1e-9)
    assert_allclose(model.predict(X), outcome.mean().mean(axis=0))
    assert_allclose(outcome.cdf(model.predict_interval(X, 0.8)[:, 1]).mean(axis=0), 0.9, atol=1e-4)


def test_censoring_follows_its_rows_through_weights_and_merging(survival):
    model, y, censored = survival
    # Rows 0 and 1 differ only in their censoring.
    rows, censored = np.append(1, np.arange(1, ROW_COUNT)), np.append([0, 1], censored[2:])
    weight = np.random.default_rng(2).integers(3, size=ROW_COUNT).clip(np.arange(ROW_COUNT) < 2)
    weighted = clone(model).fit(X[rows], y[rows], weight, censored)
    index = np.arange(ROW_COUNT).repeat(weight)[::-1]
    repeated = clone(model).fit(X[rows][index], y[rows][index], censored=censored[index])
    assert_array_equal(get_draws(weighted, "coef"), get_draws(repeated, "coef"))
    assert weighted.loo().elpd == pytest.approx(repeated.loo().elpd)


def test_compare_refuses_different_censoring_after_saving(survival, tmp_path):
    model, y, censored = survival
    model.save(tmp_path / "model.nc", include_data=True)
    models = {
        "loaded": skbayes.load(tmp_path / "model.nc"),
        "copy": pickle.loads(pickle.dumps(model)),
    }
    assert_allclose(skbayes.compare(models)["elpd"], model.loo().elpd)
    models["right"] = clone(model).fit(X, y, censored=censored > 0)
    with pytest.raises(ValueError, match="`censored` differ"):
        skbayes.compare(models)


def test_censoring_is_routed_without_recompiling(survival):
    model, y, censored = survival
    folds, grid = [(np.arange(1, ROW_COUNT), np.arange(5))], {"prior_scale": [1.0, 100]}
    expected = clone(model).fit(X[1:], y[1:], censored=censored[1:])
    expected.score(X[:5], y[:5]), model.loo()
    compilation_count = _compile_for_signature.cache_info().misses
    with sklearn.config_context(enable_metadata_routing=True):
        requesting, metadata = clone(model).set_fit_request(censored=True), {"censored": censored}
        pipeline = make_pipeline(FunctionTransformer(), requesting)
        result = cross_validate(pipeline, X, y, cv=folds, params=metadata, return_estimator=True)
        assert_array_equal(result["estimator"][0][-1].coef_, expected.coef_)
        search = GridSearchCV(requesting, grid, cv=folds).fit(X, y, **metadata)
        assert search.cv_results_["mean_test_score"][1] == expected.score(X[:5], y[:5])
        search = LOOSearchCV(requesting, grid).fit(X, y, **metadata)
        assert search.cv_results_["elpd"][1] == pytest.approx(model.loo().elpd, abs=0.2)
    assert _compile_for_signature.cache_info().misses == compilation_count


@pytest.fixture(scope="module")
def proportions():
    """(model, successes, trials)."""
    rng = np.random.default_rng(3)
    trials = rng.integers(1, 50, ROW_COUNT)
    successes = rng.binomial(trials, special.expit(ETA))
    model = MonotonicOrdinalRegressor(family="binomial", bins=[0.25, 0.5], **WIDE_PRIORS)
    # Published proportions are rounded.
    return model.fit(X, (successes / trials).round(2), trials), successes, trials


def test_binomial_row_is_one_observation(proportions):
    model, successes, trials = proportions
    expected = stats.binom.logpmf(successes, trials, special.expit(compute_eta_draws(model, X)))
    assert_allclose(get_log_likelihood(model), expected, atol=1e-9)
    raw_estimate = np.log(len(expected)) - special.logsumexp(-expected, axis=0)
    assert_allclose(model.loo().elpd_i, raw_estimate, atol=0.02)
    assert_array_equal(model.loo().weight, 1)


def test_binomial_predictions_use_the_given_trials(proportions):
    model, _, trials = proportions
    outcome = stats.binom(trials, special.expit(compute_eta_draws(model, X)))
    mean, sd = model.predict(X, return_std=True, sample_weight=trials)
    assert_allclose(mean * trials, outcome.mean().mean(axis=0))
    assert_allclose((sd * trials) ** 2, outcome.var().mean(axis=0) + outcome.mean().var(axis=0))
    cdf = np.transpose([outcome.cdf(trials // divisor).mean(axis=0) for divisor in (4, 2)])
    assert_allclose(model.predict_proba(X, trials).cumsum(axis=1)[:, :2], cdf, atol=1e-12)
    counts = model.predict_interval(X, 0.8, trials)[:, 1] * trials
    assert_allclose(counts, counts.round())
    assert (outcome.cdf(counts + 0.5).mean(axis=0) >= 0.9).all()
    assert (outcome.cdf(counts - 0.5).mean(axis=0) < 0.9).all()
    fraction = (model.sample_y(X, sample_weight=trials) <= 0.5).mean(axis=0)
    assert_allclose(fraction, cdf[:, 1], atol=4 * 0.5 / 4000**0.5)


def test_binomial_predictions_default_to_the_training_trials(proportions, tmp_path):
    model, _, trials = proportions
    model.save(tmp_path / "model.nc")
    loaded, rows = skbayes.load(tmp_path / "model.nc"), X[:1].repeat(ROW_COUNT, axis=0)
    outcomes = model.sample_y(rows, sample_weight=trials)
    assert loaded.predict(X[:1], return_std=True)[1] == pytest.approx(outcomes.std(), rel=0.05)
    assert loaded.sample_y(X[:1]).std() == pytest.approx(outcomes.std(), rel=0.1)
    lower, upper = loaded.predict_interval(X[:1], 0.8)[0]
    assert np.mean((lower <= outcomes) & (outcomes <= upper)) == pytest.approx(0.81, abs=0.03)


def test_prediction_rejects_meaningless_sample_weight(proportions, survival):
    with pytest.raises(ValueError, match=r"`sample_weight`.* family='lognormal'"):
        survival[0].predict_interval(X, sample_weight=2)
    with pytest.raises(ValueError, match=r"whole numbers, not 0\.5"):
        proportions[0].sample_y(X, sample_weight=0.5)


@pytest.mark.slow
def test_cbpp_matches_maximum_likelihood(real_data):
    table, successes = real_data("cbpp")
    X, trials = pd.get_dummies(table["period"], drop_first=True, dtype=float), table["size"]
    design = np.column_stack([np.ones(len(X)), X])

    def compute_score(coef):
        return (successes - trials * special.expit(design @ coef)) @ design

    mode = optimize.root(compute_score, np.zeros(4)).x
    p = special.expit(design @ mode)
    sd = np.diag(np.linalg.inv((design.T * (trials.to_numpy() * p * (1 - p))) @ design)) ** 0.5
    model = MonotonicOrdinalRegressor(family="binomial", **WIDE_PRIORS)
    summary = model.fit(X.to_numpy(), successes / trials, trials).summary()
    # A period has as few as 7 cases, which skews its posterior by a fifth of its sd.
    assert (abs(summary["mean"] - mode) < 0.25 * sd).all()
    assert_allclose(summary["sd"], sd, rtol=0.1)


def test_poisson_rate_is_one_count_with_its_exposure():
    rng = np.random.default_rng(4)
    exposure = rng.uniform(0.2, 30, ROW_COUNT)
    counts = rng.poisson(exposure * np.exp(ETA))
    model = MonotonicOrdinalRegressor(family="poisson", **WIDE_PRIORS)
    model.fit(X, counts / exposure, exposure)
    outcome = stats.poisson(exposure * np.exp(compute_eta_draws(model, X)))
    assert_allclose(get_log_likelihood(model), outcome.logpmf(counts), atol=1e-9)
    assert_allclose(model.predict(X) * exposure, outcome.mean().mean(axis=0))
    upper = model.predict_interval(X, 0.8, exposure)[:, 1] * exposure
    assert (outcome.cdf(upper + 0.5).mean(axis=0) >= 0.9).all()
    assert (outcome.cdf(upper - 0.5).mean(axis=0) < 0.9).all()


@pytest.mark.slow
def test_poisson_counts_keep_frequency_weights():
    rng = np.random.default_rng(5)
    counts, weight = rng.poisson(np.exp(ETA)), rng.integers(1, 4, ROW_COUNT)
    model = MonotonicOrdinalRegressor(family="poisson", **WIDE_PRIORS).fit(X, counts, weight)
    repeated = clone(model).fit(X.repeat(weight, axis=0), counts.repeat(weight))
    assert_array_equal(get_log_likelihood(model), get_log_likelihood(repeated))
    assert_array_equal(model.sample_y(X), repeated.sample_y(X))
    with pytest.raises(ValueError, match="one for trials and one for counts"):
        LOOSearchCV(model, {"family": ["poisson", "binomial"]}).fit(X, 1 * (counts > 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "intercept", "truth"),
    [("beta", -7, {"phi": 1e4}), ("zero_inflated_poisson", 14, {"zi": 0.3})],
)
def test_default_priors_cover_extreme_units_with_missing_values(family, intercept, truth):
    rng, eta = np.random.default_rng(6), intercept + ETA
    if family == "beta":
        y = rng.beta(truth["phi"] * special.expit(eta), truth["phi"] * special.expit(-eta))
    else:
        y = rng.poisson(np.exp(eta)) * (rng.random(ROW_COUNT) > truth["zi"])
    incomplete = np.where(np.arange(2 * ROW_COUNT).reshape(-1, 2) % 10 == 1, np.nan, X)
    model = MonotonicOrdinalRegressor(family=family, random_state=0).fit(incomplete, y)
    summary = model.summary()
    for name, value in (truth | {"intercept": intercept, "coef[x0]": 0.6}).items():
        assert abs(summary.loc[name, "mean"] - value) < 3.5 * summary.loc[name, "sd"], name
    assert truth.keys() <= set(model.prior_summary().index)
    assert_predictive_matches(model, incomplete)
    assert np.isfinite(sample_prior(model.to_pymc(), 20)["y"]).all()
