"""Predictions in a process that never fits, and on each of NumPy, compiled JAX and a device."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import skbayes
from skbayes._model.families import FAMILIES
from skbayes._model.families.base import NumericFamily
from skbayes._posterior import acceleration, device_averages, predictions
from tests.prior_fit import fit_with_prior_draws
from tests.test_processes import run_python

FIT_ONLY_MODULES = {"arviz", "jax", "numpyro", "pymc", "pytensor", "xarray"}
SLOW_MODULES = {"scipy.interpolate", "scipy.optimize", "scipy.stats", "sklearn.metrics"}
METHODS = "predict", "predict_proba", "predict_interval", "predict_proba_interval", "sample_y"
ROW_COUNT = 60


@pytest.fixture(scope="module")
def tables():
    """The training rows, and new ones with each kind of missing value and unseen level."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)), columns=["a", "b", "c", "offset"]).assign(
        grade=pd.Categorical(rng.integers(4, size=ROW_COUNT), ordered=True),
        town=rng.choice(list("uvwxyz"), ROW_COUNT),
        site=rng.choice(list("pqrs"), ROW_COUNT),
    )
    X.loc[:5, "a"] = np.nan
    new = X[4:14].reset_index(drop=True)
    new.loc[3, "b"], new.loc[5, "town"], new.loc[7, "site"] = np.nan, "other", "other"
    return X, new


@pytest.fixture(scope="module")
def classifiers(tables):
    X, y = tables[0], np.arange(ROW_COUNT) % 3
    terms = {"group_slopes": {"site": ["b"]}, "interactions": [("grade", "b"), ("town", "b")]}
    smooths = {"smooth_features": ["b", "c"], "monotonic_cst": {"c": 1}, "offset_feature": "offset"}
    cases = {
        "bernoulli": (skbayes.BayesianLogisticClassifier(**terms, **smooths), y > 0),
        "softmax": (skbayes.BayesianLogisticClassifier(**terms), y),
        "additive": (skbayes.GPClassifier(kernel="additive"), y > 0),
        "cumulative": (skbayes.BayesianOrdinalClassifier(link="probit"), y),
        "sequential": (skbayes.BayesianOrdinalClassifier(family="sequential", link="probit"), y),
        "adjacent": (skbayes.BayesianOrdinalClassifier(family="adjacent"), y),
    }
    return {name: fit_with_prior_draws(model, X, y) for name, (model, y) in cases.items()}


def test_loading_and_predicting_import_no_fitting_library(tables, classifiers, tmp_path):
    (X, new), counts = tables, np.arange(ROW_COUNT) % 4 + 1
    cases = {name: (model, new) for name, model in classifiers.items()}
    for name, family in FAMILIES.items():
        if issubclass(family, NumericFamily) and family.is_selectable:
            model = skbayes.MonotonicOrdinalRegressor(family=name, prior_scale=0.3)
            model.set_params(sigma_features=["b", "grade"] if name == "gaussian" else None)
            y = {"beta": counts / 5, "binomial": counts % 2}.get(name, counts)
            cases[name] = (
                fit_with_prior_draws(model, X[["a", "b", "grade"]], y),
                new.iloc[:, [0, 1, 4]],
            )
    matrix = sparse.csr_array(X[["b", "c"]].to_numpy())
    plain = fit_with_prior_draws(skbayes.BayesianLogisticClassifier(), matrix.toarray(), counts > 2)
    cases["sparse"] = plain, matrix[:3]
    for name, (model, rows) in cases.items():
        expected = {m: getattr(model, m)(rows) for m in METHODS if hasattr(model, m)}
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps((model, rows, expected)))
    plain.save(tmp_path / "plain.nc")
    code = f"""
        import pathlib, pickle, sys
        import numpy as np, skbayes

        directory = pathlib.Path({str(tmp_path)!r})
        skbayes.load(directory / "plain.nc").predict([[0.0, 1.0]])
        assert not (imported := {FIT_ONLY_MODULES | SLOW_MODULES} & set(sys.modules)), imported
        for path in directory.glob("*.pickle"):
            model, rows, expected = pickle.loads(path.read_bytes())
            for method, values in expected.items():
                assert np.array_equal(getattr(model, method)(rows), values), (path.stem, method)
            assert not (imported := {FIT_ONLY_MODULES} & set(sys.modules)), (path.stem, imported)
            print(path.stem)
    """
    assert set(run_python(code).split()) == set(cases)


@pytest.mark.parametrize("name", ["bernoulli", "softmax", "cumulative", "sequential", "adjacent"])
def test_compiled_probabilities_match_numpy(name, tables, classifiers, monkeypatch):
    expected = classifiers[name].predict_proba(tables[1])
    monkeypatch.setattr(acceleration, "MIN_COMPILED_SIZE", 1)
    assert acceleration.should_compile(1)
    assert_allclose(classifiers[name].predict_proba(tables[1]), expected, rtol=1e-10)


@pytest.mark.parametrize("name", ["bernoulli", "softmax", "additive", "cumulative"])
def test_device_probabilities_match_numpy(name, tables, classifiers, monkeypatch):
    expected = classifiers[name].predict_proba(tables[1])
    monkeypatch.setattr(predictions, "find_accelerator", lambda *_: jax.devices("cpu")[0])
    monkeypatch.setattr(device_averages, "MAX_BATCH_SIZE", 1200)  # 4 rows, so the last is padded
    assert_allclose(classifiers[name].predict_proba(tables[1]), expected, rtol=1e-10)


def test_accelerator_follows_device_setting_size_and_imports(monkeypatch):
    assert acceleration.find_accelerator("gpu", 2**40, 1) is None or jax.default_backend() == "gpu"
    gpu = type("Device", (), {"platform": "gpu"})
    monkeypatch.setattr(acceleration, "_find_usable_device", lambda name: gpu)
    assert acceleration.find_accelerator("auto", 2**40, 1) is gpu
    assert acceleration.find_accelerator("cpu", 2**40, 1) is None
    assert acceleration.find_accelerator("gpu", 4000, 100) is None
    monkeypatch.setattr(acceleration, "_is_jax_imported", lambda: False)
    assert acceleration.find_accelerator("auto", 2**40, 1) is None
    assert acceleration.find_accelerator("gpu", 2**40, 1) is gpu
