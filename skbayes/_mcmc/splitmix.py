"""The SplitMix64 generator (Steele, Lea and Flood, 2014), as a JAX key type.

NUTS splits a key at every leapfrog step. With JAX's own generators, which are ciphers, that is
most of the code to compile and much of a small model's running time.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl


def _compute_outputs(key: Any, counts: Any) -> Any:
    """The outputs numbered `counts` of the generator whose state is `key`."""
    z = jax.lax.bitcast_convert_type(key, np.uint64) + counts * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _generate(key: Any, shape: tuple[int, ...]) -> Any:
    return _compute_outputs(key, 1 + jax.lax.iota(np.uint64, math.prod(shape)).reshape(shape))


def _to_key(state: Any) -> Any:
    return jax.lax.bitcast_convert_type(state, np.uint32)


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _to_key(jnp.uint64(seed)),
    split=lambda key, shape: _to_key(_generate(key, shape)),
    random_bits=lambda key, width, shape: _generate(key, shape).astype(f"uint{width}"),
    fold_in=lambda key, count: _to_key(_compute_outputs(key, ~jnp.uint64(count))),
    name="splitmix64",
)


def sample_normal(key: Any, shape: tuple[int, ...]) -> Any:
    """By the Box-Muller method. JAX's inverse error function is a fifth of the code to compile."""
    for_radius, for_angle = jax.random.uniform(key, (2, *shape))
    return jnp.sqrt(-2 * jnp.log(1 - for_radius)) * jnp.cos(2 * np.pi * for_angle)
