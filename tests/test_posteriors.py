"""Every kind of model against reference implementations that share no code with skbayes."""

import re
from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats
from threadpoolctl import threadpool_limits

from benchmarks import agreement, by_hand, calibration, simulation
from benchmarks.cases import build_cases, build_family_cases
from skbayes import MonotonicOrdinalRegressor
from skbayes._mcmc import sampler

CASES = build_cases()
EXACT_CASES = [name for name in CASES if "inducing" not in name]
SLOW_CASES = [
    name
    for name in EXACT_CASES
    if re.search("GP|wide|default|sparse|signs|learned|cumulative|horseshoe|more columns", name)
]
LINEAR_CASES = [name for name in EXACT_CASES if "GP" not in name]
# `python -m benchmarks.calibration` covers the other families.
FAMILY_CASES = ["gamma, censored", "zero_inflated_negative_binomial", "adjacent, probit"]
CASES |= build_family_cases()


def compute_importance_weights(problem, size, rng):
    """Return draws from the prior, and their normalized weights under the likelihood."""
    prior = simulation.sample_prior(problem, size, rng)
    log_likelihood = simulation.compute_log_likelihood(problem, prior, problem.y)
    return prior, special.softmax(log_likelihood.sum(axis=1))


@threadpool_limits.wrap(1)  # BLAS threads would spin while the other worker holds a core
def simulate_reference(name, rng):
    """Return the case with a y whose importance ESS exceeds 150, prior draws, and their weights."""
    while True:
        problem = replace(CASES[name], y=simulation.simulate_target(CASES[name], rng)[1])
        # A small sample rejects most targets cheaply, but can miss the largest weights.
        weights = compute_importance_weights(problem, 15_000, rng)[1]
        if 1 / (weights @ weights) > 30:
            prior, weights = compute_importance_weights(problem, 150_000, rng)
            if 1 / (weights @ weights) > 150:
                if "default" in name:  # the upper tail of a heavy-tailed scale needs more draws
                    return problem, *compute_importance_weights(problem, 600_000, rng)
                return problem, prior, weights


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_CASES)) for name in EXACT_CASES]
    + [pytest.param(name, marks=pytest.mark.slow) for name in FAMILY_CASES],
)
def test_posterior_matches_importance_sampling_from_prior(name):
    problem, prior, weights = simulate_reference(name, np.random.default_rng(3))
    importance_ess = 1 / (weights @ weights)
    model = problem.fit_estimator(draws=2000, random_state=0)

    posterior = simulation.flatten_chains(model.idata_.posterior)
    assert set(agreement.list_expected_variables(problem)) <= set(posterior)
    for variable, values in posterior.items():
        draws, prior_draws = values.reshape(4, 2000, -1), prior[variable].reshape(len(weights), -1)
        for index in range(min(draws.shape[2], 4)):
            for level in 0.05, 0.5, 0.95:
                quantile = np.quantile(draws[..., index], level)
                ess = az.ess(1.0 * (draws[..., index] <= quantile), method="mean")
                is_below = prior_draws[:, index] <= quantile
                reference_level = weights @ is_below
                # The second term is the variance of a self-normalized importance sampling mean.
                error = np.sqrt(level * (1 - level) / ess + weights**2 @ (is_below - level) ** 2)
                assert abs(reference_level - level) < 4.5 * error, variable

    if problem.is_classification:
        probabilities = simulation.compute_class_probabilities(problem, prior)
        error = 0.3 * np.sqrt(1 / importance_ess + 1 / 512)  # 0.3 bounds each probability's sd
        expected = np.tensordot(weights, probabilities, 1)
        np.testing.assert_allclose(model.predict_proba(problem.X), expected, atol=4 * error)
    else:
        check_regressor_predictions(model, problem)


