"""Missing values and dates in X."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.base import clone, is_classifier

from skbayes import BayesianLogisticClassifier, BayesianOrdinalClassifier, MonotonicOrdinalRegressor
from tests.conftest import get_predictions, make_survey


def generate_incomplete(row_count, seed, correlation=0.0):
    """Return X, whose first column is 20% missing depending on the second, and the true eta."""
    rng = np.random.default_rng(seed)
    X = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], row_count)
    eta = X @ [2, 0.5]
    X[rng.random(row_count) < np.where(X[:, 1] > 0, 0.3, 0.1), 0] = np.nan
    return X, eta


def get_interval_widths(model, X):
    if is_classifier(model):
        return np.diff(model.predict_proba_interval(X))[..., 0].max(axis=1)
    return np.diff(model.predict_interval(X))[:, 0]


@pytest.mark.parametrize(
    ("family", "correlation"),
    [
        ("gaussian", 0.0),
        ("gaussian", 0.6),
        pytest.param("student_t", 0.0, marks=pytest.mark.slow),
        pytest.param("poisson", 0.0, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_on_complete_and_incomplete_rows(family, correlation):
    X, eta = generate_incomplete(3000 if family == "gaussian" else 1600, 0, correlation)
    rng = np.random.default_rng(1)
    y = rng.poisson(np.exp(4 + eta / 4)) if family == "poisson" else rng.normal(eta)
    model = MonotonicOrdinalRegressor(family=family, random_state=0).fit(X[:1000], y[:1000])
    lower, upper = model.predict_interval(X[1000:], 0.9).T
    is_covered, is_incomplete = (lower <= y[1000:]) & (y[1000:] <= upper), np.isnan(X[1000:, 0])
    for rows in is_incomplete, ~is_incomplete:
        # The fit's own error, from half as many rows, doubles the binomial standard error at most.
        assert is_covered[rows].mean() == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / rows.sum()))


def test_gaussian_log_likelihood_integrates_the_missing_entry():
    X, eta = generate_incomplete(1000, 0)
    y = np.random.default_rng(1).normal(eta + 1.5 * np.isnan(X[:, 0]))
    idata = MonotonicOrdinalRegressor(random_state=0).fit(X, y).idata_
    draw = idata.posterior.isel(chain=0, draw=0)
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    mean = filled @ draw["coef"].values + draw["intercept"].item()
    mean += np.isnan(X[:, 0]) * draw["missing_offset"].item()
    sd = np.hypot(draw["sigma"].item(), np.isnan(X[:, 0]) * draw["missing_sd"].item())
    assert_allclose(idata.log_likelihood["y"][0, 0], stats.norm.logpdf(y, mean, sd), atol=1e-6)
    for name, truth in {"missing_offset": 1.5, "missing_sd": 2, "sigma": 1}.items():
        assert abs(idata.posterior[name].mean() - truth) < 4 * idata.posterior[name].std()


@pytest.mark.parametrize(
    ("estimator", "cutpoints"),
    [
        (BayesianLogisticClassifier, [0]),
        pytest.param(BayesianOrdinalClassifier, [-1, 1], marks=pytest.mark.slow),
    ],
)
def test_probabilities_of_incomplete_rows_match_quadrature(estimator, cutpoints):
    X, eta = generate_incomplete(4000, 0)
    y = np.digitize(np.random.default_rng(1).logistic(eta), cutpoints)
    model = estimator(random_state=0).fit(X, y)
    scores = special.ndtri((np.arange(200) + 0.5) / 200)
    expected = special.expit(cutpoints[0] - 2 * scores - 0.5 * np.array([[-1], [2]])).mean(axis=1)
    # 800 incomplete rows give a standard error of about 0.02.
    assert_allclose(model.predict_proba([[np.nan, -1], [np.nan, 2]])[:, 0], expected, atol=0.08)
    assert_allclose(model.coef_[0], [2, 0.5], atol=0.2)


@pytest.mark.parametrize("column", ["age", "grade", "town"])
def test_column_that_was_complete_is_integrated_over(fitted, column):
    model, X, _ = fitted
    row = X.iloc[[3]]
    incomplete = row.assign(**{column: row[column].mask([True])})
    copies = X.assign(**{name: row[name].iloc[0] for name in X if name != column})
    expected = get_predictions(model, copies)
    # The value grid holds 32 values, so a level's share can be off by 1/32.
    error = 0.01 + np.ptp(expected, axis=0) / 16
    assert (abs(get_predictions(model, incomplete)[0] - expected.mean(axis=0)) < error).all()
    assert get_interval_widths(model, incomplete)[0] > get_interval_widths(model, copies).min()
    batch = pd.concat([X, incomplete] * 3)
    assert_allclose(get_predictions(model, batch)[-1], get_predictions(model, incomplete)[0])


def test_simulated_rows_have_independent_missing_entries():
    X, signal = make_survey()
    model = MonotonicOrdinalRegressor(random_state=0).fit(X, signal + 10 * X["age"])
    outcomes = model.sample_y(X.iloc[[0, 0]].assign(age=np.nan))
    assert outcomes.std() > 5
    assert abs(np.corrcoef(outcomes.T)[0, 1]) < 4 / np.sqrt(len(outcomes))


@pytest.mark.slow
def test_every_kind_of_column_may_be_missing_in_every_container(tmp_path):
    X, signal = make_survey(90)
    X = X.assign(clinic=np.resize(list("abcde"), 90), empty=np.nan)
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.15)
    y = np.digitize(signal, [0.5, 1.8])
    levels = X["grade"].cat.categories.tolist()
    model = BayesianLogisticClassifier(group_features=["clinic"], categories={"grade": levels})
    expected = model.set_params(random_state=0).fit(X, y).predict_proba(X)
    assert model.score(X, y) > 0.55
    assert np.isfinite(model.loo().elpd)
    for frame in pl.from_pandas(X), pa.Table.from_pandas(X):
        assert_array_equal(clone(model).fit(frame, y).predict_proba(frame), expected)


@pytest.mark.slow
def test_sparse_missing_entries_match_dense():
    X, eta = generate_incomplete(300, 0)
    X[abs(X) < 0.5] = 0
    y = np.random.default_rng(1).normal(eta)
    dense = MonotonicOrdinalRegressor(random_state=0).fit(X, y)
    predicted = clone(dense).fit(sparse.csr_array(X), y).predict(sparse.csr_array(X))
    error = dense.predict_draws(X).std(axis=0) * np.sqrt(2 / 400)
    assert (abs(predicted - dense.predict(X)) < 4 * error).all()


def test_incomplete_noise_columns_do_not_shrink_a_real_offset():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 10))).add_prefix("x").mask(rng.random((500, 10)) < 0.1)
    X["flag"] = np.where(np.arange(500) < 25, None, "yes")
    y = rng.normal(X["flag"].isna())
    row = MonotonicOrdinalRegressor(random_state=0).fit(X, y).summary().loc["missing_offset[flag]"]
    assert abs(row["mean"] - (y[:25].mean() - y[25:].mean())) < row["sd"] < 0.25


def test_wide_table_with_missing_entries_converges():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=54)
    X = rng.normal(size=(54, 1536)) + 0.3 * signal[:, None]
    X[rng.random(X.shape) < 0.001] = np.nan
    assert MonotonicOrdinalRegressor(random_state=0).fit(X, signal).score(X, signal) > 0.9


def test_column_without_values_is_ignored_and_missing_indicator_keeps_its_unit():
    X, signal = make_survey()
    X = X.assign(note=None, flag=np.append([np.nan, 1], np.zeros(28)))
    model = MonotonicOrdinalRegressor(random_state=0).fit(X, signal)
    assert_array_equal(model.predict(X.assign(note="text")), model.predict(X))
    assert model.prior_summary().loc["coef[flag]", "scale"] == pytest.approx(2 * signal.std())


def test_dates_are_numbers_on_a_time_axis(fitted):
    model, X, y = fitted
    days = (100 * X["age"]).round() + 19_000
    dates = X.assign(age=pd.to_datetime(days, unit="D"))
    by_date, by_number = clone(model).fit(dates, y), clone(model).fit(X.assign(age=days), y)
    assert_array_equal(
        get_predictions(by_date, dates), get_predictions(by_number, X.assign(age=days))
    )
    with pytest.raises(ValueError, match="'age' held dates"):
        by_date.predict(X)
