"""Plots of predictions against observed outcomes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from skbayes._estimators.parameters import FRACTION
from skbayes._estimators.thresholds import find_decision_threshold
from skbayes._estimators.unwrap import transform_input
from skbayes.inspection._editing import take_rows
from skbayes.plots import _drawing as draw
from skbayes.plots._inputs import (
    DRAW_COUNT,
    encode_classes,
    get_fitted_estimator,
    require_classifier,
    sample_rows,
    select_classes,
)

MAX_STRIPE_COUNT = 200
MAX_LABELED_ROW_COUNT = 40


def plot_separation(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    class_label: Any = None,
    prob: float = 0.94,
    max_rows: int | None = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw rows as stripes in order of predicted probability, shaded where the class occurred.

    A good classifier has the shaded stripes on the right. Beyond 200 rows, adjacent rows
    share a stripe whose shade is the frequency of the class among them.

    Parameters
    ----------
    model : fitted classifier, or a meta-estimator that wraps one
    X, y : rows and their classes
    class_label : label, optional
        The class to draw; by default the second of two, or a strip for each of more.
    prob : float, default=0.94
        The mass of the band around the probability.
    max_rows : int or None, default=10_000
        If X has more rows than this, use a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    FRACTION.check("prob", prob)
    rows = sample_rows(X, y, max_rows)
    estimator, X = get_fitted_estimator(model), transform_input(model, rows.X)
    require_classifier(estimator, "plot_separation")
    predicted, codes = estimator.predict_proba(X), encode_classes(estimator, rows.y)
    selected, row_count = select_classes(estimator, class_label), len(codes)
    edges = np.linspace(0, row_count, min(row_count, MAX_STRIPE_COUNT) + 1).astype(int)
    # Ties left in their given order would show how the data were sorted.
    tie_breaker = np.random.default_rng(0).permutation(row_count)
    colormap = LinearSegmentedColormap.from_list("", ["white", "#F3C266"])
    band_style: dict[str, Any] = {"color": draw.COLORS[0], "alpha": 0.35, "linewidth": 0}

    ax, baselines = (
        draw.get_axes(ax, height=1.5 + len(selected)),
        1.1 * np.arange(len(selected))[::-1],
    )
    for code, baseline in zip(selected, baselines, strict=True):
        order = np.lexsort((tie_breaker, predicted[:, code]))
        frequency = np.add.reduceat(1.0 * (codes[order] == code), edges[:-1]) / np.diff(edges)
        ax.pcolormesh(
            edges, [baseline, baseline + 1], frequency[None], cmap=colormap, vmin=0, vmax=1
        )
        center_indices = order[(edges[:-1] + edges[1:]) // 2]
        draws = estimator.predict_draws(take_rows(X, center_indices), DRAW_COUNT)[..., code]
        low, high = baseline + draw.compute_interval(draws.T, prob)
        ax.stairs(high, edges, baseline=low, fill=True, **band_style)
        ax.stairs(
            baseline + predicted[center_indices, code], edges, baseline=None, color="black", lw=1.3
        )
    ax.set(xlim=(0, row_count), ylim=(-0.02, baselines[0] + 1.02))
    ax.locator_params(axis="x", integer=True)

    labels = estimator.classes_[selected]
    event = f"Observed: {labels[0]}" if len(selected) == 1 else "Observed"
    draw.label_axes(ax, "Rows, in order of probability", "Probability")
    if len(selected) > 1:
        ax.set_yticks(
            baselines + 0.5, [draw.wrap_label(label, 20) for label in labels], **draw.LITERAL_TEXT
        )
        ax.hlines([*baselines, *baselines + 1], 0, row_count, "0.5", linewidth=0.6)
        ax.set_ylabel("Probability, 0 to 1 in each strip")
    handles = [Patch(color=colormap(1.0)), Line2D([], [], color="black"), Patch(**band_style)]
    entries = [event, "Predicted", f"{draw.format_percent(prob)} interval"]
    draw.add_legend(ax, handles, entries, below=True)
    draw.add_note(ax, rows.note)
    return ax


def plot_errors(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    prob: float = 0.94,
    max_rows: int | None = 150,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row's prediction error with its interval, smallest first.

    For the regressor the error is predicted minus observed, with the interval of a new outcome.
    For a classifier it is the probability given to the wrong classes.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X, y : rows and their outcomes
        Up to 40 rows are named on the axis, by X's index if it has one.
    prob : float, default=0.94
    max_rows : int or None, default=150
        If X has more rows than this, draw a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    rows = sample_rows(X, y, max_rows)
    estimator, X = get_fitted_estimator(model), transform_input(model, rows.X)
    if is_classifier(estimator):
        predicted, codes = estimator.predict_proba(X), encode_classes(estimator, rows.y)
        observed = np.arange(len(codes)), codes
        threshold = find_decision_threshold(model)
        decisions = threshold.classify(predicted) if threshold else predicted.argmax(axis=1)
        error, is_miss = 1 - predicted[observed], decisions != codes
        bounds = 1 - estimator.predict_proba_interval(X, prob)[observed]
        name, outcome_labels = (
            "Probability of a wrong class",
            ("Classified correctly", "Misclassified"),
        )
    else:
        y = rows.y.astype(float)
        error, bounds = estimator.predict(X) - y, estimator.predict_interval(X, prob) - y[:, None]
        is_miss = bounds.prod(axis=1) > 0
        name = f"Predicted minus observed {rows.target_name}".strip()
        outcome_labels = "Inside the interval", "Outside the interval"

    ax, handles, order = draw.get_axes(ax, 7.6), [], np.argsort(error, kind="stable")
    for series in (0, 1):
        style, positions = draw.get_series_style(series), np.flatnonzero(is_miss[order] == series)
        ax.vlines(
            positions, *bounds[order[positions]].T, color=style["color"], linewidth=1, alpha=0.6
        )
        marker_size = 4 if len(order) <= MAX_LABELED_ROW_COUNT else 2.5
        handles += ax.plot(
            positions, error[order[positions]], linestyle="", markersize=marker_size, **style
        )
    ax.axhline(0, **draw.REFERENCE_LINE)
    if len(order) <= MAX_LABELED_ROW_COUNT:
        draw.label_levels(ax, rows.row_labels[order].tolist(), width_fraction=1.0)
    draw.label_axes(ax, "Rows, in order of error", name, f"{draw.format_percent(prob)} intervals")
    counts = (~is_miss).sum(), is_miss.sum()
    entries = [f"{kind}: {count:,}" for kind, count in zip(outcome_labels, counts, strict=True)]
    draw.add_legend(ax, handles, entries, below=True)
    draw.add_note(ax, rows.note)
    return ax
