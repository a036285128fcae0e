"""Step size adaptation by NumPyro's dual averaging.

The state is (5, 2): the last and the average log step size, the mean error, the iteration count and
the shrinkage point, for NUTS and for the Gibbs update.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import dual_averaging

MAX_STEP_SIZE = 1.9  # just over a quarter period of a standard normal, so draws anticorrelate


def init_averaging(step_sizes: np.ndarray) -> np.ndarray:
    log_step, zero = np.log(step_sizes), np.zeros_like(step_sizes)
    return np.stack([log_step, log_step, zero, zero, log_step], axis=-2)


def get_step_sizes(averaging: Any, is_adapting: Any) -> Any:
    return jnp.minimum(jnp.exp(jnp.where(is_adapting, averaging[0], averaging[1])), MAX_STEP_SIZE)


def update_averaging(
    averaging: Any, accept_probs: Any, rejection_rates: Any, is_high_dimensional: bool
) -> Any:
    # Over a short warm-up the default gain oscillates and ends at a low step size. That is a
    # useful margin in few dimensions, but in many it only shortens the trajectories.
    _, update = dual_averaging(gamma=0.2 if is_high_dimensional else 0.05)
    return jnp.stack(update(1 - rejection_rates - jnp.array(accept_probs), tuple(averaging)))


def pool_averaging(averaging: np.ndarray) -> np.ndarray:
    """Restart every chain's (chains, 5, 2) state from the median step size."""
    median = np.exp(np.median(averaging[:, 1], axis=0).clip(max=np.log(MAX_STEP_SIZE)))
    return init_averaging(np.tile(median, (len(averaging), 1)))


def cap_averaging(averaging: np.ndarray, max_step_size: float) -> np.ndarray:
    capped = np.minimum(averaging[:, :2], np.log(max_step_size))
    return np.concatenate([capped, averaging[:, 2:]], axis=1)
