"""An increasing map of a numeric column onto [0, 1], along which splines are evenly spaced."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from skbayes._data.moments import compute_robust_moments, compute_sd_or_one
from skbayes._lazy import interpolate

KNOT_COUNT = 14
RANK_SHARE = 0.75
MAX_VALUE_COUNT = 2000


class ValueCounts(NamedTuple):
    """The observed values of a column, increasing, with the weight of each."""

    values: np.ndarray
    totals: np.ndarray

    @classmethod
    def from_column(cls, column: np.ndarray, weight: np.ndarray) -> Self:
        """Beyond `MAX_VALUE_COUNT` values, adjacent ones are replaced by their mean."""
        is_observed = ~np.isnan(column)
        values, codes = np.unique(column[is_observed], return_inverse=True)
        totals = np.bincount(codes, weight[is_observed])
        if len(values) <= MAX_VALUE_COUNT:
            return cls(values, totals)
        # The extremes stay separate, so that the knots span the whole range.
        starts = np.linspace(2, len(values) - 2, MAX_VALUE_COUNT - 4).astype(int)
        starts = np.concatenate([[0, 1], starts, [len(values) - 1]])
        sums = np.add.reduceat(totals * (values - values[0]), starts)
        totals = np.add.reduceat(totals, starts)
        return cls(values[0] + sums / totals, totals)

    def compute_robust_moments(self) -> tuple[float, float]:
        """The mean and the sd, which is 1 for a constant."""
        mean, variance = compute_robust_moments(self.values[:, None], self.totals)[:, 0]
        return float(mean), float(compute_sd_or_one(variance))


@dataclass(frozen=True, eq=False)
class Warp:
    """Mostly rank and partly arcsinh, so that neither a long tail nor a gap takes the resolution.

    It has a continuous derivative, and is linear beyond its knots.
    """

    knots: np.ndarray
    positions: np.ndarray  # of the knots, from 0 to 1

    @classmethod
    def from_counts(cls, counts: ValueCounts) -> Self:
        """For three or more values."""
        values, totals = counts
        ranks = totals.cumsum() - totals / 2
        # A knot at an extreme that only one row has would disclose that row in a saved file.
        first = ranks[0] if totals[0] >= 2 else ranks[:2].mean()
        last = ranks[-1] if totals[-1] >= 2 else ranks[-2:].mean()
        knot_ranks = np.linspace(first, last, KNOT_COUNT)
        knots, kept = np.unique(np.interp(knot_ranks, ranks, values), return_index=True)
        mean, sd = counts.compute_robust_moments()
        scales = knot_ranks[kept], np.arcsinh((knots - mean) / sd)
        by_rank, by_value = ((v - v[0]) / (v[-1] - v[0]) for v in scales)
        return cls(knots, RANK_SHARE * by_rank + (1 - RANK_SHARE) * by_value)

    @cached_property
    def _spline(self) -> Any:
        slopes = interpolate.PchipInterpolator(self.knots, self.positions)(self.knots, 1)
        # PCHIP's slope at an end can be 0, which would stop the extrapolation.
        slopes[[0, -1]] = (np.diff(self.positions) / np.diff(self.knots))[[0, -1]]
        return interpolate.CubicHermiteSpline(self.knots, self.positions, slopes)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return extend_linearly(self._spline, x, self.knots[0], self.knots[-1])

    def invert(self, positions: np.ndarray) -> np.ndarray:
        """Exact at the knots, and approximate between them."""
        return np.interp(positions, self.positions, self.knots)


def extend_linearly(
    spline: Callable[..., Any], x: np.ndarray, lower: float, upper: float
) -> np.ndarray:
    """A SciPy `spline` on [lower, upper], and its tangent beyond."""
    clipped = x.clip(lower, upper)
    values = spline(clipped)
    if len(outside := np.flatnonzero(x != clipped)):
        values[outside] += (spline(clipped[outside], 1).T * (x - clipped)[outside]).T
    return values
