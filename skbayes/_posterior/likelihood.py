"""A family's formulas, evaluated at a block of rows for every draw."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from skbayes._backend.compilation import run_compiled
from skbayes._backend.lowering import lower_formula
from skbayes._data.dataset import Arrays
from skbayes._model.families.base import Family
from skbayes._model.model import Model
from skbayes._model.outcome import compute_pointwise_likelihood
from skbayes._posterior.block import Block, pad_block


def compute_probabilities(model: Model, block: Block, eta: np.ndarray, average: bool) -> np.ndarray:
    family: Any = model.family
    formula = _DrawwiseFormula(type(family).compute_probabilities, family, (-1, -1), average)
    return run_compiled(formula, pad_block(eta), _pad_parameters(model, block))[: len(eta)]


def compute_log_likelihood(
    model: Model, block: Block, eta: np.ndarray, variance: np.ndarray | None
) -> np.ndarray:
    family = model.family
    outcome = {name: pad_block(block.data[name]) for name in ("y", *family.outcome_arrays)}
    arguments = outcome, pad_block(eta), None if variance is None else pad_block(variance)
    formula = _DrawwiseFormula(compute_pointwise_likelihood, family, (None, -1, -1, -1))
    return run_compiled(formula, *arguments, _pad_parameters(model, block))[: len(eta)]


def _pad_parameters(model: Model, block: Block) -> Arrays:
    shared = model.family_dims
    return {k: v if k in shared else pad_block(v) for k, v in block.parameters.items()}


@dataclass(frozen=True)
class _DrawwiseFormula:
    """A family's formula for one draw, vectorized over all of them."""

    function: Callable[..., Any]
    family: Family
    draw_axes: tuple[int | None, ...]
    average: bool = False

    def __call__(self, *arguments: Any) -> Any:
        formula = lower_formula(partial(self.function, self.family))
        values = jax.vmap(formula, self.draw_axes, -1)(*arguments)
        return values.mean(axis=-1) if self.average else values
