"""Warm-up for the many coefficients of smooths: it fits their coordinates to the likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from skbayes._backend.compilation import get_compiled
from skbayes._backend.dense_product import multiply_symmetric
from skbayes._backend.devices import MAX_FLOAT32_WEIGHT
from skbayes._backend.lowering import Density, lower_model
from skbayes._data.dataset import Arrays, Dataset
from skbayes._inference.linear.conditioned_terms import ProbeTerm
from skbayes._inference.linear.pilot import PROBE
from skbayes._inference.linear.smooth_coordinates import (
    TRANSPOSED_BASIS,
    Coordinates,
    WhitenedSmoothTerm,
    get_precision,
)
from skbayes._inference.linear.smooth_hessian import Precision
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.affine import LowRankMap
from skbayes._mcmc.drivers import Window
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.transition import TransitionKernel
from skbayes._mcmc.whitening import WhitenedTarget, improve_mode, split_potential
from skbayes._model.terms.missing import REFERENCE_PREFIX
from skbayes._model.terms.smooth import SmoothTerm

MIN_COEF_COUNT = 40  # with fewer, the dense metric at the mode does as well
MAX_RANK = 256  # of the coupled coefficients
MIN_CLASS_RANK, RANK_PER_CLASS, ROWS_PER_RANK, RANK_STEP = 96, 24, 4, 48
METRIC_RANK = 24
MAX_WIDENING = 2.0
UNIT_EXPONENT = 0.8  # see `smooth_coordinates`
MAX_MODE_ROUND_COUNT = 8
PATH_LENGTH = 2.6
MODE_TOLERANCE = 3.0  # of the log density
PROBE_STEP, HESSIAN_POINT_COUNT = 1e-3, 32

type Program = Callable[..., Any]


class SmoothWhitening(ModelTransform):
    name = "smooth_whitening"

    def is_applicable(self, problem: Problem) -> bool:
        return self.is_useful(problem)  # it needs no opt-in, since it changes only coordinates

    def is_useful(self, problem: Problem) -> bool:
        term = problem.model.predictor.find_term(SmoothTerm)
        is_large = term is not None and term.coef_count >= MIN_COEF_COUNT
        return is_large and problem.has_default_adapter

    def apply(self, problem: Problem) -> Problem:
        model, data = problem.model, problem.data
        old: Any = model.predictor.find_term(SmoothTerm)
        term = old.convert(WhitenedSmoothTerm)
        terms = tuple(term if other is old else other for other in model.predictor.terms)
        predictors = (replace(model.predictor, terms=(*terms, ProbeTerm())), *model.predictors[1:])
        is_class, total_weight = model.family.is_classification, data["weight"].sum()
        # Single precision halves what a gradient reads. A number can be too precise for it.
        dtype = np.float32 if is_class and total_weight <= MAX_FLOAT32_WEIGHT else float
        rows = dict(data.row_arrays) | {PROBE: np.zeros((data.row_count, *term.class_shape))}
        basis = np.ascontiguousarray(rows.pop(term.matrix_name).T, dtype)
        information = np.tile(data["smooth_coef_information"], (term.raw_shape[0], 1))
        rank = _choose_class_rank(len(information), total_weight) if is_class else MAX_RANK
        coupling = np.zeros((information.size, min(rank, MAX_RANK, information.size)), dtype)
        coordinates = Coordinates.from_information(information, coupling)
        constants = data.constants | coordinates.to_constants() | {TRANSPOSED_BASIS: basis}
        if (reference := constants.pop(REFERENCE_PREFIX + term.matrix_name, None)) is not None:
            constants[REFERENCE_PREFIX + TRANSPOSED_BASIS] = np.ascontiguousarray(reference.T)
        return replace(
            problem,
            model=replace(model, predictors=predictors),
            data=Dataset(rows, constants),
            create_adapter=lambda problem: _create_adapter(problem, term, coordinates),
        )


def _choose_class_rank(output_count: int, total_weight: float) -> int:
    """Classes determine fewer combinations than a number does. Few sizes let folds share one."""
    supported_rank = RANK_STEP * math.ceil(total_weight / ROWS_PER_RANK / RANK_STEP)
    return min(max(MIN_CLASS_RANK, RANK_PER_CLASS * output_count), supported_rank)


def _create_adapter(
    problem: Problem, term: WhitenedSmoothTerm, coordinates: Coordinates
) -> tuple[Adapter, Any]:
    arrays = problem.data.arrays
    density = lower_model(problem.model, arrays)
    cost, is_separable = problem.gradient_cost, problem.model.family.is_classification
    return SmoothAdapter(density, cost, term, problem.data, coordinates, is_separable), arrays


class SmoothMetric(NamedTuple):
    affine: LowRankMap
    coordinates: Coordinates

    def __call__(self, u: Any) -> Any:
        """`affine(u)`. It rotates whitened values, so single precision errs little in any units."""
        center, scale, axes, factors = self.affine
        return center + scale * (u + multiply_symmetric(u, axes.astype(np.float32), factors - 1))


@dataclass(frozen=True)
class _SmoothTarget(WhitenedTarget):
    def build_context(self, hyperparameters: Any, data: Any, metric: Any) -> Any:
        return self.density.prepare(data | metric.coordinates.to_constants())


@dataclass(frozen=True)
class _Derivatives:
    """The potential and its gradient; the log likelihood's gradient in eta; the variables."""

    density: Density

    def __call__(self, x: Any, data: Any) -> Any:
        def evaluate(x: Any, probe: Any) -> Any:
            return self.density.evaluate(x, self.density.prepare(data | {PROBE: probe}))

        differentiate = jax.value_and_grad(evaluate, (0, 1), has_aux=True)
        (value, variables), (gradient, row_gradient) = differentiate(x, data[PROBE])
        return -jax.numpy.append(value, gradient), row_gradient, dict(variables)


