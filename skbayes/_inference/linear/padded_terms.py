"""Terms that read their structure from data, so that one graph serves many tables.

They have the priors of their base classes. The sampler leaves the padding of every raw variable at
0, and `structure_padding` gives the arrays that they read.
"""

from dataclasses import dataclass
from typing import Any

from skbayes._backend.prefix_product import PrefixMatrix
from skbayes._data.dataset import Arrays
from skbayes._model.component import BuildContext
from skbayes._model.simplex import build_padded_simplexes
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.intercept import InterceptTerm
from skbayes._model.terms.linear import LinearTerm
from skbayes._model.terms.missing import MissingTerm
from skbayes._model.terms.monotonic import MonotonicTerm


@dataclass(frozen=True, kw_only=True)
class PaddedLinearTerm(LinearTerm):
    """Any column can be a slope or a level. Only the length and sum of `level_counts` are used."""

    widths: tuple[int, ...]

    def build_parameters(self, context: BuildContext) -> Tensors:
        _use_prefixes(context.data, "X", self.widths)
        # `level_axes` puts the levels after the real slopes.
        values = self.create_slope_prior(context).build() + self.create_level_prior(context).build()
        return {"coef": values * context.data["coef_unit"]}

    def repeat_by_level(self, values: Tensor, data: Tensors) -> Tensor:
        return values @ data["factor_membership"]


@dataclass(frozen=True, kw_only=True)
class PaddedMonotonicTerm(MonotonicTerm):
    widths: tuple[int, ...]

    def build_parameters(self, context: BuildContext) -> Tensors:
        data = context.data
        _use_prefixes(data, "steps", self.widths)
        effect = self.create_slope_prior(context).build() * data["effect_unit"]
        simplex = build_padded_simplexes(
            "simplex", self.widths[-1], data["step_precedes"], data["concentration"]
        )
        increments = (effect @ data["step_membership"]) * simplex
        return {"effect": effect, "simplex": simplex, "increments": increments}

    def compute_increments(self, parameters: Arrays) -> Any:
        return parameters["increments"]


@dataclass(frozen=True, kw_only=True)
class PaddedMissingTerm(MissingTerm):
    widths: tuple[int, ...]

    def build_parameters(self, context: BuildContext) -> Tensors:
        _use_prefixes(context.data, "is_missing", self.widths)
        return super().build_parameters(context)


@dataclass(frozen=True, kw_only=True)
class PaddedInterceptTerm(InterceptTerm):
    """For an X whose `X_center` is subtracted, so that any table allows single precision."""

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return parameters["intercept"] + data["X_center"] @ parameters["coef"]


def _use_prefixes(data: Tensors, name: str, widths: tuple[int, ...]) -> None:
    data[name] = PrefixMatrix(data[name], data[f"{name}_width"], widths)
