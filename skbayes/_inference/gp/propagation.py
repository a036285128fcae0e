"""Expectation propagation for an exact classifier (Rasmussen and Williams, 2006, section 3.6).

Unlike warm-up draws, it gives sites without noise, so their differences show how they depend on the
hyperparameters. It affects efficiency, not results.
"""

from functools import cache

import numpy as np
from scipy import linalg, special, stats

from skbayes._data.dataset import Dataset
from skbayes._inference.gp.covariance import compute_cholesky
from skbayes._inference.gp.estimate import PilotEstimate, Sites
from skbayes._model.terms.gaussian_process import GaussianProcessTerm, get_constant

MAX_LATENT_SIZE = 1500  # an iteration's time is cubic in it
MIN_NODE_COUNT, MAX_NODE_COUNT = 64, 256
ITERATION_COUNT, DAMPING = 4, 0.8


def propagate_sites(term: GaussianProcessTerm, data: Dataset, estimate: PilotEstimate) -> Sites:
    """Refine the sites of `estimate` at its mean hyperparameters."""
    points = term.scale_rows(data["inducing_points"][data["inducing_mask"] > 0], data)
    L = compute_cholesky(term, points, estimate.hyperparameters)[data["inducing_index"]]
    intercept_scale = data["intercept_scale"] * term.has_intercept
    B = np.column_stack([estimate.amplitude * L, np.full(len(L), intercept_scale)])
    prior_mean, contrasts = get_constant(data, "intercept_mean"), term.contrasts
    nodes, sites = _create_nodes(len(contrasts)), estimate.sites
    precision, shift = sites.curvature, _compute_shift(sites, prior_mean)
    for _ in range(ITERATION_COUNT):
        mean, covariance = _compute_marginals(B, precision, shift)
        # The cavity of a row is its marginal without its own site.
        inverse = np.linalg.inv(np.eye(len(contrasts)) - covariance @ precision)
        values, axes = np.linalg.eigh(inverse @ covariance)
        root = (axes * np.sqrt(values.clip(0))[:, None]) @ axes.mT
        latent = prior_mean + inverse @ (mean - covariance @ shift) + root @ nodes
        logits = contrasts.T @ latent
        log_likelihood = special.log_softmax(logits, axis=1)[np.arange(len(B)), data["y"]]
        shares = special.softmax(data["weight"][:, None] * log_likelihood, axis=1)
        sites = Sites.from_draws(term, logits if term.class_shape else latent[:, 0], data, shares)
        precision = precision + DAMPING * (sites.curvature - precision)
        shift = shift + DAMPING * (_compute_shift(sites, prior_mean) - shift)
    mean = _compute_marginals(B, precision, shift)[0]
    return Sites(prior_mean + mean[..., 0], (shift - precision @ mean)[..., 0], precision)


def _compute_shift(sites: Sites, prior_mean: float) -> np.ndarray:
    """Each site's gradient at the prior mean: (rows, functions, 1)."""
    return sites.gradient[..., None] + sites.curvature @ (sites.latent - prior_mean)[..., None]


def _compute_marginals(
    B: np.ndarray, precision: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's posterior mean and covariance, where each function is B times normal values."""
    count, size = shift.shape[1], B.shape[1]
    blocks = [slice(i * size, (i + 1) * size) for i in range(count)]
    hessian = np.eye(count * size, order="F")
    for i, j in zip(*np.tril_indices(count), strict=True):
        hessian[blocks[i], blocks[j]] += (B.T * precision[:, i, j]) @ B
    factor = linalg.cholesky(hessian, lower=True, overwrite_a=True, check_finite=False)
    scores = linalg.cho_solve((factor, True), (shift[..., 0].T @ B).ravel(), check_finite=False)
    inverse = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse += np.tril(inverse, -1).T
    covariance = np.empty_like(precision)
    for i, j in zip(*np.tril_indices(count), strict=True):
        covariance[:, i, j] = covariance[:, j, i] = np.vecdot(B @ inverse[blocks[i], blocks[j]], B)
    return (B @ scores.reshape(count, size).T)[..., None], covariance


@cache
def _create_nodes(dimension: int) -> np.ndarray:
    """Quasi-random normal values (dimension, nodes), with mean 0 and unit covariance."""
    count = min(MAX_NODE_COUNT, MIN_NODE_COUNT * 2 ** (dimension - 1))
    half = special.ndtri(stats.qmc.Sobol(dimension, rng=0).random(count // 2)).T
    nodes = np.hstack([half, -half])
    return np.linalg.solve(np.linalg.cholesky(nodes @ nodes.T / count), nodes)
