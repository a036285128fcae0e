"""Counts with mean exp(eta): Poisson, and negative binomial."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import compute_moments
from skbayes._lazy import pm, pt, stats
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.families.base import NumericFamily
from skbayes._model.families.negative_binomial_distribution import NegativeBinomialDistribution
from skbayes._model.families.precision import MAX_PRECISION, PrecisionLink
from skbayes._model.families.ratio import RatioFamily
from skbayes._model.families.special import compute_log_gamma
from skbayes._model.families.tails import compute_beta_log_tail, compute_gamma_log_tail
from skbayes._model.links import Link, Log
from skbayes._model.reparameterization import Prior
from skbayes._model.scaling import OutcomeScale
from skbayes._model.tensors import Tensor, Tensors, log_sigmoid

MAX_SAMPLED_MEAN = 1e18  # a larger count would overflow int64


@dataclass(frozen=True, kw_only=True)
class CountFamily(NumericFamily):
    link: Link = Log()  # noqa: RUF009

    is_discrete = True
    is_nonnegative = True

    @abstractmethod
    def get_overdispersion(self, parameters: Any) -> Any:
        """The variance of y is mean + overdispersion * mean^2."""

    def check_target(self, y: np.ndarray) -> None:
        self.check_support(y, (y >= 0) & (y == y.round()), "counts (0, 1, 2, ...)")

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        mean, variance = compute_moments(rows["y"][:, None], rows["weight"])[:, 0]
        mean += 0.5 / rows["weight"].sum()  # positive even if every count is 0
        information = mean**2 / (max(mean, variance / 2) if self.dims else mean)
        return OutcomeScale(math.log(mean), 1.0, information, 1 / information, min(4 * mean, 1))

    def estimate_eta(self, y: Tensor, parameters: Tensors) -> tuple[Tensor, Tensor]:
        return pt.log(y + 0.5), 1 / (1 / (y + 0.5) + self.get_overdispersion(parameters))

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        # P(outcome >= k) is the lower tail of a gamma or beta variable of shape k.
        shape = pt.switch(is_upper & (y > 0), y, y + 1)
        if (dispersion := parameters.get("dispersion")) is None:
            log_tail = compute_gamma_log_tail(shape, eta, ~is_upper, variance)
        else:
            log_odds = eta - pt.log(dispersion)
            log_tail = compute_beta_log_tail(shape, dispersion, log_odds, ~is_upper, variance)
        return pt.switch(is_upper & pt.eq(y, 0), 0.0, log_tail)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        mean = self.link.invert(eta)
        return mean + self.get_overdispersion(parameters) * mean**2


@dataclass(frozen=True, kw_only=True)
class Poisson(CountFamily):
    name = "poisson"
    transforms = frozenset({"rotation", "swaps", "blocks"})

    def get_overdispersion(self, parameters: Any) -> Any:
        return 0.0

    def encode_outcome(self, y: np.ndarray, weight: np.ndarray) -> tuple[NumericFamily, Arrays]:
        """Whole numbers are counts with frequency weights. Any others are rates."""
        is_count = y == y.round()
        description = "counts (0, 1, 2, ...), or rates with their exposure in `sample_weight`"
        self.check_support(y, (y >= 0) & (is_count | (weight != 1).any()), description)
        if is_count.all():
            return super().encode_outcome(y, weight)
        return PoissonRate().encode_outcome(y, weight)

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        return y * eta - pt.exp(eta) - pt.gammaln(y + 1)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return _sample_poisson(self.link.invert(eta, pt))

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return stats.poisson, (self.link.invert(eta),)


@dataclass(frozen=True, kw_only=True)
class PoissonRate(RatioFamily):
    """y times the exposure is a Poisson count with mean exp(eta) times the exposure."""

    link: Link = Log()  # noqa: RUF009

    name = "poisson_rate"
    transforms = frozenset({"rotation", "swaps", "blocks"})
    is_selectable = False

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        scale = Poisson().estimate_scale(rows.with_rows(y=rows["y"] * rows["denominator"]))
        mean_exposure = np.average(rows["denominator"], weights=rows["weight"])
        return scale._replace(center=scale.center - math.log(mean_exposure))

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        return Poisson().compute_log_likelihood(*_to_counts(y, eta, parameters), {})

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        counts, eta = _to_counts(y, eta, parameters)
        return Poisson().compute_marginal_log_likelihood(counts, eta, variance, {})

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        return Poisson().compute_log_tail(*_to_counts(y, eta, parameters), variance, {}, is_upper)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        exposure = parameters["denominator"]
        return _sample_poisson(self.link.invert(eta, pt) * exposure) / exposure

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return stats.poisson, (self.link.invert(eta) * parameters["denominator"],)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.link.invert(eta) / parameters["denominator"]


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(CountFamily):
    name = "negative_binomial"
    transforms = frozenset({"rotation", "swaps", "blocks"})
    dims: ClassVar[Dims] = {"dispersion": ()}
    parameter_links: ClassVar[dict[str, Link]] = {"dispersion": PrecisionLink()}

    def get_overdispersion(self, parameters: Any) -> Any:
        return 1 / parameters["dispersion"]

    def build_parameter(self, name: str, context: BuildContext) -> Tensor:
        # brms's default.
        raw = Prior.from_distribution(pm.InverseGamma, "dispersion_raw", 0.4, 0.3, initval=1.0)
        bounded = raw.map(
            lambda raw: 1 / (1 / raw + 1 / MAX_PRECISION),
            lambda value: 1 / (1 / value - 1 / MAX_PRECISION),
            lambda raw: -2 * pt.log1p(raw / MAX_PRECISION),
        )
        return context.declare(name, bounded)

    def describe_prior(self, name: str, data: Dataset) -> PriorRow:
        return PriorRow(name, "InverseGamma(0.4, 0.3)")

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        dispersion = parameters["dispersion"]
        log_odds = eta - pt.log(dispersion)
        log_rising = compute_log_gamma(y + dispersion) - compute_log_gamma(dispersion)
        log_binomial = log_rising - pt.gammaln(y + 1)
        return log_binomial + y * log_odds + (y + dispersion) * log_sigmoid(-log_odds)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        dispersion = parameters["dispersion"]
        factor = pm.Gamma.dist(dispersion, dispersion, shape=eta.shape[0])
        return _sample_poisson(self.link.invert(eta, pt) * factor)

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        dispersion, mean = parameters["dispersion"], self.link.invert(eta)
        return NegativeBinomialDistribution(), (dispersion, dispersion / (dispersion + mean))


def _to_counts(y: Tensor, eta: Tensor, parameters: Tensors) -> tuple[Tensor, Tensor]:
    return y * parameters["denominator"], eta + pt.log(parameters["denominator"])


def _sample_poisson(mean: Tensor) -> Tensor:
    # As floats, like the observed y.
    return pm.Poisson.dist(pt.minimum(mean, MAX_SAMPLED_MEAN)).astype("float64")
