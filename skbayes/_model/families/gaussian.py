"""y ~ Normal(eta, sigma)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import pm, pt, stats
from skbayes._model.component import GAUSSIAN_LINEAR_TRANSFORMS, BuildContext, Dims, PriorRow
from skbayes._model.families.base import NumericFamily
from skbayes._model.families.tails import compute_normal_log_tail
from skbayes._model.links import Link, Log
from skbayes._model.reparameterization import Prior
from skbayes._model.scaling import PriorScaling
from skbayes._model.tensors import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class Gaussian(NumericFamily):
    name = "gaussian"
    transforms = GAUSSIAN_LINEAR_TRANSFORMS
    dims: ClassVar[Dims] = {"sigma": ()}
    parameter_links: ClassVar[dict[str, Link]] = {"sigma": Log()}

    def compute_constants(self, scaling: PriorScaling) -> Arrays:
        return {
            "sigma_scale": scaling.parameters["sigma_scale"] * scaling.y_unit,
            # Without a floor, a target that the predictor fits exactly has no proper posterior.
            "sigma_floor": 1e-6 * scaling.outcome.scale,
        }

    def build_parameter(self, name: str, context: BuildContext) -> Tensor:
        floor = context.data["sigma_floor"]
        noise = Prior.from_distribution(pm.HalfNormal, "sigma_raw")
        prior = noise.scale(context.data["sigma_scale"]).map(
            lambda noise: pt.sqrt(noise**2 + floor**2),
            # The bound keeps the density finite where rounding makes sigma equal to the floor.
            lambda sigma: pt.sqrt(pt.maximum(sigma**2 - floor**2, 1e-16 * floor**2)),
            lambda noise: -pt.log1p((floor / noise) ** 2) / 2,
        )
        return context.declare(name, prior)

    def describe_prior(self, name: str, data: Dataset) -> PriorRow:
        return PriorRow.with_scale(name, "HalfNormal({})", data["sigma_scale"])

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        sigma = parameters["sigma"]
        return -0.5 * ((y - eta) * (1 / sigma)) ** 2 - pt.log(sigma * math.sqrt(2 * math.pi))

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        sigma = pt.sqrt(parameters["sigma"] ** 2 + variance)
        return self.compute_log_likelihood(y, eta, parameters | {"sigma": sigma})

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        sigma = parameters["sigma"]
        sigma = sigma if variance is None else pt.sqrt(sigma**2 + variance)
        return compute_normal_log_tail((y - eta) / sigma, is_upper)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return pm.Normal.dist(eta, parameters["sigma"])

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return stats.norm, (eta, parameters["sigma"])
