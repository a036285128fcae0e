"""log E[likelihood(eta + e)] for e ~ Normal(0, variance), by Gauss-Hermite quadrature."""

import numpy as np
from scipy import special

from skbayes._lazy import pt
from skbayes._model.reparameterization import TensorFunction
from skbayes._model.tensors import Tensor, get_math

NODE_COUNT, ADAPTIVE_NODE_COUNT = 15, 7
NEWTON_STEP_COUNT = 2


def integrate_likelihood(
    compute_log_likelihood: TensorFunction,
    eta: Tensor,
    variance: Tensor,
    estimate: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """`compute_log_likelihood` maps eta (nodes, rows) to an array of that shape.

    A likelihood that is narrower than e would fall between fixed nodes. Given an `estimate` of its
    mode and precision, the nodes follow the integrand, which must then be log-concave.
    """
    sd = pt.sqrt(variance + 1e-300)

    def evaluate(scores: Tensor) -> Tensor:
        return compute_log_likelihood(eta + scores * sd)

    nodes, weights = special.roots_hermitenorm(ADAPTIVE_NODE_COUNT if estimate else NODE_COUNT)
    nodes, log_weights = nodes[:, None], np.log(weights / weights.sum())[:, None]
    if estimate is None:
        return log_sum_exp(evaluate(nodes) + log_weights)
    mode, precision = estimate
    width = (1 + precision * variance) ** -0.5
    center = precision * sd * (mode - eta) * width**2
    for _ in range(NEWTON_STEP_COUNT):
        values = evaluate(center + width * np.array([[-1.0], [0.0], [1.0]]))
        gradient = (values[2] - values[0]) / (2 * width) - center
        curvature = 1 + pt.maximum(2 * values[1] - values[0] - values[2], 0) / width**2
        center, width = center + gradient / curvature, curvature**-0.5
    scores = center + width * nodes
    return log_sum_exp(evaluate(scores) + (nodes**2 - scores**2) / 2 + log_weights) + pt.log(width)


def log_sum_exp(values: Tensor) -> Tensor:
    """Over the first axis. The lowering omits the rewrite that stabilizes `pt.logsumexp`."""
    math = get_math(values)
    # Rounding stops the derivative of the maximum, which cancels but can compile to 0 / 0.
    shift = math.floor(values.max(axis=0))
    return shift + math.log(math.exp(values - shift).sum(axis=0))
