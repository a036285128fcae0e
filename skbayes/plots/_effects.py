"""The predictor or the expected outcome along one column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from skbayes._data.labels import format_values
from skbayes._estimators.parameters import FRACTION, one_of
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes.inspection import _averaging as averaging
from skbayes.inspection._dependence import average_over_grid
from skbayes.inspection._editing import find_column_index, read_rows, take_rows
from skbayes.inspection._features import GRID_QUANTILES, Feature, format_value, read_feature
from skbayes.inspection._reference import build_reference_rows, is_indicator
from skbayes.plots import _drawing as draw
from skbayes.plots import _inputs as inputs

GRID_POINT_COUNT = 48
MAX_DISCRETE_VALUE_COUNT = 5
DEFAULT_QUANTILES = (0.1, 0.5, 0.9)
MAX_CURVE_COUNT = 10


def plot_effects(
    model: Any,
    feature: Any = None,
    *,
    X: Any = None,
    scale: str = "predictor",
    by: Any = None,
    by_levels: Sequence[Any] | None = None,
    class_label: Any = None,
    prob: float = 0.94,
    max_rows: int | None = 300,
    ax: Axes | None = None,
) -> Axes:
    """Draw the effect of any column, averaged over the others.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    feature : str or int, optional
        The column. It may be left out if there is only one, or only one ordinal column.
    X : array, DataFrame or sparse matrix, optional
        Rows to average over, in the columns that `model` takes. Without it, `feature` and `by` are
        columns of the final estimator, the others vary independently as they did in `fit`, and
        every group is the average one.
    scale : {"predictor", "outcome"}, default="predictor"
        The change in the linear predictor from an ordinal column's first level or from any other
        column's average; or the expected outcome, or the probability of a class.
    by : str or int, optional
        A second column. Each of its levels gets a curve. These are parallel on the predictor's
        scale unless the model has their interaction.
    by_levels : list, optional
        The levels of `by` to draw. For a numeric column the default is three quantiles.
    class_label : label, optional
        The class to draw, where classes have curves of their own. Without `by`, all are drawn.
    prob : float, default=0.94
        The mass of the band. A single curve also gets a darker 50% band.
    max_rows : int or None, default=300
        If X has more rows than this, average over a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    FRACTION.check("prob", prob)
    one_of("predictor", "outcome").check("scale", scale)
    unwrapped, has_rows, note = UnwrappedModel.from_model(model), X is not None, ""
    estimator = unwrapped.estimator
    keys = [_get_default_feature(unwrapped) if feature is None else feature]
    keys += [] if by is None else [by]
    if has_rows:
        X = read_rows(X)
        columns = [read_feature(unwrapped, X, key) for key in keys]
        indices, note = inputs.select_row_indices(X.shape[0], max_rows)
        X = take_rows(X, indices)
    else:
        names, unwrapped = unwrapped.get_input_names(), unwrapped._replace(preprocessors=())
        X = build_reference_rows(estimator._get_state().schema)
        columns = [
            replace(read_feature(unwrapped, X, X.columns[index]), name=names[index])
            for index in (find_column_index(names, key) for key in keys)
        ]
        columns = [_restore_indicator(column) for column in columns]
    column, is_outcome = columns[0], scale == "outcome"
    if by is not None and columns[1].index == column.index:
        raise ValueError("`by` must be another column than `feature`.")
    if is_outcome and is_classifier(estimator):
        classes = inputs.select_class_indexers(estimator, class_label)
    else:
        classes = inputs.select_predictor_classes(estimator, class_label)
    if by is not None and len(classes) > 1:
        raise ValueError(f"With `by`, choose a `class_label` from {list(classes)}.")

    if len(x := _get_coordinates(column, has_rows)) == 1 and not column.levels:
        raise ValueError(f"The column {column.name!r} is constant, so it has no effect to draw.")
    grids = {} if by is None else {columns[1].index: _choose_by_levels(columns[1], by_levels)}
    grids[column.index] = pd.Index(column.levels) if column.levels else column.from_numbers(x)
    draws = _evaluate_grids(unwrapped, X, grids, is_outcome, has_rows)
    draws = draws[None] if by is None else draws
    if not is_outcome:
        origin = np.tensordot(_get_origin_weights(column, x), draws[0], 1)
        draws = inputs.center_classes(estimator, draws - origin)
    if by is None:
        curves, title = {label: draws[0][index] for label, index in classes.items()}, "Class"
        is_ordered = len(curves) > len(draw.COLORS)
    else:
        labels = map(format_value, grids[columns[1].index])
        curves = dict(zip(labels, draws[next(iter(classes.values()))], strict=True))
        title = str(columns[1].name)
        is_ordered = columns[1].role == "ordinal" or len(curves) > len(draw.COLORS)

    ax = draw.create_level_axes(ax, column.levels)
    handles = _draw_curves(ax, column, x, list(curves.values()), prob, is_ordered)
    if not is_outcome:
        ax.axhline(0, **draw.REFERENCE_LINE)
    name = _describe_outcome(classes) if is_outcome else _describe_change(unwrapped, classes)
    _label_feature(ax, column, x, has_rows)
    masses = ("50% and " if len(curves) == 1 else "") + draw.format_percent(prob)
    x_name = f"{column.name}{' (days)' if column.time_kind == 'duration' else ''}"
    draw.label_axes(ax, x_name, name, f"{masses} intervals")
    if by is not None or len(curves) > 1:
        draw.add_legend(ax, handles, curves, title)
    draw.add_note(ax, note and f"Averaged over {note}")
    return ax


