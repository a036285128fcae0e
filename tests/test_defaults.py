"""Default settings on inputs that are ordinary but not clean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone

from benchmarks import coverage, tables
from skbayes import BayesianLogisticClassifier, MonotonicOrdinalRegressor
from skbayes._data.moments import clip_outliers
from tests.conftest import make_survey

CI_SCENARIOS = ["monotonic effect among 30 noise columns", "logistic, outlier in x"]
OTHER_SCENARIOS = [
    "ordinal, 11 levels, slope 6",
    "logistic, log-normal column",
    "Student-t, outlier in y",
    "logistic, factor levels with 2 rows",
    "Gaussian, sparse signal, 2 of 30",
]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow) for name in CI_SCENARIOS]
    + [pytest.param(name, marks=pytest.mark.exhaustive) for name in OTHER_SCENARIOS],
)
def test_default_intervals_cover_fixed_values(name):
    result = coverage.measure_coverage(coverage.SCENARIOS[name], 20)
    for count in result.is_covered.sum(axis=0):
        assert stats.binomtest(int(count), 20, 0.94, alternative="less").pvalue > 0.005
    assert not result.warned_fit_count


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["credit", "titanic", "churn", "wage"])
def test_real_tables_fit_without_preprocessing(name, real_data):
    real_data(f"tables/{name}")
    split = tables.split_table(name)
    loss, _, caught = tables.evaluate_model(tables.build_estimator(name), *split)
    assert not caught
    assert loss < 1.03 * tables.evaluate_model(tables.build_peer(name), *split)[0]


def test_trend_in_years_continues_and_widens():
    years = np.resize(np.arange(2010, 2025), (300, 1))
    y = np.random.default_rng(0).normal(100 + 5 * (years[:, 0] - 2010))
    model = MonotonicOrdinalRegressor(random_state=0).fit(years, y)
    intervals = model.predict_interval([[2000], [2024], [2030], [2060]])
    assert (intervals[:, 0] < [50, 170, 200, 350]).all()
    assert (intervals[:, 1] > [50, 170, 200, 350]).all()
    assert (np.diff(np.diff(intervals)[1:, 0]) > 0).all()
    assert np.diff(intervals)[2, 0] < 15
    assert (np.diff(model.predict_draws(np.arange(1990, 2050)[:, None])) > 0).all()


@pytest.mark.slow
def test_extrapolated_prices_are_no_worse_than_linear_terms(real_data):
    X, y = real_data("tables/computers")
    is_early = X["trend"] <= 18

    def compute_rmse(**settings):
        model = MonotonicOrdinalRegressor(random_state=0, **settings).fit(X[is_early], y[is_early])
        return np.sqrt(np.mean((model.predict(X[~is_early]) - y[~is_early]) ** 2))

    assert compute_rmse() <= compute_rmse(ordinal_features=None)


def test_sparse_and_dense_outliers_are_clipped_alike():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 3, (50, 40)) * (rng.random((50, 40)) < np.linspace(0, 1, 40))
    weight = rng.integers(1, 4, 50) * 1.0
    clipped = clip_outliers(X, weight)
    assert (clipped < X).any()
    assert_array_equal(clip_outliers(sparse.csr_array(X), weight).toarray(), clipped)


def test_rare_boolean_shrinks():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(600, 3)), np.arange(600) < 2])
    y = (X[:, 0] > rng.logistic(size=600)) | (X[:, 3] == 1)
    assert 0 < BayesianLogisticClassifier(random_state=0).fit(X, y).coef_[0, 3] < 4


def test_few_continuous_rows_get_linear_terms():
    X = np.random.default_rng(0).normal(size=(20, 3))
    assert not len(MonotonicOrdinalRegressor(random_state=0).fit(X, X[:, 0] > 0).ordinal_features_)


def test_rare_level_shrinks_towards_the_others():
    X, signal = make_survey()
    X.loc[np.argsort(signal)[-2:], "town"] = "Cork"
    X.loc[np.argsort(signal)[:-2], "town"] = np.resize(["Ayr", "Bath"], 28)
    model = BayesianLogisticClassifier(random_state=0).fit(X, signal > np.median(signal))
    assert abs(model.coef_[0, model.coef_names_ == "town: Cork"]) < 1.5
    assert model.prior_summary().loc["coef[town: Cork]", "prior"] == "Normal(0, factor_sd)"


@pytest.mark.parametrize("prior_scale", [None, 1.0])
def test_unseen_level_is_integrated_over_the_levels(prior_scale):
    X, signal = make_survey()
    y = signal + 4 * X["town"].map({"Ayr": -1, "Bath": 0, "Cork": 1})
    model = MonotonicOrdinalRegressor(prior_scale=prior_scale, random_state=0).fit(X, y)
    new = X.iloc[[0] * 4].assign(town=["Ayr", "Bath", "Cork", "Ely"])
    lower, upper = model.predict_interval(new).T
    assert lower[3] < model.predict(new)[:3].min() < model.predict(new)[:3].max() < upper[3]
    assert_allclose(model.predict(new), model.predict_draws(new).mean(axis=0), atol=0.3)


@pytest.mark.slow
def test_rows_share_the_draw_of_a_common_unseen_group():
    X, signal = make_survey()
    X = X.assign(clinic=np.arange(30) % 5)
    model = MonotonicOrdinalRegressor(group_features=["town", "clinic"], random_state=0)
    model.fit(X, signal + X["clinic"])
    new = X.iloc[[0] * 4].assign(town=["Ely", "Ely", "Ayr", "Ayr"], clinic=[7, 0, 7, 0])
    # The model is additive, so this contrast is zero only if each group has one draw.
    draws = model.predict_draws(new)
    assert_allclose(draws @ [1, -1, -1, 1], 0, atol=1e-9)
    assert draws[:, 0].std() > 1.5 * draws[:, 3].std()


def test_sample_y_has_independent_noise_across_calls(fitted):
    model, X, _ = fitted
    first, second = X.iloc[[0]], X.iloc[[0]].assign(age=X["age"][0] + 1e-6)
    outcomes = [1.0 * model.sample_y(rows)[:, 0] for rows in (first, second)]
    together = 1.0 * model.sample_y(pd.concat([first, second]))
    assert np.corrcoef(outcomes)[0, 1] == pytest.approx(np.corrcoef(together.T)[0, 1], abs=0.09)
    assert_array_equal(model.sample_y(first)[:, 0], outcomes[0])


def test_poisson_predictions_grow_far_from_the_rows():
    X = np.linspace(0, 3, 30)[:, None]
    model = MonotonicOrdinalRegressor(family="poisson", random_state=0).fit(X, np.exp(X[:, 0]) // 1)
    new = [[30], [60], [90]]
    mean, sd = model.predict(new, return_std=True)
    for values in mean, sd, *model.predict_interval(new).T:
        assert (np.diff(np.log(values)) > 20).all()
    lower, upper = np.quantile(model.predict_draws(new), [0.03, 0.97], axis=0)
    assert_allclose(np.log(model.predict_interval(new)), np.log([lower, upper]).T, atol=0.3)


def test_numeric_scale_without_standardization_is_exact():
    X, signal = make_survey()
    model = MonotonicOrdinalRegressor(prior_scale=2, standardize=False, random_state=0)
    priors = clone(model).fit(X, signal).prior_summary()["prior"]
    assert set(priors.filter(regex="^(coef|effect)")) == {"Normal(0, 2)"}
    assert priors["intercept"] == "Normal(0, 2.5)"