def check_regressor_predictions(model, problem):
    """Recompute each prediction with SciPy from the posterior draws."""
    draws, mean = simulation.flatten_chains(model.idata_.posterior), model.predict_draws(problem.X)
    is_count = problem.is_discrete
    draws["eta"] = simulation.compute_linear_predictor(problem, draws)
    outcome = simulation.build_outcome_distribution(problem, draws)
    np.testing.assert_allclose(mean, outcome.mean(), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(model.predict(problem.X), mean.mean(axis=0))
    cdf = np.array([outcome.cdf(edge).mean(axis=0) for edge in model.bin_edges_]).T
    np.testing.assert_allclose(model.predict_proba(problem.X), np.diff(cdf), atol=1e-9)

    for bound, level in zip(model.predict_interval(problem.X, 0.8).T, (0.1, 0.9), strict=True):
        assert (outcome.cdf(bound).mean(axis=0) > level - 1e-4).all()
        assert (outcome.cdf(bound - is_count).mean(axis=0) < level + 1e-4).all()
    # The reported standard deviation clips nu at 3, since the variance is infinite below 2.
    clipped = draws | {"nu": draws["nu"].clip(3)} if "nu" in draws else draws
    noise_variance = simulation.build_outcome_distribution(problem, clipped).var().mean(axis=0)
    standard_deviation = model.predict(problem.X, return_std=True)[1]
    np.testing.assert_allclose(standard_deviation**2, noise_variance + mean.var(axis=0))
    edge = model.bin_edges_[len(model.bin_edges_) // 2]
    fraction = (model.sample_y(problem.X) <= edge).mean(axis=0)
    np.testing.assert_allclose(fraction, outcome.cdf(edge).mean(axis=0), atol=4 * 0.5 / 8000**0.5)


@pytest.mark.parametrize(
    "name", LINEAR_CASES[:7] + [name for name in LINEAR_CASES if "standardized" in name]
)
@pytest.mark.slow
def test_log_likelihood_matches_scipy(name):
    y = simulation.simulate_target(CASES[name], np.random.default_rng(3))[1]
    problem = replace(CASES[name], y=y)
    model = problem.build_estimator(random_state=0).fit(problem.X, y)
    draws = simulation.flatten_chains(model.idata_.posterior)
    draws["eta"] = simulation.compute_linear_predictor(problem, draws)
    expected = simulation.compute_log_likelihood(problem, draws, problem.y)
    stored = model.idata_.log_likelihood["y"].values.reshape(expected.shape)
    np.testing.assert_allclose(stored, expected, atol=1e-5)


def test_tall_gaussian_regression_matches_closed_form():
    rng = np.random.default_rng(0)
    X = rng.normal([5, -3], [2, 0.1], (3000, 2))
    y = X @ [1.0, 4.0] + rng.normal(size=3000)
    model = MonotonicOrdinalRegressor(prior_scale=1e3, intercept_scale=1e3, random_state=0)
    table = model.fit(X, y).summary().iloc[:3]
    design = np.column_stack([np.ones(3000), X])
    mean, residual_sum_of_squares = np.linalg.lstsq(design, y)[:2]
    sd = np.sqrt(residual_sum_of_squares / 2994 * np.diag(np.linalg.inv(design.T @ design)))
    assert (abs(table["mean"] - mean) < 4 * table["mcse_mean"]).all()
    assert (abs(table["sd"] / sd - 1) < 4 / np.sqrt(table["ess_tail"])).all()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("gaussian, standardized, monotonic, groups", marks=pytest.mark.slow),
        pytest.param("GP rbf, standardized", marks=pytest.mark.slow),
        pytest.param("cumulative, standardized, monotonic, groups", marks=pytest.mark.exhaustive),
        pytest.param("softmax, learned scale, monotonic, groups", marks=pytest.mark.exhaustive),
        pytest.param("GP matern32, softmax", marks=pytest.mark.exhaustive),
    ],
)
def test_posterior_matches_plain_pymc(name):
    # With two Gaussian groups the reference diverges at its default, and misses the tails.
    options = {"tune": 1000, "target_accept": 0.995} if "gaussian" in name else {"tune": 400}
    gaps = agreement.compare_with_pymc(CASES[name], "numpyro", draws=2000, chains=2, **options)
    assert all(gap < 4 for gap in gaps.values()), gaps


def make_posterior(seed, names, shift=0.0):
    draws = np.random.default_rng(seed).normal(shift, size=(len(names), 2, 500, 2))
    dims = ("chain", "draw", "entry")
    return xr.Dataset({name: (dims, values) for name, values in zip(names, draws, strict=True)})


