"""A partially pooled intercept for each level of each group column.

The row array `groups` holds indices into `group_effect`, or a negative number for an unseen group.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.encoding import encode_levels
from skbayes._data.table import Table
from skbayes._lazy import pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.priors import NORMAL, PRIORS, create_partially_centered
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors, scale_rows, take
from skbayes._model.terms.base import (
    ConstantOptions,
    Contributions,
    Coords,
    LabelSource,
    RandomEffect,
    Term,
    TermOptions,
)
from skbayes._model.terms.slope_defaults import learns_scale


@dataclass(frozen=True, kw_only=True)
class GroupTerm(Term):
    name = "group"
    transforms = frozenset({"rotation", "marginalization", "swaps"})

    level_counts: tuple[int, ...]
    has_heavy_tails: bool = False  # whether the prior on `group_sd` is half-t, not half-normal

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        columns = tuple(c for c in options.schema.get_columns("group") if c.index in available)
        if not columns:
            return None
        return cls(
            class_shape=options.family.class_shape,
            column_indices=np.array([column.index for column in columns]),
            columns=columns,
            level_counts=tuple(len(column.levels) for column in columns),
            has_heavy_tails=options.parameters["group_scale"] == "auto" and learns_scale(options),
        )

    @property
    def dims(self) -> Dims:
        return {"group_sd": ("group_feature",), "group_effect": ("group", *self.class_dims)}

    @property
    def sd_template(self) -> str:
        return "HalfStudentT(4, sd={})" if self.has_heavy_tails else "HalfNormal({})"

    def encode_rows(self, table: Table) -> Arrays:
        levels = np.column_stack([encode_levels(table, column) for column in self.columns])
        offsets = np.cumsum([0, *self.level_counts[:-1]])
        return {"groups": np.where(levels < 0, levels, levels + offsets)}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling, weight = options.scaling, np.repeat(rows["weight"], len(self.level_counts))
        totals = np.bincount(rows["groups"].ravel(), weight, sum(self.level_counts))
        if self.has_heavy_tails:
            scale = options.family.effect_prior_scale * scaling.outcome.scale
        else:
            setting = scaling.parameters["group_scale"]
            scale = (1.0 if setting == "auto" else setting) * scaling.y_unit
        return {
            "group_scale": scale,
            "group_information": scaling.outcome.information * totals,
        }

    def build_parameters(self, context: BuildContext) -> Tensors:
        raw = self.create_sd_prior("group_sd", len(self.level_counts))
        sd = context.declare("group_sd", raw.scale(context.data["group_scale"]))
        factors = [sd[position, None, None] for position in range(len(self.level_counts))]
        return {"group_sd": sd} | self.build_effects(context, factors)

    def create_sd_prior(self, name: str, count: int) -> Prior:
        """In multiples of the prior's scale."""
        half = PRIORS["student_t" if self.has_heavy_tails else "normal"].half
        return Prior.from_distribution(half, f"{name}_raw", 1.0, shape=count)

    def build_effects(self, context: BuildContext, factors: list[Tensor]) -> Tensors:
        """`factors` are the Cholesky factors of each column's covariance matrix."""
        effect = self.create_effect_prior(factors, context.data)
        return {"group_effect": context.declare("group_effect", effect)}

    def create_effect_prior(self, factors: list[Tensor], data: Tensors) -> Prior:
        by_column = pt.stack([factor[-1, -1] for factor in factors])
        sd = take(by_column, np.repeat(np.arange(len(factors)), self.level_counts))
        return create_partially_centered(
            "group_effect_raw",
            NORMAL,
            sd[:, None] if self.class_shape else sd,
            data["group_information"],
            (sum(self.level_counts), *self.class_shape),
        )

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        contribution = 0.0
        for position in range(len(self.level_counts)):
            contribution += select_levels(parameters["group_effect"], data["groups"][:, position])
        return contribution

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return sum(self.split_mean_contribution(draws, data).values())

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        effects = draws["group_effect"].mean(axis=-1)
        pairs = zip(self.column_indices.tolist(), data["groups"].T, strict=True)
        return {(column_index,): select_levels(effects, index) for column_index, index in pairs}

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        return [
            RandomEffect(np.outer(index < 0, sd), -index.clip(max=0))
            for index, sd in zip(data["groups"].T, draws["group_sd"], strict=True)
            if (index < 0).any()
        ]

    def get_coords(self, source: LabelSource) -> Coords:
        return {
            "group_feature": [column.name for column in self.columns],
            "group": [f"{c.name}: {level}" for c in self.columns for level in c.levels],
        }

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        return [
            PriorRow.with_scale(f"group_sd[{name}]", self.sd_template, data["group_scale"])
            for name in coords["group_feature"]
        ]


def select_levels(values: Any, index: Any, shift: int = 0) -> Any:
    """values[index + shift], or 0 for an unseen group."""
    is_seen = index >= 0
    return scale_rows(values[(index + shift) * is_seen], is_seen)
