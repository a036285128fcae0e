"""y' C^-1 y + log det C, with a gradient that needs a quarter of the usual arithmetic."""

import numpy as np

from skbayes._lazy import import_lock, pt
from skbayes._model.tensors import Tensor

MIN_BLOCK_SIZE, MAX_BLOCK_COUNT = 48, 6


def compute_normal_deviance(covariance: Tensor, y: Tensor, size: int) -> Tensor:
    """`covariance` (size, size) must be symmetric as a function of whatever it depends on."""
    with import_lock:
        from skbayes._model.differentiated import ValueAndGradients
    inputs = [covariance.type(), y.type()]
    return ValueAndGradients(inputs, _differentiate(inputs[0], inputs[1], size))(covariance, y)[0]


def _differentiate(covariance: Tensor, y: Tensor, size: int) -> list[Tensor]:
    """The gradient in C is C^-1 - a a', where a = C^-1 y. It is folded onto one block triangle."""
    # The transpose of a symmetric matrix is already in LAPACK's column-major order.
    factor = pt.linalg.cholesky(covariance.T)
    whitened = pt.linalg.solve_triangular(factor, y, lower=True, b_ndim=1)
    solution = pt.linalg.solve_triangular(factor, whitened, lower=True, trans=1, b_ndim=1)
    block_count = int(np.clip(size // MIN_BLOCK_SIZE, 1, MAX_BLOCK_COUNT))
    blocks = []
    for indices in np.array_split(np.arange(size), block_count):
        # A trailing block of the inverse depends only on that block of the factor.
        start, count = int(indices[0]), len(indices)
        identity = pt.eq(pt.arange(size - start)[:, None], np.arange(count)).astype("float64")
        inverse = pt.linalg.cho_solve((factor[start:, start:], True), identity, b_ndim=2).T
        block = inverse - solution[start : start + count, None] * solution[start:]
        block *= np.where(np.arange(size - start) < count, 1.0, 2.0)
        blocks.append(pt.concatenate([pt.zeros((count, start)), block], axis=1))
    deviance = (whitened**2).sum() + 2 * pt.log(pt.diagonal(factor)).sum()
    return [deviance, pt.concatenate(blocks), 2 * solution]
