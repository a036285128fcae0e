"""Numeric design matrices: numbers as they are, factors as indicators, ordinal columns as ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from skbayes._data.columns import Column
from skbayes._data.encoding import encode_levels, encode_numbers, encode_ranks
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table

MAX_DENSE_INDICATOR_COUNT = 2**22


def get_indicator_levels(column: Column) -> tuple[Any, ...]:
    """The levels of a factor that get an indicator. One of two is enough."""
    return column.levels[1:] if len(column.levels) == 2 else column.levels


def get_design_indices(indices: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """The table column behind each design column."""
    widths = {c.index: len(get_indicator_levels(c)) for c in columns if c.role == "factor"}
    return indices.repeat([widths.get(i, 1) for i in indices.tolist()]) if widths else indices


def get_design_labels(
    indices: np.ndarray, columns: Sequence[Column], schema: InputSchema
) -> list[str]:
    factors = {column.index: column for column in columns if column.role == "factor"}
    labels = []
    for index in indices.tolist():
        if index in factors:
            levels = get_indicator_levels(factors[index])
            labels += [f"{schema.get_name(index)}: {level}" for level in levels]
        else:
            labels.append(schema.get_name(index))
    return labels


def encode_design(
    table: Table, indices: np.ndarray, columns: Sequence[Column], allows_sparse: bool = False
) -> Any:
    """The design matrix of the table columns `indices`, of which `columns` have levels.

    An unseen level of a factor is encoded as the training shares of its levels.
    """
    if not columns:
        return encode_numbers(table, indices)
    indicator_count = sum(len(column.levels) for column in columns if column.role == "factor")
    is_sparse = sparse.issparse(table.numbers) or (
        allows_sparse and table.row_count * indicator_count > MAX_DENSE_INDICATOR_COUNT
    )
    convert = sparse.csr_array if is_sparse else np.asarray
    by_index, blocks, start = {column.index: column for column in columns}, [], 0
    for position in np.flatnonzero(np.isin(indices, list(by_index))).tolist():
        blocks.append(convert(encode_numbers(table, indices[start:position])))
        column, start = by_index[indices[position]], position + 1
        if column.role == "ordinal":
            blocks.append(convert(encode_ranks(table, column)[:, None]))
            continue
        lookup = np.vstack([np.eye(len(column.levels)), column.shares])
        lookup = lookup[:, -len(get_indicator_levels(column)) :]
        blocks.append(convert(lookup)[encode_levels(table, column).clip(-1)])
    blocks.append(convert(encode_numbers(table, indices[start:])))
    return sparse.hstack(blocks, format="csr") if is_sparse else np.hstack(blocks)
