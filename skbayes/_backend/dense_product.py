"""A few rows of coefficients times a constant matrix, with a gradient that reads it as stored."""

from collections.abc import Callable
from typing import Any

import jax
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph


class DenseProduct(OpFromGraph):
    """(outputs, size) @ (size, count), in the precision that the matrix has at run time."""


def multiply_dense(coefficients: Any, matrix: Any) -> Any:
    """For PyTensor variables. `matrix` must not depend on a sampled variable."""
    inputs = [pt.dmatrix(), pt.dmatrix()]
    return DenseProduct(inputs, [inputs[0] @ inputs[1]])(coefficients, matrix)


def convert_dense_product(op: DenseProduct, **options: Any) -> Callable[..., Any]:
    return _multiply


@jax.custom_vjp
def _multiply(coefficients: Any, matrix: Any) -> Any:
    return (coefficients.astype(matrix.dtype) @ matrix).astype(coefficients.dtype)


def _compute_gradient(matrix: Any, cotangent: Any) -> tuple[Any, None]:
    """JAX's own gradient multiplies by the transposed matrix, at two to five times the cost."""
    columns = cotangent.astype(matrix.dtype).T
    if len(cotangent) == 1:
        return (matrix @ columns[:, 0])[None].astype(cotangent.dtype), None
    # Without the barriers, XLA would fold both transposes into the product.
    gradient = jax.lax.optimization_barrier(matrix @ jax.lax.optimization_barrier(columns))
    return gradient.T.astype(cotangent.dtype), None


_multiply.defvjp(lambda values, matrix: (_multiply(values, matrix), matrix), _compute_gradient)


@jax.custom_vjp
def multiply_symmetric(vector: Any, axes: Any, eigenvalues: Any) -> Any:
    """axes' diag(`eigenvalues`) axes `vector`, in the precision of `axes`. They are constants."""
    projection = axes @ vector.astype(axes.dtype)
    return _multiply((projection * eigenvalues)[None], axes)[0]


multiply_symmetric.defvjp(
    lambda vector, *matrix: (multiply_symmetric(vector, *matrix), matrix),
    lambda matrix, cotangent: (multiply_symmetric(cotangent, *matrix), None, None),
)
