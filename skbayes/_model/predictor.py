"""A sum of terms, for one parameter of the outcome's distribution."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._model.component import BuildContext, Dims
from skbayes._model.subsets import take_columns
from skbayes._model.tensors import Tensors
from skbayes._model.terms.base import Coords, LabelSource, RandomEffect, Term

MAIN_PARAMETER = "eta"
SHARED_ARRAYS = ("y", "weight", "row_seed")


@dataclass(frozen=True)
class Predictor:
    """The names of any predictor but the main one have the prefix "<parameter>::", as in PyMC."""

    terms: tuple[Term, ...]
    parameter: str = MAIN_PARAMETER
    # If the terms read only some columns of the completed table: their indices and their schema.
    column_indices: np.ndarray = field(default_factory=lambda: np.empty(0, int), compare=False)
    schema: InputSchema | None = field(default=None, compare=False)

    @property
    def scope(self) -> str:
        return "" if self.parameter == MAIN_PARAMETER else self.parameter

    @property
    def dims(self) -> Dims:
        dims = {
            name: tuple(map(self.qualify, axes))
            for term in self.terms
            for name, axes in term.dims.items()
        }
        intercept = {"intercept": dims["intercept"]} if "intercept" in dims else {}
        return self.add_prefix(intercept | dims)

    @property
    def hidden_variables(self) -> list[str]:
        return [self.qualify(name) for term in self.terms for name in term.hidden_variables]

    @property
    def basis_variables(self) -> list[str]:
        return [self.qualify(name) for term in self.terms for name in term.basis_variables]

    def qualify(self, name: str) -> str:
        return f"{self.scope}::{name}" if self.scope else name

    def add_prefix[T](self, values: Mapping[str, T]) -> dict[str, T]:
        return {self.qualify(name): value for name, value in values.items()}

    def remove_prefix[T](self, values: dict[str, T]) -> dict[str, T]:
        """`values` as the terms see it: without those of the main predictor's terms."""
        if not self.scope:
            return values
        prefix = self.qualify("")
        return {
            name.removeprefix(prefix): value
            for name, value in values.items()
            if name.startswith(prefix) or name in SHARED_ARRAYS
        }

    def localize(self, draws: Arrays, data: Dataset) -> tuple[Arrays, Dataset]:
        if not self.scope:
            return draws, data
        local = Dataset(self.remove_prefix(data.row_arrays), self.remove_prefix(data.constants))
        return self.remove_prefix(draws), local

    def find_term[T: Term](self, kind: type[T]) -> T | None:
        return next((term for term in self.terms if isinstance(term, kind)), None)

    def replace_term(self, new: Term) -> Self:
        """Substitute `new` for the term of the same `name`."""
        return replace(self, terms=tuple(new if t.name == new.name else t for t in self.terms))

    def encode_rows(self, table: Table) -> Arrays:
        table = self._select_columns(table)
        return self._merge(term.encode_rows(table) for term in self.terms)

    def encode_training_rows(self, table: Table) -> Arrays:
        table = self._select_columns(table)
        return self._merge(term.encode_training_rows(table) for term in self.terms)

    def get_coords(self, source: LabelSource) -> Coords:
        data = self.localize({}, source.data)[1]
        source = source._replace(schema=self.schema or source.schema, data=data)
        return self._merge(term.get_coords(source) for term in self.terms)

    def to_public(self, variables: Arrays, data: Dataset) -> Arrays:
        names = self.dims
        local, data = self.localize({k: v for k, v in variables.items() if k in names}, data)
        for term in self.terms:
            local = term.to_public(local, data)
        return self.add_prefix(local)

    def _select_columns(self, table: Table) -> Table:
        return table if self.schema is None else take_columns(table, self.column_indices)

    def _merge(self, parts: Iterator[Arrays]) -> Arrays:
        return self.add_prefix({name: value for part in parts for name, value in part.items()})

    def build_parameters(self, context: BuildContext) -> Tensors:
        for term in self.terms:
            context.parameters.update(term.build_parameters(context))
            context.center = context.center + term.compute_center(context.parameters, context.data)
            context.terms += (term,)
        return context.parameters

    def compute_eta(self, parameters: Arrays, data: Any) -> Any:
        """From tensors when fitting, or from draws when predicting. It may need broadcasting."""
        return _add(term.compute_contribution(parameters, data) for term in self.terms)

    def compute_variance(self, parameters: Arrays, data: Any) -> Any | None:
        variances: list[Any] = [term.compute_variance(parameters, data) for term in self.terms]
        variances = [variance for variance in variances if variance is not None]
        return sum(variances) if variances else None

    def compute_mean(self, draws: Arrays, data: Dataset) -> Any:
        return _add(term.compute_mean_contribution(draws, data) for term in self.terms)

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        effects = [effect for term in self.terms for effect in term.sample_new_levels(draws, data)]
        # Effects without seeds would all get a row's one sample, as if perfectly correlated.
        if len(by_row := [effect.sd for effect in effects if effect.seeds is None]) > 1:
            combined = RandomEffect(np.sqrt(sum(sd**2 for sd in by_row)))
            return [*(effect for effect in effects if effect.seeds is not None), combined]
        return effects


def _add(values: Iterator[Any]) -> Any:
    """Unlike `sum`, this does not copy the first array by adding 0 to it."""
    return sum(values, next(values))
