"""Saved files and pickles. Every later release must open those in `saved/format_N`."""

import os
import pickle
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import arviz as az
import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import skbayes
from skbayes._io.document import FORMAT_VERSION
from tests.conftest import ESTIMATORS, make_survey
from tests.saved_models import FIRST_FORMAT_VERSIONS, build_cases, compute_results

SAVED = Path(__file__).parent / "saved"
CASES = build_cases()


def open_fixture(directory, name):
    """Return the model from the file, the model from the pickle, and the expected results."""
    pickled, expected = pickle.loads((SAVED / directory / f"{name}.pickle").read_bytes())
    return skbayes.load(SAVED / directory / f"{name}.nc"), pickled, expected


def read_floats(path):
    """Return every float in the file's datasets."""
    arrays = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: arrays.append(item[()]) if hasattr(item, "dtype") else None)
    return np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])


def test_loaded_model_equals_the_saved_one(fitted, tmp_path):
    model, X, _ = fitted
    model.save(tmp_path / "model.nc", include_data=True)
    for loaded in skbayes.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model)):
        assert loaded.get_params() == model.get_params()
        assert vars(loaded).keys() == vars(model).keys() - {"idata_"}
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert_array_equal(loaded.sample_y(X, 3), model.sample_y(X, 3))
        assert loaded.summary().equals(model.summary())
        assert loaded.loo().elpd == model.loo().elpd
    opened = az.from_netcdf(str(tmp_path / "model.nc"))
    for name, values in model.idata_.posterior.data_vars.items():
        assert_array_equal(opened.posterior[name], values)
    assert b"skbayes._" not in pickle.dumps(model)


def test_default_file_has_no_training_rows(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.nc")
    loaded, floats = skbayes.load(tmp_path / "model.nc"), read_floats(tmp_path / "model.nc")
    # A GP's inducing points are rows of X, which its predictions need.
    assert np.isin(X["age"], floats).any() == type(model).__name__.startswith("GP")
    assert y.dtype.kind != "f" or not np.isin(y, floats).any()
    assert set(loaded.idata_.children) == {"posterior", "sample_stats"}
    incomplete = X.assign(age=np.nan)
    assert_array_equal(loaded.predict_proba(incomplete), model.predict_proba(incomplete))
    assert_array_equal(loaded.predict_draws(X, 5), model.predict_draws(X, 5))
    assert loaded.summary().equals(model.summary())
    assert loaded.prior_summary().equals(model.prior_summary())
    for call in loaded.loo, loaded.to_pymc, lambda: skbayes.compare({"a": loaded}):
        with pytest.raises(ValueError, match=r"training rows.*include_data=True"):
            call()
    loaded.save(tmp_path / "again.nc")


def test_heavy_row_is_not_disclosed(tmp_path):
    X, y = make_survey()
    model = skbayes.MonotonicOrdinalRegressor(random_state=0)
    model.fit(X, y, np.append(12, np.ones(29))).save(tmp_path / "model.nc")
    assert not np.isclose(read_floats(tmp_path / "model.nc"), X["age"][0], 1e-12, 0).any()


def test_bin_edges_are_not_training_values():
    X, y = (part[:29] for part in make_survey())
    edges = skbayes.MonotonicOrdinalRegressor(random_state=0).fit(X, y).bin_edges_[1:-1]
    assert not np.isin(edges, y).any()
    assert_array_equal(y[:, None] <= edges, y[:, None] <= np.quantile(y, [0.25, 0.5, 0.75]))


@pytest.mark.parametrize("names", [["a/b", "né", " x.y "], [3, 1, 2]])
@pytest.mark.parametrize("labels", [["é/1", "007"], [False, True], [-1, 1]])
def test_names_and_labels_survive(names, labels, tmp_path):
    X, latent = make_survey()
    X = X.assign(grade=X["grade"].cat.rename_categories([0.5, "1", "ü", "a/b"]))
    X, y = X.set_axis(names, axis=1), np.array(labels)[1 * (latent > 1)]
    model = skbayes.BayesianLogisticClassifier(class_weight={labels[0]: 2}, random_state=0)
    model.fit(X, y).save(tmp_path / "model.nc")
    loaded = skbayes.load(tmp_path / "model.nc")
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.class_weight == model.class_weight
    pd.testing.assert_series_equal(loaded.effects_[names[1]], model.effects_[names[1]])


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "GPRegressor"])
def test_format_1_estimators_open(name):
    *models, expected = open_fixture("format_1", name)
    for model in models:
        assert type(model).__name__ == name
        assert name != "GPClassifier" or model.kernel == model.kernel_ == "rbf"
        assert_allclose(model.predict_proba(make_survey()[0]), expected["probabilities"], rtol=1e-7)
        means = az.summary(model.idata_, kind="stats", round_to="none")["mean"]
        assert_allclose(means, expected["means"])
        assert model.idata_.log_likelihood["y"].shape == (2, 10, 30)
        assert clone(model).get_params() == model.get_params()
        assert set(model.idata_.posterior) <= set(model.to_pymc().named_vars)
        with warnings.catch_warnings(action="ignore"):
            assert np.isfinite(model.loo(max_refits=0).elpd)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (v, name)
        for name in CASES
        for v in range(FIRST_FORMAT_VERSIONS.get(name, 1), FORMAT_VERSION + 1)
    ],
)
def test_released_models_give_the_same_results(version, name, tmp_path):
    from_file, pickled, expected = open_fixture(f"format_{version}", name)
    X = CASES[name][1]
    pickled.save(tmp_path / "migrated.nc", include_data=True)
    if version == 1 and name.startswith("gp"):
        del expected["predict_draws"]  # they were independent between rows, and are now joint
    for model in from_file, pickled, skbayes.load(tmp_path / "migrated.nc"):
        results = compute_results(model, X)
        for key, values in expected.items():
            if key == "elpd_i" and version == 1 and CASES[name][3] is not None:
                # Fractional weights are now scored as ArviZ scores them.
                assert np.isfinite(results[key]).all()
                is_unit = model._get_state().data["weight"] == 1
                assert_allclose(
                    np.array(results[key])[is_unit], np.array(values)[is_unit], rtol=1e-5
                )
            elif key == "predict":
                assert results[key] == pytest.approx(values)
            elif isinstance(values, dict):
                assert results[key] == pytest.approx(values, rel=1e-7)
            else:
                assert_allclose(results[key], values, rtol=1e-5 if key == "elpd_i" else 1e-7)
        assert clone(model).get_params() == model.get_params()
    assert set(from_file.idata_.posterior) <= set(from_file.to_pymc().named_vars)
    if isinstance(X, pd.DataFrame):
        assert from_file.feature_names_in_.tolist() == list(X)
        assert len(from_file.predict(X.mask(np.eye(*X.shape, dtype=bool)))) == len(X)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
