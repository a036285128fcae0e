"""The bins of a regressor's `predict_proba`."""

from typing import Any

import numpy as np

MAX_RATING_COUNT = 20


def compute_bin_edges(bins: Any, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.concatenate([[-np.inf], _compute_cuts(bins, y, weight), [np.inf]])


def _compute_cuts(bins: Any, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    if not isinstance(bins, str | int | np.integer):
        cuts = np.asarray(bins, float)
        if cuts.ndim != 1 or not np.isfinite(cuts).any() or not (np.diff(cuts) > 0).all():
            raise ValueError(f"`bins` must be increasing cut points, not {bins!r}.")
        return cuts[np.isfinite(cuts)]
    values, codes = np.unique(y, return_inverse=True)
    if bins == "auto" and len(values) <= MAX_RATING_COUNT and (values == values.round()).all():
        return (values[:-1] + values[1:]) / 2
    bin_count = 4 if bins == "auto" else int(bins)
    # NumPy's default quantiles of y, with each value repeated by its weight.
    counts = np.bincount(codes, weight)
    last_ranks = np.cumsum(counts / min(counts.min(), 1)) - 1
    ranks = np.column_stack([np.append(0, last_ranks[:-1] + 1), last_ranks]).ravel()
    levels = np.arange(1, bin_count) / bin_count
    cuts = np.interp(levels * last_ranks[-1], ranks, values.repeat(2))
    # A saved model must not disclose one row's y. The midpoint to the next value bins y equally.
    midpoints = np.append((values[:-1] + values[1:]) / 2, values[-1])
    index = np.searchsorted(values, cuts)
    return np.unique(
        np.where((values[index] == cuts) & (counts[index] <= 1), midpoints[index], cuts)
    )
