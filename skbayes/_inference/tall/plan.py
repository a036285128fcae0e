"""Whether a subsample is likely to pay, and with a polynomial of which degree.

Costs are in the units of `Problem.gradient_cost`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from skbayes._backend.devices import find_device, use_device
from skbayes._backend.lowering import Density, lower_model
from skbayes._inference.linear.compression import RowCompression
from skbayes._inference.linear.log_outcome import LogOutcome
from skbayes._inference.linear.transform import Problem
from skbayes._inference.tall.expansion import list_derivatives
from skbayes._inference.tall.inputs import InputLayout
from skbayes._inference.tall.surrogate import SurrogateDensity
from skbayes._mcmc.whitening import ALWAYS_DENSE_SIZE
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.terms.group import GroupTerm

MIN_GRADIENT_COST = 700_000  # below this, compiling the passes takes longer than they save
MIN_ROW_COUNT, MAX_ROW_SHARE = 512, 0.4  # of a subsample
MIN_ROW_SHARE = 1 / 512  # sampling on fewer rows saves little beside the passes over all rows
GRADIENT_COUNT = 10_000  # of a typical run
# With m of n rows and p coefficients, the error is about this times
# p^((degree + 1) / 2) / n^((degree - 1) / 2) / m^(1 / 2), on well-behaved data.
ERROR_FACTORS = {2: 0.55, 3: 0.8}
MAX_CUBIC_SIZE = 2**21  # floats


class Plan(NamedTuple):
    density: SurrogateDensity
    degree: int
    row_counts: list[int]  # the sizes of subsample to try


def create_plan(problem: Problem, tolerance: float) -> Plan | None:
    if not _is_supported(problem) or problem.gradient_cost < MIN_GRADIENT_COST:
        return None
    model, data = problem.model, problem.data
    sizes = (size for power in range(8, 30) for size in (2 << power, 3 << power))
    low, high = max(MIN_ROW_COUNT, MIN_ROW_SHARE * data.row_count), MAX_ROW_SHARE * data.row_count
    row_counts = [size for size in sizes if low <= size <= high]
    groups = model.predictor.find_term(GroupTerm)
    column_count = problem.column_count + (sum(groups.level_counts) if groups else 0)
    if not row_counts or column_count > ALWAYS_DENSE_SIZE:
        return None
    density = lower_model(model, data.arrays)
    layout = InputLayout.create(model, data, _get_shapes(density, problem))
    if max(density.size, layout.coefficient_count) > ALWAYS_DENSE_SIZE:
        return None
    costs = {d: _estimate_cost(problem, layout, d, tolerance) for d in ERROR_FACTORS}
    degree = min(costs, key=costs.__getitem__)
    if costs[degree] > MAX_ROW_SHARE * GRADIENT_COUNT * problem.gradient_cost:
        return None
    return Plan(SurrogateDensity(density, layout), degree, row_counts)


def _is_supported(problem: Problem) -> bool:
    """Terms that allow compression are linear in their row arrays. Where it applies, it is best."""
    model = problem.model
    is_linear = all(
        RowCompression.name in term.transforms or type(term) is GroupTerm for term in model.terms
    )
    if not is_linear or any(map(sparse.issparse, problem.data.row_arrays.values())):
        return False
    if LogOutcome.name in model.family.transforms:
        model = replace(model, family=Gaussian())
    return not model.supports(RowCompression.name)


def _get_shapes(density: Density, problem: Problem) -> dict[str, tuple[int, ...]]:
    with use_device(find_device("cpu")):
        variables = jax.eval_shape(
            lambda position, arrays: density.evaluate(position, density.prepare(arrays))[1],
            np.zeros(density.size),
            problem.data.arrays,
        )
    return {name: variable.shape for name, variable in variables.items()}


def _estimate_cost(problem: Problem, layout: InputLayout, degree: int, tolerance: float) -> float:
    size, data, inputs = layout.coefficient_count, problem.data, layout.entry_inputs
    if size**degree > MAX_CUBIC_SIZE:
        return math.inf
    # A row's eta does not vary more for having more classes.
    effective_size = size / math.prod(problem.model.family.class_shape) ** (1 / 3)
    row_count = (ERROR_FACTORS[degree] / tolerance) ** 2 * effective_size ** (degree + 1)
    row_count /= max(data["weight"].sum(), 1) ** (degree - 1)
    gradient_cost = problem.gradient_cost * row_count / data.row_count + size**degree
    keys = list_derivatives(len(inputs), degree)
    row_cost = sum(100 + math.prod(inputs[entry].width for entry in key) / 10 for key in keys)
    return GRADIENT_COUNT * gradient_cost + data.row_count * row_cost
