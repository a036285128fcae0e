"""A product with a zero-padded matrix, at a cost that follows its number of real columns.

The program holds one product for each of a few prefixes of the columns, and runs the shortest that
has all the real ones.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pytensor.tensor as pt
from pytensor.graph import Apply, Op


def take_prefixes(matrix: Any, widths: Sequence[int]) -> tuple[Any, ...]:
    """The first `widths` columns, transposed: a product is fastest along its long side."""
    return tuple(matrix[:, :width].T for width in widths)


@jax.custom_vjp
def multiply_prefix(vector: Any, column_count: Any, *prefixes: Any) -> Any:
    """matrix @ `vector`, where the columns of the matrix beyond `column_count` are zero."""

    def multiply(prefix: Any) -> Any:
        return (vector[None, : len(prefix)] @ prefix)[0]

    return _switch_prefix(multiply, column_count, prefixes)


def _switch_prefix(function: Any, column_count: Any, prefixes: Sequence[Any]) -> Any:
    index = sum((column_count > len(prefix)).astype("int32") for prefix in prefixes[:-1])
    return jax.lax.switch(index, [partial(function, prefix) for prefix in prefixes])


def _compute_gradient(arguments: Any, cotangent: Any) -> tuple[Any, ...]:
    vector, column_count, *prefixes = arguments

    def multiply(prefix: Any) -> Any:
        return jnp.pad(prefix @ cotangent, (0, len(vector) - len(prefix)))

    return _switch_prefix(multiply, column_count, prefixes), *[None] * (len(arguments) - 1)


multiply_prefix.defvjp(
    lambda *arguments: (multiply_prefix(*arguments), arguments), _compute_gradient
)


class PrefixProduct(Op):
    """The graph node of `multiply_prefix`."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.vector(dtype=inputs[0].dtype)])

    def perform(self, *arguments: Any) -> None:
        raise NotImplementedError("PrefixProduct runs only in JAX.")


class PrefixMatrix(NamedTuple):
    """A symbolic matrix whose columns beyond `column_count` are zero."""

    matrix: Any
    column_count: Any
    widths: tuple[int, ...]

    def __matmul__(self, vector: Any) -> Any:
        return PrefixProduct()(vector, self.column_count, *take_prefixes(self.matrix, self.widths))
