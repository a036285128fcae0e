"""The methods that return a value for each draw."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skbayes._data.targets import read_target, read_weights
from skbayes._estimators.fitting import FittingMixin, Seed, draw_seed
from skbayes._estimators.parameters import integer_from
from skbayes._estimators.scoring import create_draw_scorer
from skbayes._posterior import predictions
from skbayes._posterior.block import Block
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.prior import build_prior_graph, sample_prior
from skbayes._posterior.rows import NewRows

MAX_PRIOR_PREDICTIVE_BYTES = 2**27


class DrawsMixin(FittingMixin):
    def _decode_target(self, codes: np.ndarray) -> np.ndarray:
        levels = self._state.target.levels
        return codes if levels is None else levels[codes]

    def predict_draws(self, X: Any, n_draws: int | None = None) -> np.ndarray:
        """Posterior draws of the mean outcome, or of the class probabilities.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        n_draws : int, optional
            Use this many evenly spaced draws, to make the result smaller.

        Returns
        -------
        ndarray of shape (n_draws, n_samples) or (n_draws, n_samples, n_classes)
        """
        rows = self._encode_rows(X)
        return self._sample_expectations(self._get_posterior(n_draws), rows)

    def _sample_expectations(self, posterior: Posterior, rows: NewRows) -> np.ndarray:
        values = posterior.map_new_rows(partial(predictions.sample_expectations, posterior), rows)
        return np.moveaxis(np.require(values, requirements="W"), -1, 0)

    def predict_latent(self, X: Any, n_draws: int | None = None) -> np.ndarray:
        """Posterior draws of the linear predictor, or of a GP's f. They are joint across rows.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        n_draws : int, optional
            Use this many evenly spaced draws, to make the result smaller.

        Returns
        -------
        ndarray of shape (n_draws, n_samples)
            For more than two unordered classes it has a last axis, in the order of `classes_`.
        """
        rows, posterior = self._encode_rows(X), self._get_posterior(n_draws)
        values = posterior.map_new_rows(Block.sample_eta, rows)
        # Unordered classes are coded in sorted order, which is that of `classes_`.
        return np.moveaxis(np.require(values, requirements="W"), -1, 0)

    def sample_y(self, X: Any, n_draws: int | None = None, random_state: Seed = None) -> np.ndarray:
        """Simulate new outcomes, one set for each posterior draw.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        n_draws : int, optional
            Use this many evenly spaced draws, to make the result smaller.
        random_state : int or generator, optional
            By default the fit's own seed, so that repeated calls agree. Calls on different rows
            have independent noise under any seed.

        Returns
        -------
        ndarray of shape (n_draws, n_samples)
        """
        return self._decode_target(self._sample_codes(self._encode_rows(X), n_draws, random_state))

    def sample_prior_predictive(
        self, X: Any, n_draws: int | None = None, random_state: Seed = None
    ) -> np.ndarray:
        """Simulate outcomes from the priors that this fit used, as `prior_summary` lists them.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        n_draws : int, optional
            By default as many as the posterior has, or fewer to keep the result under 140 MB.
        random_state : int or generator, optional
            By default the fit's own seed, so that repeated calls agree.

        Returns
        -------
        ndarray of shape (n_draws, n_samples)
        """
        rows, levels = self._encode_rows(X), self._state.target.levels
        if n_draws is None:
            byte_count = rows.data.row_count * (8 if levels is None else max(levels.itemsize, 8))
            max_count = max(MAX_PRIOR_PREDICTIVE_BYTES // byte_count, 1)
            n_draws = min(self._get_posterior().draw_count, max_count)
        integer_from(1).check("n_draws", n_draws)
        return self._decode_target(self._sample_codes(rows, n_draws, random_state, from_prior=True))

    def _sample_codes(
        self, rows: NewRows, n_draws: Any, random_state: Seed = None, from_prior: bool = False
    ) -> np.ndarray:
        """Outcomes (draws, rows). Classes are indices into the target's levels."""
        seed = self._state.seed if random_state is None else draw_seed(random_state)
        posterior = self._get_posterior(None if from_prior else n_draws)
        if from_prior:
            graph = build_prior_graph(posterior, rows.schema)
            posterior = sample_prior(posterior, graph, n_draws, seed)
        return predictions.sample_outcomes(posterior, rows, seed).T

    def score_draws(
        self,
        X: Any,
        y: ArrayLike,
        metric: Any = None,
        sample_weight: ArrayLike | None = None,
        n_draws: int | None = None,
    ) -> np.ndarray:
        """The posterior of a metric: its value for the predictions of each draw.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        metric : str, scorer or function, optional
            A scorer such as "neg_log_loss", or a function such as `f1_score`. A function gets
            probabilities if its second argument is called `y_score` or `y_proba`. The default is
            the metric of `score`: accuracy, or R^2.
        sample_weight : array-like of shape (n_samples,), optional
        n_draws : int, optional
            Use this many evenly spaced draws, to save time.

        Returns
        -------
        ndarray of shape (n_draws,)
        """
        rows, posterior = self._encode_rows(X), self._get_posterior(n_draws)
        row_count, classes = rows.data.row_count, getattr(self, "classes_", None)
        weight = None if sample_weight is None else read_weights(sample_weight, row_count)
        score = create_draw_scorer(metric, read_target(y, row_count), classes, weight)
        # A metric needs all the rows at once, so here the draws are batched.
        size_per_draw = row_count * (1 if classes is None else len(classes))
        batch_size = 2 ** max(int(np.log2(2**23 / size_per_draw)), 0)
        indices = np.arange(posterior.draw_count)
        batches = map(posterior.select_draws, np.split(indices, indices[batch_size::batch_size]))
        return np.concatenate([score(self._sample_expectations(batch, rows)) for batch in batches])
