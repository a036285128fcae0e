"""A few functions of one column, from which smooths and interactions are built."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from skbayes._data.columns import Column
from skbayes._data.encoding import encode_levels, encode_numbers, encode_ranks
from skbayes._data.moments import compute_moments, to_dense
from skbayes._data.table import Table
from skbayes._data.warp import ValueCounts, Warp, extend_linearly
from skbayes._lazy import interpolate

SPLINE_POSITIONS = np.linspace(0, 1, 41)
LENGTH_SCALE = 0.7  # of the Matern 3/2 kernel whose eigenfunctions are the spline basis
# The share of the measure that is uniform, so that values without rows keep some uncertainty.
UNIFORM_SHARE = 0.05
LINE_SD = 0.5  # of the straight line in x that the kernel includes, per sd of x


@dataclass(frozen=True, eq=False)
class ColumnBasis:
    """The functions are `constant + raw @ matrix`, where `kind` says what is raw.

    "linear": x - `origin`. "spline": that, then a natural spline's values at `SPLINE_POSITIONS` of
    the warp. "steps": the fraction of each step below the row's rank. "levels": indicators.
    """

    kind: str
    index: int
    column: Column | None  # None for a numeric column
    matrix: np.ndarray  # (raw values, functions)
    constant: np.ndarray
    sd: np.ndarray  # the prior sd of each function's coefficient, up to a common factor
    origin: float = 0.0
    warp: Warp | None = None

    @property
    def size(self) -> int:
        return self.matrix.shape[1]

    def truncate(self, size: int) -> Self:
        matrix = np.ascontiguousarray(self.matrix[:, :size])
        return replace(self, matrix=matrix, constant=self.constant[:size], sd=self.sd[:size])

    def evaluate(self, table: Table, extrapolates: bool = True) -> np.ndarray:
        """(rows, functions). Unless it `extrapolates`, a spline is constant beyond its knots."""
        if self.kind == "levels":
            assert self.column is not None
            lookup = np.vstack([self.matrix, _get_shares(self.column) @ self.matrix])
            return lookup[encode_levels(table, self.column).clip(-1)] + self.constant
        x = read_values(table, self.index, self.column)
        if self.warp is not None and not extrapolates:
            x = x.clip(self.warp.knots[0], self.warp.knots[-1])
        return self.evaluate_values(x)

    def evaluate_values(self, x: np.ndarray) -> np.ndarray:
        if self.kind == "steps":
            return encode_steps(x, len(self.matrix)) @ self.matrix + self.constant
        values = np.outer(x - self.origin, self.matrix[0]) + self.constant
        if self.warp is not None:
            values += extend_linearly(self._spline, self.warp.apply(x), 0, 1)
        return values

    @cached_property
    def _spline(self) -> Any:
        return interpolate.CubicSpline(SPLINE_POSITIONS, self.matrix[1:], bc_type="natural")


def read_values(table: Table, index: int, column: Column | None = None) -> np.ndarray:
    """A numeric column's numbers, or an ordinal column's ranks."""
    if column is not None:
        return encode_ranks(table, column)
    return to_dense(encode_numbers(table, np.array([index])))[:, 0]


def encode_steps(ranks: np.ndarray, step_count: int) -> np.ndarray:
    """Beyond the levels, every step continues in equal measure."""
    steps = ranks[:, None] - np.arange(step_count, dtype=float)
    steps.clip(0, 1, out=steps)
    steps += compute_excess(ranks, step_count)[:, None]
    return steps


def compute_excess(ranks: np.ndarray, step_count: int | list[int]) -> np.ndarray:
    """How far `ranks` are beyond the levels, in multiples of the whole range."""
    return (ranks - ranks.clip(0, step_count)) / step_count


def create_linear_basis(
    index: int, column: Column | None, counts: ValueCounts, is_centered: bool = True
) -> ColumnBasis:
    """x itself. Two values have half their distance as the unit, however rare one of them is."""
    mean, sd = counts.compute_robust_moments()
    if len(counts.values) == 2:
        mean, sd = np.average(counts.values, weights=counts.totals), np.ptp(counts.values) / 2
    slope = np.full((1, 1), float(len(counts.values) > 1))  # a constant has no effect to learn
    origin = float(mean * is_centered)
    return ColumnBasis("linear", index, column, slope, np.zeros(1), np.array([1 / sd]), origin)


def create_step_basis(column: Column, is_centered: bool) -> ColumnBasis:
    count = len(column.levels) - 1
    center = np.array(column.shares) @ encode_steps(np.arange(count + 1.0), count)
    constant = -center * is_centered
    return ColumnBasis("steps", column.index, column, np.eye(count), constant, np.ones(count))


def create_indicator_basis(column: Column, is_centered: bool) -> ColumnBasis:
    """An indicator for each level, or for the second of two, with the unit 1/2."""
    matrix = np.eye(len(column.levels))[:, int(len(column.levels) == 2) :]
    constant = -(_get_shares(column) @ matrix) * is_centered
    return ColumnBasis(
        "levels", column.index, column, matrix, constant, np.full(len(constant), 2.0)
    )


def create_contrast_basis(column: Column) -> ColumnBasis:
    """Uncorrelated functions that give the levels independent effects of equal variance."""
    shares, count = _get_shares(column), len(column.levels)
    measure = (1 - UNIFORM_SHARE) * shares + UNIFORM_SHARE / count
    variances, axes = np.linalg.eigh(np.diag(measure) - np.outer(measure, measure))
    variances, axes = variances[:0:-1], axes[:, :0:-1]
    matrix, sd = axes / np.sqrt(variances), np.sqrt(variances / (1 - 1 / count))
    return ColumnBasis("levels", column.index, column, matrix, -shares @ matrix, sd)


def create_spline_basis(
    index: int, column: Column | None, counts: ValueCounts, size: int, has_line: bool = True
) -> ColumnBasis:
    """The leading eigenfunctions of a smooth kernel, over the column's training distribution.

    They have mean 0, variance 1 and no correlation, and the squares of `sd` add up to at most 1.
    Unless it `has_line`, they are uncorrelated with x too.
    """
    warp, (mean, sd) = Warp.from_counts(counts), counts.compute_robust_moments()
    distance = abs(SPLINE_POSITIONS[:, None] - SPLINE_POSITIONS) * 3**0.5 / LENGTH_SCALE
    kernel = (1 + distance) * np.exp(-distance) + np.outer(SPLINE_POSITIONS, SPLINE_POSITIONS)
    matrix = np.zeros((1 + len(kernel),) * 2)
    matrix[1:, 1:] = np.linalg.cholesky(kernel)
    # The plain sd bounds the line's share of the variance, however long the tail is.
    variance = compute_moments(counts.values[:, None], counts.totals)[1, 0]
    matrix[0, 0] = LINE_SD / max(sd, variance**0.5)
    zeros = np.zeros(len(matrix))
    basis = ColumnBasis("spline", index, column, matrix, zeros, zeros, mean, warp)

    x = np.append(counts.values, warp.invert(np.linspace(0, 1, 2 * len(kernel))))
    training = np.pad(counts.totals / counts.totals.sum(), (0, 2 * len(kernel)))
    measure = (1 - UNIFORM_SHARE) * training + UNIFORM_SHARE * (training == 0) / (2 * len(kernel))
    values = basis.evaluate_values(x)
    center = training @ values
    values -= center
    projection = np.eye(len(matrix))
    if not has_line:
        projection[0] -= (training * values[:, 0]) @ values / (training @ values[:, 0] ** 2)
    values = values @ projection
    variances, axes = np.linalg.eigh((values.T * measure) @ values)
    variances, axes = variances[::-1].clip(1e-12 * variances[-1]), axes[:, ::-1]
    transform = projection @ axes[:, :size] / np.sqrt(variances[:size])
    return replace(
        basis,
        matrix=matrix @ transform,
        constant=-center @ transform,
        sd=np.sqrt(variances[:size] / variances.sum()),
    )


def _get_shares(column: Column) -> np.ndarray:
    """Groups count equally, since they are a sample of groups."""
    return np.array(column.shares or [1 / len(column.levels)] * len(column.levels))
