"""effect * (simplex[1] + ... + simplex[level]) for each ordinal column: brms's `mo()`.

The row array `steps` holds, for each step between levels, the fraction of it below the row's level.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from skbayes._data.basis import compute_excess, encode_steps
from skbayes._data.columns import Column
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.encoding import encode_ranks
from skbayes._data.moments import compute_moments
from skbayes._data.table import Table
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.simplex import create_simplexes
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
from skbayes._model.terms.slope_defaults import choose_slope_prior, compute_slope_constants
from skbayes._model.terms.slopes import SlopeTerm, read_signs

# Beyond its levels a column's slope is the mean step times 1 + e. This bounds the sd of e, and e is
# clipped at -1 and 1, so that every draw stays monotonic.
MAX_EXTRAPOLATION_SD = 0.5


@dataclass(frozen=True, kw_only=True)
class MonotonicTerm(SlopeTerm):
    name = "monotonic"
    transforms = frozenset(
        {"compression", "rotation", "marginalization", "swaps", "blocks", "structure_padding"}
    )
    variable, dim = "effect", "ordinal_feature"
    min_leverage = 1.0

    step_counts: tuple[int, ...]

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        ordinal = options.schema.get_columns("ordinal")
        if isinstance(options.parameters["concentration"], Mapping):
            for index in options.map_by_index("concentration").keys() - {c.index for c in ordinal}:
                name = options.schema.get_name(index)
                raise ValueError(f"`concentration` names {name!r}, which is not ordinal.")
        columns = tuple(c for c in ordinal if c.index in available and len(c.levels) > 1)
        if not columns:
            return None
        indices = np.array([column.index for column in columns])
        return cls(
            class_shape=options.family.class_shape,
            column_indices=indices,
            columns=columns,
            prior=choose_slope_prior(options, len(columns), "effect_scale"),
            slope_count=len(columns),
            signs=read_signs(options, indices),
            step_counts=tuple(len(column.levels) - 1 for column in columns),
        )

    @property
    def dims(self) -> Dims:
        dims = {"effect": ("ordinal_feature", *self.class_dims), "simplex": ("step",)}
        return dims | self.scale_dims

    @property
    def step_columns(self) -> np.ndarray:
        """The index in `columns` of each step."""
        return np.repeat(np.arange(len(self.step_counts)), self.step_counts)

    def get_slope_indices(self) -> np.ndarray:
        return self.column_indices

    def encode_rows(self, table: Table) -> Arrays:
        return encode_ordinal_columns(table, self.columns)

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling, weight = options.scaling, rows["weight"]
        # Each row's fraction of each effect, if all steps were equal.
        averaging = np.eye(self.slope_count)[self.step_columns] / self.step_counts
        mean, variance = compute_moments(rows["steps"] @ averaging, weight)
        second_moment = variance + (0 if scaling.parameters["fit_intercept"] else mean**2)
        return compute_slope_constants(self, scaling.y_unit**2 * second_moment, rows, options) | {
            "effect_unit": np.full(self.slope_count, scaling.y_unit),
            "steps_center": weight @ rows["steps"] / weight.sum() * scaling.is_centered,
            "concentration": read_concentration(self.columns, options),
        }

    def build_parameters(self, context: BuildContext) -> Tensors:
        effect = self.create_slope_prior(context).scale_rows(context.data["effect_unit"])
        simplex = create_simplexes("simplex", self.step_counts, context.data["concentration"])
        return {
            "effect": context.declare("effect", effect),
            "simplex": context.declare("simplex", simplex),
        }

    def compute_increments(self, parameters: Arrays) -> Any:
        """What each step between levels adds to eta."""
        simplex = parameters["simplex"][:, None] if self.class_shape else parameters["simplex"]
        return take(parameters["effect"], self.step_columns) * simplex

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return dot(data["steps"], self.compute_increments(parameters))

    def compute_center(self, parameters: Tensors, data: Tensors) -> Tensor:
        return data["steps_center"] @ self.compute_increments(parameters)

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return data["steps"] @ self.compute_increments(draws).mean(axis=-1)

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        keys = zip(self.column_indices[self.step_columns].tolist())
        return split_product(data["steps"], self.compute_increments(draws).mean(axis=-1), keys)

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        if "extrapolation" not in data:
            return []
        effects = []
        for position in np.flatnonzero(data["extrapolation"].any(axis=0)):
            excess, effect = data["extrapolation"][:, position], abs(draws["effect"][position])
            # The more the fitted steps vary, the less the mean step says about further ones.
            simplex = draws["simplex"][self.step_columns == position]
            variation = (simplex.std(axis=0) * len(simplex)).clip(max=MAX_EXTRAPOLATION_SD)
            sd = np.outer(abs(excess), variation * (effect.mean(0) if self.class_shape else effect))
            seeds = 2 * self.column_indices[position] + (excess > 0)
            effects.append(RandomEffect(sd, seeds, 1 / MAX_EXTRAPOLATION_SD))
        return effects

    def get_coords(self, source: LabelSource) -> Coords:
        return {
            "ordinal_feature": [column.name for column in self.columns],
            "step": [
                f"{column.name}: {_format_level(low)} -> {_format_level(high)}"
                for column in self.columns
                for low, high in pairwise(column.levels)
            ],
        }

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        rows = self.describe_slopes(data, coords["ordinal_feature"])
        for position, column in enumerate(self.columns):
            values = ", ".join(
                f"{v:g}" for v in data["concentration"][self.step_columns == position]
            )
            rows.append(PriorRow(f"simplex[{column.name}]", f"Dirichlet({values})"))
        return rows


def encode_ordinal_columns(table: Table, columns: Sequence[Column]) -> Arrays:
    counts = [len(column.levels) - 1 for column in columns]
    ranks = np.column_stack([encode_ranks(table, column) for column in columns])
    rows = {"steps": np.hstack(list(map(encode_steps, ranks.T, counts)))}
    excess = compute_excess(ranks, counts)
    return rows | {"extrapolation": excess} if excess.any() else rows


def read_concentration(columns: Sequence[Column], options: ConstantOptions) -> np.ndarray:
    setting, parts = options.scaling.parameters["concentration"], []
    by_index = options.map_by_index("concentration") if isinstance(setting, Mapping) else None
    for column in columns:
        count = len(column.levels) - 1
        value = np.asarray(setting if by_index is None else by_index.get(column.index, 1), float)
        if value.shape not in ((), (count,)) or not (np.isfinite(value) & (value > 0)).all():
            raise ValueError(
                f"`concentration` for column {column.name!r} must be one positive number, "
                f"or one for each of its {count} steps, not {value.tolist()}."
            )
        parts.append(np.broadcast_to(value, count))
    return np.concatenate(parts)


def _format_level(level: Any) -> str:
    return f"{level:.10g}" if isinstance(level, float) else str(level)
