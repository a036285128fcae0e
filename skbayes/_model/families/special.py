"""Special functions of positive numbers, in forms that are several times faster than JAX's."""

import math

from skbayes._lazy import pt
from skbayes._model.tensors import Tensor

SHIFT = 8
STIRLING_COEFFICIENTS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


def compute_log_gamma(x: Tensor) -> Tensor:
    """Stirling's series at x + `SHIFT`, with an absolute error of 3e-13. x must be below 1e35."""
    shifted = x + SHIFT
    inverse, series = 1 / shifted, 0.0
    for coefficient in reversed(STIRLING_COEFFICIENTS):
        series = coefficient + series * inverse**2
    rising_factorial = math.prod((x + index for index in range(1, SHIFT)), start=x)
    stirling = (shifted - 0.5) * pt.log(shifted) - shifted + math.log(2 * math.pi) / 2
    return stirling + series * inverse - pt.log(rising_factorial)


def compute_log_beta(a: Tensor, b: Tensor) -> Tensor:
    return compute_log_gamma(a) + compute_log_gamma(b) - compute_log_gamma(a + b)


def approximate_trigamma(x: Tensor) -> Tensor:
    """The variance of log Gamma(x), to within 2%."""
    return 1 / (x + 0.5) + 1 / x**2
