"""The decision rule of scikit-learn's threshold classifiers, applied to posterior draws."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from skbayes._estimators.scoring import to_scorer
from skbayes._estimators.unwrap import list_layers


class DecisionThreshold(NamedTuple):
    """`classes_[class_index]` is predicted where its probability is at least `probability`."""

    class_index: int
    probability: float

    def classify(self, probabilities: np.ndarray) -> np.ndarray:
        """Indices into `classes_`, from probabilities (..., 2)."""
        is_positive = probabilities[..., self.class_index] >= self.probability
        return np.where(is_positive, self.class_index, 1 - self.class_index)


def find_decision_threshold(model: Any) -> DecisionThreshold | None:
    """The rule of the outermost threshold classifier in `model`, if there is one."""
    layers = list_layers(model)
    for layer in layers:
        if isinstance(layer, TunedThresholdClassifierCV):
            threshold = layer.best_threshold_
        elif isinstance(layer, FixedThresholdClassifier):
            threshold = layer.threshold
        else:
            continue
        if threshold == "auto":
            threshold = 0.5
        elif layer.response_method == "decision_function":
            threshold = special.expit(threshold)
        return DecisionThreshold(_find_positive_index(layer, layers[-1].classes_), float(threshold))
    return None


def _find_positive_index(classifier: Any, classes: np.ndarray) -> int:
    if isinstance(classifier, FixedThresholdClassifier):
        label = classifier.pos_label
        return 1 if label is None else classes.tolist().index(label)
    # The tuned classifier takes `pos_label` from its scorer, and has no public attribute for it.
    probe = copy.copy(classifier)
    probe.estimator_ = DummyClassifier().fit(classes[:, None], classes)
    probe.best_threshold_, probe.response_method = -np.inf, "predict_proba"
    return classes.tolist().index(probe.predict(classes[:1, None])[0])


def create_threshold_scorer(
    metric: Any, classes: np.ndarray, threshold: DecisionThreshold
) -> Callable[..., float]:
    """`metric` for `score_draws`, with each draw's classes predicted by `threshold`."""
    scorer = to_scorer("accuracy" if metric is None else metric, classes)

    def score(estimator: Any, X: Any, y: np.ndarray) -> float:
        def predict(X: Any) -> np.ndarray:
            return classes[threshold.classify(estimator.predict_proba(X))]

        thresholded = copy.copy(estimator)
        thresholded.predict = predict
        return scorer(thresholded, X, y)

    return score
