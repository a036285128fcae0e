"""The product of two columns' functions, for each pair that `interactions` lists.

The row array `products` has a column for each two functions. An ordinal column's functions are its
steps, which share one weight and divide it by a simplex of the pair's own, as in brms.

The weights come in three runs: those with the slope prior; those of pairs with a pooled factor or a
group; and those of pairs with a smooth. Each pair of the last two has its own `interaction_sd`.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from typing import Any, Self

import numpy as np
from scipy import sparse

from skbayes._data.basis import (
    ColumnBasis,
    create_indicator_basis,
    create_linear_basis,
    create_spline_basis,
    create_step_basis,
)
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.limits import check_count, check_memory
from skbayes._data.moments import compute_robust_moments
from skbayes._data.table import Table
from skbayes._lazy import pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.priors import NORMAL, PRIORS, create_partially_centered
from skbayes._model.reparameterization import Prior, concatenate_priors
from skbayes._model.simplex import create_simplexes
from skbayes._model.tensors import Tensor, Tensors, take
from skbayes._model.terms.additive_columns import AdditiveColumns
from skbayes._model.terms.base import ConstantOptions, Coords, LabelSource, TermOptions
from skbayes._model.terms.linear import MIN_POOLED_LEVEL_COUNT
from skbayes._model.terms.matrix import MatrixTerm, get_effect_scale
from skbayes._model.terms.monotonic import read_concentration
from skbayes._model.terms.slope_defaults import (
    choose_slope_prior,
    compute_slope_constants,
    learns_scale,
)
from skbayes._model.terms.slopes import SlopeTerm

MAX_PRODUCT_COUNT = 10_000
SPLINE_SIZES = {1: 12, 2: 7}  # functions per smooth, by the number of smooths in the pair
# A pair has no roughness, so its sds decay more slowly than a smooth's typical ones.
SPLINE_SD_EXPONENT = 0.7
SLOPES, POOLED, SMOOTH = range(3)

type Pair = tuple[ColumnBasis, ColumnBasis]


@dataclass(frozen=True, kw_only=True)
class InteractionTerm(SlopeTerm, MatrixTerm):
    name = "interaction"
    transforms = frozenset({"compression", "rotation", "swaps", "blocks"})
    variable, dim, matrix_name = "interaction", "pair", "products"
    basis_variables = ("interaction_coef",)
    min_leverage = 1.0

    # For each side of each pair: its number of functions, and whether they are steps.
    layout: tuple[tuple[int, bool], ...]
    runs: tuple[int, ...]  # for each pair: SLOPES, POOLED or SMOOTH, in that order
    sides: tuple[ColumnBasis, ...] = field(compare=False)

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        if options.parameters["interactions"] is None:
            return None
        columns = AdditiveColumns(options)
        if not (indices := columns.find_pairs()):
            return None
        smooths = set(columns.find_smooths())
        pairs = [_create_pair(columns, pair, smooths) for pair in indices]
        pairs.sort(key=lambda pair: _choose_run(options, pair))
        runs = tuple(_choose_run(options, pair) for pair in pairs)
        count = sum(first.size * second.size for first, second in pairs)
        description = "The number of products that `interactions` needs is"
        check_count(description, count, MAX_PRODUCT_COUNT, "Merge levels, or use `group_slopes`.")
        check_memory(5 * count * options.table.row_count, "Use fewer rows or `interactions`.")
        slope_count = sum(
            len(_get_units(p)) for p, r in zip(pairs, runs, strict=True) if r == SLOPES
        )
        sides = tuple(side for pair in pairs for side in pair)
        return cls(
            class_shape=options.family.class_shape,
            column_indices=np.unique(indices),
            prior=choose_slope_prior(options, slope_count, "interaction_scale"),
            slope_count=slope_count,
            layout=tuple((side.size, side.kind == "steps") for side in sides),
            runs=runs,
            sides=sides,
        )

    @property
    def pairs(self) -> list[Pair]:
        return list(zip(self.sides[::2], self.sides[1::2], strict=True))

    @property
    def step_counts(self) -> tuple[int, ...]:
        return tuple(size for size, has_steps in self.layout if has_steps)

    @property
    def weight_counts(self) -> np.ndarray:
        """For each pair."""
        return np.reshape([1 if steps else size for size, steps in self.layout], (-1, 2)).prod(1)

    @property
    def weight_runs(self) -> np.ndarray:
        return np.repeat(self.runs, self.weight_counts)

    @property
    def dims(self) -> Dims:
        dims = {
            "interaction": ("pair", *self.class_dims) if min(self.runs) < SMOOTH else None,
            "interaction_simplex": ("pair_step",) if self.step_counts else None,
            "interaction_sd": ("pooled_pair",) if max(self.runs) > SLOPES else None,
            "interaction_coef": ("pair_function", *self.class_dims)
            if SMOOTH in self.runs
            else None,
        }
        return {name: value for name, value in dims.items() if value} | self.scale_dims

    def get_slope_indices(self) -> np.ndarray:
        return np.empty(0, int)  # no weight belongs to a single column

    def list_column_keys(self) -> list[tuple[int, ...]]:
        return [
            tuple(sorted((first.index, second.index)))
            for first, second in self.pairs
            for _ in range(first.size * second.size)
        ]

    def _index_products(self) -> np.ndarray:
        """(3, products): each product's weight, then its two steps; -1 for a side without any."""
        rows, weight_start, step_start = [], 0, 0
        for pair in zip(self.layout[::2], self.layout[1::2], strict=True):
            sides = []
            for size, has_steps in pair:
                sides.append([(0, step_start + i) if has_steps else (i, -1) for i in range(size)])
                step_start += size * has_steps
            width = sides[1][-1][0] + 1
            rows += [(weight_start + a * width + b, s, t) for (a, s), (b, t) in product(*sides)]
            weight_start = rows[-1][0] + 1
        return np.array(rows).T

    def encode_rows(self, table: Table) -> Arrays:
        blocks = [
            (first.evaluate(table)[:, :, None] * second.evaluate(table)[:, None])
            for first, second in self.pairs
        ]
        return {"products": np.hstack([block.reshape(table.row_count, -1) for block in blocks])}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling, weight, count = options.scaling, rows["weight"], self.slope_count
        # What each weight multiplies, if all steps were equal.
        weights = self._index_products()[0]
        averaging = sparse.csr_array(
            (1 / np.bincount(weights)[weights], (range(len(weights)), weights))
        )
        mean, variance = compute_robust_moments(rows["products"] @ averaging, weight)
        unit = np.concatenate([_get_units(pair) for pair in self.pairs])
        unit[:count] *= scaling.y_unit
        leverage = unit**2 * (variance + (0 if scaling.parameters["fit_intercept"] else mean**2))
        constants = self.compute_center_constants(rows, options) | {
            "interaction_unit": unit,
            "interaction_sd_prior": get_effect_scale(options),
            "pooled_pair_information": scaling.outcome.information * weight.sum() * leverage,
        }
        if self.step_counts:
            columns = [side.column for side in self.sides if side.kind == "steps" and side.column]
            constants["interaction_concentration"] = read_concentration(columns, options)
        if count:
            constants |= compute_slope_constants(self, leverage[:count], rows, options)
        return constants

    def build_parameters(self, context: BuildContext) -> Tensors:
        data, variables, runs = context.data, {}, self.weight_runs
        priors = {SLOPES: self.create_slope_prior(context)} if self.slope_count else {}
        if pooled_count := sum(run > SLOPES for run in self.runs):
            half = PRIORS["student_t"].half
            raw = Prior.from_distribution(half, "interaction_sd_raw", 1.0, shape=pooled_count)
            sd = context.declare("interaction_sd", raw.scale(data["interaction_sd_prior"]))
            variables["interaction_sd"] = sd
            priors |= {run: self._create_pooled(run, sd, data) for run in set(self.runs) - {SLOPES}}
        for name, selected in ("interaction", (SLOPES, POOLED)), ("interaction_coef", (SMOOTH,)):
            if parts := [(priors[r], int((runs == r).sum())) for r in selected if r in priors]:
                unit = take(data["interaction_unit"], np.flatnonzero(np.isin(runs, selected)))
                variables[name] = context.declare(name, concatenate_priors(parts).scale_rows(unit))
        if self.step_counts:
            name, concentration = "interaction_simplex", data["interaction_concentration"]
            variables[name] = context.declare(
                name, create_simplexes(name, self.step_counts, concentration)
            )
        return variables

    def _create_pooled(self, run: int, pair_sd: Tensor, data: Tensors) -> Prior:
        selected = np.flatnonzero(self.weight_runs == run)
        pairs = np.repeat(np.arange(len(self.runs)), self.weight_counts)[selected]
        sd = take(pair_sd, pairs - self.runs.count(SLOPES))
        return create_partially_centered(
            f"interaction_{'level' if run == POOLED else 'coef'}_raw",
            NORMAL,
            sd[:, None] if self.class_shape else sd,
            take(data["pooled_pair_information"], selected),
            (len(selected), *self.class_shape),
        )

    def compute_coefficients(self, parameters: Arrays) -> Any:
        parts = [parameters[n] for n in ("interaction", "interaction_coef") if n in self.dims]
        module: Any = np if isinstance(parts[0], np.ndarray) else pt
        weights = parts[0] if len(parts) == 1 else module.concatenate(parts)
        if not self.step_counts:
            return weights
        weight_index, *step_indices = self._index_products()
        coefficients = take(weights, weight_index)
        for index in step_indices:
            shares = take(parameters["interaction_simplex"], index.clip(0))
            shares = (shares.T * (index >= 0) + (index < 0)).T
            coefficients = coefficients * (shares[:, None] if self.class_shape else shares)
        return coefficients

    def get_coords(self, source: LabelSource) -> Coords:
        get_name, steps = source.schema.get_name, []
        labels: list[str] = []
        names = [
            f"{get_name(first.index)} * {get_name(second.index)}" for first, second in self.pairs
        ]
        for name, pair in zip(names, self.pairs, strict=True):
            sides = [_label_functions(side, get_name(side.index)) for side in pair]
            labels += map(" * ".join, product(*sides))
            steps += [
                f"{name}, {side.column.name}: {low} -> {high}"
                for side in pair
                if side.kind == "steps" and side.column
                for low, high in pairwise(side.column.levels)
            ]
        count = int((self.weight_runs < SMOOTH).sum())
        return {
            "pair": labels[:count],
            "pair_function": labels[count:],
            "pair_step": steps,
            "pooled_pair": names[self.runs.count(SLOPES) :],
        }

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        rows = self.describe_slopes(data, coords["pair"][: self.slope_count])
        rows += [
            PriorRow(f"interaction[{label}]", f"Normal(0, {unit:.4g} * interaction_sd)")
            for label, unit in [*zip(coords["pair"], data["interaction_unit"], strict=False)][
                self.slope_count :
            ]
        ]
        template, scale = "HalfStudentT(4, sd={})", data["interaction_sd_prior"]
        rows += [
            PriorRow.with_scale(f"interaction_sd[{n}]", template, scale)
            for n in coords["pooled_pair"]
        ]
        if self.step_counts:
            rows.append(PriorRow("interaction_simplex", "Dirichlet, as the column's `simplex`"))
        return rows


