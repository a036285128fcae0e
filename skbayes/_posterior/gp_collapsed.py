"""The formulas of a collapsed GP, evaluated for each draw of its hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from skbayes._backend.compilation import run_compiled
from skbayes._backend.lowering import lower_formula
from skbayes._backend.threads import map_in_threads
from skbayes._data.dataset import Arrays, Dataset
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.families.lognormal import LogNormal
from skbayes._model.gp_collapsed import CollapsedModel
from skbayes._model.model import Model
from skbayes._model.terms.gaussian_process import get_gp_term

DRAWS_PER_CALL = 25


def is_collapsible(model: Model) -> bool:
    """Whether the link of y is normal, and no row is censored."""
    return type(model.family) in (Gaussian, LogNormal)


def center_outcome(model: Model, data: Dataset) -> np.ndarray:
    """y as a collapsed model reads it."""
    return model.family.link.apply(data["y"]) - data["intercept_mean"]


def merge_points(model: Model, data: Dataset) -> Dataset:
    """The rows of an `ExactModel`."""
    index, size = data["inducing_index"], get_gp_term(model).inducing_count
    y, weight = center_outcome(model, data), np.bincount(index, data["weight"], size)
    mean = np.bincount(index, data["weight"] * y, size) / np.where(weight > 0, weight, 1)
    squares = np.bincount(index, data["weight"] * (y - mean[index]) ** 2, size)
    rows = {"y": mean, "weight": weight, "squares": squares}
    if "missingness" in data:
        rows["missingness"] = np.zeros((size, data["missingness"].shape[1]))
        rows["missingness"][index] = data["missingness"]
    return Dataset(rows, data.constants)


def map_draws(
    formula: Callable[..., Any],
    model: CollapsedModel,
    data: Dataset,
    draws: Arrays,
    *arguments: np.ndarray,
) -> np.ndarray:
    """`formula(model, parameters, *arguments, data)` for each draw. Draws are on the last axis."""
    parameters = {name: draws[name] for name in model.dims}
    parameters["vector"] = model.term.kernel.to_vectors(draws, data).T
    count = draws["sigma"].shape[-1]

    def evaluate(start: int) -> np.ndarray:
        index = np.arange(start, start + DRAWS_PER_CALL).clip(max=count - 1)
        batch = jax.tree.map(lambda x: np.moveaxis(x[..., index], -1, 0), (parameters, *arguments))
        size = np.array(min(DRAWS_PER_CALL, count - start))
        return run_compiled(_DrawLoop(formula, model), batch, size, data.arrays)[:size]

    return np.moveaxis(
        np.concatenate(map_in_threads(evaluate, range(0, count, DRAWS_PER_CALL))), 0, -1
    )


@dataclass(frozen=True)
class _DrawLoop:
    """Evaluates only the first `size` draws of a batch, so one program serves any number."""

    formula: Callable[..., Any]
    model: CollapsedModel

    def __call__(self, batch: Any, size: Any, arrays: Arrays) -> Any:
        formula = jax.jit(lower_formula(partial(self.formula, self.model)))

        def evaluate(index: Any) -> Any:
            return formula(*jax.tree.map(lambda values: values[index], batch), arrays)

        results = jax.numpy.zeros((DRAWS_PER_CALL, *jax.eval_shape(evaluate, 0).shape))
        return jax.lax.fori_loop(0, size, lambda i, out: out.at[i].set(evaluate(i)), results)
