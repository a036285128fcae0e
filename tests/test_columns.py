"""Encoding of ordinal columns and labels, for each supported container and dtype."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier

from skbayes import BayesianLogisticClassifier, BayesianOrdinalClassifier, MonotonicOrdinalRegressor
from tests.conftest import GRADES, get_predictions, make_survey, make_target

X, SIGNAL = make_survey()
CODES = X["grade"].cat.codes.to_numpy()


def make_regressor(**settings):
    return MonotonicOrdinalRegressor(random_state=0, **settings)


def make_grade_rows(grades):
    return pd.DataFrame({"age": 0.0, "grade": grades, "town": "Ayr"})


@pytest.fixture(scope="module")
def reference_model():
    return make_regressor().fit(X, SIGNAL)


@pytest.mark.parametrize(
    "codes", [CODES - 2, np.array([10, 20, 50, 51])[CODES], (CODES - CODES.mean()) / CODES.std()]
)
def test_any_increasing_codes_give_the_same_fit(reference_model, codes):
    coded = X.assign(grade=codes)
    assert_array_equal(
        make_regressor().fit(coded, SIGNAL).predict(coded), reference_model.predict(X)
    )


def test_unobserved_levels_keep_their_order():
    rows = np.isin(CODES, [0, 1])
    model = make_regressor().fit(X[rows], SIGNAL[rows] + 3 * CODES[rows])
    effect = model.effects_["grade"]
    assert effect.index.tolist() == GRADES
    assert (np.diff(effect) > 0).all()
    # No row identifies the last two steps, so they stay exchangeable, as in the prior.
    table = model.summary().filter(like="simplex", axis=0)
    assert abs(table["mean"].iloc[1] - table["mean"].iloc[2]) < 6 * table["mcse_mean"].max()


def test_unseen_numeric_levels_are_interpolated_or_clipped():
    model = make_regressor(ordinal_features=["grade"])
    model.fit(X.assign(grade=np.array([0, 1, 3, 4])[CODES]), SIGNAL)
    below, first, one, two, three, last, above = model.predict(
        make_grade_rows([-5, 0, 1, 2, 3, 4, 7])
    )
    assert_allclose([below, two, above], [first, (one + three) / 2, last])


def test_labels_are_matched_by_name(fitted):
    model, X, _ = fitted
    expected = get_predictions(model, X)
    for grade in X["grade"].astype(str), X["grade"].cat.reorder_categories(GRADES[::-1]):
        assert_array_equal(get_predictions(model, X.assign(grade=grade)), expected)
    variants = make_grade_rows(["High", "high ", "HIGH"]).assign(town=["Ayr", "ayr", "Ayr "])
    assert_allclose(get_predictions(model, variants)[1:], get_predictions(model, variants)[:2])
    with pytest.raises(ValueError, match=r"'grade'.*'Hgh'.*'Low', 'Medium', 'High'"):
        model.predict(make_grade_rows(["Hgh"]))


def test_string_levels_require_explicit_order(reference_model):
    strings = X.astype({"grade": str})
    with pytest.raises(ValueError, match=r"'grade'.*no order.*categories"):
        make_regressor(ordinal_features=["grade"]).fit(strings, SIGNAL)
    with pytest.raises(ValueError, match=r"no order.*levels"):
        BayesianOrdinalClassifier().fit(X, strings["grade"])
    declared = make_regressor(categories={"grade": GRADES}).fit(strings, SIGNAL)
    assert_array_equal(declared.predict(strings), reference_model.predict(X))


@pytest.mark.slow
def test_constant_columns_give_finite_predictions(fitted):
    model, X, y = fitted
    X_constant = X.assign(age=3.0, grade=pd.Categorical(["High"] * len(X), GRADES, ordered=True))
    assert np.isfinite(get_predictions(clone(model).fit(X_constant, y), X)).all()


def test_constant_target_is_predicted():
    assert_allclose(make_regressor().fit(X, np.full(len(X), 7.5)).predict(X), 7.5, atol=1e-3)


def test_unobserved_outcome_level_gets_small_probability():
    y = np.array([1, 4, 4])[make_target("BayesianOrdinalClassifier", SIGNAL)]
    model = BayesianOrdinalClassifier(levels=[1, 2, 4], random_state=0).fit(X, y)
    proportions = model.predict_proba(X).mean(axis=0)
    assert model.classes_.tolist() == [1, 2, 4]
    assert 0 < proportions[1] < 0.15 < proportions[0] < proportions[2]


def to_polars(X):
    grade = pl.Series(X["grade"].tolist(), dtype=pl.Enum(GRADES))
    return pl.DataFrame({"age": X["age"].to_numpy(), "grade": grade, "town": X["town"].tolist()})


FRAME_CONVERTERS = {
    "float32": lambda X: X.astype({"age": np.float32}),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype({"age": object, "town": object}),
    "categories": lambda X: X.astype({"town": pd.CategoricalDtype(["Cork", "Ely", "Bath", "Ayr"])}),
    "repeated index": lambda X: X.set_axis(np.arange(len(X))[::-1] // 2),
    "polars": to_polars,
}


@pytest.mark.parametrize("convert", FRAME_CONVERTERS.values(), ids=FRAME_CONVERTERS)
def test_fit_is_identical_across_dataframe_types(fitted, convert):
    model, X, y = fitted
    other = clone(model).fit(convert(X), pd.Series(y, index=np.arange(len(y))[::-1]))
    assert_array_equal(get_predictions(other, convert(X)), get_predictions(model, X))
    assert other.summary().index.equals(model.summary().index)


def test_fit_is_identical_across_array_types(moons, tmp_path):
    X, y = moons[0].astype(np.float32).astype(float), moons[2]
    X[:, 0] = X[:, 0] > 0.5
    np.save(tmp_path / "X.npy", X)
    model = BayesianLogisticClassifier(prior_scale=2, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    for array in (
        X.tolist(),
        X.astype(np.float32),
        np.asfortranarray(X),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame({0: X[:, 0] > 0, 1: X[:, 1]}),
    ):
        assert_array_equal(model.fit(array, y.tolist()).predict_proba(array), expected)
    assert_allclose(model.predict_proba(sparse.coo_array(X)), expected)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1]])
def test_predictions_use_original_labels(moons, moons_logistic, labels):
    X, _, y, _ = moons
    labels = np.array(labels)
    model = clone(moons_logistic).fit(X, labels[y])
    assert_array_equal(model.classes_, labels, strict=True)
    assert_array_equal(model.predict(X), labels[moons_logistic.predict(X)], strict=True)
    assert set(model.sample_y(X, 5).ravel()) == set(labels)


def test_changed_columns_raise_feature_names_error(fitted):
    model, X, _ = fitted
    for changed in X.iloc[:, ::-1], X.rename(columns={"age": "years"}), X.drop(columns="age"):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(changed)


@pytest.mark.slow
def test_unseen_group_is_marginalized():
    model = BayesianLogisticClassifier(group_features=["town"], group_scale=3, random_state=0)
    model.fit(X, SIGNAL + 3 * (X["town"] == "Ayr") > 2)
    X_new = make_grade_rows(["Low"]).assign(town="Ely")
    posterior = model.idata_.posterior
    intercept, sd = (posterior[name].values.reshape(-1, 1) for name in ("intercept", "group_sd"))
    normal_quantiles = special.ndtri((np.arange(400) + 0.5) / 400)
    expected = special.expit(intercept + sd * normal_quantiles).mean()
    assert model.predict_proba(X_new)[0, 1] == pytest.approx(expected, abs=0.005)
    assert abs(special.expit(intercept).mean() - expected) > 0.02


def test_prior_summary_uses_data_units():
    model = make_regressor().fit(X.assign(age=100 * X["age"]), 5 * SIGNAL)
    scales, sd = model.prior_summary()["scale"], np.std(5 * SIGNAL)
    assert scales["coef[age]"] == pytest.approx(sd / np.std(100 * X["age"]))
    assert scales[["effect[grade]", "sigma", "intercept"]].tolist() == pytest.approx(
        [sd, sd, 2.5 * sd]
    )


def test_level_order_is_preserved_by_meta_estimators():
    levels = np.array(["low", "mid", "high"])
    y = levels[make_target("BayesianOrdinalClassifier", SIGNAL)]
    model = BayesianOrdinalClassifier(levels=levels, random_state=0)
    voting = VotingClassifier([("bayes", model)], voting="soft").fit(X, y)
    assert_array_equal(voting.predict_proba(X), model.fit(X, y).predict_proba(X))


def test_ambiguous_labels_raise():
    for y, message in [
        (pd.qcut(SIGNAL, 3), "labels="),
        (np.where(SIGNAL > 1, "high", "low"), "no order"),
        (["a", "b"] * 14 + ["a", np.nan], "NaN.*row 29"),
    ]:
        with pytest.raises(ValueError, match=message):
            BayesianOrdinalClassifier().fit(X, y)


def test_constant_column_is_ignored():
    model = make_regressor().fit(X.assign(age=0.0), SIGNAL)
    assert_allclose(model.predict(X.assign(age=1e6)), model.predict(X.assign(age=0.0)), atol=1e-6)


def test_large_batch_of_labels_is_encoded_as_sparse(reference_model):
    batch = X.iloc[np.arange(1_500_000) % len(X)]
    assert sparse.issparse(reference_model._encode_rows(batch).data["X"])
    assert_allclose(reference_model.predict(batch)[-len(X) :], reference_model.predict(X))
