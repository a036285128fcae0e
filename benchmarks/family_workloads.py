"""The timed data sets and models for the other families, and for censoring."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.preprocessing import scale

from benchmarks import simulation
from benchmarks.problem import Problem

PRIORS = {"prior_scale": 1.0, "intercept_scale": 2.5, "standardize": False}
TRUTH = {"sigma": 0.7, "shape": 3.0, "phi": 10.0, "dispersion": 3.0, "zi": 0.3}


def generate_outcome(family, has_denominators=False, censored_share=0.0, **settings):
    """500 rows of five columns. The largest `censored_share` of the outcomes are censored."""
    rng = np.random.default_rng(500)
    X = scale(rng.normal(size=(500, 5)) + 0.65 * rng.normal(size=(500, 1)))
    problem = Problem(family, X, n_classes=4, settings=PRIORS | settings)
    draws = {"eta": (1 + X @ [0.5, -0.3, 0.2, 0, 0])[None], "cutpoints": np.arange(3.0)[None]}
    if problem.is_ordered:
        probabilities = simulation.compute_class_probabilities(problem, draws)[0]
        return replace(problem, y=rng.multinomial(1, probabilities).argmax(axis=1))

    if has_denominators:
        problem = replace(problem, denominators=rng.integers(1, 40, 500))
    is_inflated = family.startswith("zero_inflated")
    draws |= {k: np.array([v]) for k, v in TRUTH.items() if k != "zi" or is_inflated}
    y = simulation.build_outcome_distribution(problem, draws).rvs((1, 500), rng)[0]
    y = y / simulation.get_denominators(problem)
    if not censored_share:
        return replace(problem, y=y)
    limit = np.quantile(y, 1 - censored_share)
    return replace(problem, y=np.minimum(y, limit), limits=(-np.inf, limit))


FAMILY_WORKLOADS = {
    f"generated {name}, 500 x 5": partial(generate_outcome, family, **options)
    for name, family, options in [
        ("lognormal", "lognormal", {}),
        ("gamma", "gamma", {}),
        ("beta", "beta", {}),
        ("binomial", "binomial", {"has_denominators": True}),
        ("Poisson rates", "poisson", {"has_denominators": True}),
        ("zero-inflated Poisson", "zero_inflated_poisson", {}),
        ("zero-inflated negative binomial", "zero_inflated_negative_binomial", {}),
        ("censored lognormal", "lognormal", {"censored_share": 0.3}),
        ("censored gamma", "gamma", {"censored_share": 0.3}),
        ("cumulative probit", "cumulative", {"link": "probit"}),
        ("sequential", "sequential", {}),
        ("adjacent-category", "adjacent", {}),
    ]
}
