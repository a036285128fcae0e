"""A normal approximation of the hyperparameters w given the position e, for Metropolis proposals.

Where classes nearly separate, e holds most of the information about w, so a proposal that ignores e
is rejected. The Hessian of the potential in w barely depends on e, and is fixed. Its gradient comes
from the potential at the vertices of a simplex, which are factorized once. So the approximation
needs no factorization, and does not depend on the current w.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import helmert

from skbayes._mcmc.transition import Target

MIN_CURVATURE = 0.5  # the posterior of w has about 1, and conditioning on e adds to it
MAX_OVERRELAXATION = 0.9


class Conditional(NamedTuple):
    """w = weights (the potential at each of `contexts`) + offset + factor x, for standardized x."""

    contexts: tuple[Any, ...]  # of the vertices; empty if the approximation ignores e
    weights: Any
    offset: Any
    factor: Any
    inverse_factor: Any
    max_angle: Any  # a proposal's correlation with the current x is its cosine

    @classmethod
    def create_marginal(cls, size: int) -> Self:
        identity, weights = np.eye(size), np.zeros((size, size + 1))
        return cls((), weights, np.zeros(size), identity, identity, np.array(np.pi / 2))

    @classmethod
    def fit(cls, compute_potential: Callable[[np.ndarray], float], size: int) -> Self:
        """Without `contexts`. `compute_potential(w)` is a mean over draws of the position."""
        vertices, edges = get_vertices(size), get_edges(size)
        center = compute_potential(np.zeros(size))
        upper, lower, at_vertices = (
            np.array([compute_potential(w) - center for w in points])
            for points in (edges, -edges, vertices)
        )
        if not np.isfinite([*upper, *lower, *at_vertices]).all():
            return cls.create_marginal(size)
        # Central differences along each edge give edge' gradient and edge' hessian edge.
        gradient = np.linalg.lstsq(edges, (upper - lower) / 2)[0]
        products = (edges[:, :, None] * edges[:, None]).reshape(len(edges), -1)
        hessian = np.linalg.lstsq(products, upper + lower)[0].reshape(size, size)
        curvatures, axes = np.linalg.eigh(hessian)
        curvatures = curvatures.clip(MIN_CURVATURE)
        factor = axes / np.sqrt(curvatures)
        weights = -factor @ factor.T @ np.linalg.pinv(vertices)
        offset = -factor @ factor.T @ gradient - weights @ at_vertices
        # Overrelaxation offsets the correlation that e carries from one draw of w to the next.
        correlation = -MAX_OVERRELAXATION * np.sqrt(1 - 1 / max(curvatures.max(), 1))
        angle = np.asarray(np.arccos(correlation))
        return cls((), weights, offset, factor, np.linalg.inv(factor), angle)

    def compute_mean(self, target: Target, position: Any, data: Any, metric: Any) -> Any:
        if not self.contexts:
            return self.offset
        potentials = jnp.array(
            [target.evaluate(position, c, data, metric)[0] for c in self.contexts]
        )
        return self.offset + jnp.nan_to_num(self.weights @ potentials, posinf=0, neginf=0)


@dataclass(frozen=True)
class MeanPotential:
    """The context of the hyperparameters, and the mean potential over `positions`."""

    target: Target

    def __call__(self, hyperparameters: Any, positions: Any, data: Any, metric: Any) -> Any:
        context = self.target.build_context(hyperparameters, data, metric)
        potentials = jax.vmap(lambda e: self.target.evaluate(e, context, data, metric)[0])(
            positions
        )
        return context, potentials.mean()


def get_vertices(size: int) -> np.ndarray:
    """Of a regular simplex, as rows of unit length."""
    return helmert(size + 1).T * np.sqrt((size + 1) / size)


def get_edges(size: int) -> np.ndarray:
    """Their unit directions. Central differences along them determine a quadratic."""
    edges = np.array([a - b for a, b in combinations(get_vertices(size), 2)])
    return edges / np.linalg.norm(edges, axis=1, keepdims=True)
