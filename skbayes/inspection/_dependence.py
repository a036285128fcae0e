"""The prediction averaged over X, on a grid of values of some columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skbayes._estimators.parameters import NONE, get_interval_levels, integer_from, one_of
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes.inspection._averaging import (
    Response,
    average_edited_rows,
    choose_draw_count,
    select_outcome,
    tabulate_draws,
)
from skbayes.inspection._editing import read_rows
from skbayes.inspection._features import read_feature

GRID_POINT_COUNT, JOINT_GRID_POINT_COUNT = 20, 10


def estimate_partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    prob: float = 0.94,
    *,
    values: Mapping[Any, Sequence[Any]] | None = None,
    n_draws: int | str | None = "auto",
) -> pd.DataFrame:
    """Estimate the expected outcome on a grid of some columns, averaged over the rows of X.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        The rows to average over, in the columns that `model` takes.
    features : str, int, or a list of them
        The columns of the grid. Each takes its levels, or 20 values from its 1st to its 99th
        percentile in X; 10 values if there are several columns.
    prob : float, default=0.94
        The mass of the central interval.
    values : dict, optional
        Column -> the values to use instead.
    n_draws : int, "auto" or None, default="auto"
        The number of evenly spaced draws; None for all. "auto" takes all unless that would make
        over 20 million predictions, and never fewer than 400.

    Returns
    -------
    DataFrame
        With `mean`, `sd`, `lower` and `upper`. The index has a level for each of `features`, then
        for a classifier `class`, whose probability is the outcome.

    Examples
    --------
    >>> import numpy as np
    >>> from skbayes import MonotonicOrdinalRegressor
    >>> from skbayes.inspection import estimate_partial_dependence
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 2))
    >>> y = 3 * X[:, 0] + rng.normal(0, 0.1, 100)
    >>> model = MonotonicOrdinalRegressor(random_state=0).fit(X, y)
    >>> estimate_partial_dependence(model, X, 0, values={0: [1, 2]})["mean"].round(1).to_dict()
    {1: 3.0, 2: 6.0}
    """
    (integer_from(2) | one_of("auto") | NONE).check("n_draws", n_draws)
    levels, unwrapped, X = get_interval_levels(prob), UnwrappedModel.from_model(model), read_rows(X)
    keys = list(features) if pd.api.types.is_list_like(features) else [features]
    columns = [read_feature(unwrapped, X, key) for key in keys]
    point_count = GRID_POINT_COUNT if len(keys) == 1 else JOINT_GRID_POINT_COUNT
    if not keys or len({column.index for column in columns}) < len(keys):
        raise ValueError(f"`features` must name one or more distinct columns, not {features!r}.")
    values = {} if values is None else values
    if not isinstance(values, Mapping) or values.keys() - set(keys):
        raise ValueError(f"`values` must be a dict whose keys are among {keys}, not {values!r}.")
    grids = {
        column.index: column.read_values(values[key], "values").unique()
        if key in values
        else column.build_grid(point_count)
        for key, column in zip(keys, columns, strict=True)
    }
    if isinstance(n_draws, str):
        n_draws = choose_draw_count(X.shape[0] * math.prod(map(len, grids.values())))
    draws = average_over_grid(unwrapped, select_outcome(unwrapped, n_draws), X, grids)
    axes = [(column.name, grids[column.index]) for column in columns]
    return tabulate_draws(unwrapped, draws, axes, levels).drop(columns="prob_positive")


def average_over_grid(
    model: UnwrappedModel, response: Response, X: Any, grids: Mapping[int, pd.Index]
) -> np.ndarray:
    """(*grids, [classes,] draws), for the values `grids` by column index."""
    shape = [len(grid) for grid in grids.values()]
    codes = np.indices(shape).reshape(len(shape), -1)
    edits = {index: grid[c] for (index, grid), c in zip(grids.items(), codes, strict=True)}
    draws = average_edited_rows(model, response, X, edits, math.prod(shape))
    return draws.reshape(*shape, *draws.shape[2:])
