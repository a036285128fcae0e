"""The documented prior formulas, one function each, shared by `simulation` and `by_hand`.

Priors are frozen SciPy distributions in standardized units.
"""

import numpy as np
import pandas as pd
from scipy import sparse, stats


def is_centered(problem):
    """Whether the prior on the intercept or cutpoints refers to the average row."""
    return problem.parameters["standardize"] and problem.parameters["fit_intercept"]


def prior_depends_on_y(problem):
    """Such a prior cannot be sampled before y exists, so calibration does not apply."""
    parameters = problem.parameters
    has_floor = parameters["prior"] == "auto" and compute_fixed_slope_scale(problem) is None
    is_scaled = not problem.is_classification or parameters["intercept_scale"] == "auto"
    return has_floor or (parameters["standardize"] and is_scaled)


def clip_outliers(X):
    """Clip each column at 10 median deviations from its median, not counting zero deviations."""
    if sparse.issparse(X):
        if X.shape[1] <= 2000:
            return clip_outliers(X.toarray())
        X = X.copy()  # every column of such a matrix is mostly 0 here
        magnitudes = pd.Series(abs(X.data)).groupby(X.indices)
        radius = 10 * magnitudes.quantile(0.5, interpolation="lower")[X.indices].to_numpy()
        X.data = X.data.clip(-radius, radius)
        return X
    median = np.quantile(X, 0.5, axis=0, method="inverted_cdf")
    deviations = (column[column > 0] for column in abs(X - median).T)
    radius = [10 * np.quantile(d, 0.5, method="inverted_cdf") if len(d) else 0 for d in deviations]
    return X.clip(median - radius, median + radius)


def compute_column_centers(problem):
    """Return the value of each linear column in the average row."""
    return clip_outliers(problem.linear).mean(axis=0) * is_centered(problem)


def compute_level_weights(problem, codes):
    """Return the weight of each level of an ordinal column in the average row."""
    return np.bincount(codes) / len(codes) * is_centered(problem)


def compute_column_scales(problem):
    """Return each linear column's unit: its clipped standard deviation, or 1 if it is constant."""
    X = clip_outliers(problem.linear)
    if not problem.parameters["standardize"]:
        return np.ones(X.shape[1])
    is_sparse = sparse.issparse(X)
    variance = X.power(2).mean(axis=0) - X.mean(axis=0) ** 2 if is_sparse else X.var(axis=0)
    if not problem.is_gp and not is_sparse and compute_fixed_slope_scale(problem) is None:
        is_binary = [len(np.unique(column)) == 2 for column in X.T]
        variance = np.where(is_binary, np.ptp(X, axis=0) ** 2 / 4, variance)
    return np.sqrt(np.where(variance > 0, variance, 1.0))


def compute_target_scaling(problem):
    """Return the predictor's (location, scale): the intercept's prior mean, and the unit of y."""
    if problem.is_classification or not problem.parameters["standardize"]:
        return 0.0, 1.0
    if problem.family in ("gaussian", "student_t"):
        y = problem.y if problem.family == "gaussian" else clip_outliers(problem.y[:, None])
        return float(np.mean(y)), float(np.std(y))
    raise NotImplementedError(f"no reference for family={problem.family!r}, standardize=True")


def compute_fixed_slope_scale(problem):
    """Return the slopes' prior standard deviation, or None if it is learned."""
    scale, X = problem.parameters["prior_scale"], problem.linear
    if problem.parameters["prior"] == "horseshoe" or scale == "auto":
        return None
    if scale is None and sparse.issparse(X) and X.shape[1] > 2000:
        return 5 / float(np.count_nonzero(X.count_nonzero(axis=0))) ** 0.5
    return scale


def get_slope_family(problem, slope_count):
    """Resolve `prior="auto"` for a kind of slope."""
    if (family := problem.parameters["prior"]) != "auto":
        return family
    is_learned = compute_fixed_slope_scale(problem) is None
    is_identified = problem.linear.shape[0] >= 3 * slope_count and not problem.class_shape
    return "student_t" if is_learned and is_identified else "normal"


def get_scale_names(problem):
    """Return the name of the learned scale of `coef` and of `effect`, if the model has them."""
    if compute_fixed_slope_scale(problem) is not None:
        return {}
    is_shared = problem.parameters["prior"] == "horseshoe"
    names = {"coef": "prior_scale"} if problem.linear.shape[1] else {}
    return names | (
        {"effect": "prior_scale" if is_shared else "effect_scale"} if problem.ordinal else {}
    )


def build_learned_scale_prior(problem, name):
    """Return (floor, distribution): the scale is the floor plus the absolute value of a draw."""
    if problem.parameters["prior"] == "horseshoe":
        scale = problem.parameters["prior_scale"]
        is_automatic = scale in (None, "auto")
        return 0.0, stats.cauchy(
            scale=problem.reported_priors["scale"][name] if is_automatic else scale
        )
    text, sd = problem.reported_priors.loc[name]
    floor = float(text.split(" + ")[0]) if " + " in text else 0.0
    return floor, stats.t(4, scale=sd / 2**0.5)


def build_group_sd_prior(problem):
    """Return the distribution whose absolute value is each `group_sd`."""
    scale, is_learned = (
        problem.parameters["group_scale"],
        problem.parameters["prior_scale"] in (None, "auto"),
    )
    if scale == "auto" and is_learned:
        return stats.t(4, scale=(2 if problem.is_classification else 1) / 2**0.5)
    return stats.norm(scale=1.0 if scale == "auto" else scale)


def sample_precision(size, rng):
    """Return draws of `shape` or `phi`. The bound at 1e8 has a probability of 1e-7."""
    return stats.loguniform.rvs(0.1, 100, size=size, random_state=rng) * np.exp(
        rng.logistic(size=size)
    )


def compute_intercept_scale(problem):
    """Return the prior sd of the intercept or of each cutpoint, in standardized units."""
    if (scale := problem.parameters["intercept_scale"]) != "auto":
        return scale
    if not problem.parameters["standardize"] or not (
        problem.family in ("bernoulli", "binomial") or problem.is_ordered
    ):
        return 2.5
    return problem.reported_priors["scale"]["cutpoints" if problem.is_ordered else "intercept"]


def build_cutpoint_prior(problem):
    """Return the distribution of the cutpoints at the average row, before any sorting."""
    return stats.norm(scale=compute_intercept_scale(problem))
