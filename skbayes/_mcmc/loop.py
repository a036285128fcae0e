"""The compiled inner loop: a bounded number of transitions of one chain.

Everything that differs between fits, or between warm-up and sampling, is an argument. One program
therefore serves any data of the same shape, any prior scale and any number of draws.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import xla_metadata_call

from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.splitmix import SPLITMIX
from skbayes._mcmc.step_size import get_step_sizes, init_averaging, update_averaging
from skbayes._mcmc.transition import KernelState, TransitionKernel

STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size")
HIGH_DIMENSION = 10_000


class ChainState(NamedTuple):
    """Of one chain or, with a leading axis, of several."""

    key: Any
    position: Any
    hyperparameters: Any
    averaging: Any  # see `step_size`

    @classmethod
    def create(
        cls,
        position: np.ndarray,
        hyperparameters: np.ndarray,
        rng: np.random.Generator,
        step_size_factor: float = 1,
    ) -> Self:
        keys = _create_keys(len(position), rng)
        nuts_step_size = step_size_factor * position.shape[1] ** -0.25
        step_sizes = np.full((len(position), 2), [nuts_step_size, 0.5])
        return cls(keys, position, hyperparameters, init_averaging(step_sizes))

    def fork(self, count: int, rng: np.random.Generator) -> Self:
        """`count` consecutive copies of each chain, with independent random numbers."""
        copies = type(self)(*(array.repeat(count, axis=0) for array in self))
        return copies._replace(key=_create_keys(len(copies.key), rng))


def _create_keys(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


class LoopOptions(NamedTuple):
    draw_count: Any  # at most the buffer's length
    thinning: Any
    is_adapting: Any
    target_accept: Any  # (2,)
    max_gradient_count: Any  # the loop returns at the first draw past this


class _LoopState(NamedTuple):
    key: Any
    state: KernelState
    averaging: Any
    buffer: Any
    iteration: Any  # -1 while the state is unevaluated
    gradient_count: Any = 0
    diverging: Any = False


def run_loop(
    kernel: TransitionKernel,
    buffer_length: int,
    chain_axis: str | None,
    chain: ChainState,
    options: LoopOptions,
    data: Any,
    metric: Any,
) -> tuple[ChainState, Any, Any]:
    """Return the chain's new state, the number of draws made, and a buffer that holds them.

    A buffer row is STATISTICS, the position, its gradient, the hyperparameters, their gradient,
    and the model's variables. Chains that are vectorized over `chain_axis` share their step sizes
    and stop together.
    """
    target = kernel.target
    is_high_dimensional = kernel.is_high_dimensional or len(chain.position) >= HIGH_DIMENSION

    def build_row(statistics: Any, state: KernelState, hyperparameter_gradient: Any) -> Any:
        point, hyperparameters, context = state
        # Only the variables are used, so the compiler drops the pass over the rows.
        variables = target.evaluate(point.z, context, data, metric)[1]
        logp = -point.potential_energy - target.get_log_jacobian(context)
        parts = [logp, *statistics, point.z, point.z_grad, hyperparameters, hyperparameter_gradient]
        return jnp.concatenate([jnp.ravel(p).astype(float) for p in [*parts, *variables.values()]])

    def iterate(loop: _LoopState) -> _LoopState:
        key, step_key = jax.random.split(loop.key)
        is_transition = loop.iteration >= 0
        step_sizes = get_step_sizes(loop.averaging, options.is_adapting) * is_transition
        state, info = kernel.step(step_key, loop.state, step_sizes, data, metric)
        accept_probs, gradient_count = info.accept_probs, info.gradient_count
        rejection_rates = (1 - options.target_accept) * jnp.array([info.rejection_rate_factor, 1])
        if chain_axis:
            accept_probs = jax.lax.pmean(jnp.stack(accept_probs), chain_axis)
            rejection_rates = jax.lax.pmean(rejection_rates, chain_axis)
            gradient_count = jax.lax.pmax(gradient_count, chain_axis)
        adapted = update_averaging(
            loop.averaging, accept_probs, rejection_rates, is_high_dimensional
        )
        # A kept draw reports the divergences of the iterations thinned away before it.
        diverging = (loop.diverging & (loop.iteration % options.thinning > 0)) | info.diverging
        statistics = info.energy, info.accept_probs[0], info.step_count, diverging, step_sizes[0]
        row = build_row(statistics, state, info.hyperparameter_gradient)
        row_index = jnp.maximum(loop.iteration, 0) // options.thinning
        return _LoopState(
            key=key,
            state=state,
            averaging=jnp.where(options.is_adapting & is_transition, adapted, loop.averaging),
            buffer=jax.lax.dynamic_update_index_in_dim(loop.buffer, row, row_index, 0),
            iteration=loop.iteration + 1,
            gradient_count=loop.gradient_count + gradient_count * is_transition,
            diverging=diverging,
        )

    def should_continue(loop: _LoopState) -> Any:
        is_within_budget = loop.gradient_count < options.max_gradient_count
        is_between_draws = loop.iteration % options.thinning > 0
        has_draws_left = loop.iteration < options.draw_count * options.thinning
        return has_draws_left & (is_within_budget | is_between_draws)

    arguments = chain.position, chain.hyperparameters, data, metric
    if isinstance(kernel, NUTSKernel):
        state, iteration = kernel.init_unevaluated(*arguments), -1
    else:
        state, iteration = kernel.init(*arguments), 0
    zeros = [0.0] * (len(STATISTICS) - 1)
    row_size = jax.eval_shape(build_row, zeros, state, chain.hyperparameters).size
    key = jax.random.wrap_key_data(chain.key, impl=SPLITMIX)
    start = _LoopState(key, state, chain.averaging, jnp.zeros((buffer_length, row_size)), iteration)
    run = partial(jax.lax.while_loop, should_continue, iterate)
    if isinstance(kernel, NUTSKernel) and kernel.forces_fusion and not chain_axis:
        # XLA compiles a loop as one CPU kernel only up to 64 array operations, unless told to.
        run = xla_metadata_call(run, xla_cpu_small_call=True, inlineable=False)
    end = run(start)
    chain = ChainState(
        jax.random.key_data(end.key), end.state.point.z, end.state.hyperparameters, end.averaging
    )
    return chain, end.iteration // options.thinning, end.buffer
