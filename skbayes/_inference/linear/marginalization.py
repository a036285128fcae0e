"""Coefficients under a Gaussian likelihood, integrated out and then drawn exactly.

Where they can interpolate the rows, a small sigma constrains them tightly, and NUTS diverges in
that funnel. Each coefficient is normal given its scales. It is drawn from that prior and shifted
to its posterior (Bhattacharya et al., 2016).
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from skbayes._backend.lowering import lower_model
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.whitening import WhiteningAdapter
from skbayes._model.component import BuildContext
from skbayes._model.model import Model
from skbayes._model.priors import PRIORS
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.linear import LinearTerm

MAX_GRADIENT_COST = 3e7  # rows squared times columns


class Marginalization(ModelTransform):
    name = "marginalization"

    def is_useful(self, problem: Problem) -> bool:
        data, term = problem.data, problem.dense_term
        if term is None or term.signs:
            return False
        row_count = np.count_nonzero(data["weight"])
        rank = max(row_count - 1, 1)
        if not rank <= data["X"].shape[1] <= MAX_GRADIENT_COST / row_count**2:
            return False
        X = (data["X"][data["weight"] > 0] - data["X_center"]) * data["coef_unit"]
        # If X is rank deficient only sigma keeps the covariance definite, and a huge prior scale
        # would round it away.
        scale = data[f"{term.prior.scale_name}_prior"] if term.slope_count else 0.0
        is_moderate = scale * np.sqrt((X**2).sum() / row_count) < 1e7 * data["sigma_floor"]
        return bool(is_moderate or np.linalg.matrix_rank(X, rtol=1e-5) >= rank)

    def apply(self, problem: Problem) -> Problem:
        data, term = problem.data, problem.dense_term
        assert term is not None
        predictors = problem.model.replace_term(term.convert(_MixtureLinearTerm)).predictors
        model = _MarginalizedModel(problem.model.family, predictors, data["X"].shape)
        if "effect_information" in data:  # the coefficients can absorb any effect
            data = data.with_constants(effect_information=0 * data["effect_information"])
        return replace(problem, model=model, data=data, create_adapter=_create_adapter)


def _create_adapter(problem: Problem) -> tuple[Adapter, Any]:
    arrays = problem.data.arrays
    cost = problem.gradient_cost * np.count_nonzero(arrays["weight"]) / 4
    return WhiteningAdapter(lower_model(problem.model, arrays), cost, has_mode=False), arrays


@dataclass(frozen=True, kw_only=True)
class _MixtureLinearTerm(LinearTerm):
    """The prior as a scale mixture of normals, which also returns `coef_sd`."""

    def build_parameters(self, context: BuildContext) -> Tensors:
        parts, shape = [], self.slope_shape
        if self.slope_count:
            variance = PRIORS[self.prior.family].mixing_variance("coef_variance", shape=shape)
            sd = self.prior.build_sd(context, "coef", shape) * pt.sqrt(variance)
            parts.append(pt.broadcast_to(sd, shape))
        if self.level_counts:
            parts.append(self.build_level_sd(context))
        size = self.slope_count + sum(self.level_counts)
        sd = pt.specify_shape(pt.concatenate(parts) * context.data["coef_unit"], size)
        return {"coef": sd * pm.Normal("coef_raw", shape=size), "coef_sd": sd}


@dataclass(frozen=True)
class _MarginalizedModel(Model):
    X_shape: tuple[int, int]

    def build_likelihood(self, context: BuildContext) -> None:
        data, parameters, (row_count, count) = context.data, context.parameters, self.X_shape
        design = pt.specify_shape(data["X"] - data["X_center"], self.X_shape)
        sd, prior_draw = parameters["coef_sd"], pt.specify_shape(parameters["coef"], count)
        if "intercept" in parameters:
            deviation = parameters["intercept"] + context.center - data["intercept_mean"]
            design = pt.concatenate([design, np.ones((row_count, 1))], axis=1)
            sd = pt.concatenate([sd, [data["intercept_scale"]]])
            prior_draw = pt.concatenate([prior_draw, [deviation]])
        residual = data["y"] - self.predictor.compute_eta(parameters, data)
        shift = _build_shift(design, sd, prior_draw, residual, data["weight"], parameters["sigma"])
        parameters["coef"] += shift[:count]
        if "intercept" in parameters:
            parameters["intercept"] += shift[-1] - data["X_center"] @ shift[:-1]


def _build_shift(
    design: Tensor, sd: Tensor, prior_draw: Tensor, residual: Tensor, weight: Tensor, sigma: Tensor
) -> Tensor:
    """Declare the marginal likelihood. Return the posterior draw minus `prior_draw`."""
    row_count, root_weight = design.type.shape[0], pt.sqrt(weight)
    design, residual = design * root_weight[:, None], residual * root_weight
    scaled = design * sd**2
    L = pt.linalg.cholesky(scaled @ design.T + sigma**2 * np.eye(row_count))
    whitened = pt.linalg.solve_triangular(L, residual + design @ prior_draw, lower=True, b_ndim=1)
    log_normalizer = pt.log(pt.diagonal(L) / sigma).sum()
    log_normalizer += weight.sum() * pt.log(sigma * math.sqrt(2 * math.pi))
    pm.Potential("likelihood", -(whitened**2).sum() / 2 - log_normalizer)
    noise = sigma * pm.Normal("noise_raw", shape=row_count)
    return pt.linalg.cho_solve((L, True), residual - noise, b_ndim=1) @ scaled
