"""The HTML that a notebook shows for a fit. It computes no diagnostics, so it is immediate."""

from html import escape

import numpy as np
import pandas as pd

from skbayes._mcmc.diagnostics import Diagnostics
from skbayes._posterior.quantiles import compute_quantiles
from skbayes._posterior.summary import LabeledDraws

MAX_ROW_COUNT = 12
RANKING_DRAW_COUNT = 50  # per chain
DETAIL_DIMS = frozenset({"step", "group"})
LEVELS = np.array([0.03, 0.97])


def render_fit(labeled: LabeledDraws, diagnostics: Diagnostics, warning_message: str) -> str:
    table, total_count = _tabulate_main_terms(labeled)
    status = (
        f"{diagnostics.total_draws:,} draws, largest R-hat {diagnostics.max_rhat:.3f}, smallest "
        f"ESS {diagnostics.min_ess:,.0f}, {diagnostics.divergences:,} divergences"
    )
    parts = [f"<p>{status}</p>"]
    if warning_message:
        parts.append(f"<p><strong>{escape(warning_message)}</strong></p>")
    parts.append(table.to_html(border=0, float_format="{:.3g}".format))
    if len(table) < total_count:
        parts.append(f"<p>{len(table)} of the {total_count:,} rows of <code>summary()</code></p>")
    # The classes keep MathJax away from dollar signs in the user's labels.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _tabulate_main_terms(labeled: LabeledDraws) -> tuple[pd.DataFrame, int]:
    """The variables take turns to add their entry that is the most sds from zero."""
    candidates, total_count = [], 0
    for position, (name, values) in enumerate(labeled.draws.items()):
        step = max(values.shape[-1] // RANKING_DRAW_COUNT, 1)
        thinned = values[..., ::step]
        scores = abs(thinned.mean(axis=(-2, -1))) / (thinned.std(axis=(-2, -1)) + 1e-300)
        total_count += np.size(scores)
        if DETAIL_DIMS.isdisjoint(labeled.dims[name]):
            best = np.argsort(-scores, axis=None, kind="stable")[:MAX_ROW_COUNT]
            candidates += [(rank, position, index, name) for rank, index in enumerate(best)]
    rows = {}
    for *_, index, name in sorted(sorted(candidates)[:MAX_ROW_COUNT], key=lambda row: row[1:]):
        entry = np.unravel_index(index, labeled.draws[name].shape[:-2])
        values = labeled.draws[name][entry].ravel()
        interval = compute_quantiles(values, LEVELS)
        rows[labeled.get_label(name, entry)] = [values.mean(), values.std(), *interval]
    columns = ["mean", "sd", *(f"{100 * level:g}%" for level in LEVELS)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns), total_count
