"""A model's priors as NumPy functions of many draws at once: samples and log densities.

PyMC draws one sample per call, and compiling its function takes seconds. Here the graph is
vectorized over the draws, so an interpreter without any rewrites is fast enough.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import FunctionGraph, ancestors, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.random.op import RandomVariable

from skbayes._data.dataset import Arrays
from skbayes._model.component import BuildContext
from skbayes._model.model import Model
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors

INTERPRETER = Mode(linker="py", optimizer=None)


@dataclass
class _ForwardContext(BuildContext):
    declared: dict[str, tuple[Tensor, Prior]] = field(default_factory=dict)

    def declare(self, name: str, prior: Prior) -> Tensor:
        value = prior.sample().copy()
        self.declared[pm.modelcontext(None).name_for(name)] = value, prior
        return value


class _ModelWithoutLikelihood(Model):
    def build_likelihood(self, context: BuildContext) -> None:
        pass


class PriorGraph:
    """`arrays` are the constants of a fit, and the row arrays of any rows."""

    def __init__(self, model: Model, arrays: Arrays) -> None:
        with pytensor.config.change_flags(floatX="float64"), pm.Model(model=None) as pymc_model:
            data = {k: pt.constant(v, dtype=np.result_type(v).name) for k, v in arrays.items()}
            context = _ForwardContext(data, public_arrays=arrays)
            parts = {part.name: getattr(model, part.name) for part in fields(model)}
            variables = _ModelWithoutLikelihood(**parts).build_variables(context)
        if pymc_model.potentials:
            names = [potential.name for potential in pymc_model.potentials]
            raise NotImplementedError(f"The potentials {names} are not part of a declared prior.")
        self.variables: Tensors = {name: pt.as_tensor(variables[name]) for name in model.dims}
        self.declared = context.declared
        self.plain: Tensors = {variable.name: variable for variable in pymc_model.free_RVs}

    def prepare_sampler(self, batch_size: int, rng: np.random.Generator) -> Callable[[], Arrays]:
        """A function that returns new draws (..., `batch_size`) of the variables of `dims`."""
        graph = FunctionGraph(outputs=list(self.variables.values()), copy_inputs=False)
        in2out(_inline_graph, ignore_newtrees=False).rewrite(graph)
        batched: dict[Tensor, Tensor] = {}
        generators = []
        for node in graph.toposort():
            if isinstance(op := node.op, RandomVariable):
                value, parameters = node.outputs[1], list(op.dist_params(node))
                shape = value.type.shape[: op.batch_ndim(node)]
                if None in shape:
                    shape = value.shape.eval(mode=INTERPRETER)[: len(shape)]
                generators.append(pt.random.type.random_generator_type())
                parameters = vectorize_graph(parameters, batched)
                new = op.make_node(generators[-1], (batch_size, *shape), *parameters)
                batched[value] = new.outputs[1]
        function = _interpret(generators, vectorize_graph(graph.outputs, batched))

        def sample() -> Arrays:
            values = function(*rng.spawn(len(generators)))
            return {
                name: _move_batch_axis(value, variable.ndim, batch_size)
                for (name, variable), value in zip(self.variables.items(), values, strict=True)
            }

        return sample

    def compute_log_densities(self, draws: Arrays, skipped: Collection[str]) -> Arrays:
        """(draws,) for each variable of `draws` (..., draws), given its parents.

        A variable is left out if a fit does not keep its parents, as for a horseshoe's slopes.
        """
        free = {name: value for name, (value, _) in self.declared.items()} | self.plain
        free = {name: value for name, value in free.items() if name in draws}
        densities = {}
        with pytensor.config.change_flags(floatX="float64"):
            for name in (name for name in free if name not in skipped):
                if name in self.declared:
                    density = self.declared[name][1].compute_log_density(free[name])
                else:
                    density = pm.logp(free[name], free[name]).sum()
                upstream = set(ancestors([density], blockers=list(free.values())))
                if not upstream & set(self.plain.values()) - set(free.values()):
                    densities[name] = density
        inputs = {v: pt.tensor(dtype="float64", shape=(None, *v.type.shape)) for v in free.values()}
        function = _interpret(inputs.values(), vectorize_graph(list(densities.values()), inputs))
        values = function(*(np.moveaxis(draws[name], -1, 0) for name in free))
        draw_count = next(iter(draws.values())).shape[-1]
        return {k: np.broadcast_to(v, draw_count) for k, v in zip(densities, values, strict=True)}


@node_rewriter([OpFromGraph])
def _inline_graph(graph: FunctionGraph, node: Any) -> list[Tensor]:
    """PyMC wraps some distributions in a graph of their own, which cannot be vectorized."""
    return inline_ofg_node(node)


def _interpret(inputs: Collection[Tensor], outputs: Sequence[Tensor]) -> Callable[..., Any]:
    return pytensor.function(list(inputs), outputs, mode=INTERPRETER, on_unused_input="ignore")


def _move_batch_axis(values: np.ndarray, ndim: int, batch_size: int) -> np.ndarray:
    """To the end. A variable that is not random has none."""
    shape = (batch_size, *values.shape[values.ndim - ndim :])
    return np.moveaxis(np.broadcast_to(values, shape), 0, -1)
