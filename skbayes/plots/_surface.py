"""A classifier's probabilities over two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgb
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy import interpolate, ndimage

from skbayes._data.containers import is_dataframe, to_dataframe
from skbayes._data.moments import to_dense
from skbayes._data.table import read_table
from skbayes._estimators.parameters import get_interval_levels, integer_from, one_of
from skbayes._estimators.thresholds import DecisionThreshold, find_decision_threshold
from skbayes._estimators.unwrap import transform_input
from skbayes.inspection._editing import find_column_index, from_days
from skbayes.plots import _drawing as draw
from skbayes.plots._inputs import (
    DRAW_COUNT,
    encode_classes,
    get_fitted_estimator,
    get_ordered_codes,
    require_classifier,
    sample_rows,
)

MAX_TINT = 0.55  # the strongest background, light enough for points to stand out
PIXEL_COUNT = 300
BLUR_SD = 0.6  # in grid cells; it smooths the Monte Carlo error in summaries of draws
BOUNDARY_STYLE: dict[str, Any] = {"color": "black", "linewidth": 1.2}
BAND_STYLE: dict[str, Any] = {"color": "0.2", "linewidth": 0.8, "linestyle": "--"}


def plot_decision_surface(
    model: Any,
    X: Any,
    y: ArrayLike,
    features: Sequence[Any] | None = None,
    *,
    show: str = "probability",
    prob: float = 0.94,
    resolution: int = 32,
    max_rows: int | None = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier's probabilities, their uncertainty and the rows over two columns.

    A solid line is the decision boundary. Between the dashed lines the class is uncertain: with
    two classes, the `prob` interval of the probability includes the decision threshold.

    Parameters
    ----------
    model : fitted classifier, or a meta-estimator that wraps one
    X, y : the rows to draw and their classes
        A row with a missing value in either of `features` is not drawn.
    features : two names or indices, optional
        The numeric, date or duration columns on the axes. The rest are at their median or mode.
    show : {"probability", "uncertainty"}, default="probability"
        What the shading is: the probability, or its posterior sd (the largest over the classes).
    prob : float, default=0.94
    resolution : int, default=32
        Predictions are made on a grid of this many points a side, and interpolated.
    max_rows : int or None, default=1000
        If X has more rows than this, draw a random sample.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    one_of("probability", "uncertainty").check("show", show)
    integer_from(4).check("resolution", resolution)
    estimator, rows = get_fitted_estimator(model), sample_rows(X, y, max_rows)
    require_classifier(estimator, "plot_decision_surface")
    band_level, threshold = get_interval_levels(prob)[1], find_decision_threshold(model)
    codes, frame = encode_classes(estimator, rows.y), to_dataframe(rows.X)
    pair = _select_pair(frame, features)
    points, time_kinds = _read_points(frame[pair])
    lower, upper = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    padding = 0.12 * np.where(upper > lower, upper - lower, 1)
    corners = lower - padding, upper + padding
    grid = _build_grid(frame, pair, np.linspace(*corners, resolution), time_kinds)
    grid = transform_input(model, grid if is_dataframe(rows.X) else grid.to_numpy())
    mean, sd, agreement = _compute_surfaces(estimator, grid, resolution, threshold)
    x, y = np.linspace(*corners, PIXEL_COUNT).T

    order = get_ordered_codes(estimator)
    colors = np.array([to_rgb(draw.get_series_style(rank)["color"]) for rank in np.argsort(order)])
    if show == "uncertainty":
        colormap = LinearSegmentedColormap.from_list("", ["white", "#6f6f7f"])
        mappable, name = ScalarMappable(Normalize(0, sd.max()), colormap), "Sd of the probability"
        image = mappable.to_rgba(sd)
    else:
        image, mappable, name = _render_probabilities(mean, colors, estimator.classes_)
    ax = draw.get_axes(ax, 6.4, 5.2)
    ax.imshow(image, extent=(x[0], x[-1], y[0], y[-1]), origin="lower", aspect="auto")
    colorbar = ax.figure.colorbar(mappable, ax=ax, pad=0.02, aspect=30)
    colorbar.set_label(draw.wrap_label(name, 40), **draw.LITERAL_TEXT)
    for code in range(len(mean)) if len(mean) > 2 else [1]:
        margin = mean[code] - np.delete(mean, code, axis=0).max(axis=0)
        if threshold:
            margin = mean[threshold.class_index] - threshold.probability
        ax.contour(x, y, margin, [0], **_to_contour_style(BOUNDARY_STYLE))
    ax.contour(x, y, agreement, [band_level], **_to_contour_style(BAND_STYLE))

    handles: list[Any] = []
    for rank, code in enumerate(order):
        style = draw.get_series_style(rank)
        style.update(ms=5.5 if len(codes) <= 300 else 3.5, mec="white", mew=0.5)
        handles += ax.plot(*points[codes == code].T, linestyle="", **style)
    handles += [Line2D([], [], **BOUNDARY_STYLE), Line2D([], [], **BAND_STYLE)]
    _label_axes(ax, pair, time_kinds)
    entries = [*estimator.classes_[order], "Boundary", f"Its {draw.format_percent(prob)} band"]
    draw.add_legend(ax, handles, entries, below=True)
    omitted_count = np.isnan(points).any(axis=1).sum()
    missing_note = f"{omitted_count:,} with missing values not drawn" if omitted_count else ""
    draw.add_note(ax, "; ".join(filter(None, [rows.note, missing_note])))
    return ax


def _to_contour_style(style: dict[str, Any]) -> dict[str, Any]:
    """A line's properties as `contour` names them."""
    return {f"{name}s": value for name, value in style.items()}


