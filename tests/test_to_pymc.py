"""`to_pymc()` as PyMC's own functions see it."""

import warnings
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import skbayes
from benchmarks.agreement import compute_max_gap
from skbayes._model.families.base import NumericFamily
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.model import Model
from skbayes._model.predictor import Predictor
from skbayes._model.terms.base import Term
from skbayes._model.terms.intercept import InterceptTerm
from tests.conftest import make_survey, make_target

# Interpreted, because compiling a model takes longer than a few hundred draws.
INTERPRETED = {"mode": "FAST_COMPILE"}


def assert_predictive_matches(estimator, X):
    idata = estimator.idata_.isel(draw=slice(None, None, 4), missing_dims="ignore")
    with warnings.catch_warnings(action="error", category=UserWarning), estimator.to_pymc():
        result = pm.sample_posterior_predictive(
            idata, random_seed=0, progressbar=False, compile_kwargs=INTERPRETED
        )
    actual = result.posterior_predictive["y"]
    assert actual.dims == ("chain", "draw", "observation")
    actual, expected = actual.values.reshape(-1, len(X)), estimator.sample_y(X)
    for threshold in np.quantile(expected, [0.1, 0.5, 0.9], axis=0):
        first, second = (actual <= threshold).mean(axis=0), (expected <= threshold).mean(axis=0)
        error = np.sqrt((second * (1 - second) + 0.005) * (1 / len(actual) + 1 / len(expected)))
        assert (abs(first - second) < 4.5 * error).all()


def sample_prior(model, draw_count):
    with warnings.catch_warnings(action="error", category=UserWarning), model:
        return pm.sample_prior_predictive(
            draw_count, random_seed=0, return_inferencedata=False, compile_kwargs=INTERPRETED
        )


def build_model(estimator, X, y, monkeypatch):
    """Return `to_pymc()` and the constants of a fit that skips sampling."""

    def stop(self, model, data, *arguments):
        raise StopIteration(model, data)

    monkeypatch.setattr(type(estimator), "_sample", stop)
    with pytest.raises(StopIteration) as stopped:
        estimator.fit(X, y)
    model, data = stopped.value.args
    return model.build(data.arrays, {"observation": range(data.row_count)}), data


def test_posterior_predictive_matches_sample_y(fitted):
    assert_predictive_matches(fitted[0], fitted[1])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "settings",
    [
        {"family": "student_t", "prior": "horseshoe", "monotonic_cst": {"age": 1}},
        {"family": "negative_binomial", "group_features": ["town"]},
        None,
    ],
    ids=["student_t, horseshoe", "negative_binomial, groups", "softmax"],
)
def test_posterior_predictive_with_missing_values_and_weights(settings):
    X, signal = make_survey()
    X.loc[[1, 5, 9], "age"] = np.nan
    if settings is None:
        estimator, y = skbayes.BayesianLogisticClassifier(), make_target("Ordinal", signal)
    else:
        estimator, y = skbayes.MonotonicOrdinalRegressor(**settings), np.exp(signal / 2).round()
    with warnings.catch_warnings(action="ignore"):
        estimator.set_params(random_state=0).fit(X, y, 1 + np.arange(len(y)) % 2)
    assert_predictive_matches(estimator, X)


def test_variables_are_free_and_labeled_as_in_idata(fitted):
    posterior, model = fitted[0].idata_.posterior, fitted[0].to_pymc()
    assert {variable.name for variable in model.free_RVs} == set(posterior.data_vars)
    assert not model.potentials
    prior = sample_prior(model, 2)
    assert prior["y"].shape == (2, len(fitted[1]))
    for name, values in posterior.data_vars.items():
        dims = model.named_vars_to_dims.get(name, ())
        assert tuple(dims) == values.dims[2:]
        assert [list(model.coords[d]) for d in dims] == [list(values[d].values) for d in dims]
        assert prior[name].shape[1:] == values.shape[2:]


def test_graphviz_shows_the_outcome(moons_logistic):
    pytest.importorskip("graphviz")
    assert "coef -> y" in pm.model_to_graphviz(moons_logistic.to_pymc()).source


def test_an_open_model_is_not_modified(moons_logistic):
    with pm.Model() as outer:
        assert "coef" in moons_logistic.to_pymc().named_vars
    assert not outer.named_vars


def test_prior_draws_and_densities_match_scipy(monkeypatch):
    (X, y), concentration = make_survey(), np.array([0.3, 1, 4])
    estimator = skbayes.MonotonicOrdinalRegressor(
        family="student_t",
        prior="laplace",
        prior_scale=2,
        standardize=False,
        monotonic_cst={"age": -1},
        concentration={"grade": concentration},
    )
    model, data = build_model(estimator, X, y, monkeypatch)
    draws, gamma = sample_prior(model, 1000), stats.gamma(2, scale=10)
    magnitude, laplace = stats.expon(scale=2**0.5), stats.laplace(scale=2**0.5)
    noise = stats.halfnorm(scale=data["sigma_scale"])
    for values, cdf in [
        (draws["nu"], lambda nu: 1 - gamma.sf(nu) / gamma.sf(1)),
        (-draws["coef"][:, 0], magnitude.cdf),
        (draws["effect"][:, 0], laplace.cdf),
        (draws["sigma"], noise.cdf),
        (draws["simplex"][:, 0], stats.beta(0.3, 5).cdf),
        (draws["simplex"][:, 2], stats.beta(4, 1.3).cdf),
    ]:
        assert stats.kstest(values, cdf).pvalue > 0.001
    point = {name: values[0] for name, values in draws.items()}
    for name, expected in {
        "nu": gamma.logpdf(point["nu"]) - gamma.logsf(1),
        "coef": magnitude.logpdf(-point["coef"][0]) + laplace.logpdf(point["coef"][1:]).sum(),
        "sigma": noise.logpdf(point["sigma"]),
        "simplex": stats.dirichlet(concentration).logpdf(point["simplex"]),
    }.items():
        assert pm.logp(model[name], point[name]).eval(**INTERPRETED) == pytest.approx(expected)


