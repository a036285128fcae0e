"""Quantiles of draws, and of mixtures that are known by their cdf."""

from collections.abc import Callable

import numpy as np
from scipy import special

from skbayes._lazy import LazyModule

type CDF = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of (values, row indices)

PROBIT_TOLERANCE = 1e-5
SECANT_STEP_COUNT = 6

elementwise = LazyModule("scipy.optimize.elementwise")


def compute_quantiles(draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Replace the last axis by its quantiles. Sorting is several times faster than NumPy's."""
    index = levels * (draws.shape[-1] - 1)
    ordered, floor = np.sort(draws, axis=-1), index.astype(int)
    lower, upper = ordered[..., floor], ordered[..., np.ceil(index).astype(int)]
    return lower + (upper - lower) * (index - floor)


def solve_continuous_quantile(
    cdf: CDF, level: float, initial: np.ndarray, slope: np.ndarray
) -> np.ndarray:
    """`slope` is the expected change in the quantile per unit of probit."""

    def compute_error(steps: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # On the probit scale the mixture's cdf is nearly linear.
        probability = cdf(initial[rows] + steps * slope[rows], rows).clip(1e-300, 1 - 1e-16)
        return special.ndtri(probability) - special.ndtri(level)

    # The draws are usually similar, and then a few secant steps converge.
    rows, steps = np.arange(len(initial)), np.zeros(len(initial))
    last_error, change, inverse_slope = (
        np.ones(len(rows)),
        np.full(len(rows), np.inf),
        np.ones(len(rows)),
    )
    for index in range(SECANT_STEP_COUNT):
        error = compute_error(steps[rows], rows)
        if index:
            with np.errstate(divide="ignore", invalid="ignore"):
                inverse_slope = np.nan_to_num(change / (error - last_error), nan=1).clip(0.01, 100)
        # A secant step leaves the product of the last two errors, times the curvature. That is
        # about 1 for similar draws, and grows as the slope departs from the expected one.
        # So the last step needs no evaluation of the cdf.
        error_factor = np.minimum(
            abs(last_error) * np.maximum(inverse_slope, 1 / inverse_slope) ** 2, 1
        )
        is_contracting = abs(inverse_slope * error) < abs(change) / 10
        estimated_error = abs(error) * np.where(is_contracting, error_factor, 1)
        change = -inverse_slope * error
        steps[rows] += change
        is_unconverged = ~(estimated_error < PROBIT_TOLERANCE)
        rows, last_error, change = (array[is_unconverged] for array in (rows, error, change))
        if not len(rows):
            return initial + steps * slope
    start, tolerances = np.full(len(rows), -0.25), {"fatol": PROBIT_TOLERANCE}
    bracket = elementwise.bracket_root(compute_error, start, 0.25, args=(rows,)).bracket
    steps[rows] = elementwise.find_root(
        compute_error, bracket, args=(rows,), tolerances=tolerances
    ).x
    return initial + steps * slope


def solve_discrete_quantile(
    cdf: CDF, level: float, initial: np.ndarray, slope: np.ndarray, denominators: np.ndarray
) -> np.ndarray:
    """The least value whose cdf reaches `level`, by exponential search and then bisection.

    A row's possible values are the integers over any of its `denominators` (rows, alternatives).
    """

    def round_down(values: np.ndarray) -> np.ndarray:
        return (floor_counts(values[:, None], denominators) / denominators).max(axis=1)

    def find_next(values: np.ndarray) -> np.ndarray:
        return ((floor_counts(values[:, None], denominators) + 1) / denominators).min(axis=1)

    lower, upper = np.full(len(initial), -np.inf), np.full(len(initial), np.inf)
    trial = round_down(initial)
    stride = np.maximum(find_next(trial) - trial, slope / 16)
    rows = np.arange(len(initial))
    while len(rows):
        is_reached = cdf(trial[rows], rows) >= level
        upper[rows[is_reached]] = trial[rows[is_reached]]
        lower[rows[~is_reached]] = trial[rows[~is_reached]]
        trial = np.where(np.isinf(upper), lower + stride, (lower + upper) / 2)
        trial, stride = np.where(np.isinf(lower), upper - stride, trial), 2 * stride
        following = find_next(lower)
        trial = np.maximum(round_down(trial), following)
        rows = np.flatnonzero((following < upper) & (upper - lower > 1e-9 * lower))
    return upper


def floor_counts(ratios: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """The largest counts whose ratios to `denominators` are at most `ratios`, despite rounding."""
    return np.floor(ratios * denominators * (1 + np.copysign(1e-15, ratios)))
