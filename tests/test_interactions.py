"""Listed interactions, against brms and least squares."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from skbayes import BayesianLogisticClassifier, MonotonicOrdinalRegressor
from skbayes.inspection import compute_contributions
from tests.conftest import assert_summary_matches


def test_monotonic_interaction_matches_brms(real_data):
    """brms 2.23: phcs ~ 0 + Intercept + mo(d450) * mo(d455). Its slopes are per step."""
    X, y = real_data("icf_cwp")
    X = X[["d450", "d455"]]
    scales = {"prior_scale": 10, "intercept_scale": 50, "sigma_scale": 10, "standardize": False}
    model = MonotonicOrdinalRegressor(interactions=[("d450", "d455")], random_state=0, **scales)
    expected = {
        "intercept": (38.24692, 0.75506),
        "effect[d450]": (3 * -2.66298, 3 * 0.64462),
        "effect[d455]": (4 * -1.55869, 4 * 0.42862),
        "interaction[d450 * d455]": (12 * -0.01867, 12 * 0.25417),
        "sigma": (6.94795, 0.24054),
        "simplex[d450: 0 -> 1]": (0.551, 0.13234),
        "simplex[d455: 1 -> 2]": (0.07074, 0.06634),
        "interaction_simplex[d450 * d455, d450: 2 -> 3]": (0.34139, 0.23323),
        "interaction_simplex[d450 * d455, d455: 1 -> 2]": (0.23901, 0.18763),
    }
    assert_summary_matches(model.fit(X, y), expected, reference_error=0.01)
    mean, sd = np.array([35.3677, 31.4936, 28.93955, 25.55416]), np.array([0.68, 0.74, 1.04, 1.1])
    error = sd * np.hypot(model.diagnostics_["min_ess"] ** -0.5, 0.01)
    assert (abs(model.predict(X.iloc[[0, 114, 343, 419]]) - mean) < 4 * error).all()


def generate_table(row_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, row_count),
            "dose": rng.uniform(0, 3, row_count),
            "sex": rng.choice(["f", "m"], row_count, p=[0.3, 0.7]),
            "town": rng.choice(["Ayr", "Bath", "Cork"], row_count),
        }
    )
    slopes = X["town"].map({"Ayr": 1.0, "Bath": 0.0, "Cork": -1.0})
    return X, 0.05 * X["age"] * (X["sex"] == "m") + slopes * X["dose"] - 2, rng


@pytest.fixture(scope="module")
def fitted_pairs():
    X, mean, rng = generate_table(300)
    y = mean + rng.normal(size=300)
    pairs = [("age", "sex"), ("town", "dose"), ("sex", "age")]
    return MonotonicOrdinalRegressor(interactions=pairs, random_state=0).fit(X, y), X, y


def test_default_interactions_are_close_to_least_squares(fitted_pairs):
    model, X, y = fitted_pairs
    sex, town = (pd.get_dummies(X[name]).to_numpy(float) for name in ("sex", "town"))
    design = np.hstack([sex, town, sex * X[["age"]].to_numpy(), town * X[["dose"]].to_numpy()])
    solution = np.linalg.lstsq(design, y)[0]
    draws = model.predict_draws(X)
    assert (abs(draws.mean(axis=0) - design @ solution) < 0.7 * draws.std(axis=0)).all()
    coef = dict(zip(model.coef_names_, model.coef_, strict=True))
    assert coef["age * sex: m"] == pytest.approx(solution[6] - solution[5], rel=0.1)
    assert "interaction_sd[town * dose]" in model.prior_summary().index


def test_interactions_do_not_depend_on_coding_or_units(fitted_pairs):
    model, X, y = fitted_pairs
    recoded = X.assign(
        age=1000 - 12 * X["age"],
        sex=1.0 * (X["sex"] == "f"),
        town=X["town"].map({"Ayr": "z", "Bath": "b", "Cork": "a"}),
    )
    other = MonotonicOrdinalRegressor(**model.get_params()).fit(recoded, y)
    first, second = model.predict_draws(X[:20]), other.predict_draws(recoded[:20])
    error = first.std(axis=0) * np.sqrt(sum(1 / m.diagnostics_["min_ess"] for m in (model, other)))
    assert (abs(first.mean(axis=0) - second.mean(axis=0)) < 4 * error).all()
    assert (abs(first.std(axis=0) - second.std(axis=0)) < 4 * error).all()


@pytest.mark.slow
def test_every_kind_of_column_interacts_under_softmax():
    X, eta, rng = generate_table(500)
    X["grade"] = pd.Categorical(rng.integers(3, size=500), ordered=True)
    X["clinic"] = rng.integers(5, size=500)
    probabilities = special.softmax(np.outer(eta, [1, 0, -1]), axis=1)
    y = rng.multinomial(1, probabilities).argmax(axis=1)
    X.loc[:9, ["age", "town"]] = np.nan
    pairs = [("age", "sex"), ("town", "dose"), ("grade", "dose"), ("grade", "clinic")]
    model = BayesianLogisticClassifier(
        interactions=pairs, smooth_features=["dose"], group_features=["clinic"], random_state=0
    ).set_params(draws=400)
    assert abs(model.fit(X, y).predict_proba(X) - probabilities).mean() < 0.06
    contributions = compute_contributions(model, X[10:40])
    assert any("town" in str(name) and "dose" in str(name) for name in contributions.columns)
