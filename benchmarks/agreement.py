"""Compare each kind of model with plain PyMC NUTS, in Monte Carlo standard errors."""

import warnings
from dataclasses import replace

import arviz as az
import numpy as np
from scipy import sparse

from benchmarks import by_hand, priors, report, simulation
from benchmarks.cases import build_cases, build_family_cases
from benchmarks.problem import ESS_VARIABLES

COMPARED_VARIABLES = (*ESS_VARIABLES, "cutpoints", "group_effect", "f")


def list_expected_variables(problem):
    """Return the names that the posterior of `problem` must contain."""
    family, is_linear = problem.family, not problem.is_gp
    scale_names = priors.get_scale_names(problem).values()
    is_expected = {
        "intercept": problem.parameters["fit_intercept"] and not problem.is_ordered,
        "cutpoints": problem.is_ordered,
        "coef": is_linear and problem.linear.shape[1] > 0,
        **{name: is_linear and name in scale_names for name in ("prior_scale", "effect_scale")},
        "sigma": family in ("gaussian", "student_t", "lognormal"),
        "nu": family == "student_t",
        "dispersion": family.endswith("negative_binomial"),
        "shape": family == "gamma",
        "phi": family == "beta",
        "zi": family.startswith("zero_inflated"),
        **dict.fromkeys(["effect", "simplex"], bool(problem.ordinal)),
        **dict.fromkeys(["group_sd", "group_effect"], bool(problem.groups)),
        **dict.fromkeys(["length_scale", "amplitude", "f"], problem.is_gp),
    }
    return [name for name in COMPARED_VARIABLES if is_expected[name]]


def compute_z_score(first, second):
    """Return the distance between the means of two (chains, draws) arrays, in standard errors."""
    errors = [
        values.std() / np.sqrt(az.ess(values, method="mean")) if np.ptp(values) else 0.0
        for values in (first, second)
    ]
    difference = abs(first.mean() - second.mean())
    with np.errstate(divide="ignore"):
        return float(difference / np.hypot(*errors)) if difference else 0.0


def compute_gaps(posterior, reference, expected_names=(), max_entry_count=8):
    """Return each variable's maximum z-score at the 5%, 50% and 95% quantiles.

    Covers the first `max_entry_count` entries of `expected_names` and of every name in
    COMPARED_VARIABLES that either side has. Raises ValueError if one cannot be compared.
    """
    sides = {"posterior": posterior, "reference": reference}
    present = [name for name in COMPARED_VARIABLES if name in posterior or name in reference]
    names, gaps = list(dict.fromkeys([*expected_names, *present])), {}
    for label, side in sides.items():
        if missing := [name for name in names if name not in side]:
            raise ValueError(f"`{label}` lacks {missing}; it has {list(side.data_vars)}.")
    for name in names:
        variables = [side[name] for side in sides.values()]
        if all("row" in variable.indexes for variable in variables):
            # A low-rank GP reports f only at its inducing points.
            rows = np.intersect1d(*(variable["row"] for variable in variables))
            variables = [variable.sel(row=rows) for variable in variables]
        shapes = [variable.shape[2:] for variable in variables]
        if np.prod(shapes[0]) != np.prod(shapes[1]) or not np.prod(shapes[0]):
            raise ValueError(f"{name!r} has shapes {shapes}, which must be equal and nonempty.")
        arrays = [v.values.reshape(*v.shape[:2], -1)[..., :max_entry_count] for v in variables]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError(f"{name!r} contains NaN or infinite draws.")
        z_scores = []
        for index in range(arrays[0].shape[2]):
            pair = [array[..., index] for array in arrays]
            for threshold in np.quantile(np.concatenate(pair, axis=None), [0.05, 0.5, 0.95]):
                z_scores.append(compute_z_score(*(1.0 * (values <= threshold) for values in pair)))
        gaps[name] = float(np.max(z_scores))
    return gaps


def compute_max_gap(posterior, reference, expected_names=()):
    return float(np.max(list(compute_gaps(posterior, reference, expected_names).values())))


def compare_with_pymc(problem, sampler, draws=4000, **pymc_options):
    """Fit a simulated y with skbayes and with plain PyMC, and return each variable's gap."""
    problem = replace(problem, y=simulation.simulate_target(problem, np.random.default_rng(1))[1])
    model = problem.fit_estimator(draws=draws, random_state=0)
    if sparse.issparse(problem.linear):
        problem = replace(problem, linear=problem.linear.toarray())
    options = {"draws": 1500, "target_accept": 0.95} | pymc_options
    with warnings.catch_warnings(action="ignore"):
        trace = by_hand.sample_posterior(by_hand.build_model(problem), sampler, 0, **options)
    reference = by_hand.convert_posterior(problem, trace.posterior)
    return compute_gaps(model.idata_.posterior, reference, list_expected_variables(problem))


def main():
    cases = build_cases(25) | build_family_cases(25)
    for name, problem in report.select_entries(__doc__, cases).items():
        gap = np.max(list(compare_with_pymc(problem, "nutpie").values()))
        report.publish_rows("calibration", {name: {"Gap": f"{gap:.1f}"}}, "Model")


if __name__ == "__main__":
    main()
