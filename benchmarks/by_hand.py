"""The same models written directly in PyMC, as an experienced user would write them.

They are sampled in standardized units. `convert_posterior` maps the draws to skbayes's variables
afterward, so that no timed fit pays for the comparison.
"""

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.transforms import ordered
from scipy import sparse

from benchmarks import priors, simulation

COVARIANCES = {
    "rbf": pm.gp.cov.ExpQuad,
    "matern12": pm.gp.cov.Matern12,
    "matern32": pm.gp.cov.Matern32,
    "matern52": pm.gp.cov.Matern52,
}
COUNT_DISTRIBUTIONS = {
    "poisson": pm.Poisson,
    "negative_binomial": pm.NegativeBinomial,
    "zero_inflated_poisson": pm.ZeroInflatedPoisson,
    "zero_inflated_negative_binomial": pm.ZeroInflatedNegativeBinomial,
}


def build_model(problem):
    parameters, family, y = problem.parameters, problem.family, problem.y
    if not problem.is_classification and parameters["standardize"]:
        location, y_scale = priors.compute_target_scaling(problem)
        y = (y - location) / y_scale
    with pm.Model() as model:
        eta = _build_gp_terms(problem, model) if problem.is_gp else _build_linear_terms(problem)
        if problem.is_ordered:
            _declare_ordered_outcome(problem, eta)
            return model
        if parameters["fit_intercept"]:
            scale = priors.compute_intercept_scale(problem)
            eta += pm.Normal("intercept", 0, scale, shape=problem.class_shape)
        if family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        elif family == "softmax":
            pm.Categorical("y", logit_p=eta, observed=y)
        else:
            _declare_numeric_outcome(problem, eta, y)
    return model


def _declare_ordered_outcome(problem, eta):
    scale, count = priors.compute_intercept_scale(problem), problem.n_classes - 1
    is_probit = problem.parameters["link"] == "probit"
    if problem.family == "cumulative":
        initial = np.linspace(-1, 1, count)
        cutpoints = pm.Normal(
            "cutpoints", 0, scale, shape=count, transform=ordered, initval=initial
        )
        distribution = pm.OrderedProbit if is_probit else pm.OrderedLogistic
        distribution("y", eta=eta, cutpoints=cutpoints, observed=problem.y, compute_p=False)
        return
    margins = eta[:, None] - pm.Normal("cutpoints", 0, scale, shape=count)
    passes = pm.math.invprobit(margins) if is_probit else pm.math.sigmoid(margins)
    index, classes = np.arange(count)[:, None], np.arange(problem.n_classes)
    stops = index == classes if problem.family == "sequential" else index >= classes
    scores = pt.log(passes) @ (index < classes) + pt.log1p(-passes) @ stops
    pm.Categorical("y", logit_p=scores, observed=problem.y)


def _declare_numeric_outcome(problem, eta, y):
    distribution, arguments = _build_numeric_distribution(problem, eta)
    denominators = simulation.get_denominators(problem)
    y = np.round(y * denominators).astype(int) if problem.is_discrete else y
    if not problem.limits:
        distribution("y", **arguments, observed=y)
        return
    location, y_scale = priors.compute_target_scaling(problem)
    lower, upper = (
        (limit * denominators - location) / y_scale if np.isfinite(limit) else None
        for limit in problem.limits
    )
    pm.Censored("y", distribution.dist(**arguments), lower, upper, observed=y)


def _build_numeric_distribution(problem, eta):
    """Return the distribution's class and its arguments."""
    family = problem.family
    if family in ("gaussian", "student_t", "lognormal"):
        arguments = {"mu": eta, "sigma": pm.HalfNormal("sigma", problem.parameters["sigma_scale"])}
        if family == "student_t":
            nu = pm.Truncated("nu", pm.Gamma.dist(2, 0.1), lower=1)
            return pm.StudentT, arguments | {"nu": nu}
        return pm.Normal if family == "gaussian" else pm.LogNormal, arguments
    if family == "gamma":
        shape = _build_precision("shape")
        return pm.Gamma, {"alpha": shape, "beta": shape * pt.exp(-eta)}
    if family == "beta":
        return pm.Beta, {"mu": pm.math.sigmoid(eta), "nu": _build_precision("phi")}
    if family == "binomial":
        return pm.Binomial, {"n": problem.denominators, "logit_p": eta}
    arguments = {"mu": pt.exp(eta) * simulation.get_denominators(problem)}
    if family.endswith("negative_binomial"):
        arguments["alpha"] = pm.InverseGamma("dispersion", 0.4, 0.3)
    if family.startswith("zero_inflated"):
        arguments["psi"] = 1 - pm.Beta("zi", 1, 1)
    return COUNT_DISTRIBUTIONS[family], arguments


