"""A small, complete and outlier-resistant design matrix, for testing an order of the classes."""

from typing import Any

import numpy as np
from scipy import sparse, special

from skbayes._data.table import Table

MAX_ROW_COUNT, MAX_FEATURE_COUNT = 20_000, 64
MIN_LEVEL_SHARE = 0.01  # of the weight, for a label to get an indicator


def select_rows(codes: np.ndarray) -> np.ndarray | slice:
    """About MAX_ROW_COUNT rows at most, evenly spaced within each class."""
    if len(codes) <= MAX_ROW_COUNT:
        return slice(None)
    step = -(-len(codes) // MAX_ROW_COUNT)
    return np.concatenate([np.flatnonzero(codes == c)[::step] for c in range(codes.max() + 1)])


def build_features(table: Table, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Standardized normal scores of the numeric columns, and indicators of the labels."""
    numeric = [index for index in range(table.column_count) if index not in table.labels]
    numbers = _select_columns(table.numbers[:, numeric], codes, weight)
    numbers = numbers.toarray() if sparse.issparse(numbers) else numbers
    blocks = [np.empty((len(codes), 0))]
    blocks += [_compute_normal_scores(column, weight) for column in numbers.T]
    for index in table.labels:
        levels = table.factorize_column(index)[0] + 1  # 0 for missing
        frequent = np.flatnonzero(np.bincount(levels, weight) >= MIN_LEVEL_SHARE * weight.sum())
        blocks.append(levels[:, None] == frequent)
    features = _select_columns(np.column_stack(blocks), codes, weight)
    features = (
        features - np.average(features, axis=0, weights=weight) if features.size else features
    )
    scale = np.sqrt(weight @ features**2 / weight.sum())
    return features[:, scale > 1e-9] / scale[scale > 1e-9]


def _select_columns(matrix: Any, codes: np.ndarray, weight: np.ndarray) -> Any:
    """Those with the largest share of variance between the classes, which favors no order."""
    if matrix.shape[1] <= MAX_FEATURE_COUNT:
        return matrix
    complete, shares = matrix.copy(), weight / weight.sum()
    np.nan_to_num(complete.data if sparse.issparse(matrix) else complete, copy=False)
    class_shares = np.bincount(codes, shares)
    sums = (np.eye(len(class_shares))[codes].T * shares) @ complete
    mean = sums.sum(axis=0)
    between = class_shares @ (sums / class_shares[:, None] - mean) ** 2
    second_moment = shares @ (complete * complete)
    variance = np.maximum(second_moment - mean**2, 1e-12 * second_moment + 1e-300)
    return matrix[:, np.sort(np.argsort(-between / variance, kind="stable")[:MAX_FEATURE_COUNT])]


def _compute_normal_scores(column: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of the weighted midranks; 0 for a missing value."""
    scores, is_present = np.zeros(len(column)), ~np.isnan(column)
    ranks = np.unique(column[is_present], return_inverse=True)[1]
    totals = np.bincount(ranks, weight[is_present])
    quantiles = (totals.cumsum() - totals / 2) / totals.sum()
    scores[is_present] = special.ndtri(quantiles.clip(1e-9, 1 - 1e-9))[ranks]
    return scores
