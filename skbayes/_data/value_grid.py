"""Equally probable values of each column, which summarize its training distribution.

The grid is (values, columns). A numeric column holds the means of equal strata, so that no
individual training value is kept. A column with levels holds level indices. Each column is in an
independent random order, so a grid row is a draw from the product of the marginals.
"""

from collections.abc import Callable, Collection

import numpy as np
from scipy import sparse

from skbayes._data.moments import compute_robust_moments

GRID_SIZE = 32
MAX_STRATIFIED_COLUMN_COUNT = 2000
MIN_ROWS_PER_STRATUM = 4


def compute_value_grid(
    numbers: np.ndarray | sparse.csr_array,
    weight: np.ndarray,
    get_column: Callable[[int], np.ndarray],
    level_columns: Collection[int],
    special_columns: Collection[int] = (),
) -> np.ndarray:
    """`get_column` gives numbers, or level indices for `level_columns`, with NaN where missing.

    Of many columns, all but `level_columns` and `special_columns` get their mean +- their sd.
    """
    column_count = numbers.shape[1]
    if column_count > MAX_STRATIFIED_COLUMN_COUNT:
        mean, variance = compute_robust_moments(numbers, weight)
        grid = mean + np.sqrt(variance) * np.array([[-1], [1]])
        indices: Collection[int] = {*level_columns, *special_columns}
    else:
        grid, indices = np.empty((GRID_SIZE, column_count)), range(column_count)
    is_unweighted = bool((weight == 1).all())
    for index in indices:
        column = get_column(index)
        totals: np.ndarray
        counts: np.ndarray
        if is_unweighted:
            values, counts = np.unique(column, return_counts=True)
            totals = counts.astype(float)
        else:
            values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
            totals = np.bincount(codes, weight)
        observed = slice(np.searchsorted(values, np.nan))  # NaN sorts last
        values, totals, counts = values[observed], totals[observed], counts[observed]
        if not len(values):
            grid[:, index] = 0
        elif index in level_columns:
            grid[:, index] = _select_levels(values, totals, len(grid))
        else:
            grid[:, index] = _average_strata(values, totals, counts, len(grid))
    return np.random.default_rng(0).permuted(grid, axis=0)


def _select_levels(values: np.ndarray, totals: np.ndarray, size: int) -> np.ndarray:
    cumulative = totals.cumsum()
    return values[np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])]


def _average_strata(
    values: np.ndarray, totals: np.ndarray, counts: np.ndarray, size: int
) -> np.ndarray:
    """`totals` is the weight of each of `values`, and `counts` its number of rows."""
    cumulative, reference = (
        np.cumulative_sum(totals, include_initial=True),
        values[len(values) // 2],
    )
    # No row that alone has its value may fill a stratum, or the mean would disclose that value.
    min_weight = MIN_ROWS_PER_STRATUM * totals.max(where=counts == 1, initial=0)
    count = size
    while count > 2 and count * min_weight > cumulative[-1]:
        count //= 2
    integral = np.cumulative_sum(totals * (values - reference), include_initial=True)
    edges = np.linspace(0, cumulative[-1], count + 1)
    means = reference + np.diff(np.interp(edges, cumulative, integral)) / edges[1]
    return means.repeat(size // count)