def test_prior_cutpoints_are_order_statistics(monkeypatch):
    X, signal = make_survey()
    estimator = skbayes.BayesianOrdinalClassifier(prior_scale=1, standardize=False)
    model, data = build_model(estimator, X[["age"]], make_target("Ordinal", signal), monkeypatch)
    draws = sample_prior(model, 500)
    gaps = np.diff(draws["cutpoints"])[:, 0] / data["intercept_scale"]
    assert stats.kstest(gaps, stats.halfnorm(scale=2**0.5).cdf).pvalue > 0.001
    assert set(draws["y"].ravel()) == {0, 1, 2}


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:There are not enough devices")
@pytest.mark.parametrize("fitted", ["BayesianOrdinalClassifier", "GPClassifier"], indirect=True)
def test_pymc_samples_the_same_posterior(fitted):
    options = {"nuts_sampler": "numpyro", "target_accept": 0.9, "progressbar": False}
    trace = pm.sample(tune=400, chains=2, model=fitted[0].to_pymc(), random_seed=0, **options)
    posterior = fitted[0].idata_.posterior
    assert trace.posterior["feature"].values.tolist() == posterior["feature"].values.tolist()
    assert trace.sample_stats["n_steps"].mean() < 100
    assert compute_max_gap(posterior, trace.posterior) < 4.5


@dataclass(frozen=True, kw_only=True)
class PlainTerm(Term):
    """Declares a plain PyMC variable, as a third-party term may."""

    name = "plain"
    dims = property(lambda self: {"slope": ("column",)})
    create = describe_priors = None

    def build_parameters(self, context):
        return {"slope": pm.Normal("slope", 0, context.data["slope_scale"], shape=1)}

    def compute_contribution(self, parameters, data):
        return data["x"] @ parameters["slope"]


@dataclass(frozen=True, kw_only=True)
class Laplace(NumericFamily):
    """Has no `sample_outcome` of its own."""

    name = "laplace"

    def compute_log_likelihood(self, y, eta, parameters):
        return -abs(y - eta) - np.log(2)

    def get_distribution(self, eta, parameters):
        return stats.laplace, (eta,)


def test_a_plain_term_and_family_support_forward_sampling():
    arrays = {"x": np.ones((50, 1)), "y": np.zeros(50), "weight": np.ones(50), "slope_scale": 3.0}
    coords = {"observation": range(50), "column": ["x"]}
    model = Model(Laplace(), (Predictor((PlainTerm(),)),)).build(arrays, coords)
    draws = sample_prior(model, 20)
    assert model.named_vars_to_dims["slope"] == ("column",)
    assert stats.kstest((draws["y"] - draws["slope"]).ravel(), stats.laplace.cdf).pvalue > 0.001


@pytest.mark.parametrize("is_public", [False, True])
def test_a_predictor_of_sigma_has_the_density_of_scipy(is_public):
    rng, terms = np.random.default_rng(0), (PlainTerm(), InterceptTerm())
    x, z, y, weight = *rng.normal(size=(3, 9)), rng.uniform(1, 2, 9)
    arrays = {"x": x[:, None], "sigma::x": z[:, None], "y": y, "weight": weight}
    arrays |= {"slope_scale": 2.0, "intercept_mean": 1.0, "intercept_scale": 3.0}
    arrays |= {"sigma::slope_scale": 0.5, "sigma::intercept_mean": -1.0}
    arrays |= {"sigma::intercept_scale": 3.0}
    coords = (
        {"observation": range(9), "column": ["x"], "sigma::column": ["z"]} if is_public else None
    )
    predictors = Predictor(terms), Predictor(terms, parameter="sigma")
    model = Model(Gaussian(), predictors).build(arrays, coords)

    values = [0.7, 0.2, -0.4, 0.3]
    names = "slope", "intercept_raw", "sigma::slope", "sigma::intercept_raw"
    point = {
        variable.name: np.full(variable.type.shape, value)
        for name, value in zip(names, values, strict=True)
        for variable in model.value_vars
        if variable.name.startswith(name)
    }
    likelihood = stats.norm(1 + 3 * 0.2 + 0.7 * x, np.exp(-1 + 3 * 0.3 - 0.4 * z)).logpdf(y)
    expected = stats.norm(0, [2, 1, 0.5, 1]).logpdf(values).sum() + weight @ likelihood
    assert_allclose(model.compile_logp(**INTERPRETED)(point), expected)
