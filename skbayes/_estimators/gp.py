"""Gaussian process classification."""

from typing import Any

import numpy as np

from skbayes._data.table import Table
from skbayes._estimators.classifier import BayesianClassifier
from skbayes._estimators.docstrings import public
from skbayes._estimators.fitting import Seed
from skbayes._estimators.gp_base import GPEstimator
from skbayes._estimators.gp_docstrings import describe_gp
from skbayes._estimators.ordered import OrderedClassifier
from skbayes._io.state import FittedState
from skbayes._model.families.base import Family
from skbayes._model.families.cumulative import Cumulative


@public
@describe_gp
class GPClassifier(OrderedClassifier, GPEstimator):
    """Gaussian process classifier whose hyperparameters are sampled too.

    f ~ GP(intercept, amplitude^2 k), with a logit link, or one softmax over all classes, or
    cutpoints for an ordered outcome.

    Parameters
    ----------
    prior_scale : float, default=2.0
        The amplitude ~ Gamma(2, scale=`prior_scale`). Larger allows surer probabilities.
    {gp_parameters}
    levels : list, optional
        The levels of an ordered outcome, lowest first: logit P(y <= k) = cutpoint_k - f. By
        default the classes are unordered, whatever the dtype of y.
    {class_weight}
    {common_parameters}

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels.
    levels_ : ndarray
        The same labels, lowest first. Only if `levels` was given.
    {gp_attributes}
    {common_attributes}

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skbayes import GPClassifier
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> model = GPClassifier(random_state=0).fit(X, y)
    >>> model.predict([[0.0, 1.0], [0.0, 0.2]])
    array([0, 1])
    >>> model.kernel_, model.approximation_
    ('rbf', 'exact')
    """

    def __init__(
        self,
        *,
        prior_scale: float = 2.0,
        kernel: Any = "auto",
        ard: bool | str = "auto",
        length_scale_prior: float | str = "auto",
        approximation: str = "auto",
        levels: Any = None,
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
        self.prior_scale = prior_scale
        self.kernel = kernel
        self.ard = ard
        self.length_scale_prior = length_scale_prior
        self.approximation = approximation
        self.levels = levels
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

    def _order_classes(
        self,
        observed: np.ndarray,
        codes: np.ndarray,
        weight: np.ndarray,
        original: Any,
        table: Table,
    ) -> np.ndarray:
        base: Any = BayesianClassifier if self.levels is None else OrderedClassifier
        return base._order_classes(self, observed, codes, weight, original, table)

    def _create_family(self, class_count: int) -> Family:
        if self.levels is None:
            return BayesianClassifier._create_family(self, class_count)
        return Cumulative(class_count=class_count)

    def _derive_attributes(self, state: FittedState) -> dict[str, Any]:
        attributes = super()._derive_attributes(state)
        if not isinstance(state.model.family, Cumulative):
            del attributes["levels_"]
        return attributes
