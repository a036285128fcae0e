"""Coefficients of orthogonal columns, standardized by their Gaussian posterior given sigma.

This removes the funnel between sigma and the coefficients of a nearly perfect fit. It follows
`Rotation`, which makes the columns orthogonal.
"""

from dataclasses import dataclass, replace
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._model.component import BuildContext
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.intercept import InterceptTerm
from skbayes._model.terms.linear import LinearTerm


class Conjugation(ModelTransform):
    name = "conjugation"

    def is_applicable(self, problem: Problem) -> bool:
        model, term = problem.model, problem.dense_term
        if term is None or len(model.predictors) > 1:
            return False
        # Outliers take a robust fit far from least squares, unless the columns can fit them too.
        can_interpolate = term.slope_count + 1 >= problem.data.row_count
        names = {self.name, "interpolating_conjugation"} if can_interpolate else {self.name}
        is_supported = all(names & part.transforms for part in (model.family, *model.terms))
        return is_supported and self.is_useful(problem)

    def is_useful(self, problem: Problem) -> bool:
        term, data = problem.dense_term, problem.data
        is_centered = "is_centered" not in data or bool(data["is_centered"])
        return term is not None and term.is_isotropic and not term.level_counts and is_centered

    def apply(self, problem: Problem) -> Problem:
        model, data, term = problem.model, problem.data, problem.dense_term
        assert term is not None
        model = model.replace_term(term.convert(_ConjugateLinearTerm))
        weight, y = data["weight"], data["y"]
        if intercept := model.predictor.find_term(InterceptTerm):
            model = model.replace_term(intercept.convert(_ConjugateInterceptTerm))
            y = y - data["intercept_mean"]
        data = data.with_constants(
            coef_squares=weight @ data["X"] ** 2,
            coef_products=(weight * y) @ data["X"],
            intercept_squares=weight.sum(),
            intercept_products=weight @ y,
        )
        return replace(problem, model=model, data=data)


@dataclass(frozen=True, kw_only=True)
class _ConjugateLinearTerm(LinearTerm):
    transforms = frozenset({"blocks"})

    def build_parameters(self, context: BuildContext) -> Tensors:
        slopes = _build_conjugate(
            "coef", self.prior.build_scale(context), context, self.slope_shape
        )
        return {"coef": slopes * context.data["coef_unit"]}


@dataclass(frozen=True, kw_only=True)
class _ConjugateInterceptTerm(InterceptTerm):
    transforms = frozenset({"blocks"})

    def build_parameters(self, context: BuildContext) -> Tensors:
        deviation = _build_conjugate("intercept", context.data["intercept_scale"], context, ())
        return {"intercept": context.data["intercept_mean"] + deviation}


def _build_conjugate(name: str, sd: Tensor, context: BuildContext, shape: Any) -> Tensor:
    """Normal(0, `sd`) values, whose free variable is standard normal in the Gaussian posterior.

    The constants `<name>_squares` and `<name>_products` do not change the prior.
    """
    variance = context.parameters["sigma"] ** 2
    information = context.data[f"{name}_squares"] / variance
    posterior_sd = sd / pt.sqrt(1 + information * sd**2)
    shift = context.data[f"{name}_products"] / variance * posterior_sd
    return posterior_sd * (shift + pm.Normal(f"{name}_raw", -shift, sd / posterior_sd, shape=shape))