def _build_precision(name):
    value = pm.HalfFlat(name)
    pm.Potential(f"{name}_prior", -pt.log((value + 0.1) * (value + 100)))
    return value


def _build_learned_scale(problem, name):
    floor, prior = priors.build_learned_scale_prior(problem, name)
    if prior.dist.name == "cauchy":
        return pm.HalfCauchy(name, prior.kwds["scale"])
    excess = pm.HalfStudentT(f"{name}_excess", *prior.args, sigma=prior.kwds["scale"])
    return pm.Deterministic(name, floor + excess)


def _standardize_rows(problem, X):
    scales = priors.compute_column_scales(problem)
    if sparse.issparse(X):  # centering would make it dense, so eta is centered instead
        return sparse.csr_matrix(X @ sparse.diags_array(1 / scales))
    return (X - priors.compute_column_centers(problem)) / scales


def _build_slopes(problem, name, shape, signs, sd, slab_variance):
    prior = priors.get_slope_family(problem, shape[0])
    if prior == "horseshoe":
        unregularized_sd = sd * pm.HalfCauchy(f"{name}_local", 1, shape=shape)
        sd = pt.sqrt(slab_variance * unregularized_sd**2 / (slab_variance + unregularized_sd**2))
    if prior == "laplace":
        raw = pm.Laplace(f"{name}_raw", 0, 0.5**0.5, shape=shape)
    elif prior == "student_t":
        raw = pm.StudentT(f"{name}_raw", 4, sigma=0.5**0.5, shape=shape)
    elif isinstance(sd, float | int) and not signs.any():
        return pm.Normal(name, 0, sd, shape=shape)
    else:
        raw = pm.Normal(f"{name}_raw", shape=shape)
    return pm.Deterministic(
        name, sd * (pt.where(signs, signs * abs(raw), raw) if signs.any() else raw)
    )


def _build_linear_terms(problem):
    parameters, class_shape = problem.parameters, problem.class_shape
    X, eta = _standardize_rows(problem, problem.linear), 0.0
    column_count, ordinal_count = X.shape[1], len(problem.ordinal)
    names = priors.get_scale_names(problem)
    scales = {name: _build_learned_scale(problem, name) for name in sorted(set(names.values()))}
    fixed_sd = priors.compute_fixed_slope_scale(problem)
    sd = {kind: scales.get(names.get(kind), fixed_sd) for kind in ("coef", "effect")}
    is_horseshoe = parameters["prior"] == "horseshoe"
    slab_variance = pm.InverseGamma("slab_variance", 2, 8) if is_horseshoe else None
    signs = np.array(parameters["monotonic_cst"] or [0] * (column_count + ordinal_count))

    if column_count:
        shape = (column_count, *class_shape)
        coef = _build_slopes(
            problem, "coef", shape, signs[:column_count], sd["coef"], slab_variance
        )
        if sparse.issparse(X):
            eta += pytensor.sparse.structured_dot(X, coef[:, None])[:, 0]
        else:
            eta += pt.dot(X, coef)
    if ordinal_count:
        shape = (ordinal_count, *class_shape)
        effect = _build_slopes(
            problem, "effect", shape, signs[column_count:], sd["effect"], slab_variance
        )
        fractions, simplexes = [], []
        for index, codes in enumerate(problem.ordinal):
            concentration = np.full(codes.max(), parameters["concentration"])
            simplexes.append(pm.Dirichlet(f"simplex_{index}", concentration))
            fractions.append(pt.concatenate([[0.0], pt.cumsum(simplexes[-1])])[codes])
        pm.Deterministic("simplex", pt.concatenate(simplexes))
        eta += pt.dot(pt.stack(fractions, axis=1), effect)
    if priors.is_centered(problem) and (ordinal_count or sparse.issparse(X)):
        eta -= eta.mean(axis=0)
    if problem.groups:
        prior = priors.build_group_sd_prior(problem)
        half = pm.HalfStudentT if prior.args else pm.HalfNormal
        group_sd = half(
            "group_sd", *prior.args, sigma=prior.kwds["scale"], shape=len(problem.groups)
        )
        for index, codes in enumerate(problem.groups):
            raw = pm.Normal(f"group_{index}", shape=(codes.max() + 1, *class_shape))
            eta += (group_sd[index] * raw)[codes]
    return eta


