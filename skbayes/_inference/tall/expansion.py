"""Passes over the rows: the Taylor polynomial of their log likelihood, and its remainder."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import batched, combinations_with_replacement, permutations
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from skbayes._backend.compilation import get_compiled
from skbayes._backend.devices import find_device, use_device
from skbayes._backend.threads import map_in_threads
from skbayes._data.dataset import Arrays, Dataset
from skbayes._inference.tall.inputs import InputLayout

BLOCK_ROW_COUNT = 4096
BLOCKS_PER_BATCH = 32  # bounds the results that are held at once
POINT_BATCH_SIZE = 16  # every count of points is a multiple of it, so one program serves all

type Polynomial = tuple[Any, ...]  # the derivatives at a center, from order 0 upwards


class RemainderSums(NamedTuple):
    totals: np.ndarray  # over the rows, at each point
    sizes: np.ndarray  # of each row: its mean absolute remainder over the points


@dataclass(frozen=True)
class RowExpansion:
    """Blocks are summed in a fixed order, so no result depends on the number of threads."""

    layout: InputLayout
    data: Dataset
    bases: Arrays
    degree: int

    def with_data(self, data: Dataset) -> Self:
        return replace(self, data=data)

    def compute_polynomial(self, center: np.ndarray, degree: int) -> Polynomial:
        inputs = self.layout.entry_inputs
        keys = list_derivatives(len(inputs), degree)

        def sum_block(derivatives: np.ndarray, designs: Arrays) -> np.ndarray:
            factors = ([designs[inputs[entry].name] for entry in key] for key in keys)
            return np.concatenate(list(map(_contract, derivatives, factors)), axis=None)

        total = np.asarray(sum(self._map(_Derivatives(self.layout, degree), sum_block, center)))
        ends = np.cumsum([row_input.width for row_input in inputs])
        spans = [slice(end - i.width, end) for i, end in zip(inputs, ends, strict=True)]
        tensors = [np.zeros((len(center),) * order) for order in range(degree + 1)]
        for key in keys:
            shape = [inputs[entry].width for entry in key]
            part, total = np.split(total, [math.prod(shape)])
            for axes in permutations(range(len(key))):
                index = tuple(spans[key[axis]] for axis in axes)
                tensors[len(key)][index] = part.reshape(shape).transpose(axes)
        return tuple(tensors)

    def compute_log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """The sum over the rows at each of `points` (count, coefficients)."""
        blocks = self._map(_LogLikelihood(self.layout), lambda values, _: values, points=points)
        return np.sum(list(blocks), axis=0).ravel()

    def sum_remainders(self, center: np.ndarray, points: np.ndarray) -> RemainderSums:
        def reduce_block(values: np.ndarray, designs: Arrays) -> RemainderSums:
            return RemainderSums(values.sum(axis=-1).ravel(), abs(values).mean(axis=(0, 1)))

        blocks = self._map(
            _Remainders(self.layout, self.degree), reduce_block, center, points=points
        )
        totals, sizes = zip(*blocks, strict=True)
        return RemainderSums(np.sum(totals, axis=0), np.hstack(sizes)[: self.data.row_count])

    def compute_remainders(self, center: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(points, rows)."""
        program = _Remainders(self.layout, self.degree)
        blocks = self._map(program, lambda values, _: values, center, points=points)
        return np.concatenate(list(blocks), -1).reshape(len(points), -1)[:, : self.data.row_count]

    def _map[R](
        self,
        function: Callable[..., Any],
        reduce: Callable[[Any, Arrays], R],
        *centers: np.ndarray,
        points: np.ndarray | None = None,
    ) -> Iterator[R]:
        """For each block, `reduce` of the result of `function`, stacked over batches of points."""
        device, data = find_device("cpu"), self.data
        # The likelihood reads the vectors among the row arrays, and scalar constants.
        names = [name for name, values in data.row_arrays.items() if values.ndim == 1]
        constants = {name: values for name, values in data.constants.items() if not values.ndim}

        def run_block(start: int) -> R:
            rows = data.take_rows(slice(start, start + BLOCK_ROW_COUNT)).pad_rows(BLOCK_ROW_COUNT)
            designs = self.layout.encode_designs(rows.row_arrays, self.bases)
            with use_device(device):
                arguments = designs, constants | {name: rows[name] for name in names}, *centers
                if points is None:
                    result = np.asarray(get_compiled(function, device, *arguments)(*arguments))
                else:
                    batches = points.reshape(-1, POINT_BATCH_SIZE, points.shape[1])
                    program = get_compiled(function, device, *arguments, batches[0])
                    result = np.array([np.asarray(program(*arguments, batch)) for batch in batches])
            with np.errstate(all="ignore"):  # the callers reject sums that are not finite
                return reduce(result, designs)

        yield run_block(0)  # alone, so that only one thread compiles
        starts = range(BLOCK_ROW_COUNT, data.row_count, BLOCK_ROW_COUNT)
        for batch in batched(starts, BLOCKS_PER_BATCH):
            yield from map_in_threads(run_block, batch)


