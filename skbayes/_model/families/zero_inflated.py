"""y is 0 with probability `zi`, and otherwise a count with mean exp(eta)."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import pm, pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.families.base import NumericFamily
from skbayes._model.families.counts import NegativeBinomial, Poisson
from skbayes._model.links import Link, Log
from skbayes._model.scaling import OutcomeScale
from skbayes._model.tensors import Tensor, Tensors, log_sigmoid


@dataclass(frozen=True, kw_only=True)
class ZeroInflated(NumericFamily):
    link: Link = Log()  # noqa: RUF009

    counts: ClassVar[Poisson | NegativeBinomial]
    is_discrete = True
    is_nonnegative = True

    def check_target(self, y: np.ndarray) -> None:
        self.check_support(y, (y >= 0) & (y == y.round()), "counts (0, 1, 2, ...)")

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        y, weight = rows["y"], rows["weight"]
        if not (y > 1).any():
            return self.counts.estimate_scale(rows)
        # E[y (y - 1)] / E[y] is the mean of the Poisson part. The zeros beyond it are left out.
        total, zero_weight = weight @ y, weight @ (y == 0)
        excess = np.clip(weight.sum() - total**2 / (weight @ (y * (y - 1))), 0, zero_weight)
        kept = np.where(y > 0, weight, weight * (1 - excess / (zero_weight or 1)))
        scale = self.counts.estimate_scale(rows.with_rows(weight=kept))
        return scale.scale_information(kept.sum() / weight.sum())

    def build_parameter(self, name: str, context: BuildContext) -> Tensor:
        if name != "zi":
            return self.counts.build_parameter(name, context)
        return pm.Uniform(name, 0.0, 1.0)

    def describe_prior(self, name: str, data: Dataset) -> PriorRow:
        if name != "zi":
            return self.counts.describe_prior(name, data)
        return PriorRow(name, "Beta(1, 1)")

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        log_mass = self.counts.compute_log_likelihood(y, eta, parameters)
        return _inflate(log_mass, pt.eq(y, 0), parameters)

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        log_mass = self.counts.compute_marginal_log_likelihood(y, eta, variance, parameters)
        return _inflate(log_mass, pt.eq(y, 0), parameters)

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        log_mass = self.counts.compute_log_tail(y, eta, variance, parameters, is_upper)
        return _inflate(log_mass, pt.eq(y, 0) | ~is_upper, parameters)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        is_count = pm.Bernoulli.dist(1 - parameters["zi"], shape=eta.shape[0])
        return is_count * self.counts.sample_outcome(eta, parameters)

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        distribution, arguments = self.counts.get_distribution(eta, parameters)
        return _InflatedDistribution(distribution), (parameters["zi"], *arguments)

    def compute_mean(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return (1 - parameters["zi"]) * self.link.invert(eta)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        zi, variance = parameters["zi"], self.counts.compute_variance(eta, parameters)
        return (1 - zi) * (variance + zi * self.link.invert(eta) ** 2)


@dataclass(frozen=True, kw_only=True)
class ZeroInflatedPoisson(ZeroInflated):
    name = "zero_inflated_poisson"
    transforms = frozenset({"rotation", "swaps", "blocks"})
    counts = Poisson()
    dims: ClassVar[Dims] = {"zi": ()}


@dataclass(frozen=True, kw_only=True)
class ZeroInflatedNegativeBinomial(ZeroInflated):
    name = "zero_inflated_negative_binomial"
    transforms = frozenset({"rotation", "swaps", "blocks"})
    counts = NegativeBinomial()
    dims: ClassVar[Dims] = {"dispersion": (), "zi": ()}
    parameter_links = NegativeBinomial.parameter_links


def _inflate(log_mass: Tensor, includes_zero: Tensor, parameters: Tensors) -> Tensor:
    """The log probability of an event whose log probability without inflation is `log_mass`."""
    log_zi, log_count = pt.log(parameters["zi"]), pt.log1p(-parameters["zi"]) + log_mass
    return pt.switch(includes_zero, log_zi - log_sigmoid(log_zi - log_count), log_count)


class _InflatedDistribution(NamedTuple):
    """The methods of a SciPy distribution that predictions use, with `zi` as the first argument."""

    counts: Any

    def cdf(self, values: Any, zi: Any, *arguments: Any) -> np.ndarray:
        return zi * (values >= 0) + (1 - zi) * self.counts.cdf(values, *arguments)

    def ppf(self, level: Any, zi: Any, *arguments: Any) -> np.ndarray:
        return self.counts.ppf(np.maximum(level - zi, 0) / (1 - zi), *arguments).clip(0)

    def mean(self, zi: Any, *arguments: Any) -> np.ndarray:
        return (1 - zi) * self.counts.mean(*arguments)

    def rvs(self, zi: Any, *arguments: Any, random_state: Any, size: Any) -> np.ndarray:
        values = self.counts.rvs(*arguments, random_state=random_state, size=size)
        return values * (random_state.random(size) >= zi)
