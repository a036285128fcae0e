"""Links between a distribution's parameter and its predictor eta."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from skbayes._lazy import pt
from skbayes._model.component import Component, Registry
from skbayes._model.tensors import Tensor, get_math, log_sigmoid

MIN_VALUE, MAX_PROBABILITY = 1e-300, 1 - 2**-53
MAX_NORMAL_SCORE = 1e9  # so that its square is finite


@dataclass(frozen=True)
class Link(Component, ABC):
    @abstractmethod
    def invert(self, eta: Any, math: Any = np) -> Any:
        """The parameter. `math` is `numpy` or `pytensor.tensor`, to match `eta`."""

    @abstractmethod
    def apply(self, values: np.ndarray) -> np.ndarray:
        """eta for these values of the parameter. It is finite at the ends of their range too."""


@dataclass(frozen=True)
class Identity(Link):
    name = "identity"

    def invert(self, eta: Any, math: Any = np) -> Any:
        return eta

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values


@dataclass(frozen=True)
class Log(Link):
    name = "log"
    max_eta: ClassVar[float] = 340.0  # the square of its exponential is still finite

    def invert(self, eta: Any, math: Any = np) -> Any:
        return math.exp(math.minimum(eta, self.max_eta))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, MIN_VALUE))


@dataclass(frozen=True)
class CDFLink(Link):
    """The inverse is the cdf F of a symmetric latent error."""

    variance: ClassVar[float]  # of the normal distribution whose cdf is closest to F

    @abstractmethod
    def compute_log_cdf(self, x: Tensor) -> Tensor: ...

    def compute_log_odds(self, x: Tensor) -> Tensor:
        return self.compute_log_cdf(x) - self.compute_log_cdf(-x)

    @abstractmethod
    def compute_log_interval(
        self, lower: Tensor, upper: Tensor, eta: Tensor, selection: Tensor
    ) -> Tensor:
        """log(F(upper - eta) - F(lower - eta)); the one-hot `selection` is (intervals, rows)."""

    @abstractmethod
    def compute_interval(self, lower: Tensor, upper: Tensor, eta: Tensor) -> Tensor:
        """F(upper - eta) - F(lower - eta)."""

    def compute_attenuation(self, variance: Any) -> Any:
        """The factor a for which F(a eta) is close to E F(eta + e), e ~ Normal(0, `variance`)."""
        return (1 + variance * (1 / self.variance)) ** -0.5


@dataclass(frozen=True)
class Logit(CDFLink):
    """Intervals use F(b) - F(a) = F(b) F(-a) (1 - exp(a - b)), which has no cancellation."""

    name = "logit"
    variance = 2.8

    def invert(self, eta: Any, math: Any = np) -> Any:
        return special.expit(eta) if math is np else math.sigmoid(eta)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return special.logit(np.clip(values, MIN_VALUE, MAX_PROBABILITY))

    def compute_log_cdf(self, x: Tensor) -> Tensor:
        return log_sigmoid(x)

    def compute_log_odds(self, x: Tensor) -> Tensor:
        return x

    def compute_log_interval(
        self, lower: Tensor, upper: Tensor, eta: Tensor, selection: Tensor
    ) -> Tensor:
        log_gap = pt.log(-pt.expm1(lower - upper)) @ selection
        return log_sigmoid(upper @ selection - eta) + log_sigmoid(eta - lower @ selection) + log_gap

    def compute_interval(self, lower: Tensor, upper: Tensor, eta: Tensor) -> Tensor:
        math = get_math(upper)
        return math.sigmoid(upper - eta) * math.sigmoid(eta - lower) * -math.expm1(lower - upper)


@dataclass(frozen=True)
class Probit(CDFLink):
    name = "probit"
    variance = 1.0

    def invert(self, eta: Any, math: Any = np) -> Any:
        return special.ndtr(eta) if math is np else math.erfc(-eta * 0.5**0.5) / 2

    def apply(self, values: np.ndarray) -> np.ndarray:
        return special.ndtri(np.clip(values, MIN_VALUE, MAX_PROBABILITY))

    def compute_log_cdf(self, x: Tensor) -> Tensor:
        math, is_positive = get_math(x), x > 0
        distance = math.minimum(math.switch(is_positive, x, -x), MAX_NORMAL_SCORE)
        log_tail = math.log(math.erfcx(distance * 0.5**0.5) / 2) - distance**2 / 2
        return math.switch(is_positive, math.log(1 - math.exp(log_tail)), log_tail)

    def compute_log_interval(
        self, lower: Tensor, upper: Tensor, eta: Tensor, selection: Tensor
    ) -> Tensor:
        bounds = _reflect_to_lower_tail(lower @ selection - eta, upper @ selection - eta)
        log_lower, log_upper = map(self.compute_log_cdf, bounds)
        return log_upper + pt.log(MIN_VALUE - pt.expm1(log_lower - log_upper))

    def compute_interval(self, lower: Tensor, upper: Tensor, eta: Tensor) -> Tensor:
        lower, upper = _reflect_to_lower_tail(lower - eta, upper - eta)
        return self.invert(upper, get_math(upper)) - self.invert(lower, get_math(lower))


def _reflect_to_lower_tail(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """An interval of equal probability, at whose ends the cdf has full relative precision."""
    switch, is_reflected = get_math(upper).switch, lower + upper > 0
    return switch(is_reflected, -upper, lower), switch(is_reflected, -lower, upper)


LINKS = Registry[Link](Identity, Log, Logit, Probit)
