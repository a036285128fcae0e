"""Checks of a model's fit: simulated against observed outcomes, and residuals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import is_classifier

from skbayes._data.targets import read_censoring, read_weights
from skbayes._estimators.parameters import FLAG, get_interval_levels, integer_from
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes.plots import _drawing as draw
from skbayes.plots import _inputs as inputs

MAX_BIN_COUNT = 30
MIN_ROWS_PER_BIN = 15


def plot_predictive_check(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    prior: bool = False,
    sample_weight: Any = None,
    censored: ArrayLike | None = None,
    prob: float = 0.94,
    max_rows: int | None = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the histogram of y against those of outcomes that the model simulates for X.

    If the model fits, about `prob` of the observed frequencies are inside their intervals.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X, y : rows and their outcomes
    prior : bool, default=False
        Simulate from the priors instead of the posterior.
    sample_weight : float or array-like of shape (n_samples,), optional
        The rows' trials or exposures, if y is a proportion or a rate.
    censored : array-like of shape (n_samples,), optional
        As in `fit`. The y of a censored row is replaced by a simulated outcome beyond it.
    prob : float, default=0.94
    max_rows : int or None, default=10_000
        If X has more rows than this, use a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    FLAG.check("prior", prior)
    levels, unwrapped = get_interval_levels(prob), UnwrappedModel.from_model(model)
    rows, estimator = inputs.sample_rows(X, y, max_rows), unwrapped.estimator
    options = _read_denominators(estimator, rows, sample_weight, prior)
    directions = _read_directions(estimator, rows, censored)
    X = unwrapped.transform_input(rows.X)
    if has_classes := is_classifier(estimator):
        order = inputs.get_ordered_codes(estimator)
        codes = np.argsort(order)[inputs.encode_classes(estimator, rows.y)]
        encoded = estimator._encode_rows(X)
        simulated = estimator._sample_codes(encoded, inputs.DRAW_COUNT, from_prior=prior)
        outcomes, edges = np.vstack([codes, simulated]), np.arange(len(order) + 1) - 0.5
    else:
        simulated = estimator.sample_y(X, inputs.DRAW_COUNT, **options)
        simulated = unwrapped.restore_target(simulated)
        completed = _impute_censored(rows.y, directions, simulated)
        if prior:
            with np.errstate(over="ignore"):  # the last bin holds infinite outcomes
                simulated = estimator.sample_prior_predictive(X, inputs.DRAW_COUNT)
                simulated = unwrapped.restore_target(simulated)
        outcomes = np.vstack([completed, simulated])
        edges = _choose_edges(outcomes, prior)
    bins = np.searchsorted(edges[1:-1], outcomes)
    counts = np.array([np.bincount(row, minlength=len(edges) - 1) for row in bins])
    observed, (low, high) = counts[0], np.quantile(counts[1:], levels, axis=0, method="nearest")

    ax = draw.create_level_axes(ax, getattr(estimator, "classes_", ()))
    centers = (edges[1:] + edges[:-1]) / 2
    width, color = np.diff(edges) * (0.5 if has_classes else 0.85), draw.COLORS[0]
    handles: list[Any] = [ax.bar(centers, high - low, width, low, color=color, alpha=0.3)]
    ax.hlines(np.median(counts[1:], axis=0), centers - width / 2, centers + width / 2, color, lw=1)
    is_outside = (observed < low) | (observed > high)
    for mask, style in (
        (~is_outside, {"color": "black", "marker": "o"}),
        (
            is_outside,
            draw.get_series_style(1),
        ),
    ):
        handles += ax.plot(centers[mask], observed[mask], ls="", ms=5, clip_on=False, **style)
    name = rows.target_name or "Outcome"
    if has_classes:
        draw.label_levels(ax, estimator.classes_[order].tolist(), width_fraction=1.0)
    else:
        # On this scale every frequency has about the same error, so the tails are visible.
        ax.set_yscale("function", functions=(lambda v: np.sqrt(np.maximum(v, 0)), np.square))
        ticks = np.outer(10 ** np.arange(7), [1, 2, 5]).ravel()
        ax.set_yticks([0, *ticks[ticks > counts[0].max() / 60]])
        ax.locator_params(axis="x", integer=edges[0] % 1 == 0.5)
        name += " (the outer bins hold the tails)"
    ax.set_ylim(0, 1.08 * max(high.max(), observed.max()))
    draw.label_axes(ax, name, "Rows", "" if has_classes else "square-root scale")
    source = f"{'Prior' if prior else 'Simulated'}, {draw.format_percent(prob)}"
    entries = [source, f"Observed inside: {(~is_outside).sum()}", f"Outside: {is_outside.sum()}"]
    draw.add_legend(ax, handles, entries, below=True)
    draw.add_note(ax, rows.note)
    return ax


def _read_denominators(
    estimator: Any, rows: inputs.RowSample, sample_weight: Any, is_prior: bool = False
) -> dict[str, np.ndarray]:
    """The arguments that give `sample_y` the trials or exposures of the sampled rows."""
    if sample_weight is None:
        return {}
    if is_prior or is_classifier(estimator):
        raise ValueError(
            "`sample_weight` gives a regressor's trials or exposures. It cannot be combined with a "
            "classifier or with prior=True."
        )
    return {"sample_weight": read_weights(sample_weight, rows.total_count)[rows.indices]}


def _read_directions(estimator: Any, rows: inputs.RowSample, censored: Any) -> np.ndarray:
    """For each sampled row: 0 if observed, 1 if right-censored, -1 if left-censored."""
    if censored is not None and is_classifier(estimator):
        raise ValueError("`censored` is only for a regressor.")
    return read_censoring(censored, rows.total_count)[rows.indices]


def _impute_censored(y: np.ndarray, directions: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """y, with a random one of the `simulated` outcomes beyond each censored value, if any is."""
    try:
        y = y.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor's y must hold numbers: {error}.") from error
    rows = np.flatnonzero(directions)
    is_beyond = directions[rows] * (simulated[:, rows] - y[rows]) >= 0
    draws = (is_beyond * np.random.default_rng(0).random(is_beyond.shape)).argmax(axis=0)
    y[rows] = np.where(is_beyond.any(axis=0), simulated[draws, rows], y[rows])
    return y


def _choose_edges(outcomes: np.ndarray, is_prior: bool) -> np.ndarray:
    """Equal bins over the observed first row and most of the simulated ones."""
    tail = 0.1 if is_prior else 0.005
    ends = [
        np.quantile(outcomes[0], [0.005, 0.995], method="nearest"),
        np.quantile(outcomes[1:][np.isfinite(outcomes[1:])], [tail, 1 - tail], method="nearest"),
    ]
    lower, upper = np.min(ends), np.max(ends)
    if (outcomes == np.floor(outcomes)).all():
        width = np.ceil((upper - lower + 1) / MAX_BIN_COUNT)
        return lower - 0.5 + width * np.arange(np.ceil((upper - lower + 1) / width) + 1)
    bin_count = int(np.clip(np.sqrt(outcomes.shape[1]), 5, MAX_BIN_COUNT))
    return np.linspace(lower, upper, bin_count + 1)


def plot_residuals(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    n_bins: int = 12,
    class_label: Any = None,
    sample_weight: Any = None,
    censored: ArrayLike | None = None,
    prob: float = 0.94,
    max_rows: int | None = 3000,
    ax: Axes | None = None,
) -> Axes:
    """Draw observed minus fitted values against the fitted values, and their means in bins.

    A curve in the means shows a missing term. For a regressor, a band shows where the model expects
    `prob` of the residuals. For a classifier, the observed value is 1 for the class, else 0.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X, y : rows and their outcomes
    n_bins : int, default=12
        The number of quantile bins; fewer if they would hold under 15 rows each.
    class_label : label, optional
        The class to draw; by default the second of two, or a panel for each of more.
    sample_weight : float or array-like of shape (n_samples,), optional
        The rows' trials or exposures, if y is a proportion or a rate.
    censored : array-like of shape (n_samples,), optional
        As in `fit`. The y of a censored row is replaced by a simulated outcome beyond it.
    prob : float, default=0.94
    max_rows : int or None, default=3000
        If X has more rows than this, use a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    integer_from(1).check("n_bins", n_bins)
    levels, unwrapped = get_interval_levels(prob), UnwrappedModel.from_model(model)
    rows, estimator = inputs.sample_rows(X, y, max_rows), unwrapped.estimator
    X, percent = unwrapped.transform_input(rows.X), draw.format_percent(prob)
    options = _read_denominators(estimator, rows, sample_weight)
    directions = _read_directions(estimator, rows, censored)
    n_bins, score = (
        int(np.clip(len(rows.y) // MIN_ROWS_PER_BIN, 1, n_bins)),
        special.ndtri(levels[1]),
    )
    if is_classifier(estimator):
        predicted, codes = estimator.predict_proba(X), inputs.encode_classes(estimator, rows.y)
        selected = inputs.select_classes(estimator, class_label)
        if len(selected) == 1:
            panels, event = [ax := draw.get_axes(ax)], estimator.classes_[selected[0]]
        else:
            (ax, panels), event = draw.create_panels(ax, estimator.classes_[selected]), "the class"
        for panel, fitted, code in zip(panels, predicted.T[selected], selected, strict=True):
            if panel is not panels[0]:
                panel.sharex(panels[0])
                panel.sharey(panels[0])
            # A bin without events has no spread, so the variance is the model's.
            residuals, variances = (codes == code) - fitted, fitted * (1 - fitted)
            _draw_bin_means(panel, fitted, residuals, variances, n_bins, score, series=0)
        detail = f"bin means, {percent} intervals"
        draw.label_axes(ax, f"Fitted probability of {event}", "Observed minus fitted", detail)
    else:
        inputs.select_predictor_classes(estimator, class_label)
        fitted = unwrapped.restore_target(estimator.predict(X))
        simulated = unwrapped.restore_target(estimator.sample_y(X, inputs.DRAW_COUNT, **options))
        residuals = _impute_censored(rows.y, directions, simulated) - fitted
        ax, size = draw.get_axes(ax), float(np.clip(80 / np.sqrt(len(fitted)), 2, 4.5))
        handles = [
            *ax.plot(fitted, residuals, "o", markersize=size, mew=0, color="0.3", alpha=0.5),
            _draw_band(ax, fitted, simulated - fitted, n_bins, levels),
            _draw_bin_means(ax, fitted, residuals, None, n_bins, score, series=1),
        ]
        draw.label_axes(ax, f"Fitted {rows.target_name or 'value'}", "Observed minus fitted")
        entries = ["Rows", f"Expected, {percent}", f"Bin mean, {percent} interval"]
        draw.add_legend(ax, handles, entries, below=True)
    draw.add_note(ax, rows.note)
    return ax


def _draw_bin_means(
    ax: Axes,
    fitted: np.ndarray,
    residuals: np.ndarray,
    variances: np.ndarray | None,
    bin_count: int,
    score: float,
    series: int,
) -> Any:
    """With bars of `score` standard errors, from `variances` or else from the residuals."""
    bins = _split_bins(fitted, bin_count)
    x, means = ([values[b].mean() for b in bins] for values in (fitted, residuals))
    spreads = [residuals[b].var() if variances is None else variances[b].mean() for b in bins]
    errors = score * np.sqrt(np.divide(spreads, list(map(len, bins))))
    ax.axhline(0, **draw.REFERENCE_LINE)
    return ax.errorbar(x, means, errors, markersize=4, linewidth=1, **draw.get_series_style(series))


def _split_bins(values: np.ndarray, bin_count: int) -> list[np.ndarray]:
    """The indices in each quantile bin. Equal values share a bin."""
    bins = np.searchsorted(np.quantile(values, np.arange(1, bin_count) / bin_count), values)
    return [np.flatnonzero(bins == index) for index in np.unique(bins)]


def _draw_band(
    ax: Axes, fitted: np.ndarray, simulated: np.ndarray, bin_count: int, levels: np.ndarray
) -> Any:
    """The interval of the `simulated` residuals, by bin and at the extreme rows."""
    bins: list[Any] = [[fitted.argmin()], *_split_bins(fitted, bin_count), [fitted.argmax()]]
    x = [fitted[b].mean() for b in bins]
    band = np.transpose([np.quantile(simulated[:, b], levels) for b in bins])
    return ax.fill_between(x, *band, color=draw.COLORS[0], alpha=0.18, linewidth=0, zorder=0)
