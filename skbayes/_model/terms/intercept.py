"""The intercept, or an ordered outcome's cutpoints. Both priors apply to the average row."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import pm, pt
from skbayes._model.component import GAUSSIAN_LINEAR_TRANSFORMS, BuildContext, Dims, PriorRow
from skbayes._model.families.base import OrderedFamily
from skbayes._model.families.cumulative import Cumulative
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.base import ConstantOptions, Coords, LabelSource, Term, TermOptions


@dataclass(frozen=True, kw_only=True)
class InterceptTerm(Term):
    name = "intercept"
    transforms = GAUSSIAN_LINEAR_TRANSFORMS

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        if not options.parameters["fit_intercept"] or "cutpoints" in options.family.dims:
            return None
        return cls(class_shape=options.family.class_shape)

    @property
    def dims(self) -> Dims:
        return {"intercept": self.class_dims}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling = options.scaling
        return {
            "intercept_mean": scaling.outcome.center * scaling.standardize,
            "intercept_scale": scaling.intercept_scale,
            "is_centered": scaling.is_centered,
        }

    def build_parameters(self, context: BuildContext) -> Tensors:
        raw = Prior.from_distribution(pm.Normal, "intercept_raw", shape=self.class_shape)
        at_center = raw.scale(context.data["intercept_scale"]).shift(context.data["intercept_mean"])
        return {"intercept": context.declare("intercept", at_center.shift(-context.center))}

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return parameters["intercept"]

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return draws["intercept"].mean(axis=-1)

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        template = f"Normal({data['intercept_mean']:.6g}, {{}}){_describe_center(data)}"
        return [PriorRow.with_scale("intercept", template, data["intercept_scale"])]


@dataclass(frozen=True, kw_only=True)
class CutpointTerm(Term):
    """The family reads the cutpoints, so they add nothing to eta."""

    name = "cutpoints"
    transforms = frozenset({"compression", "rotation", "swaps", "blocks"})

    cutpoint_count: int
    is_increasing: bool = True

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        if not isinstance(family := options.family, OrderedFamily):
            return None
        if not options.parameters["fit_intercept"]:
            raise ValueError(
                "`fit_intercept` must be True: the cutpoints are this model's intercepts."
            )
        is_increasing = isinstance(family, Cumulative)
        return cls(cutpoint_count=family.class_count - 1, is_increasing=is_increasing)

    @property
    def dims(self) -> Dims:
        return {"cutpoints": ("cutpoint",)}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling = options.scaling
        return {"intercept_scale": scaling.intercept_scale, "is_centered": scaling.is_centered}

    def build_parameters(self, context: BuildContext) -> Tensors:
        if self.is_increasing:
            raw = _create_ordered_normal("cutpoints_raw", self.cutpoint_count)
        else:
            raw = Prior.from_distribution(pm.Normal, "cutpoints_raw", shape=self.cutpoint_count)
        prior = raw.scale(context.data["intercept_scale"]).shift(context.center)
        return {"cutpoints": context.declare("cutpoints", prior)}

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return 0.0

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return 0.0

    def get_coords(self, source: LabelSource) -> Coords:
        return {"cutpoint": [f"{low} | {high}" for low, high in pairwise(source.class_labels)]}

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        template = "Normal(0, {})" + ", increasing" * self.is_increasing + _describe_center(data)
        return [PriorRow.with_scale("cutpoints", template, data["intercept_scale"])]


def _create_ordered_normal(name: str, count: int) -> Prior:
    """The order statistics of `count` standard normal values."""
    initial = np.linspace(-1, 1, count)
    normal = Prior.from_distribution(
        pm.Normal, name, shape=count, transform=pm.distributions.transforms.ordered, initval=initial
    )

    def compute_log_density(values: Tensor) -> Tensor:
        log_factor = pt.switch(pt.all(values[1:] >= values[:-1]), math.lgamma(count + 1), -np.inf)
        return normal.compute_log_density(values) + log_factor

    return replace(
        normal, sample=lambda: pt.sort(normal.sample()), compute_log_density=compute_log_density
    )


def _describe_center(data: Dataset) -> str:
    return " at the mean of X" if data["is_centered"] else ""
