"""Small problems that together cover every likelihood, prior, term and GP path."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import sparse

from benchmarks.problem import ORDERED_FAMILIES, Problem


def build_cases(n_rows=12):
    """Return the problems by name. Only those named "standardized" use `standardize=True`."""
    rng = np.random.default_rng(0)

    def sample_columns(count):
        return rng.normal(size=(n_rows, count))

    def sample_raw_columns():
        """Far from mean 0 and variance 1, so that an error in centering or scaling is visible."""
        return sample_columns(2) * [20, 0.05] + [100, -0.3]

    def sample_codes(*counts):
        return [rng.permutation(np.arange(n_rows) % count) for count in counts]

    def build_problem(family, linear, ordinal=(), groups=(), n_classes=2, **settings):
        settings = {"standardize": False, "intercept_scale": 1.0, "prior_scale": 0.7} | settings
        if "kernel" not in settings:
            settings = {"prior": "normal"} | settings
        return Problem(
            family, linear, None, sample_codes(*ordinal), sample_codes(*groups), n_classes, settings
        )

    def build_gp_problem(family, linear, kernel, ard, n_classes=2, **settings):
        settings |= {"kernel": kernel, "ard": ard, "length_scale_prior": 1.0}
        return build_problem(family, linear, n_classes=n_classes, **settings)

    wide_columns = sample_columns(40) * (rng.random((n_rows, 40)) < 0.3) / 2
    grid = np.linspace(-1, 1, 80)[:, None]
    return {
        "gaussian, monotonic": build_problem("gaussian", sample_columns(1), [4], concentration=2.0),
        "student_t, laplace prior, signs": build_problem(
            "student_t", sample_columns(2), [3], prior="laplace", monotonic_cst=[0, -1, 1]
        ),
        "poisson, student_t prior, crossed groups": build_problem(
            "poisson", sample_columns(1) / 2, groups=[3, 2], prior="student_t", group_scale=0.5
        ),
        "negative_binomial, learned scale": build_problem(
            "negative_binomial", sample_columns(2), prior_scale="auto"
        ),
        "logistic, horseshoe": build_problem("bernoulli", sample_columns(3), prior="horseshoe"),
        "softmax, learned scale, monotonic, groups": build_problem(
            "softmax", sample_columns(1), [3], [2], n_classes=3, prior_scale="auto"
        ),
        "cumulative, uneven steps": build_problem(
            "cumulative", sample_columns(1), [4], n_classes=3, concentration=0.5
        ),
        "logistic, more columns than rows": build_problem("bernoulli", wide_columns),
        "logistic, sparse": build_problem("bernoulli", sparse.csr_array(wide_columns)),
        "logistic, wide horseshoe": build_problem(
            "bernoulli", wide_columns, prior="horseshoe", prior_scale=0.1
        ),
        "softmax, wide horseshoe, monotonic": build_problem(
            "softmax", wide_columns[:, :18], [3], n_classes=3, prior="horseshoe", prior_scale=0.05
        ),
        "gaussian, wide laplace, monotonic": build_problem(
            "gaussian", wide_columns[:, :14] + 0.2, [3], prior="laplace", prior_scale=0.3
        ),
        "GP rbf": build_gp_problem("bernoulli", sample_columns(2), "rbf", True),
        "GP matern32, softmax": build_gp_problem(
            "softmax", sample_columns(2), "matern32", False, n_classes=3
        ),
        "GP matern12": build_gp_problem(
            "bernoulli", sample_columns(1), "matern12", False, fit_intercept=False
        ),
        "GP matern52, five length scales": build_gp_problem(
            "bernoulli", sample_columns(5), "matern52", True
        ),
        "GP inducing points": build_gp_problem(
            "bernoulli", grid, "rbf", False, approximation="inducing"
        ),
        "gaussian, no intercept": build_problem(
            "gaussian", sample_columns(2) / 3, fit_intercept=False
        ),
        "logistic, standardized, monotonic": build_problem(
            "bernoulli", sample_raw_columns(), [4], standardize=True
        ),
        "cumulative, standardized, monotonic, groups": build_problem(
            "cumulative", sample_raw_columns(), [3], [3], n_classes=3, standardize=True
        ),
        # This y only sets the units of the simulated y, which replaces it.
        "gaussian, standardized, monotonic, groups": replace(
            build_problem("gaussian", sample_raw_columns(), [3], [2], standardize=True),
            y=rng.normal(500, 30, n_rows),
        ),
        "GP rbf, standardized": build_gp_problem(
            "bernoulli", sample_raw_columns(), "rbf", False, standardize=True
        ),
        # As above, this y only sets the priors from which the first y is simulated.
        "cumulative, standardized, default priors": replace(
            build_problem("cumulative", sample_raw_columns(), [3], n_classes=3),
            y=np.arange(n_rows) % 3,
            settings={},
        ),
    }


def build_family_cases(n_rows=12):
    """Return a problem for each other family and link, and for each family under censoring."""
    rng = np.random.default_rng(0)
    X, settings = rng.normal(size=(n_rows, 2)), {"standardize": False, "prior": "normal"}
    settings |= {"intercept_scale": 1.0, "prior_scale": 0.7}
    # Multiples of 4, so that the limits are whole counts.
    trials, exposures = 4 * rng.integers(1, 5, n_rows), 4 * rng.integers(1, 9, n_rows) / 10
    numeric_cases = {
        "gaussian": (None, (-1.0, 0.7)),
        "student_t": (None, (-1.0, 0.7)),
        "lognormal": (None, (0.4, 2.0)),
        "gamma": (None, (0.2, 1.5)),
        "beta": (None, (0.2, 0.7)),
        "binomial": (trials, (0.25, 0.75)),
        "poisson": (exposures, (-np.inf, 2.5)),
        "negative_binomial": (None, (-np.inf, 3)),
        "zero_inflated_poisson": (None, (-np.inf, 3)),
        "zero_inflated_negative_binomial": (None, (-np.inf, 3)),
    }
    cases = {}
    for family, (denominators, limits) in numeric_cases.items():
        name = "poisson rates" if family == "poisson" else family
        problem = Problem(family, X, settings=settings, denominators=denominators)
        if family not in ("gaussian", "student_t", "negative_binomial"):
            cases[name] = problem
        cases[f"{name}, censored"] = replace(problem, limits=limits)
    for family, link in product(ORDERED_FAMILIES, ["logit", "probit"]):
        if (family, link) != ("cumulative", "logit"):
            linked = settings | {"link": link}
            cases[f"{family}, {link}"] = Problem(family, X, n_classes=4, settings=linked)
    return cases
