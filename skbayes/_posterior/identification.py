"""Parameters without redundancy, for tables and plots."""

import numpy as np

from skbayes._data.dataset import Arrays
from skbayes._model.model import Model
from skbayes._model.predictor import Predictor
from skbayes._model.terms.gaussian_process import GaussianProcessTerm
from skbayes._model.terms.interaction import InteractionTerm
from skbayes._model.terms.linear import LinearTerm
from skbayes._posterior.posterior import Posterior


def find_shared_hyperparameters(posterior: Posterior) -> Arrays:
    """(draws,) of each one that is sampled once, but stored in the units of every column."""
    if (term := posterior.model.predictor.find_term(GaussianProcessTerm)) is None:
        return {}
    kernel, draws = term.kernel, posterior.draws
    values = kernel.split_vector(kernel.to_vectors(draws, posterior.data).T)
    return {
        h.name: values[h.name][0]
        for h in kernel.hyperparameters
        if h.size == 1 and draws[h.name][..., 0].size > 1
    }


def center_factors(model: Model, draws: Arrays) -> Arrays:
    """Equivalent draws, in which a factor's coefficients are differences from its average level.

    A factor with a coefficient for every level shares their mean with the intercept. Only the prior
    determines that mean, and its large sd would hide how well the data determine the differences.
    """
    for predictor in model.predictors:
        for center in _center_coefficients, _center_interactions:
            draws = draws | predictor.add_prefix(center(predictor, predictor.remove_prefix(draws)))
    return draws


def center_class_effects(model: Model, draws: Arrays) -> Arrays:
    """Equivalent draws, relative to the average class. Softmax ignores a shift of all classes."""
    centered = {
        name: values - values.mean(axis=model.dims[name].index("class"), keepdims=True)
        for name, values in draws.items()
        if "class" in model.dims[name]
    }
    return draws | centered


def _center_interactions(predictor: Predictor, draws: Arrays) -> Arrays:
    """A factor's centered indicators add up to zero, so the mean of their weights has no effect."""
    if (term := predictor.find_term(InteractionTerm)) is None or "interaction" not in draws:
        return {}
    weights = draws["interaction"].copy()
    # The pairs with a smooth come last, and their weights are in another variable.
    for pair, block in zip(
        term.pairs, np.split(weights, term.weight_counts.cumsum()), strict=False
    ):
        if not len(block):
            break
        sizes = [1 if side.kind == "steps" else side.size for side in pair]
        table = block.reshape(*sizes, *block.shape[1:])
        for axis, side in enumerate(pair):
            if side.kind == "levels" and side.size > 1 and side.constant.any():
                table = table - table.mean(axis=axis, keepdims=True)
        block[:] = table.reshape(block.shape)
    return {"interaction": weights}


def _center_coefficients(predictor: Predictor, draws: Arrays) -> Arrays:
    """The variables that change."""
    if (term := predictor.find_term(LinearTerm)) is None:
        return {}
    masks = [term.get_slope_indices() == column.index for column in term.columns]
    masks = [mask for mask in masks if mask.sum() > 1]  # two levels have one coefficient
    if not masks:
        return {}
    coef, total = draws["coef"].copy(), 0.0
    for mask in masks:
        mean = coef[mask].mean(axis=0)
        coef[mask], total = coef[mask] - mean, total + mean
    names = {name for other in predictor.terms for name in other.dims}
    if "intercept" in names:
        return {"coef": coef, "intercept": draws["intercept"] + total}
    if "cutpoints" in names:
        return {"coef": coef, "cutpoints": draws["cutpoints"] - total}
    coef[masks[0]] += total  # without an intercept, the first factor's levels take its role
    return {"coef": coef}
