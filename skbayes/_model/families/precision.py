"""Families with a mean and a precision: a gamma outcome's `shape`, or a beta outcome's `phi`.

brms's prior, Gamma(0.01, 0.01), is flat in the logarithm up to about 100. Beyond that its
exponential tail overrides the data, and most of its mass is below 1e-10. The density here,
proportional to 1 / ((x + LOWER) (x + UPPER)), has the same plateau and power-law tails.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import compute_moments
from skbayes._lazy import pm, pt
from skbayes._model.component import BuildContext, PriorRow
from skbayes._model.families.base import NumericFamily
from skbayes._model.links import CDFLink, Log
from skbayes._model.reparameterization import Prior
from skbayes._model.scaling import OutcomeScale, PriorScaling, estimate_unexplained_share
from skbayes._model.tensors import Tensor

LOWER, UPPER = 0.1, 100.0
MIN_PRECISION = 1e-4  # below this, NumPy refuses to sample large negative binomial counts
MAX_PRECISION = 1e8  # beyond this, differences of gammaln lose their precision
LOG_RANGE = math.log(UPPER / LOWER)


@dataclass(frozen=True)
class PrecisionLink(Log):
    """The log link, within the range where the likelihoods and samplers are accurate."""

    def invert(self, eta: Any, math: Any = np) -> Any:
        return math.exp(math.clip(eta, *np.log([MIN_PRECISION, MAX_PRECISION])))


@dataclass(frozen=True, kw_only=True)
class PrecisionFamily(NumericFamily):
    is_nonnegative = True

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        latent, weight = self.link.apply(rows["y"]), rows["weight"]
        mean, variance = compute_moments(latent[:, None], weight)[:, 0]
        variance = max(variance, 1 / MAX_PRECISION)
        # Effects move the link of the mean away from the average eta, and noise the mean link.
        center = (mean + float(self.link.apply(np.average(rows["y"], weights=weight)))) / 2
        noise = max(
            variance * min(estimate_unexplained_share(rows, latent), 0.5), 1 / MAX_PRECISION
        )
        information = (1 + math.sqrt(1 + 4 * noise)) / (2 * noise)  # about the inverse trigamma
        return OutcomeScale(center, 1.0, information, noise_variance=variance)

    def compute_constants(self, scaling: PriorScaling) -> Arrays:
        """The typical precision, on which the intercept of a predictor for it is centered."""
        (name,), outcome = self.dims, scaling.outcome
        ratio = 1.0  # of a row's information about eta to the precision
        if isinstance(self.link, CDFLink):
            ratio = self.link.invert(outcome.center) * self.link.invert(-outcome.center)
        precision = min(outcome.information / ratio, MAX_PRECISION)
        return {f"{name}_scale": precision if scaling.standardize else 1.0}

    def build_parameter(self, name: str, context: BuildContext) -> Tensor:
        max_level = 1 + math.log((MAX_PRECISION + LOWER) / (MAX_PRECISION + UPPER)) / LOG_RANGE
        level = Prior.from_distribution(pm.Uniform, f"{name}_raw", 0.0, max_level)
        prior = level.map(_compute_quantile, _compute_cdf, _compute_log_derivative)
        return context.declare(name, prior)

    def describe_prior(self, name: str, data: Dataset) -> PriorRow:
        return PriorRow(name, f"LogUniform({LOWER:g}, {UPPER:g}) * exp(Logistic(0, 1))")


def _compute_quantile(level: Tensor) -> Tensor:
    return -LOWER * pt.expm1(level * LOG_RANGE) / pt.expm1((level - 1) * LOG_RANGE)


def _compute_cdf(x: Tensor) -> Tensor:
    return (pt.log1p(x / LOWER) - pt.log1p(x / UPPER)) / LOG_RANGE


def _compute_log_derivative(level: Tensor) -> Tensor:
    x = _compute_quantile(level)
    return pt.log((x + LOWER) * (x + UPPER) * (LOG_RANGE / (UPPER - LOWER)))
