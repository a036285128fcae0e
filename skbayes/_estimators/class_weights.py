"""`class_weight`, scaled so that reweighting the classes adds no information."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skbayes._model.families.base import Family, OrderedFamily

# An extreme ratio would give one class millions of observations, which a GP cannot sample.
MAX_ROW_WEIGHT = 100


def compute_class_weights(
    setting: Mapping[Any, float] | str | None,
    levels: np.ndarray,
    totals: np.ndarray,
    family: Family,
) -> np.ndarray:
    """The weight of one observation of each of `levels`, whose sample weights sum to `totals`."""
    is_observed = totals > 0
    weights = np.ones(len(levels))
    if isinstance(setting, str):
        weights[is_observed] = 1 / totals[is_observed]
    elif setting is not None:
        labels = levels[is_observed].tolist()
        # As in scikit-learn, a fold may lack a class, but a misspelled one is an error.
        unknown = [key for key in setting if key not in levels.tolist()]
        if unknown and not set(labels) <= set(setting):
            raise ValueError(f"`class_weight` names {unknown}, but the classes are {labels}.")
        weights[is_observed] = [setting.get(label, 1.0) for label in labels]
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"`class_weight` must be finite and not negative: {setting}.")
    if len(remaining := levels[totals * weights > 0]) < 2:
        raise ValueError(
            f"y has only one class with any weight, {remaining.tolist()}. "
            "A classifier needs rows of at least 2 classes."
        )
    if setting is None:
        return weights
    ratio = _compute_information_ratio(weights, totals)
    if isinstance(family, OrderedFamily):
        # The ordinal ratio alone would ignore a rare middle class, whose score is 0 at slope 0.
        ratio = min(ratio, _compute_ordinal_information_ratio(weights, totals, family))
    return weights * min(ratio, MAX_ROW_WEIGHT / weights[is_observed].max())


def _compute_information_ratio(weights: np.ndarray, totals: np.ndarray) -> float:
    """The factor that makes the weighted likelihood's curvature equal the variance of its score.

    The posterior of a coefficient near 0 then has the sandwich variance, so its intervals cover.
    """
    shares = weights * totals / (weights @ totals)
    curvature = (weights @ totals) * (1 - shares @ shares)
    return curvature / (weights**2 * totals @ (1 - 2 * shares + shares @ shares))


def _compute_ordinal_information_ratio(
    weights: np.ndarray, totals: np.ndarray, family: OrderedFamily
) -> float:
    """The same for an ordered outcome."""
    shares = weights * totals / (weights @ totals)
    squared_scores = family.compute_scores(shares) ** 2
    return (weights * totals @ squared_scores) / (weights**2 * totals @ squared_scores)