@pytest.mark.parametrize("name", ["softmax", "student_t", "sparse", "gp_frame"])
def test_format_1_models_can_be_refitted_by_loo(name):
    model = open_fixture("format_1", name)[0]
    result = model.loo(max_refits=1)
    assert len(result.refitted) + len(result.unreliable) > 0
    assert result.elpd == pytest.approx(model.loo(max_refits=0).elpd, abs=5)


def test_pickle_keeps_metadata_requests_and_unfitted_estimators():
    routing = open_fixture("format_1", "weights")[1].get_metadata_routing()
    assert routing.consumes("fit", ["sample_weight", "other"]) == {"sample_weight"}
    unfitted = pickle.loads(pickle.dumps(skbayes.GPClassifier(kernel="matern12")))
    assert vars(unfitted) == vars(skbayes.GPClassifier(kernel="matern12"))


def test_later_parameters_get_their_defaults(moons, moons_logistic):
    document = moons_logistic.__getstate__()
    del document["attributes"]["group_scale"], document["state"]["settings"]["retry"]
    loaded = object.__new__(type(moons_logistic))
    loaded.__setstate__(document)
    assert clone(loaded).get_params() == moons_logistic.get_params()
    assert_array_equal(loaded.predict_proba(moons[1]), moons_logistic.predict_proba(moons[1]))


def test_invalid_files_raise(moons_logistic, tmp_path):
    path = tmp_path / "model.nc"
    moons_logistic.save(path)
    content = path.read_bytes()
    with h5netcdf.File(path, "a") as file:
        file["skbayes"].attrs["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="Upgrade skbayes"):
        skbayes.load(path)

    xr.Dataset({"a": ("x", [1.0])}).to_netcdf(path, engine="h5netcdf")
    draws = moons_logistic.idata_.posterior["intercept"].values[0, :4].tobytes()
    corrupt = content.replace(draws, draws[::-1])
    for invalid in path.read_bytes(), content[:-999], corrupt, b"", pickle.dumps(moons_logistic):
        path.write_bytes(invalid)
        with pytest.raises(ValueError, match="not a complete skbayes model"):
            skbayes.load(path)


def test_failed_save_leaves_the_existing_file(moons_logistic, tmp_path, monkeypatch):
    def raise_disk_full(tree, path, **options):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    path = tmp_path / "model.nc"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        moons_logistic.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_killed_save_leaves_the_existing_file(moons_logistic, tmp_path):
    path = tmp_path / "model.nc"
    moons_logistic.save(path)
    content = path.read_bytes()
    source = (
        "import os, signal, sys, skbayes\n"
        "model = skbayes.load(sys.argv[1]).set_params(draws=7)\n"
        "os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)\n"
        "model.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", source, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == content


def test_save_keeps_the_mode_and_names_the_users_path(moons_logistic, tmp_path):
    path = tmp_path / "model.nc"
    path.touch(0o600)
    moons_logistic.save(path)
    assert os.stat(path).st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match=r"absent/model\.nc'"):
        moons_logistic.save(tmp_path / "absent" / "model.nc")