def _build_gp_terms(problem, model):
    parameters, X = problem.parameters, _standardize_rows(problem, problem.linear)
    shape = X.shape[1] if parameters["ard"] else ()
    length_scale = pm.Gamma("length_scale", 2, 1 / parameters["length_scale_prior"], shape=shape)
    amplitude = pm.Gamma("amplitude", 2, 1 / parameters["prior_scale"])
    covariance = amplitude**2 * COVARIANCES[parameters["kernel"]](X.shape[1], ls=length_scale)
    model.gp = pm.gp.Latent(cov_func=covariance)
    if problem.family == "softmax":
        return model.gp.prior("latent", X, n_outputs=problem.n_classes).T
    return model.gp.prior("latent", X)


def sample_posterior(model, sampler, seed, **options):
    return pm.sample(
        model=model,
        nuts_sampler=sampler,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
        **{"chains": 4} | options,
    )


def convert_posterior(problem, posterior):
    """Return the draws with the names, units and identification of `idata_.posterior`."""
    draws = simulation.flatten_chains(posterior)
    draws = (_convert_gp_draws if problem.is_gp else _convert_linear_draws)(problem, draws)
    leading_shape, variables = (posterior.sizes["chain"], posterior.sizes["draw"]), {}
    for name, values in draws.items():
        dims = [f"{name}_dim_{axis}" for axis in range(values.ndim - 1)]
        if name == "f":
            dims[0] = "row"
        variables[name] = ("chain", "draw", *dims), values.reshape(leading_shape + values.shape[1:])
    return xr.Dataset(variables, {"row": np.arange(len(problem.y))} if problem.is_gp else None)


def _convert_linear_draws(problem, draws):
    location, y_scale = priors.compute_target_scaling(problem)
    for name in draws.keys() & {"coef", "effect", "sigma", "group_sd"}:
        draws[name] = y_scale * draws[name]
    if "coef" in draws:
        inverse_scales = 1 / priors.compute_column_scales(problem)
        draws["coef"] = np.einsum("sc...,c->sc...", draws["coef"], inverse_scales)
    if problem.groups:
        effects = [(draws[f"group_{i}"].T * sd).T for i, sd in enumerate(draws["group_sd"].T)]
        draws["group_effect"] = np.concatenate(effects, axis=1)
    average = simulation.compute_average_predictor(problem, draws)
    if "cutpoints" in draws:
        draws["cutpoints"] = draws["cutpoints"] + average[:, None]
    if "intercept" in draws:
        draws["intercept"] = location + y_scale * draws["intercept"] - average
    return draws


def _convert_gp_draws(problem, draws):
    f = draws["latent"].swapaxes(1, 2) if problem.class_shape else draws["latent"]
    draws["f"] = f + draws["intercept"][:, None] if "intercept" in draws else f
    if problem.parameters["standardize"]:
        length_scale = draws["length_scale"].reshape(len(f), -1)
        draws["length_scale"] = length_scale * priors.compute_column_scales(problem)
    return simulation.subtract_class_mean(problem, draws)


def sample_conditional_probabilities(problem, model, trace, X):
    """Return a binary GP's probabilities at X from `gp.conditional`: (chains, draws, rows)."""
    with model:
        latent = model.gp.conditional("latent_new", _standardize_rows(problem, X))
        pm.Deterministic("p", pm.math.sigmoid(latent + model.named_vars.get("intercept", 0.0)))
        predictive = pm.sample_posterior_predictive(
            trace, var_names=["p"], progressbar=False, random_seed=0
        )
    return predictive.posterior_predictive["p"].values
