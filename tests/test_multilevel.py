"""Varying slopes, offsets and predictors of sigma."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from sklearn.base import clone
from sklearn.model_selection import KFold

import skbayes
from benchmarks.multilevel import sample_correlation
from skbayes import BayesianLogisticClassifier, MonotonicOrdinalRegressor
from skbayes._backend.lowering import _build_density
from skbayes._inference.linear import conditioning
from skbayes._inference.linear.fit import apply_transforms
from skbayes._inference.linear.transform import Problem
from skbayes._model.correlation import compute_correlation_factor, create_partial_correlations
from tests.conftest import GRADES, assert_summary_matches
from tests.test_to_pymc import INTERPRETED, assert_predictive_matches, build_model

slow = pytest.mark.slow
LEVEL_COUNT = 12


def make_visits(seed=0, row_count=240):
    """Return X and y, whose slopes vary by clinic and whose noise grows with the dose."""
    rng = np.random.default_rng(seed)
    clinic, grade = (rng.permutation(np.arange(row_count) % count) for count in (LEVEL_COUNT, 4))
    dose, baseline = rng.uniform(8, 12, row_count), rng.normal(0, 5, row_count)
    effects = rng.normal(0, [1, 0.7, 1], (LEVEL_COUNT, 3))[clinic]
    mean = baseline + effects[:, 0] + (1 + effects[:, 1]) * (dose - 10)
    mean += (2 + effects[:, 2]) * np.take([0, 0.6, 0.7, 1], grade)
    X = pd.DataFrame({"dose": dose, "grade": pd.Categorical.from_codes(grade, GRADES, True)})
    X = X.assign(clinic=[f"c{code:02}" for code in clinic], baseline=baseline)
    return X, rng.normal(mean, 0.5 * np.exp(0.5 * (dose - 10)))


@pytest.fixture(scope="module")
def visits():
    """(model, X, y), with all three features."""
    X, y = make_visits()
    model = MonotonicOrdinalRegressor(
        group_slopes={"clinic": ["dose", "grade"]},
        offset_feature="baseline",
        sigma_features=["dose", "clinic"],
        random_state=0,
    )
    with warnings.catch_warnings(action="error", category=skbayes.exceptions.SamplingWarning):
        return model.fit(X, y), X, y


def get_draws(model):
    """Return each variable as (draws, ...)."""
    variables = model.idata_.posterior.data_vars.items()
    return {name: v.values.reshape(-1, *v.shape[2:]) for name, v in variables}


def compute_mean_and_sigma(draws, X):
    """Return both as (draws, rows), from the variables that users see."""
    dose, clinic = X["dose"].to_numpy(), X["clinic"].str[1:].astype(int).to_numpy()
    share = np.pad(draws["simplex"].cumsum(axis=1), [(0, 0), (1, 0)])[:, X["grade"].cat.codes]
    slopes = draws["group_slope"].reshape(-1, 2, LEVEL_COUNT)[..., clinic]
    mean = draws["intercept"][:, None] + draws["group_effect"][:, clinic] + X["baseline"].to_numpy()
    mean += (draws["coef"] + slopes[:, 0]) * dose + (draws["effect"] + slopes[:, 1]) * share
    log_sigma = draws["sigma::intercept"][:, None] + draws["sigma::coef"] * dose
    return mean, np.exp(log_sigma + draws["sigma::group_effect"][:, clinic])


def test_predictions_and_likelihood_follow_the_reported_variables(visits):
    model, X, y = visits
    mean, sigma = compute_mean_and_sigma(get_draws(model), X)
    assert_allclose(model.predict_draws(X), mean, atol=1e-9)
    assert_allclose(model.predict(X), mean.mean(axis=0), atol=1e-9)
    actual = model.idata_.log_likelihood["y"].values.reshape(mean.shape)
    assert_allclose(actual, stats.norm.logpdf(y, mean, sigma), atol=1e-2)  # sigma has a floor
    bounds = model.predict_interval(X, 0.9).T[:, None]
    levels = stats.norm.cdf(bounds, mean, sigma).mean(axis=1)
    assert_allclose(levels, np.broadcast_to([[0.05], [0.95]], levels.shape), atol=1e-3)
    below = stats.norm.cdf(model.bin_edges_[1], mean, sigma).mean(axis=0)
    assert_allclose(model.predict_proba(X)[:, 0], below, atol=1e-4)


def test_true_values_are_recovered(visits):
    table = visits[0].summary()
    expected = {"coef[dose]": 1, "sigma::coef[dose]": 0.5, "group_slope_sd[clinic: dose]": 0.7}
    for label, value in expected.items():
        assert abs(table.loc[label, "mean"] - value) < 3 * table.loc[label, "sd"] < value, label
    assert "group_correlation[clinic: intercept, dose]" in table.index
    assert visits[0].coef_names_.tolist() == ["dose", "grade"]
    labels = visits[0].prior_summary().index
    assert {"group_slope_sd[clinic: grade]", "sigma::group_sd[clinic]"} <= set(labels)


def test_a_new_group_has_one_line_from_the_population(visits):
    model, X, _ = visits
    new = X.iloc[:4].assign(dose=[0.0, 1, 2, 0], clinic=["a", "a", "a", "b"], baseline=0.0)
    new["grade"] = pd.Categorical.from_codes([0] * 4, GRADES, True)
    draws, eta = get_draws(model), model.predict_draws(new)
    assert_allclose(eta[:, 2] - eta[:, 1], eta[:, 1] - eta[:, 0], atol=1e-9)
    assert_array_equal(model.predict_draws(new.iloc[[1]]), eta[:, [1]])

    intercept, other = (eta[:, [0, 3]].T - draws["intercept"]) / draws["group_sd"][:, 0]
    slope = (eta[:, 1] - eta[:, 0] - draws["coef"][:, 0]) / draws["group_slope_sd"][:, 0]
    correlation = draws["group_correlation"][:, 0]
    innovation = (slope - correlation * intercept) / np.sqrt(1 - correlation**2)
    scores = np.stack([intercept, innovation, other])
    assert_allclose(scores @ scores.T / len(eta), np.eye(3), atol=4 * np.sqrt(2 / len(eta)))


def test_sigma_is_integrated_over_new_levels_and_missing_values(visits):
    model, X, _ = visits
    posterior, row = model._get_posterior(), X.iloc[[0]]

    def get_log_sigma(X):
        rows = model._encode_rows(X)
        return np.log(posterior.map_new_rows(lambda block: block.parameters["sigma"], rows)[0])

    draws = get_draws(model)
    intercept, coef = draws["sigma::intercept"], draws["sigma::coef"][:, 0]
    effect = get_log_sigma(row.assign(clinic="new")) - intercept - coef * row["dose"].item()
    assert stats.kstest(effect / draws["sigma::group_sd"][:, 0], "norm").pvalue > 0.001
    change = get_log_sigma(row.assign(dose=np.nan)) - get_log_sigma(row)
    assert (change / coef).std() == pytest.approx(X["dose"].std(), rel=0.03)


def test_results_do_not_depend_on_units_or_origin_and_do_not_recompile(visits):
    model, X, y = visits
    moved, miss_count = X.assign(dose=1000 * X["dose"] + 1e7), _build_density.cache_info().misses
    other = clone(model).fit(moved.assign(baseline=X["baseline"] + 1e5), y + 1e5)
    assert _build_density.cache_info().misses == miss_count
    new = pd.concat([X[:10], X[:10].assign(clinic="new")])
    first = model.predict_draws(new)
    second = other.predict_draws(new.assign(dose=1000 * new["dose"] + 1e7))
    error = first.std(axis=0) * np.sqrt(2 / 1000)
    assert (abs(first.mean(axis=0) - second.mean(axis=0)) < 4 * error).all()
    assert (abs(first.std(axis=0) - second.std(axis=0)) < 4 * error).all()
    sds = [get_draws(m)["group_slope_sd"][:, 0].mean() for m in (model, other)]
    assert sds[0] == pytest.approx(1000 * sds[1], rel=0.04)
    assert_allclose(other.feature_importances_, model.feature_importances_, rtol=0.05)


def test_pilot_stops_early_if_sigma_can_overfit(visits):
    state, round_counts = visits[0]._state, []
    for row_count in 60, 240:
        data = state.data.take_rows(slice(row_count))
        problem = apply_transforms(Problem(state.model, data))[-1][1]
        round_counts.append(problem.create_adapter(problem)[0].max_round_count)
    assert round_counts == [conditioning.EARLY_STOPPING_ROUND_COUNT, conditioning.MAX_ROUND_COUNT]


def test_contributions_add_up(visits):
    model, X, _ = visits
    posterior, data = model._get_posterior(), model._encode_rows(X).data
    parts = {}
    for term in posterior.model.predictor.terms:
        parts |= term.split_mean_contribution(posterior.draws, data)
    assert parts.keys() == {(), (0,), (1,), (2,), (3,), (0, 2), (1, 2)}
    assert_allclose(parts[(3,)], X["baseline"])
    assert_allclose(sum(parts.values()), model.predict_draws(X).mean(axis=0), atol=1e-9)


def test_saved_model_predicts_alike_and_holds_no_rows(visits, tmp_path):
    model, X, _ = visits
    model.save(tmp_path / "model.nc")
    new = pd.concat([X[:3], X[:3].assign(clinic="new"), X[:3].assign(dose=np.nan)])
    loaded = skbayes.load(tmp_path / "model.nc")
    for copy in loaded, pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_interval(new), model.predict_interval(new))
        assert copy.summary().equals(model.summary())
    assert not loaded._state.data.row_arrays
    content = (tmp_path / "model.nc").read_bytes()
    assert not any(value.tobytes() in content for value in X[["dose", "baseline"]].values.ravel())


@slow
def test_pymc_model_and_priors_support_forward_sampling(visits):
    model, X, _ = visits
    assert_predictive_matches(model, X)
    data = model.to_inference_data()
    assert {"centered_group_sd", "sigma::coef"} <= set(data["log_prior"].data_vars)
    sd = data["prior"]["group_slope_sd"].values[..., 0].ravel()
    scale = model.prior_summary().loc["group_slope_sd[clinic: dose]", "scale"] / 2**0.5
    assert stats.kstest(sd, lambda x: 2 * stats.t.cdf(x / scale, 4) - 1).pvalue > 0.001


def test_partial_correlations_give_the_lkj_distribution():
    rng, prior = np.random.default_rng(0), create_partial_correlations("pairs", [4])
    partial = pm.draw(prior.sample(), 1000, random_seed=0, **INTERPRETED)
    factor = compute_correlation_factor(partial.T, 4, np)
    actual = np.einsum("ikd,jkd->dij", factor, factor)
    expected = np.array([sample_correlation(4, rng) for _ in range(1000)])
    assert_allclose(np.einsum("dii->di", actual), 1)
    for row, column in zip(*np.tril_indices(4, -1), strict=True):
        assert stats.ks_2samp(actual[:, row, column], expected[:, row, column]).pvalue > 0.001
    assert stats.ks_2samp(np.linalg.det(actual), np.linalg.det(expected)).pvalue > 0.001


def test_exposure_of_millions_agrees_with_maximum_likelihood():
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=200), rng.lognormal(14, 1, 200)
    y = rng.poisson(exposure * np.exp(-13 + 0.4 * x))
    X = np.column_stack([x, exposure])
    model = MonotonicOrdinalRegressor(family="poisson", exposure_feature=1, random_state=0)
    assert_agrees_with_glm(model.fit(X, y), X, np.column_stack([x, np.ones(200)]), exposure, y)
    assert model.feature_importances_[1] == pytest.approx(np.log(exposure).std(), rel=0.1)
    assert_allclose(model.predict(X * [1, 2]), 2 * model.predict(X))
    assert_allclose(model.predict(sparse.csr_array(X)), model.predict(X))
    for value in 0, np.nan:
        with pytest.raises(ValueError, match=f"exposure_feature='x1' needs a positive.* {value}"):
            model.predict([[0, value]])


def assert_agrees_with_glm(model, X, design, exposure, y):
    def compute_loss(coef):
        eta = design @ coef + np.log(exposure)
        return np.exp(eta).sum() - y @ eta, (np.exp(eta) - y) @ design

    start = np.linalg.lstsq(design, np.log((y + 0.5) / exposure))[0]
    eta = design @ optimize.minimize(compute_loss, start, jac=True).x + np.log(exposure)
    covariance = np.linalg.inv((design.T * np.exp(eta)) @ design)
    sd, draws = np.sqrt(np.diag(design @ covariance @ design.T)), np.log(model.predict_draws(X))
    assert (abs(draws.mean(axis=0) - eta) < 0.15 * sd).all()  # the mean is not quite the mode
    assert_allclose(draws.std(axis=0), sd, rtol=0.08)


@slow
def test_insurance_agrees_with_maximum_likelihood(real_data):
    X, y = real_data("insurance")
    X["District"] = X["District"].astype("category")
    model = MonotonicOrdinalRegressor(family="poisson", exposure_feature="Holders", prior_scale=10)
    design = pd.get_dummies(X.drop(columns="Holders"), drop_first=True).assign(intercept=1)
    arguments = design.to_numpy(float), X["Holders"].to_numpy(), y.to_numpy()
    assert_agrees_with_glm(model.set_params(random_state=0).fit(X, y), X, *arguments)


@slow
def test_sleepstudy_matches_brms(real_data):
    X, y = real_data("sleepstudy")
    priors = {"prior_scale": 50, "intercept_scale": 500, "group_scale": 50, "sigma_scale": 50}
    model = MonotonicOrdinalRegressor(group_slopes={"Subject": "Days"}, ordinal_features=None)
    model.set_params(standardize=False, random_state=0, **priors).fit(X, y)
    expected = {
        "intercept": (251.378, 7.394),
        "coef[Days]": (10.489, 1.740),
        "group_sd[Subject]": (26.797, 6.746),
        "group_slope_sd[Subject: Days]": (6.572, 1.521),
        "group_correlation[Subject: intercept, Days]": (0.0825, 0.2973),
        "sigma": (25.920, 1.5475),
    }
    assert_summary_matches(model, expected, reference_error=0.012)
    draws = model.predict_draws(X.iloc[[0, 49, 98, 179]])
    sd, error = np.array([13.118, 14.177, 12.501, 14.008]), np.sqrt(1 / 2000 + 1 / 10_000)
    assert (abs(draws.mean(axis=0) - [253.835, 340.416, 439.055, 369.557]) < 4 * error * sd).all()
    assert_allclose(draws.std(axis=0), sd, rtol=4 * error)
    assert model.diagnostics_["divergences"] <= 4
    assert model.diagnostics_["min_ess"] / model.idata_.sample_stats["n_steps"].sum() > 0.08


@pytest.mark.exhaustive
def test_mcycle_gains_from_a_smooth_sigma(real_data):
    X, y = real_data("mcycle")
    constant = MonotonicOrdinalRegressor(smooth_features=["times"], random_state=0)
    varying = clone(constant).set_params(sigma_features=["times"])
    table = skbayes.compare({"constant": constant.fit(X, y), "varying": varying.fit(X, y)})
    assert table.loc["varying", "elpd"] > table.loc["constant", "elpd"] + 25
    covered = []
    for train, test in KFold(4, shuffle=True, random_state=0).split(X):
        varying.set_params(draws=300).fit(X.iloc[train], y.iloc[train])
        lower, upper = varying.predict_interval(X.iloc[test], 0.9).T
        covered += list(y.iloc[test].between(lower, upper))
    assert 0.84 <= np.mean(covered) <= 0.96


def test_missing_values_do_not_use_one_groups_slope(monkeypatch):
    X, y = make_visits()
    X.loc[0, "dose"], X.loc[1, "clinic"] = np.nan, None
    estimator = MonotonicOrdinalRegressor(group_slopes={"clinic": "dose"})
    data = build_model(estimator, X, y, monkeypatch)[1]
    mean, by_baseline = X["dose"].mean(), np.argsort(data["X"][:, 1])
    rows = data.take_rows(by_baseline[X["baseline"].rank().astype(int) - 1])
    assert_allclose(rows["slope_design"][:3, 0], [mean, mean, X["dose"][2]])
    expected = [X["dose"].var(), (X["dose"][1] - mean) ** 2, 0]
    assert_allclose(rows["slope_squares"][:3, 0], expected, rtol=0.02)
    assert_allclose(data["reference_slope_design"], mean)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"group_slopes": {"clinic": "dose"}, "monotonic_cst": {"dose": 1}},
            "'dose'.*monotonic_cst",
        ),
        ({"group_slopes": {"clinic": "clinic"}}, "`group_slopes`.*'clinic'.*is a group column"),
        ({"group_slopes": {"clinic": ["age"]}}, "`group_slopes` names the column 'age'"),
        ({"group_slopes": {"clinic": 0}, "offset_feature": 0}, "'dose'.*is the `offset_feature`"),
        ({"offset_feature": "clinic"}, "offset_feature='clinic'.*labels such as 'c00'"),
        ({"offset_feature": "date"}, "offset_feature='date'.*not dates"),
        ({"offset_feature": "gaps"}, "offset_feature='gaps' needs a number.*nan"),
        ({"offset_feature": "dose", "monotonic_cst": {"dose": 1}}, "'dose'.*`monotonic_cst`"),
        ({"offset_feature": "dose", "group_features": ["dose"]}, "'dose'.*`group_features`"),
        ({"exposure_feature": "dose"}, "exposure_feature='dose'.*gaussian.*identity link"),
        ({"family": "poisson", "exposure_feature": "baseline"}, "'baseline' needs a positive.* -"),
        ({"family": "poisson", "exposure_feature": 0, "offset_feature": "dose"}, "column too"),
        ({"family": "poisson", "sigma_features": ["dose"]}, r"\['dose'\].*family='poisson'"),
        ({"sigma_features": ["age"]}, "`sigma_features` names the column 'age'"),
    ],
)
def test_invalid_settings_are_named(settings, message):
    X, y = make_visits(row_count=24)
    X = X.assign(date=pd.date_range("2020", periods=24), gaps=X["dose"].shift())
    with pytest.raises(ValueError, match=message):
        MonotonicOrdinalRegressor(**settings).fit(X, abs(y).round())


def test_softmax_refuses_an_offset():
    X, _ = make_visits(row_count=24)
    with pytest.raises(ValueError, match=r"offset_feature='baseline'.*unordered classes"):
        BayesianLogisticClassifier(offset_feature="baseline").fit(X, np.arange(24) % 3)
