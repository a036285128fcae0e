"""The documented models in NumPy and SciPy, sharing no code with skbayes.

The first axis of every array of draws indexes the simulations.
"""

import numpy as np
from scipy import sparse, special, stats

from benchmarks import priors

CORRELATIONS = {
    "rbf": lambda r: np.exp(-(r**2) / 2),
    "matern12": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
}


def sample_prior(problem, size, rng):
    """Return the variables of `idata_.posterior`, in the data's units, and the predictor `eta`."""
    parameters, family, class_shape = problem.parameters, problem.family, problem.class_shape
    location, y_scale = priors.compute_target_scaling(problem)
    if problem.is_gp:
        draws, average = _sample_gp_terms(problem, size, rng), 0.0
    else:
        draws = _sample_linear_terms(problem, size, y_scale, rng)
        average = compute_average_predictor(problem, draws)
    if problem.is_ordered:
        cutpoints = priors.build_cutpoint_prior(problem).rvs((size, problem.n_classes - 1), rng)
        cutpoints = np.sort(cutpoints) if family == "cumulative" else cutpoints
        draws["cutpoints"] = cutpoints + average[:, None]
    elif parameters["fit_intercept"]:
        scale = y_scale * priors.compute_intercept_scale(problem)
        draws["intercept"] = rng.normal(location, scale, (size, *class_shape)) - average
        draws["eta"] += draws["intercept"][:, None]
    if family in ("gaussian", "student_t", "lognormal"):
        draws["sigma"] = np.abs(rng.normal(0, y_scale * parameters["sigma_scale"], size))
    if family == "student_t":
        gamma = stats.gamma(2, scale=10)
        draws["nu"] = gamma.ppf(rng.uniform(gamma.cdf(1), 1, size))
    if family in ("gamma", "beta"):
        draws["shape" if family == "gamma" else "phi"] = priors.sample_precision(size, rng)
    if family.startswith("zero_inflated"):
        draws["zi"] = rng.random(size)
    if family.endswith("negative_binomial"):
        draws["dispersion"] = stats.invgamma.rvs(0.4, scale=0.3, size=size, random_state=rng)
    if problem.is_gp:
        draws = subtract_class_mean(problem, draws | {"f": draws["eta"]})
    return draws


def subtract_class_mean(problem, draws):
    """A softmax GP reports `f` and `intercept` relative to their mean over the classes."""
    names = {"f", "intercept"} & set(draws) if problem.class_shape else ()
    return draws | {name: draws[name] - draws[name].mean(axis=-1, keepdims=True) for name in names}


def iterate_level_effects(problem, draws):
    """Yield each ordinal column's codes and its effects, (simulations, levels, [classes])."""
    start = 0
    for index, codes in enumerate(problem.ordinal):
        simplex = draws["simplex"][:, start : start + codes.max()]
        cumulative = np.pad(simplex.cumsum(axis=1), [(0, 0), (1, 0)])
        yield codes, np.einsum("sl,s...->sl...", cumulative, draws["effect"][:, index])
        start += codes.max()


def compute_average_predictor(problem, draws):
    """Return the linear and monotonic terms' sum at the average row; 0 without centering."""
    total = 0.0
    if "coef" in draws:
        total += np.einsum("c,sc...->s...", priors.compute_column_centers(problem), draws["coef"])
    for codes, effects in iterate_level_effects(problem, draws):
        total += np.einsum("l,sl...->s...", priors.compute_level_weights(problem, codes), effects)
    return total


def compute_linear_predictor(problem, draws):
    """Return eta, (simulations, rows, [classes]), from a linear model's parameters."""
    X = problem.linear.toarray() if sparse.issparse(problem.linear) else problem.linear
    eta = np.einsum("rc,sc...->sr...", X, draws["coef"])
    if "intercept" in draws:
        eta += draws["intercept"][:, None]
    for codes, effects in iterate_level_effects(problem, draws):
        eta += effects[:, codes]
    start = 0
    for codes in problem.groups:
        eta += draws["group_effect"][:, start + codes]
        start += codes.max() + 1
    return eta


