"""What `fit` learned about the columns of X, and the filling of missing values from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from skbayes._data.columns import Column
from skbayes._data.encoding import encode_levels, encode_numbers, encode_ranks
from skbayes._data.moments import compute_robust_moments, to_dense
from skbayes._data.table import Labels, Table
from skbayes._data.value_grid import compute_value_grid


@dataclass(frozen=True, eq=False)
class InputSchema:
    """Terms never see a missing value: `complete_table` and `fill_typical` come first."""

    column_count: int
    names: list[Any] | None
    columns: tuple[Column, ...]
    value_grid: np.ndarray
    time_kinds: dict[int, str] = field(default_factory=dict)
    incomplete_indices: tuple[int, ...] = ()  # the columns whose missingness has a learned effect
    empty_indices: tuple[int, ...] = ()  # the columns that had no value in `fit`

    @classmethod
    def from_table(cls, table: Table, weight: np.ndarray, columns: tuple[Column, ...]) -> Self:
        by_index = {column.index: column for column in columns}
        by_column = table
        if sparse.issparse(table.numbers):
            by_column = replace(table, numbers=table.numbers.tocsc())

        def get_column(index: int) -> np.ndarray:
            if index not in by_index:
                if index in table.labels:
                    return to_dense(encode_numbers(table, np.array([index])))[:, 0]
                return by_column.get_column(index)
            if by_index[index].role == "ordinal":
                return encode_ranks(by_column, by_index[index]).round()
            levels = encode_levels(by_column, by_index[index])
            return np.where(levels < 0, np.nan, levels)

        incomplete = tuple(find_missing(table)[1].tolist())
        special = {*incomplete, *table.labels}
        grid = compute_value_grid(table.numbers, weight, get_column, by_index, special)
        empty = tuple(index for index in incomplete if np.isnan(by_column.get_column(index)).all())
        # Where the columns can interpolate the rows, the effect of missingness is not identified.
        modeled = incomplete if weight.sum() > table.column_count else ()
        return cls(table.column_count, table.names, columns, grid, table.time_kinds, modeled, empty)

    @property
    def indicator_indices(self) -> np.ndarray:
        """The columns that `complete_table` appends, one for each of `incomplete_indices`."""
        return self.column_count + np.arange(len(self.incomplete_indices))

    def get_name(self, index: int) -> str:
        if index >= self.column_count:
            return f"{self.get_name(self.incomplete_indices[index - self.column_count])}: missing"
        return f"x{index}" if self.names is None else str(self.names[index])

    def get_key(self, index: int) -> Any:
        """The column's name, or its index if X had no names."""
        return index if self.names is None else self.names[index]

    def get_columns(self, role: str) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.role == role)

    def get_typical_values(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """The robust mean of each numeric column, and the modal level index of each other."""
        grid = self.value_grid[:, indices]
        values = compute_robust_moments(grid, np.ones(len(grid)))[0]
        with_levels = np.isin(indices, [column.index for column in self.columns])
        for position in np.flatnonzero(with_levels):
            values[position] = np.bincount(grid[:, position].astype(int)).argmax()
        return values

    def complete_table(self, table: Table) -> Table:
        """Fill the columns of `incomplete_indices`, and append their missingness indicators."""
        table = self._apply_known_blanks(table)
        if not (indices := list(self.incomplete_indices)):
            return table
        indicators = np.isnan(to_dense(table.numbers[:, indices])).astype(float)
        table = self.fill_typical(table, np.array(indices))
        if isinstance(table.numbers, np.ndarray):
            numbers = np.hstack([table.numbers, indicators])
        else:
            numbers = sparse.hstack([table.numbers, sparse.csr_array(indicators)], format="csr")
        names = [self.get_name(index) for index in range(numbers.shape[1])]
        return replace(table, numbers=numbers, names=names)

    def fill_typical(self, table: Table, indices: np.ndarray | None = None) -> Table:
        """Fill the columns `indices`; by default, all that have missing values."""
        indices = find_missing(table)[1] if indices is None else indices
        if not len(indices):
            return table
        return self.fill_missing(table, indices, self.get_typical_values(indices)[None])

    def build_table(self, values: np.ndarray) -> Table:
        """Rows of X from `values` (rows, columns), which are coded as in `value_grid`."""
        empty = Table(np.full(values.shape, np.nan), names=self.names)
        return self.fill_missing(empty, np.arange(self.column_count), values)

    def _apply_known_blanks(self, table: Table) -> Table:
        """Ignore the columns that had no value, and restore a blank level of a format 1 model."""
        if indices := list(self.empty_indices):
            numbers = _replace_columns(
                table.numbers, indices, np.full((table.row_count, len(indices)), np.nan)
            )
            labels = {index: own for index, own in table.labels.items() if index not in indices}
            table = replace(table, numbers=numbers, labels=labels)
        for column in self.columns:
            if (
                isinstance(first := column.levels[0], str) and not first.strip()
            ):  # blanks sort first
                table = self.fill_missing(table, [column.index], np.zeros((1, 1)))
        return table

    def fill_missing(
        self, table: Table, indices: Sequence[int] | np.ndarray, values: np.ndarray
    ) -> Table:
        """Replace NaN in the columns `indices` by `values`, which are coded as in `value_grid`."""
        by_index, labels = {column.index: column for column in self.columns}, dict(table.labels)
        filled = to_dense(table.numbers[:, indices])
        is_missing, values = np.isnan(filled), np.broadcast_to(values, filled.shape)
        filled = np.where(is_missing, values, filled)
        for position, index in enumerate(map(int, indices)):
            if index not in by_index and index not in labels:
                continue
            distinct, new_codes = np.unique(values[:, position], return_inverse=True)
            new_labels = distinct.tolist()
            if index in by_index:
                new_labels = [by_index[index].levels[int(level)] for level in new_labels]
            codes, old_labels = table.factorize_column(index)
            filled[:, position] = np.where(codes < 0, len(old_labels) + new_codes, codes)
            labels[index] = Labels(old_labels + new_labels)
        numbers = _replace_columns(table.numbers, indices, filled)
        return replace(table, numbers=numbers, labels=labels)


def find_missing(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the rows, and of the columns, that have a missing value."""
    numbers = table.numbers
    is_missing = np.isnan(numbers if isinstance(numbers, np.ndarray) else numbers.data)
    if not is_missing.any():
        return np.empty(0, int), np.empty(0, int)
    if isinstance(numbers, np.ndarray):
        return np.flatnonzero(is_missing.any(axis=1)), np.flatnonzero(is_missing.any(axis=0))
    return np.unique(numbers.tocoo().row[is_missing]), np.unique(numbers.indices[is_missing])


def _replace_columns(matrix: Any, indices: Any, columns: np.ndarray) -> Any:
    if isinstance(matrix, np.ndarray):
        matrix = matrix.copy()
        matrix[:, indices] = columns
        return matrix
    sources = np.arange(matrix.shape[1])
    sources[indices] = matrix.shape[1] + np.arange(len(indices))
    extended = sparse.hstack([matrix, sparse.csr_array(columns)], format="csr")
    return extended[:, sources].sorted_indices()
