import gc

import numpy as np
import pandas as pd
import pytest

import skbayes
from benchmarks.problem import read_data
from benchmarks.workloads import split_moons

# Graph building allocates many objects, so the default threshold causes frequent collections.
gc.set_threshold(100_000)

GRADES = ["Low", "Medium", "High", "Top"]
ESTIMATORS = [
    "BayesianLogisticClassifier",
    "BayesianOrdinalClassifier",
    "GPClassifier",
    "MonotonicOrdinalRegressor",
]


@pytest.fixture(scope="session")
def real_data():
    def read_or_skip(name):
        try:
            return read_data(name)
        except FileNotFoundError as error:
            pytest.skip(str(error))

    return read_or_skip


@pytest.fixture(scope="session")
def moons():
    """X_train, X_test, y_train, y_test, as in the published results."""
    return split_moons()


@pytest.fixture(scope="session")
def moons_logistic(moons):
    model = skbayes.BayesianLogisticClassifier(prior_scale=2, intercept_scale=2, standardize=False)
    return model.set_params(random_state=0).fit(moons[0], moons[2])


@pytest.fixture(scope="session")
def moons_gp(moons):
    model = skbayes.GPClassifier(prior_scale=1, length_scale_prior=1, standardize=False)
    return model.set_params(fit_intercept=False, draws=2000, random_state=0).fit(moons[0], moons[2])


def make_survey(n_rows=30, seed=0):
    """Return X, with a numeric, an ordered categorical and a string column, and a continuous y.

    Most tests share these shapes, because each new shape takes seconds to compile.
    """
    rng = np.random.default_rng(seed)
    grade = rng.permutation(np.arange(n_rows) % 4)
    X = pd.DataFrame(
        {
            "age": rng.normal(size=n_rows).astype(np.float32).astype(float),
            "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
            "town": rng.permutation(np.resize(["Ayr", "Bath", "Cork"], n_rows)),
        }
    )
    return X, X["age"].to_numpy() + np.array([0, 1, 1.2, 2])[grade] + rng.normal(size=n_rows)


def make_target(name, signal):
    if name == "MonotonicOrdinalRegressor":
        return signal
    return np.digitize(signal, np.quantile(signal, [1 / 3, 2 / 3] if "Ordinal" in name else [0.5]))


@pytest.fixture(scope="session", params=ESTIMATORS)
def fitted(request):
    """(model, X, y) for each estimator, fitted to `make_survey()`."""
    X, signal = make_survey()
    y = make_target(request.param, signal)
    return getattr(skbayes, request.param)(random_state=0).fit(X, y), X, y


def get_predictions(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def assert_summary_matches(model, expected, reference_error=0.02, rounding=0.0005):
    """Check each expected (mean, sd) to within four combined Monte Carlo standard errors.

    `reference_error` is the reference's Monte Carlo error as a fraction of the sd.
    """
    table = model.summary()
    for label, (mean, sd) in expected.items():
        row = table.loc[label]
        error = np.hypot(row["mcse_mean"], reference_error * row["sd"])
        assert abs(row["mean"] - mean) < 4 * error + rounding, label
        if sd is not None:
            error = row["sd"] * np.hypot(row["ess_tail"] ** -0.5, reference_error)
            assert abs(row["sd"] - sd) < 4 * error + rounding, label