def _get_default_feature(model: UnwrappedModel) -> Any:
    names = model.get_input_names()
    ordinal = model.estimator._get_state().schema.get_columns("ordinal")
    if len(names) != 1 and len(ordinal) != 1:
        raise ValueError(f"Name the column to draw in `feature`: one of {format_values(names)}.")
    return names[ordinal[0].index if ordinal else 0]


def _restore_indicator(column: Feature) -> Feature:
    """The reference rows hold means of strata, so an indicator has a fraction among them."""
    if column.numbers is not None and not column.time_kind and is_indicator(column.numbers):
        return replace(column, levels=(0, 1))
    return column


def _get_coordinates(column: Feature, has_rows: bool) -> np.ndarray:
    if column.levels:
        return np.arange(len(column.levels))
    return column.space_numbers(GRID_POINT_COUNT, GRID_QUANTILES if has_rows else (0, 1))


def _choose_by_levels(column: Feature, by_levels: Sequence[Any] | None) -> pd.Index:
    if by_levels is not None:
        levels = column.read_values(by_levels, "by_levels").unique()
    elif column.levels:
        levels = pd.Index(column.levels)
    elif len(np.unique(observed := column.get_observed_numbers())) <= MAX_DISCRETE_VALUE_COUNT:
        levels = column.from_numbers(np.unique(observed))
    else:
        values = np.quantile(observed, DEFAULT_QUANTILES)
        values = values if np.ptp(values) else np.quantile(observed, [0, 1])
        decimals = -int(np.floor(np.log10(np.ptp(values) / 8)))
        rounded = values.round(decimals)
        is_inside = (observed.min() <= rounded) & (rounded <= observed.max())
        levels = column.from_numbers(np.unique(np.where(is_inside, rounded, values)))
    if len(levels) > MAX_CURVE_COUNT:
        raise ValueError(
            f"List 1 to {MAX_CURVE_COUNT} levels of `by` in `by_levels`. It has "
            f"{format_values(levels.tolist())}."
        )
    return levels


def _evaluate_grids(
    model: UnwrappedModel, X: Any, grids: dict[int, pd.Index], is_outcome: bool, has_rows: bool
) -> np.ndarray:
    draw_count = averaging.choose_draw_count(X.shape[0] * np.prod([*map(len, grids.values())]))
    if model.estimator._get_state().model.hyperparameters:  # a kernel matrix for each draw
        draw_count = inputs.DRAW_COUNT
    select = averaging.select_outcome if is_outcome else averaging.select_predictor
    response = select(model, int(draw_count))
    response = response if has_rows else averaging.omit_new_groups(model, response)
    return average_over_grid(model, response, X, grids)


def _get_origin_weights(column: Feature, x: np.ndarray) -> np.ndarray:
    """The average of the curve, over `x`, from which changes are measured."""
    if column.role == "ordinal" or len(column.levels) == 2:
        return 1.0 * (x == 0)
    if column.levels:
        return np.full(len(x), 1 / len(x))
    nearest = np.searchsorted((x[1:] + x[:-1]) / 2, column.get_observed_numbers())
    return np.bincount(nearest, minlength=len(x)) / len(nearest)


def _draw_curves(
    ax: Axes, column: Feature, x: np.ndarray, curves: list[Any], prob: float, is_ordered: bool
) -> list[Any]:
    """Lines with bands; for levels without an order, points with bars."""
    handles, alpha = [], min(0.18, 0.6 / len(curves))
    is_connected = column.role == "ordinal" or not column.levels
    for series, curve in enumerate(curves):
        style, positions = draw.get_series_style(series), x
        if is_ordered:
            style["color"] = colormaps["viridis"](0.85 * series / max(len(curves) - 1, 1))
        if not is_connected:
            positions = x + 0.6 * draw.compute_dodge_offset(series, len(curves))
            style |= {"linestyle": "", "mfc": "white"}
        elif not column.levels:
            style |= {"markevery": 12} if len(curves) > 1 else {"marker": ""}
        for mass, width in ((prob, 1.2), (0.5, 3.5))[: 2 if len(curves) == 1 else 1]:
            band = draw.compute_interval(curve, mass)
            if is_connected:
                ax.fill_between(x, *band, color=style["color"], alpha=alpha, linewidth=0)
            else:
                ax.vlines(positions, *band, color=style["color"], linewidth=width)
        handles += ax.plot(positions, curve.mean(axis=-1), markersize=5, **style)
    if not is_connected:
        ax.set_xlim(-0.5, len(x) - 0.5)
    return handles


def _label_feature(ax: Axes, column: Feature, x: np.ndarray, has_rows: bool) -> None:
    if column.levels:
        draw.label_levels(ax, column.levels)
        return
    if column.time_kind == "date":
        draw.format_date_axis(ax.xaxis)
    else:
        ax.locator_params(axis="x", nbins=6)
    if has_rows:  # a rug of the percentiles
        marks = np.quantile(column.get_observed_numbers(), np.arange(1, 100) / 100).clip(
            *x[[0, -1]]
        )
        ax.vlines(marks, 0, 0.025, "0.4", linewidth=0.6, transform=ax.get_xaxis_transform())


def _describe_outcome(classes: dict[Any, Any]) -> str:
    if None in classes:
        return "Expected outcome"
    return f"Probability of {next(iter(classes)) if len(classes) == 1 else 'the class'}"


def _describe_change(model: UnwrappedModel, classes: dict[Any, Any]) -> str:
    suffix = f": {next(iter(classes))}" if len(classes) == 1 and None not in classes else ""
    return f"Change in {inputs.describe_predictor(model)}{suffix}"