@pytest.mark.parametrize("name", ["intercept", "cutpoints", "group_effect", "f"])
def test_gap_detects_shifted_or_missing_variable(name):
    posterior, incomplete = make_posterior(0, ["coef", name]), make_posterior(1, ["coef"])
    assert agreement.compute_max_gap(posterior, make_posterior(1, ["coef", name])) < 4
    assert agreement.compute_max_gap(posterior, incomplete.merge(make_posterior(2, [name], 1))) > 8
    for arguments in (
        (posterior, incomplete),
        (incomplete, posterior),
        (incomplete, incomplete, [name]),
    ):
        with pytest.raises(ValueError, match=rf"lacks \['{name}'\]"):
            agreement.compute_max_gap(*arguments)
    with pytest.raises(ValueError, match="shapes"):
        agreement.compute_max_gap(posterior, posterior.isel(entry=[0]))


@pytest.mark.exhaustive
def test_gp_matches_pymc_latent_and_conditional():
    problem = replace(CASES["GP rbf"], y=1 * (CASES["GP rbf"].linear[:, 0] > 0))
    X_new = np.array([[0.0, 0.0], [1.0, -1.0], [-2.0, 0.5], [9.0, 9.0]])
    model = problem.build_estimator(draws=2000, random_state=0).fit(problem.X, problem.y)
    pymc_model = by_hand.build_model(problem)
    trace = by_hand.sample_posterior(
        pymc_model, "numpyro", 0, chains=2, tune=400, target_accept=0.9
    )
    reference = by_hand.convert_posterior(problem, trace.posterior)
    names = agreement.list_expected_variables(problem)
    assert agreement.compute_max_gap(model.idata_.posterior, reference, names) < 4

    expected = by_hand.sample_conditional_probabilities(problem, pymc_model, trace, X_new)
    draws = model.predict_draws(X_new)[..., 1].reshape(4, -1, len(X_new))
    for row, probability in enumerate(model.predict_proba(X_new)[:, 1]):
        assert agreement.compute_z_score(draws[..., row] ** 2, expected[..., row] ** 2) < 4
        error = expected[..., row].std() * np.sqrt(1 / az.ess(expected[..., row]) + 1 / 512)
        assert abs(probability - expected[..., row].mean()) < 4 * error


@pytest.mark.parametrize(
    "name",
    [
        "poisson, student_t prior, crossed groups",
        "logistic, standardized, monotonic",
        pytest.param("cumulative, standardized, monotonic, groups", marks=pytest.mark.slow),
    ],
)
def test_calibration_ranks_are_uniform(name):
    ranks = calibration.simulate_ranks(CASES[name], 40)
    assert calibration.compute_uniformity_pvalue(ranks) > 0.01


@pytest.mark.slow
def test_calibration_detects_dropped_jacobian(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_RETRY_COUNT", 0)
    with calibration.drop_jacobians():
        ranks = calibration.simulate_ranks(CASES["poisson, student_t prior, crossed groups"], 12)
    assert calibration.compute_uniformity_pvalue(ranks) < 0.01


@pytest.mark.parametrize(
    "name",
    [
        "gaussian, monotonic",
        "student_t, laplace prior, signs",
        "logistic, horseshoe",
        "softmax, learned scale, monotonic, groups",
        "cumulative, uneven steps",
        "GP rbf",
    ],
)
@pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
@pytest.mark.exhaustive
def test_intervals_have_nominal_coverage(name):
    problem, rng, fit_count = CASES[name], np.random.default_rng(0), 60
    covered_counts = {0.5: 0, 0.9: 0}
    for seed in range(fit_count):
        truth, y = simulation.simulate_target(problem, rng)
        model = problem.build_estimator(chains=1, draws=150, random_state=seed).fit(problem.X, y)
        row = seed % len(y)
        for prob in covered_counts:
            if problem.is_classification:
                actual = simulation.compute_class_probabilities(problem, truth)[0, row, 1]
                lower, upper = model.predict_proba_interval(problem.X[[row]], prob)[0, 1]
            else:
                outcome = simulation.build_outcome_distribution(problem, truth)
                actual = outcome.rvs((1, len(y)), rng)[0, row]
                lower, upper = model.predict_interval(problem.X[[row]], prob)[0]
            covered_counts[prob] += int(lower <= actual <= upper)
    for prob, covered_count in covered_counts.items():
        assert stats.binomtest(covered_count, fit_count, prob).pvalue > 0.002