def list_derivatives(entry_count: int, degree: int) -> list[tuple[int, ...]]:
    """The distinct partial derivatives, each as the sorted entries that it is taken in."""
    orders = (combinations_with_replacement(range(entry_count), n) for n in range(degree + 1))
    return [key for order in orders for key in order]


@dataclass(frozen=True)
class _Derivatives:
    """Each row's log likelihood differentiated in its entries: (`list_derivatives`, rows)."""

    layout: InputLayout
    degree: int

    def __call__(self, designs: Arrays, data: Arrays, center: Any) -> Any:
        entries = self.layout.compute_entries(center, designs)

        def evaluate(shifts: Any) -> Any:
            shifted = [entry + shift for entry, shift in zip(entries, shifts, strict=True)]
            return self.layout.compute_log_likelihood(shifted, data)

        def differentiate(directions: Any) -> Any:
            function = evaluate
            for direction in directions:
                function = partial(_differentiate, function, direction)
            return function(jnp.zeros(len(entries)))

        keys, identity = list_derivatives(len(entries), self.degree), np.eye(len(entries))
        by_order = [[key for key in keys if len(key) == n] for n in range(1, self.degree + 1)]
        parts = [jax.vmap(differentiate)(identity[np.array(own)]) for own in by_order]
        return jnp.concatenate([differentiate(())[None], *parts])


@dataclass(frozen=True)
class _LogLikelihood:
    layout: InputLayout

    def __call__(self, designs: Arrays, data: Arrays, points: Any) -> Any:
        def evaluate(point: Any) -> Any:
            entries = self.layout.compute_entries(point, designs)
            return self.layout.compute_log_likelihood(entries, data)

        return jax.vmap(evaluate)(points).sum(axis=1)


@dataclass(frozen=True)
class _Remainders:
    """Each row's log likelihood minus its Taylor polynomial: (points, rows)."""

    layout: InputLayout
    degree: int

    def __call__(self, designs: Arrays, data: Arrays, center: Any, points: Any) -> Any:
        entries = self.layout.compute_entries(center, designs)

        def compute_remainders(point: Any) -> Any:
            changes = self.layout.compute_entries(point - center, designs)
            function = partial(self.layout.compute_log_likelihood, data=data)
            exact = function([entry + shift for entry, shift in zip(entries, changes, strict=True)])
            remainder = exact - function(entries)
            for order in range(1, self.degree + 1):
                function = partial(_differentiate, function, changes)
                remainder -= function(entries) / math.factorial(order)
            return remainder

        return jax.vmap(compute_remainders)(points)


def _differentiate(function: Callable[[Any], Any], direction: Any, point: Any) -> Any:
    return jax.jvp(function, (point,), (direction,))[1]


def _contract(weight: np.ndarray, designs: Sequence[np.ndarray]) -> np.ndarray:
    """The sum over the rows of `weight` times the outer product of the designs."""
    match designs:
        case []:
            return weight.sum()
        case [design]:
            return design @ weight
        case [first, second]:
            return (first * weight) @ second.T
        case [first, second, third] if first is second is third:  # a third of the work
            tensor = np.empty((len(first),) * 3)
            for start, column in enumerate(first):
                tensor[start, start:, start:] = _contract(weight * column, [first[start:]] * 2)
            return tensor.take(_get_sorted_indices(len(first)))
    return np.array([_contract(weight * column, designs[1:]) for column in designs[0]])


@cache
def _get_sorted_indices(size: int) -> np.ndarray:
    """For each entry of a cube, the flat index of the entry whose indices are its own, sorted."""
    return np.ravel_multi_index(tuple(np.sort(np.indices((size,) * 3), axis=0)), (size,) * 3)
