"""`skbayes.inspection`, against brute force on edited copies of X."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

import skbayes
from skbayes.inspection import (
    compute_contributions,
    estimate_contrast,
    estimate_partial_dependence,
    predict_interval,
)
from tests.conftest import GRADES, make_survey
from tests.prior_fit import fit_with_prior_draws

STATISTICS = ["mean", "sd", "lower", "upper", "prob_positive"]


@pytest.fixture(scope="module")
def regressor():
    X, y = make_survey()
    return skbayes.MonotonicOrdinalRegressor(random_state=0).fit(X, y), X, y


@pytest.fixture(scope="module")
def classifier():
    X, signal = make_survey()
    y = signal > np.median(signal)
    return skbayes.BayesianLogisticClassifier(random_state=0).fit(X, y), X, y


def summarize(draws, prob=0.94):
    """(rows of the table, statistics), from draws on the first axis."""
    draws = draws.reshape(len(draws), -1)
    interval = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return np.c_[draws.mean(0), draws.std(0, ddof=1), interval.T, (draws > 0).mean(0)]


def average_draws(model, X, **edits):
    return model.predict_draws(X.assign(**edits)).mean(axis=1)


def test_contrasts_equal_brute_force(fitted):
    model, X, _ = fitted
    original = X.copy()
    averages = np.stack([average_draws(model, X, grade=grade) for grade in GRADES], axis=1)
    table = estimate_contrast(model, X, "grade", prob=0.8)
    assert list(table) == STATISTICS
    assert list(table.index.unique(0)) == ["Low -> Medium", "Medium -> High", "High -> Top"]
    assert_allclose(table, summarize(np.diff(averages, axis=1), 0.8), atol=1e-10)

    changes = [
        average_draws(model, rows, age=1.5) - average_draws(model, rows, age=-1)
        for _, rows in X.groupby("town")
    ]
    table = estimate_contrast(model, X, "age", [-1, 1.5], by="town")
    towns = ["Ayr", "Bath", "Cork", "Bath - Ayr", "Cork - Ayr", "Cork - Bath"]
    assert list(table.index.unique("town")) == towns
    changes += [changes[1] - changes[0], changes[2] - changes[0], changes[2] - changes[1]]
    assert_allclose(table.iloc[:, :4], summarize(np.stack(changes, 1))[:, :4], atol=1e-10)
    pd.testing.assert_frame_equal(X, original)


def test_partial_dependence_equals_brute_force(fitted):
    model, X, _ = fitted
    table = estimate_partial_dependence(model, X, ["town", "age"], values={"age": [0, 2]})
    averages = [average_draws(model, X, town=t, age=a) for t in sorted(set(X.town)) for a in (0, 2)]
    assert_allclose(table, summarize(np.stack(averages, axis=1))[:, :4], atol=1e-10)
    assert table.index.names[:2] == ["town", "age"]


def test_default_grid_spans_the_percentiles(regressor):
    model, X, _ = regressor
    table = estimate_partial_dependence(model, X, "age")
    assert_allclose(table.index, np.linspace(*X["age"].quantile([0.01, 0.99]), 20))
    assert_allclose(np.diff(table["mean"]) / np.diff(table.index), model.coef_[0])


def test_average_slope_equals_the_derivative(classifier):
    model, X, _ = classifier
    probabilities = model.predict_draws(X)[..., 1]
    coef = model.idata_.posterior["coef"].sel(feature="age").values.ravel()
    expected = summarize(coef * (probabilities * (1 - probabilities)).mean(axis=1))
    assert_allclose(estimate_contrast(model, X, "age").loc[[("slope", True)]], expected, atol=1e-4)
    # A row without a value has no slope, and a single row has no range.
    incomplete = pd.concat([X, X[:5].assign(age=np.nan)])
    assert_allclose(estimate_contrast(model, incomplete, "age").iloc[1:], expected, atol=1e-4)
    first = coef * probabilities[:, 0] * (1 - probabilities[:, 0])
    assert_allclose(estimate_contrast(model, X[:1], "age").iloc[1:], summarize(first), atol=1e-3)


def test_unknown_entries_add_no_noise_to_a_contrast(regressor):
    model, X, _ = regressor
    unknown = X.assign(
        town=np.resize(["Ayr", "Elsewhere", None], 30), age=X["age"].mask(X.index < 9)
    )
    assert_allclose(
        estimate_contrast(model, unknown, "grade"), estimate_contrast(model, X, "grade"), atol=1e-10
    )
    table = estimate_contrast(model, unknown, "grade", ["Low", "Top"], by="town").loc["Low -> Top"]
    assert list(table.index) == ["Ayr", "Elsewhere", "Elsewhere - Ayr"]
    assert not table.iloc[2].any()


def test_column_named_class_keeps_the_index_names_distinct(classifier):
    model, X, y = classifier
    steps = ColumnTransformer([("kept", "passthrough", list(X))], verbose_feature_names_out=False)
    X = X.assign(**{"class": X.index % 2})
    pipeline = make_pipeline(steps.set_output(transform="pandas"), FrozenEstimator(model)).fit(X, y)
    table = estimate_contrast(pipeline, X, "age", by="class")
    assert table.index.names == ["contrast", "class", "(class)"]


def test_continuous_by_uses_quartiles(classifier):
    model, X, _ = classifier
    table = estimate_contrast(model, X, "grade", ["Low", "Top"], by="age")
    rows = X[X["age"] <= X["age"].quantile(0.25)]
    expected = average_draws(model, rows, grade="Top") - average_draws(model, rows, grade="Low")
    assert_allclose(table.iloc[:2], summarize(expected), atol=1e-10)
    assert table.index[0][1] == f"{rows['age'].min():.6g} to {rows['age'].max():.6g}"
    assert len(table) == 2 * (4 + 6)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.to_numpy])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_containers_give_equal_results(classifier, convert):
    model, X, _ = classifier
    for feature, by in ("grade", "town"), ("age", "grade"), ("town", None):
        actual = estimate_contrast(model, convert(X), feature, by=by)
        pd.testing.assert_frame_equal(actual, estimate_contrast(model, X, feature, by=by))
    assert_allclose(compute_contributions(model, convert(X)), compute_contributions(model, X))


def test_contrast_does_not_depend_on_the_coding_of_a_factor(regressor):
    model, X, y = regressor
    recoded = X.assign(town=pd.Categorical(X["town"].map({"Ayr": 7, "Bath": 2, "Cork": 5})))
    actual = estimate_contrast(clone(model).fit(recoded, y), recoded, "town", [7, 2, 5])
    expected = estimate_contrast(model, X, "town")
    errors = (actual["mean"].to_numpy() - expected["mean"]) / expected["sd"]
    assert abs(errors).max() < 4 * np.sqrt(2 / model.diagnostics_["min_ess"])


def test_wrappers_take_the_users_columns_and_units(regressor):
    model, X, y = regressor
    raw, positive = X.assign(age=np.exp(X["age"])), np.exp(y)
    steps = ColumnTransformer(
        [("log", FunctionTransformer(np.log), ["age"])], remainder="passthrough"
    )
    steps.set_params(verbose_feature_names_out=False).set_output(transform="pandas")
    pipeline = make_pipeline(steps, FrozenEstimator(model))
    wrapper = TransformedTargetRegressor(pipeline, func=np.log, inverse_func=np.exp)
    search = GridSearchCV(wrapper, {}, cv=[(np.arange(30), np.arange(30))]).fit(raw, positive)

    def average(**edits):
        return np.exp(model.predict_draws(X.assign(**edits))).mean(axis=1)

    actual = estimate_contrast(search, raw, "age", [1, np.e])
    assert_allclose(actual, summarize(average(age=1) - average(age=0)), atol=1e-9)
    actual = estimate_contrast(search, raw, "grade").iloc[[2]]
    assert_allclose(actual, summarize(average(grade="Top") - average(grade="High")), atol=1e-9)
    coef = model.idata_.posterior["coef"].sel(feature="age").values.ravel()
    slopes = coef * (np.exp(model.predict_draws(X)) / raw["age"].to_numpy()).mean(axis=1)
    assert_allclose(estimate_contrast(search, raw, "age"), summarize(slopes), rtol=1e-3)
    assert_allclose(predict_interval(search, raw, 0.8), np.exp(model.predict_interval(X, 0.8)))
    assert_allclose(compute_contributions(search, raw), compute_contributions(model, X), atol=1e-9)

    wrapper.set_params(func=np.negative, inverse_func=np.negative).fit(raw, -y)
    assert_allclose(predict_interval(wrapper, raw), -model.predict_interval(X)[:, ::-1])


def test_encoders_decide_between_steps_and_slopes(moons, moons_logistic):
    """The frozen model reads two columns, whichever steps produce them."""
    rng, frozen = np.random.default_rng(0), FrozenEstimator(moons_logistic)
    X = pd.DataFrame({"x": rng.normal(size=40), "code": np.resize([5, 1, 3], 40)})
    X["grade"], y = np.resize(GRADES, 40), np.arange(40) % 2

    def build(*steps):
        return make_pipeline(ColumnTransformer([(str(i), *s) for i, s in enumerate(steps)]), frozen)

    def list_contrasts(model, X, feature):
        return list(estimate_contrast(model.fit(X, y), X, feature).index.unique(0))

    one_hot = build((OneHotEncoder(drop="first", handle_unknown="ignore"), [1]))
    assert list_contrasts(one_hot, X, "code") == ["1 -> 3", "3 -> 5"]
    with pytest.warns(UserWarning, match="unknown categories"):
        assert list_contrasts(one_hot, X[["x", "code"]].to_numpy(), 1) == ["1 -> 3", "3 -> 5"]
    encoder = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OrdinalEncoder(categories=[GRADES])
    )
    scaled = build((StandardScaler(), ["code"]), (encoder, ["grade"]))
    assert list_contrasts(scaled, X, "code") == ["slope"]
    assert list_contrasts(scaled, X, "grade")[0] == "Low -> Medium"
    binned = build((KBinsDiscretizer(2, encode="onehot-dense"), ["x"]))
    with pytest.raises(ValueError, match="'x' has no slope"):
        list_contrasts(binned, X, "x")
    assert_array_equal(
        predict_interval(binned, X), moons_logistic.predict_proba_interval(binned[0].transform(X))
    )

    integers = np.round(moons[0] * 3).astype(int)
    expected = estimate_contrast(moons_logistic, integers.astype(float), 0, [0.5, 1.5])
    for rows in integers, sparse.csr_array(integers), integers.tolist():
        assert_allclose(estimate_contrast(moons_logistic, rows, 0, [0.5, 1.5]), expected)


def test_dates_have_a_slope_per_day(regressor):
    model, X, y = regressor
    dates = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(X["age"], "D")
    dated = X.assign(age=dates)
    model = clone(model).fit(dated, y)
    for rows in dated, pl.from_pandas(dated):
        assert_allclose(estimate_contrast(model, rows, "age")["mean"], model.coef_[0], rtol=1e-5)
        table = estimate_contrast(model, rows, "age", ["2024-01-01", "2024-01-03"])
        assert_allclose(table.loc["2024-01-01 -> 2024-01-03", "mean"], 2 * model.coef_[0])
    assert_allclose(compute_contributions(model, dated).sum(axis=1), model.predict(dated))


def test_contributions_add_up_to_the_mean_predictor(fitted):
    model, X, _ = fitted
    table = compute_contributions(model, X.set_axis(X.index + 100))
    assert list(table) in (["baseline", *X], ["baseline", "age * grade * town"])
    assert list(table.index) == list(X.index + 100)
    latent = model.predict_latent(X)
    # A GP's draws include a residual of mean 0.
    assert_allclose(table.sum(axis=1), latent.mean(0), atol=5e-3 if len(table.T) == 2 else 1e-10)
    assert_allclose(compute_contributions(model, X[3:5]), table[3:5], atol=1e-12)


def test_contributions_are_centered_and_cover_unknown_entries(regressor):
    model, X, _ = regressor
    table = compute_contributions(model, X)
    assert_allclose(table["age"], model.coef_[0] * (X["age"] - X["age"].mean()), atol=1e-10)
    assert_allclose(table.mean(), [model.predict(X).mean(), 0, 0, 0], atol=0.01)
    unknown = X.assign(town="Elsewhere").mask(np.eye(30, 3, dtype=bool))
    assert_allclose(compute_contributions(model, unknown).sum(axis=1), model.predict(unknown))


def test_memory_does_not_grow_with_draws_times_rows(classifier):
    model, X, _ = classifier
    rows = X.iloc[np.arange(12_000) % 30]
    expected = estimate_contrast(model, X, "grade", ["Low", "Top"], by="town")
    tracemalloc.start()
    actual = estimate_contrast(model, rows, "grade", ["Low", "Top"], by="town")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # all the draws would take 1,536 MB
    assert_allclose(actual, expected, atol=1e-10)


def test_invalid_arguments_are_named(regressor):
    model, X, _ = regressor
    for error, message, function, arguments in [
        (ValueError, "no column 'agee'", estimate_contrast, (model, X, "agee")),
        (
            ValueError,
            "'Ayre', which is not a level",
            estimate_contrast,
            (model, X, 2, ["Ayre", "Cork"]),
        ),
        (ValueError, "two or more distinct", estimate_contrast, (model, X, "age", [1])),
        (ValueError, "two or more distinct", estimate_contrast, (model, X, "age", [1, 1])),
        (ValueError, "not missing", estimate_contrast, (model, X, "age", [1, np.nan])),
        (ValueError, "must hold numbers", estimate_contrast, (model, X, "age", ["a", "b"])),
        (TypeError, "must list values", estimate_contrast, (model, X, "age", 2)),
        (ValueError, "is missing in X", estimate_contrast, (model, X.assign(age=np.nan), "age")),
        (ValueError, "shape is", estimate_contrast, (model, X[:0], "age")),
        (ValueError, "`prob` must be", estimate_partial_dependence, (model, X, "age", 94)),
        (ValueError, "distinct columns", estimate_partial_dependence, (model, X, ["age", 0])),
        (ValueError, "no column True", estimate_contrast, (model, X, True)),
        (ValueError, "no column array", estimate_contrast, (model, X, np.array(["age", "town"]))),
        (NotFittedError, "not fitted", estimate_contrast, (GridSearchCV(model, {}), X, "age")),
        (NotFittedError, "not fitted", compute_contributions, (clone(model), X)),
        (TypeError, "Expected a skbayes", predict_interval, (StandardScaler(), X)),
    ]:
        with pytest.raises(error, match=message):
            function(*arguments)


@pytest.mark.slow
def test_slope_matches_maximum_likelihood_with_the_delta_method(moons_logistic):
    rng = np.random.default_rng(0)
    # Equal rows are merged, so these share the compiled program of `moons_logistic`.
    X = np.resize(rng.normal(size=(190, 2)), (5000, 2))
    y = rng.random(5000) < special.expit(0.5 + X @ [1, -0.7])
    design = np.c_[np.ones(5000), X]

    def compute_slope(coef):
        probabilities = special.expit(design @ coef)
        return coef[1] * np.mean(probabilities * (1 - probabilities))

    coef = optimize.root(lambda b: design.T @ (y - special.expit(design @ b)), np.zeros(3)).x
    variance = special.expit(design @ coef) * special.expit(-design @ coef)
    gradient = optimize.approx_fprime(coef, compute_slope)
    sd = np.sqrt(gradient @ np.linalg.solve(design.T * variance @ design, gradient))
    model = clone(moons_logistic).set_params(prior_scale=10).fit(X, y)
    row = estimate_contrast(model, X, 0).loc["slope", True]
    assert abs(row["mean"] - compute_slope(coef)) < 0.1 * sd
    assert row["sd"] == pytest.approx(sd, rel=0.08)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
def test_contrast_intervals_cover_at_their_rate(moons, moons_logistic):
    rng, hits, row_count = np.random.default_rng(0), [], len(moons[0])
    model = clone(moons_logistic).set_params(draws=200, chains=1, tune=100)
    for seed in range(100):
        X, coef = rng.normal(size=(row_count, 2)), rng.normal(0, 2, 3)
        y = rng.random(row_count) < special.expit(coef[0] + X @ coef[1:])
        if y.all() or not y.any():  # selecting on the data leaves the coverage unchanged
            continue
        low, high = special.expit(coef[0] + np.c_[[0, 1]] * coef[1] + X[:, 1] * coef[2]).mean(
            axis=1
        )
        model.set_params(random_state=seed).fit(X, y)
        row = estimate_contrast(model, X, 0, [0, 1], prob=0.8).iloc[1]
        hits.append(row["lower"] < high - low < row["upper"])
    assert abs(np.mean(hits) - 0.8) < 3 * np.sqrt(0.8 * 0.2 / len(hits))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["every term", "additive softmax"])
def test_every_kind_of_term_is_inspected(kind):
    X, y = make_survey(80)
    rng = np.random.default_rng(1)
    X = X.assign(dose=rng.random(80), site=np.arange(80) % 5, days=rng.normal(size=80))
    X.loc[:5, "age"] = np.nan
    if kind == "every term":
        model = skbayes.MonotonicOrdinalRegressor(
            smooth_features=["age", "dose"],
            monotonic_cst={"dose": 1},
            interactions=[("grade", "town")],
            group_slopes={"site": ["age"]},
            offset_feature="days",
            sigma_features=["town"],
        )
        terms = {"days", "site", "age: missing", "grade * town", "age * site"}
    else:
        X, terms = X.drop(columns=["site", "days"]), {"age * dose"}
        model, y = skbayes.GPClassifier(kernel="additive"), np.digitize(y, [0.5, 1.5])
    fit_with_prior_draws(model, X, y)

    complete = X[6:]
    table = compute_contributions(model, complete)
    assert {*terms, *X} <= set(table.columns.get_level_values("term"))
    latent = model.predict_latent(complete).mean(axis=0)
    assert_allclose(table.to_numpy().reshape(*latent.shape, -1).sum(axis=-1), latent, atol=1e-9)
    if kind == "every term":
        unknown = X.assign(dose=X["dose"].mask(X.index % 7 == 0), site=X.index % 6, town="Other")
        assert_allclose(compute_contributions(model, unknown).sum(axis=1), model.predict(unknown))

    change = average_draws(model, complete, dose=0.8) - average_draws(model, complete, dose=0.2)
    actual = estimate_contrast(model, complete, "dose", [0.2, 0.8])
    assert_allclose(actual, summarize(change), atol=1e-10)
    data = model.to_inference_data()
    assert set(data.prior) == set(data.posterior)
    assert all(np.isfinite(values).all() for values in data.log_prior.values())
    assert "smooth_coef" in data.posterior
    assert not model.summary().filter(like="smooth_coef", axis=0).size
