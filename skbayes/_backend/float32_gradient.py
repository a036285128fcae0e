"""A density whose gradient alone is in float32.

Hamiltonian Monte Carlo is exact with any force that is a function of the position, so rounding
errors in the gradient affect only the acceptance rate.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from skbayes._backend.compilation import lock_graphs
from skbayes._backend.lowering import Density
from skbayes._data.dataset import Arrays


@dataclass(frozen=True)
class Float32GradientDensity:
    density: Density

    @property
    def size(self) -> int:
        return self.density.size

    def get_indices(self, name: str) -> np.ndarray:
        return self.density.get_indices(name)

    def prepare(self, arrays: Arrays) -> Any:
        constants = self.density.prepare(arrays)
        return constants, jax.tree.map(_to_float32, constants)

    def evaluate(self, position: Any, constants: Any) -> tuple[Any, Arrays]:
        value, variables = self.density.evaluate(jax.lax.stop_gradient(position), constants[0])
        return _attach_gradient(self.density, value, position, constants[1]), variables


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach_gradient(density: Density, value: Any, position: Any, constants: Any) -> Any:
    return value


@_attach_gradient.defjvp
def _compute_tangent(density: Density, primals: Any, tangents: Any) -> tuple[Any, Any]:
    value, position, constants = primals
    position = _to_float32(position)
    # The graph's float64 constants would otherwise promote the arrays.
    with lock_graphs(), jax.enable_x64(False):
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        gradient = jax.grad(lambda x: density.evaluate(x, constants)[0])(position)
    return value, (gradient * tangents[1]).sum()


def _to_float32(array: Any) -> Any:
    return array.astype(np.float32) if array.dtype == np.float64 else array
