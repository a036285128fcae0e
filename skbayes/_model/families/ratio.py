"""Outcomes that are a count divided by a known `denominator`: trials, or an exposure."""

from dataclasses import dataclass

import numpy as np

from skbayes._data.dataset import Arrays
from skbayes._lazy import stats
from skbayes._model.families.base import NumericFamily

TYPICAL_DENOMINATOR_COUNT = 16
MIN_ROWS_PER_BIN = 3  # a saved model must not disclose one row


@dataclass(frozen=True, kw_only=True)
class RatioFamily(NumericFamily):
    """`sample_weight` holds the denominators, so each row is one observation.

    `get_distribution` is that of the count. Every other method refers to the ratio y.
    """

    is_discrete = True
    is_nonnegative = True
    outcome_arrays = ("denominator",)

    def read_denominators(self, weight: np.ndarray) -> np.ndarray:
        if not weight.all():
            raise ValueError("`sample_weight` holds trials or exposures, so it cannot hold 0 here.")
        return weight

    def round_denominators(self, values: np.ndarray) -> np.ndarray:
        return values

    def encode_outcome(self, y: np.ndarray, weight: np.ndarray) -> tuple[NumericFamily, Arrays]:
        return self, {"y": y, "denominator": weight, "weight": np.ones(len(y))}

    def summarize_outcome(self, outcome: Arrays) -> Arrays:
        """For new rows without a denominator: the mean of each quantile bin of the training ones.

        The mean is harmonic, because the variance of y is proportional to 1 / denominator.
        """
        values = np.sort(outcome["denominator"])
        bin_count = min(TYPICAL_DENOMINATOR_COUNT, max(len(values) // MIN_ROWS_PER_BIN, 1))
        bins = np.array_split(values, bin_count)
        # Clipping makes the mean of equal values exact.
        means = np.array([stats.hmean(part).clip(part[0], part[-1]) for part in bins])
        return {"typical_denominators": self.round_denominators(means)}
