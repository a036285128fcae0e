"""Invariants that hold for any data, checked on seeded random data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import metrics
from sklearn.base import clone, is_classifier

from skbayes import BayesianLogisticClassifier, BayesianOrdinalClassifier, MonotonicOrdinalRegressor
from tests.conftest import GRADES, get_predictions, make_survey

GRADE_GRID = pd.DataFrame({"age": 0.0, "grade": GRADES, "town": "Ayr"})


@pytest.mark.parametrize("seed", range(3))
def test_every_draw_is_monotonic(seed):
    X, _ = make_survey(seed=seed)
    y = np.random.default_rng(seed).normal(size=len(X)) + 2 * (X["grade"] == "Medium")
    increments = np.diff(
        MonotonicOrdinalRegressor(random_state=seed).fit(X, y).predict_draws(GRADE_GRID)
    )
    assert ((increments >= 0).all(axis=1) | (increments <= 0).all(axis=1)).all()
    assert 0 < (increments[:, 0] > 0).mean() < 1


@pytest.mark.slow
@pytest.mark.parametrize("estimator_type", [BayesianLogisticClassifier, BayesianOrdinalClassifier])
def test_classifier_draws_are_monotonic_in_every_ordinal_column(estimator_type):
    rng = np.random.default_rng(0)
    X, y = (
        rng.integers(4, size=(60, 3)),
        rng.integers(3 if "Ordinal" in estimator_type.__name__ else 2, size=60),
    )
    model = estimator_type(
        ordinal_features=[0, 1, 2], monotonic_cst=[1, -1, 0], random_state=0
    ).fit(X, y)
    grid = np.indices((4, 4, 4)).reshape(3, -1).T
    top_class = model.predict_draws(grid)[..., -1].reshape(-1, 4, 4, 4)
    increasing, decreasing, unconstrained = (
        np.diff(top_class, axis=axis).reshape(len(top_class), -1) for axis in (1, 2, 3)
    )
    assert (increasing >= 0).all()
    assert (decreasing <= 0).all()
    assert ((unconstrained >= 0).all(axis=1) | (unconstrained <= 0).all(axis=1)).all()


@pytest.mark.parametrize("seed", range(3))
def test_sign_constraints_override_data(seed):
    X, y = make_survey(seed=seed)
    model = MonotonicOrdinalRegressor(monotonic_cst={"age": -1, "grade": -1}, random_state=seed)
    assert (np.diff(model.fit(X, y).predict_draws(GRADE_GRID)) <= 0).all()
    assert (model.idata_.posterior["coef"].sel(feature="age") < 0).all()


@pytest.mark.slow
def test_integer_weights_equal_repeated_rows_in_any_order(fitted):
    model, X, y = fitted
    rng = np.random.default_rng(0)
    weight = rng.integers(4, size=len(y))
    rows = rng.permutation(np.arange(len(y)).repeat(weight))
    weighted, repeated = clone(model).fit(X, y, weight), clone(model).fit(X.iloc[rows], y[rows])
    assert_array_equal(get_predictions(weighted, X), get_predictions(repeated, X))
    assert weighted.loo().elpd == pytest.approx(repeated.loo().elpd)
    assert weighted.loo().se == pytest.approx(repeated.loo().se)


def test_class_weights_equal_rescaled_sample_weights(moons, moons_logistic):
    X, _, y, _ = moons
    by_class = clone(moons_logistic).set_params(class_weight={0: 3}).fit(X, y)
    # The common factor equates the curvature and the score's variance.
    totals, weights = np.bincount(y), np.array([3, 1])
    factor = (1 / totals / weights).sum() / (1 / totals).sum()
    weight = by_class.loo().weight
    assert_allclose(weight, factor * weights[y])
    by_row = clone(moons_logistic).fit(X, y, weight)
    assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


@pytest.mark.slow
def test_relabeling_classes_permutes_probabilities():
    X, signal = make_survey()
    y, new_label = np.digitize(signal, [0.5, 1.8]), np.array([2, 0, 1])
    model = BayesianLogisticClassifier(random_state=0).fit(X, y)
    relabeled = clone(model).fit(X, new_label[y]).predict_proba(X)[:, new_label]
    error = model.predict_draws(X).std(axis=0) * np.sqrt(2 / 1000)
    assert (abs(relabeled - model.predict_proba(X)) < 4 * error).all()


def test_prediction_methods_are_consistent(fitted):
    model, X, y = fitted
    draws = model.predict_draws(X)
    assert_allclose(draws.mean(axis=0), get_predictions(model, X), atol=0.01)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.sample_y(X, n_draws=7).shape == (7, len(X))
    if not is_classifier(model):
        errors = model.score_draws(X, y, metrics.mean_absolute_error, n_draws=20)
        assert_allclose(errors, abs(model.predict_draws(X, 20) - y).mean(axis=1))
        assert_allclose(model.score_draws(X, y)[0], metrics.r2_score(y, draws[0]))
        return
    interval = np.moveaxis(np.quantile(draws, [0.25, 0.75], axis=0), 0, -1)
    assert_allclose(model.predict_proba_interval(X, 0.5), interval)
    assert_allclose(model.score_draws(X, y), (draws.argmax(axis=2) == y).mean(axis=1))
    losses = [metrics.log_loss(y, draw) for draw in model.predict_draws(X, 5)]
    assert_allclose(model.score_draws(X, y, metrics.log_loss, n_draws=5), losses)
    assert_allclose(-model.score_draws(X, y, "neg_log_loss", n_draws=5), losses)
    assert_allclose(model.score_draws(X, y, lambda e, X, y: e.predict(X)[0]), draws[:, 0].argmax(1))
    if len(model.classes_) == 2:
        hinge = metrics.hinge_loss(y, special.logit(model.predict_draws(X, 1)[0, :, 1]))
        assert_allclose(model.score_draws(X, y, metrics.hinge_loss, n_draws=1), hinge)
        assert_allclose(special.expit(model.decision_function(X)), model.predict_proba(X)[:, 1])


@pytest.mark.parametrize(
    ("bins", "rounded", "expected"),
    [
        ("auto", True, lambda y: np.unique(y)[:-1] + np.diff(np.unique(y)) / 2),
        ("auto", False, lambda y: np.quantile(y, [0.25, 0.5, 0.75])),
        (3, False, lambda y: np.quantile(y, [1 / 3, 2 / 3])),
        ([0, 2], False, lambda y: [0, 2]),
    ],
)
def test_bins_parameter_sets_bin_edges(bins, rounded, expected):
    X, y = make_survey()
    y = y.round() if rounded else y
    model = MonotonicOrdinalRegressor(bins=bins, random_state=0).fit(X, y)
    assert_allclose(model.bin_edges_, [-np.inf, *expected(y), np.inf])
    assert model.predict_proba(X).shape == (len(X), len(model.bin_edges_) - 1)
