"""Terms whose contribution is one row matrix times coefficients."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from skbayes._data.dataset import Arrays, Dataset
from skbayes._model.tensors import Tensor, Tensors, dot
from skbayes._model.terms.base import ConstantOptions, Contributions, Term, split_product


@dataclass(frozen=True, kw_only=True)
class MatrixTerm(Term):
    matrix_name: ClassVar[str]

    @abstractmethod
    def compute_coefficients(self, parameters: Arrays) -> Any:
        """One for each column of the matrix, from tensors or from draws."""

    @abstractmethod
    def list_column_keys(self) -> list[tuple[int, ...]]:
        """The table columns behind each column of the matrix."""

    def compute_center_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        mean = rows["weight"] @ rows[self.matrix_name] / rows["weight"].sum()
        return {f"{self.matrix_name}_center": mean * options.scaling.is_centered}

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return dot(data[self.matrix_name], self.compute_coefficients(parameters))

    def compute_center(self, parameters: Tensors, data: Tensors) -> Tensor:
        return data[f"{self.matrix_name}_center"] @ self.compute_coefficients(parameters)

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return data[self.matrix_name] @ self.compute_coefficients(draws).mean(axis=-1)

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        coefficients = self.compute_coefficients(draws).mean(axis=-1)
        return split_product(data[self.matrix_name], coefficients, self.list_column_keys())


def get_effect_scale(options: ConstantOptions) -> float:
    """A plausible sd of a whole effect, in the units of eta. A numeric `prior_scale` sets it."""
    scaling, setting = options.scaling, options.scaling.parameters["prior_scale"]
    if setting in (None, "auto"):
        return options.family.effect_prior_scale * scaling.outcome.scale
    return setting * scaling.y_unit
