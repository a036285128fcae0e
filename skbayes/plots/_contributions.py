"""One row's prediction, term by term."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from skbayes._data.containers import is_dataframe
from skbayes._estimators.parameters import NONE, integer_from
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes.inspection._contributions import compute_centered_parts, format_term
from skbayes.inspection._editing import (
    get_column,
    list_column_names,
    read_rows,
    read_samples,
    take_rows,
)
from skbayes.inspection._features import format_value
from skbayes.plots import _drawing as draw
from skbayes.plots import _inputs as inputs


def plot_contributions(
    model: Any,
    X: Any,
    row: int = 0,
    *,
    max_terms: int | None = 12,
    class_label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how each term moves one row's mean predictor from the baseline, largest first.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X : the rows, as `model.predict` takes them
    row : int, default=0
        The position of the row in X.
    max_terms : int or None, default=12
        Any further terms share one bar.
    class_label : label, optional
        For more than two unordered classes, the one to draw; by default the most probable.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    (integer_from(1) | NONE).check("max_terms", max_terms)
    unwrapped, (X, row_count) = UnwrappedModel.from_model(model), read_samples(X)
    estimator = unwrapped.estimator
    if not isinstance(row, int | np.integer) or not -row_count <= row < row_count:
        raise ValueError(f"`row` must be a position among the {row_count} rows of X, not {row!r}.")
    inputs.select_predictor_classes(estimator, class_label)
    original = take_rows(X, np.array([row % row_count]))
    transformed = read_rows(unwrapped.transform_input(original))
    keys, (values,) = compute_centered_parts(estimator, estimator._read_table(transformed, False))
    scale = inputs.describe_predictor(unwrapped)
    if is_classifier(estimator):
        (predicted,) = estimator.predict_proba(transformed)
        code = 1 if len(predicted) == 2 else predicted.argmax()
        if class_label is not None:
            (code,) = inputs.encode_classes(estimator, [class_label])
        note = f"Probability of {estimator.classes_[code]}: {predicted[code]:.3g}"
        if values.ndim == 2:
            values = inputs.center_classes(estimator, values, 0)[code]
            scale = f"centered logit of {estimator.classes_[code]}"
    else:
        note = f"Prediction: {unwrapped.restore_target(estimator.predict(transformed))[0]:.4g}"

    parts = _merge_missing(estimator, keys[1:], values[1:])
    shown = sorted(parts, key=lambda key: -abs(parts[key]))[:max_terms]
    labels = [_describe_term(unwrapped, key, original, transformed) for key in shown]
    steps = [parts[key] for key in shown]
    if other_count := len(parts) - len(shown):
        labels.append(f"{other_count:,} other term{'s' * (other_count > 1)}")
        steps.append(values[1:].sum() - sum(steps))
    ends = values[0] + np.cumsum([0, *steps])

    ax = draw.create_row_axes(ax, ["Baseline", *labels, "This row"], 2)
    positions = np.arange(1, len(steps) + 1)
    colors = [draw.COLORS[int(step > 0)] for step in steps]
    ax.barh(positions, steps, 0.6, ends[:-1], color=colors)
    ax.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, "0.4", linewidth=0.6)
    ax.plot(ends[[0, -1]], [0, len(ends)], "D", color="black", markersize=5)
    ax.use_sticky_edges = False
    decimals = int(np.clip(2 - np.floor(np.log10(max(map(abs, steps), default=1) or 1)), 0, 8))
    texts = [f"{step:+z,.{decimals}f}" for step in steps]
    first, last = (f"{end:z,.{decimals}f}" for end in ends[[0, -1]])
    draw.label_rows_right(
        ax, [text.replace("-", "\N{MINUS SIGN}") for text in (first, *texts, last)]
    )
    draw.label_axes(ax, scale[0].upper() + scale[1:])
    draw.add_note(ax, note)
    return ax


def _merge_missing(
    estimator: Any, keys: list[tuple[int, ...]], values: np.ndarray
) -> dict[tuple[int, ...], float]:
    """Add the effect of a missing entry to that of its column."""
    schema = estimator._get_state().schema
    sources = dict(zip(schema.indicator_indices.tolist(), schema.incomplete_indices, strict=True))
    parts: dict[tuple[int, ...], float] = {}
    for key, value in zip(keys, values, strict=True):
        merged = tuple(sorted({sources.get(index, index) for index in key}))
        parts[merged] = parts.get(merged, 0.0) + value
    return parts


def _describe_term(
    model: UnwrappedModel, key: tuple[int, ...], original: Any, transformed: Any
) -> str:
    """A column is shown with its value: as the user gave it, if X has a column of that name."""
    names = model.get_input_names()
    label = format_term(key, names, model.estimator._get_state().schema)
    if len(key) > 1:
        return label
    given = list_column_names(original) if is_dataframe(original) else []
    if names[key[0]] in given:
        value = get_column(original, given.index(names[key[0]])).tolist()[0]
    else:
        value = get_column(transformed, key[0]).tolist()[0]
    if isinstance(value, float) and abs(value) < 1e4:
        value = float(f"{value:.4g}")
    return f"{label} = {'missing' if pd.isna(value) else format_value(value)}"
