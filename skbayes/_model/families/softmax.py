"""P(y = k) is proportional to exp(eta[k]). No class is a baseline."""

from dataclasses import dataclass

from skbayes._data.dataset import Dataset
from skbayes._lazy import pt
from skbayes._model.families.base import ClassFamily
from skbayes._model.scaling import OutcomeScale
from skbayes._model.tensors import Tensor, Tensors, get_math, one_hot


@dataclass(frozen=True, kw_only=True)
class Softmax(ClassFamily):
    name = "softmax"
    transforms = frozenset({"rotation", "swaps", "blocks", "single_precision"})

    @property
    def class_shape(self) -> tuple[int, ...]:
        return (self.class_count,)

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        shares, contrast_count = self.compute_class_shares(rows), self.class_count - 1
        information = (1 - shares @ shares) / contrast_count
        return OutcomeScale(noise_variance=1 / information, row_efficiency=1 / contrast_count)

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        shifted = eta.T - pt.floor(eta.T.max(axis=0))  # rounding spares the maximum's derivative
        observed = (one_hot(y, self.class_count).T * shifted).sum(axis=0)
        return observed - pt.log(pt.exp(shifted).sum(axis=0))

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        # The log odds of two classes have twice the variance of one class's predictor.
        attenuated = eta * self.link.compute_attenuation(2 * variance)[:, None]
        return self.compute_log_likelihood(y, attenuated, parameters)

    def compute_probabilities(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return get_math(eta).special.softmax(eta, axis=1)