class _Points(NamedTuple):
    """Points in a form that does not depend on the coordinates. The leading axis counts them."""

    x: np.ndarray  # apart from the coefficients
    coef: np.ndarray
    sd: np.ndarray
    precision: np.ndarray


@dataclass(frozen=True)
class SmoothAdapter:
    density: Density
    gradient_cost: float
    term: WhitenedSmoothTerm
    data: Dataset
    initial_coordinates: Coordinates
    is_separable: bool  # whether the likelihood can stay flat as the coefficients grow
    metric: Any = None
    bind_program: Any = None  # gives `_Derivatives` in the given coordinates

    window_lengths: ClassVar[tuple[int, ...]] = (30, 70)
    final_window_length: ClassVar[int] = 40
    gibbs_target_accept: ClassVar[float] = 0.0

    @property
    def kernel(self) -> TransitionKernel:
        return NUTSKernel(_SmoothTarget(self.density), PATH_LENGTH, is_high_dimensional=True)

    def prepare_data(self, data: Any, device: Any) -> Any:
        return data

    def initialize(
        self, data: Any, device: Any, chain_count: int, rng: np.random.Generator
    ) -> tuple[Self, ChainState]:
        """In these coordinates the joint mode is close to the scales' marginal one."""
        size = self.density.size
        program = get_compiled(_Derivatives(self.density), device, np.zeros(size), data)

        def bind_program(coordinates: Coordinates) -> Program:
            arrays = data | jax.device_put(coordinates.to_constants(), device)
            return lambda x, **changes: program(x, arrays | changes)

        def read_point(x: np.ndarray, program: Program) -> _Points:
            return self._read_points(
                x[None], {k: np.asarray(v)[None] for k, v in program(x)[2].items()}
            )

        adapter, coordinates = replace(self, bind_program=bind_program), self.initial_coordinates
        center, bound = np.zeros(size), bind_program(coordinates)
        for _ in range(MAX_MODE_ROUND_COUNT):
            points = read_point(center, bound)
            coordinates = self._fit_coordinates(points, bound)
            bound, start = bind_program(coordinates), self._to_position(points, coordinates)[0]
            evaluate = partial(_evaluate_potential, bound)
            center, scale = improve_mode(evaluate, start, rng)
            if not evaluate(start)[0] - evaluate(center)[0] > MODE_TOLERANCE:
                break
        axes, factors = np.zeros((METRIC_RANK, size)), np.ones(METRIC_RANK)
        metric = SmoothMetric(LowRankMap(center, scale, axes, factors), coordinates)
        positions = rng.standard_normal((chain_count, size)) * 0.7
        chains = ChainState.create(positions, np.zeros((chain_count, 0)), rng)
        return replace(adapter, metric=metric), chains

    def update(self, chains: ChainState, window: Window) -> tuple[Self, ChainState, bool]:
        kept = slice(window.position.shape[2] // 5, None)

        def flatten(array: np.ndarray) -> np.ndarray:
            """(draws, ...). Every chain's last draw, which is its position, comes last."""
            return np.moveaxis(array[..., kept], (-1, -2), (0, 1)).reshape(-1, *array.shape[:-2])

        variables = {name: flatten(values) for name, values in window.variables.items()}
        points = self._read_points(self.metric.affine(flatten(window.position)), variables)
        coordinates = self._fit_coordinates(points, self.bind_program(self.metric.coordinates))
        x, program = self._to_position(points, coordinates), self.bind_program(coordinates)
        gradients = np.array([_evaluate_potential(program, draw)[1] for draw in x])
        affine = LowRankMap.from_draws(x.T, gradients.T, METRIC_RANK, self.metric.affine.scale)
        if self.is_separable:
            # The scales keep an sd over 1, so a trajectory would cross only a part of their range.
            widening = affine.invert(x).var(axis=0).clip(1, MAX_WIDENING)
            widening[self.density.get_indices("smooth_coef_raw")] = 1
            affine = affine._replace(scale=affine.scale * widening)
        chains = chains._replace(position=affine.invert(x[-len(chains.position) :]))
        return replace(self, metric=SmoothMetric(affine, coordinates)), chains, False

    def _read_points(self, x: np.ndarray, variables: Arrays) -> _Points:
        coef = variables["smooth_coef"]
        sd = self.term.compute_coef_sd(variables, self.data, np)[:, None]
        scalars = {name: v[:, None, None] for name, v in variables.items() if v.ndim == 1}
        coef = coef.mT if self.term.class_shape else coef[:, None]
        return _Points(x, coef, sd, np.broadcast_to(get_precision(scalars), (len(x), 1, 1)))

    def _to_position(self, points: _Points, coordinates: Coordinates) -> np.ndarray:
        x, raw = points.x.copy(), coordinates.to_raw(points.coef, points.sd, points.precision)
        x[:, self.density.get_indices("smooth_coef_raw")] = raw
        return x

    def _fit_coordinates(self, points: _Points, program: Program) -> Coordinates:
        """From a quadratic in eta for each row, with its derivatives averaged over `points`."""
        probe, output_count = self.data[PROBE], self.term.raw_shape[0]

        def compute_row_gradient(x: np.ndarray, shift: Any) -> np.ndarray:
            return np.asarray(program(x, **{PROBE: probe + shift})[1]).reshape(len(probe), -1).T

        step = PROBE_STEP / math.sqrt(points.precision.max())
        selected = np.unique(np.linspace(0, len(points.x) - 1, HESSIAN_POINT_COUNT).astype(int))
        gradient, *moved = (
            np.mean([compute_row_gradient(x, shift) for x in points.x[selected]], axis=0)
            for shift in [0.0, *step * np.eye(output_count)]
        )
        curvature = (gradient - np.array(moved)) / step
        # Between the typical sd and the mean one, since the data matter at the larger values.
        sd = np.sqrt(np.exp(np.log(points.sd).mean(axis=0)) * points.sd.mean(axis=0))[0]
        basis = self.data[TRANSPOSED_BASIS] * sd[:, None]
        precision = Precision(basis, (curvature + curvature.transpose(1, 0, 2)) / 2)
        factor = precision.factorize(self.initial_coordinates.coupling.shape[1])
        start = points.coef[selected].mean(axis=0) / sd
        newton_step = precision.solve((gradient @ basis.T - start).ravel(), factor)
        mode = (start + newton_step.reshape(start.shape)) * sd
        exponent = UNIT_EXPONENT if self.is_separable and len(points.x) > 1 else 0.0
        return self.initial_coordinates.refit(factor, mode, sd, points.precision.mean(), exponent)


def _evaluate_potential(program: Program, x: np.ndarray) -> tuple[float, np.ndarray]:
    return split_potential(program(x)[0])
