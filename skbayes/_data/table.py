"""X in any container, read into float64 numbers and coded labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from skbayes._data.cells import Labels, read_cells
from skbayes._data.containers import (
    MAX_EXACT_INTEGER,
    get_column_names,
    is_dataframe,
    iterate_columns,
    normalize_container,
    to_dataframe,
)
from skbayes._data.labels import to_builtin

__all__ = [
    "Labels",
    "Table",
    "check_time_kinds",
    "normalize_container",
    "read_table",
    "to_builtin",
    "to_dataframe",
]


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of X. A missing value is NaN in every kind of column."""

    numbers: Any  # dense float64 or CSR; a labeled column holds codes
    labels: dict[int, Labels] = field(default_factory=dict)
    names: list[Any] | None = None
    time_kinds: dict[int, str] = field(default_factory=dict)  # "date" or "duration"

    @property
    def row_count(self) -> int:
        return self.numbers.shape[0]

    @property
    def column_count(self) -> int:
        return self.numbers.shape[1]

    def get_name(self, index: int) -> str:
        return f"x{index}" if self.names is None else str(self.names[index])

    def get_column(self, index: int) -> np.ndarray:
        if sparse.issparse(self.numbers):
            return self.numbers[:, [index]].toarray().ravel()
        return self.numbers[:, index]

    def take_rows(self, index: np.ndarray | slice) -> Self:
        return replace(self, numbers=self.numbers[index])

    def factorize_column(self, index: int) -> tuple[np.ndarray, list[Any]]:
        """Each row's code, -1 if missing, and the built-in values that occur in the column."""
        codes, distinct = pd.factorize(self.get_column(index))
        if index in self.labels:
            labels = self.labels[index].values
            return codes, [labels[code] for code in distinct.astype(int).tolist()]
        return codes, [int(value) if value.is_integer() else value for value in distinct.tolist()]


def read_table(X: Any) -> Table:
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.size:
        table = Table(np.ascontiguousarray(X))  # `check_array` would dominate a one-row prediction
    else:
        X = normalize_container(X)
        table = _read_frame(X) if is_dataframe(X) else _read_array(X)
    _check_infinity(table)
    return table


def check_time_kinds(table: Table, expected: dict[int, str]) -> None:
    """Raise if a column changed between dates, durations and other values since `fit`."""
    for index in sorted(expected.keys() | table.time_kinds.keys()):
        kinds = expected.get(index), table.time_kinds.get(index)
        if kinds[0] != kinds[1] and not np.isnan(table.get_column(index)).all():
            before, now = (f"{kind}s" if kind else "numbers or labels" for kind in kinds)
            raise ValueError(
                f"Column {table.get_name(index)!r} held {before} in `fit`, but now holds {now}. "
                "Give it the same dtype as in `fit`."
            )


def _read_array(X: Any) -> Table:
    if sparse.issparse(X):
        return Table(_to_matrix(X))
    if X.ndim != 2 or not X.size:
        check_array(X, dtype=None, ensure_all_finite=False, input_name="X")  # raises
    if isinstance(X, np.ma.MaskedArray):
        X = np.array(X.tolist(), object)  # masked entries become None
    if X.dtype.kind in "OUSTMm" or (X.dtype.kind in "iu" and _has_large_values(X)):
        # An array has one dtype, so one text column turns its numbers into text too.
        return _read_columns(X.T, X.shape, None, parse_text=True)
    return Table(_to_matrix(X))


def _read_frame(frame: Any) -> Table:
    names = [to_builtin(name) for name in get_column_names(frame)]
    if 0 in frame.shape:
        _to_matrix(np.empty(frame.shape))  # raises
    is_sparse = False
    if isinstance(frame, pd.DataFrame):
        dtypes = frame.dtypes.tolist()
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(dtypes)):
            numbers = np.ascontiguousarray(frame.to_numpy(float))
            if not _has_large_values(numbers):
                return Table(numbers, names=names)
        is_sparse = 2 * sum(map(_is_zero_filled, dtypes)) >= len(dtypes)
    return _read_columns(iterate_columns(frame), frame.shape, names, is_sparse=is_sparse)


def _read_columns(
    columns: Iterable[Any],
    shape: tuple[int, int],
    names: list[Any] | None,
    parse_text: bool = False,
    is_sparse: bool = False,
) -> Table:
    table = Table(None if is_sparse else np.empty(shape), names=names)
    entries = []  # (row indices, values) per column
    for index, column in enumerate(columns):
        if is_sparse and _is_zero_filled(column.dtype):
            entries.append((column.sp_index.indices, column.sp_values))
            continue
        cells = read_cells(column, table.get_name(index), parse_text)
        if cells.labels is not None:
            table.labels[index] = cells.labels
        if cells.time_kind is not None:
            table.time_kinds[index] = cells.time_kind
        if is_sparse:
            entries.append((np.arange(shape[0]), cells.numbers))
        else:
            table.numbers[:, index] = cells.numbers
    if not is_sparse:
        return table
    rows, values = zip(*entries, strict=True)
    pointers = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csc_array((np.concatenate(values), np.concatenate(rows), pointers), shape)
    return replace(table, numbers=_to_matrix(matrix))


def _is_zero_filled(dtype: Any) -> bool:
    return (
        isinstance(dtype, pd.SparseDtype)
        and dtype.kind in "biuf"
        and not pd.isna(dtype.fill_value)
        and dtype.fill_value == 0
    )


def _has_large_values(X: np.ndarray) -> bool:
    extremes = np.fmax.reduce(X, axis=None), np.fmin.reduce(X, axis=None)
    return any(abs(float(value)) >= MAX_EXACT_INTEGER for value in extremes)


def _to_matrix(X: Any) -> Any:
    X = check_array(
        X, accept_sparse="csr", dtype=np.float64, order="C", ensure_all_finite=False, input_name="X"
    )
    if sparse.issparse(X):
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
    return X


def _check_infinity(table: Table) -> None:
    numbers = table.numbers
    is_dense = isinstance(numbers, np.ndarray)
    is_infinite = np.isinf(numbers if is_dense else numbers.data)
    if not is_infinite.any():
        return
    first = int(is_infinite.argmax())
    if is_dense:
        row, index = divmod(first, table.column_count)
    else:
        row, index = numbers.tocoo().row[first], numbers.indices[first]
    raise ValueError(
        f"Column {table.get_name(index)!r} of X contains infinity, first in row {row}. "
        "Replace it with a finite number, or with NaN if the value is missing."
    )
