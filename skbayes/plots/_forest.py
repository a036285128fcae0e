"""Every term of a model, with its interval."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skbayes._estimators.parameters import FLAG, FRACTION, NONE, integer_from
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes.inspection._editing import find_column_index
from skbayes.plots import _drawing as draw
from skbayes.plots import _inputs as inputs
from skbayes.plots._term_rows import MAX_DETAIL_LENGTH, TermRow, list_term_rows

KIND_LABELS = {
    "numeric": "Numeric, per 2 sd",
    "ordinal": "Whole monotonic effect",
    "factor": "Level of a factor",
    "interaction": "Interaction",
    "group": "Group",
}


def plot_forest(
    model: Any,
    features: Sequence[Any] | None = None,
    *,
    standardize: bool = True,
    sort: bool = False,
    max_terms: int | None = 80,
    class_label: Any = None,
    prob: float = 0.94,
    ax: Axes | None = None,
) -> Axes:
    """Draw what each term changes in the predictor: its mean, 50% and `prob` intervals.

    A smooth is shown by its average slope within one sd of the column's mean, and an interaction
    by the change in one column's effect across the other's. The right margin says what is compared.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    features : list of str or int, optional
        The final estimator's columns to draw; by default all.
    standardize : bool, default=True
        Show a slope per two sds of its column, which is comparable with a whole effect. If False,
        show it per unit.
    sort : bool, default=False
        Order the terms by their means rather than as the columns of X.
    max_terms : int or None, default=80
        If there are more terms than this, draw those with the largest |mean| / sd. Groups take only
        the rows that other terms leave.
    class_label : label, optional
        For more than two unordered classes, the one to draw; by default all.
    prob : float, default=0.94
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    FRACTION.check("prob", prob)
    FLAG.check("standardize", standardize)
    (integer_from(1) | NONE).check("max_terms", max_terms)
    unwrapped = UnwrappedModel.from_model(model)
    estimator, names = unwrapped.estimator, unwrapped.get_input_names()
    classes = inputs.select_predictor_classes(estimator, class_label)
    selected: Sequence[int] = range(len(names))
    if features is not None:
        keys = features if pd.api.types.is_list_like(features) else [features]
        selected = sorted({find_column_index(names, key) for key in keys})
    if not (all_terms := list_term_rows(unwrapped, selected, standardize)):
        raise ValueError("There is no term to draw.")
    terms = [
        term._replace(draws=inputs.center_classes(estimator, term.factor * term.draws))
        for term in _select_terms(estimator, all_terms, max_terms)
    ]
    terms.sort(key=lambda term: (term.kind == "group", len(term.columns)))
    if sort:
        terms.sort(key=lambda term: term.draws[next(iter(classes.values()))].mean())

    details = [
        textwrap.shorten(term.detail, MAX_DETAIL_LENGTH, placeholder="...") for term in terms
    ]
    width = 5.6 + max(map(len, details)) / 14
    ax = draw.create_row_axes(ax, [term.label for term in terms], len(classes), width)
    ax.axvline(0, **draw.REFERENCE_LINE)
    handles, rows = {}, np.arange(len(terms))
    if None in classes:
        labels = KIND_LABELS | ({} if standardize else {"numeric": "Numeric, per unit"})
        for series, (kind, label) in enumerate(labels.items()):
            if positions := [row for row in rows if terms[row].kind == kind]:
                draws = [terms[row].draws for row in positions]
                handles[label] = draw.draw_intervals(ax, positions, draws, prob, series)
    else:
        for series, (label, index) in enumerate(classes.items()):
            offset = draw.compute_dodge_offset(series, len(classes))
            draws = [term.draws[index] for term in terms]
            handles[label] = draw.draw_intervals(ax, rows + offset, draws, prob, series)
    draw.label_rows_right(ax, details)
    scale, percent = inputs.describe_predictor(unwrapped), draw.format_percent(prob)
    draw.label_axes(ax, f"Change in {scale} (50% and {percent} intervals)")
    draw.add_legend(ax, list(handles.values()), handles, below=True)
    if len(terms) < len(all_terms):
        draw.add_note(ax, f"Top {len(terms)} of {len(all_terms):,} terms by |mean| / sd")
    return ax


def _select_terms(estimator: Any, terms: list[TermRow], max_count: int | None) -> list[TermRow]:
    def get_priority(index: int) -> tuple[bool, float]:
        draws = inputs.center_classes(estimator, terms[index].draws)
        return terms[index].kind == "group", -np.max(abs(draws.mean(-1)) / draws.std(-1))

    if max_count is None or len(terms) <= max_count:
        return terms
    return [terms[i] for i in sorted(sorted(range(len(terms)), key=get_priority)[:max_count])]
