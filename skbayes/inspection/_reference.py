"""Synthetic rows that stand for the training distribution, which a saved model does not keep."""

from typing import Any

import numpy as np
import pandas as pd

from skbayes._data.columns import Column
from skbayes._data.schema import InputSchema
from skbayes.inspection._editing import from_days


def build_reference_rows(schema: InputSchema, repeat_count: int = 1) -> pd.DataFrame:
    """Independent columns, each with its training distribution, in a group that `fit` never saw.

    The mean effect of such a group is that of the population of groups.
    """
    rng = np.random.default_rng(0)
    grid = rng.permuted(schema.value_grid.repeat(repeat_count, axis=0), axis=0)
    frame = pd.DataFrame(grid, columns=schema.names)
    for index, time_kind in schema.time_kinds.items():
        frame.isetitem(index, from_days(grid[:, index], time_kind))
    for column in schema.columns:
        if column.role == "group":
            frame.isetitem(column.index, pd.Index([get_unseen_level(column)] * len(grid)))
            continue
        codes = grid[:, column.index].astype(int)
        if column.shares:
            quantiles = (rng.permutation(len(grid)) + 0.5) / len(grid)
            codes = np.searchsorted(np.cumsum(column.shares), quantiles)
        frame.isetitem(column.index, pd.Index(column.levels)[codes])
    return frame


def get_unseen_level(column: Column) -> Any:
    if any(isinstance(level, str) for level in column.levels):
        return max(map(str, column.levels), key=len) + " (new)"
    return int(max(column.levels)) + 2


def is_indicator(values: np.ndarray) -> bool:
    """Whether means of equal strata come from a column of 0 and 1. One stratum may hold both."""
    distinct = np.unique(values.round(12))
    fractions = np.setdiff1d(distinct, [0, 1])
    is_inside = distinct[0] >= 0 and distinct[-1] <= 1
    return bool(is_inside and len(distinct) > 1 and len(fractions) <= 1)
