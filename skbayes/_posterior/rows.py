"""New rows, encoded for prediction.

A missing entry of a column that was complete in `fit` has no learned effect. It is integrated over
that column's training values instead, by evaluating the row once for each row of the value grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.encoding import encode_levels
from skbayes._data.schema import InputSchema, find_missing
from skbayes._data.table import Table
from skbayes._model.model import Model
from skbayes._model.terms.offset import OffsetTerm


@dataclass(frozen=True)
class NewRows:
    model: Model
    schema: InputSchema
    table: Table
    data: Dataset  # with typical values for the missing entries
    imputed_rows: np.ndarray  # those with a missing entry in `imputed_columns`
    imputed_columns: np.ndarray

    @classmethod
    def from_table(cls, model: Model, schema: InputSchema, constants: Arrays, table: Table) -> Self:
        if offset := model.predictor.find_term(OffsetTerm):
            offset.check_table(table)
        completed = _complete_table(model, schema, table)
        rows, columns = find_missing(completed)
        data = Dataset(_encode_rows(model, schema, completed, columns), constants)
        return cls(model, schema, table, data, rows, columns)

    @property
    def imputation_count(self) -> int:
        return len(self.schema.value_grid)

    def take_rows(self, indices: np.ndarray) -> Self:
        table, data = self.table.take_rows(indices), self.data.take_rows(indices)
        imputed_rows = np.flatnonzero(np.isin(indices, self.imputed_rows))
        return replace(self, table=table, data=data, imputed_rows=imputed_rows)

    def impute_rows(self, rows: np.ndarray) -> Dataset:
        """Each row `imputation_count` times, with grid values in entries of no learned effect."""
        table = _complete_table(self.model, self.schema, self._repeat_rows(rows))
        table = self._fill_from_grid(table, self.imputed_columns)
        return replace(self.data, row_arrays=_encode_rows(self.model, self.schema, table))

    def impute_incomplete_columns(self, rows: np.ndarray) -> Dataset:
        """Like `impute_rows`, for the missing entries that would otherwise set an indicator."""
        table = self._fill_from_grid(self._repeat_rows(rows), list(self.schema.incomplete_indices))
        table = _complete_table(self.model, self.schema, table)
        return replace(self.data, row_arrays=_encode_rows(self.model, self.schema, table))

    def _repeat_rows(self, rows: np.ndarray) -> Table:
        return self.table.take_rows(rows.repeat(self.imputation_count))

    def _fill_from_grid(self, table: Table, columns: Sequence[int] | np.ndarray) -> Table:
        repeat_count = table.row_count // self.imputation_count
        values = np.tile(self.schema.value_grid[:, columns], (repeat_count, 1))
        return self.schema.fill_missing(table, columns, values)


def _encode_rows(
    model: Model, schema: InputSchema, table: Table, columns: np.ndarray | None = None
) -> Arrays:
    """`columns` are those that still have missing values."""
    return model.encode_rows(schema.fill_typical(table, columns)) or {
        "row": np.zeros(table.row_count)
    }


def _complete_table(model: Model, schema: InputSchema, table: Table) -> Table:
    """The table that terms read, with NaN in the entries to integrate over."""
    table = schema.complete_table(table)
    if not any(term.imputes_unseen_levels for term in model.terms):
        return table
    numbers = table.numbers  # dense, for such terms
    for column in schema.get_columns("factor"):
        if (is_unseen := encode_levels(table, column) < 0).any():
            numbers = numbers.copy() if numbers is table.numbers else numbers
            numbers[is_unseen, column.index] = np.nan
    return replace(table, numbers=numbers)
