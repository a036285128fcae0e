"""X coef, for numeric columns and for the indicators of factors.

The first `slope_count` coefficients have the slope prior. The rest belong to pooled factors: the
levels of each are Normal(0, `factor_sd`).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from skbayes._data.columns import Column
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.design import (
    encode_design,
    get_design_indices,
    get_design_labels,
    get_indicator_levels,
)
from skbayes._data.encoding import encode_levels
from skbayes._data.moments import compute_sd_or_one, summarize_columns
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._model.component import GAUSSIAN_LINEAR_TRANSFORMS, BuildContext, Dims, PriorRow
from skbayes._model.priors import NORMAL, PRIORS, create_partially_centered
from skbayes._model.reparameterization import Prior, concatenate_priors
from skbayes._model.scaling import PriorScaling
from skbayes._model.sparse import ChunkedMatrix, choose_chunk_size, split_into_chunks
from skbayes._model.tensors import Tensor, Tensors, dot, take
from skbayes._model.terms.base import (
    ConstantOptions,
    Contributions,
    Coords,
    LabelSource,
    RandomEffect,
    TermOptions,
    split_product,
)
from skbayes._model.terms.slope_defaults import (
    choose_slope_prior,
    compute_slope_constants,
    learns_scale,
)
from skbayes._model.terms.slopes import SlopeTerm, read_signs

MIN_POOLED_LEVEL_COUNT = 3
# The unit of a constant column's slope. It has no sd, and any real prior would predict noise.
CONSTANT_COLUMN_UNIT = 1e-15


@dataclass(frozen=True, kw_only=True)
class LinearTerm(SlopeTerm):
    name = "linear"
    transforms = GAUSSIAN_LINEAR_TRANSFORMS
    variable, dim = "coef", "feature"
    min_slope_leverage = 1.0

    level_counts: tuple[int, ...] = ()  # per pooled factor
    chunk_size: int = 0  # entries per chunk of a sparse X; 0 if it is dense

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        factors = tuple(c for c in options.schema.get_columns("factor") if c.index in available)
        others = [c.index for c in options.schema.columns if c.role != "factor"]
        is_pooled = learns_scale(options) and options.parameters["prior"] != "horseshoe"
        pooled = [c for c in factors if is_pooled and len(c.levels) >= MIN_POOLED_LEVEL_COUNT]
        pooled_indices = np.array([column.index for column in pooled], int)
        unpooled_indices = np.setdiff1d(available, [*others, *pooled_indices])
        slope_indices = get_design_indices(unpooled_indices, factors)
        signs = read_signs(options, slope_indices)
        if not len(slope_indices) and not pooled:
            return None
        return cls(
            class_shape=options.family.class_shape,
            column_indices=np.append(unpooled_indices, pooled_indices),
            columns=factors,
            prior=choose_slope_prior(options, len(slope_indices), "prior_scale"),
            slope_count=len(slope_indices),
            signs=signs,
            level_counts=tuple(len(column.levels) for column in pooled),
            chunk_size=choose_chunk_size(options.table.numbers),
        )

    @property
    def dims(self) -> Dims:
        factor_dims = {"factor_sd": ("factor",)} if self.level_counts else {}
        return {"coef": ("feature", *self.class_dims)} | factor_dims | self.scale_dims

    @property
    def pooled_factors(self) -> tuple[Column, ...]:
        pooled = self.column_indices[len(self.column_indices) - len(self.level_counts) :]
        return tuple(column for column in self.columns if column.index in pooled)

    def get_slope_indices(self) -> np.ndarray:
        return get_design_indices(self.column_indices, self.columns)

    def encode_rows(self, table: Table) -> Arrays:
        rows = {"X": encode_design(table, self.column_indices, self.columns, allows_sparse=True)}
        levels = [encode_levels(table, column) for column in self.columns]
        if any((own < 0).any() for own in levels):
            rows["factor_levels"] = np.column_stack(levels)
        return rows

    def encode_training_rows(self, table: Table) -> Arrays:
        return {"X": encode_design(table, self.column_indices, self.columns)}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling, weight = options.scaling, rows["weight"]
        mean, variance, lower, upper = self._summarize_observed(rows, options.schema)
        unit = self._compute_units(mean, variance, lower, upper, scaling) * scaling.y_unit
        constants = {"X_center": mean * scaling.is_centered, "coef_unit": unit}
        second_moment = variance + (0 if scaling.parameters["fit_intercept"] else mean**2)
        if self.slope_count:
            leverage = (unit**2 * second_moment)[: self.slope_count]
            constants |= compute_slope_constants(self, leverage, rows, options)
        if self.level_counts:
            unit[self.slope_count :] = 1.0
            constants |= self._compute_factor_constants(mean, weight.sum(), options)
        return constants

    def _summarize_observed(self, rows: Dataset, schema: InputSchema) -> np.ndarray:
        """`summarize_columns`, without the values that fill the missing entries of numbers."""
        summary, indices = summarize_columns(rows["X"], rows["weight"]), self.get_slope_indices()
        skipped = {*schema.empty_indices, *(column.index for column in schema.columns)}
        for position, index in enumerate(schema.incomplete_indices):
            if index not in skipped and (columns := np.flatnonzero(indices == index)).size:
                is_observed = rows["is_missing"][:, position] == 0
                observed = rows["X"][:, columns][is_observed], rows["weight"][is_observed]
                summary[:, columns] = summarize_columns(*observed)
        return summary

    def _compute_units(
        self,
        mean: np.ndarray,
        variance: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        scaling: PriorScaling,
    ) -> np.ndarray:
        if not scaling.standardize:
            return np.ones_like(mean)
        sd = compute_sd_or_one(variance)
        # By its sd, the rarer an indicator, the wider its prior. Half its range is used instead.
        is_indicator = np.isin(self.get_slope_indices(), [c.index for c in self.columns])
        if self.prior.is_learned:
            is_indicator |= np.isclose(variance, (upper - mean) * (mean - lower), 1e-6, 0)
        sd = np.where(is_indicator, (upper - lower) / 2, sd)
        is_intercept = (mean != 0) & (not scaling.parameters["fit_intercept"])
        of_constant = np.where(is_intercept, 1 / compute_sd_or_one(mean**2), CONSTANT_COLUMN_UNIT)
        return np.where(variance > 0, 1 / compute_sd_or_one(sd**2), of_constant)

    def _compute_factor_constants(
        self, mean: np.ndarray, total: float, options: ConstantOptions
    ) -> Arrays:
        """Levels are sampled along the eigenvectors of their information matrix."""
        shares = np.split(mean[self.slope_count :], np.cumsum(self.level_counts)[:-1])
        has_intercept = options.scaling.parameters["fit_intercept"]
        pairs = [np.linalg.eigh(np.diag(p) - has_intercept * np.outer(p, p)) for p in shares]
        eigenvalues = np.concatenate([values for values, _ in pairs]).clip(0)
        return {
            "factor_sd_prior": options.scaling.outcome.scale * options.family.effect_prior_scale,
            "level_axes": linalg.block_diag(*(axes for _, axes in pairs)),
            "level_information": options.scaling.outcome.information * total * eigenvalues,
        }

    def to_model_inputs(self, data: Dataset) -> Dataset:
        if not sparse.issparse(data["X"]):
            return data
        others = {name: values for name, values in data.row_arrays.items() if name != "X"}
        return Dataset(others, data.constants | split_into_chunks(data["X"], self.chunk_size))

    def build_parameters(self, context: BuildContext) -> Tensors:
        if self.chunk_size:
            context.data["X"] = ChunkedMatrix(context.data, self.chunk_size)
        data, count = context.data, self.slope_count
        parts = [(self.create_slope_prior(context), count)] if count else []
        if self.level_counts:
            parts.append((self.create_level_prior(context), sum(self.level_counts)))
        prior = concatenate_priors(parts).scale_rows(data["coef_unit"])
        return {"coef": context.declare("coef", prior)}

    def create_level_prior(self, context: BuildContext) -> Prior:
        sd, axes = self.build_level_sd(context), context.data["level_axes"]
        information, shape = (
            context.data["level_information"],
            (sum(self.level_counts), *self.class_shape),
        )
        on_axes = create_partially_centered("level_raw", NORMAL, sd, information, shape)
        return on_axes.map(lambda v: axes @ v, lambda v: axes.T @ v)

    def build_level_sd(self, context: BuildContext) -> Tensor:
        half, count = PRIORS["student_t"].half, len(self.level_counts)
        raw = Prior.from_distribution(half, "factor_sd_raw", 1.0, shape=count)
        factor_sd = context.declare("factor_sd", raw.scale(context.data["factor_sd_prior"]))
        context.parameters["factor_sd"] = factor_sd
        sd = self.repeat_by_level(factor_sd, context.data)
        return sd[:, None] if self.class_shape else sd

    def repeat_by_level(self, values: Tensor, data: Tensors) -> Tensor:
        return take(values, np.repeat(np.arange(len(self.level_counts)), self.level_counts))

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        shifts = self._compute_unseen_shifts(parameters, data)
        return dot(data["X"], parameters["coef"]) + sum(shifts.values(), 0.0)

    def _compute_unseen_shifts(self, draws: Arrays, data: Any) -> Contributions:
        """An unseen level is encoded as the average row. In a pooled factor it has mean 0."""
        if "factor_levels" not in data or not isinstance(draws["coef"], np.ndarray):
            return {}
        shifts: Contributions = {}
        slope_indices = self.get_slope_indices()
        for column in self.pooled_factors:
            is_unseen = data["factor_levels"][:, self.columns.index(column)] < 0
            average = np.tensordot(column.shares, draws["coef"][slope_indices == column.index], 1)
            shifts[(column.index,)] = -np.multiply.outer(is_unseen, average)
        return shifts

    def compute_center(self, parameters: Tensors, data: Tensors) -> Tensor:
        return data["X_center"] @ parameters["coef"]

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return self.compute_contribution({"coef": draws["coef"].mean(axis=-1)}, data)

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        coef = draws["coef"].mean(axis=-1)
        parts = split_product(data["X"], coef, zip(self.get_slope_indices().tolist()))
        shifts = self._compute_unseen_shifts({"coef": coef}, data)
        return parts | {key: parts[key] + shift for key, shift in shifts.items()}

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        if "factor_levels" not in data:
            return []
        effects, pooled = [], self.pooled_factors
        for column, levels in zip(self.columns, data["factor_levels"].T, strict=True):
            if (levels >= 0).all() or len(column.levels) == 1:
                continue
            if column in pooled:
                sd = draws["factor_sd"][pooled.index(column)]
            else:
                sd = self._estimate_level_sd(draws, column)
            effects.append(RandomEffect(np.outer(levels < 0, sd), -levels.clip(max=0)))
        return effects

    def _estimate_level_sd(self, draws: Arrays, column: Column) -> np.ndarray:
        """For a factor without pooling: the sd between its levels, in each draw."""
        coef = draws["coef"][self.get_slope_indices() == column.index]
        if len(get_indicator_levels(column)) < len(column.levels):
            coef = np.concatenate([0 * coef, coef])
        variance = coef.var(axis=0, ddof=1) * (1 + 1 / len(coef))
        return np.sqrt(variance.mean(axis=0) if self.class_shape else variance)

    def get_coords(self, source: LabelSource) -> Coords:
        coords = {"feature": get_design_labels(self.column_indices, self.columns, source.schema)}
        if self.level_counts:
            coords["factor"] = [column.name for column in self.pooled_factors]
        return coords

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        labels = coords["feature"]
        rows = self.describe_slopes(data, labels[: self.slope_count])
        rows += [
            PriorRow(f"coef[{label}]", "Normal(0, factor_sd)")
            for label in labels[self.slope_count :]
        ]
        return rows + [
            PriorRow.with_scale(
                f"factor_sd[{name}]", "HalfStudentT(4, sd={})", data["factor_sd_prior"]
            )
            for name in coords.get("factor", ())
        ]
