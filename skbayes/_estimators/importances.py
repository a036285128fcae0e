"""One importance for each column of X, in the units of the linear predictor."""

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._estimators.column_effects import compute_level_effects
from skbayes._model.terms.group_slopes import GroupSlopeTerm
from skbayes._model.terms.linear import LinearTerm
from skbayes._model.terms.matrix import MatrixTerm
from skbayes._model.terms.offset import OffsetTerm
from skbayes._model.terms.smooth import AdditiveTerm
from skbayes._posterior.posterior import Posterior

GRID_COPY_COUNT = 8


def compute_importances(posterior: Posterior, schema: InputSchema) -> np.ndarray:
    """The sd, over each column's training distribution, of its posterior mean contribution."""
    variances = np.zeros(schema.column_count)
    if term := posterior.model.predictor.find_term(LinearTerm):
        indices, coef = term.get_slope_indices(), posterior.draws["coef"].mean(axis=-1)
        variances[indices] = _square(coef) * schema.value_grid[:, indices].var(axis=0)
    terms = posterior.model.predictor.terms
    is_additive = any(isinstance(term, AdditiveTerm) for term in terms)
    for column in () if is_additive else schema.columns:  # this overwrites the factors
        effects = compute_level_effects(posterior, column).mean(axis=-1)
        shares = column.shares or None
        deviations = effects - np.average(effects, axis=0, weights=shares)
        variances[column.index] = np.average(_square(deviations), weights=shares)
    for sampled in (t for t in terms if isinstance(t, MatrixTerm | GroupSlopeTerm | OffsetTerm)):
        if isinstance(sampled, GroupSlopeTerm):  # `group_effect` depends on the columns' origins
            variances[sampled.column_indices] = 0
        table = schema.complete_table(_sample_table(schema))
        data = Dataset(sampled.encode_rows(table), posterior.data.constants)
        for key, part in sampled.split_mean_contribution(posterior.draws, data).items():
            # An interaction's columns share its variance.
            variances[list(key)] += _square(part - part.mean(axis=0)).mean() / len(key)
    if indices_with_missing := list(schema.incomplete_indices):
        rates = posterior.data["missing_rates"]
        variances[indices_with_missing] += rates * _square(
            posterior.draws["missing_offset"].mean(-1)
        )
        variances[indices_with_missing] *= 1 - rates
    return np.sqrt(variances)


def _sample_table(schema: InputSchema) -> Table:
    """Rows in which the columns are independent, each with its training distribution."""
    copies = np.tile(schema.value_grid, (GRID_COPY_COUNT, 1))
    return schema.build_table(np.random.default_rng(0).permuted(copies, axis=0))


def _square(effects: np.ndarray) -> np.ndarray:
    """For (effects, classes), the variance over the classes: a common shift has no effect."""
    return effects.var(axis=1, ddof=1) if effects.ndim == 2 else effects**2
