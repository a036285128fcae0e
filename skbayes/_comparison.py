"""Ranking fitted models by leave-one-out cross-validation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from skbayes._estimators.unwrap import get_final_estimator
from skbayes._posterior.loo import compute_total_and_error


def compare(models: Mapping[Any, Any], max_refits: int = 10) -> pd.DataFrame:
    """Rank models that were fitted to the same target.

    Parameters
    ----------
    models : dict
        Name -> fitted estimator, or a Pipeline, search, `FrozenEstimator` or threshold classifier
        that wraps one.
    max_refits : int, default=10
        Passed to each model's `loo`.

    Returns
    -------
    DataFrame
        Best first. `elpd`, `se` and `p` are from `loo`; `elpd_diff` is a model's `elpd` minus the
        best one's, as in ArviZ, with standard error `dse`; `weight` is its stacking weight;
        `unreliable` counts the rows whose estimate is unreliable.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skbayes import BayesianLogisticClassifier, compare
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> both = BayesianLogisticClassifier(random_state=0).fit(X, y)
    >>> first = BayesianLogisticClassifier(random_state=0).fit(X[:, :1], y)
    >>> compare({"first column": first, "both columns": both}).index.tolist()
    ['both columns', 'first column']
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("`compare` takes a dict of names and fitted models.")
    estimators = {name: get_final_estimator(model) for name, model in models.items()}
    (first_name, target), *others = (
        (name, model._describe_target()) for name, model in estimators.items()
    )
    for name, other_target in others:
        if target["discrete"] != other_target["discrete"]:
            raise ValueError(
                f"{first_name!r} and {name!r} cannot be compared: one scores y by a density and "
                "the other by a probability. Compare them on a held-out metric instead."
            )
        for key in target | other_target:
            if not np.array_equal(target.get(key), other_target.get(key)):
                raise ValueError(
                    f"{first_name!r} and {name!r} were fitted to different targets: their {key} "
                    "differ. Fit every model to the same y, in the same order."
                )

    results = {name: estimator.loo(max_refits) for name, estimator in estimators.items()}
    results = dict(sorted(results.items(), key=lambda item: -item[1].elpd))
    pointwise = np.array([result.elpd_i for result in results.values()])
    weights = target["weights"], target["class weights"]
    differences = np.array(
        [compute_total_and_error(own - pointwise[0], *weights) for own in pointwise]
    )
    columns = {
        "rank": range(len(results)),
        **{name: [getattr(r, name) for r in results.values()] for name in ("elpd", "se", "p")},
        "elpd_diff": differences[:, 0],
        "dse": differences[:, 1],
        "weight": _compute_stacking_weights(pointwise, target["weights"]),
        "unreliable": [len(result.unreliable) for result in results.values()],
    }
    return pd.DataFrame(columns, pd.Index(list(results), tupleize_cols=False))


def _compute_stacking_weights(pointwise: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The mixture of the models that predicts held-out rows best (Yao et al., 2018)."""
    density, row_shares = np.exp(pointwise - pointwise.max(axis=0)), weight / weight.sum()

    def compute_loss(mixture: np.ndarray) -> tuple[float, np.ndarray]:
        # Adding the weights' sum puts the optimum on the simplex without a constraint.
        mixture_density = mixture @ density + 1e-12
        return mixture.sum() - row_shares @ np.log(mixture_density), 1 - density @ (
            row_shares / mixture_density
        )

    initial, tolerances = np.full(len(density), 1 / len(density)), {"ftol": 0, "gtol": 1e-9}
    result = optimize.minimize(
        compute_loss, initial, jac=True, bounds=optimize.Bounds(0), options=tolerances
    )
    return result.x / result.x.sum()
