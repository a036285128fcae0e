"""A new term, family or kernel is one file and one registry entry."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import skbayes
from skbayes._model.families import FAMILIES
from skbayes._model.kernels import KERNELS
from skbayes._model.terms import COLUMN_TERMS
from tests.extensions.cyclic_term import CyclicTerm
from tests.extensions.logistic_family import Logistic
from tests.extensions.quadratic_kernel import Quadratic


def assert_round_trips(model, X, path):
    model.save(path, include_data=True)
    for loaded in skbayes.load(path), pickle.loads(pickle.dumps(model)):
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert loaded.summary().equals(model.summary())
    assert set(model.idata_.posterior) <= set(model.to_pymc().named_vars)


def test_new_term(monkeypatch, tmp_path):
    monkeypatch.setitem(COLUMN_TERMS, CyclicTerm.name, CyclicTerm)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"angle": rng.uniform(0, 20, 200), "x": rng.normal(size=200)})
    design = np.column_stack([np.ones(200), X["x"], np.cos(X["angle"]), np.sin(X["angle"])])
    y = rng.normal(design @ [1, 0.5, 2, -1], 0.3)
    model = skbayes.MonotonicOrdinalRegressor(prior_scale=5, random_state=0).fit(X, y)

    table = model.summary().loc[["intercept", "coef[x]", "harmonic[cos]", "harmonic[sin]"]]
    least_squares = np.linalg.lstsq(design, y)[0]
    assert (abs(table["mean"] - least_squares) < 4 * table["mcse_mean"] + 1e-4).all()
    assert_allclose(model.predict(X), design @ table["mean"])
    assert model.prior_summary().loc["harmonic", "scale"] == 5
    assert_round_trips(model, X, tmp_path / "model.nc")

    monkeypatch.undo()
    with pytest.raises(ValueError, match=r"'term\.cyclic'.*Upgrade skbayes"):
        skbayes.load(tmp_path / "model.nc")


def test_new_family(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, Logistic.name, Logistic)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    y = rng.logistic(1 + 2 * X[:, 0], 0.5)
    model = skbayes.MonotonicOrdinalRegressor(family="logistic", prior_scale=5, random_state=0)
    table = model.fit(X, y).summary().loc[["intercept", "coef[x0]", "noise_scale"]]

    def compute_loss(values):
        return -stats.logistic.logpdf(y, values[0] + values[1] * X[:, 0], values[2]).sum()

    mode = optimize.minimize(compute_loss, [1, 2, 0.5], method="Nelder-Mead").x
    assert (abs(table["mean"] - mode) < 0.2 * table["sd"]).all()  # the mean is not quite the mode
    lower, upper = model.predict_interval(X, 0.9).T
    assert stats.binomtest(int(((lower < y) & (y < upper)).sum()), 500, 0.9).pvalue > 0.01
    assert_round_trips(model, X, tmp_path / "model.nc")


@pytest.mark.slow
def test_new_kernel(monkeypatch, tmp_path):
    monkeypatch.setitem(KERNELS, Quadratic.name, Quadratic)
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (60, 1))
    y = 2 * X[:, 0] ** 2 - 2 > rng.logistic(size=60)
    model = skbayes.GPClassifier(kernel="quadratic", random_state=0).fit(X, y)

    # Each draw of f is a parabola, so predictions extrapolate it, up to the jitter.
    f = model.idata_.posterior["f"].values.reshape(-1, 60)
    new = np.array([-2.5, 0, 1, 2.5])
    parabolas = np.polynomial.polynomial.polyval(new, np.polyfit(X[:, 0], f.T, 2)[::-1])
    expected = special.expit(parabolas)
    error = expected.std(axis=0) / np.sqrt(512)
    assert (
        abs(model.predict_proba(new[:, None])[:, 1] - expected.mean(0)) < 4 * error + 1e-4
    ).all()
    assert "offset" in model.summary().index
    assert "offset" in model.prior_summary().index
    assert_round_trips(model, X, tmp_path / "model.nc")
