"""Applying the roles chosen in `fit` to any table."""

import zlib
from typing import Any

import numpy as np
from scipy import sparse

from skbayes._data.columns import Column
from skbayes._data.labels import fold_text, parse_number
from skbayes._data.matching import (
    NO_MATCH,
    compute_ranks,
    interpolate_ranks,
    is_numeric_scale,
    match_levels,
    round_to_float32,
)
from skbayes._data.table import Table

MISSING = -1


def encode_numbers(table: Table, indices: np.ndarray) -> Any:
    """The columns at `indices` as a float matrix, dense or CSR as the table is. NaN is kept."""
    indices = np.asarray(indices, np.intp)
    labeled = np.flatnonzero(np.isin(indices, list(table.labels))) if table.labels else ()
    is_complete = len(indices) == table.column_count and (indices[1:] > indices[:-1]).all()
    if is_complete and not len(labeled):
        return table.numbers
    if not sparse.issparse(table.numbers):
        matrix = table.numbers.take(indices, axis=1)
        for position in labeled:
            matrix[:, position] = _decode_numbers(table, indices[position])
        return matrix
    if not len(labeled):
        return table.numbers[:, indices].sorted_indices()
    decoded = np.column_stack([_decode_numbers(table, index) for index in indices[labeled]])
    sources = indices.copy()
    sources[labeled] = table.column_count + np.arange(len(labeled))
    extended = sparse.hstack([table.numbers, sparse.csr_array(decoded)], format="csr")
    return extended[:, sources].sorted_indices()


def encode_levels(table: Table, column: Column) -> np.ndarray:
    """Each row's level index, or `MISSING`. An unseen label gets its own number below that."""
    codes, values = table.factorize_column(column.index)
    indices = match_levels(values, column.levels)
    if (unseen := np.flatnonzero(indices == NO_MATCH)).size:
        labels = [values[code] for code in unseen]
        _check_label_type(column, labels)
        indices[unseen] = [_hash_label(column.index, label) for label in labels]
    return np.append(indices, MISSING)[codes]


def encode_ranks(table: Table, column: Column) -> np.ndarray:
    """Each row's rank among the levels, or NaN. A number between levels is interpolated."""
    if column.index not in table.labels and is_numeric_scale(column.levels):
        return interpolate_ranks(table.get_column(column.index), column.levels, column.extrapolates)
    codes, values = table.factorize_column(column.index)
    ranks = compute_ranks(values, column.levels, column.name, column.extrapolates)
    return np.append(ranks, np.nan)[codes]


def _decode_numbers(table: Table, index: int) -> np.ndarray:
    codes, values = table.factorize_column(index)
    numbers = [parse_number(value) for value in values]
    if None in numbers:
        raise ValueError(
            f"Column {table.get_name(index)!r} should hold finite numbers, but has "
            f"{values[numbers.index(None)]!r}. Replace it with a number, or with NaN if the value "
            "is missing."
        )
    return np.array([*numbers, np.nan], float)[codes]


def _check_label_type(column: Column, unseen: list[Any]) -> None:
    """Codes in place of names, or the reverse, would all be read as unseen levels."""
    has_text = any(isinstance(level, str) for level in column.levels)
    for label in unseen:
        if isinstance(label, str):
            is_valid = has_text or parse_number(label) is not None
        else:
            is_valid = any(parse_number(level) is not None for level in column.levels)
        if not is_valid:
            raise ValueError(
                f"Column {column.name!r} had labels such as {column.levels[0]!r} in `fit`, but "
                f"now has {label!r}. Give it the same type as in `fit`."
            )


def _hash_label(index: int, label: Any) -> int:
    if isinstance(label, str):
        label = fold_text(label)
    else:
        label = int(label) if label % 1 == 0 else round_to_float32(label)
    # Unlike `hash`, CRC-32 is the same in every process.
    return MISSING - 1 - zlib.crc32(f"{index} {label}".encode(errors="surrogatepass"))
