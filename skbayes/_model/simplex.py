"""Several Dirichlet vectors at once, in coordinates that are close to standard normal."""

import math
from functools import partial

import numpy as np

from skbayes._lazy import pm, pt
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, log_sigmoid, take

LOGIT_SLOPE_SQUARED = 2.55  # of the logit of the normal cdf, at 0


def create_simplexes(name: str, sizes: tuple[int, ...], concentration: Tensor) -> Prior:
    """One Dirichlet(`concentration`) vector for each of `sizes`, concatenated."""
    return Prior(
        partial(_build_simplexes, name, sizes, concentration),
        partial(_invert_simplexes, sizes),
        partial(_sample_simplexes, sizes, concentration),
        partial(_compute_log_density, sizes, concentration),
    )


def _get_membership(sizes: tuple[int, ...]) -> np.ndarray:
    """(simplexes, parts)."""
    return np.eye(len(sizes)).repeat(sizes, axis=1)


def _sample_simplexes(sizes: tuple[int, ...], concentration: Tensor) -> Tensor:
    # Gamma(a) is Gamma(a + 1) * Uniform^(1 / a), whose log does not underflow for a small a.
    log_gamma = pt.log(pm.Gamma.dist(concentration + 1, 1, shape=sum(sizes)))
    log_gamma -= pm.Exponential.dist(1, shape=sum(sizes)) / concentration
    grid = pt.switch(_get_membership(sizes), log_gamma, -np.inf)
    return pt.special.softmax(grid, axis=1).sum(axis=0)


def _compute_log_density(sizes: tuple[int, ...], concentration: Tensor, value: Tensor) -> Tensor:
    totals = _get_membership(sizes) @ concentration
    terms = (concentration - 1) * pt.log(value) - pt.gammaln(concentration)
    return terms.sum() + pt.gammaln(totals).sum()


def _invert_simplexes(sizes: tuple[int, ...], value: Tensor) -> list[Tensor]:
    membership = _get_membership(sizes)
    is_later = np.triu(membership.T @ membership, k=1)
    breaks = np.flatnonzero(is_later.any(axis=1))
    log_kept = -pt.log1p(value[breaks] / (is_later[breaks] @ value))
    logit = pt.log(pt.expm1(-log_kept * is_later[breaks].sum(axis=1)))
    root = pt.sqrt(LOGIT_SLOPE_SQUARED**2 + logit**2)
    return [logit * pt.sqrt(2 / (root + LOGIT_SLOPE_SQUARED))]


def _build_simplexes(name: str, sizes: tuple[int, ...], concentration: Tensor) -> Tensor:
    """Stick breaking with Beta(1, remaining parts) fractions gives Dirichlet(1).

    A potential reweights that to any other concentration.
    """
    width = max(sizes)
    if width == 1:
        return pt.ones(len(sizes))
    # The simplexes are the rows of a grid, so that one operation sums all of them.
    remaining = np.subtract.outer(sizes, np.arange(1, width + 1))
    is_break, is_part = remaining > 0, remaining >= 0
    log_kept, log_taken = _build_breaks(name, remaining[is_break], int(is_break.sum()))

    # Grid cells that are not breaks read an arbitrary one, and are masked or ignored.
    break_index = (is_break.cumsum() - 1).clip(0)
    kept_grid = take(log_kept, break_index).reshape(is_break.shape)
    log_remainder = (kept_grid[:, None, :] * np.tri(width, k=-1)).sum(axis=2)
    log_grid = log_remainder.ravel() + take(log_taken, break_index) * is_break.ravel()
    return _reweight(name, take(log_grid, np.flatnonzero(is_part)), concentration)


def build_padded_simplexes(name: str, size: int, precedes: Tensor, concentration: Tensor) -> Tensor:
    """Simplexes of `size` parts in all, whose own sizes are data.

    `precedes[i, j]` says that part j comes before part i in one simplex. Every part has a raw
    variable, and those of the last parts are unused.
    """
    remaining = precedes.sum(axis=0)
    log_kept, log_taken = _build_breaks(name, pt.maximum(remaining, 1), size)
    return _reweight(name, precedes @ log_kept + log_taken * (remaining > 0), concentration)


def _build_breaks(name: str, remaining: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The logs of the fractions of the stick that each break keeps and takes."""
    log_kept = _build_log_uniform(f"{name}_raw", size) / remaining
    return log_kept, pt.log(-pt.expm1(log_kept))


def _reweight(name: str, log_simplex: Tensor, concentration: Tensor) -> Tensor:
    pm.Potential(f"{name}_prior", ((concentration - 1) * log_simplex).sum())
    return pt.exp(log_simplex)


def _build_log_uniform(name: str, size: int) -> Tensor:
    """The log of a Uniform(0, 1) variable, from a free variable that is nearly normal.

    The logit below is within 1% of that of the normal cdf, and much cheaper than erfc. The
    potential corrects the difference, so the result is exactly uniform.
    """
    z = pm.Normal(name, shape=size)
    factor = pt.sqrt(LOGIT_SLOPE_SQUARED + z * z / 4)
    logit, derivative = z * factor, factor + z * z / (4 * factor)
    log_uniform = log_sigmoid(-logit, precise=True)
    log_density = 2 * log_uniform + logit + pt.log(derivative)
    pm.Potential(f"{name}_correction", log_density + (z * z + math.log(2 * math.pi)) / 2)
    return log_uniform
