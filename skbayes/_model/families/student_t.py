"""y ~ StudentT(nu, eta, sigma)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import compute_robust_moments
from skbayes._lazy import pm, pt, stats
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.families.tails import compute_beta_log_tail
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class StudentT(Gaussian):
    name = "student_t"
    transforms = frozenset({"rotation", "interpolating_conjugation", "swaps", "blocks"})
    dims: ClassVar[Dims] = {"sigma": (), "nu": ()}

    def compute_target_moments(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return compute_robust_moments(y, weight)

    def build_parameter(self, name: str, context: BuildContext) -> Tensor:
        if name != "nu":
            return super().build_parameter(name, context)
        return context.declare(name, _create_excess_prior().shift(1))

    def describe_prior(self, name: str, data: Dataset) -> PriorRow:
        if name != "nu":
            return super().describe_prior(name, data)
        return PriorRow(name, "Gamma(2, rate=0.1), above 1")

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        return pm.logp(pm.StudentT.dist(parameters["nu"], sigma=parameters["sigma"]), y - eta)

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        nu, sigma = parameters["nu"], parameters["sigma"]
        if variance is not None:  # the same approximation as in the marginal likelihood
            sigma = pt.sqrt(sigma**2 + variance)
        logit = 2 * pt.arcsinh((y - eta) / (sigma * pt.sqrt(nu)))
        return compute_beta_log_tail(nu / 2, nu / 2, logit, is_upper)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return pm.StudentT.dist(parameters["nu"], mu=eta, sigma=parameters["sigma"])

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return stats.t, (parameters["nu"], eta, parameters["sigma"])

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        # One draw with nu <= 2 would make the predictive variance infinite.
        return super().compute_variance(eta, parameters | {"nu": parameters["nu"].clip(3)})


def _create_excess_prior() -> Prior:
    """nu - 1 under brms's default, Gamma(2, 0.1) above 1: proportional to nu exp(-0.1 nu)."""
    exponential = Prior.from_distribution(pm.Exponential, "nu_raw", 0.1)

    def compute_log_ratio(excess: Tensor) -> Tensor:
        return pt.log((1 + excess) / 11)

    def build() -> Tensor:
        excess = exponential.build()
        pm.Potential("nu_prior", compute_log_ratio(excess))
        return excess

    return replace(
        exponential,
        build=build,
        # That density is a mixture of Gamma(1, 0.1) and Gamma(2, 0.1).
        sample=lambda: pm.Gamma.dist(1.0 + pm.Bernoulli.dist(10 / 11), 0.1),
        compute_log_density=lambda x: exponential.compute_log_density(x) + compute_log_ratio(x),
    )
