"""A small table's columns, levels and steps padded to one size, so that tables share a program.

Compiling takes many times as long as sampling such a table. Every model that fits its family's
capacity becomes the same `Model`, with arrays of the same shapes.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skbayes._backend.lowering import lower_model
from skbayes._backend.padding import pad_to_shape
from skbayes._data.dataset import Arrays, Dataset
from skbayes._inference.linear.padded_terms import (
    PaddedInterceptTerm,
    PaddedLinearTerm,
    PaddedMissingTerm,
    PaddedMonotonicTerm,
)
from skbayes._inference.linear.single_precision import SinglePrecision
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.padded import PaddedAdapter
from skbayes._model.model import Model
from skbayes._model.predictor import Predictor
from skbayes._model.terms.base import Term
from skbayes._model.terms.intercept import InterceptTerm
from skbayes._model.terms.linear import LinearTerm
from skbayes._model.terms.missing import MissingTerm
from skbayes._model.terms.monotonic import MonotonicTerm
from skbayes._model.terms.slopes import SlopePrior, SlopeTerm

ROW_COUNTS = (128, 640, 1024)
MAX_TOTAL_WEIGHT = 10_000  # a larger table keeps its exact shapes, even if its rows compress
# A product has a branch for each width. Each costs compilation time, and the last is the capacity.
COLUMN_WIDTHS, STEP_WIDTHS, INCOMPLETE_WIDTHS = (8, 16, 32, 64), (16, 48), (2, 8)
PARAMETER_WIDTHS = (16, 32, 80)
MAX_FACTOR_COUNT, MAX_ORDINAL_COUNT, MAX_REFERENCE_COUNT = 16, 8, 32


class Structure(NamedTuple):
    """What differs between the models that share a program. An absent term has sizes of 0."""

    slope_count: int
    level_counts: tuple[int, ...]
    step_counts: tuple[int, ...]
    incomplete_count: int

    @classmethod
    def from_model(cls, model: Model) -> "Structure":
        find = model.predictor.find_term
        linear, monotonic, missing = find(LinearTerm), find(MonotonicTerm), find(MissingTerm)
        return cls(
            getattr(linear, "slope_count", 0),
            getattr(linear, "level_counts", ()),
            getattr(monotonic, "step_counts", ()),
            getattr(missing, "column_count", 0),
        )

    @property
    def real_sizes(self) -> dict[str, int]:
        return {
            "coef": self.slope_count + sum(self.level_counts),
            "factor_sd": len(self.level_counts),
            "prior_scale": min(self.slope_count, 1),
            "effect": len(self.step_counts),
            "simplex": sum(self.step_counts),
            "effect_scale": min(len(self.step_counts), 1),
        } | dict.fromkeys(("missing_offset", "missing_shift", "missing_sd"), self.incomplete_count)


class StructurePadding(ModelTransform):
    name = "structure_padding"

    def is_useful(self, problem: Problem) -> bool:
        model, data = problem.model, problem.data
        terms = [term for term in model.terms if isinstance(term, SlopeTerm)]
        if not terms or not all(map(_has_default_prior, terms)) or not problem.has_default_adapter:
            return False
        if model.predictor.find_term(LinearTerm) is not problem.dense_term:
            return False
        sizes = Structure.from_model(model).real_sizes
        # A simplex has one free part fewer than its size. The 2 are the intercept and sigma.
        parameter_count = sum(sizes.values()) - sizes["missing_shift"] - sizes["effect"] + 2
        reference_count = data["missing_shares"].shape[1] if "missing_shares" in data else 0
        return (
            data.row_count <= ROW_COUNTS[-1]
            and data["weight"].sum() <= MAX_TOTAL_WEIGHT
            and sizes["coef"] <= COLUMN_WIDTHS[-1]
            and sizes["factor_sd"] <= MAX_FACTOR_COUNT
            and sizes["effect"] <= MAX_ORDINAL_COUNT
            and sizes["simplex"] <= STEP_WIDTHS[-1]
            and sizes["missing_sd"] <= INCOMPLETE_WIDTHS[-1]
            and reference_count <= MAX_REFERENCE_COUNT
            and parameter_count <= PARAMETER_WIDTHS[-1]
        )

    def apply(self, problem: Problem) -> Problem:
        model, structure = problem.model, Structure.from_model(problem.model)
        data = problem.data.pad_rows(_choose_row_count(problem))
        priors = {term.name: term.prior for term in model.terms if isinstance(term, SlopeTerm)}
        default = next(iter(priors.values()))
        prior = priors.get(LinearTerm.name, replace(default, scale_name="prior_scale"))
        parts = [_pad_linear(prior, structure, data)]
        # A classifier seldom has ordinal columns, so its usual program does without them.
        if structure.step_counts or not model.family.is_classification:
            prior = priors.get(MonotonicTerm.name, replace(default, scale_name="effect_scale"))
            parts.append(_pad_monotonic(prior, structure, data))
        parts.append(_pad_missing(structure, data))
        terms = [term for term, _ in parts]
        arrays = data.arrays | {k: v for _, padded in parts for k, v in padded.items()}
        if intercept := model.predictor.find_term(InterceptTerm):
            terms.append(intercept.convert(PaddedInterceptTerm))
            arrays["X"] = arrays["X"] - arrays["X_center"]
        arrays.pop("row_information", None)  # only `Rotation` reads it, and not every model has it
        row_names = ["X", "steps", "is_missing", "y", "weight"]
        rows = {name: arrays.pop(name) for name in row_names if name in arrays}
        data = Dataset(rows, arrays)
        # This is decided on the padded rows, so that narrow tables need no program of their own.
        is_single = SinglePrecision().is_applicable(replace(problem, data=data))
        return replace(
            problem,
            model=replace(model, predictors=(Predictor(tuple(terms)),)),
            data=data,
            float32_rows=frozenset(rows if is_single and data.row_count > ROW_COUNTS[0] else ()),
            create_adapter=partial(_create_adapter, problem.gradient_cost),
            inverse={"names": list(model.dims)},
            real_sizes=structure.real_sizes,
        )

    def restore_draws(self, draws: Arrays, problem: Problem, rng: np.random.Generator) -> Arrays:
        kept = {name: draws[name] for name in problem.inverse["names"]}
        return {k: v[: problem.real_sizes[k]].copy() if v.ndim > 2 else v for k, v in kept.items()}


def _has_default_prior(term: SlopeTerm) -> bool:
    """Padding slows each fit, which would not pay in a search over priors on one table."""
    return term.prior.has_floor and not term.signs


def _choose_row_count(problem: Problem) -> int:
    count = problem.data.row_count
    if problem.model.family.is_classification:  # a table of factors can merge into very few rows
        count = max(count, min(problem.data["weight"].sum(), ROW_COUNTS[1]))
    return min(size for size in ROW_COUNTS if size >= count)


def _create_adapter(gradient_cost: float, problem: Problem) -> tuple[Adapter, Any]:
    arrays = problem.data.arrays
    density = lower_model(problem.model, arrays, problem.float32_rows)
    is_real = np.ones(density.size, bool)
    for name in (name for name in arrays if name.endswith("_raw_mask")):
        is_real[density.get_indices(name.removesuffix("_mask"))] = arrays[name]
    indices = np.flatnonzero(is_real)
    return PaddedAdapter(density, gradient_cost, indices=indices, widths=PARAMETER_WIDTHS), arrays


def _pad_array(data: Dataset, name: str, *shape: int, fill: float = 0.0) -> Arrays:
    """The array `name` at `shape`. If its term is absent, it is all `fill`."""
    array = data[name] if name in data else np.full((0,) * len(shape), fill)
    return {name: pad_to_shape(array, shape, fill)}


def _pad_matrix(data: Dataset, name: str, width: int) -> Arrays:
    """A row matrix, with its reference rows, its center and its number of real columns."""
    return (
        _pad_array(data, name, data.row_count, width)
        | _pad_array(data, f"reference_{name}", MAX_REFERENCE_COUNT + 1, width)
        | _pad_array(data, f"{name}_center", width)
        | {f"{name}_width": np.array(data[name].shape[1] if name in data else 0)}
    )


def _pad_slopes(term: SlopeTerm, data: Dataset, count: int) -> Arrays:
    variable, scale = term.variable, term.prior.scale_name
    return (
        _pad_array(data, f"{variable}_unit", term.slope_count)
        | _pad_array(data, f"{variable}_information", term.slope_count)
        | _pad_array(data, f"{scale}_prior")
        | _pad_array(data, f"{scale}_floor")
        | {f"{variable}_raw_mask": _create_mask(count, term.slope_count)}
        | {f"{scale}_raw_mask": np.array(float(count > 0))}
    )


def _pad_linear(prior: SlopePrior, structure: Structure, data: Dataset) -> tuple[Term, Arrays]:
    width, counts = COLUMN_WIDTHS[-1], structure.level_counts
    term = PaddedLinearTerm(
        prior=prior,
        slope_count=width,
        level_counts=(width // MAX_FACTOR_COUNT,) * MAX_FACTOR_COUNT,
        widths=COLUMN_WIDTHS,
    )
    axes = _pad_array(data, "level_axes", width, width)["level_axes"]
    return term, (
        _pad_matrix(data, "X", width)
        | _pad_slopes(term, data, structure.slope_count)
        | _pad_array(data, "factor_sd_prior")
        | _pad_array(data, "level_information", width)
        | {
            "level_axes": np.roll(axes, structure.slope_count, axis=0),
            "factor_membership": _create_membership(counts, MAX_FACTOR_COUNT, width),
            "factor_sd_raw_mask": _create_mask(len(counts), MAX_FACTOR_COUNT),
            "level_raw_mask": _create_mask(sum(counts), width),
        }
    )


def _pad_monotonic(prior: SlopePrior, structure: Structure, data: Dataset) -> tuple[Term, Arrays]:
    width, counts = STEP_WIDTHS[-1], structure.step_counts
    term = PaddedMonotonicTerm(
        prior=prior, slope_count=MAX_ORDINAL_COUNT, step_counts=(), widths=STEP_WIDTHS
    )
    membership = _create_membership(counts, MAX_ORDINAL_COUNT, width)
    precedes = np.tril(membership.T @ membership, k=-1)
    is_break = precedes.max(axis=0)
    return term, (
        _pad_matrix(data, "steps", width)
        | _pad_slopes(term, data, len(counts))
        | _pad_array(data, "concentration", width, fill=1.0)
        | {"step_membership": membership, "step_precedes": precedes}
        | {"simplex_raw_mask": is_break, "simplex_raw_correction_mask": is_break}
    )


def _pad_missing(structure: Structure, data: Dataset) -> tuple[Term, Arrays]:
    width, count = INCOMPLETE_WIDTHS[-1], structure.incomplete_count
    mask = _create_mask(count, width)
    return PaddedMissingTerm(column_count=width, widths=INCOMPLETE_WIDTHS), (
        _pad_array(data, "is_missing", data.row_count, width)
        | _pad_array(data, "missing_shares", width, MAX_REFERENCE_COUNT)
        | _pad_array(data, "missing_rates", width)
        | _pad_array(data, "missing_information", width)
        | _pad_array(data, "missing_offset_scale")
        | {"is_missing_width": np.array(count)}
        | {"missing_sd_raw_mask": mask, "missing_offset_raw_mask": mask}
    )


def _create_mask(count: int, size: int) -> np.ndarray:
    return pad_to_shape(np.ones(count), (size,))


def _create_membership(counts: tuple[int, ...], *shape: int) -> np.ndarray:
    """Row i indicates the next `counts[i]` columns."""
    return pad_to_shape(np.eye(len(counts)).repeat(np.array(counts, int), axis=1), shape)
