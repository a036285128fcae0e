"""Correlation matrices with an LKJ(1) prior, from their canonical partial correlations.

Under that prior these are independent (Lewandowski, Kurowicka and Joe, 2009). Those of one matrix
are in the order of `np.tril_indices(size, -1)`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skbayes._lazy import pm
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import take


def create_partial_correlations(name: str, sizes: Sequence[int]) -> Prior:
    """For one matrix of each of `sizes`, concatenated."""
    shapes = np.concatenate([(size - np.tril_indices(size, -1)[1]) / 2 for size in sizes])
    beta = Prior.from_distribution(pm.Beta, f"{name}_raw", shapes, shapes, shape=len(shapes))
    return beta.scale(2.0).shift(-1.0)


def compute_correlation_factor(partial: Any, size: int, math: Any) -> Any:
    """The lower Cholesky factor. `partial` has the pairs on its first axis, and any others last.

    `math` is `numpy` or `pytensor.tensor`, to match `partial`.
    """
    expand = (..., *[None] * (partial.ndim - 1))
    is_below = np.tri(size, k=-1)
    positions = (is_below.cumsum() - 1).clip(0).astype(int)
    grid = take(partial, positions).reshape((size, size, *partial.shape[1:])) * is_below[expand]
    # Each entry takes its share of the variance that the earlier entries of its row leave.
    log_remainder = (math.log1p(-(grid**2))[:, None] * is_below[expand]).sum(axis=2)
    return (grid + np.eye(size)[expand]) * math.exp(log_remainder / 2)
