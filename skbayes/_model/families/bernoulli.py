"""P(y = 1) = F(eta)."""

from dataclasses import dataclass

import numpy as np

from skbayes._model.families.base import ClassFamily
from skbayes._model.tensors import Tensor, Tensors, get_math


@dataclass(frozen=True, kw_only=True)
class Bernoulli(ClassFamily):
    name = "bernoulli"
    transforms = frozenset({"rotation", "swaps", "blocks", "single_precision", "structure_padding"})

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        return self.link.compute_log_cdf((2.0 * y - 1.0) * eta)

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        attenuated = eta * self.link.compute_attenuation(variance)
        return self.compute_log_likelihood(y, attenuated, parameters)

    def compute_probabilities(self, eta: Tensor, parameters: Tensors) -> Tensor:
        signs = np.reshape([-1.0, 1.0], (2,) + (1,) * (eta.ndim - 1))
        return self.link.invert(eta[:, None] * signs, get_math(eta))
