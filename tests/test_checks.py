"""Prior draws, ArviZ's groups, `summary`, `predict_latent` and the notebook display."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import config_context
from sklearn.base import clone

import skbayes
from skbayes import plots
from tests.conftest import make_survey
from tests.prior_fit import fit_with_prior_draws

plt.switch_backend("agg")


@pytest.fixture(scope="module")
def counts():
    """A Poisson and a negative binomial model of overdispersed counts."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    y = rng.poisson(np.exp(1.5 + 0.4 * X[:, 0]) * rng.gamma(1.5, 1 / 1.5, 500))
    options = {"prior_scale": 0.5, "intercept_scale": 1, "standardize": False, "random_state": 0}
    options |= {"draws": 400, "chains": 2}
    models = {
        family: skbayes.MonotonicOrdinalRegressor(family=family, **options).fit(X, y)
        for family in ("poisson", "negative_binomial")
    }
    return models, X, y


def test_prior_predictive_matches_a_direct_simulation(moons_logistic):
    X, rng = np.array([[0, 0], [1, 1], [1.2, 1], [-3, 2.0]]), np.random.default_rng(0)
    actual = moons_logistic.sample_prior_predictive(X, 20_000)
    eta = rng.normal(0, 2, (200_000, 3)) @ np.c_[np.ones(4), X].T
    expected = 1.0 * (rng.random(eta.shape) < special.expit(eta))
    # The joint frequencies depend on the prior's scales, and the marginal ones do not.
    assert_allclose(actual.T @ actual / 20_000, expected.T @ expected / 200_000, atol=4 * 0.0036)


