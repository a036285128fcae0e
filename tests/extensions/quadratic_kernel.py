"""k(a, b) = (offset + a'b)^2, which has no length scale and no unit diagonal."""

from dataclasses import dataclass

from skbayes._model.kernels.base import Hyperparameter, Kernel


@dataclass(frozen=True, kw_only=True)
class Quadratic(Kernel):
    name = "quadratic"
    hyperparameters = (Hyperparameter("offset"),)

    def compute_matrix(self, A, B, values, dtype):
        return ((values["offset"][0] + A @ B.T) ** 2).astype(dtype)

    def compute_diagonal(self, A, values):
        return (values["offset"][0] + (A * A).sum(axis=1)) ** 2
