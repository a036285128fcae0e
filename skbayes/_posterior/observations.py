"""Weighted rows as the observations that leave-one-out omits, here and in ArviZ."""

import math
from typing import NamedTuple, Self

import numpy as np


class Observations(NamedTuple):
    """A row of `sample_weight` 2.5 is two observations of weight 1 and one of weight 0.5.

    Each is multiplied by the row's class weight. An entry stands for `repeat_count` equal ones,
    and an observation's log likelihood is its `weight` times that of its row.
    """

    row: np.ndarray  # not decreasing
    weight: np.ndarray
    repeat_count: np.ndarray

    @classmethod
    def from_weights(cls, row_weight: np.ndarray, unit_weight: np.ndarray | float) -> Self:
        """`unit_weight` is the class weight that `row_weight` includes."""
        frequency = row_weight / unit_weight
        # Rounding errors must not leave a remainder of almost 0 or almost 1.
        nearest = frequency.round()
        frequency = np.where(abs(frequency - nearest) <= 1e-12 * nearest, nearest, frequency)
        whole, remainder = np.divmod(frequency, 1)
        counts = np.column_stack([whole, remainder > 0])
        weights = np.column_stack([np.ones(len(whole)) * unit_weight, remainder * unit_weight])
        index = np.nonzero(counts)
        return cls(index[0], weights[index], counts[index])

    def compute_total_and_error(self, scores: np.ndarray) -> tuple[float, float]:
        """The sum of `scores` over the observations, and its standard error."""
        counts = self.repeat_count
        total, count = float(counts @ scores), counts.sum()
        variance = counts @ (scores - total / count) ** 2 / max(count - 1, 1)  # as in ArviZ
        return total, math.sqrt(count * variance)
