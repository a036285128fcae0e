"""Gibbs updates of a GP's hyperparameters, with the position e fixed."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.util import ParamInfo

from skbayes._mcmc.gibbs import UpdateInfo
from skbayes._mcmc.nuts import sample_tree
from skbayes._mcmc.transition import KernelState, Target, evaluate_state

PROPOSAL_DEGREES_OF_FREEDOM = 5  # heavy tails cover those of the amplitude


@dataclass(frozen=True)
class MetropolisUpdate:
    target: Target
    proposal_count: int

    def __call__(
        self, key: Any, state: KernelState, step_size: Any, data: Any, metric: Any
    ) -> tuple[KernelState, UpdateInfo]:
        conditional = metric.conditional
        mean = conditional.compute_mean(self.target, state.point.z, data, metric)
        # A second overrelaxed proposal would undo the first.
        max_angle = conditional.max_angle if self.proposal_count == 1 else jnp.pi / 2

        def step(current: KernelState, key: Any) -> tuple[KernelState, Any]:
            proposal_key, key = jax.random.split(key)
            for_size, for_acceptance = jax.random.uniform(key, (2,))
            # Mix in short steps: in a tail, a long one is nearly always rejected.
            angle = max_angle * jnp.minimum(step_size, 1) * jnp.minimum(0.1 + 5 * for_size, 1)
            x = conditional.inverse_factor @ (current.hyperparameters - mean)
            x, log_ratio = _propose(proposal_key, x, angle)
            values = mean + conditional.factor @ x
            proposed = _move_state(self.target, current, values, data, metric)
            log_ratio += current.point.potential_energy - proposed.point.potential_energy
            accept_prob = jnp.where(jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio, 0)))
            is_accepted = for_acceptance < accept_prob
            return jax.lax.cond(is_accepted, lambda: proposed, lambda: current), accept_prob

        state, accept_probs = jax.lax.scan(step, state, jax.random.split(key, self.proposal_count))
        zeros = jnp.zeros_like(state.hyperparameters)
        return state, UpdateInfo(accept_probs.mean(), self.proposal_count, False, zeros)


@dataclass(frozen=True)
class NUTSUpdate:
    target: Target

    def __call__(
        self, key: Any, state: KernelState, step_size: Any, data: Any, metric: Any
    ) -> tuple[KernelState, UpdateInfo]:
        def compute_potential(values: Any) -> Any:
            context = self.target.build_context(values, data, metric)
            return self.target.evaluate(state.point.z, context, data, metric)[0]

        values = state.hyperparameters
        start = ParamInfo(values, *jax.value_and_grad(compute_potential)(values))
        # Every step factorizes, and more than seven steps gain less than they cost.
        tree, _ = sample_tree(key, compute_potential, start, step_size, 6.9 * step_size)
        accept_prob = tree.sum_accept_probs / tree.num_proposals
        info = UpdateInfo(accept_prob, 3 * tree.num_proposals, tree.diverging, tree.z_proposal_grad)
        return _move_state(self.target, state, tree.z_proposal, data, metric), info


def _move_state(
    target: Target, state: KernelState, hyperparameters: Any, data: Any, metric: Any
) -> KernelState:
    context = target.build_context(hyperparameters, data, metric)
    return evaluate_state(target, state.point.z, hyperparameters, context, data, metric)


def _propose(key: Any, w: Any, angle: Any) -> tuple[Any, Any]:
    """A step that leaves a standard Student-t invariant, and its log Hastings ratio.

    Its correlation with `w` is the cosine of `angle`.
    """
    degrees = PROPOSAL_DEGREES_OF_FREEDOM + len(w)
    noise, for_scale = jnp.split(jax.random.normal(key, (len(w) + degrees,)), [len(w)])
    before = PROPOSAL_DEGREES_OF_FREEDOM + w @ w
    proposal = (
        jnp.cos(angle) * w + jnp.sin(angle) * jnp.sqrt(before / (for_scale @ for_scale)) * noise
    )
    after = PROPOSAL_DEGREES_OF_FREEDOM + proposal @ proposal
    return proposal, degrees / 2 * jnp.log(after / before)
