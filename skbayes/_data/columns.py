"""Each column's role and levels, chosen in `fit`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from skbayes._data.labels import format_values, parse_number
from skbayes._data.limits import check_level_count
from skbayes._data.matching import compute_ranks, match_levels
from skbayes._data.selection import find_column, find_columns, map_by_index, read_ordered_levels
from skbayes._data.table import Table
from skbayes._data.text import is_numeric_text, merge_spellings

__all__ = [
    "Column",
    "assign_roles",
    "find_column",
    "find_columns",
    "format_values",
    "map_by_index",
    "read_ordered_levels",
]

AUTO_LEVEL_COUNTS = range(3, 21)
MIN_MEAN_ROWS_PER_LEVEL = 3
MIN_MEDIAN_ROWS_PER_LEVEL = 2
# Word counts have few distinct values too, but thousands of monotonic terms are not intended.
MAX_SPARSE_AUTO_COLUMN_COUNT = 1000


@dataclass(frozen=True)
class Column:
    """A column that is not a plain number."""

    index: int
    name: str
    role: str  # "ordinal", "factor" or "group"
    levels: tuple[Any, ...]
    shares: tuple[float, ...] = ()  # of the non-missing training weight, per level; not for groups
    extrapolates: bool = False  # whether the rank continues beyond the first and last level


def assign_roles(
    table: Table,
    weight: np.ndarray,
    ordinal_features: Any = "from_dtype",
    categories: Mapping[Any, Any] | None = None,
    group_features: Any = None,
    numeric_indices: Collection[int] = (),
) -> tuple[Column, ...]:
    """The columns that are not plain numbers, in order. Rows of weight 0 are ignored.

    "auto" makes none of `numeric_indices` ordinal.
    """
    if not weight.all():
        table, weight = table.take_rows(weight > 0), weight[weight > 0]
    groups = find_columns(table, group_features, "group_features")
    declared = map_by_index(table, categories, "categories")
    automatic: set[int] = set()
    if isinstance(ordinal_features, str):
        ordinal = {index for index, labels in table.labels.items() if labels.ordered} - groups
        if ordinal_features == "auto":
            automatic = _find_discrete_columns(table, weight) - groups - declared.keys()
            automatic -= set(numeric_indices)
    else:
        ordinal = find_columns(table, ordinal_features, "ordinal_features")
    ordinal |= automatic | declared.keys()
    if conflicts := ordinal & groups:
        name = table.get_name(min(conflicts))
        raise ValueError(f"Column {name!r} cannot be both ordinal and a group.")

    columns = []
    for index in sorted(ordinal | groups | table.labels.keys()):
        if index in ordinal:
            column = _build_ordinal_column(table, index, weight, declared.get(index))
            column = replace(column, extrapolates=index in automatic)
        else:
            column = _build_unordered_column(table, index, weight, is_group=index in groups)
        if column.levels:
            check_level_count(column.name, column.role, len(column.levels))
            columns.append(column)
    return tuple(columns)


def _find_discrete_columns(table: Table, weight: np.ndarray) -> set[int]:
    """The numeric columns that have a few values, each in several rows."""
    if sparse.issparse(table.numbers):
        if table.column_count > MAX_SPARSE_AUTO_COLUMN_COUNT:
            return set()
        table = replace(table, numbers=table.numbers.tocsc())
    # The first rows rule out most continuous columns.
    head = table.numbers[:200]
    head = np.sort(head.toarray() if sparse.issparse(head) else head, axis=0)
    candidates = np.flatnonzero((head[1:] > head[:-1]).sum(axis=0) < AUTO_LEVEL_COUNTS[-1])
    discrete = set()
    for index in set(candidates.tolist()) - table.labels.keys() - table.time_kinds.keys():
        codes, values = table.factorize_column(index)
        if len(values) in AUTO_LEVEL_COUNTS and _has_repeated_rows(codes, weight):
            discrete.add(index)
    return discrete


def _has_repeated_rows(codes: np.ndarray, weight: np.ndarray) -> bool:
    # A row counts at least once, so that weights which sum to 1 do not hide the repeats.
    counts = _sum_by_code(codes, np.maximum(weight, 1))
    return bool(
        counts.mean() >= MIN_MEAN_ROWS_PER_LEVEL and np.median(counts) >= MIN_MEDIAN_ROWS_PER_LEVEL
    )


def _build_unordered_column(table: Table, index: int, weight: np.ndarray, is_group: bool) -> Column:
    """A group or a factor. It has no levels if the column is to be read as numbers."""
    column = Column(index, table.get_name(index), "group" if is_group else "factor", ())
    codes, values = table.factorize_column(index)
    if not values:
        return column
    is_declared = index in table.labels and table.labels[index].declared
    is_text = not is_declared and isinstance(values[0], str)
    if not (is_group or is_declared) and (
        not is_text or is_numeric_text(values, column.name, _has_repeated_rows(codes, weight))
    ):
        return column
    # Observed levels, sorted: the same fit from strings as from any categorical dtype.
    distinct = merge_spellings(values, column.name) if is_text else set(values)
    levels = tuple(sorted(distinct, key=lambda level: (isinstance(level, str), level)))
    if is_group:
        return replace(column, levels=levels)
    shares = _compute_shares(match_levels(values, levels), codes, weight, len(levels))
    return replace(column, levels=levels, shares=shares)


def _build_ordinal_column(table: Table, index: int, weight: np.ndarray, declared: Any) -> Column:
    name, labels = table.get_name(index), table.labels.get(index)
    codes, values = table.factorize_column(index)
    if declared is not None:
        levels = tuple(read_ordered_levels(declared, f"`categories` for column {name!r}"))
    elif labels and labels.ordered:
        levels = tuple(labels.values)
    else:
        levels = _sort_numbers(labels.values if labels and labels.declared else values, name)
    if not levels:
        return Column(index, name, "ordinal", ())
    nearest = compute_ranks(values, levels, name).round().astype(int)
    shares = _compute_shares(nearest, codes, weight, len(levels))
    return Column(index, name, "ordinal", levels, shares)


def _sort_numbers(values: list[Any], name: str) -> tuple[Any, ...]:
    numbers: set[Any] = set(map(parse_number, values))
    if None in numbers:
        raise ValueError(
            f"Column {name!r} is ordinal, but its labels ({format_values(values)}) have no order. "
            f"List them, lowest first, in `categories={{{name!r}: [...]}}`, or use an ordered "
            "categorical."
        )
    return tuple(sorted(numbers))


def _sum_by_code(codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.bincount(codes + 1, weight)[1:]


def _compute_shares(
    level_indices: np.ndarray, codes: np.ndarray, weight: np.ndarray, level_count: int
) -> tuple[float, ...]:
    """Each level's share of the weight. Equal shares if every row is missing."""
    totals = np.bincount(level_indices, _sum_by_code(codes, weight), level_count)
    totals = totals if totals.any() else np.ones(level_count)
    return tuple((totals / totals.sum()).tolist())
