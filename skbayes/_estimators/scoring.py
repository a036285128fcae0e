"""Any scikit-learn metric, for each posterior draw."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from skbayes._lazy import metrics

# scikit-learn names a metric's second argument after the kind of prediction that it takes.
PROBABILITY_ARGUMENTS = {"y_score", "y_proba", "y_prob", "probas_pred"}


class _RegressorDraw(RegressorMixin, BaseEstimator):
    """An estimator whose predictions are those of one draw."""

    values: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        return self.values


class _ClassifierDraw(ClassifierMixin, BaseEstimator):
    values: np.ndarray
    classes_: np.ndarray

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.values

    def decision_function(self, X: Any) -> np.ndarray:
        return compute_decisions(np.log(self.values.clip(1e-300)))

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.values.argmax(axis=1)]


def compute_decisions(log_probabilities: np.ndarray) -> np.ndarray:
    """The log odds, for two classes."""
    is_binary = log_probabilities.shape[1] == 2
    return np.diff(log_probabilities)[:, 0] if is_binary else log_probabilities


def create_draw_scorer(
    metric: Any, y: np.ndarray, classes: np.ndarray | None, weight: np.ndarray | None
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from predictions (draws, rows, [classes]) to a score for each draw."""
    if classes is not None and metric in (None, "accuracy", metrics.accuracy_score):
        metrics.accuracy_score(y, np.resize(classes, len(y)))  # rejects labels of another type
        is_label = y[:, None] == classes
        rows = np.arange(len(y))
        return lambda draws: np.average(is_label[rows, draws.argmax(axis=2)], 1, weight)
    if classes is None and metric in (None, "r2", metrics.r2_score):
        return lambda draws: metrics.r2_score(
            np.broadcast_to(y, draws.shape).T,
            draws.T,
            sample_weight=weight,
            multioutput="raw_values",
        )

    scorer = to_scorer(metric, classes)
    draw = _RegressorDraw() if classes is None else _ClassifierDraw()
    if classes is not None:
        draw.classes_ = classes
    options = {} if weight is None else {"sample_weight": weight}

    def score(draws: np.ndarray) -> np.ndarray:
        scores = []
        with config_context(skip_parameter_validation=True, enable_metadata_routing=False):
            for draw.values in draws:
                scores.append(scorer(draw, None, y, **options))
        return np.array(scores)

    return score


def to_scorer(metric: Any, classes: np.ndarray | None) -> Callable[..., float]:
    if isinstance(metric, str):
        return metrics.get_scorer(metric)
    if not callable(metric):
        raise TypeError(
            f"`metric` must be a scorer's name, a scorer or a function, not {metric!r}."
        )
    parameters = inspect.signature(metric).parameters.values()
    arguments = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if len(arguments) == 3 or arguments[:1] == ["estimator"]:
        return metric
    if arguments[1:] == ["pred_decision"]:
        return metrics.make_scorer(metric, response_method="decision_function")
    is_log_loss = getattr(metric, "func", metric) is metrics.log_loss
    if classes is None or not (is_log_loss or PROBABILITY_ARGUMENTS.intersection(arguments[1:2])):
        return metrics.make_scorer(metric)
    # A few held-out rows need not hold every class.
    labels = {"labels": classes} if is_log_loss else {}
    return metrics.make_scorer(metric, response_method="predict_proba", **labels)
