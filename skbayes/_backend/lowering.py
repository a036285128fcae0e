"""PyTensor graphs as JAX functions, with data as arguments so that one program serves many fits."""

import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph import Constant, FunctionGraph, clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape, Shape_i

from skbayes._backend.barrier import Barrier, materialize
from skbayes._backend.compilation import lock_graphs, run_compiled
from skbayes._backend.dense_product import DenseProduct, convert_dense_product
from skbayes._backend.precision import lower_precision
from skbayes._backend.prefix_product import PrefixProduct, multiply_prefix
from skbayes._data.dataset import Arrays
from skbayes._model.differentiated import ValueAndGradients
from skbayes._model.sparse import TRANSPOSED_SIZE, multiply
from skbayes._model.sparse_product import SparseProduct

type _Tensor = Any  # a PyTensor variable
type _DataSignature = tuple[tuple[str, str, int], ...]  # each array's name, dtype and ndim

_DISPATCH_PACKAGE = "pytensor.link.jax.dispatch"
_dispatch_modules: dict[str, ModuleType] = {}


class LowerableModel(Hashable, Protocol):
    """Equal models must build the same graph."""

    @property
    def dims(self) -> Mapping[str, Any]:
        """Its keys name the variables that `Density.evaluate` reports."""

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """The free variables that `Density.factorize` takes, in the order of its vector."""

    def build(self, arrays: Arrays, /) -> Any:
        """A `pm.Model` with one `pm.Data` variable for each of `arrays`, under the same name."""


class Density:
    """A model's log density in three stages, so that each runs only as often as it must.

    constants = prepare(arrays), once; factors = factorize(hyperparameters, constants), when the
    hyperparameters change; evaluate(position, constants, factors), at every step.
    `hyperparameters` and `position` are flat vectors of unconstrained values, and `size` is the
    length of `position`. `shapes` lists the unconstrained variables of both vectors, in order.
    """

    def __init__(
        self, model: LowerableModel, signature: _DataSignature, float32_rows: frozenset[str]
    ) -> None:
        placeholders = {name: np.ones((1,) * ndim, dtype) for name, dtype, ndim in signature}
        pymc_model = model.build(placeholders)
        values = {rv.name: pymc_model.rvs_to_values[rv] for rv in pymc_model.free_RVs}
        hyperparameter_values = [values.pop(name) for name in model.hyperparameters]
        all_values = [*hyperparameter_values, *values.values()]
        self.shapes = {value.name: value.type.shape for value in all_values}
        self._hyperparameter_shapes = [value.type.shape for value in hyperparameter_values]
        self._position_shapes = {name: value.type.shape for name, value in values.items()}
        self.size = sum(map(math.prod, self._position_shapes.values()))
        self._array_names, self._reported_names = list(placeholders), list(model.dims)

        reported = pymc_model.replace_rvs_by_values([pymc_model[name] for name in model.dims])
        arguments = {pymc_model[name]: pymc_model[name].type() for name in placeholders}
        outputs = clone_replace([_build_log_density(pymc_model), *reported], arguments)
        graph = _rewrite_graph([*all_values, *arguments.values()], outputs)
        if float32_rows:
            inputs = dict(zip(placeholders, graph.inputs[len(all_values) :], strict=True))
            rows = {inputs[name]: placeholders[name].dtype.name for name in float32_rows}
            outputs = lower_precision(graph, graph.inputs[: len(all_values)], rows)
            graph = FunctionGraph(graph.inputs, outputs, clone=True)

        hyperparameters = graph.inputs[: len(hyperparameter_values)]
        position = graph.inputs[len(hyperparameter_values) : len(all_values)]
        factors = _find_invariants(graph.outputs, position)
        constants = _find_invariants(factors, hyperparameters)
        factors = [factor for factor in factors if factor not in constants]
        self._prepare = _convert_subgraph(graph.inputs[len(all_values) :], constants)
        self._factorize = _convert_subgraph([*hyperparameters, *constants], factors)
        # A program calls this several times, and `jit` traces it once.
        self._evaluate = jax.jit(
            _convert_subgraph([*position, *constants, *factors], graph.outputs)
        )

    def prepare(self, arrays: Arrays) -> Any:
        return self._prepare(*(arrays[name] for name in self._array_names))

    def factorize(self, hyperparameters: Any, constants: Any) -> Any:
        return self._factorize(
            *_split_vector(hyperparameters, self._hyperparameter_shapes), *constants
        )

    def evaluate(self, position: Any, constants: Any, factors: Any = ()) -> tuple[Any, Arrays]:
        """The log density, and the variables that the model reports."""
        values = _split_vector(position, list(self._position_shapes.values()))
        log_density, *reported = self._evaluate(*values, *constants, *factors)
        # JAX would sort the keys of a plain dict.
        return log_density, OrderedDict(zip(self._reported_names, reported, strict=True))

    def get_indices(self, name: str) -> np.ndarray:
        """The indices in `position` of the free variable `name`; empty if it is not there."""
        sizes = [math.prod(shape) for shape in self._position_shapes.values()]
        return np.flatnonzero(np.repeat([name == other for other in self._position_shapes], sizes))


