"""Sample with a subsample and control variates, and verify the draws against all rows."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skbayes._inference.linear.blocks import RowBlocks
from skbayes._inference.linear.transform import Problem
from skbayes._inference.tall.expansion import RowExpansion
from skbayes._inference.tall.mode import Mode, find_mode
from skbayes._inference.tall.plan import create_plan
from skbayes._inference.tall.subsample import choose_subsample, get_point_count, measure_error
from skbayes._inference.tall.surrogate import (
    COEFFICIENTS,
    Correction,
    SurrogateData,
    SurrogateDensity,
)
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.sampler import Run, SamplerSettings, sample
from skbayes._mcmc.whitening import WhiteningAdapter

MAX_ERROR_SHARE = 0.25  # of the Monte Carlo error of independent draws
MIN_DRAW_COUNT = 4000  # fewer draws than the default get no looser tolerance
PLANNED_ERROR_SHARE = 0.6  # of the tolerance, which leaves room for the noise in its estimates
ATTEMPT_COUNT = 2


def sample_tall(
    problem: Problem,
    settings: SamplerSettings,
    rng: np.random.Generator,
    undiagnosed: Collection[str],
) -> Run | None:
    """None if no subsample is both accurate enough and faster than all rows."""
    tolerance = MAX_ERROR_SHARE / math.sqrt(max(settings.chains * settings.draws, MIN_DRAW_COUNT))
    planned_error = PLANNED_ERROR_SHARE * tolerance
    if (plan := create_plan(problem, planned_error)) is None:
        return None
    (density, degree, row_counts), data = plan, problem.data
    expansion = RowExpansion(density.layout, data, density.layout.create_bases(data), degree)
    # The subsample does not depend on `rng`, so that fits with any seed share compiled programs.
    fixed_rng = np.random.default_rng(0)
    point_count = get_point_count(density.layout.coefficient_count)
    if (mode := find_mode(density, expansion, point_count, fixed_rng)) is None:
        return None
    center, points = mode.quadratic.center, mode.points
    for attempt in range(ATTEMPT_COUNT):
        taylor = mode.quadratic
        if attempt or degree > 2:
            taylor = Correction(center, expansion.compute_polynomial(center, degree))
        chosen = choose_subsample(expansion, taylor, points, row_counts, planned_error, fixed_rng)
        if chosen is None:
            break
        rows = chosen.data
        adapter, arrays = _create_adapter(replace(problem, data=rows), expansion, mode)
        surrogate = SurrogateData(arrays, rows.constants, expansion.bases, chosen.correction)
        run = sample(adapter, surrogate, settings, rng, [*undiagnosed, COEFFICIENTS])[0]
        draws = run.draws.pop(COEFFICIENTS).reshape(len(center), -1).T
        error = measure_error(expansion, chosen, draws)
        if error <= tolerance:
            return run
        # The normal approximation misplaced the points, so take them from the draws.
        center = draws.mean(axis=0)
        points = fixed_rng.choice(draws, point_count, replace=len(draws) < point_count)
        row_counts = [count for count in row_counts if count >= 2 * rows.row_count]
    return None


def _create_adapter(problem: Problem, expansion: RowExpansion, mode: Mode) -> tuple[Adapter, Any]:
    if RowBlocks().is_applicable(problem):
        problem = RowBlocks().apply(problem)
    base: Any
    base, arrays = problem.create_adapter(problem)
    density, size = SurrogateDensity(base.density, expansion.layout), len(mode.quadratic.center)
    cost = problem.gradient_cost + size**expansion.degree
    return _StartedAdapter(density, cost, affine=mode.affine, initial_scores=mode.scores), arrays


@dataclass(frozen=True)
class _StartedAdapter(WhiteningAdapter):
    """The mode is known. A search from elsewhere would start where the polynomial is not valid."""

    initial_scores: Any = None

    def initialize(
        self, data: Any, device: Any, chain_count: int, rng: np.random.Generator
    ) -> tuple[Self, ChainState]:
        positions = np.resize(
            rng.permutation(self.initial_scores), (chain_count, self.density.size)
        )
        return self, ChainState.create(positions, np.zeros((chain_count, 0)), rng)