def _sample_slopes(problem, shape, sd, slab_variance, rng):
    match priors.get_slope_family(problem, shape[1]):
        case "student_t":
            slopes = rng.standard_t(4, shape) / 2**0.5
        case "laplace":
            slopes = rng.laplace(size=shape) / 2**0.5
        case _:
            slopes = rng.normal(size=shape)
    if problem.parameters["prior"] == "horseshoe":
        unregularized_sd = sd * np.abs(rng.standard_cauchy(shape)).T
        sd = np.sqrt(slab_variance * unregularized_sd**2 / (slab_variance + unregularized_sd**2))
    return (slopes.T * sd).T


def _sample_linear_terms(problem, size, y_scale, rng):
    parameters, class_shape, draws = problem.parameters, problem.class_shape, {}
    column_count, scale_names = problem.linear.shape[1], priors.get_scale_names(problem)
    for name in sorted(set(scale_names.values())):
        floor, distribution = priors.build_learned_scale_prior(problem, name)
        draws[name] = floor + np.abs(distribution.rvs(size, rng))
    parts, slab_variance = [], 16 / rng.chisquare(4, size)
    for kind, count in ("coef", column_count), ("effect", len(problem.ordinal)):
        sd = draws.get(scale_names.get(kind), priors.compute_fixed_slope_scale(problem) or 0.0)
        parts.append(_sample_slopes(problem, (size, count, *class_shape), sd, slab_variance, rng))
    slopes = y_scale * np.concatenate(parts, axis=1)
    if signs := parameters["monotonic_cst"]:
        slopes = np.where(signs, np.abs(slopes) * signs, slopes)

    coef, effect = np.split(slopes, [column_count], axis=1)
    draws["coef"] = np.einsum("sc...,c->sc...", coef, 1 / priors.compute_column_scales(problem))
    if problem.ordinal:
        concentrations = [[parameters["concentration"]] * codes.max() for codes in problem.ordinal]
        simplexes = [rng.dirichlet(concentration, size) for concentration in concentrations]
        draws |= {"effect": effect, "simplex": np.hstack(simplexes)}
    if problem.groups:
        draws["group_sd"] = y_scale * np.abs(
            priors.build_group_sd_prior(problem).rvs((size, len(problem.groups)), rng)
        )
        group_effects = [
            (rng.normal(size=(size, codes.max() + 1, *class_shape)).T * group_sd).T
            for codes, group_sd in zip(problem.groups, draws["group_sd"].T, strict=True)
        ]
        draws["group_effect"] = np.concatenate(group_effects, axis=1)
    return draws | {"eta": compute_linear_predictor(problem, draws)}


def _sample_gp_terms(problem, size, rng):
    parameters, X = problem.parameters, problem.linear
    scale_count = X.shape[1] if parameters["ard"] else 1
    length_scale = rng.gamma(2, parameters["length_scale_prior"], (size, scale_count))
    if parameters["standardize"]:
        length_scale = length_scale * priors.compute_column_scales(problem)
    amplitude = rng.gamma(2, parameters["prior_scale"], size)
    inverse_squares = np.broadcast_to(length_scale**-2, (size, X.shape[1]))
    distance = np.sqrt(np.einsum("ijc,sc->sij", (X[:, None] - X) ** 2, inverse_squares))
    correlation = CORRELATIONS[parameters["kernel"]](distance)
    cholesky = np.linalg.cholesky(correlation + 1e-6 * np.eye(len(X)))
    noise = rng.normal(size=(size, len(X), *problem.class_shape))
    f = np.einsum("s,sij,sj...->si...", amplitude, cholesky, noise)
    return {"length_scale": length_scale, "amplitude": amplitude, "eta": f}


def compute_class_probabilities(problem, draws):
    eta = draws["eta"]
    if problem.family == "softmax":
        return special.softmax(eta, axis=-1)
    cutpoints = draws["cutpoints"][:, None] if problem.is_ordered else 0
    cdf = special.ndtr if problem.parameters["link"] == "probit" else special.expit
    below, above = cdf(cutpoints - eta[..., None]), cdf(eta[..., None] - cutpoints)
    if problem.family not in ("sequential", "adjacent"):
        return np.diff(below, prepend=0, append=1)
    # Class k passes the k cutpoints below it. It stops at the next one, or at all the others.
    stop = slice(1) if problem.family == "sequential" else slice(None)
    products = [
        above[..., :k].prod(axis=-1) * below[..., k:][..., stop].prod(axis=-1)
        for k in range(problem.n_classes)
    ]
    return np.stack(products, axis=-1) / sum(products)[..., None]


