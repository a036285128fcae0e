"""Observed frequencies against predicted probabilities."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import is_classifier

from skbayes._estimators.parameters import get_interval_levels, integer_from
from skbayes._estimators.unwrap import transform_input
from skbayes.plots import _drawing as draw
from skbayes.plots._inputs import (
    DRAW_COUNT,
    encode_classes,
    get_fitted_estimator,
    sample_rows,
    select_classes,
)

TICKS = (0, 0.5, 1)


def plot_calibration(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    n_bins: int = 8,
    class_label: Any = None,
    prob: float = 0.94,
    max_rows: int | None = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the observed frequency of events against their predicted probability.

    For a classifier the event is a class. For the regressor it is that y lies in a central
    predictive interval.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X, y : rows and their outcomes, best held out from the fit
    n_bins : int, default=8
        The number of quantile bins, or of interval widths.
    class_label : label, optional
        The class to draw; by default the second of two, or a panel for each of more, with bins of
        equal width.
    prob : float, default=0.94
        The mass of the Jeffreys interval around each observed frequency.
    max_rows : int or None, default=10_000
        If X has more rows than this, use a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
        Any panels are its `child_axes`.
    """
    integer_from(1).check("n_bins", n_bins)
    rows, levels = sample_rows(X, y, max_rows), get_interval_levels(prob)
    estimator, X = get_fitted_estimator(model), transform_input(model, rows.X)
    if is_classifier(estimator):
        predicted, codes = estimator.predict_proba(X), encode_classes(estimator, rows.y)
        selected = select_classes(estimator, class_label)
        curves = {
            estimator.classes_[code]: _bin_probabilities(
                predicted[:, code], codes == code, n_bins, has_equal_widths=len(selected) > 1
            )
            for code in selected
        }
        event = f"of {next(iter(curves))}" if len(curves) == 1 else "of the class"
        names = f"Predicted probability {event}", "Observed frequency"
    else:
        curves = {
            None: _compute_coverage(estimator.sample_y(X, DRAW_COUNT), rows.y.astype(float), n_bins)
        }
        names = "Mass of the predictive interval", "Fraction of rows inside"

    if len(curves) == 1:
        ax = draw.get_axes(ax, 4.8)
        panels = [ax]
    else:
        ax, panels = draw.create_panels(ax, list(curves))
        for panel in panels:
            panel.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xticks=TICKS, yticks=TICKS)
    for panel, (expected, events, counts) in zip(panels, curves.values(), strict=True):
        style, frequency = draw.get_series_style(0), events / counts
        low, high = stats.beta.ppf(levels[:, None], events + 0.5, counts - events + 0.5)
        panel.vlines(
            expected, np.minimum(low, frequency), np.maximum(high, frequency), style["color"], lw=1
        )
        panel.plot(expected, frequency, markersize=5 if panel is ax else 3.5, **style)
        panel.plot([0, 1], [0, 1], **draw.REFERENCE_LINE)
    draw.label_axes(ax, *names, f"{draw.format_percent(prob)} intervals")
    draw.add_note(ax, rows.note)
    return ax


def _bin_probabilities(
    predicted: np.ndarray, is_event: np.ndarray, n_bins: int, has_equal_widths: bool
) -> tuple[np.ndarray, ...]:
    """Mean probability, events and rows in each bin. Equal probabilities share a bin."""
    fractions = np.arange(1, n_bins) / n_bins
    # With many classes, nearly all the quantiles are close to 0.
    edges = fractions * predicted.max() if has_equal_widths else np.quantile(predicted, fractions)
    bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    counts = np.bincount(bins)
    return np.bincount(bins, predicted) / counts, np.bincount(bins, is_event), counts


def _compute_coverage(outcomes: np.ndarray, y: np.ndarray, n_bins: int) -> tuple[np.ndarray, ...]:
    """Masses of central intervals, the rows inside each, and all rows."""
    # Breaking ties at random keeps the ranks of counts uniform.
    ties = np.random.default_rng(0).random(len(y)) * ((outcomes == y).sum(axis=0) + 1)
    rank = ((outcomes < y).sum(axis=0) + ties) / (len(outcomes) + 1)
    masses = np.arange(1, n_bins + 1) / (n_bins + 1)
    return masses, (np.abs(2 * rank - 1) <= masses[:, None]).sum(axis=1), np.array(len(y))
