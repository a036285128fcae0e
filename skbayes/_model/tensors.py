"""Type aliases for symbolic values, and operations on them that have fast gradients."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

from skbayes._lazy import pt

type Tensor = Any  # a PyTensor variable
type Tensors = dict[str, Tensor]

MAX_SELECTION_MATRIX_SIZE = 4096

# The part of `pytensor.tensor` that the formulas of a prediction use.
_NUMPY_MATH = SimpleNamespace(
    concatenate=np.concatenate,
    erfc=special.erfc,
    erfcx=special.erfcx,
    exp=np.exp,
    expm1=np.expm1,
    floor=np.floor,
    log=np.log,
    log1p=np.log1p,
    minimum=np.minimum,
    sigmoid=special.expit,
    special=special,
    switch=np.where,
)


def get_math(values: Any) -> Any:
    """The functions for `values`, so that one formula serves both tensors and arrays of draws."""
    return _NUMPY_MATH if isinstance(values, np.ndarray) else pt


def log_sigmoid(x: Tensor, precise: bool = False) -> Tensor:
    """With an absolute error of 1e-16; with `precise`, a relative one, which is much slower."""
    # One exp and one log, and a gradient that is correct at 0, unlike those of abs and minimum.
    math, is_positive = get_math(x), x > 0
    small = math.exp(math.switch(is_positive, -x, x))
    return math.switch(is_positive, 0, x) - (math.log1p(small) if precise else math.log(1 + small))


def take(values: Any, index: np.ndarray) -> Any:
    """values[index], for a constant index.

    The gradient of indexing is a scatter, which prevents the compiler from fusing a small model's
    sampling loop. A product with a selection matrix does not.
    """
    size = index.max() + 1
    if isinstance(values, np.ndarray) or size * len(index) > MAX_SELECTION_MATRIX_SIZE:
        return values[index]
    return np.eye(size)[index] @ values[:size]


def one_hot(codes: Tensor, count: int) -> Tensor:
    """(len(codes), count)."""
    return pt.eq(codes[:, None], np.arange(count)).astype("float64")


def dot(matrix: Any, values: Any) -> Any:
    """Contract `matrix` with the first axis of `values`, whatever axes follow it."""
    if values.ndim <= 2:
        return matrix @ values
    return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def scale_rows(values: Any, factors: Any) -> Any:
    """Multiply along the first axis."""
    return (values.T * factors).T
