"""The smallest subsample that meets a tolerance, and the measurement of its error."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._inference.tall.expansion import POINT_BATCH_SIZE, RowExpansion
from skbayes._inference.tall.selection import calibrate_weights, compute_inclusion, select_rows
from skbayes._inference.tall.surrogate import Correction

CHECK_POINT_COUNT, VERIFIED_DRAW_COUNT = 2 * POINT_BATCH_SIZE, 3 * POINT_BATCH_SIZE
# With more coefficients, the remainder has too many dimensions for calibration to reduce it.
MAX_CALIBRATED_COEFFICIENT_COUNT = 16
MAX_FULLY_SCORED_ROW_COUNT = 2**19  # beyond it, better scores cost more than they save
MIN_ROWS_PER_POINT = 4  # calibration overfits with fewer
LIMIT_FACTOR = 4  # the correction's limit over its largest value at the points


class Subsample(NamedTuple):
    data: Dataset
    correction: Correction


def get_point_count(coefficient_count: int) -> int:
    """Points to score the rows at, as many to check them at, and any for calibration."""
    is_calibrated = coefficient_count <= MAX_CALIBRATED_COEFFICIENT_COUNT
    return 2 * CHECK_POINT_COUNT + is_calibrated * 2 * POINT_BATCH_SIZE * coefficient_count


def choose_subsample(
    expansion: RowExpansion,
    taylor: Correction,
    points: np.ndarray,
    row_counts: list[int],
    tolerance: float,
    rng: np.random.Generator,
) -> Subsample | None:
    """The first of `row_counts` to meet `tolerance` at `points`. `taylor` is that of all rows."""
    candidates = _generate_candidates(expansion, taylor, points, row_counts, rng)
    if (rows := next((rows for rows, error in candidates if error <= tolerance), None)) is None:
        return None
    own = expansion.with_data(rows).compute_polynomial(taylor.center, expansion.degree)
    difference = tuple(np.asarray(a - b) for a, b in zip(taylor.polynomial, own, strict=True))
    nonlinear = Correction(taylor.center, (0, 0 * taylor.center, *difference[2:]))
    limit = LIMIT_FACTOR * abs(nonlinear.evaluate_points(points)).max() + 1
    return Subsample(rows, Correction(taylor.center, difference, np.asarray(limit)))


def _generate_candidates(
    expansion: RowExpansion,
    taylor: Correction,
    points: np.ndarray,
    row_counts: list[int],
    rng: np.random.Generator,
) -> Iterator[tuple[Dataset, float]]:
    """Weighted rows, with an estimate of the sd of their error."""
    data, center = expansion.data, taylor.center
    scored, held_out, fitted = np.split(points, [CHECK_POINT_COUNT, 2 * CHECK_POINT_COUNT])
    if data.row_count > MAX_FULLY_SCORED_ROW_COUNT:
        scored = scored[:POINT_BATCH_SIZE]
    totals, sizes = expansion.sum_remainders(center, scored)
    fitted_totals = None
    for row_count in row_counts if np.isfinite(sizes).all() else ():
        inclusion = compute_inclusion(sizes, data["weight"], row_count)
        indices = select_rows(inclusion, rng)[:row_count]
        inclusion, selected = inclusion[indices], expansion.with_data(data.take_rows(indices))
        remainders = selected.compute_remainders(center, scored)
        # The rows suit the points that chose them, so also predict the error at others.
        variances = selected.compute_remainders(center, held_out).var(axis=0, ddof=1)
        expected = np.sqrt(variances @ ((1 - inclusion) / inclusion**2))
        error = np.maximum(np.std(remainders @ (1 / inclusion) - totals), expected)
        yield _scale_weights(selected.data, 1 / inclusion).pad_rows(row_count), float(error)
        if not len(fitted):
            continue
        if fitted_totals is None:
            fitted_totals = expansion.compute_log_likelihood(fitted)
            fitted_totals -= taylor.evaluate_points(fitted)
        used = slice(row_count // MIN_ROWS_PER_POINT)
        fitted_remainders = selected.compute_remainders(center, fitted[used])
        factors = calibrate_weights(inclusion, fitted_remainders, fitted_totals[used])
        error = np.std(remainders @ factors - totals)
        yield _scale_weights(selected.data, factors).pad_rows(row_count), float(error)


def _scale_weights(rows: Dataset, factors: np.ndarray) -> Dataset:
    return rows.with_rows(weight=rows["weight"] * factors)


def compute_errors(expansion: RowExpansion, subsample: Subsample, points: np.ndarray) -> np.ndarray:
    """The log likelihood of all rows minus the one that is sampled."""
    sampled = expansion.with_data(subsample.data).compute_log_likelihood(points)
    sampled += subsample.correction.evaluate_points(points)
    return expansion.compute_log_likelihood(points) - sampled


def measure_error(expansion: RowExpansion, subsample: Subsample, draws: np.ndarray) -> float:
    """The sd over `draws` (count, coefficients) of `compute_errors`.

    The draws are stratified by their distance from the mean, most finely where it is largest.
    """
    if not np.isfinite(draws).all():
        return np.inf
    scores = (draws - draws.mean(axis=0)) / (draws.std(axis=0) + 1e-100)
    precision = np.linalg.pinv(scores.T @ scores, rcond=1e-10, hermitian=True)
    distance = (scores @ precision * scores).sum(axis=1)
    edges = np.linspace(0, 1, VERIFIED_DRAW_COUNT + 1) ** 2
    points = draws[np.argsort(-distance)[(len(draws) * edges[:-1]).astype(int)]]
    errors, shares = compute_errors(expansion, subsample, points), np.diff(edges)
    return float(np.sqrt(shares @ (errors - shares @ errors) ** 2))
