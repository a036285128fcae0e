"""Each family's formulas against SciPy, with a value of every parameter per row and no fit."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from benchmarks import simulation
from benchmarks.problem import ORDERED_FAMILIES, Problem
from skbayes._backend.lowering import lower_formula
from skbayes._model.families import FAMILIES
from skbayes._model.families.censored import Censored
from skbayes._model.families.negative_binomial_distribution import NegativeBinomialDistribution
from skbayes._model.families.special import compute_log_gamma
from skbayes._model.families.tails import compute_beta_log_tail, compute_gamma_log_tail
from skbayes._model.links import LINKS
from skbayes._model.outcome import compute_pointwise_likelihood
from skbayes._posterior.quantiles import solve_continuous_quantile, solve_discrete_quantile

ROW_COUNT = 90
PARAMETER_RANGES = {
    "sigma": (0.1, 2),
    "nu": (3, 50),
    "shape": (1, 500),
    "phi": (10, 500),
    "dispersion": (1, 500),
    "zi": (0.05, 0.8),
}
# These call the formulas of the Gaussian, Poisson and negative binomial families.
NUMERIC_FAMILIES = [
    *("student_t", "lognormal", "gamma", "beta", "binomial", "poisson_rate"),
    "zero_inflated_negative_binomial",
]
NORMAL_SCORES = np.linspace(-7, 7, 1401)[:, None]
NORMAL_WEIGHTS = special.softmax(stats.norm.logpdf(NORMAL_SCORES))


def evaluate(function, *arguments):
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.jit(function)(*arguments))


class Rows:
    """Random rows of a family, a third of them censored on each side, and their SciPy reference."""

    def __init__(self, name, variance=0.0):
        rng, self.family = np.random.default_rng(0), FAMILIES[name]()
        self.parameters = {
            key: stats.loguniform.rvs(*PARAMETER_RANGES[key], size=ROW_COUNT, random_state=rng)
            for key in self.family.dims
        }
        self.data = {"censoring": np.arange(ROW_COUNT) % 3 - 1}
        if self.family.outcome_arrays:
            self.data["denominator"] = rng.integers(1, 60, ROW_COUNT).astype(float)
        self.denominators = self.data.get("denominator", 1)
        self.problem = Problem(name.removesuffix("_rate"), None, denominators=self.denominators)
        self.eta = rng.normal(0, 0.7, ROW_COUNT)
        latent = self.eta + np.sqrt(variance) * rng.normal(size=ROW_COUNT)
        self.values = self.build_distribution(latent).rvs((1, ROW_COUNT), rng)[0]
        self.data["y"] = self.values / self.denominators

    def build_distribution(self, eta, **changes):
        draws = {key: value[None] for key, value in (self.parameters | changes).items()}
        return simulation.build_outcome_distribution(
            self.problem, draws | {"eta": np.atleast_2d(eta)}
        )

    def compute_likelihood(self, eta, **changes):
        distribution, is_discrete = self.build_distribution(eta, **changes), self.family.is_discrete
        density = np.exp((distribution.logpmf if is_discrete else distribution.logpdf)(self.values))
        tails = distribution.cdf(self.values), density, distribution.sf(self.values - is_discrete)
        return np.choose(self.data["censoring"] + 1, tails)

    def lower_likelihood(self):
        family = Censored(uncensored_family=self.family)
        return lower_formula(partial(compute_pointwise_likelihood, family))


@pytest.mark.parametrize("name", NUMERIC_FAMILIES)
def test_density_tails_and_gradients_match_scipy(name):
    rows = Rows(name)

    def compute_total(eta, parameters):
        values = rows.lower_likelihood()(rows.data, eta, None, parameters)
        return values.sum(), values

    gradients, values = evaluate(
        jax.grad(compute_total, (0, 1), has_aux=True), rows.eta, rows.parameters
    )
    assert_allclose(values, np.log(rows.compute_likelihood(rows.eta))[0], atol=1e-5)
    for key, gradient in ({"eta": gradients[0]} | gradients[1]).items():
        center = ({"eta": rows.eta} | rows.parameters)[key]
        step = 1e-5 * abs(center)
        lower, upper = (
            np.log(rows.compute_likelihood(**{"eta": rows.eta} | {key: center + change}))[0]
            for change in (-step, step)
        )
        assert_allclose(gradient, (upper - lower) / (2 * step), rtol=1e-3, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", [*NUMERIC_FAMILIES, "zero_inflated_poisson"])
def test_moments_and_cdf_match_scipy(name):
    rows = Rows(name)
    family, expected = rows.family, rows.build_distribution(rows.eta)
    arguments = rows.eta, rows.parameters | family.get_outcome_arrays(rows.data)
    assert_allclose(family.compute_mean(*arguments) * rows.denominators, expected.mean()[0])
    assert_allclose(family.compute_variance(*arguments) * rows.denominators**2, expected.var()[0])
    distribution, arguments = family.get_distribution(*arguments)
    assert_allclose(distribution.cdf(rows.values, *arguments), expected.cdf(rows.values)[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", NUMERIC_FAMILIES[1:])
def test_marginal_likelihood_matches_dense_integration(name):
    variance = np.linspace(0, 1, ROW_COUNT).round(1)
    rows = Rows(name, variance)
    actual = evaluate(rows.lower_likelihood(), rows.data, rows.eta, variance, rows.parameters)
    likelihood = rows.compute_likelihood(rows.eta + np.sqrt(variance) * NORMAL_SCORES)
    expected = (NORMAL_WEIGHTS * likelihood).sum(axis=0)
    is_exact = (rows.data["censoring"] == 0) | (variance == 0)
    assert_allclose(actual[is_exact], np.log(expected[is_exact]), atol=2e-3)
    tolerance = 0.03 if name == "beta" else 0.01
    assert_allclose(np.exp(actual[~is_exact]), expected[~is_exact], atol=tolerance)


def test_log_gamma_and_its_gradient_match_scipy():
    x = np.append(np.logspace(-100, 30, 131), np.linspace(0.1, 20, 200))
    function = jax.vmap(jax.value_and_grad(lower_formula(compute_log_gamma)))
    expected = special.gammaln(x), special.digamma(x)
    assert_allclose(evaluate(function, x), expected, rtol=1e-14, atol=1e-12)


def test_far_tails_are_accurate_where_scipy_underflows():
    x, is_upper = np.array([1e3, 1e9]), np.ones(2, bool)

    def compute_tails(shape, log_x):
        gamma = partial(lower_formula(compute_gamma_log_tail), shape)
        beta = partial(lower_formula(compute_beta_log_tail), shape, shape / 2)
        return gamma(log_x, is_upper), gamma(-x, ~is_upper), beta(-x, ~is_upper), beta(x, is_upper)

    arguments = np.full(2, 2.0), np.log(x)
    # The tails of Gamma(2) and of Beta(2, 1) are elementary.
    expected = np.log1p(x) - x, -2 * x - np.log(2), -2 * x, np.log(2) - x
    assert_allclose(evaluate(compute_tails, *arguments), expected, rtol=1e-9)
    gradients = evaluate(jax.grad(lambda *a: sum(compute_tails(*a)).sum(), (0, 1)), *arguments)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("name", ORDERED_FAMILIES)
def test_ordered_probabilities_match_their_definition(name, link):
    family = FAMILIES[name](class_count=4, link=LINKS[link]())
    cutpoints = np.array([-1.0, 0.2, 0.9] if name == "cumulative" else [0.2, -1.0, 0.9])
    eta, y = np.append(np.linspace(-3, 3, 16), [-60, 60]), np.append(np.arange(16) % 4, [3, 0])

    def compute_all(eta, parameters):
        log_likelihood = partial(lower_formula(family.compute_log_likelihood), y)
        return (
            lower_formula(family.compute_probabilities)(eta, parameters),
            log_likelihood(eta, parameters),
            jax.grad(lambda eta: log_likelihood(eta, parameters).sum())(eta),
        )

    p, log_likelihood, gradient = evaluate(compute_all, eta, {"cutpoints": cutpoints})
    assert_allclose(p.sum(axis=1), 1)
    p = p[:16]
    actual = {
        "cumulative": p.cumsum(axis=1)[:, :-1],
        "sequential": (p / p[:, ::-1].cumsum(axis=1)[:, ::-1])[:, :-1],
        "adjacent": p[:, :-1] / (p[:, :-1] + p[:, 1:]),
    }[name]
    cdf = special.expit if link == "logit" else special.ndtr
    assert_allclose(actual, cdf(cutpoints - eta[:16, None]))
    assert_allclose(log_likelihood[:16], np.log(p[np.arange(16), y[:16]]), atol=1e-12)
    if link == "logit":
        scores = [family.compute_scores(shares)[code] for shares, code in zip(p, y, strict=False)]
        assert_allclose(gradient[:16], scores, atol=1e-12)
    assert np.isfinite(log_likelihood).all()
    assert gradient[-2] > 0.99
    assert gradient[-1] < -0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "link"), [("cumulative", "probit"), ("sequential", "logit"), ("adjacent", "probit")]
)
def test_ordered_marginal_likelihood_matches_dense_integration(name, link):
    family = FAMILIES[name](class_count=4, link=LINKS[link]())
    eta, variance, y = np.linspace(-2, 2, 16), np.linspace(0, 0.6, 16), np.arange(16) % 4
    cutpoints = np.array([-1.0, 0.2, 0.9])
    formula = lower_formula(family.compute_marginal_log_likelihood)
    actual = evaluate(formula, y, eta, variance, {"cutpoints": cutpoints})
    problem = Problem(name, None, n_classes=4, settings={"link": link})
    draws = {"eta": eta + np.sqrt(variance) * NORMAL_SCORES, "cutpoints": cutpoints[None]}
    likelihood = simulation.compute_class_probabilities(problem, draws)[:, np.arange(16), y]
    assert_allclose(actual, np.log((NORMAL_WEIGHTS * likelihood).sum(axis=0)), atol=5e-3)


@pytest.mark.parametrize("seed", range(5))
def test_discrete_quantile_is_the_least_ratio_that_reaches_the_level(seed):
    rng = np.random.default_rng(seed)
    trials, p, level = rng.integers(1, 40, (30, 3)), rng.random((30, 1)), rng.random()

    def compute_cdf(values, rows):
        counts = np.floor(values[:, None] * trials[rows] + 1e-9)
        return stats.binom.cdf(counts, trials[rows], p[rows]).mean(axis=1)

    actual = solve_discrete_quantile(compute_cdf, level, rng.random(30), rng.random(30), trials)
    for row in range(30):
        ratios = np.unique(np.concatenate([np.arange(n + 1) / n for n in trials[row]]))
        assert actual[row] == ratios[compute_cdf(ratios, np.full(len(ratios), row)) >= level][0]


@pytest.mark.parametrize("seed", range(5))
def test_continuous_quantile_of_a_mixture_reaches_the_level(seed):
    """The components range from nearly equal to well separated."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(300, 50)) * np.geomspace(1e-3, 1e3, 300)[:, None]
    level = rng.uniform(0.01, 0.99)

    def compute_cdf(values, rows):
        return stats.t.cdf(values[:, None] - means[rows], 4).mean(axis=1)

    initial = np.median(means, axis=1) + stats.t.ppf(level, 4)
    actual = solve_continuous_quantile(compute_cdf, level, initial, np.ones(300))
    scores = special.ndtri(compute_cdf(actual, np.arange(300)))
    assert_allclose(scores, special.ndtri(level), atol=5e-5)


@pytest.mark.parametrize("values", [-np.inf, -0.5, 0, 7.5, 40, 300, np.arange(-1, 29)[:, None]])
def test_negative_binomial_cdf_matches_scipy(values):
    rng = np.random.default_rng(0)
    n, mean = 10 ** rng.uniform(-4, 8, (30, 50)), 10 ** rng.uniform(-6, 6, (30, 50))
    actual = NegativeBinomialDistribution().cdf(values, n, n / (n + mean))
    assert_allclose(actual, stats.nbinom.cdf(values, n, n / (n + mean)), rtol=1e-9, atol=1e-200)
