"""Which rows to use as inducing points, and how many of them the predictions need.

The row array `point_index` numbers the distinct rows of X, which merged rows hold consecutively.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import linalg

from skbayes._backend.padding import get_padded_size, pad_array
from skbayes._data.dataset import Dataset
from skbayes._inference.gp.covariance import (
    compute_cholesky,
    compute_covariance,
    compute_diagonal,
    compute_gram,
    sum_over_rows,
)
from skbayes._inference.gp.estimate import PilotEstimate
from skbayes._model.model import Model
from skbayes._model.terms.gaussian_process import GaussianProcessTerm, get_constant, get_gp_term

PROBE_COUNT = 256  # rows at which the error is estimated
MIN_RELATIVE_NOISE = 3e-3  # of the sd of y: errors are measured against at least this much noise


def index_points(X: np.ndarray) -> np.ndarray:
    return np.append(0, (X[1:] != X[:-1]).any(axis=1).cumsum())


def set_inducing_points(
    model: Model, data: Dataset, rows: np.ndarray, is_exact: bool, basis: np.ndarray | None = None
) -> tuple[Model, Dataset]:
    size, points = get_padded_size(len(rows)), data["point_index"]
    term = replace(
        get_gp_term(model),
        inducing_count=size,
        is_exact=is_exact,
        has_fixed_basis=basis is not None,
    )
    of_point = np.full(points[-1] + 1, -1)
    of_point[points[rows]] = np.arange(len(rows))
    data = data.with_rows(inducing_index=of_point[points]).with_constants(
        inducing_points=pad_array(data["X"][rows], size),
        inducing_mask=1.0 * (np.arange(size) < len(rows)),
        **({} if basis is None else {"basis_hyperparameters": basis}),
    )
    return model.replace_term(term), data


def choose_inducing_rows(
    term: GaussianProcessTerm,
    data: Dataset,
    estimate: PilotEstimate,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`count` rows of distinct X, most useful first, so that every prefix is a good choice.

    This is a pivoted Cholesky factorization. It favors rows near a class boundary, and its random
    weights prevent it from choosing only outliers.
    """
    unit = get_constant(data, "f_unit")
    importance = unit**2 * np.einsum("rii->r", estimate.sites.curvature) + 0.01 * data["weight"]
    rows = get_first_rows(data)
    priority = np.add.reduceat(importance, rows) / rng.exponential(size=len(rows))
    best = np.argsort(-priority)[: max(2 * count, 1024)]
    candidates, scale = rows[best], priority[best] ** 0.25
    X = term.scale_rows(data["X"][candidates], data)
    gram = compute_gram(term, X, estimate.hyperparameters)
    pivots = linalg.lapack.dpstrf(gram * scale * scale[:, None], tol=0.0, overwrite_a=True)[1]
    return candidates[pivots[:count] - 1]


def estimate_rank_errors(
    model: Model,
    data: Dataset,
    estimate: PilotEstimate,
    inducing_rows: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each prefix of `inducing_rows`, the mean error of a probability against the exact GP.

    The exact posterior mean of f is K g, where g is the mean gradient of the log likelihood. The
    low-rank model replaces K by its projection on the inducing points. In a regression the
    probability is that of y being below a value from its own distribution.
    """
    term = get_gp_term(model)
    kernel, hyperparameters, sites = term.kernel, estimate.hyperparameters, estimate.sites
    rows = get_first_rows(data)
    gradient, curvature, weight = (
        np.add.reduceat(values, rows)
        for values in (sites.gradient, sites.curvature, data["weight"])
    )
    X, Z = (term.scale_rows(data["X"][index], data) for index in (rows, inducing_rows))
    probes = rng.choice(len(X), min(PROBE_COUNT, len(X)), replace=False)
    points = np.vstack([X[probes], Z])
    exact_mean = sum_over_rows(
        lambda part: compute_covariance(kernel, points, X[part], hyperparameters) @ gradient[part],
        len(X),
    )
    at_probes, at_inducing_points = np.split(exact_mean, [len(probes)])

    L = compute_cholesky(term, Z, hyperparameters)
    cross = compute_covariance(kernel, Z, X[probes], hyperparameters)
    basis = linalg.solve_triangular(L, cross, lower=True)
    loadings = linalg.solve_triangular(L, at_inducing_points, lower=True)
    # (ranks, probes, functions). A probe represents a new row, so its own label is left out.
    diagonal = compute_diagonal(kernel, X[probes], hyperparameters)
    variance = (diagonal - (basis**2).cumsum(axis=0))[..., None]
    low_rank_mean = (basis[..., None] * loadings[:, None]).cumsum(axis=0)
    residual = at_probes - low_rank_mean - variance * gradient[probes]

    # Many rows would damp that residual. Scale it as one step of steepest descent would.
    hessian = np.einsum("rii->ri", curvature[probes])
    gain = (hessian * variance).sum(axis=(1, 2)).clip(0) + 1e-12 / get_constant(data, "f_unit") ** 2
    gain += (gradient[probes] * residual).sum(axis=(1, 2)).clip(0)
    damping = estimate.amplitude**2 * (hessian * residual**2).sum(axis=(1, 2))
    residual *= (gain / (gain + damping))[:, None, None]

    sensitivity = hessian / weight[probes, None].clip(1e-9)
    if not model.family.is_classification:
        root = (1 / sensitivity.clip(1e-300) + (MIN_RELATIVE_NOISE * data["f_unit"]) ** 2) ** -0.5
        # The mean changes of a normal cdf, per sd of a shift and per relative change in variance.
        shift = estimate.amplitude**2 * np.hypot(0.28 * residual, 0.08 * variance * root)
        return np.minimum(shift * root, 0.5)[..., 0].mean(axis=1)
    # The conditional variance also flattens a probability, by about a quarter of it on this scale.
    shift = estimate.amplitude**2 * np.hypot(residual, variance / 4)
    errors = np.minimum(shift * sensitivity, 0.5).sum(axis=2).mean(axis=1)
    return errors / math.prod(term.class_shape)


def get_first_rows(data: Dataset) -> np.ndarray:
    return np.flatnonzero(np.diff(data["point_index"], prepend=-1))