def _build_log_density(pymc_model: Any) -> _Tensor:
    """The data `<name>_mask`, if present, says which entries of the factor `name` are counted."""
    variables = [*pymc_model.basic_RVs, *pymc_model.potentials]
    masks = [pymc_model.named_vars.get(f"{variable.name}_mask") for variable in variables]
    factors = zip(pymc_model.logp(variables, sum=False), masks, strict=True)
    return pt.add(*((factor if mask is None else factor * mask).sum() for factor, mask in factors))


def lower_model(
    model: LowerableModel, arrays: Arrays, float32_rows: frozenset[str] = frozenset()
) -> Density:
    """The density of `model`, cached on it and on the names, dtypes and ndims of `arrays`.

    Its work on the row arrays that `float32_rows` names is in single precision.
    """
    signature = [
        (name, np.result_type(value).name, np.ndim(value)) for name, value in arrays.items()
    ]
    return _build_density(model, tuple(sorted(signature)), float32_rows)


def clear_model_cache() -> None:
    _build_density.cache_clear()


@lru_cache(maxsize=32)
def _build_density(
    model: LowerableModel, signature: _DataSignature, float32_rows: frozenset[str]
) -> Density:
    # Constants become JAX arrays here, so they need double precision too.
    with _use_jax_dispatch(), jax.enable_x64(True):
        return Density(model, signature, float32_rows)


