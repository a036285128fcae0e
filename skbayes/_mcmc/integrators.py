"""Integrators of Hamiltonian dynamics with a unit mass matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import IntegratorState

MAX_LEAF_GRADIENT_COUNT = 32


def compute_kinetic_energy(inverse_mass: Any, momentum: Any) -> Any:
    return (momentum * momentum).sum() / 2


def build_leapfrog(potential: Callable[[Any], Any], step_size: Any) -> Callable[..., Any]:
    """A leapfrog step that is exact for a standard normal, in the form `build_tree` takes.

    The closer the target is to a standard normal, the larger `step_size` can be, in any dimension.
    """
    half_tangent, sine = jnp.tan(step_size / 2), jnp.sin(step_size)

    def leapfrog(signed_step: Any, inverse_mass: Any, state: IntegratorState) -> IntegratorState:
        kick, drift = jnp.sign(signed_step) * half_tangent, jnp.sign(signed_step) * sine
        position, momentum, _, gradient = state
        momentum = momentum - kick * gradient
        position = position + drift * momentum
        energy, gradient = jax.value_and_grad(potential)(position)
        return IntegratorState(position, momentum - kick * gradient, energy, gradient)

    return leapfrog


@dataclass(frozen=True)
class Splitting:
    """A substep: a standard normal's rotations between kicks by the remainder of the force.

    In thousands of dimensions updating the tree and computing the energy take nearly as long as a
    gradient. A leaf of several substeps does each once.
    """

    kicks: tuple[float, ...]  # as shares of the substep; both are palindromes that sum to 1
    rotations: tuple[float, ...]

    def count_substeps(self, min_length: Any, substep_size: Any) -> Any:
        """How many substeps cover `min_length`, within MAX_LEAF_GRADIENT_COUNT."""
        max_count = MAX_LEAF_GRADIENT_COUNT // len(self.rotations)
        count = jnp.ceil(min_length / substep_size).clip(max=max_count)
        return jnp.where(substep_size > 0, count, 1).astype(int)

    def build_step(
        self, potential: Callable[[Any], Any], substep_size: Any, substep_count: Any
    ) -> Callable[..., Any]:
        """A leaf of `substep_count` substeps, in the form `build_tree` takes."""
        stage_count, kicks = len(self.rotations), substep_size * jnp.array(self.kicks)
        angles = substep_size * jnp.array(self.rotations)
        cosines, sines = jnp.cos(angles), jnp.sin(angles)

        def advance(signed_step: Any, inverse_mass: Any, start: IntegratorState) -> IntegratorState:
            sign = jnp.sign(signed_step)

            def apply_stage(index: Any, state: Any) -> Any:
                (position, momentum, gradient), stage = state, index % stage_count
                # A substep's last kick joins the first kick of the next.
                kick = kicks[stage] + kicks[-1] * ((stage == 0) & (index > 0))
                momentum = momentum - sign * kick * (gradient - position)
                cosine, sine = cosines[stage], sign * sines[stage]
                rotated = cosine * position + sine * momentum
                return rotated, cosine * momentum - sine * position, jax.grad(potential)(rotated)

            position, momentum, _, gradient = start
            position, momentum, gradient = jax.lax.fori_loop(
                0, substep_count * stage_count, apply_stage, (position, momentum, gradient)
            )
            momentum = momentum - sign * kicks[-1] * (gradient - position)
            return IntegratorState(position, momentum, potential(position), gradient)

        return advance


# The most accurate, for thousands of mildly stiff ones (Blanes, Casas and Sanz-Serna, 2014).
FOUR_STAGES = Splitting(
    (0.071354, 0.268549, 0.320194, 0.268549, 0.071354), (0.191668, 0.308332, 0.308332, 0.191668)
)
