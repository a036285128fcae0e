"""Tuning for conditioned group effects: a pilot fit, and a metric that is dense only in part."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from skbayes._backend.compilation import get_compiled
from skbayes._backend.lowering import Density
from skbayes._data.dataset import Arrays
from skbayes._mcmc.affine import AffineMap, compute_fisher_factor
from skbayes._mcmc.drivers import Window
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.whitening import shrink_scores, whiten_at_mode

# Row arrays: eta up to each group column at the pilot fit, the first and minus the second
# derivative of the weighted log likelihood there, and the zeros that those are taken in.
ETA, GRADIENT, INFORMATION, PROBE = "pilot_eta", "pilot_gradient", "pilot_information", "probe"
CURRENT_ETA = "current_eta"  # the variable that gives the next `ETA`
MAX_HALVING_COUNT = 40
PATH_LENGTH = 3.0
TOLERANCE = 0.3  # of the log density
MAX_LOG_SCALE = 1.5  # of the last change to the dense metric


class PilotMetric(NamedTuple):
    dense: AffineMap  # of the first entries of a position
    diagonal: AffineMap  # of the others
    pilot: Arrays


@dataclass(frozen=True)
class PilotTarget:
    density: Density
    ranges: tuple[tuple[int, int], ...]  # of a position, in the order of the density's variables

    def build_context(self, hyperparameters: Any, data: Any, metric: PilotMetric) -> Any:
        return self.density.prepare(data | metric.pilot)

    def evaluate(self, position: Any, context: Any, data: Any, metric: Any) -> tuple[Any, Arrays]:
        first, second = jnp.split(position, [len(metric.dense.center)])
        values = jnp.concatenate([metric.dense(first), metric.diagonal(second)])
        raw = jnp.concatenate([values[start:stop] for start, stop in self.ranges])
        log_density, variables = self.density.evaluate(raw, context)
        del variables[CURRENT_ETA]
        return -log_density, variables

    def get_log_jacobian(self, context: Any) -> float:
        return 0.0  # a constant


@dataclass(frozen=True)
class PilotAdapter:
    density: Density
    density_cost: float
    dense_indices: np.ndarray  # in the density's variables
    mean_count: int  # of the last of those, which are mean effects
    max_round_count: int
    metric: Any = None

    window_lengths: ClassVar[tuple[int, ...]] = (50, 100, 200, 400)
    final_window_length: ClassVar[int] = 50
    gibbs_target_accept: ClassVar[float] = 0.0

    @property
    def kernel(self) -> NUTSKernel:
        others = np.setdiff1d(np.arange(self.density.size), self.dense_indices)
        sources = np.append(self.dense_indices, others).argsort()
        # Slices, because the gradient of a gather is slow.
        runs = np.split(sources, np.flatnonzero(np.diff(sources) != 1) + 1)
        ranges = tuple((int(run[0]), int(run[-1]) + 1) for run in runs)
        return NUTSKernel(PilotTarget(self.density, ranges), PATH_LENGTH)

    @property
    def gradient_cost(self) -> float:
        return self.density_cost + len(self.dense_indices) ** 2 + 30 * self.density.size + 3000

    def prepare_data(self, data: Any, device: Any) -> Any:
        return data

    def initialize(
        self, data: Any, device: Any, chain_count: int, rng: np.random.Generator
    ) -> tuple[Self, ChainState]:
        """Alternate a Newton step for the effects with optimization of the other variables."""
        size, count = self.density.size, len(self.dense_indices)
        program = get_compiled(_Expansion(self.density), device, np.zeros(size), data)
        pilot = {name: data[name] for name in (ETA, GRADIENT, INFORMATION)}
        objective = _Objective(program, data, pilot, self.dense_indices, size)
        affine, potential = AffineMap(np.zeros(count), np.eye(count)), np.inf
        for _ in range(self.max_round_count):
            start = affine.center * (np.arange(count) < count - self.mean_count)
            objective = objective.move_pilot(affine.center).limit_step(start)
            affine = affine._replace(center=start)
            change = whiten_at_mode(partial(objective.evaluate_at, affine), count, 1)
            affine = affine.compose(*change)
            previous, potential = potential, objective.evaluate(affine.center)[0]
            is_whitened = np.abs(np.log(np.linalg.eigvalsh(change.factor))).max() < MAX_LOG_SCALE
            if abs(previous - potential) < TOLERANCE and is_whitened:
                break

        positions = rng.standard_normal((chain_count, size))
        shrink_scores(objective.evaluate, affine, positions[:, :count])
        identity = AffineMap(np.zeros(size - count), np.ones(size - count))
        chains = ChainState.create(positions, np.zeros((chain_count, 0)), rng)
        return replace(self, metric=PilotMetric(affine, identity, objective.pilot)), chains

    def update(self, chains: ChainState, window: Window) -> tuple[Self, ChainState, bool]:
        count, first = len(self.dense_indices), window.position.shape[2] // 5
        positions, gradients = (
            array[..., first:].reshape(len(array), -1)
            for array in (window.position, window.gradient)
        )
        shift = positions.mean(axis=1)
        dense = compute_fisher_factor(positions[:count], gradients[:count], True)
        diagonal = compute_fisher_factor(positions[count:], gradients[count:], False)
        position = chains.position - shift
        position[:, :count] = np.linalg.solve(dense, position[:, :count].T).T
        position[:, count:] /= diagonal
        metric = self.metric._replace(
            dense=self.metric.dense.compose(shift[:count], dense),
            diagonal=self.metric.diagonal.compose(shift[count:], diagonal),
        )
        is_adequate = bool(np.linalg.cond(dense) < 2)
        return replace(self, metric=metric), chains._replace(position=position), is_adequate


@dataclass(frozen=True)
class _Objective:
    """The potential in the variables at `indices`, with the other raw effects at 0."""

    program: Callable[..., Any]
    data: Arrays
    pilot: Arrays
    indices: np.ndarray
    size: int

    def run_program(self, x: np.ndarray) -> Any:
        return self.program(np.bincount(self.indices, x, self.size), self.data | self.pilot)

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        both = np.asarray(self.run_program(x)[0])
        is_finite = np.isfinite(both).all()
        return (both[0], both[1 + self.indices]) if is_finite else (np.inf, np.zeros(len(x)))

    def evaluate_at(self, affine: AffineMap, u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.evaluate(affine(u))
        return value, gradient @ affine.factor

    def move_pilot(self, x: np.ndarray) -> Self:
        """Raw effects of 0 are then a Newton step from the effects at `x`."""
        return replace(self, pilot=jax.device_get(self.run_program(x)[1]))

    def limit_step(self, x: np.ndarray) -> Self:
        """Halve the Newton step while that lowers the potential: it can overshoot a count."""
        best, potential = self, self.evaluate(x)[0]
        for _ in range(MAX_HALVING_COUNT):
            halved = replace(best, pilot=best.pilot | {GRADIENT: best.pilot[GRADIENT] / 2})
            value = halved.evaluate(x)[0]
            if potential < value + TOLERANCE:
                break
            best, potential = halved, value
        return best


@dataclass(frozen=True)
class _Expansion:
    """The potential with its gradient, and the pilot arrays at that point."""

    density: Density

    def __call__(self, raw: Any, data: Arrays) -> tuple[Any, Arrays]:
        def evaluate(raw: Any, probe: Any) -> tuple[Any, Arrays]:
            return self.density.evaluate(raw, self.density.prepare(data | {PROBE: probe}))

        def compute_row_gradient(probe: Any) -> Any:
            return jax.grad(lambda probe: evaluate(raw, probe)[0])(probe)

        probe = data[PROBE]
        (value, variables), gradient = jax.value_and_grad(evaluate, has_aux=True)(raw, probe)
        first, second = jax.jvp(compute_row_gradient, (probe,), (jnp.ones_like(probe),))
        pilot = {ETA: variables[CURRENT_ETA], GRADIENT: first, INFORMATION: (-second).clip(0)}
        return -jnp.append(value, gradient), pilot
