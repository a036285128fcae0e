"""`loo`, `compare` and `LOOSearchCV`."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import skbayes
from skbayes._posterior.psis import smooth_tails
from skbayes._posterior.summary import summarize_draws
from skbayes.exceptions import SamplingWarning
from skbayes.model_selection import LOOSearchCV
from tests.conftest import make_survey


def compute_exact_loo(model, X, y, density):
    rows = np.arange(len(y))
    fits = (clone(model).fit(X, y, 1.0 * (rows != row)) for row in rows)
    return np.log([density(fit, X[row : row + 1], y[row]) for row, fit in enumerate(fits)])


def compute_label_probability(fit, X, label):
    return fit.predict_proba(X)[0, label]


def compute_normal_density(fit, X, value):
    sigma = fit.idata_.posterior["sigma"].values.ravel()
    return stats.norm.pdf(value, fit.predict_draws(X)[:, 0], sigma).mean()


def test_logistic_loo_matches_brute_force(moons, moons_logistic):
    expected = compute_exact_loo(moons_logistic, moons[0], moons[2], compute_label_probability)
    # Each sum has a Monte Carlo error of about 0.04.
    assert moons_logistic.loo().elpd == pytest.approx(expected.sum(), abs=0.2)


@pytest.mark.exhaustive
def test_loo_refits_or_reports_outlier():
    X, y = make_survey()
    X.loc[4, "age"], y[4] = 9, -9
    priors = {"standardize": False, "random_state": 0}
    model = skbayes.MonotonicOrdinalRegressor(**priors).fit(X, y)
    with pytest.warns(SamplingWarning, match=r"unreliable for 1 rows.*\[4\].*max_refits"):
        assert model.loo(max_refits=0).unreliable.tolist() == [4]
    result = model.loo()
    assert result.refitted.tolist() == [4]
    expected = compute_exact_loo(model, X, y, compute_normal_density)
    assert np.delete(result.elpd_i - expected, 4).sum() == pytest.approx(0, abs=0.2)
    assert result.elpd_i[4] < -15  # only a bound: a few draws dominate `expected[4]`


def fit_with_outlier():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    X, y = np.append(x, 8)[:, None], np.append(x + rng.normal(size=100) / 4, -8)
    priors = {"prior_scale": 10, "intercept_scale": 10, "standardize": False}
    return skbayes.MonotonicOrdinalRegressor(**priors, random_state=0).fit(X, y), X, y


def test_loo_of_outlier_matches_closed_form():
    model, X, y = fit_with_outlier()
    result = model.loo()
    assert result.refitted.tolist() == [100]
    # With flat priors on the coefficients and on sigma, the prediction is a Student's t.
    design = np.column_stack([np.ones(101), X])
    coefficients, (residual_sum,), *_ = np.linalg.lstsq(design[:100], y[:100])
    leverage = design[100] @ np.linalg.solve(design[:100].T @ design[:100], design[100])
    scale = np.sqrt(residual_sum / 97 * (1 + leverage))
    expected = stats.t.logpdf(y[100], 97, design[100] @ coefficients, scale)
    assert result.elpd_i[100] == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("limit", ["bridge.MAX_INTERMEDIATE_FIT_COUNT", "loo.MAX_REFIT_RHAT"])
def test_failed_refit_is_listed_as_unreliable(monkeypatch, limit):
    monkeypatch.setattr(f"skbayes._posterior.{limit}", 0)
    with pytest.warns(SamplingWarning, match=r"\[100\].*refits did not converge or.*draws"):
        result = fit_with_outlier()[0].loo()
    assert result.unreliable.tolist() == [100]
    assert result.pareto_k[100] > 0.7


@pytest.mark.parametrize("class_weight", [None, {1: 4}])
@pytest.mark.parametrize("frequencies", [[1], [0, 1, 3], [0.3, 1, 2.5, 0]])
def test_weighted_loo_matches_arviz(moons, moons_logistic, class_weight, frequencies):
    X, _, y, _ = moons
    model = clone(moons_logistic).set_params(class_weight=class_weight)
    actual = model.fit(X, y, np.resize(frequencies, len(y))).loo()
    expected = az.loo(model.idata_)
    assert_allclose(
        [actual.elpd, actual.se, actual.p], [expected.elpd, expected.se, expected.p], atol=0.02
    )
    assert actual.weight @ actual.elpd_i == pytest.approx(actual.elpd)


@pytest.mark.parametrize("prob", [0.5, 0.94])
def test_tail_ess_matches_arviz(fitted, prob):
    expected = az.summary(fitted[0].idata_, ci_prob=prob, round_to="none")
    sampled = summarize_draws(fitted[0]._get_labeled_draws(), np.array([1 - prob, 1 + prob]) / 2)
    assert_allclose(sampled["ess_tail"], expected["ess_tail"], rtol=0.02)
    # `summary` re-expresses a factor's levels and the intercept, and leaves these rows unchanged.
    actual = fitted[0].summary(prob)["ess_tail"].filter(regex="simplex|effect|amplitude")
    assert len(actual)
    assert_allclose(actual, sampled["ess_tail"][actual.index])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("BayesianLogisticClassifier", [0.98, 0.02]),
        ("BayesianOrdinalClassifier", [0.8, 0.18, 0.02]),
    ],
)
@pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
def test_balanced_class_weights_keep_interval_coverage(name, shares):
    rng, excludes_zero = np.random.default_rng(0), []
    model = getattr(skbayes, name)(class_weight="balanced", chains=2, draws=500, random_state=0)
    for _ in range(50):
        model.fit(rng.normal(size=(1000, 4)), rng.choice(len(shares), 1000, p=shares))
        lower, upper = model.idata_.posterior["coef"].quantile([0.03, 0.97], ["chain", "draw"])
        excludes_zero.append((lower > 0) | (upper < 0))
    assert 0.01 <= np.mean(excludes_zero) <= 0.12


@pytest.mark.filterwarnings("ignore:The posterior may be:skbayes.exceptions.SamplingWarning")
@pytest.mark.exhaustive
def test_gp_loo_matches_brute_force(moons, moons_gp):
    X, y = moons[0][:60], moons[2][:60]
    model = clone(moons_gp).fit(X, y)
    fast_model = clone(model).set_params(chains=1, draws=199)
    assert model.loo().elpd == pytest.approx(
        compute_exact_loo(fast_model, X, y, compute_label_probability).sum(), abs=0.75
    )


def test_arviz_accepts_idata_unmodified(fitted):
    model, X, _ = fitted
    # Unlike `summary`, this keeps every variable as it was sampled.
    actual = summarize_draws(model._get_labeled_draws(), np.array([0.03, 0.97]))
    expected = az.summary(model.idata_, round_to="none")
    assert_allclose(expected["mean"], actual["mean"])
    assert_allclose(expected[["ess_bulk", "r_hat"]], actual[["ess_bulk", "r_hat"]], rtol=0.02)
    pointwise = az.loo(model.idata_, pointwise=True).elpd_i
    assert pointwise.shape == (len(X),)
    if not hasattr(model, "kernel"):  # for a GP, plain importance sampling is too optimistic
        assert float(pointwise.sum()) == pytest.approx(model.loo().elpd, abs=0.3)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_smoothed_weights_and_pareto_k_match_arviz():
    scales = np.array([[0.1], [1], [3]])
    raw = scales * np.random.default_rng(0).standard_t(8, (3, 2000))
    actual, pareto_k = smooth_tails(raw - raw.max(axis=1, keepdims=True), 1.0)
    draws = xr.Dataset({"y": (("chain", "draw", "row"), -raw.T[None])})
    expected = az.loo(
        xr.DataTree.from_dict({"posterior": draws, "log_likelihood": draws}), True, reff=1.0
    )
    elpd = special.logsumexp(actual - raw, axis=1) - special.logsumexp(actual, axis=1)
    assert_allclose(pareto_k, expected.pareto_k, atol=0.03)
    assert_allclose(elpd, expected.elpd_i, rtol=0.03)
    assert smooth_tails(-1.0 * (np.arange(100) > 0)[None], 1.0)[1] == np.inf


def test_compare_agrees_with_arviz(moons, moons_logistic):
    X, _, y, _ = moons
    models = {"squares": clone(moons_logistic).fit(X**2, y), "plain": moons_logistic}
    actual = skbayes.compare(models)
    expected = az.compare({name: model.idata_ for name, model in models.items()})
    assert actual.index.tolist() == expected.index.tolist()
    assert_allclose(expected["elpd_diff"], actual["elpd_diff"], rtol=0.1)  # ArviZ rounds
    assert_allclose(expected["dse"], actual["dse"], rtol=0.05)
    assert_allclose(expected["weight"], actual["weight"], atol=0.02)


def test_compare_rejects_different_targets(moons, moons_logistic):
    X, _, y, _ = moons
    for arguments in (X, 1 - y), (X[1:], y[1:]), (X, y, np.full(len(y), 2)):
        with pytest.raises(ValueError, match="different targets"):
            skbayes.compare({"a": moons_logistic, "b": clone(moons_logistic).fit(*arguments)})


def test_loo_search_scores_each_candidate_by_its_loo(moons, moons_logistic):
    X, X_test, y, y_test = moons
    pipeline = make_pipeline(StandardScaler(), clone(moons_logistic))
    key, scales = "bayesianlogisticclassifier__prior_scale", [0.05, 2, 0.3]
    search = LOOSearchCV(pipeline, {key: scales}).fit(X, y)
    expected = [pipeline.set_params(**{key: s}).fit(X, y)[-1].loo().elpd for s in scales]
    assert_allclose(search.cv_results_["mean_test_score"] * len(y), expected, atol=0.02)
    assert search.cv_results_["rank_test_score"].tolist() == [3, 1, 2]
    assert search.best_params_ == {key: 2}
    assert search.score(X_test, y_test) == search.best_estimator_.score(X_test, y_test)
    assert skbayes.compare({"best": search})["elpd"].item() == pytest.approx(expected[1])


@pytest.mark.parametrize("step", [SelectKBest(k=1), TargetEncoder()])
def test_loo_search_rejects_supervised_transformers(moons, moons_logistic, step):
    with pytest.raises(ValueError, match=f"{type(step).__name__}.*leak"):
        LOOSearchCV(make_pipeline(step, clone(moons_logistic)), {}).fit(moons[0], moons[2])


def test_loo_removes_full_class_weight_of_row(moons, moons_logistic):
    X, _, y, _ = moons
    model = clone(moons_logistic).set_params(class_weight={1: 4})
    min_index = model.fit(X, y).loo().elpd_i[y == 1].argmin()
    row, estimate = np.flatnonzero(y)[min_index], model.loo().elpd_i[y == 1][min_index]
    # As sample weights, because class weights would be rescaled without the row.
    weight = model.loo().weight
    refitted = clone(moons_logistic).fit(X, y, weight * (np.arange(len(y)) != row))
    in_sample, held_out = (
        np.log((m.predict_draws(X[[row]])[:, 0, 1] ** weight[row]).mean()) / weight[row]
        for m in (model, refitted)
    )
    assert abs(estimate - held_out) < (in_sample - held_out) / 4


def test_comparing_densities_with_probabilities_raises(moons, moons_logistic):
    X, _, y, _ = moons
    regressor = skbayes.MonotonicOrdinalRegressor(random_state=0)
    with pytest.raises(ValueError, match="density"):
        skbayes.compare({"a": moons_logistic, "b": regressor.fit(X, y)})
    with pytest.raises(ValueError, match="family"):
        LOOSearchCV(regressor, {"family": ["gaussian", "poisson"]}).fit(X, y)


def test_loo_search_passes_cv_results_to_refit_callable(moons, moons_logistic):
    def select_within_one_standard_error(results):
        scores = results["mean_test_score"]
        return int(np.argmax(scores > scores.max() - results["std_test_score"][scores.argmax()]))

    grid = {"model": [moons_logistic], "model__prior_scale": [0.05, 1, 2]}
    search = LOOSearchCV(
        Pipeline([("model", "passthrough")]), grid, refit=select_within_one_standard_error
    )
    assert search.fit(moons[0], moons[2]).best_index_ == 1
    assert search.cv_results_["rank_test_score"][2] == 1
