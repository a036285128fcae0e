"""What one column of X adds to the linear predictor."""

import numpy as np

from skbayes._data.columns import Column
from skbayes._model.terms.group import GroupTerm
from skbayes._model.terms.linear import LinearTerm
from skbayes._model.terms.monotonic import MonotonicTerm
from skbayes._posterior.posterior import Posterior


def get_coef_draws(posterior: Posterior, column_index: int) -> np.ndarray:
    """(coefficients, [classes,] draws), for a numeric column or a factor."""
    term = posterior.model.predictor.find_term(LinearTerm)
    assert term is not None
    return posterior.draws["coef"][term.get_slope_indices() == column_index]


def compute_level_effects(posterior: Posterior, column: Column) -> np.ndarray:
    """(levels, [classes,] draws), for an ordinal, factor or group column."""
    predictor = posterior.model.predictor
    zero = np.zeros((1, *posterior.model.family.class_shape, posterior.draw_count))
    if column.role == "factor":
        coef = get_coef_draws(posterior, column.index)
        # The first of two levels has no coefficient.
        return coef if len(coef) == len(column.levels) else np.vstack([zero, coef])
    if column.role == "group":
        groups = predictor.find_term(GroupTerm)
        assert groups is not None
        is_in_column = groups.column_indices.repeat(groups.level_counts) == column.index
        return posterior.draws["group_effect"][is_in_column]
    monotonic = predictor.find_term(MonotonicTerm)
    if monotonic is None:  # a column with one level has no term
        return zero
    is_in_column = monotonic.column_indices[monotonic.step_columns] == column.index
    return np.vstack([zero, monotonic.compute_increments(posterior.draws)[is_in_column]]).cumsum(0)
