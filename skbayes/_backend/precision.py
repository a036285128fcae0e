"""A graph's work on rows in single precision, which halves its time."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, FunctionGraph

type _Tensor = Any  # a PyTensor variable

MAX_CONSTANT = 1e30  # a larger one stands for infinity, and must stay finite when multiplied by 0


def lower_precision(
    graph: FunctionGraph, parameters: Collection[_Tensor], rows: Mapping[_Tensor, str]
) -> list[_Tensor]:
    """The graph's outputs, with float32 for whatever depends on both `parameters` and `rows`.

    Sums to a scalar, and all that follows them, stay in float64. `rows` gives the dtype of each
    one's array, since `pm.Data` declares every float array as float64.
    """
    on_parameters, on_rows = set(parameters), set(rows)
    replaced = {value: value.astype(dtype) for value, dtype in rows.items() if dtype == "float32"}
    for node in graph.toposort():
        inputs = [replaced.get(value, value) for value in node.inputs]
        has_parameters, has_rows = (not s.isdisjoint(node.inputs) for s in (on_parameters, on_rows))
        is_array = all(output.ndim for output in node.outputs)
        if has_parameters:
            on_parameters.update(node.outputs)
        if has_rows and is_array:
            on_rows.update(node.outputs)
        if has_parameters and has_rows and is_array:
            outputs = _apply_in_float32(node.op, inputs, [v in on_parameters for v in node.inputs])
        elif inputs != node.inputs:
            pairs = zip(inputs, node.inputs, strict=True)
            inputs = [old if new is old else new.astype(old.dtype) for new, old in pairs]
            outputs = node.op.make_node(*inputs).outputs
        else:
            continue
        replaced.update(zip(node.outputs, outputs, strict=True))
    return [replaced.get(output, output) for output in graph.outputs]


def _apply_in_float32(op: Any, inputs: Sequence[_Tensor], is_varying: list[bool]) -> list[_Tensor]:
    is_converted = inputs[0].dtype == "float64"
    # An input can also be None or a slice, which have no dtype.
    inputs = [_to_float32(v) if getattr(v, "dtype", None) == "float64" else v for v in inputs]
    if isinstance(op, pt.math.Dot) and is_varying == [False, True] and is_converted:
        # XLA multiplies fastest along the contiguous axis, and the rows are the long one. The
        # conversion copies the matrix anyway, so transposing it is free.
        matrix, values = inputs
        return [op(values.T, matrix.T).T]
    return op.make_node(*inputs).outputs


def _to_float32(value: _Tensor) -> _Tensor:
    if isinstance(value, Constant):
        return pt.constant(np.clip(value.data, -MAX_CONSTANT, MAX_CONSTANT), dtype="float32")
    return value.clip(-MAX_CONSTANT, MAX_CONSTANT).astype("float32")
