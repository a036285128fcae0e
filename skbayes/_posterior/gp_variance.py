"""The variance of a GP's f at new rows, given its values at the inducing points."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from skbayes._backend.compilation import run_compiled
from skbayes._backend.lowering import lower_formula
from skbayes._data.dataset import Arrays
from skbayes._model.kernels.composite import CompositeKernel
from skbayes._model.terms.gaussian_process import GaussianProcessTerm
from skbayes._posterior.block import pad_block
from skbayes._posterior.gp_residual import DrawGroups

# The conditional variance costs rank^2 per row, but changes slowly with the hyperparameters. So
# draws with similar hyperparameters share one.
VARIANCE_GROUP_COUNT = 16


def compute_variance(
    term: GaussianProcessTerm,
    X: np.ndarray,
    vectors: np.ndarray,
    groups: DrawGroups,
    geometry: Arrays,
) -> np.ndarray:
    """(rows, draws), over the term's squared amplitude, for at most a block of scaled rows."""
    kernel, arguments = (
        term.kernel,
        (pad_block(X), groups.hyperparameters, groups.factors, geometry),
    )
    if not isinstance(kernel, CompositeKernel):
        return run_compiled(_ConditionalVariance(term), *arguments)[groups.indices, : len(X)].T
    # Amplitudes vary widely within a group, so each draw rescales each summand's part by its own.
    isolated = kernel.isolate_summands(groups.hyperparameters)
    parts = run_compiled(_SummandVariances(term), *arguments, isolated)[..., : len(X)]
    ratios = (
        kernel.get_amplitudes(vectors)
        / kernel.get_amplitudes(groups.hyperparameters)[groups.indices]
    )
    return np.einsum("dsr,ds->rd", parts[groups.indices], ratios**2)


def group_draws(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's group, and each group's medoid. Groups are halved along their widest axis."""
    partition = [np.arange(len(logs))]
    while len(partition) < VARIANCE_GROUP_COUNT and min(map(len, partition)) > 1:
        halves = []
        for members in partition:
            values = logs[members]
            halves += np.array_split(members[values[:, values.var(axis=0).argmax()].argsort()], 2)
        partition = halves
    groups, medoids = np.empty(len(logs), int), []
    for index, members in enumerate(partition):
        values, groups[members] = logs[members], index
        medoids.append(members[((values - values.mean(axis=0)) ** 2).sum(axis=1).argmin()])
    return groups, np.array(medoids)


@dataclass(frozen=True)
class _ConditionalVariance:
    """(groups, rows)."""

    term: GaussianProcessTerm

    def __call__(self, X: Any, hyperparameters: Any, factors: Any, geometry: Arrays) -> Any:
        def evaluate(group: tuple[Any, Any]) -> Any:
            diagonal, cross = _compute_covariances(self.term, X, group[0], geometry)
            explained = (solve_triangular(group[1], cross, lower=True) ** 2).sum(axis=0)
            return jnp.maximum(diagonal - explained, 0)

        return jax.lax.map(evaluate, (hyperparameters, factors))


@dataclass(frozen=True)
class _SummandVariances:
    """(groups, summands, rows): each summand's error under the whole kernel's regression."""

    term: GaussianProcessTerm

    def __call__(
        self, X: Any, hyperparameters: Any, factors: Any, geometry: Arrays, isolated: Any
    ) -> Any:
        def evaluate(group: tuple[Any, Any, Any]) -> Any:
            cross = _compute_covariances(self.term, X, group[0], geometry)[1]
            regression = cho_solve((group[1], True), cross)

            def compute_part(vector: Any) -> Any:
                diagonal, cross = _compute_covariances(self.term, X, vector, geometry)
                gram = lower_formula(self.term.compute_gram)(vector, geometry)
                return diagonal - (regression * (2 * cross - gram @ regression)).sum(axis=0)

            return jnp.maximum(jax.lax.map(compute_part, group[2]), 0)

        return jax.lax.map(evaluate, (hyperparameters, factors, isolated))


def _compute_covariances(
    term: GaussianProcessTerm, X: Any, vector: Any, geometry: Arrays
) -> tuple[Any, Any]:
    """k(x, x) and k(Z, x) for each row x."""
    diagonal = lower_formula(term.kernel.compute_diagonal)(X, term.kernel.split_vector(vector))
    return diagonal, lower_formula(term.compute_cross_covariance)(X, vector, geometry).T
