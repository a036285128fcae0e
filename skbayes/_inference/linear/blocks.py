"""The density of tall data, one block of rows at a time.

A gradient reads X twice. Block by block, the second read comes from the CPU's cache. A term may opt
in if its parameters are cheap to recompute per block and it only multiplies by its row matrices.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skbayes._backend.devices import find_device, is_batched
from skbayes._backend.lowering import Density, lower_model
from skbayes._data.dataset import Arrays
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.drivers import ThreadedBatchDriver
from skbayes._mcmc.whitening import WhiteningAdapter
from skbayes._model.component import BuildContext
from skbayes._model.model import Model
from skbayes._model.sparse import CHUNK_ARRAYS
from skbayes._model.tensors import Tensor, Tensors

MIN_SIZE = 2**18  # floats; XLA would also split the sampling loop of a larger X into slower parts
MIN_SHARED_PASS_SIZE = 2**23
BLOCK_SIZE = 2**14
TRANSPOSE_SUFFIX = "_transpose"


class RowBlocks(ModelTransform):
    name = "blocks"

    def is_useful(self, problem: Problem) -> bool:
        is_tall = problem.data.row_count * problem.column_count > MIN_SIZE
        if not is_tall or CHUNK_ARRAYS[0] in problem.data or not problem.has_default_adapter:
            return False
        return not is_batched(find_device(problem.device, problem.gradient_cost))

    def apply(self, problem: Problem) -> Problem:
        is_uncached = problem.data.row_count * problem.column_count > MIN_SHARED_PASS_SIZE
        if is_uncached and not problem.model.family.class_shape:  # classes share a pass already
            problem = replace(problem, cpu_driver_type=ThreadedBatchDriver)
        return replace(problem, create_adapter=_create_adapter)


def _create_adapter(problem: Problem) -> tuple[Adapter, Any]:
    data, family, column_count = problem.data, problem.model.family, problem.column_count
    size = int(np.gcd(data.row_count, 2 ** max(int(np.log2(BLOCK_SIZE / column_count)), 6)))
    count = data.row_count // size
    blocks = {name: v.reshape(count, size, *v.shape[1:]) for name, v in data.row_arrays.items()}
    # Each block represents all of them, so the mean of their densities counts the prior once.
    blocks["weight"] = blocks["weight"] * count
    for name in problem.float32_rows & {*problem.matrix_names, "weight"}:
        blocks[name] = blocks[name].astype(np.float32)
    if family.is_classification:
        blocks["y"] = blocks["y"].astype(np.min_scalar_type(blocks["y"].max()))
    if (
        size > 4 * column_count and not family.class_shape
    ):  # a product is fastest along its long side
        blocks |= {n + TRANSPOSE_SUFFIX: blocks.pop(n).mT.copy() for n in problem.matrix_names}
    first_block = data.constants | {name: values[0] for name, values in blocks.items()}
    model = _TransposedModel(family, problem.model.predictors)
    density = lower_model(model, first_block, frozenset(blocks if problem.float32_rows else ()))
    adapter = WhiteningAdapter(BlockedDensity(density), problem.gradient_cost)
    return adapter, {"blocks": blocks, "constants": data.constants}


@dataclass(frozen=True)
class BlockedDensity:
    block_density: Density

    @property
    def size(self) -> int:
        return self.block_density.size

    def prepare(self, arrays: Arrays) -> Any:
        return arrays  # each block is prepared when it is read

    def evaluate(self, position: Any, constants: Arrays) -> tuple[Any, Arrays]:
        def evaluate_block(position: Any, rows: Arrays) -> tuple[Any, Arrays]:
            prepared = self.block_density.prepare(constants["constants"] | rows)
            return self.block_density.evaluate(position, prepared)

        def accumulate(total: Any, rows: Arrays) -> tuple[Any, None]:
            (logp, _), gradient = jax.value_and_grad(evaluate_block, has_aux=True)(fixed, rows)
            return (total[0] + logp, total[1] + gradient), None

        fixed, blocks = jax.lax.stop_gradient(position), constants["blocks"]
        (logp, gradient), _ = jax.lax.scan(accumulate, (0.0, jnp.zeros(self.size)), blocks)
        # The second term is zero, but it passes the gradient to the caller's differentiation.
        mean = (logp + gradient @ (position - fixed)) / len(blocks["weight"])
        return mean, evaluate_block(position, jax.tree.map(lambda array: array[0], blocks))[1]


class _TransposedMatrix(NamedTuple):
    transpose: Tensor

    def __matmul__(self, other: Tensor) -> Tensor:
        return (other[None] @ self.transpose)[0]  # for a 1-D operand XLA would transpose it back


@dataclass(frozen=True)
class _TransposedModel(Model):
    def build_variables(self, context: BuildContext) -> Tensors:
        matrices = {
            name.removesuffix(TRANSPOSE_SUFFIX): _TransposedMatrix(values)
            for name, values in context.data.items()
            if name.endswith(TRANSPOSE_SUFFIX)
        }
        return super().build_variables(replace(context, data=context.data | matrices))
