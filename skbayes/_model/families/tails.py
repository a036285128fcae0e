"""Log tail probabilities of gamma and beta variables, from which those of counts and t follow.

JAX's incomplete gamma function underflows in the far tail, and its incomplete beta function has no
gradient for the shapes. The log of a gamma variable and the logit of a beta variable have
log-concave densities, so one double exponential rule integrates either away from its mode.
"""

from collections.abc import Callable

import numpy as np

from skbayes._lazy import pt
from skbayes._model.families.special import (
    approximate_trigamma,
    compute_log_beta,
    compute_log_gamma,
)
from skbayes._model.links import Probit
from skbayes._model.tensors import Tensor, log_sigmoid

STEP = 0.2
_GRID = np.arange(-15, 28)[:, None] * STEP
NODES = np.exp(_GRID - np.exp(-_GRID))  # for an integral from 0 to infinity
WEIGHTS = STEP * NODES * (1 + np.exp(-_GRID))


def compute_normal_log_tail(score: Tensor, is_upper: Tensor) -> Tensor:
    return Probit().compute_log_cdf(pt.switch(is_upper, -score, score))


def compute_gamma_log_tail(
    shape: Tensor, log_x: Tensor, is_upper: Tensor, variance: Tensor | None = None
) -> Tensor:
    """The log probability that log Gamma(shape) + Normal(0, variance) is above or below `log_x`."""
    if variance is not None:
        moments = pt.psi(shape), approximate_trigamma(shape)
        return _add_normal_noise(
            lambda t: compute_gamma_log_tail(shape, t, is_upper), log_x, is_upper, moments, variance
        )
    x = pt.exp(log_x)
    is_above_mode = x > shape
    sign = pt.switch(is_above_mode, 1.0, -1.0)
    width = _round_width(1 / (sign * (x - shape) + pt.sqrt(x)))
    steps = pt.minimum(sign * width * NODES, 50.0)
    integral = width * (WEIGHTS * pt.exp(shape * steps - x * (pt.exp(steps) - 1))).sum(axis=0)
    log_tail = shape * log_x - x - compute_log_gamma(shape) + pt.log(integral)
    return _select_tail(log_tail, is_above_mode, is_upper)


def compute_beta_log_tail(
    a: Tensor, b: Tensor, logit_x: Tensor, is_upper: Tensor, variance: Tensor | None = None
) -> Tensor:
    """Likewise for logit Beta(a, b)."""
    if variance is not None:
        moments = pt.psi(a) - pt.psi(b), approximate_trigamma(a) + approximate_trigamma(b)
        return _add_normal_noise(
            lambda t: compute_beta_log_tail(a, b, t, is_upper), logit_x, is_upper, moments, variance
        )
    log_beta = compute_log_beta(a, b)
    # The upper tail is the lower tail of 1 - x.
    is_above_mode = logit_x > pt.log(a / b)
    a, b = pt.switch(is_above_mode, b, a), pt.switch(is_above_mode, a, b)
    logit_x = pt.switch(is_above_mode, -logit_x, logit_x)
    log_p, log_q = log_sigmoid(logit_x), log_sigmoid(-logit_x)
    p, q = pt.exp(log_p), pt.exp(log_q)
    width = _round_width(1 / (a * q - b * p + pt.sqrt((a + b) * p * q)))
    steps = -width * NODES
    ratios = pt.exp(a * steps - (a + b) * pt.log(q + p * pt.exp(steps)))
    log_tail = a * log_p + b * log_q - log_beta + pt.log(width * (WEIGHTS * ratios).sum(axis=0))
    return _select_tail(log_tail, is_above_mode, is_upper)


def _round_width(width: Tensor) -> Tensor:
    """The integral does not depend on the width of the rule, so this spares it a gradient."""
    return pt.exp(pt.floor(4 * pt.log(width) + 0.5) / 4)


def _select_tail(log_tail: Tensor, is_above_mode: Tensor, is_upper: Tensor) -> Tensor:
    complement = pt.log1p(-pt.exp(pt.minimum(log_tail, -1e-12)))
    return pt.switch(pt.eq(is_above_mode, is_upper), log_tail, complement)


def _add_normal_noise(
    compute_log_tail: Callable[[Tensor], Tensor],
    x: Tensor,
    is_upper: Tensor,
    moments: tuple[Tensor, Tensor],
    noise_variance: Tensor,
) -> Tensor:
    """Interpolate between the rescaled variable and a normal one, to match three moments."""
    mean, variance = moments
    score = (x - mean) / pt.sqrt(variance + noise_variance)
    skewness_ratio = (variance / (variance + noise_variance)) ** 1.5
    rescaled = compute_log_tail(mean + score * pt.sqrt(variance))
    normal = compute_normal_log_tail(score, is_upper)
    return skewness_ratio * rescaled + (1 - skewness_ratio) * normal