def lower_formula(formula: Callable[..., _Tensor]) -> Callable[..., Any]:
    """`formula`, written for PyTensor variables and dicts of them, as a JAX function."""

    def evaluate(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        with _use_jax_dispatch():
            inputs = [pt.tensor(dtype=leaf.dtype.name, shape=leaf.shape) for leaf in leaves]
            graph = _rewrite_graph(inputs, [formula(*jax.tree.unflatten(structure, inputs))])
            return _convert_graph(graph)(*leaves)[0]

    return evaluate


def evaluate_formula(
    function: Callable[..., _Tensor], instance: Hashable, *arguments: Any
) -> np.ndarray:
    """Run `function(instance, *arguments)`, compiled once per equal `instance` and shape."""
    return run_compiled(_BoundFormula(function, instance), *arguments)


@dataclass(frozen=True)
class _BoundFormula:
    """Unlike a bound method, this compares its instance by equality and not by identity."""

    function: Callable[..., _Tensor]
    instance: Hashable

    def __call__(self, *arguments: Any) -> Any:
        return lower_formula(partial(self.function, self.instance))(*arguments)


@contextmanager
def _use_jax_dispatch() -> Iterator[None]:
    """Lock PyTensor, in float64, with its JAX dispatch package imported for this block only.

    Importing that package sets `jax_enable_x64` for the process, and some rewrites import it when
    they run. We undo the setting, but `pm.sample(nuts_sampler="numpyro")` relies on it. So our
    copy stays out of `sys.modules` between blocks, and the user's import runs afresh.
    """
    with lock_graphs(), pytensor.config.change_flags(floatX="float64"):
        if _DISPATCH_PACKAGE in sys.modules:  # imported by the user, or by an enclosing block
            yield
            return
        sys.modules.update(_dispatch_modules)
        try:
            if not _dispatch_modules:
                _import_jax_dispatch()
            yield
        finally:
            for name in [name for name in list(sys.modules) if name.startswith(_DISPATCH_PACKAGE)]:
                _dispatch_modules[name] = sys.modules.pop(name)
            vars(sys.modules["pytensor.link.jax"]).pop("dispatch", None)


def _import_jax_dispatch() -> None:
    was_x64_enabled = jax.enable_x64.get_global()
    try:
        __import__(_DISPATCH_PACKAGE)
    finally:
        jax.config.update("jax_enable_x64", was_x64_enabled)


def _convert_graph(graph: FunctionGraph) -> Callable[..., Any]:
    from pytensor.link.jax.dispatch import jax_funcify

    if SparseProduct not in jax_funcify.registry:
        jax_funcify.register(SparseProduct, _convert_sparse_product)
        jax_funcify.register(PrefixProduct, lambda op, **options: multiply_prefix)
        jax_funcify.register(ValueAndGradients, _convert_value_and_gradients)
        jax_funcify.register(Barrier, lambda op, **options: jax.lax.optimization_barrier)
        jax_funcify.register(DenseProduct, convert_dense_product)
    return jax_funcify(graph)


def _convert_subgraph(inputs: Sequence[_Tensor], outputs: Sequence[_Tensor]) -> Callable[..., Any]:
    if not outputs:
        return lambda *arguments: ()
    new_inputs = [variable.type() for variable in inputs]
    outputs = clone_replace(list(outputs), dict(zip(inputs, new_inputs, strict=True)))
    return _convert_graph(FunctionGraph(new_inputs, outputs, clone=False))


def _convert_sparse_product(op: SparseProduct, **options: Any) -> Callable[..., Any]:
    """JAX's own gradient scatters entry by entry, at twice the cost of the transposed product."""

    def lower_product(size: int) -> Callable[..., Any]:
        def build_product(other: _Tensor, like: _Tensor, *chunks: _Tensor) -> _Tensor:
            # Each chunk is summed in the precision that the values have at run time.
            return multiply(size, materialize(other.astype(chunks[2].dtype)), like, *chunks)

        return lower_formula(build_product)

    forward, backward = lower_product(op.size), lower_product(TRANSPOSED_SIZE)

    def compute_gradient(arguments: Any, cotangent: Any) -> tuple[Any, ...]:
        other, _, *chunks = arguments
        return backward(cotangent, other, *chunks[3:]), *[None] * (len(arguments) - 1)

    product = jax.custom_vjp(forward)
    product.defvjp(lambda *arguments: (forward(*arguments), arguments), compute_gradient)
    return product


def _convert_value_and_gradients(op: ValueAndGradients, **options: Any) -> Callable[..., Any]:
    graph = op.fgraph.unfreeze()
    evaluate = _convert_graph(_rewrite_graph(graph.inputs, graph.outputs))

    def compute_tangents(arguments: Any, tangents: Any) -> Any:
        _, *gradients = outputs = tuple(evaluate(*arguments))
        tangent = sum((g * t).sum() for g, t in zip(gradients, tangents, strict=True))
        return outputs, (tangent, *map(jnp.zeros_like, gradients))

    function = jax.custom_jvp(lambda *arguments: tuple(evaluate(*arguments)))
    function.defjvp(compute_tangents)
    return function


@node_rewriter([CheckAndRaise])
def _remove_check(graph: FunctionGraph, node: Any) -> list[_Tensor]:
    """Compiled code cannot raise; the estimators validate parameters beforehand."""
    return [node.inputs[0]]


@node_rewriter([pt.pow])
def _replace_power(graph: FunctionGraph, node: Any) -> list[_Tensor] | None:
    """XLA vectorizes a square root, but not a power, which is 20 times slower."""
    base, exponent = node.inputs
    value = getattr(exponent, "unique_value", None)
    if value not in (-0.5, 0.5, 2) or base.type != node.outputs[0].type:
        return None
    if value == 2:  # as a power, its third derivative at 0 would be NaN
        return [pt.square(base)]
    return [pt.sqrt(base) if value > 0 else pt.reciprocal(pt.sqrt(base))]


def _rewrite_graph(inputs: Sequence[_Tensor], outputs: Sequence[_Tensor]) -> FunctionGraph:
    graph = FunctionGraph(inputs, outputs, clone=True)
    in2out(_remove_check).rewrite(graph)
    # XLA does the rest, and would only have to undo PyTensor's choices for NumPy and BLAS.
    get_mode("JAX").excluding(
        "stabilize",
        "specialize",
        "BlasOpt",
        "inplace",
        "local_mul_canonizer",
        "local_add_canonizer",
    ).including("jax").optimizer.rewrite(graph)
    in2out(_replace_power).rewrite(graph)
    return graph


def _find_invariants(outputs: Sequence[_Tensor], varying: Sequence[_Tensor]) -> list[_Tensor]:
    """The last variables upstream of `outputs` that depend on nothing in `varying`."""
    dependent, candidates = set(varying), {}
    for node in FunctionGraph(outputs=list(outputs), clone=False).toposort():
        # A shape must be read where it is used: passed as a value, it is no longer static in JAX.
        if dependent.intersection(node.inputs) or isinstance(node.op, Shape | Shape_i):
            dependent.update(node.outputs)
            candidates.update(dict.fromkeys(node.inputs))
    candidates.update(dict.fromkeys(outputs))
    return [v for v in candidates if v not in dependent and not isinstance(v, Constant)]


def _split_vector(vector: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
    parts = jnp.split(vector, ends[:-1])
    return [part.reshape(shape) for shape, part in zip(shapes, parts, strict=False)]
