"""Weighted rows whose Taylor remainders add up to those of all rows."""

import numpy as np

UNIFORM_SHARE = 0.1  # of the selection, which bounds the weight of a row whose remainder is tiny
MAX_CALIBRATION_ROUND_COUNT = 5


def compute_inclusion(sizes: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """Probabilities that sum to `count`, proportional to the remainders' `sizes` up to 1."""
    scores = (1 - UNIFORM_SHARE) * sizes / (sizes.sum() + 1e-300)
    scores += UNIFORM_SHARE * weight / weight.sum()
    rest, largest = np.split(np.partition(scores, -count), [-count])
    largest.sort()
    # The factor for each number of certain rows. The right one is the largest.
    factors = np.arange(1, count + 1) / (rest.sum() + largest.cumsum())
    return np.minimum(factors.max() * scores, 1)


def select_rows(inclusion: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic sampling. The rows are sorted, so it is stratified by their first columns."""
    cumulative = np.floor(np.append(0, inclusion.cumsum()) + rng.uniform())
    return np.flatnonzero(np.diff(cumulative))


def calibrate_weights(
    inclusion: np.ndarray, remainders: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Factors near 1 / `inclusion` under which `remainders` (points, rows) add up to `totals`.

    This is the regression estimator of survey sampling. A certain row keeps the factor 1.
    """
    factors, variance = 1 / inclusion, (1 - inclusion) / inclusion**2
    scale = np.sqrt(remainders**2 @ variance + 1e-30)
    remainders, totals = remainders / scale[:, None], totals / scale
    for _ in range(MAX_CALIBRATION_ROUND_COUNT):
        gram = (remainders * variance) @ remainders.T + 1e-8 * np.eye(len(totals))
        factors += variance * (np.linalg.solve(gram, totals - remainders @ factors) @ remainders)
        if not (is_negative := factors < 0).any():
            break
        factors[is_negative] = variance[is_negative] = 0
    return factors
