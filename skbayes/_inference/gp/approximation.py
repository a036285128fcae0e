"""The Gaussian approximation of the likelihood that `coordinates` reads, made from the sites."""

import jax
import numpy as np
from scipy import linalg

from skbayes._backend.threads import map_in_threads
from skbayes._data.dataset import Dataset
from skbayes._inference.gp.conditional import get_edges
from skbayes._inference.gp.coordinates import PseudoData, compute_monomials, compute_row_scale
from skbayes._inference.gp.covariance import compute_cholesky, compute_covariance, sum_over_rows
from skbayes._inference.gp.estimate import PilotEstimate, Sites
from skbayes._inference.gp.propagation import propagate_sites
from skbayes._model.terms.gaussian_process import GaussianProcessTerm, get_constant

DESIGN_RADIUS = 2.0  # in posterior sds of the hyperparameters
LINK_VARIANCE = 2.6  # of a normal whose cdf is close to the logistic's


def fit_growth(
    term: GaussianProcessTerm, estimate: PilotEstimate, eta: np.ndarray, logs: np.ndarray
) -> np.ndarray:
    """Regress the log mean square of f, weighted by curvature, on the log hyperparameters."""
    latent = term.contrasts @ eta if term.class_shape else eta[:, None]
    squares = (latent * (estimate.sites.curvature @ latent)).sum(axis=(0, 1))
    total = np.einsum("rii->", estimate.sites.curvature)
    log_size = np.log((squares + 1e-9) / (total + 1e-9) / LINK_VARIANCE)
    w = np.linalg.solve(estimate.factor, logs - estimate.mean[:, None])
    slopes = np.linalg.solve(w @ w.T + 5 * np.eye(len(w)), w @ (log_size - log_size.mean()))
    return np.append(log_size.mean(), np.linalg.solve(estimate.factor.T, slopes))


def compute_pseudo_data(
    term: GaussianProcessTerm,
    data: Dataset,
    estimate: PilotEstimate,
    rank: int,
    span: np.ndarray | None = None,
) -> tuple[PseudoData, np.ndarray]:
    """Project the sites on the `rank` directions of v that they constrain most, and return those.

    Given the `span` of similar sites, the result is comparable with theirs entry by entry.
    """
    kernel, sites, point_count = term.kernel, estimate.sites, int(data["inducing_mask"].sum())
    points = term.scale_rows(data["inducing_points"][:point_count], data)
    L = compute_cholesky(term, points, estimate.hyperparameters)
    intercept_scale = data["intercept_scale"] * term.has_intercept
    function_count, size = sites.gradient.shape[1], point_count + 1
    if not term.is_exact:
        basis = data["basis_hyperparameters"] if term.has_fixed_basis else estimate.hyperparameters
        to_weights = linalg.cho_solve((compute_cholesky(term, points, basis), True), L)

    def compute_moments(part: slice) -> np.ndarray:
        """Of B, where eta = B v at these rows, with the intercept as the last entry of v."""
        if term.is_exact:
            B = L[data["inducing_index"][part]]
        else:
            X = term.scale_rows(data["X"][part], data)
            B = compute_covariance(kernel, X, points, basis) @ to_weights
        B = np.column_stack([estimate.amplitude * B, np.full(len(B), intercept_scale)])
        latent, gradient, curvature = (values[part] for values in sites)
        latent = latent - get_constant(data, "intercept_mean")
        hessians = [(B.T * entry) @ B for entry in curvature.reshape(len(B), -1).T]
        return np.vstack([*hessians, B.T @ B, latent.T @ B, gradient.T @ B])

    ends = np.cumsum([function_count**2 * size, size, function_count])
    hessian, gram, latent, gradient = np.split(sum_over_rows(compute_moments, data.row_count), ends)
    hessian = hessian.reshape(function_count, function_count, size, size).swapaxes(1, 2)
    hessian = hessian.reshape(function_count * size, -1)
    span = _find_leading_span(hessian, rank) if span is None else span
    J = np.pad(_compute_root(hessian, span), [(0, rank - span.shape[1]), (0, 0)])
    # The ridge must leave the directions that the likelihood constrains.
    precision = max(sites.curvature.mean(axis=0).max(), 0.2 / get_constant(data, "f_unit") ** 2)
    ridge = (2e-4 / precision + 1e-14 * np.trace(gram)) * np.eye(size)
    mean_v = linalg.cho_solve(linalg.cho_factor(gram + ridge), latent.T).T.ravel()
    rows = np.vstack([gradient.ravel(), J]).reshape(-1, function_count, size)

    # From v to u, since u keeps its meaning when the hyperparameters change.
    on_v = rows[..., :-1].reshape(-1, point_count).T
    on_f = linalg.solve_triangular(L, on_v, lower=True, trans=1)
    on_f = on_f.T.reshape(*rows.shape[:2], point_count).mT / estimate.amplitude
    parts = {"f": np.pad(on_f, [(0, 0), (0, term.inducing_count - point_count), (0, 0)])}
    if term.has_intercept:
        parts["intercept"] = rows[..., -1] / intercept_scale - on_f.sum(axis=1)
    parts = {
        name: part @ term.contrasts if term.class_shape else part[..., 0].copy()
        for name, part in parts.items()
    }
    return PseudoData(parts, J @ mean_v), span


def expand_pseudo_data(
    term: GaussianProcessTerm, data: Dataset, estimate: PilotEstimate, rank: int, growth: np.ndarray
) -> PseudoData:
    """The coefficients of `compute_monomials`, fitted to the sites at several hyperparameters."""
    estimate = estimate._replace(sites=propagate_sites(term, data, estimate))
    central, span = compute_pseudo_data(term, data, estimate, rank)
    edges = DESIGN_RADIUS * get_edges(len(estimate.mean))
    design = np.vstack([edges, -edges])

    def compute_difference(w: np.ndarray) -> PseudoData:
        change = estimate.factor @ w
        scale = compute_row_scale(growth, change, np)
        latent, gradient, curvature = estimate.sites
        start = Sites(latent / scale, gradient * scale, curvature * scale**2)
        moved = estimate._replace(mean=estimate.mean + change, sites=start)
        moved = estimate._replace(sites=propagate_sites(term, data, moved))
        rows, targets = compute_pseudo_data(term, data, moved, rank, span)[0]
        rows = {name: rows[name] / scale - central.rows[name] for name in rows}
        return PseudoData(rows, targets - central.targets)

    solver = np.linalg.pinv(np.array([compute_monomials(w, np)[1:] for w in design]))
    return jax.tree.map(
        lambda first, *others: np.vstack([first[None], np.tensordot(solver, others, 1)]),
        central,
        *map_in_threads(compute_difference, design),
    )


def _find_leading_span(matrix: np.ndarray, rank: int) -> np.ndarray:
    """Orthonormal columns that nearly span the leading eigenvectors."""
    span = np.random.default_rng(0).standard_normal((len(matrix), rank))
    for _ in range(2):
        span = np.linalg.qr(matrix @ span)[0]
    return span


def _compute_root(matrix: np.ndarray, span: np.ndarray) -> np.ndarray:
    """J such that J'J equals `matrix` on `span`. It is continuous in `matrix`."""
    image = matrix @ span
    values, axes = np.linalg.eigh(span.T @ image)
    return (axes / np.sqrt(values.clip(1e-12 * values.max() + 1e-12))) @ (image @ axes).T
