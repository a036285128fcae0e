"""Evaluating the model of `to_pymc()` at many draws, without PyMC's slow compilation."""

import jax
import numpy as np
import pytensor.tensor as pt
from jax.flatten_util import ravel_pytree
from pytensor.graph import clone_replace

from skbayes._backend.lowering import lower_formula


def compute_positions(model, draws):
    """Return each free variable's unconstrained values, given `draws` (draws, ...) by name."""

    def unconstrain(values):
        parts = []
        for variable in model.free_RVs:
            transform, value = model.rvs_to_transforms[variable], values[variable.name]
            parts.append(transform.forward(value, *variable.owner.inputs) if transform else value)
        replacements = {variable: values[variable.name] for variable in model.free_RVs}
        return clone_replace(pt.concatenate([part.ravel() for part in parts]), replacements)

    with jax.enable_x64(True):
        values = {variable.name: draws[variable.name] for variable in model.free_RVs}
        return np.asarray(jax.jit(jax.vmap(lower_formula(unconstrain)))(values))


def compute_log_density(model, positions, with_gradient=False):
    """Return the log density, or else its gradient, at each row of `positions`."""

    def build_log_density(values):
        constants = {data: pt.constant(data.get_value()) for data in model.data_vars}
        return clone_replace(
            model.logp(), dict(zip(model.value_vars, values, strict=True)) | constants
        )

    with jax.enable_x64(True):
        unravel = ravel_pytree([np.zeros(value.type.shape) for value in model.value_vars])[1]

        def evaluate(position):
            return lower_formula(build_log_density)(unravel(position))

        function = jax.grad(evaluate) if with_gradient else evaluate
        return np.asarray(jax.jit(jax.vmap(function))(positions))
