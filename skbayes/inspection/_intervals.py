"""An estimator's intervals, through the meta-estimators around it."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skbayes._estimators.unwrap import UnwrappedModel


def predict_interval(
    model: Any, X: Any, prob: float = 0.94, *, sample_weight: Any = None
) -> np.ndarray:
    """Compute a regressor's interval for a new outcome, or a classifier's for each probability.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X : the rows, as `model.predict` takes them
    prob : float, default=0.94
        The mass of the central interval.
    sample_weight : float or array-like of shape (n_samples,), optional
        The rows' trials or exposures, if y is a proportion or a rate.

    Returns
    -------
    ndarray of shape (n_samples, 2) or (n_samples, n_classes, 2)
        Through a `TransformedTargetRegressor` it is in the units of the original y.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.compose import TransformedTargetRegressor
    >>> from skbayes import MonotonicOrdinalRegressor
    >>> from skbayes.inspection import predict_interval
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 2))
    >>> y = np.exp(3 * X[:, 0] + rng.normal(0, 0.1, 100))
    >>> regressor = MonotonicOrdinalRegressor(random_state=0)
    >>> model = TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp).fit(X, y)
    >>> predict_interval(model, [[0.0, 0.0]]).round(1)
    array([[0.8, 1.2]])
    """
    unwrapped = UnwrappedModel.from_model(model)
    estimator, X = unwrapped.estimator, unwrapped.transform_input(X)
    if is_classifier(estimator):
        if sample_weight is not None:
            raise ValueError("`sample_weight` gives trials or exposures, which a classifier lacks.")
        return estimator.predict_proba_interval(X, prob)
    interval = estimator.predict_interval(X, prob, sample_weight)
    # A decreasing transform exchanges the ends.
    return np.sort(unwrapped.restore_target(interval), axis=1)
