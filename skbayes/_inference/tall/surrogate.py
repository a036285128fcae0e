"""The model's density on some weighted rows, plus a polynomial that stands for the others."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skbayes._data.dataset import Arrays
from skbayes._inference.tall.expansion import Polynomial
from skbayes._inference.tall.inputs import InputLayout
from skbayes._mcmc.whitening import LogDensity

COEFFICIENTS = "row_coefficients"  # a variable that the density reports beside the model's


class Correction(NamedTuple):
    """A polynomial in the coefficients, about `center`.

    The difference of two concave expansions can grow without bound far from the center. So its
    nonlinear part is clipped at `limit`.
    """

    center: Any
    polynomial: Polynomial
    limit: Any = np.array(np.inf)

    def evaluate(self, coefficients: Any, xp: Any = np) -> Any:
        """`xp` is `numpy` or `jax.numpy`."""
        change, (constant, gradient, *tensors) = coefficients - self.center, self.polynomial
        fixed = change if xp is np else jax.lax.stop_gradient(change)
        power, nonlinear = np.ones(1), 0.0
        for order, tensor in enumerate(tensors, 2):
            # The tensor is symmetric, so one product gives both the value and the gradient.
            power = xp.outer(power, fixed).ravel()
            partials = tensor.reshape(len(fixed), -1) @ power / math.factorial(order - 1)
            nonlinear += partials @ (fixed / order + change - fixed)
        return constant + gradient @ change + xp.minimum(nonlinear, self.limit)

    def evaluate_points(self, points: np.ndarray) -> np.ndarray:
        return np.array([self.evaluate(point) for point in points])


class SurrogateData(NamedTuple):
    arrays: Any  # what the model's density reads
    constants: Arrays
    bases: Arrays
    correction: Correction


@dataclass(frozen=True)
class SurrogateDensity:
    density: LogDensity
    layout: InputLayout

    @property
    def size(self) -> int:
        return self.density.size

    def prepare(self, data: SurrogateData) -> Any:
        return self.density.prepare(data.arrays), data

    def evaluate(self, position: Any, constants: Any) -> tuple[Any, Arrays]:
        prepared, data = constants
        log_density, variables = self.density.evaluate(position, prepared)
        variables[COEFFICIENTS] = self.layout.compute_coefficients(
            variables, data.constants, data.bases
        )
        return log_density + data.correction.evaluate(variables[COEFFICIENTS], jnp), variables
