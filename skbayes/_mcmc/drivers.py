"""Running several chains through one compiled program: on threads, or as one batch."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from skbayes._backend.compilation import ShapeSignature, compile_function
from skbayes._backend.devices import check_device_memory, get_memory_limit, is_batched, use_device
from skbayes._backend.threads import map_in_threads
from skbayes._data.dataset import Arrays
from skbayes._mcmc.loop import STATISTICS, ChainState, LoopOptions, run_loop
from skbayes._mcmc.progress import Progress
from skbayes._mcmc.transition import TransitionKernel

# Progress and Ctrl-C are handled between calls into compiled code. A call is bounded by cost, not
# by time, so that the draws do not depend on the machine's load.
MAX_COST_PER_CALL = 6e8
MAX_BUFFER_SIZE = 2**19
PROGRAM_CACHE_SIZE = 16

MAX_BATCH_CHAIN_COUNT, MIN_FORK_DRAW_COUNT = 128, 30
MAX_BATCH_COST = 5e8  # of a gradient of all chains; beyond it, more chains only repeat the warm-up
MAX_BATCH_POSITION_SIZE = 2**18  # adaptation holds a window of all chains on the host
BYTES_PER_GRADIENT_COST = 32
CPU_BATCH_CHAIN_COUNT = 8

type ChainIndex = int | slice


class Window(NamedTuple):
    """Consecutive draws, as (..., chains, draws) arrays."""

    statistics: Arrays
    variables: Arrays
    position: np.ndarray  # this and `gradient` are empty after warm-up
    gradient: np.ndarray
    hyperparameters: np.ndarray
    hyperparameter_gradient: np.ndarray


class _Program(NamedTuple):
    run: Callable[..., Any]
    buffer_length: int
    variable_shapes: dict[str, tuple[int, ...]]
    working_bytes: int


@dataclass(frozen=True)
class ChainDriver(ABC):
    """Holds no chain state: `run` takes it and returns the new one."""

    kernel: TransitionKernel
    data: Any  # on `device`
    gradient_cost: float
    device: Any
    progress: Progress

    @abstractmethod
    def split_chains(self, chain_count: int) -> list[ChainIndex]:
        """The chains that advance together in each call of the program."""

    def choose_fork_count(self, chains: ChainState, draw_count: int) -> int:
        """How many short chains share the `draw_count` draws of each of `chains`."""
        return 1

    def transfer_metric(self, metric: Any) -> Any:
        return metric

    def run(
        self,
        chains: ChainState,
        metric: Any,
        draw_count: int,
        target_accept: tuple[float, float] | None,
        thinning: int = 1,
    ) -> tuple[ChainState, Window]:
        """Make `draw_count` draws per chain. With a `target_accept`, adapt the step sizes."""
        is_adapting = target_accept is not None
        max_gradient_count = max(1, int(MAX_COST_PER_CALL / self.gradient_cost))
        values = draw_count, thinning, is_adapting, target_accept or (0.0, 0.0), max_gradient_count
        options = LoopOptions(*map(np.array, values))
        chains, metric = ChainState(*map(np.copy, chains)), self.transfer_metric(metric)
        indices = self.split_chains(len(chains.position))
        signature = ShapeSignature.from_arrays(
            _select(chains, indices[0]), options, self.data, metric
        )
        program = _compile_program(self.kernel, self.device, signature)
        check_device_memory(self.device, program.working_bytes)
        recorder = _Recorder(chains, program.variable_shapes, draw_count, is_adapting)
        is_cancelled = threading.Event()

        def drive(index: ChainIndex) -> None:
            first = 0
            with use_device(self.device):
                while first < draw_count and not is_cancelled.is_set():
                    requested = np.array(min(draw_count - first, program.buffer_length))
                    state, count, buffer = program.run(
                        _select(chains, index),
                        options._replace(draw_count=requested),
                        self.data,
                        metric,
                    )
                    for array, new_values in zip(chains, state, strict=True):
                        array[index] = new_values
                    rows = np.asarray(buffer)[..., : int(count), :]
                    recorder.store(index, first, rows)
                    first += rows.shape[-2]
                    diverging = rows[..., STATISTICS.index("diverging")]
                    divergence_count = 0 if is_adapting else int(diverging.sum())
                    self.progress.update(diverging.size * thinning, divergence_count)

        try:
            map_in_threads(drive, indices)
        finally:
            is_cancelled.set()
        return chains, recorder.get_window()


class ThreadedDriver(ChainDriver):
    """One chain per call, on as many threads as there are cores. This is fastest on a CPU."""

    def split_chains(self, chain_count: int) -> list[ChainIndex]:
        return list(range(chain_count))


class BatchedDriver(ChainDriver):
    """Many short chains in one vectorized call, since a few long ones leave a GPU idle."""

    def split_chains(self, chain_count: int) -> list[ChainIndex]:
        return [slice(None)]

    def choose_fork_count(self, chains: ChainState, draw_count: int) -> int:
        max_cost = min(MAX_BATCH_COST, get_memory_limit(self.device) / BYTES_PER_GRADIENT_COST)
        limits = (
            MAX_BATCH_CHAIN_COUNT / len(chains.position),
            MAX_BATCH_POSITION_SIZE / chains.position.size,
            max_cost / (self.gradient_cost * len(chains.position)),
        )
        # A power of two, so that similar fits share a program.
        return 2 ** int(math.log2(max(1, min(*limits, draw_count / MIN_FORK_DRAW_COUNT))))

    def transfer_metric(self, metric: Any) -> Any:
        return jax.device_put(metric, self.device)


class ThreadedBatchDriver(ChainDriver):
    """Two batches of short chains, on two threads, for data that are slow to read."""

    def split_chains(self, chain_count: int) -> list[ChainIndex]:
        # Not by the number of cores, on which the draws must not depend.
        return [slice(chain_count // 2), slice(chain_count // 2, None)]

    def choose_fork_count(self, chains: ChainState, draw_count: int) -> int:
        return 2 * max(1, round(CPU_BATCH_CHAIN_COUNT / len(chains.position)))


def get_driver_type(device: Any, cpu_driver_type: type[ChainDriver]) -> type[ChainDriver]:
    return BatchedDriver if is_batched(device) else cpu_driver_type


def _select(chains: ChainState, index: ChainIndex) -> ChainState:
    return ChainState(*(array[index] for array in chains))


@lru_cache(maxsize=PROGRAM_CACHE_SIZE)
def _compile_program(kernel: TransitionKernel, device: Any, signature: ShapeSignature) -> _Program:
    def compute_variables(position: Any, hyperparameters: Any, data: Any, metric: Any) -> Any:
        context = kernel.target.build_context(hyperparameters, data, metric)
        return kernel.target.evaluate(position, context, data, metric)[1]

    chain, options, data, metric = signature.get_example()
    vectors = (jax.ShapeDtypeStruct(array.shape[-1:], float) for array in chain[1:3])
    variables = jax.eval_shape(compute_variables, *vectors, data, metric)
    row_size = 2 * chain.position.shape[-1] + sum(value.size for value in variables.values())
    loop: Callable[..., Any]
    if chain.position.ndim == 1:
        buffer_length = int(np.clip(MAX_BUFFER_SIZE // row_size, 8, 500))
        loop = partial(run_loop, kernel, buffer_length, None)
    else:
        buffer_length = int(np.clip(MAX_BUFFER_SIZE // (row_size * len(chain.position)), 4, 32))
        loop = partial(run_loop, kernel, buffer_length, "chains")
        loop = jax.vmap(loop, (0, None, None, None), (0, None, 0), axis_name="chains")
    run = compile_function(loop, chain, options, data, metric)
    memory = run.memory_analysis()
    shapes = {name: value.shape for name, value in variables.items()}
    return _Program(
        run, buffer_length, shapes, memory.temp_size_in_bytes + memory.output_size_in_bytes
    )


class _Recorder:
    """Splits the loop's buffer rows into the arrays of a `Window`."""

    def __init__(
        self,
        chains: ChainState,
        variable_shapes: dict[str, tuple[int, ...]],
        draw_count: int,
        keeps_positions: bool,
    ) -> None:
        (chain_count, size), hyperparameter_count = (
            chains.position.shape,
            chains.hyperparameters.shape[1],
        )
        sizes = [len(STATISTICS), size, size, hyperparameter_count, hyperparameter_count]
        sizes += map(math.prod, variable_shapes.values())
        self.starts = np.cumsum([0, *sizes[:-1]])
        if not keeps_positions:  # only adaptation reads them, and they can be large
            sizes[1:3] = 0, 0
        self.arrays = [np.empty((size, chain_count, draw_count)) for size in sizes]
        self.variable_shapes = variable_shapes

    def store(self, index: ChainIndex, first: int, rows: np.ndarray) -> None:
        """`rows` is ([chains], draws, row size), and its first draw has the index `first`."""
        columns, stop = np.moveaxis(rows, -1, 0), first + rows.shape[-2]
        for array, start in zip(self.arrays, self.starts, strict=True):
            array[:, index, first:stop] = columns[start : start + len(array)]

    def get_window(self) -> Window:
        statistics, coordinates, flat = self.arrays[0], self.arrays[1:5], self.arrays[5:]
        variables = {
            name: values.reshape(*shape, *values.shape[1:])
            for (name, shape), values in zip(self.variable_shapes.items(), flat, strict=True)
        }
        return Window(dict(zip(STATISTICS, statistics, strict=True)), variables, *coordinates)
