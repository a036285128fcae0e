"""What the classifiers share: labels, class weights and probabilities."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from skbayes._data import limits
from skbayes._data.table import Table
from skbayes._estimators.base import BayesianEstimator
from skbayes._estimators.class_weights import compute_class_weights
from skbayes._estimators.fitting import EncodedTarget
from skbayes._estimators.parameters import get_interval_levels
from skbayes._estimators.scoring import compute_decisions
from skbayes._io.state import FittedState, TargetEncoding
from skbayes._model.families.base import Family
from skbayes._model.families.bernoulli import Bernoulli
from skbayes._model.families.softmax import Softmax
from skbayes._posterior import predictions
from skbayes._posterior.block import Block
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.quantiles import compute_quantiles
from skbayes._posterior.rows import NewRows


class BayesianClassifier(ClassifierMixin, BayesianEstimator):
    """The model codes classes in the order of the target's levels; results follow `classes_`."""

    class_weight: dict[Any, float] | str | None
    classes_: np.ndarray

    def _order_classes(
        self,
        observed: np.ndarray,
        codes: np.ndarray,
        weight: np.ndarray,
        original: Any,
        table: Table,
    ) -> np.ndarray:
        """All classes in the model's order. y is `observed[codes]`, and `observed` is sorted."""
        check_classification_targets(observed.repeat(3))  # else it warns that all labels differ
        return observed

    def _create_family(self, class_count: int) -> Family:
        return Bernoulli() if class_count == 2 else Softmax(class_count=class_count)

    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray, original: Any, table: Table
    ) -> EncodedTarget:
        try:
            observed, codes = np.unique(y, return_inverse=True)
        except TypeError as error:
            raise TypeError("y mixes text with numbers. Give every label one type.") from error
        levels = self._order_classes(observed, codes, weight, original, table)
        description, advice = "The number of classes is", "Merge classes, or use a regressor."
        limits.check_count(description, len(levels), limits.MAX_CLASS_COUNT, advice)
        level_indices = {level: index for index, level in enumerate(levels.tolist())}
        codes = np.array([level_indices[label] for label in observed.tolist()])[codes]
        totals = np.bincount(codes, weight, len(levels))
        family = self._create_family(len(levels))
        class_weights = compute_class_weights(self.class_weight, levels, totals, family)
        encoding = TargetEncoding(levels=levels, class_weights=class_weights)
        return EncodedTarget(
            family, encoding, {"y": codes, "weight": weight * class_weights[codes]}
        )

    def _derive_attributes(self, state: FittedState) -> dict[str, Any]:
        return super()._derive_attributes(state) | {"classes_": np.sort(_get_levels(state))}

    def _get_class_order(self) -> np.ndarray:
        """The model's code of each of `classes_`."""
        return np.argsort(_get_levels(self._state))

    def _sample_expectations(self, posterior: Posterior, rows: NewRows) -> np.ndarray:
        values, order = super()._sample_expectations(posterior, rows), self._get_class_order()
        return values if (np.diff(order) > 0).all() else values[..., order]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Posterior predictive probability of each class.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow `classes_`.
        """
        rows, posterior = self._encode_rows(X), self._get_posterior().select_for_averages()
        probabilities = predictions.predict_class_probabilities(posterior, rows, self.device)
        return probabilities[:, self._get_class_order()]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`. It is always finite."""
        return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `predict_proba` for two classes; its logarithm for more."""
        return compute_decisions(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba_interval(self, X: Any, prob: float = 0.94) -> np.ndarray:
        """Central posterior interval for each class's probability.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        prob : float, default=0.94
            The mass of the interval.

        Returns
        -------
        ndarray of shape (n_samples, n_classes, 2)
        """
        rows, posterior = self._encode_rows(X), self._get_posterior()
        levels = get_interval_levels(prob)

        def compute_interval(block: Block) -> np.ndarray:
            return compute_quantiles(predictions.sample_expectations(posterior, block), levels)

        return posterior.map_new_rows(compute_interval, rows)[:, self._get_class_order()]


def _get_levels(state: FittedState) -> np.ndarray:
    assert state.target.levels is not None
    return state.target.levels
