"""Gaussian process regression."""

from typing import Any

from skbayes._estimators.docstrings import public
from skbayes._estimators.fitting import Seed
from skbayes._estimators.gp_base import GPEstimator
from skbayes._estimators.gp_docstrings import describe_gp
from skbayes._estimators.regression import BayesianRegressor


@public
@describe_gp
class GPRegressor(BayesianRegressor, GPEstimator):
    """Gaussian process regression whose hyperparameters are sampled too.

    f ~ GP(intercept, amplitude^2 k) is the mean of y, through the family's link.

    Parameters
    ----------
    family : str, default="gaussian"
        The distribution of y: any of `MonotonicOrdinalRegressor`'s.
    sigma_scale : float, default=1.0
        The noise scale sigma ~ HalfNormal(`sigma_scale`).
    bins : "auto", int, array-like or None, default="auto"
        The bins of `predict_proba`. "auto" is one per observed value if y has at most 20, all
        whole numbers, and otherwise quartiles. An integer asks for that many quantile bins, an
        array gives the cut points, and None removes the method.
    prior_scale : float, default=2.0
        The amplitude ~ Gamma(2, scale=`prior_scale`), in sds of a continuous y.
    {gp_parameters}
    {common_parameters}

    Attributes
    ----------
    bin_edges_ : ndarray
        The edges of the bins, from -inf to inf. A bin includes its upper edge.
    {gp_attributes}
    {common_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from skbayes import GPRegressor
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> y = 3 * np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 30)
    >>> GPRegressor(random_state=0).fit(X, y).predict([[1.57], [4.71]]).round()
    array([ 3., -3.])
    """

    def __init__(
        self,
        *,
        family: str = "gaussian",
        sigma_scale: float = 1.0,
        bins: Any = "auto",
        prior_scale: float = 2.0,
        kernel: Any = "auto",
        ard: bool | str = "auto",
        length_scale_prior: float | str = "auto",
        approximation: str = "auto",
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
        self.bins = bins
        self.prior_scale = prior_scale
        self.kernel = kernel
        self.ard = ard
        self.length_scale_prior = length_scale_prior
        self.approximation = approximation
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
