"""The likelihood of a classifier's rows in float32, summed in float64.

The rounding errors of rows are independent, so the log density errs by about 1e-7 times the root
of the sum of squared weights, times the size of the terms of eta.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from skbayes._data.moments import compute_moments, to_dense
from skbayes._inference.linear.blocks import RowBlocks
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._model.families.base import OrderedFamily
from skbayes._model.links import Logit
from skbayes._model.sparse import CHUNK_ARRAYS, join_chunks

MIN_GRADIENT_COST = 4000  # below it, the conversions cost as much as they save
MAX_TOTAL_WEIGHT = 5e4
MAX_CENTER_NORM = 100  # of the vector of column means, each in its column's sds
MAX_MAGNITUDE = 1e12


class SinglePrecision(ModelTransform):
    name = "single_precision"

    def is_applicable(self, problem: Problem) -> bool:
        # A term that only multiplies by its row matrices has no other arithmetic to lose precision.
        family = problem.model.family
        is_supported = problem.model.supports(RowBlocks.name) and self.name in family.transforms
        return is_supported and self.is_useful(problem)

    def is_useful(self, problem: Problem) -> bool:
        data, family = problem.data, problem.model.family
        has_variance = any(term.variance_arrays for term in problem.model.terms)
        return (
            problem.has_default_adapter
            and isinstance(family.link, Logit)
            and not (has_variance and isinstance(family, OrderedFamily))  # guards of 1e-300 vanish
            and problem.gradient_cost >= MIN_GRADIENT_COST
            and data["weight"].sum() <= MAX_TOTAL_WEIGHT
            and all(_is_well_scaled(data[name]) for name in problem.matrix_names)
            and (CHUNK_ARRAYS[0] not in data or _is_well_scaled(join_chunks(data.arrays)))
        )

    def apply(self, problem: Problem) -> Problem:
        data = problem.data
        if CHUNK_ARRAYS[0] not in data:
            return replace(problem, float32_rows=frozenset(data.row_arrays))
        # The products are nearly all of a sparse model's work.
        values = {name: data[name].astype(np.float32) for name in ("X_value", "XT_value")}
        return replace(problem, data=data.with_constants(**values))


def _is_well_scaled(matrix: Any) -> bool:
    """Columns far from 0 would cancel with the intercept, and an extreme one leave the range."""
    mean, variance = compute_moments(matrix, np.ones(matrix.shape[0]))
    sd, size = np.sqrt(variance), to_dense(abs(matrix).max(axis=0))
    mean, sd, size = (values[size != 0] for values in (mean, sd, size))
    is_in_range = (size < MAX_MAGNITUDE) & (size > 1 / MAX_MAGNITUDE) & (sd > 0)
    return bool(is_in_range.all() and np.linalg.norm(mean / sd) <= MAX_CENTER_NORM)
