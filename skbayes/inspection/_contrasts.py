"""The change in the expected outcome when one column changes."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from skbayes._estimators.parameters import get_interval_levels
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes.inspection._averaging import (
    RowGroups,
    average_edited_rows,
    select_outcome,
    tabulate_draws,
)
from skbayes.inspection._editing import read_rows
from skbayes.inspection._features import Feature, format_value, read_feature

MAX_PAIRED_GROUP_COUNT = 10
ROUNDING_ERROR = 1e-8


def estimate_contrast(
    model: Any,
    X: Any,
    feature: Any,
    values: Sequence[Any] | None = None,
    by: Any = None,
    prob: float = 0.94,
) -> pd.DataFrame:
    """Estimate the change in the expected outcome when one column changes, averaged over X.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        The rows to average over, in the columns that `model` takes.
    feature : str or int
        The column to change.
    values : sequence, optional
        `feature` goes from the first of these to the second, and on to any others. By default it
        takes each step between its levels. A continuous column gets its average slope instead, per
        unit or per day, over the rows that have a value.
    by : str or int, optional
        Average separately over the rows at each level of this column, or in each quartile of a
        continuous one, and add the differences. Rows that lack it are left out.
    prob : float, default=0.94
        The mass of the central interval.

    Returns
    -------
    DataFrame
        With `mean`, `sd`, `lower`, `upper` and `prob_positive`. The index has the levels
        `contrast`, then `by`, then for a classifier `class`, whose probability is the outcome.

    Examples
    --------
    >>> import numpy as np
    >>> from skbayes import MonotonicOrdinalRegressor
    >>> from skbayes.inspection import estimate_contrast
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 2))
    >>> y = 3 * X[:, 0] + rng.normal(0, 0.1, 100)
    >>> model = MonotonicOrdinalRegressor(random_state=0).fit(X, y)
    >>> estimate_contrast(model, X, 0, values=[0, 2])["mean"].round(1).to_dict()
    {'0 -> 2': 6.0}
    """
    levels, unwrapped, X = get_interval_levels(prob), UnwrappedModel.from_model(model), read_rows(X)
    changed = read_feature(unwrapped, X, feature)
    codes, group_labels = np.zeros(X.shape[0], int), [None]
    if by is not None:
        grouping = read_feature(unwrapped, X, by)
        codes, group_labels = grouping.assign_groups()
    is_slope = values is None and not changed.levels
    if is_slope:
        changed.get_observed_numbers()
        codes = np.where(np.isnan(np.asarray(changed.numbers)), -1, codes)
    if (codes < 0).all():
        raise ValueError(f"X has no row with values in both `feature`={feature!r} and `by`={by!r}.")
    codes, present = pd.factorize(np.where(codes < 0, np.nan, codes), sort=True)
    groups = RowGroups.from_codes(codes)
    if is_slope:
        draws, labels = _estimate_slope(unwrapped, X, changed, groups), ["slope"]
    else:
        steps = _read_steps(changed, values)
        edits, response = {changed.index: steps}, select_outcome(unwrapped)
        draws = average_edited_rows(unwrapped, response, X, edits, len(steps), groups)
        draws = np.diff(draws, axis=0)
        labels = [f"{format_value(a)} -> {format_value(b)}" for a, b in pairwise(steps)]
    axes = [("contrast", labels)]
    if by is not None:
        draws, labels = _add_differences(draws, [group_labels[int(code)] for code in present])
        axes.append((grouping.name, labels))
    return tabulate_draws(unwrapped, draws, axes, levels)


def _read_steps(feature: Feature, values: Sequence[Any] | None) -> pd.Index:
    steps = pd.Index(feature.levels) if values is None else feature.read_values(values, "values")
    if len(steps) < 2 or steps.has_duplicates:
        raise ValueError(
            f"A contrast needs two or more distinct `values` of {feature.name!r}, but has "
            f"{steps.tolist()}."
        )
    return steps


def _estimate_slope(
    model: UnwrappedModel, X: Any, feature: Feature, groups: RowGroups
) -> np.ndarray:
    if not feature.is_differentiable:
        raise ValueError(
            f"The column {feature.name!r} has no slope, because the pipeline bins, encodes or "
            "drops it. Pass two of its `values`."
        )
    lower, upper = (ends[groups.rows] for ends in feature.bracket_numbers())
    edits = {feature.index: feature.from_numbers(np.append(lower, upper))}
    groups = groups._replace(weights=groups.weights / (upper - lower))
    return np.diff(average_edited_rows(model, select_outcome(model), X, edits, 2, groups), axis=0)


def _add_differences(draws: np.ndarray, labels: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Append each group minus each earlier one; of many groups, minus the first only."""
    pairs = [(0, later) for later in range(1, len(labels))]
    if len(labels) <= MAX_PAIRED_GROUP_COUNT:
        pairs = list(combinations(range(len(labels)), 2))
    earlier, later = np.array(pairs, int).reshape(-1, 2).T
    names = [f"{format_value(labels[b])} - {format_value(labels[a])}" for a, b in pairs]
    differences = draws[:, later] - draws[:, earlier]
    # Where the model makes two groups equal, the sign of a rounding error is no evidence.
    differences[abs(differences) <= ROUNDING_ERROR * abs(draws).max()] = 0
    return np.concatenate([draws, differences], axis=1), labels + names
