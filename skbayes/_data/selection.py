"""Resolving parameters that refer to columns by name, index or mask."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from skbayes._data.labels import format_values, to_builtin
from skbayes._data.table import Table


def find_column(table: Table, key: Any, parameter: str) -> int:
    """The index of the column that has `key` as its name, or else as its index."""
    key, count = to_builtin(key), table.column_count
    if table.names is not None and key in table.names:
        return table.names.index(key)
    if isinstance(key, int) and -count <= key < count:
        return key % count
    names = f": {format_values(table.names)}" if table.names else ", unnamed"
    raise ValueError(f"`{parameter}` names the column {key!r}, but X has {count} columns{names}.")


def read_entries(setting: Iterable[Any], parameter: str) -> list[Any]:
    """A parameter is read more than once, so an exhausted iterator would select nothing."""
    if isinstance(setting, Iterator):
        raise ValueError(
            f"`{parameter}` must be a list, not the iterator {setting!r}. Wrap it in `list(...)`."
        )
    return list(setting)


def find_columns(table: Table, selection: Any, parameter: str) -> set[int]:
    """The indices that names, indices or a mask select."""
    if selection is None:
        return set()
    keys = [selection] if isinstance(selection, str) else read_entries(selection, parameter)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        return {index for index, flag in map_by_index(table, keys, parameter).items() if flag}
    return {find_column(table, key, parameter) for key in keys}


def map_by_index(table: Table, setting: Any, parameter: str) -> dict[int, Any]:
    """A mapping by column, or a list with an entry for every column, keyed by column index."""
    if setting is None:
        return {}
    if isinstance(setting, Mapping):
        return {find_column(table, key, parameter): value for key, value in setting.items()}
    entries, count = read_entries(setting, parameter), table.column_count
    if len(entries) != count:
        raise ValueError(f"`{parameter}` has {len(entries)} entries, but X has {count} columns.")
    return dict(enumerate(entries))


def read_ordered_levels(declared: Any, setting: str) -> list[Any]:
    is_list = isinstance(declared, Iterable) and not isinstance(declared, str | Mapping | set)
    levels = [to_builtin(level) for level in declared] if is_list else []
    if not levels or len(set(levels)) < len(levels) or any(level != level for level in levels):
        raise ValueError(f"{setting} must list distinct levels, lowest first, not {declared!r}.")
    return levels
