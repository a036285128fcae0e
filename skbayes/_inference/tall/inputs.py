"""What a row's likelihood reads from the parameters, as coefficients times the row's design.

eta, the variance that missing values add to it, and the predictor of a family's parameter are each
affine in some row matrices. So the likelihood depends on the parameters only through a vector of
coefficients, which the terms' own formulas give at a few basis rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt

from skbayes._backend.lowering import lower_formula
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import compute_moments, compute_sd_or_one, take_dense_sample
from skbayes._model.model import Model
from skbayes._model.outcome import compute_pointwise_likelihood
from skbayes._model.predictor import MAIN_PARAMETER
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.group import GroupTerm

VARIANCE = "variance"
# These may be nearly infinite, where the log likelihood is linear in their reciprocal.
RECIPROCAL_PARAMETERS = ("dispersion", "nu")
SCALING_ROW_COUNT = 2000


class RowMatrix(NamedTuple):
    """A row array. If it holds the indices of groups, the design has an indicator for each."""

    name: str
    column_count: int
    level_count: int = 0

    @property
    def width(self) -> int:
        return self.level_count or self.column_count

    def encode_columns(self, values: np.ndarray) -> np.ndarray:
        """(width, rows)."""
        if not self.level_count:
            return values.T
        indicators = np.zeros((self.level_count, len(values)))
        indicators[values.T, np.arange(len(values))] = 1
        return indicators

    def decode_basis(self, basis: Any) -> Any:
        """In JAX: the row array for rows of the design that have at most one indicator each."""
        if not self.level_count:
            return basis
        levels = jnp.where(basis.any(axis=1), basis.argmax(axis=1), -1)
        return jnp.full((len(basis), self.column_count), -1).at[:, 0].set(levels)


class RowInput(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one row's value
    matrices: tuple[RowMatrix, ...] = ()  # its design is a constant and the columns of these

    @property
    def width(self) -> int:
        return 1 + sum(matrix.width for matrix in self.matrices)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class InputLayout:
    """Coefficients are ordered by input, then by entry of its value, then by design column."""

    model: Model
    inputs: tuple[RowInput, ...]

    @classmethod
    def create(cls, model: Model, data: Dataset, shapes: dict[str, tuple[int, ...]]) -> Self:
        """`shapes` are those of the model's variables."""
        inputs = [RowInput(name, shapes[name]) for name in model.family_dims]
        if names := [name for term in model.predictor.terms for name in term.variance_arrays]:
            inputs.append(
                RowInput(VARIANCE, (), tuple(RowMatrix(n, data[n].shape[1]) for n in names))
            )
        for predictor in reversed(model.predictors):
            groups = predictor.find_term(GroupTerm)
            level_count = sum(groups.level_counts) if groups else 0
            matrices = tuple(
                RowMatrix(
                    name, values.shape[1], level_count * (name == predictor.qualify("groups"))
                )
                for name, values in data.row_arrays.items()
                if values.ndim == 2 and name.rpartition("::")[0] == predictor.scope
            )
            shape = () if predictor.scope else model.family.class_shape
            inputs.append(RowInput(predictor.parameter, shape, matrices))
        return cls(model, tuple(inputs))

    @property
    def entry_inputs(self) -> list[RowInput]:
        """The input of each number that a row's likelihood reads."""
        return [row_input for row_input in self.inputs for _ in range(row_input.size)]

    @property
    def coefficient_count(self) -> int:
        return sum(row_input.width for row_input in self.entry_inputs)

    def create_bases(self, data: Dataset) -> dict[str, np.ndarray]:
        """For each input, a typical row and copies of it that move one column each by its sd.

        Unit vectors would lose the precision of columns that are far from 0 or of a tiny scale.
        """
        bases = {}
        for name, _, matrices in self.inputs:
            parts = [np.empty((2, 0))]
            for matrix in matrices:
                # Indicators, and the variance of a complete row, must stay exactly 0.
                if matrix.level_count or name == VARIANCE:
                    parts.append(np.zeros((2, matrix.width)))
                else:
                    sample = take_dense_sample(data[matrix.name], data["weight"], SCALING_ROW_COUNT)
                    parts.append(compute_moments(*sample))
            mean, variance = np.hstack(parts)
            # The minimum keeps a step from being lost to rounding.
            steps = np.maximum(compute_sd_or_one(variance), 1e-12 * abs(mean))
            bases[name] = np.vstack([mean, mean + np.diag(steps)])
        return bases

    def encode_designs(self, rows: Arrays, bases: Arrays) -> Arrays:
        """For each input, the rows in the coordinates of its basis: (width, rows)."""
        designs = {}
        for name, _, matrices in self.inputs:
            design, center = np.ones((len(bases[name]), len(rows["y"]))), bases[name][0]
            if matrices:
                np.concatenate([m.encode_columns(rows[m.name]) for m in matrices], out=design[1:])
                design[1:] -= center[:, None]
                design[1:] *= 1 / (bases[name][1:].diagonal() - center)[:, None]
            designs[name] = design
        return designs

    def compute_coefficients(self, variables: Arrays, constants: Arrays, bases: Arrays) -> Any:
        """In JAX."""
        parts = []
        for row_input in self.inputs:
            name, _, matrices = row_input
            if name in self.model.family_dims:
                values = variables[name]
                parts.append(jnp.ravel(1 / values if name in RECIPROCAL_PARAMETERS else values))
                continue
            blocks = jnp.split(bases[name], np.cumsum([m.width for m in matrices], dtype=int), 1)
            rows = {m.name: m.decode_basis(b) for m, b in zip(matrices, blocks, strict=False)}
            formula = _lower(_evaluate_input, self.model, row_input)
            values = formula(dict(variables), constants | rows)
            parts.append(jnp.concatenate([values[:1], values[1:] - values[0]]).T.ravel())
        return jnp.concatenate(parts)

    def compute_entries(self, coefficients: Any, designs: Arrays) -> list[Any]:
        """In JAX: each of `entry_inputs`, as a scalar for the family's own, or else per row."""
        inputs = self.entry_inputs
        parts = jnp.split(coefficients, np.cumsum([row_input.width for row_input in inputs]))
        return [
            part[0] if name in self.model.family_dims else part @ designs[name]
            for part, (name, *_) in zip(parts, inputs, strict=False)
        ]

    def compute_log_likelihood(self, entries: list[Any], data: Arrays) -> Any:
        """In JAX: the weighted log likelihood of each row."""
        remaining, values = iter(entries), {}
        for row_input in self.inputs:
            own = [next(remaining) for _ in range(row_input.size)]
            values[row_input.name] = jnp.stack(own).T if row_input.shape else own[0]
        if VARIANCE in values:  # quadrature takes its root, whose derivatives at 0 overflow
            values[VARIANCE] = jnp.where(values[VARIANCE] > 1e-30, values[VARIANCE], 1e-30)
        return data["weight"] * _lower(_evaluate_likelihood, self.model)(values, data)


@lru_cache(maxsize=32)
def _lower(formula: Callable[..., Tensor], *arguments: Any) -> Callable[..., Any]:
    """`jit` lets every program share one trace."""
    return jax.jit(lower_formula(partial(formula, *arguments)))


def _evaluate_input(model: Model, row_input: RowInput, variables: Tensors, data: Tensors) -> Tensor:
    if row_input.name == VARIANCE:
        return model.predictor.compute_variance(variables, data)
    predictor = next(p for p in model.predictors if p.parameter == row_input.name)
    eta = predictor.compute_eta(predictor.remove_prefix(variables), predictor.remove_prefix(data))
    return pt.zeros((row_input.width, *row_input.shape)) + eta


def _evaluate_likelihood(model: Model, values: Tensors, data: Tensors) -> Tensor:
    parameters = {
        name: 1 / values[name] if name in RECIPROCAL_PARAMETERS else values[name]
        for name in model.family_dims
    }
    for predictor in model.predictors[1:]:
        name = predictor.parameter
        parameters[name] = model.invert_link(predictor, values[name], data, pt)
    eta, variance = values[MAIN_PARAMETER], values.get(VARIANCE)
    return compute_pointwise_likelihood(model.family, data, eta, variance, parameters)
