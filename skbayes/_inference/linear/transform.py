"""An exact rewriting of a sampling problem into a cheaper or better-conditioned one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from skbayes._backend.lowering import lower_model
from skbayes._data.dataset import Arrays, Dataset
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.drivers import ChainDriver, ThreadedDriver
from skbayes._mcmc.whitening import WhiteningAdapter
from skbayes._model.model import Model
from skbayes._model.terms.linear import LinearTerm

ROW_COST = 20  # a row's exp and log cost about as much as reading this many floats


def create_whitening_adapter(problem: "Problem") -> tuple[Adapter, Any]:
    arrays = problem.data.arrays
    density = lower_model(problem.model, arrays, problem.float32_rows)
    return WhiteningAdapter(density, problem.gradient_cost), arrays


@dataclass(frozen=True)
class Problem:
    model: Model
    data: Dataset
    device: str = "cpu"
    # Gives the adapter, and the data that its kernel takes. At most one transform replaces it.
    create_adapter: Callable[["Problem"], tuple[Adapter, Any]] = create_whitening_adapter
    float32_rows: frozenset[str] = frozenset()  # the row arrays to use in single precision
    cpu_driver_type: type[ChainDriver] = ThreadedDriver
    inverse: Arrays = field(default_factory=dict)  # what `restore_draws` needs
    real_sizes: dict[str, int] = field(default_factory=dict)  # of the variables that are padded

    @property
    def has_default_adapter(self) -> bool:
        return self.create_adapter is create_whitening_adapter

    @property
    def dense_term(self) -> LinearTerm | None:
        """The linear term, if its X is dense."""
        term = self.model.predictor.find_term(LinearTerm)
        return None if term is None or term.chunk_size else term

    @property
    def matrix_names(self) -> list[str]:
        """The row arrays that are float matrices."""
        arrays = self.data.row_arrays
        return [name for name, array in arrays.items() if array.ndim == 2 and array.dtype == float]

    @property
    def column_count(self) -> int:
        return sum(self.data[name].shape[1] for name in self.matrix_names)

    @property
    def gradient_cost(self) -> float:
        size = sum(array.size for array in self.data.arrays.values())
        return (size + ROW_COST * self.data.row_count) * math.prod(self.model.family.class_shape)


class ModelTransform(ABC):
    name: ClassVar[str]  # the family and every term must list it in their `transforms`

    def is_applicable(self, problem: Problem) -> bool:
        return problem.model.supports(self.name) and self.is_useful(problem)

    @abstractmethod
    def is_useful(self, problem: Problem) -> bool:
        """Given that the model supports the transform, whether its own conditions hold."""

    @abstractmethod
    def apply(self, problem: Problem) -> Problem: ...

    def restore_draws(self, draws: Arrays, problem: Problem, rng: np.random.Generator) -> Arrays:
        """Draws of the original model, from those of the `problem` that `apply` returned."""
        return draws
