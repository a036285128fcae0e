"""The effect of a missing entry, in each column that had missing entries in `fit`.

The other terms see a typical value there. This term moves their contribution to its mean over the
column's training values, adds a learned `missing_offset`, and lets the likelihood integrate over
the remainder, which is Normal(0, `missing_sd`). The mean and the sd come from evaluating the other
terms at a few reference rows, so they hold for any kind of term.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.encoding import encode_numbers
from skbayes._data.moments import compute_robust_moments, to_dense
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._lazy import pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.priors import PRIORS, create_log_normal, create_partially_centered
from skbayes._model.tensors import Tensors, dot
from skbayes._model.terms.base import (
    ConstantOptions,
    Contributions,
    Coords,
    LabelSource,
    RandomEffect,
    Term,
    TermOptions,
    split_product,
)

REFERENCE_PREFIX = "reference_"
CURVE_VALUE_COUNT = 8  # two values give the moments of a line, but not of a spline
SD_RATIO_LOG_SD = 0.4  # missing entries may vary more or less than the observed ones do


@dataclass(frozen=True, kw_only=True)
class MissingTerm(Term):
    name = "missing"
    transforms = frozenset({"compression", "blocks", "structure_padding"})
    hidden_variables = ("missing_shift",)
    variance_arrays = ("is_missing",)

    column_count: int

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        if not len(indices := options.schema.indicator_indices):
            return None
        class_shape = options.family.class_shape
        return cls(class_shape=class_shape, column_indices=indices, column_count=len(indices))

    @property
    def dims(self) -> Dims:
        per_class = ("incomplete_feature", *self.class_dims)
        return {
            "missing_offset": per_class,
            "missing_shift": per_class,
            "missing_sd": ("incomplete_feature",),
        }

    def encode_rows(self, table: Table) -> Arrays:
        return {"is_missing": to_dense(encode_numbers(table, self.column_indices))}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        curved = {i for term in options.previous_terms for i in term.nonlinear_indices.tolist()}
        table, shares = _build_reference_table(options.schema, curved)
        reference = {k: v for t in options.previous_terms for k, v in t.encode_rows(table).items()}
        outcome, total = options.scaling.outcome, rows["weight"].sum()
        counts = rows["weight"] @ rows["is_missing"]
        return {REFERENCE_PREFIX + name: to_dense(v) for name, v in reference.items()} | {
            "missing_shares": shares,
            "missing_rates": counts / total,
            "missing_offset_scale": outcome.scale,
            "missing_information": outcome.information * counts * (1 - counts / total),
        }

    def build_parameters(self, context: BuildContext) -> Tensors:
        data, shares = context.data, context.data["missing_shares"]
        reference = data | {
            name.removeprefix(REFERENCE_PREFIX): values
            for name, values in data.items()
            if name.startswith(REFERENCE_PREFIX)
        }
        eta = pt.zeros((shares.shape[1] + 1, *self.class_shape))
        eta += sum(t.compute_contribution(context.parameters, reference) for t in context.terms)
        change = eta[1:] - eta[0]
        if self.class_shape:
            change -= change.mean(axis=1, keepdims=True)
        shift = shares @ change
        variance = pt.maximum(shares @ change**2 - shift**2, 0)
        if self.class_shape:
            variance = variance.sum(axis=1) / (self.class_shape[0] - 1)
        ratio = create_log_normal("missing_sd_raw", self.column_count, SD_RATIO_LOG_SD)
        sd = context.declare("missing_sd", ratio.scale(pt.sqrt(variance + 1e-100)))

        # The scale is fixed: a learned one would let irrelevant columns shrink a real offset.
        offset = create_partially_centered(
            "missing_offset_raw",
            PRIORS["student_t"],
            data["missing_offset_scale"],
            data["missing_information"],
            (self.column_count, *self.class_shape),
        )
        return {
            "missing_offset": context.declare("missing_offset", offset),
            "missing_shift": shift,
            "missing_sd": sd,
        }

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return dot(data["is_missing"], parameters["missing_offset"] + parameters["missing_shift"])

    def compute_variance(self, parameters: Arrays, data: Any) -> Any:
        return data["is_missing"] @ parameters["missing_sd"] ** 2

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return data["is_missing"] @ (draws["missing_offset"] + draws["missing_shift"]).mean(-1)

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        effects = (draws["missing_offset"] + draws["missing_shift"]).mean(axis=-1)
        return split_product(data["is_missing"], effects, zip(self.column_indices.tolist()))

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        if not data["is_missing"].any():
            return []
        return [RandomEffect(np.sqrt(self.compute_variance(draws, data)))]

    def get_coords(self, source: LabelSource) -> Coords:
        schema = source.schema
        return {"incomplete_feature": [schema.get_name(i) for i in schema.incomplete_indices]}

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        sd_prior = f"The sd of the column's effect * LogNormal(0, {SD_RATIO_LOG_SD})"
        return [
            PriorRow.with_scale(
                "missing_offset", PRIORS["student_t"].template, data["missing_offset_scale"]
            ),
            PriorRow("missing_sd", sd_prior),
        ]


def _build_reference_table(schema: InputSchema, curved: set[int]) -> tuple[Table, np.ndarray]:
    """The typical row, then copies of it that vary one incomplete column each.

    The matrix (incomplete columns, copies) holds each copy's probability.
    """
    by_index = {column.index: column for column in schema.columns}
    indices = np.arange(schema.column_count)
    typical = schema.get_typical_values(indices)
    blocks, shares = [typical[None]], []
    for index in schema.incomplete_indices:
        grid, column = schema.value_grid[:, index], by_index.get(index)
        weights: np.ndarray
        if column is None and index in curved:
            strata = np.array_split(np.sort(grid), min(CURVE_VALUE_COUNT, len(grid)))
            values, weights = np.array([s.mean() for s in strata]), np.ones(len(strata))
        elif column is None:
            sd = np.sqrt(compute_robust_moments(grid[:, None], np.ones(len(grid)))[1])
            values, weights = typical[index] + sd * [-1, 1], np.ones(2)
        elif column.shares:
            values, weights = np.arange(len(column.levels)), np.array(column.shares)
        else:
            values, weights = np.unique(grid, return_counts=True)
        blocks.append(np.where(indices == index, values[:, None], typical))
        shares.append(weights / weights.sum())
    return schema.build_table(np.vstack(blocks)), linalg.block_diag(*shares)
