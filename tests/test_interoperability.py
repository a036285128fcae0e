"""Callbacks, wrappers, feature selectors, SHAP and notebooks."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ScoringMonitor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline

import skbayes
from skbayes._estimators.thresholds import find_decision_threshold
from skbayes.model_selection import LOOSearchCV
from tests.conftest import get_predictions, make_survey

pytestmark = pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")


class EventRecorder(AutoPropagatedCallbackMixin, FitCallback):
    def __init__(self):
        self.max_propagation_depth = None
        self.events, self.estimators = [], []

    def setup(self, estimator, context):
        self.events.append("setup")
        self.estimators.append(estimator)

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.events.append(f"end {context.task_name}")


def test_callbacks_run_and_survive_clone_pickle_and_save(fitted, tmp_path):
    reference, X, y = fitted
    recorder, monitor = EventRecorder(), ScoringMonitor(scoring_train="neg_mean_squared_error")
    model = clone(clone(reference).set_callbacks(recorder, monitor)).fit(X, y)
    assert recorder.events == ["setup", "begin fit", "end fit", "teardown"]
    (entry,) = monitor.get_logs().train_scores
    assert entry["neg_mean_squared_error"] == pytest.approx(-np.mean((model.predict(X) - y) ** 2))

    model.save(tmp_path / "model.nc")
    unpickled = pickle.loads(pickle.dumps(model))
    for restored in (skbayes.load(tmp_path / "model.nc"), unpickled):
        assert_allclose(get_predictions(restored, X), get_predictions(reference, X))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.fit(X, y[1:])
    assert recorder.events[4:] == ["setup", "begin fit", "teardown"]


def test_metadata_is_routed_to_callbacks(moons, moons_logistic):
    X, X_val, y, y_val = moons
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="accuracy")
        model = clone(moons_logistic).set_callbacks(monitor).fit(X, y, X_val=X_val, y_val=y_val)
    assert monitor.get_logs().val_scores[0]["accuracy"] == model.score(X_val, y_val)
    with pytest.raises(TypeError, match="unexpected arguments"):
        clone(moons_logistic).fit(X, y, X_val=X_val)


def test_loo_search_emits_the_events_of_a_grid_search(moons, moons_logistic):
    X, y, grid, rows = moons[0], moons[2], {"prior_scale": [0.1, 2]}, np.arange(len(moons[0]))
    expected, actual = EventRecorder(), EventRecorder()
    GridSearchCV(moons_logistic, grid, cv=[(rows, rows)]).set_callbacks(expected).fit(X, y)
    search = LOOSearchCV(moons_logistic, grid).set_callbacks(actual).fit(X, y)
    assert actual.events == expected.events
    assert actual.events.count("end fit") == 4  # two candidates, the refit and the search
    assert actual.estimators == [search]
    assert (search.refit, search.scoring, search.cv) == (True, None, None)

    nested = EventRecorder()
    make_pipeline(LOOSearchCV(moons_logistic, grid)).set_callbacks(nested).fit(X, y)
    assert (nested.events.count("setup"), nested.events.count("end fit")) == (1, 5)


def test_compare_accepts_frozen_and_threshold_classifiers(moons, moons_logistic):
    X, y, frozen = moons[0], moons[2], FrozenEstimator(moons_logistic)
    models = {
        "plain": moons_logistic,
        "frozen": frozen,
        "frozen pipeline": FrozenEstimator(make_pipeline(frozen)),
        "prefit": FixedThresholdClassifier(moons_logistic),
        "fixed": FixedThresholdClassifier(frozen, threshold=0.2).fit(X, y),
        "tuned": TunedThresholdClassifierCV(frozen).fit(X, y),
    }
    assert_allclose(skbayes.compare(models)["elpd"], moons_logistic.loo().elpd)


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("response_method", ["auto", "decision_function"])
def test_decision_threshold_matches_predict(moons, moons_logistic, pos_label, response_method):
    X, y, frozen = moons[0], moons[2], FrozenEstimator(moons_logistic)
    scoring, options = (
        make_scorer(f1_score, pos_label=pos_label),
        {"response_method": response_method},
    )
    for model in (
        FixedThresholdClassifier(frozen, threshold=0.8, pos_label=pos_label, **options),
        TunedThresholdClassifierCV(frozen, scoring=scoring, **options),
    ):
        threshold = find_decision_threshold(model.fit(X, y))
        assert_allclose(threshold.classify(model.predict_proba(moons[1])), model.predict(moons[1]))


def test_html_repr_does_not_build_idata(fitted):
    model = pickle.loads(pickle.dumps(fitted[0]))
    assert "n_features_in_" in model._repr_mimebundle_()["text/html"]
    make_pipeline(model)._repr_html_()
    inspect.getmembers(model)
    assert "idata_" not in vars(model)
    assert hasattr(model, "idata_")
    assert not hasattr(clone(model), "idata_")


def test_selectors_get_one_importance_per_column(fitted):
    model, X, y = fitted
    if isinstance(model, skbayes.GPClassifier):
        return
    effect = model.effects_["grade"][X["grade"]].std(ddof=0)
    towns = dict(zip(model.coef_names_, model.coef_.ravel(), strict=True))
    town_effect = np.std([towns[f"town: {town}"] for town in X["town"]])
    expected = [abs(model.coef_.flat[0]) * X["age"].std(ddof=0), effect, town_effect]
    assert_allclose(model.feature_importances_, expected, rtol=0.1)
    selector = SelectFromModel(FrozenEstimator(model), threshold="median").fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["age", "grade"]
    assert model.coef_.size == len(model.coef_names_) == 5


@pytest.mark.slow
def test_selectors_with_groups_factors_and_missing_values():
    X, _ = make_survey(120)
    rng = np.random.default_rng(1)
    X = X.drop(columns="grade").assign(clinic=np.arange(120) % 6, dose=rng.normal(size=120))
    X.loc[:39, "dose"] = np.nan
    y = X["clinic"] + 4 * X["dose"].isna() + 0.2 * X["age"] + rng.normal(size=120)
    model = skbayes.MonotonicOrdinalRegressor(group_features=["clinic"], random_state=0)
    for selector in (SelectFromModel(model), RFE(model, n_features_to_select=2, step=2)):
        assert selector.fit(X, y).get_feature_names_out().tolist() == ["clinic", "dose"]


def has_coef_for_shap(model):
    """The test by which `shap.Explainer` chooses its linear algorithm, run as its module."""
    return eval("hasattr(model, 'coef_')", {"__name__": "shap.explainers._linear", "model": model})


def test_shap_sees_coef_only_if_it_reproduces_the_predictions():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=30), np.arange(30) % 5])
    y = X.sum(axis=1) + rng.normal(size=30)
    model = skbayes.MonotonicOrdinalRegressor(ordinal_features=[1], random_state=0).fit(X, y)
    assert not has_coef_for_shap(model)
    assert model.coef_[1] == pytest.approx(model.effects_[1].iloc[-1])
    model.set_params(ordinal_features=None).fit(X, y)
    assert has_coef_for_shap(model)
    assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X))
