"""Coordinates in which a GP's latent values barely depend on its hyperparameters.

Given the hyperparameters, u = (f at the inducing points, intercept) is linear in standard normal v.
Take a Gaussian approximation of the likelihood, exp(b'u - |t - G u|^2 / 2), with few rows in G.
Under it v is normal with precision I + J'J, where J = G du/dv, and we write v = mean + T e with
T T' its covariance. Then e is nearly standard normal for any hyperparameters: NUTS updates e
without a factorization, and a Gibbs update changes the hyperparameters with e fixed. Where classes
nearly separate, the best b, t and G change with the hyperparameters, so they are functions of them.

The parameters of the family and of other terms, here called nuisance, are affine in their entries
of e and in the log hyperparameters.

The approximation only selects coordinates. The density is the model's, so the posterior is exact.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from skbayes._backend.lowering import Density
from skbayes._data.dataset import Arrays
from skbayes._inference.gp.conditional import Conditional
from skbayes._mcmc.whitening import AffineMap

MAX_EXPANSION_RADIUS = 4.0


class PseudoData(NamedTuple):
    rows: Arrays  # b, then the rows of G, in one part for each variable of u
    targets: Any  # t


class GaussianApproximation(NamedTuple):
    """The tuned arrays. A chain holds w, and `to_log_hyperparameters` reads center + factor w."""

    center: Any
    factor: Any
    reference_logs: Any  # of the length scales that z holds as relevances; otherwise NaN
    typical_logs: Any
    # log(mean f^2 / link variance) = growth'(1, logs - typical_logs). Where f exceeds the link's
    # noise, the likelihood constrains it less tightly the larger it is.
    growth: Any
    pseudo_data: PseudoData  # stacked coefficients of `compute_monomials`, or of its first entry
    expansion_units: Any  # from logs - typical_logs to the argument of `compute_monomials`
    nuisance: AffineMap  # at `typical_logs`
    nuisance_slopes: Any  # (nuisance parameters, hyperparameters)
    conditional: Conditional | None = None  # only the Metropolis update reads it


class LowRankRoot(NamedTuple):
    """T = I - J' core J, for a J of few rows (Andrews, 1968)."""

    J: Any
    core: Any

    @classmethod
    def solve(cls, J: Any, natural_mean: Any) -> tuple[Any, Self, Any]:
        """The mean of v, T, and a Cholesky factor whose determinant is the inverse of T's."""
        identity = jnp.eye(len(J))
        C = jnp.linalg.cholesky(identity + J @ J.T)
        core = solve_triangular(C + identity, identity, lower=True)
        core = solve_triangular(C, core, lower=True, trans=1)
        shrinkage = cho_solve((C, True), J @ natural_mean.astype(J.dtype)).astype(J.dtype) @ J
        return natural_mean - shrinkage, cls(J, core), C

    def multiply(self, e: Any) -> Any:
        projection = self.core @ (self.J @ e.astype(self.J.dtype))
        return e - projection.astype(self.J.dtype) @ self.J


class TriangularRoot(NamedTuple):
    """T = U^-1, where U'U = I + J'J. It is cheaper when J is nearly square."""

    U: Any

    @classmethod
    def solve(cls, J: Any, natural_mean: Any) -> tuple[Any, Self, Any]:
        U = jnp.linalg.cholesky(jnp.eye(len(natural_mean)) + J.T @ J).T
        return cho_solve((U.T, True), natural_mean), cls(U), U

    def multiply(self, e: Any) -> Any:
        return solve_triangular(self.U.T, e, lower=True, trans=1)


class Context(NamedTuple):
    factors: Any
    mean: Any
    root: LowRankRoot | TriangularRoot
    log_jacobian: Any  # of the map from w and e


