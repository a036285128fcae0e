"""Numerically difficult data, and invalid input that must be rejected before sampling."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_regression

import skbayes
from skbayes import BayesianLogisticClassifier, GPClassifier, MonotonicOrdinalRegressor
from skbayes._mcmc.drivers import ChainDriver
from tests.conftest import ESTIMATORS, get_predictions, make_survey, make_target


@pytest.mark.parametrize("transform", [lambda age: age * 1e9, lambda age: age + 1.7e9])
def test_predictions_are_invariant_to_units(fitted, transform):
    model, X, y = fitted
    unit, X_transformed = 1 if is_classifier(model) else 1e6, X.assign(age=transform(X["age"]))
    actual = get_predictions(clone(model).fit(X_transformed, y * unit), X_transformed) / unit
    error = model.predict_draws(X).std(axis=0) * np.sqrt(2 / 400)
    assert (abs(actual - get_predictions(model, X)) < 4 * error).all()


@pytest.mark.slow
def test_separated_and_rare_classes_give_bounded_probabilities(moons_logistic):
    rng = np.random.default_rng(0)
    labels = np.arange(10) % 2
    separated = np.column_stack([labels, rng.normal(size=10)]), labels
    rare = rng.normal(size=(500, 2)), np.arange(500) == 0
    for X, y in separated, rare:
        probability = BayesianLogisticClassifier(random_state=0).fit(X, y).predict_proba(X)[:, 1]
        assert ((probability > 0) & (probability < 1)).all()
        assert y.mean() / 3 < probability.mean() < min(3 * y.mean(), 0.7)


@pytest.mark.slow
def test_duplicate_columns_get_equal_coefficients(moons):
    X = moons[0][:, [1, 1]]
    table = BayesianLogisticClassifier(random_state=0).fit(X, moons[2]).summary()
    first, second = table.loc["coef[x0]"], table.loc["coef[x1]"]
    assert abs(first["mean"] - second["mean"]) < 8 * first["mcse_mean"]


@pytest.mark.slow
def test_logistic_generalizes_on_wide_data():
    rng = np.random.default_rng(0)
    y = np.arange(108) % 2
    X = rng.normal(size=(108, 1536)) + 0.3 * y[:, None]
    model = BayesianLogisticClassifier(random_state=0).fit(X[:54], y[:54])
    assert model.score(X[54:], y[54:]) > 0.9


def test_extreme_row_gets_finite_log_probabilities(fitted):
    model, X, _ = fitted
    probabilities = model.predict_proba(X[:2].assign(age=[1e6, -1e6]))
    assert np.isfinite(np.log(probabilities)).all()
    assert_allclose(probabilities.sum(axis=1), 1)


def test_predictions_are_independent_of_batch_and_thread(fitted):
    model, X, _ = fitted
    pickled, expected = pickle.dumps(model), model.predict_proba(X)
    assert_allclose(model.predict_proba(X[3:4]), expected[3:4], rtol=1e-9)
    assert_allclose(model.predict_proba(pd.concat([X] * 5)[::-1])[:30], expected[::-1], rtol=1e-9)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(model.predict_proba, [X] * 8):
            assert_array_equal(result, expected)
    assert pickle.dumps(model) == pickled


@pytest.mark.slow
def test_memory_is_bounded_for_many_rows(moons, moons_logistic):
    X = np.resize(moons[1], (100_000, 2))
    tracemalloc.start()
    probabilities = moons_logistic.predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # draws x rows would be 3.2 GB
    assert_allclose(probabilities[-1:], moons_logistic.predict_proba(X[-1:]))


@pytest.fixture
def no_sampling(monkeypatch):
    monkeypatch.setattr(
        ChainDriver, "run", lambda *_: pytest.fail("sampling started before the input was rejected")
    )


@pytest.mark.usefixtures("no_sampling")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_invalid_data_raises_before_sampling(name):
    X, signal = make_survey()
    model, y = getattr(skbayes, name)(), make_target(name, signal)
    is_row_four = np.arange(len(y)) == 4
    for arguments, message in [
        ((X.assign(age=X["age"].astype(str).mask(is_row_four, "?")), y), r"'age'.*'\?'"),
        ((X.assign(age=X["age"].mask(is_row_four, np.inf)), y), "'age'.*infinity"),
        (
            (X.assign(town=X["town"].mask(is_row_four, "AYR")), y),
            "'town'.*'(AYR|Ayr)'.*'(AYR|Ayr)'",
        ),
        ((X, np.where(is_row_four, np.nan, y)), "y contains NaN.*row 4"),
        ((X, y[1:]), "30 rows but y has 29"),
        ((X["age"].to_numpy(), y), "2D"),
        ((X[:0], y[:0]), "0 sample"),
        ((X, y, -np.ones(len(y))), "sample_weight.*negative"),
        *[((X, 0 * y), "one class"), ((X, signal), "continuous")] * is_classifier(model),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.usefixtures("no_sampling")
@pytest.mark.parametrize(
    ("estimator", "parameter", "value"),
    [
        *((GPClassifier, "prior_scale", value) for value in (0, -1, np.nan, "auto")),
        (GPClassifier, "kernel", "cubic"),
        (BayesianLogisticClassifier, "draws", 0),
        (BayesianLogisticClassifier, "device", "tpu"),
        (BayesianLogisticClassifier, "class_weight", {"typo": 2}),
        (BayesianLogisticClassifier, "monotonic_cst", {"town": 1}),
        (BayesianLogisticClassifier, "group_features", ["city"]),
        (MonotonicOrdinalRegressor, "concentration", {"grade": [1, 2]}),
        (MonotonicOrdinalRegressor, "bins", [2, 1]),
    ],
)
def test_invalid_parameter_error_names_parameter(estimator, parameter, value):
    X, signal = make_survey()
    with pytest.raises(ValueError, match=parameter):
        estimator(**{parameter: value}).fit(X, signal > 1)


@pytest.mark.usefixtures("no_sampling")
def test_sizes_above_limits_raise_before_sampling():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 2)), np.arange(6000) % 2
    with pytest.raises(ValueError, match=r"GB of memory.*approximation='auto'"):
        GPClassifier(approximation="exact").fit(X, y)
    with pytest.raises(ValueError, match=r"classes is 300, but the limit is 200"):
        BayesianLogisticClassifier().fit(X, np.arange(6000) % 300)
    with pytest.raises(ValueError, match=r"'id' is 6,000.*group_features"):
        BayesianLogisticClassifier().fit(pd.DataFrame({"id": [f"user{i}" for i in range(6000)]}), y)
    with pytest.raises(ValueError, match=r"GB of memory.*at most draws=\d+"):
        BayesianLogisticClassifier(draws=10**11).fit(X, y)


@pytest.mark.parametrize("shape", [(200, 2), (100, 20), (54, 1536)])
@pytest.mark.slow
def test_noiseless_target_is_fitted(shape):
    X, y = make_regression(*shape, random_state=2)
    model = MonotonicOrdinalRegressor(random_state=0).fit(X, y)
    assert model.score(X, y) > (0.5 if shape[1] > shape[0] else 1 - 1e-9)


@pytest.mark.slow
def test_horseshoe_samples_small_sigma_on_underdetermined_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 60)) + 0.5 * rng.normal(size=(25, 1))
    y = X[:, :5] @ [3, -2, 2, 1, 1] + rng.normal(size=25)
    model = MonotonicOrdinalRegressor(prior="horseshoe", random_state=0).fit(X, y)
    assert model.diagnostics_["divergences"] == 0
    assert model.idata_.posterior["sigma"].min() < 0.1


@pytest.mark.slow
def test_collinear_columns_with_diffuse_prior_are_fitted():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(24, 3))
    X, y = 1e8 + 1e6 * latent @ rng.normal(size=(3, 40)), rng.normal(latent[:, 0], 0.3)
    model = MonotonicOrdinalRegressor(prior="laplace", prior_scale=1, standardize=False)
    assert model.set_params(random_state=0).fit(X, y).score(X, y) > 0.8


@pytest.mark.slow
def test_student_t_generalizes_on_wide_data():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=108)
    X = rng.normal(size=(108, 1536)) + 0.3 * signal[:, None]
    y = signal + 0.1 * rng.standard_t(3, 108)
    model = MonotonicOrdinalRegressor(family="student_t", random_state=0).fit(X[:54], y[:54])
    assert model.score(X[54:], y[54:]) > 0.7


def test_extrapolated_count_intervals_are_finite():
    X = np.linspace(0, 3, 30)[:, None]
    model = MonotonicOrdinalRegressor(family="poisson", random_state=0).fit(X, np.exp(X[:, 0]) // 1)
    lower, upper = model.predict_interval([[30]])[0]
    assert 1e9 < lower < upper < np.inf