class ZeroInflatedDistribution:
    """The methods of a frozen SciPy distribution, for `counts` with extra zeros."""

    def __init__(self, zi, counts):
        self.zi, self.counts = zi, counts

    def logpmf(self, y):
        return np.logaddexp(
            np.where(y == 0, np.log(self.zi), -np.inf), np.log1p(-self.zi) + self.counts.logpmf(y)
        )

    def cdf(self, y):
        return self.zi * (y >= 0) + (1 - self.zi) * self.counts.cdf(y)

    def sf(self, y):
        return self.zi * (y < 0) + (1 - self.zi) * self.counts.sf(y)

    def mean(self):
        return (1 - self.zi) * self.counts.mean()

    def var(self):
        return (1 - self.zi) * (self.counts.var() + self.counts.mean() ** 2) - self.mean() ** 2

    def rvs(self, size, rng):
        return self.counts.rvs(size, rng) * (rng.random(size) >= self.zi)


def build_outcome_distribution(problem, draws):
    """Return the SciPy distribution of a regressor's y, times any denominators, uncensored."""
    eta, family = draws["eta"], problem.family
    # Each has a value per simulation, or per simulation and row.
    parameters = {name: values.reshape(len(values), -1) for name, values in draws.items()}
    if family == "gaussian":
        return stats.norm(eta, parameters["sigma"])
    if family == "student_t":
        return stats.t(parameters["nu"], eta, parameters["sigma"])
    if family == "binomial":
        return stats.binom(problem.denominators, special.expit(eta))
    if family == "beta":
        phi = parameters["phi"]
        return stats.beta(phi * special.expit(eta), phi * special.expit(-eta))
    mean = np.exp(eta.clip(max=30)) * get_denominators(problem)
    if family == "lognormal":
        return stats.lognorm(parameters["sigma"], scale=mean)
    if family == "gamma":
        return stats.gamma(parameters["shape"], scale=mean / parameters["shape"])
    if family.endswith("poisson"):
        counts = stats.poisson(mean)
    else:
        dispersion = parameters["dispersion"].clip(max=1e8)
        counts = stats.nbinom(dispersion, dispersion / (dispersion + mean))
    return ZeroInflatedDistribution(parameters["zi"], counts) if "zi" in draws else counts


def get_denominators(problem):
    return 1 if problem.denominators is None else problem.denominators


def compute_log_likelihood(problem, draws, y):
    """Return an array of shape (simulations, rows)."""
    if problem.is_classification:
        probabilities = compute_class_probabilities(problem, draws)[:, np.arange(len(y)), y]
        return np.log(probabilities.clip(1e-300))
    distribution, censoring = build_outcome_distribution(problem, draws), problem.get_censoring(y)
    y = np.round(y * get_denominators(problem)) if problem.is_discrete else y
    values = distribution.logpmf(y) if problem.is_discrete else distribution.logpdf(y)
    if not censoring.any():
        return values
    tails = np.where(censoring > 0, distribution.sf(y - problem.is_discrete), distribution.cdf(y))
    return np.where(censoring, np.log(tails.clip(1e-300)), values)


def simulate_target(problem, rng):
    """Return one prior draw and a y simulated from it. A classifier's y contains every class."""
    # Rejection based on y alone leaves each posterior unchanged, so calibration still holds.
    while True:
        draws = sample_prior(problem, 1, rng)
        if problem.is_classification:
            y = rng.multinomial(1, compute_class_probabilities(problem, draws)[0]).argmax(axis=1)
            is_accepted = len(set(y)) == problem.n_classes
        else:
            y = build_outcome_distribution(problem, draws).rvs(draws["eta"].shape, rng)[0]
            y = y if problem.denominators is None else y / problem.denominators
            y = y.clip(*problem.limits) if problem.limits else y
            # At a tiny precision, outcomes round to the bounds of their support.
            upper = {"gamma": np.inf, "beta": 1 - 1e-10}.get(problem.family)
            is_accepted = upper is None or ((y > 1e-300) & (y < upper)).all()
        if is_accepted:
            return draws, y


def flatten_chains(posterior):
    """Return a posterior group as arrays whose first axis merges chain and draw."""
    return {
        name: variable.values.reshape(-1, *variable.shape[2:])
        for name, variable in posterior.data_vars.items()
    }