def _label_axes(ax: Axes, pair: list[Any], time_kinds: dict[int, str]) -> None:
    labels = list(map(str, pair))
    for index, kind in time_kinds.items():
        if kind == "duration":
            labels[index] += " (days)"
        else:
            draw.format_date_axis((ax.xaxis, ax.yaxis)[index])
    draw.label_axes(ax, *labels)


def _select_pair(frame: pd.DataFrame, features: Sequence[Any] | None) -> list[Any]:
    names = list(frame.columns)
    pair = names if features is None else [names[find_column_index(names, key)] for key in features]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"Name two different columns in `features`. X has {len(names)}.")
    return pair


def _read_points(frame: pd.DataFrame) -> tuple[np.ndarray, dict[int, str]]:
    """The coordinates (rows, 2) and the time kinds. Like matplotlib's, dates are in Unix days."""
    table = read_table(frame)
    points = to_dense(table.numbers)
    for index, name in enumerate(frame.columns):
        if np.isnan(points[:, index]).all():
            raise ValueError(f"Every value of {name!r} is missing. Choose other `features`.")
        if index in table.labels:
            raise ValueError(f"A surface needs numeric columns, but {name!r} holds labels.")
    return points, table.time_kinds


def _build_grid(
    frame: pd.DataFrame, pair: list[Any], ticks: np.ndarray, time_kinds: dict[int, str]
) -> pd.DataFrame:
    """A typical row, with every combination of `ticks` (points, 2) in the two columns."""
    columns = {
        name: _repeat_typical_value(column, len(ticks) ** 2) for name, column in frame.items()
    }
    for index, (name, mesh) in enumerate(zip(pair, np.meshgrid(*ticks.T), strict=True)):
        columns[name] = mesh.ravel()
        if index in time_kinds:
            columns[name] = from_days(mesh.ravel(), time_kinds[index])
        if isinstance(dtype := frame[name].dtype, pd.DatetimeTZDtype):
            columns[name] = columns[name].tz_localize("UTC").tz_convert(dtype.tz)
    return pd.DataFrame(columns)


def _repeat_typical_value(column: pd.Series, count: int) -> Any:
    """The median or the mode, in the dtype of `column`."""
    is_continuous = pd.api.types.is_numeric_dtype(column) or column.dtype.kind in "Mm"
    candidates = column.dropna().sort_values() if is_continuous else column.mode()
    if candidates.empty:  # every value is missing
        candidates = column
    return candidates.array.take(np.full(count, len(candidates) // 2))


def _compute_surfaces(
    estimator: Any, grid: Any, resolution: int, threshold: DecisionThreshold | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's probability; the largest sd; the largest fraction of draws that agree."""
    pixels = np.linspace(0, resolution - 1, PIXEL_COUNT)
    spline = interpolate.CubicSpline(range(resolution), np.eye(resolution))(pixels)

    def upsample(values: np.ndarray, blur: float) -> np.ndarray:
        images = values.T.reshape(-1, resolution, resolution)
        return (spline @ ndimage.gaussian_filter(images, (0, blur, blur)) @ spline.T).clip(0, 1)

    draws = estimator.predict_draws(grid, DRAW_COUNT)
    decisions = threshold.classify(draws) if threshold else draws.argmax(axis=2)
    agreement = (decisions[..., None] == np.arange(draws.shape[2])).mean(axis=0)
    mean, sd = upsample(estimator.predict_proba(grid), 0), upsample(draws.std(axis=0), BLUR_SD)
    return mean, sd.max(axis=0), upsample(agreement, BLUR_SD).max(axis=0)


def _render_probabilities(
    mean: np.ndarray, colors: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, ScalarMappable, str]:
    """The most probable class's color, fading to white where all are equal; and its colorbar."""
    tints, uniform = 1 - MAX_TINT * (1 - colors), 1 / len(classes)
    strength = (mean.max(axis=0) - uniform).clip(0) / (1 - uniform)
    image = 1 - strength[..., None] * (1 - tints[mean.argmax(axis=0)])
    if len(classes) == 2:
        key, minimum, event = [tints[0], "white", tints[1]], 0.0, classes[1]
    else:
        key, minimum, event = ["white", str(1 - MAX_TINT)], uniform, "the most probable class"
    mappable = ScalarMappable(Normalize(minimum, 1), LinearSegmentedColormap.from_list("", key))
    return image, mappable, f"Probability of {event}"
