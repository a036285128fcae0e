"""An exact Gibbs update for the horseshoe: swap a large coefficient with another column's.

With more columns than rows, many sets of columns explain the data about equally well. NUTS moves
between them only by shrinking one coefficient and growing another, which is rare. The prior is
exchangeable, so a swap is accepted on the likelihood alone.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from skbayes._backend.float32_gradient import Float32GradientDensity
from skbayes._backend.lowering import Density, lower_formula, lower_model
from skbayes._data.dataset import Arrays
from skbayes._inference.linear.single_precision import SinglePrecision
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.drivers import Window
from skbayes._mcmc.gibbs import GibbsKernel, UpdateInfo
from skbayes._mcmc.integrators import Splitting
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.multirate import MultirateSplitting
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.transition import KernelState, TransitionKernel, evaluate_state
from skbayes._mcmc.whitening import AffineMap, WhitenedTarget, WhiteningAdapter
from skbayes._model.component import BuildContext
from skbayes._model.families.base import OrderedFamily
from skbayes._model.model import Model
from skbayes._model.priors import NORMAL
from skbayes._model.reparameterization import Prior
from skbayes._model.terms.linear import LinearTerm

SOURCE_COUNT = 16  # the largest coefficients, for which swaps are proposed
ROUND_COUNT = 16  # proposals per source in one update
GLOBAL_SCALE_SPEED = 2.0
# The likelihood's curvature follows the squared norm of the coefficients, which is proportional to
# these powers. Only the last can be fixed. In their upper tail the typical substep is unstable.
CURVATURE_EXPONENTS = {"slab_variance": 0.5, "prior_scale_raw": 1.0}
PATH_LENGTH = 4.5  # the global scale moves only as the local ones cross their tails
# Up to this information on a coefficient, partial centering gains less than it costs.
MAX_NONCENTERED_INFORMATION = 0.5
MAX_FLOAT32_MAGNITUDE = 1e6  # the gradient contains the cube of the global scale


class CoefficientSwaps(ModelTransform):
    name = "swaps"

    def is_useful(self, problem: Problem) -> bool:
        term = problem.dense_term
        if term is None or term.prior.family != "horseshoe" or term.signs:
            return False
        row_count = int(np.count_nonzero(problem.data["weight"]))
        return problem.has_default_adapter and term.slope_count > max(row_count, SOURCE_COUNT)

    def apply(self, problem: Problem) -> Problem:
        # With equal coordinates for all coefficients, swapping raw values swaps coefficients.
        information = problem.data["coef_information"]
        equal = np.full_like(information, np.median(information))
        data = problem.data.with_constants(coef_information=equal)
        single = SinglePrecision()  # which leaves alone a problem that has an adapter of its own
        problem = single.apply(problem) if single.is_applicable(problem) else problem
        model, term = problem.model, problem.dense_term
        if term is not None and equal[0] <= MAX_NONCENTERED_INFORMATION:
            model = model.replace_term(term.convert(_NoncenteredLinearTerm))
        return replace(problem, model=model, data=data, create_adapter=_create_adapter)


class _NoncenteredLinearTerm(LinearTerm):
    def create_slope_prior(self, context: BuildContext) -> Prior:
        raw = Prior.from_distribution(NORMAL.full, "coef_raw", 1.0, shape=self.slope_shape)
        return raw.scale(self.prior.build_sd(context, self.variable, self.slope_shape))


def _create_adapter(problem: Problem) -> tuple[Adapter, Any]:
    arrays = problem.data.arrays
    density = lower_model(problem.model, arrays, problem.float32_rows)
    columns = ((arrays["X"] - arrays["X_center"]) * arrays["coef_unit"]).T.copy()
    # The work on coefficients takes as long as that on rows. Close cutpoints need float64.
    is_float32 = (
        problem.float32_rows
        and not isinstance(problem.model.family, OrderedFamily)
        and max(1 / arrays["prior_scale_prior"], abs(columns).max()) < MAX_FLOAT32_MAGNITUDE
    )
    swap = SwapUpdate(Float32GradientDensity(density) if is_float32 else density, problem.model)
    adapter = SwapAdapter(
        swap.density,
        problem.gradient_cost,
        has_mode=False,
        swap=swap,
        columns=columns,
        unit=arrays["coef_unit"],
        signed_counts=np.zeros(len(swap.indices)),
    )
    return adapter, arrays


class SwapMetric(NamedTuple):
    affine: AffineMap  # diagonal
    columns: Any  # (columns, rows): what a coefficient of one unit adds to eta
    proposal_weight: Any  # of each coefficient as a target
    sign: Any  # each coefficient's usual one
    curvature_slopes: Any  # see MultirateSplitting

    def __call__(self, u: Any) -> Any:
        return self.affine(u)


@dataclass(frozen=True)
class SwapUpdate:
    density: Density | Float32GradientDensity
    model: Model

    @property
    def indices(self) -> np.ndarray:
        """(coefficients, 2): the indices in the position of each raw value and log local scale."""
        names = "coef_raw", "coef_local_scale"
        return np.column_stack([self.density.get_indices(name) for name in names])

    def __call__(
        self, key: Any, state: KernelState, step_size: Any, data: Arrays, metric: SwapMetric
    ) -> tuple[KernelState, UpdateInfo]:
        family, x = self.model.family, metric(state.point.z)
        variables = self.density.evaluate(x, state.context)[1]
        parameters = {name: variables[name] for name in family.dims}
        parameters |= family.get_outcome_arrays(data)
        coef = (variables["coef"].T / data["coef_unit"]).T
        eta = self.model.predictor.compute_eta(variables, data)

        def compute_log_likelihood(eta: Any) -> Any:
            pointwise = lower_formula(family.compute_log_likelihood)(data["y"], eta, parameters)
            return data["weight"] @ pointwise

        def get_direction(index: Any) -> Any:
            if not family.class_shape:
                return metric.columns[index]
            column, label = jnp.divmod(index, family.class_shape[0])
            return jnp.outer(metric.columns[column], jnp.arange(family.class_shape[0]) == label)

        def propose(carry: Any, proposal: Any) -> Any:
            values, sources, eta, log_likelihood = carry
            rank, target_index, uniform = proposal
            source_index = sources[rank]
            source, target = values[source_index], values[target_index]
            sign = metric.sign[source_index] * metric.sign[target_index]
            flip = jnp.array([sign, sign, 1])
            direction = get_direction(target_index) - sign * get_direction(source_index)
            change = (sign * source[0] - target[0]) * direction
            proposed = compute_log_likelihood(eta + change)
            # A coefficient keeps its rank, so the reverse move proposes `source_index` for it.
            is_accepted = (
                uniform * metric.proposal_weight[target_index]
                < jnp.exp(proposed - log_likelihood) * metric.proposal_weight[source_index]
            )

            def swap(values: Any, sources: Any, eta: Any, log_likelihood: Any) -> Any:
                sources = jnp.where(sources == target_index, source_index, sources)
                values = values.at[source_index].set(flip * target)
                values = values.at[target_index].set(flip * source)
                return values, sources.at[rank].set(target_index), eta + change, proposed

            return jax.lax.cond(is_accepted, swap, lambda *unchanged: unchanged, *carry), None

        for_targets, uniforms = jax.random.uniform(key, (2, ROUND_COUNT * SOURCE_COUNT))
        cumulative = metric.proposal_weight.cumsum()
        targets = jnp.searchsorted(cumulative, for_targets * cumulative[-1])
        proposals: Any = np.tile(np.arange(SOURCE_COUNT), ROUND_COUNT), targets, uniforms
        values = jnp.column_stack([coef.ravel(), x[self.indices]])
        sources = jax.lax.top_k(abs(values[:, 0]).astype(np.float32), SOURCE_COUNT)[1]
        carry: Any = values, sources, eta, compute_log_likelihood(eta)
        values = jax.lax.scan(propose, carry, proposals)[0][0]
        position = (
            x.at[self.indices].set(values[:, 1:]) - metric.affine.center
        ) / metric.affine.factor
        target = WhitenedTarget(self.density)
        state = evaluate_state(target, position, state.hyperparameters, state.context, data, metric)
        return state, UpdateInfo(0.0, 5, False, state.hyperparameters)


@dataclass(frozen=True)
class _MultirateKernel(NUTSKernel):
    def bind_splitting(self, metric: SwapMetric) -> Splitting:
        assert isinstance(self.splitting, MultirateSplitting)
        return replace(self.splitting, slopes=metric.curvature_slopes)


@dataclass(frozen=True, kw_only=True)
class SwapAdapter(WhiteningAdapter):
    """Also learns which coefficients are often large, and with which sign."""

    swap: SwapUpdate
    columns: np.ndarray
    unit: np.ndarray
    signed_counts: np.ndarray

    @property
    def scale_indices(self) -> np.ndarray:
        """The indices in the position of the CURVATURE_EXPONENTS that are sampled."""
        return np.concatenate([self.swap.density.get_indices(name) for name in CURVATURE_EXPONENTS])

    @property
    def nuts(self) -> NUTSKernel:
        return _MultirateKernel(
            WhitenedTarget(self.density),
            PATH_LENGTH,
            is_high_dimensional=True,
            splitting=MultirateSplitting(indices=tuple(self.scale_indices.tolist())),
        )

    @property
    def kernel(self) -> TransitionKernel:
        return GibbsKernel(self.nuts, self.swap)

    @property
    def metric(self) -> SwapMetric:
        # Opposite signs cancel, as they should for a coefficient that is large by chance.
        counts = abs(self.signed_counts)
        sign = np.where(self.signed_counts < 0, -1.0, 1.0)
        weight = counts + 0.1 * (counts.mean() or 1)
        # Warm-up centers the position on the posterior mean, and its scales are logarithms.
        factors = self.affine.factor[self.scale_indices]
        slopes = factors * [*CURVATURE_EXPONENTS.values()][: len(factors)]
        return SwapMetric(self.affine, self.columns, weight, sign, slopes)

    def update(self, chains: ChainState, window: Window) -> tuple[Self, ChainState, bool]:
        coef = (window.variables["coef"].T / self.unit).T.reshape(len(self.signed_counts), -1)
        is_large = abs(coef) >= np.partition(abs(coef), -SOURCE_COUNT, axis=0)[-SOURCE_COUNT]
        counts = self.signed_counts + (np.sign(coef) * is_large).sum(axis=1)
        adapter, chains, is_adequate = super().update(chains, window)
        # The step size suits thousands of coordinates, so a single one can move much faster.
        speed = np.ones(self.density.size)
        speed[self.swap.density.get_indices("prior_scale_raw")] = GLOBAL_SCALE_SPEED
        affine = adapter.affine.compose(np.zeros_like(speed), speed)
        chains = chains._replace(position=chains.position / speed)
        return replace(adapter, affine=affine, signed_counts=counts), chains, is_adequate
