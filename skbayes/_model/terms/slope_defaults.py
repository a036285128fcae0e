"""Choosing the slope prior, and its scale, from the estimator's parameters and the data."""

import math

import numpy as np
from scipy import sparse

from skbayes._data.dataset import Arrays, Dataset
from skbayes._model.terms.base import ConstantOptions, TermOptions
from skbayes._model.terms.slopes import SlopePrior, SlopeTerm

# Beyond this a learned scale mixes so slowly that a fit takes ten times as long.
MAX_SPARSE_COLUMN_COUNT_FOR_LEARNING = 2_000
# With fewer rows per slope than this, the data cannot single out large slopes.
MIN_ROWS_PER_HEAVY_TAILED_SLOPE = 3
# A learned scale is at least this many standard errors of a slope, or noise columns would shrink a
# real slope out of its interval. The bound is lowered until it costs at most this share of the
# rows in degrees of freedom.
FLOOR_STANDARD_ERRORS, MAX_FLOOR_DEGREES_PER_ROW = 2.8, 0.1


def learns_scale(options: TermOptions) -> bool:
    if options.parameters["prior_scale"] is not None:
        return options.parameters["prior_scale"] == "auto"
    is_wide = options.table.column_count > MAX_SPARSE_COLUMN_COUNT_FOR_LEARNING
    return not (is_wide and sparse.issparse(options.table.numbers))


def choose_slope_prior(options: TermOptions, slope_count: int, scale_name: str) -> SlopePrior:
    family = options.parameters["prior"]
    if family == "horseshoe":
        return SlopePrior(family, "prior_scale", "cauchy")
    if not learns_scale(options):
        return SlopePrior("normal" if family == "auto" else family, scale_name)
    if family != "auto":
        return SlopePrior(family, scale_name, "student_t")
    is_identified = options.weight.sum() >= MIN_ROWS_PER_HEAVY_TAILED_SLOPE * slope_count
    is_heavy = is_identified and not options.family.class_shape
    return SlopePrior("student_t" if is_heavy else "normal", scale_name, "student_t", True)


def compute_slope_constants(
    term: SlopeTerm, leverage: np.ndarray, rows: Dataset, options: ConstantOptions
) -> Arrays:
    """`leverage` is the variance of eta that each slope causes at a scale of 1."""
    prior, scaling, total = term.prior, options.scaling, rows["weight"].sum()
    outcome, scale, floor = scaling.outcome, scaling.parameters["prior_scale"], 0.0
    minimum = term.min_slope_leverage * scaling.y_unit**2 * scaling.standardize
    nominal = np.where(leverage > 1e-20 * minimum, np.maximum(leverage, minimum), 0)
    typical_leverage = float(np.median(nominal)) or outcome.scale**2
    if scale in (None, "auto") and prior.family == "horseshoe":
        # Piironen and Vehtari's scale, for a tenth of the slopes (at most 20) being nonzero.
        odds = min(20, len(leverage) / 10) / (0.9 * len(leverage))
        scale = odds / math.sqrt(outcome.information * total * typical_leverage)
    elif scale in (None, "auto"):
        predictor_sd = options.family.predictor_prior_scale * outcome.scale
        predictor_sd /= 1 if prior.is_learned else 2
        total_leverage = max(nominal.sum(), scaling.y_unit**2 * term.min_leverage)
        scale = predictor_sd / math.sqrt(total_leverage or scaling.y_unit**2)
    if prior.has_floor:
        degrees = MAX_FLOOR_DEGREES_PER_ROW * total * outcome.row_efficiency / len(leverage)
        errors = math.sqrt(degrees / (1 - degrees)) if degrees < 1 else math.inf
        standard_error = math.sqrt(outcome.noise_variance / (total * typical_leverage))
        floor = min(errors, FLOOR_STANDARD_ERRORS) * standard_error
    # With more slopes than rows, classes are separable and say little about any one slope.
    share = min(1, rows.row_count / len(leverage)) if options.family.is_classification else 1
    return {
        f"{prior.scale_name}_prior": scale,
        f"{prior.scale_name}_floor": floor,
        f"{term.variable}_information": outcome.information * total * leverage * share,
        "row_information": outcome.information,
    }