@dataclass(frozen=True)
class GPTarget:
    """Its `data` are the density's prepared constants."""

    density: Density
    dtype: str  # of the products with J

    @property
    def nuisance_indices(self) -> np.ndarray:
        latent = [self.density.get_indices(name) for name in ("f_raw", "intercept_raw")]
        return np.setdiff1d(np.arange(self.density.size), np.concatenate(latent))

    def build_context(self, hyperparameters: Any, data: Any, metric: Any) -> Context:
        z = metric.center + metric.factor @ hyperparameters
        logs, log_jacobian = to_log_hyperparameters(z, metric.reference_logs)
        # The barrier keeps XLA from repeating a factor's conversion inside each product with it.
        factors = jax.lax.optimization_barrier(self.density.factorize(logs, data))

        def compute_u(v: Any) -> Arrays:
            variables = self.density.evaluate(v, data, factors)[1]
            return {name: variables[name] for name in metric.pseudo_data.rows}

        _, transpose = jax.vjp(compute_u, jnp.zeros(self.density.size))
        change = logs - metric.typical_logs
        monomials = compute_monomials(metric.expansion_units @ change)
        rows, targets = jax.tree.map(
            lambda parts: sum(part * monomials[i] for i, part in enumerate(parts)),
            metric.pseudo_data,
        )
        # Fused with the next operations, the concatenation in `transpose` is several times slower.
        rows = jax.lax.optimization_barrier(jax.vmap(transpose)(rows)[0])
        scale = compute_row_scale(metric.growth, change)
        J = (scale * rows[1:]).astype(self.dtype)
        natural_mean = scale * rows[0] + targets.astype(self.dtype) @ J
        is_square = 4 * len(J) > 3 * len(natural_mean)
        mean, root, C = (TriangularRoot if is_square else LowRankRoot).solve(J, natural_mean)
        if len(indices := self.nuisance_indices):
            shift = metric.nuisance_slopes @ change
            mean = mean.at[indices].set(metric.nuisance.center + shift)
            log_jacobian += jnp.linalg.slogdet(metric.nuisance.factor)[1]
        return Context(factors, mean, root, log_jacobian - jnp.log(jnp.diag(C)).sum())

    def evaluate(
        self, position: Any, context: Context, data: Any, metric: Any
    ) -> tuple[Any, Arrays]:
        if len(indices := self.nuisance_indices):  # J is 0 there, so T leaves them as they are
            position = position.at[indices].set(metric.nuisance.factor @ position[indices])
        v = context.mean + context.root.multiply(position)
        logp, variables = self.density.evaluate(v, data, context.factors)
        return -logp - context.log_jacobian, variables

    def get_log_jacobian(self, context: Context) -> Any:
        return context.log_jacobian


def compute_monomials(w: Any, math: Any = jnp) -> Any:
    """Up to degree two, and bounded so that they do not extrapolate far."""
    w = w / math.sqrt(math.maximum(w @ w / MAX_EXPANSION_RADIUS**2, 1))
    values = math.append(1.0, w)
    return math.outer(values, values)[np.triu_indices(len(values))]


def compute_row_scale(growth: Any, log_change: Any, math: Any = jnp) -> Any:
    """What multiplies b and G, when the log hyperparameters differ from the typical ones."""
    typical, actual = math.exp(growth[0]), math.exp(growth[0] + growth[1:] @ log_change)
    return math.sqrt((1 + typical) / (1 + actual))


def to_log_hyperparameters(z: Any, reference_logs: Any) -> tuple[Any, Any]:
    """The log hyperparameters and the log Jacobian. Where `reference_logs` is NaN they are z.

    The data constrain a short length scale tightly and a long one loosely, and a column can change
    between the two. One step size suits both if z varies as 1 / length below the reference.
    """
    is_other, log_relevance = jnp.isnan(reference_logs), jnp.log(jax.nn.softplus(z))
    log_derivatives = jnp.where(is_other, 0, jax.nn.log_sigmoid(z) - log_relevance)
    return jnp.where(is_other, z, reference_logs - log_relevance), log_derivatives.sum()


def from_log_hyperparameters(logs: np.ndarray, reference_logs: np.ndarray) -> np.ndarray:
    relevance = np.exp(reference_logs - logs)
    return np.where(np.isnan(reference_logs), logs, relevance + np.log(-np.expm1(-relevance)))
