"""log y ~ Normal(eta, sigma)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import pm, pt, stats
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.links import Link, Log
from skbayes._model.scaling import OutcomeScale
from skbayes._model.tensors import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class LogNormal(Gaussian):
    link: Link = Log()  # noqa: RUF009

    name = "lognormal"
    transforms = frozenset({"log_outcome", "rotation", "swaps", "blocks"})
    is_nonnegative = True

    def check_target(self, y: np.ndarray) -> None:
        self.check_support(y, y > 0, "positive numbers")

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        return super().estimate_scale(rows.with_rows(y=np.log(rows["y"])))

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        return super().compute_log_likelihood(pt.log(y), eta, parameters) - pt.log(y)

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        return super().compute_log_tail(pt.log(y), eta, variance, parameters, is_upper)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return pm.LogNormal.dist(eta, parameters["sigma"])

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return stats.lognorm, (parameters["sigma"], 0.0, self.link.invert(eta).clip(1e-300))

    def compute_mean(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.link.invert(eta + parameters["sigma"] ** 2 / 2)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        variance = parameters["sigma"] ** 2
        return self.link.invert(eta + variance) ** 2 * -np.expm1(-variance)
