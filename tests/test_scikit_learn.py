"""scikit-learn's estimator checks, meta-estimators and inspection tools."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_regressors_no_decision_function,
    parametrize_with_checks,
)

import skbayes
from tests.conftest import get_predictions

pytestmark = pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
FAST_SAMPLING = {"chains": 1, "draws": 100, "tune": 60}
REGRESSORS = ["GPRegressor", "MonotonicOrdinalRegressor"]
EXPECTED_FAILURES = {
    name: {"check_regressors_no_decision_function": "it has predict_proba, over bins of y"}
    for name in REGRESSORS
} | {
    "BayesianOrdinalClassifier": {
        "check_classifiers_classes": "it does not infer an order for 'one', 'two' and 'three'",
        "check_classifiers_train": "the three blobs form a triangle, and so have no order",
    },
}


def parametrize_with_estimator_checks(*names):
    return parametrize_with_checks(
        [getattr(skbayes, name)(**FAST_SAMPLING) for name in names],
        expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(
            type(estimator).__name__, {}
        ),
    )


@pytest.mark.slow
@parametrize_with_estimator_checks("BayesianLogisticClassifier", "MonotonicOrdinalRegressor")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.exhaustive
@parametrize_with_estimator_checks("BayesianOrdinalClassifier", "GPClassifier", "GPRegressor")
def test_other_estimator_checks(estimator, check):
    check(estimator)


def test_regressor_without_bins_has_no_expected_failure():
    check_regressors_no_decision_function(
        "", skbayes.MonotonicOrdinalRegressor(bins=None, **FAST_SAMPLING)
    )


@pytest.mark.slow
def test_ordinal_classifier_passes_expected_failures_on_ordered_classes(monkeypatch):
    def make_collinear_blobs(**options):
        return make_blobs(**options, centers=[[0, 0], [3, 2], [6, 4]])

    model = skbayes.BayesianOrdinalClassifier(**FAST_SAMPLING)
    monkeypatch.setattr(estimator_checks, "make_blobs", make_collinear_blobs)
    estimator_checks.check_classifiers_train("", model)
    X, y = make_collinear_blobs(n_samples=30, cluster_std=0.1, random_state=0)
    levels = np.array(["one", "two", "three"])
    estimator_checks.check_classifiers_predictions(
        X, levels[y], "", model.set_params(levels=levels)
    )


def test_column_names_are_validated():
    check_dataframe_column_names_consistency(
        "", skbayes.BayesianLogisticClassifier(**FAST_SAMPLING)
    )


def test_pipeline_with_column_transformer(fitted):
    model, X, y = fitted
    transformer = make_column_transformer(
        (StandardScaler(), ["age"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(transformer.set_output(transform="pandas"), clone(model)).fit(X, y)
    error = model.predict_draws(X).std(axis=0) * np.sqrt(2 / 400)
    assert (abs(get_predictions(pipeline, X) - get_predictions(model, X)) < 4 * error).all()


def test_cross_validation_calibration_and_stacking(fitted):
    model, X, y = fitted
    model = clone(model).set_params(**FAST_SAMPLING)
    scores = cross_validate(model, X, y, cv=3, return_train_score=True, error_score="raise")
    assert scores["train_score"].mean() > 0.5
    if is_classifier(model):
        calibrated = CalibratedClassifierCV(model, cv=3).fit(X, y)
        assert calibrated.score(X, y) > 0.5
        stack = StackingClassifier([("bayes", model)], LogisticRegression(), cv=3)
    else:
        stack = StackingRegressor([("bayes", model)], LinearRegression(), cv=3)
    assert stack.fit(X, y).score(X, y) > 0.45


def test_permutation_importance_partial_dependence_and_html_repr(fitted):
    model, X, y = fitted
    scoring = "neg_log_loss" if is_classifier(model) else None
    importance = permutation_importance(model, X, y, scoring=scoring, random_state=0)
    assert importance.importances_mean[0] > importance.importances_mean[2]
    curve = partial_dependence(model, X, ["age"], grid_resolution=4)["average"][-1]
    assert curve[-1] > curve[0]
    assert type(model).__name__ in model._repr_html_()
