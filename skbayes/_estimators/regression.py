"""What the regressors share: families, censoring, bins and predictive summaries."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.callback import with_callbacks
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if

from skbayes._data.dataset import Arrays
from skbayes._data.table import Table
from skbayes._data.targets import read_weights
from skbayes._estimators.base import BayesianEstimator
from skbayes._estimators.bins import compute_bin_edges
from skbayes._estimators.fitting import EncodedTarget, Seed, draw_seed
from skbayes._estimators.parameters import Rule, get_interval_levels, one_of
from skbayes._io.state import FittedState, TargetEncoding
from skbayes._model.families import FAMILIES
from skbayes._model.families.counts import Poisson, PoissonRate
from skbayes._model.families.ratio import RatioFamily
from skbayes._posterior import predictions
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.rows import NewRows


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    family: str
    bins: Any

    def _get_parameter_rules(self) -> dict[str, Rule]:
        families = [k for k, family in FAMILIES.items() if getattr(family, "is_selectable", False)]
        return super()._get_parameter_rules() | {"family": one_of(*families)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn reads these of anything that has `predict_proba`.
        tags.classifier_tags = None if self.bins is None else ClassifierTags()
        tags.target_tags.positive_only = getattr(
            FAMILIES.get(str(self.family)), "is_nonnegative", False
        )
        return tags

    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray, original: Any, table: Table
    ) -> EncodedTarget:
        try:
            if y.dtype.kind in "Mmc":
                raise TypeError(f"its dtype is {y.dtype}")
            y = np.asarray_chkfinite(y, float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"y must hold real numbers, but {error}. For ordered labels, use "
                "BayesianOrdinalClassifier."
            ) from error
        family_type: Any = FAMILIES[self.family]
        family, outcome = family_type().encode_outcome(y, weight)
        y, weight = outcome["y"], outcome["weight"]
        bin_edges = None if self.bins is None else compute_bin_edges(self.bins, y, weight)
        return EncodedTarget(family, TargetEncoding(bin_edges=bin_edges), outcome)

    def _describe_target(self) -> Arrays:
        arrays = self._get_state_with_rows("compare").data.row_arrays
        description = {"values of `censored`": arrays.get("censoring")}
        if np.any(arrays.get("denominator", 1) != 1):
            description["trials or exposures"] = arrays["denominator"]
        return description | super()._describe_target()

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies: a row of weight 2 counts as two such rows. For family="binomial", the
            trials. For family="poisson" with a y that is not all whole numbers, the exposures.
        censored : array-like of shape (n_samples,), optional
            0 or False where the outcome is y, 1 or True where it is at least y (right-censored),
            and -1 where it is at most y (left-censored).
        **params : dict
            Metadata for the callbacks. This requires `enable_metadata_routing=True`.

        Returns
        -------
        self
            If the fit fails or is interrupted, the estimator is left unchanged.
        """
        return self._fit(X, y, params, sample_weight=sample_weight, censored=censored)

    def _prepare_prediction(
        self, X: Any, sample_weight: Any, n_draws: int | None = None
    ) -> tuple[NewRows, Posterior]:
        """With `sample_weight`, the rows have these trials or exposures."""
        rows, posterior = self._encode_rows(X), self._get_posterior(n_draws)
        if sample_weight is None:
            return rows, posterior
        fitted_family: Any = posterior.model.family
        family = fitted_family.uncensored
        if isinstance(family, Poisson):
            family = PoissonRate()
            posterior = replace(posterior, model=replace(posterior.model, family=family))
        if not isinstance(family, RatioFamily):
            raise ValueError(
                "In predictions, `sample_weight` gives the trials of family='binomial' or the "
                f"exposures of family='poisson'. It has no meaning for family={family.name!r}."
            )
        denominators = family.read_denominators(read_weights(sample_weight, rows.data.row_count))
        return replace(rows, data=rows.data.with_rows(denominator=denominators)), posterior

    def _derive_attributes(self, state: FittedState) -> dict[str, Any]:
        edges = state.target.bin_edges
        return super()._derive_attributes(state) | ({} if edges is None else {"bin_edges_": edges})

    def predict(
        self, X: Any, return_std: bool = False, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Posterior predictive mean of y.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        return_std : bool, default=False
            Also return the sd of a new outcome, which includes the noise.
        sample_weight : float or array-like of shape (n_samples,), optional
            The rows' trials or exposures, for a proportion or a rate. By default they vary as in
            the training rows.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
        std : ndarray of shape (n_samples,)
            Only if `return_std` is true.
        """
        rows, posterior = self._prepare_prediction(X, sample_weight)
        mean = predictions.compute_outcome_means(posterior, rows)
        if return_std:
            return mean, posterior.map_new_rows(
                partial(predictions.compute_outcome_sd, posterior), rows
            )
        return mean

    @available_if(lambda self: self.bins is not None)
    def predict_proba(self, X: Any, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """Posterior predictive probability that y falls in each bin of `bin_edges_`.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        sample_weight : float or array-like of shape (n_samples,), optional
            The rows' trials or exposures, for a proportion or a rate. By default they vary as in
            the training rows.

        Returns
        -------
        ndarray of shape (n_samples, n_bins)
        """
        rows, posterior = self._prepare_prediction(X, sample_weight)
        cuts = self.bin_edges_[1:-1]
        return posterior.map_new_rows(
            partial(predictions.compute_bin_probabilities, posterior, cuts), rows
        )

    def predict_interval(
        self, X: Any, prob: float = 0.94, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Central posterior predictive interval for a new outcome.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        prob : float, default=0.94
            The mass of the interval. For a discrete outcome it is at least this much.
        sample_weight : float or array-like of shape (n_samples,), optional
            The rows' trials or exposures, for a proportion or a rate. By default they vary as in
            the training rows.

        Returns
        -------
        ndarray of shape (n_samples, 2)
        """
        rows, posterior = self._prepare_prediction(X, sample_weight)
        levels = get_interval_levels(prob)
        return posterior.map_new_rows(
            partial(predictions.compute_outcome_quantiles, posterior, levels), rows
        )

    def sample_y(
        self,
        X: Any,
        n_draws: int | None = None,
        random_state: Seed = None,
        sample_weight: ArrayLike | None = None,
    ) -> np.ndarray:
        """Simulate new outcomes, one set for each posterior draw.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        n_draws : int, optional
            Use this many evenly spaced draws, to make the result smaller.
        random_state : int or generator, optional
            By default the fit's own seed, so that repeated calls agree. Calls on different rows
            have independent noise under any seed.
        sample_weight : float or array-like of shape (n_samples,), optional
            The rows' trials or exposures, for a proportion or a rate. By default they vary as in
            the training rows.

        Returns
        -------
        ndarray of shape (n_draws, n_samples)
        """
        rows, posterior = self._prepare_prediction(X, sample_weight, n_draws)
        seed = self._state.seed if random_state is None else draw_seed(random_state)
        return predictions.sample_outcomes(posterior, rows, seed).T
