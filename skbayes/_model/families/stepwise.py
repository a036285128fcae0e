"""Ordered outcomes with one binary comparison per cutpoint. Their cutpoints need not increase."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._lazy import pt
from skbayes._model.families.base import OrderedFamily
from skbayes._model.families.quadrature import log_sum_exp
from skbayes._model.scaling import OutcomeScale
from skbayes._model.tensors import Tensor, Tensors, get_math


@dataclass(frozen=True, kw_only=True)
class StepwiseFamily(OrderedFamily):
    """Arrays are (classes or cutpoints, ..., rows), since the last axis is the fast one."""

    @abstractmethod
    def compute_log_probabilities(self, margins: Tensor) -> Tensor:
        """From eta - cutpoints."""

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        shares = self.compute_class_shares(rows)
        cumulative_information = (1 - (shares**3).sum()) / 3
        ratio = shares @ self.compute_scores(shares) ** 2 / cumulative_information
        return super().estimate_scale(rows).scale_information(ratio)

    def compute_probabilities(self, eta: Tensor, parameters: Tensors) -> Tensor:
        margins = eta - parameters["cutpoints"][:, None]
        return get_math(eta).exp(self.compute_log_probabilities(margins)).swapaxes(0, 1)


@dataclass(frozen=True, kw_only=True)
class Sequential(StepwiseFamily):
    """P(y = k | y >= k) = F(cutpoints[k] - eta): brms's sratio."""

    name = "sequential"
    transforms = frozenset({"rotation", "swaps", "blocks", "single_precision"})

    def compute_log_probabilities(self, margins: Tensor) -> Tensor:
        log_stop = self.link.compute_log_cdf(-margins)
        log_reach = _sum_preceding(self.link.compute_log_cdf(margins))
        return get_math(margins).concatenate([log_reach[:-1] + log_stop, log_reach[-1:]])

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        # A row passes the cutpoints below y, stops at the next, and does not meet the others.
        distance = y - pt.shape_padright(np.arange(self.class_count - 1), eta.ndim)
        signed = pt.switch(distance > 0, 1.0, -1.0) * _compute_margins(eta, parameters)
        return ((distance >= 0) * self.link.compute_log_cdf(signed)).sum(axis=0)

    def compute_scores(self, shares: np.ndarray) -> np.ndarray:
        hazards = shares / shares[::-1].cumsum()[::-1].clip(1e-12)
        return hazards.cumsum() - 1


@dataclass(frozen=True, kw_only=True)
class Adjacent(StepwiseFamily):
    """P(y = k | y is k or k + 1) = F(cutpoints[k] - eta): brms's acat."""

    name = "adjacent"
    transforms = frozenset({"rotation", "swaps", "blocks", "single_precision"})

    def compute_log_probabilities(self, margins: Tensor) -> Tensor:
        scores = _sum_preceding(self.link.compute_log_odds(margins))
        return scores - log_sum_exp(scores)

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        is_observed = pt.eq(y, pt.shape_padright(np.arange(self.class_count), eta.ndim))
        margins = _compute_margins(eta, parameters)
        return (is_observed * self.compute_log_probabilities(margins)).sum(axis=0)

    def compute_scores(self, shares: np.ndarray) -> np.ndarray:
        codes = np.arange(self.class_count)
        return codes - shares @ codes


def _compute_margins(eta: Tensor, parameters: Tensors) -> Tensor:
    return eta - pt.shape_padright(parameters["cutpoints"], eta.ndim)


def _sum_preceding(values: Tensor) -> Tensor:
    """For each class, the sum of `values` at the cutpoints below it."""
    return get_math(values).concatenate([0 * values[:1], values.cumsum(axis=0)])
