"""Group effects, standardized by their approximate posterior given all the other parameters.

The raw effects are then nearly standard normal whatever the intercept, the coefficients and the
group sds are, so none of those trades off against them. The approximation is a quadratic expansion
of each row's log likelihood about a pilot fit. It selects coordinates and never changes the
posterior.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from skbayes._backend.lowering import lower_model
from skbayes._data.dataset import Arrays
from skbayes._inference.linear.conditioned_terms import (
    ConditionedGroupTerm,
    ConditionedSlopeTerm,
    ProbeTerm,
)
from skbayes._inference.linear.pilot import ETA, GRADIENT, INFORMATION, PROBE, PilotAdapter
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.whitening import ALWAYS_DENSE_SIZE
from skbayes._model.terms.group import GroupTerm
from skbayes._model.terms.group_slopes import GroupSlopeTerm
from skbayes._model.terms.missing import MissingTerm

CONDITIONED_TYPES: dict[Any, type[ConditionedGroupTerm]] = {
    GroupTerm: ConditionedGroupTerm,
    GroupSlopeTerm: ConditionedSlopeTerm,
}
MAX_SLOPE_COUNT = 7  # per group column: memory grows with its square
MAX_ROUND_COUNT, EARLY_STOPPING_ROUND_COUNT = 30, 2  # of the pilot fit
MIN_ROWS_PER_VARIABLE = 5


class GroupConditioning(ModelTransform):
    name = "conditioning"

    def is_applicable(self, problem: Problem) -> bool:
        """It needs no opt-in, since it reads only the value of the other terms."""
        term = problem.model.predictor.find_term(GroupTerm)
        return type(term) in CONDITIONED_TYPES and self.is_useful(problem)

    def is_useful(self, problem: Problem) -> bool:
        term = _get_group_term(problem)
        if term.class_shape or not problem.has_default_adapter:
            return False
        if max(getattr(term, "slope_counts", [0])) > MAX_SLOPE_COUNT:
            return False
        return len(_find_indices(self.apply(problem))[0]) <= ALWAYS_DENSE_SIZE

    def apply(self, problem: Problem) -> Problem:
        model, data, term = problem.model, problem.data, _get_group_term(problem)
        term = term.convert(CONDITIONED_TYPES[type(term)])
        # `MissingTerm` reads the group effects, and the group effects read every other term.
        later = [t for t in model.predictor.terms if isinstance(t, MissingTerm)]
        earlier = [t for t in model.predictor.terms if t.name not in (term.name, MissingTerm.name)]
        terms = *earlier, term, *later, ProbeTerm()
        predictors = replace(model.predictor, terms=terms), *model.predictors[1:]
        zeros = np.zeros(data.row_count)
        pilot = dict.fromkeys([GRADIENT, INFORMATION, PROBE], zeros)
        pilot[ETA] = np.zeros((data.row_count, len(term.level_counts)))
        return replace(
            problem,
            model=replace(model, predictors=predictors),
            data=data.with_rows(**pilot).with_constants(**_compute_overlaps(term, data.arrays)),
            create_adapter=_create_adapter,
            inverse={"names": list(model.dims)},
        )

    def restore_draws(self, draws: Arrays, problem: Problem, rng: np.random.Generator) -> Arrays:
        return {name: draws[name] for name in problem.inverse["names"]}


def _get_group_term(problem: Problem) -> Any:
    return problem.model.predictor.find_term(GroupTerm)


def _create_adapter(problem: Problem) -> tuple[Adapter, Any]:
    arrays, (dense_indices, mean_count) = problem.data.arrays, _find_indices(problem)
    density = lower_model(problem.model, arrays)
    # With a predictor of sigma and few rows per variable, the joint mode interpolates some rows
    # and gives them a sigma near 0. It has almost no posterior mass, so the pilot must stop early.
    has_few_rows = problem.data.row_count < MIN_ROWS_PER_VARIABLE * len(dense_indices)
    can_overfit = has_few_rows and len(problem.model.predictors) > 1
    round_count = EARLY_STOPPING_ROUND_COUNT if can_overfit else MAX_ROUND_COUNT
    adapter = PilotAdapter(density, problem.gradient_cost, dense_indices, mean_count, round_count)
    return adapter, arrays


def _find_indices(problem: Problem) -> tuple[np.ndarray, int]:
    """The raw variables that stay correlated, and how many of the last are mean effects."""
    density, term = lower_model(problem.model, problem.data.arrays), _get_group_term(problem)
    by_column = [
        density.get_indices(f"group_{position}_raw").reshape(-1, term.level_counts[position])
        for position in term.order
    ]
    means = np.array([index for indices in by_column[:-1] for index in indices[:, 0]], int)
    others = np.setdiff1d(np.arange(density.size), np.concatenate(by_column, axis=None))
    return np.append(others, means), len(means)


def _compute_overlaps(term: ConditionedGroupTerm, arrays: Arrays) -> Arrays:
    """How much the effects of a later column blur each level of an earlier one."""
    order, constants = term.order, {}
    levels = arrays["groups"] - np.cumsum([0, *term.level_counts[:-1]])
    for count, first in enumerate(order):
        for second in order[count + 1 :]:
            shape = term.level_counts[first], term.level_counts[second]
            table = sparse.csr_array((arrays["weight"], levels[:, [first, second]].T), shape)
            totals, squares = table.sum(axis=1).clip(1e-300), table.multiply(table).sum(axis=1)
            # The sum of the squared shares of the later levels, and their mean weight elsewhere
            # over this level's.
            constants[f"overlap_{first}_{second}"] = squares / totals / totals
            outside = (table @ table.sum(axis=0) - squares).clip(0) / totals / totals
            constants[f"outside_{first}_{second}"] = outside
    return constants
