"""P(y <= k) = F(cutpoints[k] - eta)."""

from dataclasses import dataclass

import numpy as np

from skbayes._lazy import pt
from skbayes._model.families.base import OrderedFamily
from skbayes._model.tensors import Tensor, Tensors, get_math, one_hot

OUTER_CUTPOINT = 1e300  # infinity would make the gradient NaN


@dataclass(frozen=True, kw_only=True)
class Cumulative(OrderedFamily):
    name = "cumulative"
    transforms = frozenset({"rotation", "swaps", "blocks", "single_precision"})

    def compute_scores(self, shares: np.ndarray) -> np.ndarray:
        return 2 * shares.cumsum() - shares - 1  # P(y below the class) - P(y above it)

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        selection = one_hot(y, self.class_count).T
        return self.link.compute_log_interval(*_get_bounds(parameters), eta, selection)

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        selection, factor = one_hot(y, self.class_count).T, self.link.compute_attenuation(variance)
        lower, upper = (
            (b.clip(-1e9, 1e9) @ selection - eta) * factor for b in _get_bounds(parameters)
        )
        return pt.log(self.link.compute_interval(lower, upper, 0.0) + 1e-300)

    def compute_probabilities(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return self.link.compute_interval(*_get_bounds(parameters), eta[:, None])


def _get_bounds(parameters: Tensors) -> tuple[Tensor, Tensor]:
    cutpoints = parameters["cutpoints"]
    concatenate = get_math(cutpoints).concatenate
    outer = np.full((1, *tuple(cutpoints.shape)[1:]), OUTER_CUTPOINT)
    return concatenate([-outer, cutpoints]), concatenate([cutpoints, outer])
