"""The posterior's mode by Newton's method, and points about it at which to measure errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skbayes._backend.compilation import get_compiled
from skbayes._backend.devices import find_device, use_device
from skbayes._data.dataset import Arrays, Dataset
from skbayes._inference.tall.expansion import RowExpansion
from skbayes._inference.tall.surrogate import (
    COEFFICIENTS,
    Correction,
    SurrogateData,
    SurrogateDensity,
)
from skbayes._mcmc.affine import AffineMap
from skbayes._mcmc.whitening import shrink_scores, split_potential, whiten_at_mode

PILOT_ROW_COUNT = 1024
COARSE_STRIDE = 16
MAX_PASS_COUNT = 30
DAMPING, MAX_DAMPING_COUNT = 3, 2  # after that many, a rejected step is halved
TOLERANCE = 1.0  # of the log density that a further Newton step would gain


class Mode(NamedTuple):
    affine: AffineMap  # from standard normal scores to positions
    quadratic: Correction  # the last expansion of all rows
    scores: np.ndarray  # (count, size): draws from the normal approximation
    points: np.ndarray  # (count, coefficients): at `scores`


def find_mode(
    density: SurrogateDensity, expansion: RowExpansion, point_count: int, rng: np.random.Generator
) -> Mode | None:
    """None if the search fails."""
    with use_device(find_device("cpu")):
        return _search_mode(density, expansion, point_count, rng)


def _search_mode(
    density: SurrogateDensity, expansion: RowExpansion, point_count: int, rng: np.random.Generator
) -> Mode | None:
    data, size = expansion.data, density.layout.coefficient_count
    # The first guesses are from some rows, whose weights stay small so that the prior regularizes.
    pilot = data.take_rows(np.linspace(0, data.row_count - 1, PILOT_ROW_COUNT).astype(int))
    zero = Correction(np.zeros(size), tuple(np.zeros((size,) * order) for order in range(3)))
    objective = _Objective(density, pilot, expansion.bases, zero)
    affine = whiten_at_mode(objective.evaluate, density.size)
    no_rows = pilot.with_rows(weight=np.zeros(PILOT_ROW_COUNT))
    stride = COARSE_STRIDE if data.row_count > COARSE_STRIDE * 8 * PILOT_ROW_COUNT else 1
    for step in dict.fromkeys([stride, 1]):
        own = expansion.with_data(data.take_rows(slice(None, None, step)))
        if (result := _take_newton_steps(replace(objective, rows=no_rows), own, affine)) is None:
            return None
        affine, objective, quadratic = result
    scores = rng.standard_normal((point_count, density.size))
    shrink_scores(objective.evaluate, affine, scores, 0.8)
    points = np.array([objective.compute_coefficients(affine(u)) for u in scores])
    return Mode(affine, quadratic, scores, points)


def _take_newton_steps(
    objective: "_Objective", expansion: RowExpansion, proposal: AffineMap
) -> "tuple[AffineMap, _Objective, Correction] | None":
    """Alternate a quadratic for the rows with its optimization under the prior."""
    size, shortening_count = len(proposal.center), MAX_DAMPING_COUNT
    accepted, accepted_potential = proposal._replace(center=np.zeros(size)), np.inf
    for _ in range(MAX_PASS_COUNT):
        center, potential = objective.compute_coefficients(proposal.center), np.inf
        constant, gradient, hessian = polynomial = expansion.compute_polynomial(center, 2)
        if np.isfinite(constant) and np.isfinite(hessian).all():
            concave = Correction(center, (constant, gradient, _make_concave(hessian)))
            candidate = replace(objective, correction=concave)
            potential = candidate.evaluate(proposal.center)[0]
        if potential < accepted_potential:
            objective, accepted, accepted_potential = candidate, proposal, potential
            proposal = whiten_at_mode(objective.evaluate, size, start=accepted)
            if potential - objective.evaluate(proposal.center)[0] < TOLERANCE:
                return proposal, objective, Correction(center, polynomial)
            shortening_count = 0
            continue
        # More curvature shortens a step in the coefficients, and so avoids a prior's funnel.
        if shortening_count < MAX_DAMPING_COUNT:
            *lower, hessian = objective.correction.polynomial
            damped = objective.correction._replace(polynomial=(*lower, DAMPING * hessian))
            objective = replace(objective, correction=damped)
            proposal = whiten_at_mode(objective.evaluate, size, start=accepted)
        else:
            proposal = proposal._replace(center=(proposal.center + accepted.center) / 2)
        shortening_count += 1
    return None


def _make_concave(hessian: np.ndarray) -> np.ndarray:
    scale = np.sqrt(abs(hessian.diagonal()).clip(1e-12 * abs(hessian).max() + 1e-100))
    curvatures, axes = np.linalg.eigh(hessian / scale / scale[:, None])
    axes *= scale[:, None]
    return -(axes * abs(curvatures)) @ axes.T


@dataclass(frozen=True)
class _Evaluation:
    """The potential followed by its gradient, and the coefficients."""

    density: SurrogateDensity

    def __call__(self, position: Any, data: SurrogateData) -> Any:
        differentiate = jax.value_and_grad(self.density.evaluate, has_aux=True)
        (value, variables), gradient = differentiate(position, self.density.prepare(data))
        return -jnp.append(value, gradient), variables[COEFFICIENTS]


@dataclass(frozen=True)
class _Objective:
    density: SurrogateDensity
    rows: Dataset
    bases: Arrays
    correction: Correction

    @cached_property
    def run_program(self) -> Callable[[np.ndarray], Any]:
        device, rows = find_device("cpu"), self.rows
        data = SurrogateData(rows.arrays, rows.constants, self.bases, self.correction)
        data = jax.device_put(data, device)
        program = get_compiled(_Evaluation(self.density), device, np.zeros(self.density.size), data)
        return lambda position: program(position, data)

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        return split_potential(self.run_program(position)[0])

    def compute_coefficients(self, position: np.ndarray) -> np.ndarray:
        return np.asarray(self.run_program(position)[1])
