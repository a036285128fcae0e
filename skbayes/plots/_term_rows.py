"""The rows of a forest plot: differences in the predictor, for every kind of term."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skbayes._data.design import get_indicator_levels
from skbayes._data.schema import InputSchema
from skbayes._estimators.column_effects import compute_level_effects
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes._model.terms.base import Contributions
from skbayes._model.terms.linear import LinearTerm
from skbayes._model.terms.monotonic import MonotonicTerm
from skbayes._posterior.posterior import Posterior
from skbayes.inspection._averaging import omit_new_groups, select_predictor
from skbayes.inspection._contributions import is_sum_of_terms
from skbayes.inspection._dependence import average_over_grid
from skbayes.inspection._editing import from_days
from skbayes.inspection._features import format_value
from skbayes.inspection._reference import build_reference_rows, get_unseen_level, is_indicator

EVALUATED_DRAW_COUNT = 1000
MAX_PAIR_COUNT, MAX_PAIR_GRID_SIZE = 20, 5000
MAX_DETAIL_LENGTH = 28


class TermRow(NamedTuple):
    columns: tuple[int, ...]
    label: str
    detail: str  # what is compared
    kind: str  # a column's role, "numeric" or "interaction"
    draws: np.ndarray  # ([classes,] draws)
    factor: float = 1.0  # for `draws`; separate, so that thousands of slopes are not copied


class _Comparisons(NamedTuple):
    """Each row of `weights` combines the predictor at `values` of one column."""

    values: pd.Index
    weights: np.ndarray
    labels: list[str]
    detail: str
    kind: str


def list_term_rows(
    model: UnwrappedModel, selected: Collection[int], standardize: bool
) -> list[TermRow]:
    """For the `selected` columns of the final estimator, then for their interactions."""
    names, model = model.get_input_names(), model._replace(preprocessors=())
    posterior, schema = model.estimator._get_posterior(), model.estimator._get_state().schema
    reference = build_reference_rows(schema)
    parts = _split_other_terms(model, posterior, reference)
    response = omit_new_groups(model, select_predictor(model, EVALUATED_DRAW_COUNT))
    evaluated = {index for key in parts for index in key}
    linear, rows = posterior.model.predictor.find_term(LinearTerm), []
    slope_indices = () if linear is None else linear.get_slope_indices()
    coef_positions = {index: position for position, index in enumerate(slope_indices)}
    columns = {column.index: column for column in schema.columns}

    def compare(index: int) -> _Comparisons:
        return _build_comparisons(schema, index, str(names[index]), standardize)

    for index in selected:
        if index in columns and len(columns[index].levels) == 1:
            continue
        if index not in evaluated and index not in columns:
            span, detail = _choose_span(schema, index, standardize)
            draws = posterior.draws["coef"][coef_positions[index]]
            rows.append(TermRow((index,), str(names[index]), detail, "numeric", draws, span))
            continue
        values, weights, labels, detail, kind = compare(index)
        if index in evaluated:
            effects = average_over_grid(model, response, reference, {index: values})
        else:
            effects = compute_level_effects(posterior, columns[index])
            effects = effects[[0, -1]] if kind == "ordinal" else effects
        differences = zip(labels, np.tensordot(weights, effects, 1), strict=True)
        # An offset has no parameter.
        rows += [
            TermRow((index,), label, detail, kind, draws)
            for label, draws in differences
            if draws.std() > 1e-9 * abs(draws.mean())
        ]
    # Without terms of three or more columns, every row gives the same difference of differences.
    pair_rows = reference if max(map(len, parts), default=0) > 2 else reference[:1]
    for pair in _select_pairs(parts, schema, selected):
        first, second = map(compare, pair)
        if len(first.values) * len(second.values) > MAX_PAIR_GRID_SIZE:
            continue
        grids = dict(zip(pair, (first.values, second.values), strict=True))
        effects = average_over_grid(model, response, pair_rows, grids)
        effects = np.einsum(
            "ai,bj,ij...->ab...", first.weights, second.weights, effects, optimize=True
        )
        labels = list(map(" * ".join, product(first.labels, second.labels)))
        kind = "group" if "group" in (first.kind, second.kind) else "interaction"
        rows += [
            TermRow(pair, label, "", kind, draws)
            for label, draws in zip(labels, effects.reshape(-1, *effects.shape[2:]), strict=True)
        ]
    return rows


def _split_other_terms(
    model: UnwrappedModel, posterior: Posterior, reference: Any
) -> Contributions:
    """The parts that are not a coefficient or a monotonic effect, at the reference rows."""
    if not is_sum_of_terms(posterior):
        return {(index,): 0.0 for index in range(reference.shape[1])}
    data = model.estimator._encode_rows(reference).data
    return {
        tuple(sorted(key)): part
        for term in posterior.model.predictor.terms
        if type(term) not in (LinearTerm, MonotonicTerm)
        for key, part in term.split_mean_contribution(posterior.draws, data).items()
    }


def _select_pairs(
    parts: Contributions, schema: InputSchema, selected: Collection[int]
) -> Iterator[tuple[int, ...]]:
    """Varying slopes, and the interactions that vary most."""
    groups = {column.index for column in schema.get_columns("group")}
    pairs = [key for key in parts if len(set(key)) == 2 and all(i in selected for i in key)]
    pairs.sort(key=lambda key: (groups.isdisjoint(key), -np.std(parts[key], axis=0).max()))
    return iter(sorted(pairs[:MAX_PAIR_COUNT]))


def _choose_span(schema: InputSchema, index: int, standardize: bool) -> tuple[float, str]:
    """The change in a numeric column that its row is for.

    Two sds make it comparable with a difference between two equally common levels.
    """
    grid, unit = schema.value_grid[:, index], " days" if index in schema.time_kinds else ""
    span = float(f"{2 * grid.std():.2g}") if standardize and not is_indicator(grid) else 1.0
    return span or 1.0, f"per {format_value(span or 1.0)}{unit}"


def _build_comparisons(
    schema: InputSchema, index: int, name: str, standardize: bool
) -> _Comparisons:
    column = next((column for column in schema.columns if column.index == index), None)
    difference = np.array([[-1.0, 1.0]])
    if column is None:
        grid, (span, detail) = schema.value_grid[:, index], _choose_span(schema, index, standardize)
        ends = (grid.mean() + difference[0] * grid.std()).clip(grid.min(), grid.max())
        ends = np.array([0.0, 1.0]) if is_indicator(grid) else ends
        kind = schema.time_kinds.get(index)
        values = from_days(ends, kind) if kind else pd.Index(ends)
        return _Comparisons(
            values, difference * span / (np.ptp(ends) or 1), [name], detail, "numeric"
        )
    levels, count = column.levels, len(column.levels)
    if column.role == "ordinal":
        values = pd.Index([levels[0], levels[-1]])
        detail = " to ".join(map(format_value, values))
        detail = detail if len(detail) <= MAX_DETAIL_LENGTH else "first to last level"
        return _Comparisons(values, difference, [name], detail, "ordinal")
    if column.role == "group":
        values, labels = (
            pd.Index([*levels, get_unseen_level(column)]),
            [f"{name}: {g}" for g in levels],
        )
        weights = np.column_stack([np.eye(count), -np.ones(count)])
        return _Comparisons(values, weights, labels, "vs population", "group")
    labels = [f"{name}: {level}" for level in get_indicator_levels(column)]
    if count == 2:
        return _Comparisons(pd.Index(levels), difference, labels, f"vs {levels[0]}", "factor")
    return _Comparisons(pd.Index(levels), np.eye(count) - 1 / count, labels, "vs average", "factor")
