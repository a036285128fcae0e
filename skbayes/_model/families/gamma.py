"""y ~ Gamma(shape, rate = shape / mean), with mean exp(eta)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skbayes._data.dataset import Arrays
from skbayes._lazy import pm, pt, stats
from skbayes._model.component import Dims
from skbayes._model.families.precision import PrecisionFamily, PrecisionLink
from skbayes._model.families.special import compute_log_gamma
from skbayes._model.families.tails import compute_gamma_log_tail
from skbayes._model.links import Link, Log
from skbayes._model.tensors import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class Gamma(PrecisionFamily):
    link: Link = Log()  # noqa: RUF009

    name = "gamma"
    transforms = frozenset({"rotation", "swaps", "blocks"})
    dims: ClassVar[Dims] = {"shape": ()}
    parameter_links: ClassVar[dict[str, Link]] = {"shape": PrecisionLink()}

    def check_target(self, y: np.ndarray) -> None:
        self.check_support(y, y > 0, "positive numbers")

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        shape, residual = parameters["shape"], pt.log(y) - eta
        constant = shape * pt.log(shape) - compute_log_gamma(shape)
        return shape * (residual - pt.exp(residual)) + constant - pt.log(y)

    def estimate_eta(self, y: Tensor, parameters: Tensors) -> tuple[Tensor, Tensor]:
        return pt.log(y), parameters["shape"]

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        shape = parameters["shape"]
        return compute_gamma_log_tail(shape, pt.log(y) + pt.log(shape) - eta, is_upper, variance)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        shape = parameters["shape"]
        return pm.Gamma.dist(shape, shape * self.link.invert(-eta, pt))

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        shape = parameters["shape"]
        return stats.gamma, (shape, 0.0, self.link.invert(eta).clip(1e-290) / shape)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.link.invert(eta) ** 2 / parameters["shape"]
