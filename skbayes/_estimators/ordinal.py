"""Regression for an ordered outcome."""

from collections.abc import Mapping
from typing import Any

from skbayes._estimators.docstrings import public
from skbayes._estimators.fitting import Seed
from skbayes._estimators.linear import LinearEstimator
from skbayes._estimators.ordered import OrderedClassifier
from skbayes._estimators.parameters import Rule, one_of
from skbayes._model.families import FAMILIES
from skbayes._model.families.base import Family
from skbayes._model.links import LINKS, CDFLink


@public
class BayesianOrdinalClassifier(OrderedClassifier, LinearEstimator):
    """Bayesian regression for an ordered outcome; by default, logit P(y <= k) = cutpoint_k - eta.

    Parameters
    ----------
    levels : list, optional
        The outcome's levels, lowest first. By default they come from an ordered categorical y,
        or are its sorted numbers, with a warning if the data contradict that order. If y holds
        codes 0, 1, ... instead of these labels, as it does inside voting, stacking, bagging and
        `cross_val_predict`, the order of the codes is inferred; an ambiguous one is an error.
    family : {"cumulative", "sequential", "adjacent"}, default="cumulative"
        The probability that is F(cutpoint_k - eta): P(y <= k); P(y = k | y >= k), as in brms's
        `sratio`; or P(y = k | y is k or k + 1), as in its `acat`.
    link : {"logit", "probit"}, default="logit"
        F is the logistic or the standard normal cdf.
    ordinal_features : list, "from_dtype", "auto" or None, default="from_dtype"
        The columns with a monotonic effect: names, indices or a mask. "from_dtype" takes the
        ordered categoricals; "auto" adds numeric columns with 3 to 20 distinct values.
    {linear_parameters}
    {class_weight}
    {common_parameters}

    Attributes
    ----------
    levels_ : ndarray
        The outcome's levels, lowest first.
    classes_ : ndarray
        The same labels, sorted. The columns of `predict_proba` follow these.
    {linear_attributes}
    {common_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from skbayes import BayesianOrdinalClassifier
    >>> X = np.linspace(-3, 3, 90)[:, None]
    >>> noise = np.random.default_rng(0).logistic(size=90)
    >>> y = np.array(["low", "middle", "high"])[np.digitize(2 * X[:, 0] + noise, [-2, 2])]
    >>> model = BayesianOrdinalClassifier(levels=["low", "middle", "high"], random_state=0)
    >>> model.fit(X, y).predict([[-3], [0], [3]]).tolist()
    ['low', 'middle', 'high']
    """

    def __init__(
        self,
        *,
        levels: Any = None,
        family: str = "cumulative",
        link: str = "logit",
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
        self.levels = levels
        self.family = family
        self.link = link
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

    def _get_parameter_rules(self) -> dict[str, Rule]:
        families = [name for name, family in FAMILIES.items() if "cutpoints" in family.dims]
        links = [name for name, link in LINKS.items() if issubclass(link, CDFLink)]
        return super()._get_parameter_rules() | {
            "family": one_of(*families),
            "link": one_of(*links),
        }

    def _create_family(self, class_count: int) -> Family:
        family_type: Any = FAMILIES[self.family]
        return family_type(class_count=class_count, link=LINKS[self.link]())
