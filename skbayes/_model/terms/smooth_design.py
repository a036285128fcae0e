"""The basis of each column of a smooth term, and the products of them that it uses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skbayes._data.basis import (
    ColumnBasis,
    create_contrast_basis,
    create_indicator_basis,
    create_linear_basis,
    create_spline_basis,
)
from skbayes._data.dataset import Dataset
from skbayes._data.table import Table
from skbayes._model import screening
from skbayes._model.terms.additive_columns import MIN_CURVED_VALUE_COUNT, AdditiveColumns
from skbayes._model.terms.base import (
    TermOptions,
)

# Functions per spline: an equal part of a total, within limits. More rows resolve finer detail.
SMALL_FUNCTION_TOTAL, FUNCTION_TOTAL, MAX_SMALL_WEIGHT = 160, 280, 256
MIN_SPLINE_SIZE, MAX_SPLINE_SIZE = 3, 32
MAX_CURVED_COLUMN_COUNT = 256  # with more, each has only its leading, nearly monotone function


def can_curve(columns: AdditiveColumns, index: int) -> bool:
    is_numeric = columns.get_role(index) != "factor"
    return is_numeric and columns.count_values(index) >= MIN_CURVED_VALUE_COUNT


def choose_spline_size(column_count: int, total_weight: float) -> int:
    count = max(column_count, 1)
    total = SMALL_FUNCTION_TOTAL if total_weight <= MAX_SMALL_WEIGHT else FUNCTION_TOTAL
    minimum = MIN_SPLINE_SIZE if count <= MAX_CURVED_COLUMN_COUNT else 1
    return int(np.clip(total // count, minimum, MAX_SPLINE_SIZE))


def create_basis(columns: AdditiveColumns, index: int, size: int, is_curved: bool) -> ColumnBasis:
    """Functions of mean 0 and variance near 1."""
    column = columns.get_column(index)
    if column is not None and column.role == "factor":
        if len(column.levels) > 2:
            return create_contrast_basis(column)
        basis = create_indicator_basis(column, is_centered=True)
    elif is_curved and can_curve(columns, index):
        return create_spline_basis(index, column, columns.get_counts(index), size)
    else:
        basis = create_linear_basis(index, column, columns.get_counts(index))
    matrix, constant = basis.matrix * basis.sd, basis.constant * basis.sd
    return replace(basis, matrix=matrix, constant=constant, sd=np.ones(1))


def stack_functions(bases: Sequence[ColumnBasis]) -> screening.Functions:
    """The columns share the variance, so the predictor's prior does not grow with their number."""
    sds = [basis.sd / len(bases) ** 0.5 for basis in bases]
    return screening.stack_functions(sds, [basis.warp is not None for basis in bases])


def evaluate_for_products(bases: Sequence[ColumnBasis], table: Table) -> np.ndarray:
    """Then a column of ones. A product of extrapolated splines would grow without any evidence."""
    values = [basis.evaluate(table, extrapolates=False) for basis in bases]
    return np.hstack([*values, np.ones((table.row_count, 1))])


def choose_products(
    options: TermOptions, bases: Sequence[ColumnBasis], max_order: int
) -> np.ndarray:
    if not bases:
        return np.empty((0, 3), int)
    functions = stack_functions(bases)
    if screening.count_products(functions.positions, max_order) <= screening.PRODUCT_COUNTS[0]:
        indices, orders = np.arange(len(functions.positions)), range(2, max_order + 1)
        return np.vstack([screening.list_products(indices, functions.positions, k) for k in orders])
    table = options.schema.fill_typical(options.schema.complete_table(options.table))
    values = evaluate_for_products(bases, table)[:, :-1]
    rows = Dataset({"basis": values, "y": options.outcome["y"], "weight": options.weight})
    return screening.select_products(functions, rows, options.family, max_order)
