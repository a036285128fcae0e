"""Plots that compare several models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from skbayes._comparison import compare
from skbayes._estimators.parameters import FRACTION
from skbayes._estimators.thresholds import create_threshold_scorer, find_decision_threshold
from skbayes._estimators.unwrap import transform_input
from skbayes.plots import _drawing as draw
from skbayes.plots._inputs import DRAW_COUNT, RowSample, get_fitted_estimator, sample_rows


def plot_metric(
    models: Any,
    data: Mapping[Any, tuple[Any, Any]],
    metric: Any = None,
    *,
    prob: float = 0.94,
    n_draws: int | str | None = "auto",
    max_rows: int | None = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the posterior of a metric for each model and data set: mean, 50% and `prob` intervals.

    Parameters
    ----------
    models : dict, or one model
        Name -> fitted estimator, or a meta-estimator that wraps one.
    data : dict
        Name -> (X, y), such as `{"train": (X_train, y_train), "test": (X_test, y_test)}`.
    metric : str, scorer or function, optional
        As in `score_draws`. The default is accuracy, or R^2.
    prob : float, default=0.94
    n_draws : int, "auto" or None, default="auto"
        The number of draws to score; None for all. "auto" is 400 for the default metric, and 100
        for others, which cost a call for each draw.
    max_rows : int or None, default=10_000
        If X has more rows than this, score a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    FRACTION.check("prob", prob)
    if not isinstance(models, Mapping):
        models = {type(get_fitted_estimator(models)).__name__: models}
    pairs = data.values() if isinstance(data, Mapping) else ()
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError('`data` must be a dict such as {"train": (X, y), "test": (X_new, y_new)}.')
    are_classifiers = {is_classifier(get_fitted_estimator(model)) for model in models.values()}
    if not are_classifiers or (len(are_classifiers) > 1 and metric is None):
        raise ValueError("Pass one or more models of one kind, or a `metric` that suits them all.")
    if n_draws == "auto":
        n_draws = DRAW_COUNT if metric is None else DRAW_COUNT // 4
    samples = {name: sample_rows(*pair, max_rows) for name, pair in data.items()}
    scores = [
        [_score_draws(model, rows, metric, n_draws) for model in models.values()]
        for rows in samples.values()
    ]

    ax, handles = draw.create_row_axes(ax, models, 2 * len(samples)), []
    for series, draws in enumerate(scores):
        positions = np.arange(len(models)) + draw.compute_dodge_offset(series, len(samples))
        handles.append(draw.draw_intervals(ax, positions, draws, prob, series))
    default = "Accuracy" if True in are_classifiers else "R²"
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", "Score")
    name = default if metric is None else name
    draw.label_axes(ax, f"{name} (50% and {draw.format_percent(prob)} intervals)")
    entries = [f"{name} ({rows.note})" if rows.note else name for name, rows in samples.items()]
    draw.add_legend(ax, handles, entries, below=True)
    return ax


def _score_draws(model: Any, rows: RowSample, metric: Any, n_draws: Any) -> np.ndarray:
    estimator = get_fitted_estimator(model)
    if threshold := find_decision_threshold(model):
        metric = create_threshold_scorer(metric, estimator.classes_, threshold)
    return estimator.score_draws(transform_input(model, rows.X), rows.y, metric, n_draws=n_draws)


def plot_comparison(comparison: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each model's leave-one-out score, its difference from the best, and its stacking weight.

    Parameters
    ----------
    comparison : DataFrame or dict
        The result of `skbayes.compare`, or the models to pass to it.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    table = comparison if isinstance(comparison, pd.DataFrame) else compare(comparison)
    if missing := {"elpd", "se", "elpd_diff", "dse", "weight", "unreliable"} - set(table.columns):
        raise ValueError(f"Pass the table from `skbayes.compare`. This lacks {sorted(missing)}.")
    ax, rows = draw.create_row_axes(ax, table.index, 4), np.arange(len(table))
    elpd, is_worse = table["elpd"].to_numpy(), table["elpd_diff"].to_numpy() != 0
    ax.axvline(elpd.max(), **draw.REFERENCE_LINE)
    elpd_bars = ax.errorbar(
        elpd, rows - 0.15 * is_worse, xerr=table["se"], ls="", **draw.get_series_style(0)
    )
    difference_bars = ax.errorbar(
        elpd[is_worse],
        rows[is_worse] + 0.15,
        xerr=table["dse"][is_worse],
        ls="",
        **draw.get_series_style(1),
    )
    weights = [
        f"{weight:.2f}" + (f"\nunreliable rows: {count}" if count else "")
        for weight, count in zip(table["weight"], table["unreliable"], strict=True)
    ]
    weight_axis = ax.secondary_yaxis("right")
    weight_axis.set_ticks(rows, weights, fontsize=9)
    weight_axis.set_ylabel("Stacking weight")
    draw.label_axes(ax, "Leave-one-out elpd (higher is better)")
    draw.add_legend(
        ax, [elpd_bars, difference_bars], ["± standard error", "± se of the difference"], below=True
    )
    return ax
