"""What the linear estimators share: columns as terms, and their coefficients as attributes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skbayes._data.columns import Column, assign_roles, find_column, find_columns, map_by_index
from skbayes._data.dataset import Dataset
from skbayes._data.table import Table
from skbayes._estimators.base import BayesianEstimator
from skbayes._estimators.callers import FEATURE_SELECTORS, SHAP, is_called_from
from skbayes._estimators.column_effects import compute_level_effects
from skbayes._estimators.importances import compute_importances
from skbayes._inference.result import Fit
from skbayes._io.state import FittedState
from skbayes._lazy import import_lock
from skbayes._mcmc.settings import SamplerSettings
from skbayes._model.links import Identity
from skbayes._model.model import Model
from skbayes._model.specification import create_model
from skbayes._model.terms import COLUMN_TERMS, DEPENDENT_TERMS
from skbayes._model.terms.base import TermOptions
from skbayes._model.terms.interaction import InteractionTerm
from skbayes._model.terms.linear import LinearTerm
from skbayes._model.terms.matrix import MatrixTerm
from skbayes._model.terms.slopes import SlopeTerm


class Slope(NamedTuple):
    """A coefficient, or a whole monotonic effect."""

    column_index: int
    label: str
    variable: str
    draws: np.ndarray  # ([classes,] draws)


class LevelDraws(NamedTuple):
    levels: tuple[Any, ...]
    draws: np.ndarray  # (levels, [classes,] draws)


class LinearEstimator(BayesianEstimator):
    _accepts_sparse = True

    prior: str
    ordinal_features: Any
    categories: Mapping[Any, Any] | None
    smooth_features: Any
    group_features: Any
    group_slopes: Mapping[Any, Any] | None

    def _get_default_target_accept(self) -> float:
        return 0.95 if self.prior == "horseshoe" else 0.8

    def _assign_roles(self, table: Table, weight: np.ndarray) -> tuple[Column, ...]:
        groups = find_columns(table, self.group_features, "group_features")
        groups |= map_by_index(table, self.group_slopes, "group_slopes").keys()
        numeric = set()
        if not isinstance(self.smooth_features, str):
            numeric = find_columns(table, self.smooth_features, "smooth_features")
        for name in "offset_feature", "exposure_feature":
            if (key := getattr(self, name)) is not None:
                numeric.add(find_column(table, key, name))
        is_group = np.isin(np.arange(table.column_count), list(groups))
        return assign_roles(
            table, weight, self.ordinal_features, self.categories, is_group, numeric
        )

    def _create_model(self, options: TermOptions) -> Model:
        return create_model(options, COLUMN_TERMS.values(), DEPENDENT_TERMS.values())

    def _sample(
        self, model: Model, data: Dataset, settings: SamplerSettings, rng: np.random.Generator
    ) -> Fit:
        with import_lock:
            from skbayes._inference.linear.fit import fit_linear
        return fit_linear(model, data, settings, rng)

    def _derive_attributes(self, state: FittedState) -> dict[str, Any]:
        schema = state.schema
        keys = [schema.get_key(column.index) for column in schema.get_columns("ordinal")]
        ordinal_features = np.array(keys, int if schema.names is None else object)
        return super()._derive_attributes(state) | {"ordinal_features_": ordinal_features}

    def _get_slopes(self) -> list[Slope]:
        """In the order of X's columns."""
        posterior, coords, slopes = self._get_posterior(), self._get_coords(), []
        for term in posterior.model.predictor.terms:
            if isinstance(term, SlopeTerm) and not isinstance(term, InteractionTerm):
                own = term.get_slope_indices(), coords[term.dim], posterior.draws[term.variable]
                slopes += [
                    Slope(i, name, term.variable, d) for i, name, d in zip(*own, strict=True)
                ]
        return sorted(slopes, key=lambda slope: slope.column_index)

    def _get_coefficients(self) -> list[Slope]:
        """The slopes, and then the weights of `interactions`, whose column index is -1."""
        weights = self._get_posterior().draws.get("interaction", ())
        pairs = zip(self._get_coords().get("pair", ()), weights, strict=True)
        return self._get_slopes() + [Slope(-1, label, "interaction", d) for label, d in pairs]

    @property
    def coef_(self) -> np.ndarray:
        """Posterior mean slopes in the order of X's columns; see `coef_names_`."""
        slopes, state = self._get_coefficients(), self._state
        is_per_column = [s.column_index for s in slopes] == list(range(state.schema.column_count))
        is_per_column &= not any(isinstance(term, MatrixTerm) for term in state.model.terms)
        if not is_per_column and is_called_from(FEATURE_SELECTORS):
            raise AttributeError(
                "`coef_` does not have one entry per column of X, because of factors, groups, "
                "smooths or interactions. Use `feature_importances_` in `importance_getter`."
            )
        if is_called_from(SHAP) and not self._is_affine():
            raise AttributeError(
                "This model's predictions are not `X @ coef_ + intercept_`. Pass its `predict` or "
                "`predict_proba` method to `shap.Explainer`."
            )
        means = np.array([slope.draws.mean(axis=-1) for slope in slopes]).T
        return np.atleast_2d(means) if state.model.family.is_classification else means

    def _is_affine(self) -> bool:
        """Whether `X @ coef_ + intercept_` is a regressor's mean, or a classifier's predictor."""
        model, schema = self._state.model, self._state.schema
        column_terms = [term for term in model.predictor.terms if len(term.column_indices)]
        return (
            all(isinstance(term, LinearTerm) for term in column_terms)
            and not (schema.columns or schema.time_kinds)
            and (model.family.is_classification or isinstance(model.family.link, Identity))
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, the sd of its posterior mean contribution to eta."""
        return compute_importances(self._get_posterior(), self._state.schema)

    @property
    def coef_names_(self) -> np.ndarray:
        """What each entry of `coef_` is for. An ordinal column's entry is its whole effect."""
        return np.array([slope.label for slope in self._get_coefficients()], object)

    @property
    def intercept_(self) -> Any:
        """Posterior mean of eta where every number is 0 and every ordinal column at its lowest."""
        posterior = self._get_posterior()
        family = posterior.model.family
        mean = posterior.draws.get("intercept", np.zeros((*family.class_shape, 1))).mean(axis=-1)
        return np.atleast_1d(mean) if family.is_classification else float(mean)

    @property
    def effects_(self) -> dict[Any, pd.Series | pd.DataFrame]:
        """For each ordinal column, its posterior mean effect at each level; 0 at the lowest."""
        effects = {}
        for column_index, (levels, draws) in self._get_effect_draws().items():
            key, mean = self._state.schema.get_key(column_index), draws.mean(axis=-1)
            index = pd.Index(levels, name=key)
            is_per_class = mean.ndim == 2
            effects[key] = (
                pd.DataFrame(mean, index, self.classes_) if is_per_class else pd.Series(mean, index)
            )
        return effects

    def _get_effect_draws(self) -> dict[int, LevelDraws]:
        """By the index of each ordinal column."""
        posterior = self._get_posterior()
        return {
            column.index: LevelDraws(column.levels, compute_level_effects(posterior, column))
            for column in self._state.schema.get_columns("ordinal")
        }
