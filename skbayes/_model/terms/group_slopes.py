"""Group intercepts with slopes: each level's vector of them is multivariate normal.

The prior applies where the columns are centered, with the intercept last in each covariance matrix.
`group_effect`, `group_sd` and `group_correlation` are reported where the columns are 0, as the
intercept is.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.design import get_design_labels
from skbayes._data.moments import compute_sd_or_one, summarize_columns
from skbayes._lazy import pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.correlation import compute_correlation_factor, create_partial_correlations
from skbayes._model.priors import NORMAL, create_partially_centered
from skbayes._model.reparameterization import Prior, concatenate_priors
from skbayes._model.tensors import Tensor, Tensors, scale_rows, take
from skbayes._model.terms.base import (
    ConstantOptions,
    Contributions,
    Coords,
    LabelSource,
    RandomEffect,
    TermOptions,
)
from skbayes._model.terms.group import GroupTerm, select_levels
from skbayes._model.terms.linear import CONSTANT_COLUMN_UNIT
from skbayes._model.terms.slope_design import SlopeDesignTerm, read_layout

SEED_STRIDE = 2**33  # above the seed of any unseen label


@dataclass(frozen=True, kw_only=True)
class GroupSlopeTerm(SlopeDesignTerm):
    """It takes every group column, also those without slopes."""

    name = "group_slopes"
    transforms = frozenset({"rotation", "swaps"})
    basis_variables = ("centered_group_sd", "centered_partial_correlation")

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        groups = GroupTerm.create(options, available)
        if groups is None or not (layout := read_layout(options, groups, available)):
            return None
        term = groups.convert(cls, **layout)
        if not term.has_missing:
            return term
        grid = options.schema.build_table(options.schema.value_grid)
        return replace(term, design_grid=term.encode_design(grid))

    @property
    def dims(self) -> Dims:
        return {
            "group_sd": ("group_feature",),
            "group_slope_sd": ("slope_feature",),
            "group_correlation": ("group_pair",),
            "group_effect": ("group", *self.class_dims),
            "group_slope": ("group_and_feature", *self.class_dims),
            "centered_group_sd": ("group_feature",),
            "centered_partial_correlation": ("centered_pair",),
        }

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling, constants = options.scaling, super().compute_constants(rows, options)
        values = rows["slope_design"] @ self.averaging
        mean, variance, lower, upper = summarize_columns(values, rows["weight"])
        # An indicator's unit is 1/2 however rare it is, as for a coefficient.
        is_indicator = np.isclose(variance, (upper - mean) * (mean - lower), 1e-6, 0)
        sd = compute_sd_or_one(np.where(is_indicator, (upper - lower) ** 2 / 4, variance))
        is_scaled = [scaling.standardize and slope.simplex is None for slope in self.slopes]
        unit = np.where(is_scaled, np.where(variance > 0, 1 / sd, CONSTANT_COLUMN_UNIT), 1)
        # Pooled over the levels, because one level's moments could disclose its only row.
        squares = variance + (0 if scaling.is_centered else mean**2)
        by_column = np.split(constants["group_information"], np.cumsum(self.level_counts))
        information = [by_column[s.position] * x for s, x in zip(self.slopes, squares, strict=True)]
        return constants | {
            "slope_design_mean": np.average(rows["slope_design"], axis=0, weights=rows["weight"]),
            "slope_center": mean * scaling.is_centered,
            "slope_scale": constants["group_scale"] * unit,
            "slope_information": np.concatenate(information),
        }

    def build_parameters(self, context: BuildContext) -> Tensors:
        data, sizes = context.data, [count + 1 for count in self.slope_counts]
        intercept_sd = self.create_sd_prior("group_sd", len(sizes))
        slope_sd = self.create_sd_prior("group_slope_sd", len(self.slopes))
        priors = {
            "centered_group_sd": intercept_sd.scale(data["group_scale"]),
            "group_slope_sd": slope_sd.scale(data["slope_scale"]),
            "centered_partial_correlation": create_partial_correlations("group_correlation", sizes),
        }
        variables = {name: context.declare(name, prior) for name, prior in priors.items()}
        factors = [self.compute_factor(variables, position, pt) for position in range(len(sizes))]
        variables |= self._report_covariances(factors, data)
        return variables | self.build_effects(context, factors)

    def compute_factor(self, parameters: Arrays, position: int, math: Any = np) -> Any:
        """The Cholesky factor (size, size, [draws]) of a group column's centered covariance."""
        size = self.slope_counts[position] + 1
        sd = parameters["centered_group_sd"][position : position + 1]
        if size == 1:
            return sd[:, None]
        start = sum(count * (count + 1) // 2 for count in self.slope_counts[:position])
        partial = parameters["centered_partial_correlation"][start : start + size * (size - 1) // 2]
        sd = math.concatenate([parameters["group_slope_sd"][self.get_slope_range(position)], sd])
        return sd[:, None] * compute_correlation_factor(partial, size, math)

    def _report_covariances(self, factors: list[Tensor], data: Tensors) -> Tensors:
        sds, correlations = [factor[0, 0] for factor in factors], []
        for position in np.flatnonzero(self.slope_counts).tolist():
            factor, center = factors[position], data["slope_center"][self.get_slope_range(position)]
            factor = pt.concatenate([factor[-1:] - center @ factor[:-1], factor[:-1]])
            sd = pt.sqrt((factor**2).sum(axis=1))
            sds[position], normalized = sd[0], factor / sd[:, None]
            pairs = np.triu_indices(self.slope_counts[position] + 1, 1)
            correlations.append((normalized @ normalized.T)[pairs])
        return {"group_sd": pt.stack(sds), "group_correlation": pt.concatenate(correlations)}

    def build_effects(self, context: BuildContext, factors: list[Tensor]) -> Tensors:
        """The slopes, then the intercepts given the slopes."""
        data, sizes = context.data, np.multiply(self.slope_counts, self.level_counts).tolist()
        ranges = {p: slice(sum(sizes[:p]), sum(sizes[: p + 1])) for p, n in enumerate(sizes) if n}
        parts = [
            (self._create_slope_prior(p, factors[p], data["slope_information"][selected]), sizes[p])
            for p, selected in ranges.items()
        ]
        slope = context.declare("group_slope", concatenate_priors(parts))
        shapes = [(count, *self.class_shape) for count in self.level_counts]
        means = list(map(pt.zeros, shapes))
        for position, selected in ranges.items():
            factor, center = factors[position], data["slope_center"][self.get_slope_range(position)]
            regression = pt.linalg.solve_triangular(factor[:-1, :-1].T, factor[-1, :-1], b_ndim=1)
            by_slope = slope[selected].reshape((self.slope_counts[position], -1))
            means[position] = ((regression - center) @ by_slope).reshape(shapes[position])
        effect = self.create_effect_prior(factors, data).shift(pt.concatenate(means))
        return {"group_slope": slope, "group_effect": context.declare("group_effect", effect)}

    def _create_slope_prior(self, position: int, factor: Tensor, information: Tensor) -> Prior:
        count, level_count = self.slope_counts[position], self.level_counts[position]
        shape, diagonal = (count * level_count, *self.class_shape), pt.diagonal(factor)[:-1]
        sd = take(diagonal, np.arange(count).repeat(level_count))
        innovations = create_partially_centered(
            f"group_slope_{position}_raw",
            NORMAL,
            sd[:, None] if self.class_shape else sd,
            information,
            shape,
        )
        if count == 1:
            return innovations
        mixing = factor[:-1, :-1] / diagonal  # its determinant is 1
        return innovations.map(
            lambda values: (mixing @ values.reshape((count, -1))).reshape(shape),
            lambda values: pt.linalg.solve_triangular(
                mixing, values.reshape((count, -1)), lower=True
            ).reshape(shape),
        )

    def compute_values(self, parameters: Arrays, data: Any) -> list[Any]:
        """What multiplies each slope: (rows,), or (rows, draws) for draws of a monotonic one."""
        design = data["slope_design"]
        return [
            design[:, s.design] @ parameters["simplex"][s.simplex]
            if s.simplex
            else design[:, s.design.start]
            for s in self.slopes
        ]

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        contribution = super().compute_contribution(parameters, data)
        for slope, values in zip(self.slopes, self.compute_values(parameters, data), strict=True):
            index = data["groups"][:, slope.position]
            selected = select_levels(parameters["group_slope"], index, slope.shift)
            if values.ndim == 1:
                contribution += scale_rows(selected, values)
            else:
                contribution += selected * (values[:, None] if self.class_shape else values)
        return contribution

    def compute_variance(self, parameters: Arrays, data: Any) -> Any | None:
        if not self.has_missing:
            return None
        return data["slope_squares"] @ parameters["group_slope_sd"] ** 2

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        """A group's part is its effect at the mean of X, so no part depends on an origin."""
        parts = super().split_mean_contribution(draws, data)
        for slope, column_index in zip(self.slopes, self.slope_indices.tolist(), strict=True):
            first, count = (
                sum(self.level_counts[: slope.position]),
                self.level_counts[slope.position],
            )
            values = draws["group_slope"][first + slope.shift :][:count]
            draw_count, group_index = values.shape[-1], int(self.column_indices[slope.position])
            steps = draws["simplex"][slope.simplex] if slope.simplex else np.ones((1, draw_count))
            increments = values @ steps.T / draw_count  # (levels, [classes,] steps)
            selected = select_levels(increments, data["groups"][:, slope.position], -first)
            mean = data["slope_design_mean"][slope.design]
            part = np.einsum(
                "i...j,ij->i...", selected, data["slope_design"][:, slope.design] - mean
            )
            key = tuple(sorted([column_index, group_index]))
            parts[key] = parts.get(key, 0) + part
            parts[(group_index,)] += selected @ mean
        return parts

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        """An effect for each column of the Cholesky factor, so a new group has one line."""
        effects = []
        for position in np.flatnonzero((data["groups"] < 0).any(axis=0)).tolist():
            index, selected = data["groups"][:, position], self.get_slope_range(position)
            factor = self.compute_factor(draws, position)
            loadings = factor[-1][:, None]  # (size, rows, draws)
            values = self.compute_values(draws, data)[selected]
            for row, value, center in zip(
                factor, values, data["slope_center"][selected], strict=False
            ):
                loadings = loadings + row[:, None] * (value - center).reshape(data.row_count, -1)
            effects += [
                RandomEffect(
                    loading * (index < 0)[:, None], count * SEED_STRIDE - index.clip(max=0)
                )
                for count, loading in enumerate(loadings)
            ]
        if self.has_missing and data["slope_squares"].any():
            variance: Any = self.compute_variance(draws, data)
            effects.append(RandomEffect(np.sqrt(variance)))
        return effects

    def get_coords(self, source: LabelSource) -> Coords:
        dims = "slope_feature", "group_pair", "group_and_feature", "centered_pair"
        coords: Coords = {dim: [] for dim in dims}
        for position, group in enumerate(self.columns):
            indices = np.unique(self.slope_indices[self.get_slope_range(position)])
            labels = get_design_labels(indices, self.slope_columns, source.schema)
            coords["slope_feature"] += [f"{group.name}: {label}" for label in labels]
            coords["group_and_feature"] += [
                f"{group.name}: {level}, {label}" for label in labels for level in group.levels
            ]
            pairs = combinations(["intercept", *labels], 2)
            coords["group_pair"] += [f"{group.name}: {first}, {second}" for first, second in pairs]
            names = [*labels, "intercept"]
            coords["centered_pair"] += [
                f"{group.name}: {names[row]}, {names[column]}"
                for row, column in zip(*np.tril_indices(len(names), -1), strict=True)
            ]
        return super().get_coords(source) | coords

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        suffix = " at the mean of X" if data["slope_center"].any() else ""
        rows = [
            row._replace(prior=row.prior + suffix * (count > 0))
            for row, count in zip(
                super().describe_priors(data, coords), self.slope_counts, strict=True
            )
        ]
        rows += [
            PriorRow.with_scale(f"group_slope_sd[{label}]", self.sd_template, scale)
            for label, scale in zip(coords["slope_feature"], data["slope_scale"], strict=True)
        ]
        return rows + [
            PriorRow(f"group_correlation[{pair}]", "LKJ(1)" + suffix)
            for pair in coords["group_pair"]
        ]