def _create_pair(columns: AdditiveColumns, indices: tuple[int, int], smooths: set[int]) -> Pair:
    standardize = bool(columns.parameters["standardize"])
    # Centering makes the product independent of each column's origin and coding.
    is_centered = standardize and bool(columns.parameters["fit_intercept"])

    def create_side(index: int) -> ColumnBasis:
        column = columns.get_column(index)
        if index in smooths:
            size = SPLINE_SIZES[len(smooths.intersection(indices))]
            basis = create_spline_basis(index, None, columns.get_counts(index), size)
            return replace(basis, sd=basis.sd**SPLINE_SD_EXPONENT)
        if column is None:
            basis = create_linear_basis(index, None, columns.get_counts(index), is_centered)
        elif column.role == "ordinal":
            basis = create_step_basis(column, is_centered)
        else:
            basis = create_indicator_basis(column, is_centered)
        return basis if standardize else replace(basis, sd=np.ones(basis.size))

    return create_side(indices[0]), create_side(indices[1])


def _choose_run(options: TermOptions, pair: Pair) -> int:
    if any(side.warp for side in pair):
        return SMOOTH
    pools_factors = learns_scale(options) and options.parameters["prior"] != "horseshoe"
    for side in pair:
        if side.kind == "levels" and side.column:
            is_large = len(side.column.levels) >= MIN_POOLED_LEVEL_COUNT
            if side.column.role == "group" or (pools_factors and is_large):
                return POOLED
    return SLOPES


def _get_units(pair: Pair) -> np.ndarray:
    """Of each of the pair's weights."""
    return np.outer(*(side.sd[:1] if side.kind == "steps" else side.sd for side in pair)).ravel()


def _label_functions(side: ColumnBasis, name: str) -> list[str]:
    if side.kind == "levels" and side.column:
        return [f"{name}: {level}" for level in side.column.levels[-side.size :]]
    return [f"{name} #{i + 1}" for i in range(side.size)] if side.warp else [name]