def test_prior_predictive_is_seeded_and_needs_no_training_rows(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.nc")
    loaded, first = skbayes.load(tmp_path / "model.nc"), model.sample_prior_predictive(X, 50)
    assert (first.shape, first.dtype.kind) == ((50, 30), y.dtype.kind)
    assert_array_equal(loaded.sample_prior_predictive(X, 50), first)
    assert (model.sample_prior_predictive(X, 50, random_state=1) != first).any()
    with pytest.raises(ValueError, match="`n_draws` must be"):
        model.sample_prior_predictive(X, 0)


def test_prior_and_log_prior_match_scipy(counts):
    data = counts[0]["negative_binomial"].to_inference_data()
    distributions = {
        "intercept": stats.norm(0, 1),
        "coef": stats.norm(0, 0.5),
        "dispersion": stats.invgamma(0.4, scale=0.3),
    }
    assert set(data.log_prior) == set(data.prior) == set(distributions)
    for name, distribution in distributions.items():
        assert stats.kstest(data.prior[name].values.ravel(), distribution.cdf).pvalue > 1e-3
        expected = distribution.logpdf(data.posterior[name].values.ravel())
        assert_allclose(data.log_prior[name].values.ravel(), expected, atol=1e-6)


def test_inference_data_has_every_group(fitted):
    model, X, y = fitted
    data = model.to_inference_data()
    added = {"prior", "log_prior", "prior_predictive", "posterior_predictive"}
    assert set(data.children) == set(model.idata_.children) | added
    assert data.posterior.equals(model.idata_.posterior)
    assert set(data.prior) == set(data.posterior)
    assert all(np.isfinite(values).all() for values in data.log_prior.values())
    assert_array_equal(data.observed_data["y"], y)
    actual, expected = data.posterior_predictive["y"].values.reshape(-1, 30), model.sample_y(X)
    assert actual.dtype.kind == y.dtype.kind
    errors = (actual.mean(axis=0) - expected.mean(axis=0)) / (expected.std(axis=0) + 0.02)
    assert abs(errors).max() < 4.5 * np.sqrt(2 / len(actual))


def test_text_labels_become_codes_and_weights_become_rows():
    X, signal = make_survey()
    y = np.where(signal > 1, "yes", "no")
    model = skbayes.BayesianLogisticClassifier(random_state=0).fit(X, y, np.resize([1, 2], 30))
    data = model.to_inference_data()
    levels = np.array(data.observed_data.attrs["levels"])
    assert_array_equal(levels[data.observed_data["y"]], y.repeat(np.resize([1, 2], 30)))
    assert data.posterior_predictive["y"].shape == data.log_likelihood["y"].shape == (4, 1000, 45)
    assert set(np.unique(model.sample_prior_predictive(X, 20))) == {"no", "yes"}


def count_misses(ax):
    inside, outside = (len(line.get_xdata()) for line in ax.lines)
    return outside / (inside + outside)


def test_predictive_check_rejects_only_the_poisson_model(counts):
    models, X, y = counts
    assert count_misses(plots.plot_predictive_check(models["poisson"], X, y)) > 0.5
    assert count_misses(plots.plot_predictive_check(models["negative_binomial"], X, y)) < 0.15
    plt.close("all")


@pytest.mark.parametrize(("direction", "bound"), [(1, 5), (-1, 8)])
def test_checks_impute_censored_outcomes(counts, direction, bound):
    model, X, y = counts[0]["negative_binomial"], *counts[1:]
    censored = direction * (direction * (y - bound) >= 0)
    y = np.where(censored, bound, y)
    assert count_misses(plots.plot_predictive_check(model, X, y)) > 0.15
    assert count_misses(plots.plot_predictive_check(model, X, y, censored=censored)) < 0.15
    points = plots.plot_residuals(model, X, y, censored=censored).lines[0]
    changes = points.get_xydata().sum(axis=1).round() - y
    assert set(np.sign(changes[censored != 0])) == {0, direction}
    assert not changes[censored == 0].any()
    plt.close("all")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*look discrete", "ignore:.*discrete")
def test_arviz_checks_accept_the_inference_data(counts):
    data = counts[0]["negative_binomial"].to_inference_data()
    for group in "observed_data", "prior_predictive", "posterior_predictive":
        assert data[group]["y"].dtype.kind == "i"
    for plot in az.plot_ppc_dist, az.plot_ppc_rootogram, az.plot_loo_pit, az.plot_prior_posterior:
        plot(data)
        plt.close("all")
    table = az.psense_summary(data)
    assert (table["prior"] < table["likelihood"]).all()
    assert not az.diagnose(data, show_diagnostics=False)


def test_summary_lists_differences_from_the_average_level(fitted):
    model, X, _ = fitted
    table, posterior = model.summary(), model.idata_.posterior
    if "f" in posterior:
        assert list(table.index) == ["intercept", "length_scale", "amplitude"]
        in_sds = float(posterior["length_scale"].sel(feature="age").mean()) / X["age"].std(ddof=0)
        assert table.loc["length_scale", "mean"] == pytest.approx(in_sds)
        return
    towns = posterior["coef"].sel(feature=["town: Ayr", "town: Bath", "town: Cork"])
    differences = (towns - towns.mean("feature")).values.reshape(-1, 3)
    actual = table.filter(like="coef[town", axis=0)[["mean", "sd", "prob_positive"]]
    expected = [differences.mean(0), differences.std(0, ddof=1), (differences > 0).mean(0)]
    assert_allclose(actual.T, expected, atol=1e-12)
    # The table still gives the predictor, relative to the intercept or the first cutpoint.
    row = pd.DataFrame({"age": [0.0], "grade": "Low", "town": "Bath"})
    expected, actual = model.predict_latent(row).mean(), table.loc["coef[town: Bath]", "mean"]
    if "cutpoints" in posterior:
        expected -= float(posterior["cutpoints"][..., 0].mean())
        actual -= table.loc["cutpoints[0 | 1]", "mean"]
    assert actual + table["mean"].get("intercept", 0) == pytest.approx(expected)


def test_summary_identifies_interactions_and_classes():
    X, signal = make_survey()
    model = skbayes.BayesianLogisticClassifier(interactions=[("grade", "town"), ("age", "town")])
    table = fit_with_prior_draws(model, X, np.digitize(signal, [0.5, 1.5])).summary()
    posterior = model.idata_.posterior - model.idata_.posterior.mean("class")
    towns = [f"town: {town}" for town in ("Ayr", "Bath", "Cork")]
    expected = {"intercept": posterior["intercept"] + posterior["coef"][:, :, 1:].mean("feature")}
    expected["coef[age"] = posterior["coef"].sel(feature="age")
    for name in "grade", "age":
        weights = posterior["interaction"].sel(pair=[f"{name} * {town}" for town in towns])
        expected[f"interaction[{name}"] = weights - weights.mean("pair")
    for label, values in expected.items():
        actual = table.filter(like=label, axis=0)["sd"]
        assert_allclose(actual, values.std(["chain", "draw"], ddof=1).values.ravel(), err_msg=label)


def test_latent_draws_give_the_predicted_draws(fitted):
    model, X, _ = fitted
    latent, expected = model.predict_latent(X, 40), model.predict_draws(X, 40)
    assert latent.shape == (40, 30)
    if hasattr(model, "levels_"):
        cutpoints = model.idata_.posterior["cutpoints"].values[0, 0]
        assert_allclose(special.expit(cutpoints[0] - latent[0]), expected[0, :, 0])
    elif hasattr(model, "classes_"):
        assert_allclose(special.expit(latent), expected[..., 1])
    else:
        assert_allclose(latent, expected)


def test_notebook_display_shows_diagnostics_and_escaped_terms():
    X, y = make_survey()
    model = skbayes.MonotonicOrdinalRegressor(random_state=0)
    assert "R-hat" not in model._repr_html_()
    model.fit(X.rename(columns={"age": "<b>age"}), y)
    for html in model._repr_html_(), model._repr_mimebundle_()["text/html"]:
        assert f"largest R-hat {model.diagnostics_['max_rhat']:.3f}" in html
        row = html.partition("<th>coef[&lt;b&gt;age]</th>")[2]
        assert row.split()[0] == f"<td>{model.coef_[0]:.3g}</td>"
    assert "idata_" not in vars(model)
    with config_context(display="text"):
        assert not hasattr(model, "_repr_html_")
        assert list(model._repr_mimebundle_()) == ["text/plain"]
    with pytest.warns(skbayes.exceptions.SamplingWarning):
        short = clone(model).set_params(draws=10).fit(X, y)
    assert "may be unreliable" in short._repr_html_()
