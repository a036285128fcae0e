"""Regression with monotonic effects."""

from collections.abc import Mapping
from typing import Any

from sklearn.utils import Tags

from skbayes._estimators.docstrings import public
from skbayes._estimators.fitting import Seed
from skbayes._estimators.linear import LinearEstimator
from skbayes._estimators.regression import BayesianRegressor


@public
class MonotonicOrdinalRegressor(BayesianRegressor, LinearEstimator):
    """Bayesian regression in which each ordinal column has a monotonic effect of learned shape.

    This is the model of brms's `mo()`. Other numeric columns are linear, other labels get a
    coefficient per level, and group columns get partially pooled intercepts.

    Parameters
    ----------
    family : str, default="gaussian"
        The distribution of y. For real numbers: "gaussian" or "student_t". For positive ones:
        "lognormal" or "gamma". Between 0 and 1: "beta", or "binomial" with the trials in
        `sample_weight`. For counts: "poisson", "negative_binomial", "zero_inflated_poisson" or
        "zero_inflated_negative_binomial". "poisson" also takes rates, with the exposures in
        `sample_weight`.
    sigma_scale : float, default=1.0
        The noise scale sigma ~ HalfNormal(`sigma_scale`).
    sigma_features : list of names, indices or booleans, optional
        Columns that predict log sigma, or the log of the family's dispersion. Each has the same
        kind of term there as in the main predictor.
    bins : "auto", int, array-like or None, default="auto"
        The bins of `predict_proba`. "auto" is one per observed value if y has at most 20, all
        whole numbers, and otherwise quartiles. An integer asks for that many quantile bins, an
        array gives the cut points, and None removes the method.
    ordinal_features : list, "from_dtype", "auto" or None, default="auto"
        The columns with a monotonic effect: names, indices or a mask. "from_dtype" takes the
        ordered categoricals; "auto" adds numeric columns with 3 to 20 distinct values.
    {linear_parameters}
    {common_parameters}

    Attributes
    ----------
    bin_edges_ : ndarray
        The edges of the bins, from -inf to inf. A bin includes its upper edge.
    {linear_attributes}
    {common_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from skbayes import MonotonicOrdinalRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(4, size=(400, 1))
    >>> y = np.array([0, 3, 4, 4])[X[:, 0]] + rng.normal(size=400)
    >>> model = MonotonicOrdinalRegressor(random_state=0).fit(X, y)
    >>> model.effects_[0].round().tolist()
    [0.0, 3.0, 4.0, 4.0]
    """

    def __init__(
        self,
        *,
        family: str = "gaussian",
        sigma_scale: float = 1.0,
        sigma_features: Any = None,
        bins: Any = "auto",
        ordinal_features: Any = "auto",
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
        self.family = family
        self.sigma_scale = sigma_scale
        self.sigma_features = sigma_features
        self.bins = bins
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags
