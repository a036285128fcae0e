"""Weighted column statistics, plain and robust."""

from typing import Any

import numpy as np
from scipy import sparse

# Values are clipped this many median absolute deviations from the median: 6.7 sd of a normal.
CLIP_DEVIATIONS = 10
MAX_SAMPLE_ROW_COUNT = 5000
BLOCK_SIZE = 2**18  # floats


def split_rows(row_count: int, column_count: int) -> list[slice]:
    """Blocks of rows whose temporary copies take little memory."""
    step = max(BLOCK_SIZE // max(column_count, 1), 1)
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def compute_moments(matrix: Any, weight: np.ndarray) -> np.ndarray:
    """The mean and variance of each column, stacked. A constant has variance exactly 0."""
    if isinstance(matrix, np.ndarray):
        return _compute_dense_moments(matrix, weight)
    share = weight / weight.sum()
    mean, entries = share @ matrix, matrix.tocoo()
    entry_share, size = share[entries.row], len(mean)
    squares = entry_share * (entries.data - mean[entries.col]) ** 2
    zero_share = np.clip(1 - np.bincount(entries.col, entry_share, size), 0, None)
    variance = np.bincount(entries.col, squares, size) + zero_share * mean**2
    varies = matrix.max(axis=0).toarray().ravel() > matrix.min(axis=0).toarray().ravel()
    return np.stack([mean, variance * varies])


def compute_robust_moments(matrix: Any, weight: np.ndarray) -> np.ndarray:
    """`compute_moments` after `clip_outliers`. Without outliers the two are equal."""
    if not isinstance(matrix, np.ndarray) or not matrix.shape[1]:
        return compute_moments(clip_outliers(matrix, weight), weight)
    return _compute_dense_moments(matrix, weight, _compute_limits(matrix, weight))


def summarize_columns(matrix: Any, weight: np.ndarray) -> np.ndarray:
    """The mean, variance, minimum and maximum of each column after `clip_outliers`, stacked."""
    if isinstance(matrix, np.ndarray) and matrix.shape[1]:
        limits = _compute_limits(matrix, weight)
        extremes = np.clip([matrix.min(axis=0), matrix.max(axis=0)], *limits)
        return np.vstack([_compute_dense_moments(matrix, weight, limits), extremes])
    matrix = clip_outliers(matrix, weight)
    extremes = [to_dense(extreme(axis=0)).ravel() for extreme in (matrix.min, matrix.max)]
    return np.vstack([compute_moments(matrix, weight), *extremes])


def _compute_dense_moments(
    matrix: np.ndarray, weight: np.ndarray, limits: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    def read_rows(rows: Any) -> np.ndarray:
        return matrix[rows].clip(*limits) if limits else matrix[rows]

    share, first, blocks = weight / weight.sum(), read_rows(0), split_rows(*matrix.shape)
    mean, variance = sum(share[rows] @ (read_rows(rows) - first) for rows in blocks), 0.0
    for rows in blocks:
        shifted = read_rows(rows) - first - mean
        variance += np.einsum("i,ij,ij->j", share[rows], shifted, shifted)
    return np.stack([mean + first, variance])


def clip_outliers(matrix: Any, weight: np.ndarray) -> Any:
    """Winsorize each column."""
    if not matrix.shape[1]:
        return matrix
    if isinstance(matrix, np.ndarray):
        return matrix.clip(*_compute_limits(matrix, weight))
    # Where most entries are 0, so is the median, and the deviations are the stored magnitudes.
    entries = matrix.tocoo()
    order = np.lexsort((abs(entries.data), entries.col))
    cumulative = weight[entries.row[order]].cumsum()
    totals = np.bincount(entries.col, weight[entries.row], matrix.shape[1])
    middle = np.searchsorted(cumulative, totals.cumsum() - totals / 2)
    upper = CLIP_DEVIATIONS * np.append(abs(entries.data[order]), 0)[middle]
    lower, filled = -upper, np.flatnonzero(2 * totals >= weight.sum())
    if len(filled):
        lower[filled], upper[filled] = _compute_limits(matrix[:, filled], weight)
    values = matrix.data.clip(lower[matrix.indices], upper[matrix.indices])
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _compute_limits(matrix: Any, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sample, sample_weight = take_dense_sample(matrix, weight, MAX_SAMPLE_ROW_COUNT)
    sample_weight = np.broadcast_to(sample_weight[:, None], sample.shape)
    median = _compute_medians(sample, sample_weight)
    deviation = abs(sample - median)
    # Ties at the median are left out, or a mostly constant column would have deviation 0.
    radius = CLIP_DEVIATIONS * _compute_medians(deviation, sample_weight * (deviation > 0))
    radius[radius == 0] = np.inf
    return median - radius, median + radius


def take_dense_sample(
    matrix: Any, weight: np.ndarray, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced rows and their weights: all of them, or at least `row_count`."""
    rows = slice(None, None, max(len(weight) // row_count, 1))
    return to_dense(matrix[rows]), weight[rows]


def to_dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def compute_sd_or_one(variance: np.ndarray) -> np.ndarray:
    return np.where(variance > 0, np.sqrt(variance), 1.0)


def _compute_medians(matrix: np.ndarray, weight: np.ndarray) -> np.ndarray:
    order = matrix.T.argsort(axis=1)
    cumulative = np.take_along_axis(weight.T, order, axis=1).cumsum(axis=1)
    columns = np.arange(matrix.shape[1])
    middle = (cumulative < cumulative[:, -1:] / 2).sum(axis=1)
    return matrix[order[columns, middle], columns]
