"""Fixed affine coordinates in which a posterior is close to a standard normal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from skbayes._backend.compilation import get_compiled
from skbayes._backend.devices import use_device
from skbayes._backend.threads import map_in_threads
from skbayes._data.dataset import Arrays
from skbayes._mcmc.affine import AffineMap, compute_fisher_factor
from skbayes._mcmc.drivers import Window
from skbayes._mcmc.integrators import FOUR_STAGES
from skbayes._mcmc.loop import HIGH_DIMENSION, ChainState
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.transition import TransitionKernel

ALWAYS_DENSE_SIZE, MAX_DENSE_SIZE = 512, 2048
MAX_MODE_ROUND_COUNT = 30  # most fits need two or three; one without noise needs many
MAX_BATCH_SIZE, MAX_BATCH_COST = 2**12, 2e6  # floats of the points in a call, and that they read
MAX_NEWTON_COST, MAX_NEWTON_STEP_COUNT = 5e6, 20
NEWTON_STEP_LENGTHS = (2, 1.4, 1, 0.5, 0.25, 0.1, 0.03, 0.01)
HIGH_DENSE_DIMENSION = 128

type ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]


class LogDensity(Protocol):
    """A density without hyperparameters."""

    @property
    def size(self) -> int: ...

    def prepare(self, arrays: Any) -> Any: ...

    def evaluate(self, position: Any, constants: Any) -> tuple[Any, Arrays]: ...


@dataclass(frozen=True)
class WhitenedTarget:
    density: LogDensity

    def build_context(self, hyperparameters: Any, data: Any, metric: Any) -> Any:
        return self.density.prepare(data)

    def evaluate(self, position: Any, context: Any, data: Any, metric: Any) -> tuple[Any, Arrays]:
        logp, variables = self.density.evaluate(metric(position), context)
        return -logp, variables

    def get_log_jacobian(self, context: Any) -> float:
        return 0.0  # a constant


@dataclass(frozen=True)
class WhiteningAdapter:
    """Whitens at the mode, then corrects from warm-up draws until they are standardized."""

    density: LogDensity
    density_cost: float
    has_mode: bool = True  # False where the mode is far from the typical set
    affine: Any = None

    final_window_length: ClassVar[int] = 50
    gibbs_target_accept: ClassVar[float] = 0.0

    @property
    def size(self) -> int:
        return self.density.size

    @property
    def is_dense(self) -> bool:
        size = self.size
        is_affordable = size <= MAX_DENSE_SIZE and size**2 <= self.density_cost
        return self.has_mode and (size <= ALWAYS_DENSE_SIZE or is_affordable)

    @property
    def nuts(self) -> NUTSKernel:
        if self.density.size >= HIGH_DIMENSION:
            return NUTSKernel(WhitenedTarget(self.density), 2.7, splitting=FOUR_STAGES)
        # In high dimension a trajectory just short of its U-turn would be doubled without gain.
        # Near a whole period it would also hide its U-turn, and be doubled several times.
        is_high_dimensional = self.is_dense and self.size >= HIGH_DENSE_DIMENSION
        path_length = 5.0 if is_high_dimensional else np.inf if self.is_dense else 3.0
        return NUTSKernel(WhitenedTarget(self.density), path_length, is_high_dimensional)

    @property
    def kernel(self) -> TransitionKernel:
        return self.nuts

    @property
    def metric(self) -> Any:
        return self.affine

    @property
    def window_lengths(self) -> tuple[int, ...]:
        return (50, 100, 200, 400) if self.is_dense else (10, 20, 40, 80)

    @property
    def gradient_cost(self) -> float:
        size = self.size
        return self.density_cost + size**2 * self.is_dense + 30 * size + 3000

    def prepare_data(self, data: Any, device: Any) -> Any:
        return data

    def bind_potential(self, data: Any, device: Any) -> ValueAndGradient:
        return _bind_potential(self.density, data, device, self.density_cost)

    def initialize(
        self, data: Any, device: Any, chain_count: int, rng: np.random.Generator
    ) -> tuple[Self, ChainState]:
        size = self.size
        evaluate = self.bind_potential(data, device)
        positions = rng.standard_normal((chain_count, size))
        if self.is_dense:
            is_cheap = 2 * size * self.gradient_cost <= MAX_NEWTON_COST
            start = _take_newton_steps(evaluate, size) if is_cheap else None
            affine = whiten_at_mode(evaluate, size, is_vectorized=True, start=start)
        else:
            gradients = np.array([evaluate(position / 2)[1] for position in positions])
            affine = AffineMap(np.zeros(size), (1 + (gradients**2).mean(axis=0)) ** -0.25)
        shrink_scores(evaluate, affine, positions)
        # The stable substep size is about `stage_count` times the leapfrog step size.
        stage_count = len(splitting.rotations) if (splitting := self.nuts.splitting) else 1
        chains = ChainState.create(positions, np.zeros((chain_count, 0)), rng, stage_count)
        return replace(self, affine=affine), chains

    def update(self, chains: ChainState, window: Window) -> tuple[Self, ChainState, bool]:
        first = window.position.shape[2] // 5
        positions, gradients = (
            array[..., first:].reshape(len(array), -1)
            for array in (window.position, window.gradient)
        )
        shift = positions.mean(axis=1)
        factor = compute_fisher_factor(positions, gradients, self.is_dense)
        centered = chains.position - shift
        position = np.linalg.solve(factor, centered.T).T if self.is_dense else centered / factor
        condition_number = np.linalg.cond(factor) if self.is_dense else factor.max() / factor.min()
        is_adequate = self.has_mode and bool(condition_number < 2)
        adapter = replace(self, affine=self.affine.compose(shift, factor))
        return adapter, chains._replace(position=position), is_adequate


@dataclass(frozen=True)
class _PotentialAndGradient:
    """At the first `count` of `points`. A call from Python costs many small gradients."""

    density: LogDensity

    def __call__(self, points: Any, count: Any, data: Any) -> Any:
        constants = self.density.prepare(data)
        differentiate = jax.value_and_grad(lambda x: -self.density.evaluate(x, constants)[0])

        def store_row(index: Any, rows: Any) -> Any:
            row = jnp.append(*differentiate(points[index]))
            return jax.lax.dynamic_update_index_in_dim(rows, row, index, 0)

        return jax.lax.fori_loop(0, count, store_row, jnp.zeros((len(points), points.shape[1] + 1)))


def _bind_potential(density: LogDensity, data: Any, device: Any, cost: float) -> ValueAndGradient:
    """The result takes one point or a matrix of them."""
    shape = int(np.clip(MAX_BATCH_SIZE // max(density.size, 1), 1, 64)), density.size
    program = get_compiled(
        _PotentialAndGradient(density), device, np.zeros(shape), np.array(0), data
    )

    def evaluate_batch(points: np.ndarray) -> np.ndarray:
        padded = np.zeros(shape)
        padded[: len(points)] = points
        return np.asarray(program(padded, np.array(len(points)), data))[: len(points)]

    def evaluate(x: np.ndarray) -> Any:
        if x.ndim == 1:
            return split_potential(evaluate_batch(x[None])[0])
        length = int(np.clip(MAX_BATCH_COST / (cost + 1), 1, shape[0]))
        batches = np.split(x, range(length, len(x), length))
        rows = np.concatenate(map_in_threads(use_device(device)(evaluate_batch), batches))
        is_finite = np.isfinite(rows.sum(axis=1))
        return np.where(is_finite, rows[:, 0], np.inf), np.where(is_finite[:, None], rows[:, 1:], 0)

    return evaluate


def split_potential(both: Any) -> tuple[float, np.ndarray]:
    """A potential followed by its gradient, as an optimizer needs them."""
    both = np.asarray(both)
    return (both[0], both[1:]) if np.isfinite(both.sum()) else (np.inf, np.zeros(len(both) - 1))


def shrink_scores(
    evaluate: ValueAndGradient, affine: AffineMap, scores: np.ndarray, factor: float = 0.5
) -> None:
    """Scale improbable rows of `scores` in place: `affine` can be far too wide on one side."""
    max_potential = evaluate(affine.center)[0] + scores.shape[1] + 10
    for row in scores:
        while evaluate(affine(row))[0] > max_potential:
            row *= factor


def improve_mode(
    evaluate: ValueAndGradient, point: np.ndarray, rng: np.random.Generator
) -> AffineMap:
    """A rough mode and diagonal scales, in a number of gradients that the size does not raise."""
    # A random probe's change in the gradient has each row's norm of the Hessian as its sd.
    probes = 1e-3 * rng.choice([-1.0, 1.0], (8, len(point)))
    changes = [evaluate(point + probe)[1] - evaluate(point - probe)[1] for probe in probes]
    curvature = np.sqrt(np.mean(np.square(changes), axis=0)) / 2e-3
    affine = AffineMap(point, curvature.clip(1) ** -0.5)
    result = _minimize(_whiten(evaluate, affine), len(point))
    return affine._replace(center=affine(result.x))


def _whiten(evaluate: ValueAndGradient, affine: AffineMap) -> ValueAndGradient:
    def evaluate_whitened(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = evaluate(affine(u))
        is_dense = affine.factor.ndim == 2
        return value, gradient @ affine.factor if is_dense else gradient * affine.factor

    return evaluate_whitened


def _minimize(evaluate: ValueAndGradient, size: int) -> Any:
    options = {"gtol": 0.05, "ftol": 0, "maxiter": 60}
    return optimize.minimize(evaluate, np.zeros(size), jac=True, method="L-BFGS-B", options=options)


def whiten_at_mode(
    evaluate: ValueAndGradient,
    size: int,
    max_round_count: int = MAX_MODE_ROUND_COUNT,
    is_vectorized: bool = False,
    start: AffineMap | None = None,
) -> AffineMap:
    """Alternate optimization and Hessian estimation, each in the other's latest coordinates.

    If `is_vectorized`, `evaluate` also takes a matrix with a point in each row.
    """
    affine = start or AffineMap(np.zeros(size), np.eye(size))
    for _ in range(max_round_count):
        evaluate_whitened = _whiten(evaluate, affine)
        result = _minimize(evaluate_whitened, size)
        hessian = _estimate_hessian(evaluate_whitened, result.x, is_vectorized)
        curvatures, factor = _invert_hessian_root(hessian)
        affine = affine.compose(result.x, factor)
        if np.abs(np.log(curvatures)).max() < 3 and np.linalg.norm(result.jac @ factor) < 1:
            break
    return affine


def _take_newton_steps(evaluate: ValueAndGradient, size: int) -> AffineMap:
    """Approach the mode in a few vectorized calls, in place of a hundred by L-BFGS."""
    affine, lengths = AffineMap(np.zeros(size), np.eye(size)), np.append(0, NEWTON_STEP_LENGTHS)
    gradient = evaluate(affine.center)[1]
    for _ in range(MAX_NEWTON_STEP_COUNT):
        hessian = _estimate_hessian(_whiten(evaluate, affine), np.zeros(size), True)
        affine = affine.compose(np.zeros(size), _invert_hessian_root(hessian)[1])
        step = -gradient @ affine.factor
        points = affine(np.outer(lengths, step))
        values, gradients = evaluate(points)
        best = int(np.argmin(values))
        affine, gradient = affine._replace(center=points[best]), gradients[best]
        if best == 0 or step @ step < 1:
            break
    return affine


def _invert_hessian_root(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, made positive, and the inverse square root that they give."""
    curvatures, axes = np.linalg.eigh(hessian)
    curvatures = np.abs(curvatures).clip(max(1e-2, 1e-12 * curvatures.max()))
    return curvatures, (axes / np.sqrt(curvatures)) @ axes.T


def _estimate_hessian(evaluate: ValueAndGradient, point: np.ndarray, is_vectorized: bool) -> Any:
    """Central differences over about one standard deviation, which also detect non-smoothness."""
    size = len(point)
    rows, pending = np.empty((size, size)), np.arange(size)
    for step in 10.0 ** -np.arange(8):
        offsets = step * np.eye(size)[pending]
        points = point + np.concatenate([offsets, -offsets])
        results: Any = (
            evaluate(points) if is_vectorized else zip(*map(evaluate, points), strict=True)
        )
        values, gradients = (np.split(np.array(part), 2) for part in results)
        rows[pending] = (gradients[0] - gradients[1]) / (2 * step)
        is_accurate = np.isfinite(sum(values)) & (abs(rows[pending, pending]) * step**2 < 500)
        if not len(pending := pending[~is_accurate]):
            break
    return (rows + rows.T) / 2
