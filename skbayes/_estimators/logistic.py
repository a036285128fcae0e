"""Logistic and softmax regression."""

from collections.abc import Mapping
from typing import Any

from skbayes._estimators.classifier import BayesianClassifier
from skbayes._estimators.docstrings import public
from skbayes._estimators.fitting import Seed
from skbayes._estimators.linear import LinearEstimator


@public
class BayesianLogisticClassifier(BayesianClassifier, LinearEstimator):
    """Bayesian logistic regression, or softmax regression for more than two classes.

    Numeric columns are linear, ordered categoricals have monotonic effects, other labels get a
    coefficient per level, and group columns get partially pooled intercepts.

    Parameters
    ----------
    ordinal_features : list, "from_dtype", "auto" or None, default="from_dtype"
        The columns with a monotonic effect: names, indices or a mask. "from_dtype" takes the
        ordered categoricals; "auto" adds numeric columns with 3 to 20 distinct values.
    {linear_parameters}
    {class_weight}
    {common_parameters}

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels.
    {linear_attributes}
    {common_attributes}

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skbayes import BayesianLogisticClassifier
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> model = BayesianLogisticClassifier(random_state=0).fit(X, y)
    >>> model.predict([[0.0, 1.0], [1.0, -0.5]])
    array([0, 1])
    >>> model.predict_proba_interval(X).shape
    (100, 2, 2)
    """

    def __init__(
        self,
        *,
        ordinal_features: Any = "from_dtype",
        prior_scale: float | str | None = None,
        prior: str = "auto",
        categories: Mapping[Any, Any] | None = None,
        monotonic_cst: Any = None,
        concentration: float | Mapping[Any, Any] = 1.0,
        smooth_features: Any = None,
        interactions: Any = None,
        group_features: Any = None,
        group_slopes: Mapping[Any, Any] | None = None,
        group_scale: float | str = "auto",
        offset_feature: str | int | None = None,
        exposure_feature: str | int | None = None,
        class_weight: dict[Any, float] | str | None = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        intercept_scale: float | str = "auto",
        draws: int = 1000,
        chains: int = 4,
        tune: int | str = "auto",
        target_accept: float | str = "auto",
        device: str = "auto",
        progressbar: bool | str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.ordinal_features = ordinal_features
        self.prior_scale = prior_scale
        self.prior = prior
        self.categories = categories
        self.monotonic_cst = monotonic_cst
        self.concentration = concentration
        self.smooth_features = smooth_features
        self.interactions = interactions
        self.group_features = group_features
        self.group_slopes = group_slopes
        self.group_scale = group_scale
        self.offset_feature = offset_feature
        self.exposure_feature = exposure_feature
        self.class_weight = class_weight
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.intercept_scale = intercept_scale
        self.draws = draws
        self.chains = chains
        self.tune = tune
        self.target_accept = target_accept
        self.device = device
        self.progressbar = progressbar
        self.random_state = random_state
