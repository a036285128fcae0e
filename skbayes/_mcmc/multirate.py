"""An integrator that halves its substep where the position predicts a stiff density.

Kicks lie on a fine grid of times. Each has a weight that depends on the position alone, so the
integrator is reversible and preserves volume, and needs no Hastings correction. A kick of weight 0
is skipped with its gradient, which leaves one kick per substep where the density is not stiff.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState

from skbayes._mcmc.integrators import Splitting

MAX_HALVING_COUNT = 3
GRID_SIZE = 2**MAX_HALVING_COUNT  # grid points per substep
# The log curvature, relative to the typical one, over which the first halving takes effect. An
# abrupt change would cause an error in the energy.
RAMP_START, RAMP_WIDTH = 1.1, 0.7


@dataclass(frozen=True, kw_only=True)
class MultirateSplitting(Splitting):
    """The log curvature, relative to the typical one, is `slopes @ position[indices]`."""

    kicks: tuple[float, ...] = (0.5, 0.5)
    rotations: tuple[float, ...] = (1.0,)
    indices: tuple[int, ...]
    slopes: Any = None  # changes during warm-up, so a kernel sets it from the metric

    def build_step(
        self, potential: Callable[[Any], Any], substep_size: Any, substep_count: Any
    ) -> Callable[..., Any]:
        offsets = np.arange(1, GRID_SIZE + 1)
        angles = substep_size * offsets / GRID_SIZE
        cosines, sines = jnp.cos(angles), jnp.sin(angles)

        def project(vector: Any) -> Any:
            return sum(self.slopes[i] * vector[index] for i, index in enumerate(self.indices))

        def advance(signed_step: Any, inverse_mass: Any, start: IntegratorState) -> IntegratorState:
            sign = jnp.sign(signed_step)

            def advance_to_next_kick(state: Any) -> Any:
                time, weight, position, momentum, gradient = state
                momentum = momentum - sign * substep_size * weight * (gradient - position)
                log_curvatures = cosines * project(position) + sign * sines * project(momentum)
                weights = _compute_kick_weights(log_curvatures, time + offsets)
                index = jnp.argmax(weights > 0)
                time, cosine, sine = time + index + 1, cosines[index], sign * sines[index]
                rotated = cosine * position + sine * momentum
                momentum = cosine * momentum - sine * position
                return time, weights[index], rotated, momentum, jax.grad(potential)(rotated)

            position, momentum, _, gradient = start
            _, weight, position, momentum, gradient = jax.lax.while_loop(
                lambda state: state[0] < substep_count * GRID_SIZE,
                advance_to_next_kick,
                (0, _compute_kick_weights(project(position), 0) / 2, position, momentum, gradient),
            )
            momentum = momentum - sign * substep_size * weight / 2 * (gradient - position)
            return IntegratorState(position, momentum, potential(position), gradient)

        return advance


def _compute_kick_weights(log_curvature: Any, time: Any) -> Any:
    """The share of a substep that the kick at grid point `time` covers."""
    # A divergent trajectory must still have a kick at the end of each substep.
    excess, weight = jnp.nan_to_num(log_curvature) - RAMP_START, 1.0 * (time % GRID_SIZE == 0)
    for index in range(MAX_HALVING_COUNT):
        # A fourfold curvature moves half of each kick to the midpoint between two kicks.
        period = GRID_SIZE >> index
        change = 1.0 * (time % period == period // 2) - (time % period == 0)
        ramp = jnp.clip((excess - index * np.log(4)) / RAMP_WIDTH, 0, 1)
        weight += ramp * change / 2 ** (index + 1)
    return weight
