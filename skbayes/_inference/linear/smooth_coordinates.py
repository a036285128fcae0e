"""Coordinates in which the coefficients of smooths are nearly standard normal, at any scales.

Basis functions overlap, so the data fix a few combinations of many coefficients. Order the
coefficients of all classes by how well the data determine them. Each is then its conditional mean
given the later ones, plus its conditional sd times a free variable:

    free = variance * mean + sqrt(variance) * raw,    coef = free + variance * (free @ coupling),

where variance = 1 / (information + 1 / sd^2). That is exact for a Gaussian likelihood at the scales
where the constants were computed, and follows the prior's sd elsewhere. `coupling` is strictly
triangular, so no constant changes the posterior.

Where classes are separable, the likelihood fixes only the direction of the coefficients, and their
size follows the prior's. So `coef` and `sd` above are in a unit: a power of the root mean square
of the sds, each relative to its value at that point and weighted by its degrees of freedom.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from skbayes._backend.barrier import materialize
from skbayes._backend.dense_product import multiply_dense
from skbayes._data.dataset import Arrays
from skbayes._inference.linear.smooth_hessian import Factor
from skbayes._model.component import BuildContext
from skbayes._model.tensors import Tensor, get_math
from skbayes._model.terms.smooth import SmoothTerm

PREFIX = "whitening_"
TRANSPOSED_BASIS = "smooth_basis_transpose"


class Coordinates(NamedTuple):
    """Arrays over the coefficients are (outputs, functions), with an output for each class."""

    information: Any
    mean: Any
    coupling: Any  # (coefficients, rank): the columns of the best determined; the others are 0
    pivots: Any  # (rank,): the flat index of each column's coefficient
    unit_weights: Any  # (functions,)
    unit_exponent: Any

    @classmethod
    def from_information(cls, information: np.ndarray, coupling: np.ndarray) -> Self:
        """Without any coupling. The argument gives only its shape and dtype."""
        pivots, weights = np.arange(coupling.shape[1]), np.ones(information.shape[1])
        return cls(information, 0 * information, 0 * coupling, pivots, weights, np.zeros(()))

    def refit(
        self, factor: Factor, mode: np.ndarray, sd: np.ndarray, precision: float, exponent: float
    ) -> Self:
        """For a normal posterior at the prior's `sd`. The unit grows as `sd` ** `exponent`."""
        (order, columns, diagonal), shape = factor, self.mean.shape
        rank, restore = columns.shape[1], np.argsort(order)
        ordered_sd = np.broadcast_to(sd, shape).ravel()[order]
        conditional_sd, share = ordered_sd / diagonal, 1 - diagonal**-2
        # The best determined coefficients are `transform @ free`, and its diagonal is 1.
        right = np.hstack([np.diag(diagonal[:rank]), -columns[rank:].T])
        transform = linalg.solve_triangular(columns[:rank].T, right)
        transform *= ordered_sd[:rank, None] / ordered_sd
        free = mode.ravel()[order]
        remainder = free[:rank] - transform[:, rank:] @ free[rank:]
        free[:rank] = linalg.solve_triangular(transform[:, :rank], remainder)
        unit_variance = conditional_sd**2 * precision
        coupling = np.triu(transform, 1).T[restore] / unit_variance[:rank]
        degrees = share[restore].reshape(shape).sum(axis=0) + 1e-9
        return type(self)(
            (share / unit_variance)[restore].reshape(shape),
            # Where the data say little, the mean would grow with the sd beyond where they say it.
            (free * share / unit_variance)[restore].reshape(shape),
            coupling.astype(self.coupling.dtype),
            order[:rank],
            degrees / degrees.sum() / sd**2,
            np.asarray(exponent, float),
        )

    def to_constants(self) -> Arrays:
        return {PREFIX + name: value for name, value in self._asdict().items()}

    def compute_unit(self, sd: Any) -> Any:
        functions = get_math(sd)
        mean_square = (sd**2 * self.unit_weights).sum(axis=-1, keepdims=True)
        return functions.exp(self.unit_exponent / 2 * functions.log(mean_square))

    def compute_shrinkage(self, prior_sd: Any, precision: Any) -> Any:
        """The conditional sd over `prior_sd`, which is in the unit."""
        return (1 + self.information * (precision * prior_sd**2)) ** -0.5

    def to_coef(self, raw: Tensor, sd: Tensor, precision: Any) -> tuple[Tensor, Tensor]:
        """The coefficients, and the log density that their prior implies for `raw`."""
        unit, shape = self.compute_unit(sd), raw.type.shape
        # XLA is faster at this product's gradient than at a broadcast's.
        prior_sd = multiply_dense((sd / unit)[:, None], np.ones((1, shape[0]))).T
        shrinkage = self.compute_shrinkage(prior_sd, precision)
        conditional_sd = prior_sd * shrinkage
        gain = conditional_sd * precision
        located = raw + gain * self.mean
        free = (conditional_sd * located).reshape((1, math.prod(shape)))
        shift = pt.zeros(math.prod(shape))[self.pivots].inc(multiply_dense(free, self.coupling)[0])
        scores = shrinkage * (located + gain * shift.reshape(shape))
        log_density = pm.logp(pm.Normal.dist(), scores) + pt.log(shrinkage)
        return unit * prior_sd * scores, log_density.sum()

    def to_raw(self, coef: np.ndarray, sd: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The inverse of `to_coef`, as (draws, coefficients)."""
        unit = self.compute_unit(sd)
        conditional_sd = sd / unit * self.compute_shrinkage(sd / unit, precision)
        free = (coef / unit).reshape(len(coef), -1)
        gain = (conditional_sd**2 * precision).reshape(free.shape)
        shifts = (free * np.isin(range(free.shape[1]), self.pivots, invert=True)) @ self.coupling
        for column, j in reversed(list(enumerate(self.pivots))):
            free[:, j] -= gain[:, j] * shifts[:, column]
            shifts[:, :column] += np.outer(free[:, j], self.coupling[j, :column])
        return (free - gain * self.mean.ravel()) / conditional_sd.reshape(free.shape)


@dataclass(frozen=True, kw_only=True)
class WhitenedSmoothTerm(SmoothTerm):
    """It reads its basis from `TRANSPOSED_BASIS`, which may be in single precision."""

    @property
    def raw_shape(self) -> tuple[int, int]:
        return math.prod(self.class_shape), self.coef_count

    def take_scales(self, values: Any, index: Any) -> Any:
        return (values if isinstance(values, np.ndarray) else materialize(values))[..., index]

    def build_coef(self, sd: Tensor, context: BuildContext) -> Tensor:
        coordinates = Coordinates(*(context.data[PREFIX + name] for name in Coordinates._fields))
        scalars = {name: value for name, value in context.parameters.items() if not value.ndim}
        raw = pm.Flat("smooth_coef_raw", shape=self.raw_shape)
        coef, log_density = coordinates.to_coef(raw, sd, get_precision(scalars))
        pm.Potential("smooth_coef_prior", log_density)
        return coef.T if self.class_shape else coef[0]

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        coef = parameters["smooth_coef"]
        product = multiply_dense(coef.T if self.class_shape else coef[None], data[TRANSPOSED_BASIS])
        return product.T if self.class_shape else product[0]


def get_precision(parameters: Arrays) -> Any:
    """The factor by which the likelihood's curvature varies."""
    return parameters["sigma"] ** -2 if "sigma" in parameters else 1.0
