"""Pareto-smoothed importance sampling (Vehtari et al., 2024), for many rows at once.

ArviZ's gives the same weights, a row at a time and several times more slowly.
"""

import math

import numpy as np
from scipy import special


def smooth_tails(log_weights: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Smooth (rows, draws) whose largest is 0 in each row. Return them, and each row's Pareto k.

    A row whose tail has no Pareto fit is left as it is, with an infinite k.
    """
    draw_count = log_weights.shape[1]
    size = int(min(draw_count / 5, 3 * math.sqrt(draw_count / efficiency)))
    tail_indices = log_weights.argpartition(-size - 1, axis=1)[:, -size - 1 :]
    tail_indices = np.take_along_axis(
        tail_indices, np.take_along_axis(log_weights, tail_indices, 1).argsort(axis=1), 1
    )
    raw = np.take_along_axis(log_weights, tail_indices, 1)
    cutoff, tail = np.split(np.exp(raw), [1], axis=1)
    with np.errstate(all="ignore"):
        k, scale = _fit_pareto(tail - cutoff)
        log_survival = np.log1p(-(np.arange(size) + 0.5) / size)
        expected = cutoff + (scale / k)[:, None] * np.expm1(-k[:, None] * log_survival)
        smoothed = np.minimum(np.log(expected), 0)
    is_fitted = np.isfinite(smoothed).all(axis=1)
    result = log_weights.copy()
    np.put_along_axis(
        result, tail_indices[:, 1:], np.where(is_fitted[:, None], smoothed, raw[:, 1:]), 1
    )
    return result, np.where(is_fitted, k, np.inf)


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale for each sorted row, by Zhang and Stephens's (2009) grid over their ratio."""
    size = excess.shape[1]
    node_count = 30 + math.isqrt(size)
    spacing = np.sqrt(node_count / (np.arange(node_count) + 0.5)) - 1
    ratios = spacing[:, None] / (3 * excess[:, int(size / 4 + 0.5) - 1]) - 1 / excess[:, -1]

    def compute_shape(ratio: np.ndarray) -> np.ndarray:
        return np.log(1 + ratio[:, None] * excess).mean(axis=1)

    shapes = np.array([compute_shape(ratio) for ratio in ratios])
    ratio = (special.softmax(size * (np.log(ratios / shapes) - shapes), axis=0) * ratios).sum(0)
    k = compute_shape(ratio)
    return (size * k + 5) / (size + 10), k / ratio  # as if ten more draws had a k of 0.5
