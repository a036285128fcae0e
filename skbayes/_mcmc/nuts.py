"""The No-U-Turn transition, built on NumPyro's `build_tree`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import IntegratorState, TreeInfo, build_tree
from numpyro.infer.util import ParamInfo

from skbayes._mcmc.integrators import Splitting, build_leapfrog, compute_kinetic_energy
from skbayes._mcmc.splitmix import sample_normal
from skbayes._mcmc.transition import KernelState, StepInfo, Target, evaluate_state

MAX_TREE_DEPTH = 10
MAX_SPLIT_TREE_DEPTH = 5  # as many gradients, with MAX_LEAF_GRADIENT_COUNT per leaf
MIN_SINGLE_LEAF_SUBSTEP_SIZE = 0.45  # only a nearly normal posterior allows one this large
# Nearer to pi the bulk ESS is higher, but the squares correlate, which raises the folded R-hat.
SINGLE_LEAF_LENGTH_RANGE = 1.9, 2.4
PLACEHOLDER_ENERGY = 1e300  # so high that any proposal is accepted


@dataclass(frozen=True)
class NUTSKernel:
    """Updates the position and leaves the hyperparameters fixed."""

    target: Target
    path_length: float  # a trajectory stops doubling at this length, even without a U-turn
    is_high_dimensional: bool = False
    forces_fusion: bool = False  # for a density of many operations that are all small
    splitting: Splitting | None = None  # in place of the leapfrog step

    def init(self, position: Any, hyperparameters: Any, data: Any, metric: Any) -> KernelState:
        context = self.target.build_context(hyperparameters, data, metric)
        return evaluate_state(self.target, position, hyperparameters, context, data, metric)

    def init_unevaluated(
        self, position: Any, hyperparameters: Any, data: Any, metric: Any
    ) -> KernelState:
        """A step of size 0 turns this into `init`'s state, so the gradient is compiled once."""
        point = ParamInfo(position, jnp.array(PLACEHOLDER_ENERGY, float), jnp.zeros_like(position))
        context = self.target.build_context(hyperparameters, data, metric)
        return KernelState(point, hyperparameters, context)

    def get_momentum_mask(self, metric: Any) -> Any:
        """0 for the coordinates that must not move."""
        return 1.0

    def bind_splitting(self, metric: Any) -> Splitting | None:
        return self.splitting

    def step(
        self, key: Any, state: KernelState, step_sizes: Any, data: Any, metric: Any
    ) -> tuple[KernelState, StepInfo]:
        def compute_potential(position: Any) -> Any:
            return self.target.evaluate(position, state.context, data, metric)[0]

        tree, substep_count = sample_tree(
            key,
            compute_potential,
            state.point,
            step_sizes[0],
            self.path_length,
            self.get_momentum_mask(metric),
            self.bind_splitting(metric),
        )
        step_count = tree.num_proposals * substep_count
        point = ParamInfo(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad)
        return state._replace(point=point), StepInfo(
            energy=tree.z_proposal_energy,
            accept_probs=(tree.sum_accept_probs / tree.num_proposals, 0.0),
            step_count=step_count,
            gradient_count=step_count * (len(self.splitting.rotations) if self.splitting else 1),
            diverging=tree.diverging,
            hyperparameter_gradient=jnp.zeros_like(state.hyperparameters),
            rejection_rate_factor=self.get_rejection_rate_factor(step_sizes[0]),
        )

    def get_rejection_rate_factor(self, step_size: Any) -> Any:
        """A short tree has few proposals, so a rejection wastes more of it."""
        if self.splitting:
            return jnp.where(step_size > MIN_SINGLE_LEAF_SUBSTEP_SIZE, 0.6, 1)
        return jnp.where(step_size > 1.1, 0.25, 1)


def sample_tree(
    key: Any,
    potential: Callable[[Any], Any],
    start: ParamInfo,
    step_size: Any,
    path_length: float,
    momentum_mask: Any = 1.0,
    splitting: Splitting | None = None,
) -> tuple[TreeInfo, Any]:
    """Draw a momentum, and return one trajectory from `start` and its substeps per leaf."""
    momentum_key, key = jax.random.split(key)
    momentum = sample_normal(momentum_key, start.z.shape) * momentum_mask
    if splitting:
        length_key, key = jax.random.split(key)
        step_size, count, is_single_leaf = _choose_leaf(
            length_key, splitting, path_length, step_size
        )
        advance, max_depth = splitting.build_step(potential, step_size, count), MAX_SPLIT_TREE_DEPTH
    else:
        # A step size this large is only reached where one or three steps decorrelate the draws.
        count, is_single_leaf = 1, step_size > 1.6
        advance, max_depth = build_leapfrog(potential, step_size), MAX_TREE_DEPTH
    leaf_length = step_size * count
    depth = jnp.log2(path_length / leaf_length + 1).clip(2, max_depth)
    depth = jnp.where(is_single_leaf | (step_size == 0), 1, jnp.where(leaf_length > 0.85, 2, depth))
    tree = build_tree(
        advance,
        compute_kinetic_energy,
        IntegratorState(start.z, momentum, start.potential_energy, start.z_grad),
        jnp.ones_like(momentum),
        leaf_length,
        key,
        max_tree_depth=(depth, max_depth),
    )
    return tree, count


def _choose_leaf(
    key: Any, splitting: Splitting, path_length: float, step_size: Any
) -> tuple[Any, Any, Any]:
    """The size and the number of a leaf's substeps, and whether the tree has only that leaf.

    The expected distance to the next draw is the whole trajectory with one leaf, two thirds of it
    with three, and half with many.
    """
    is_single_leaf = step_size > MIN_SINGLE_LEAF_SUBSTEP_SIZE
    # A single leaf of fixed length could equal a direction's period, which would then never move.
    length = jax.random.uniform(key, (), float, *SINGLE_LEAF_LENGTH_RANGE)
    count = splitting.count_substeps(jnp.where(is_single_leaf, length, path_length / 3), step_size)
    return jnp.where(is_single_leaf, length / count, step_size), count, is_single_leaf
