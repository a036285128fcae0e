"""y ~ Beta(mean phi, (1 - mean) phi), with mean F(eta)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skbayes._data.dataset import Arrays
from skbayes._lazy import pm, pt, stats
from skbayes._model.component import Dims
from skbayes._model.families.precision import PrecisionFamily, PrecisionLink
from skbayes._model.families.special import approximate_trigamma, compute_log_gamma
from skbayes._model.families.tails import compute_beta_log_tail
from skbayes._model.links import Link, Logit
from skbayes._model.tensors import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class Beta(PrecisionFamily):
    link: Link = Logit()  # noqa: RUF009

    name = "beta"
    transforms = frozenset({"rotation", "swaps", "blocks"})
    dims: ClassVar[Dims] = {"phi": ()}
    parameter_links: ClassVar[dict[str, Link]] = {"phi": PrecisionLink()}

    def check_target(self, y: np.ndarray) -> None:
        self.check_support(y, (y > 0) & (y < 1), "numbers strictly between 0 and 1")

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        a, b = self._compute_shapes(eta, parameters, pt)
        log_beta = (
            compute_log_gamma(a) + compute_log_gamma(b) - compute_log_gamma(parameters["phi"])
        )
        return (a - 1) * pt.log(y) + (b - 1) * pt.log1p(-y) - log_beta

    def estimate_eta(self, y: Tensor, parameters: Tensors) -> tuple[Tensor, Tensor]:
        return pt.log(y / (1 - y)), parameters["phi"] * y * (1 - y)

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        a, b = self._compute_shapes(eta, parameters, pt)
        if variance is not None:
            # The derivative of E[logit y] with respect to eta.
            gradient = (approximate_trigamma(a) + approximate_trigamma(b)) * a * b / (a + b)
            variance = variance * gradient**2
        return compute_beta_log_tail(a, b, pt.log(y / (1 - y)), is_upper, variance)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return pm.Beta.dist(*self._compute_shapes(eta, parameters, pt))

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return stats.beta, self._compute_shapes(eta, parameters)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.link.invert(eta) * self.link.invert(-eta) / (1 + parameters["phi"])

    def _compute_shapes(self, eta: Any, parameters: Any, math: Any = np) -> tuple[Any, Any]:
        a, b = (parameters["phi"] * self.link.invert(x, math) + 1e-100 for x in (eta, -eta))
        return a, b
