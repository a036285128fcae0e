"""Contrasts, partial dependence, contributions and intervals of a fitted model.

Each function takes an estimator, or a Pipeline, finished search or `TransformedTargetRegressor`
around one, and X in the columns that this model takes.
"""

from skbayes.inspection._contrasts import estimate_contrast
from skbayes.inspection._contributions import compute_contributions
from skbayes.inspection._dependence import estimate_partial_dependence
from skbayes.inspection._intervals import predict_interval

__all__ = [
    "compute_contributions",
    "estimate_contrast",
    "estimate_partial_dependence",
    "predict_interval",
]
