"""The terms that accompany a Gaussian process: cutpoints, and the noise of incomplete rows."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.encoding import encode_numbers
from skbayes._data.moments import to_dense
from skbayes._data.table import Table
from skbayes._lazy import pm, pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.base import (
    ConstantOptions,
    Coords,
    LabelSource,
    RandomEffect,
    Term,
    TermOptions,
)
from skbayes._model.terms.intercept import CutpointTerm


@dataclass(frozen=True, kw_only=True)
class CenteredCutpointTerm(CutpointTerm):
    """Ordered normal values minus their mean. The GP's intercept locates them, and identifies f."""

    name = "centered_cutpoints"

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scale, parameters = options.scaling.intercept_scale, options.scaling.parameters
        if parameters["intercept_scale"] == "auto":  # the cutpoints span the range of f
            scale = max(scale, 2.5 * parameters["prior_scale"])
        return {"cutpoint_scale": scale}

    def build_parameters(self, context: BuildContext) -> Tensors:
        if self.cutpoint_count == 1:
            return {"cutpoints": pt.zeros(1)}
        prior = _create_gap_prior(self.cutpoint_count).scale(context.data["cutpoint_scale"])
        return {"cutpoints": context.declare("cutpoints", prior.map(_center_gaps, pt.diff))}

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        template = "Normal(0, {}), increasing, minus their mean"
        return [PriorRow.with_scale("cutpoints", template, data["cutpoint_scale"])]


@dataclass(frozen=True, kw_only=True)
class MissingNoiseTerm(Term):
    """In a regression, each missing entry adds Normal(0, `missing_sd`) to eta.

    f gives the mean over the unknown entry. Without this term, the variation around that mean would
    inflate the family's noise in the complete rows too.
    """

    name = "missing_noise"
    variance_arrays = ("missingness",)

    count: int

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        indices = options.schema.indicator_indices
        if options.family.is_classification or not len(indices):
            return None
        return cls(count=len(indices))

    @property
    def dims(self) -> Dims:
        return {"missing_sd": ("incomplete_feature",)}

    def encode_rows(self, table: Table) -> Arrays:
        indices = np.arange(table.column_count - self.count, table.column_count)
        return {"missingness": to_dense(encode_numbers(table, indices))}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        return {"missing_sd_scale": options.scaling.y_unit}

    def build_parameters(self, context: BuildContext) -> Tensors:
        raw = Prior.from_distribution(pm.HalfNormal, "missing_sd_raw", shape=self.count)
        prior = raw.scale(context.data["missing_sd_scale"])
        return {"missing_sd": context.declare("missing_sd", prior)}

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return 0.0

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return 0.0

    def compute_variance(self, parameters: Arrays, data: Any) -> Any:
        return data["missingness"] @ parameters["missing_sd"] ** 2

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        return [RandomEffect(np.sqrt(self.compute_variance(draws, data)))]

    def get_coords(self, source: LabelSource) -> Coords:
        schema = source.schema
        return {"incomplete_feature": list(map(schema.get_name, schema.incomplete_indices))}

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        return [PriorRow.with_scale("missing_sd", "HalfNormal({})", data["missing_sd_scale"])]


def _center_gaps(gaps: Tensor) -> Tensor:
    values = pt.concatenate([np.zeros(1), pt.cumsum(gaps)])
    return values - values.mean()


def _create_gap_prior(count: int) -> Prior:
    """The differences between the order statistics of `count` standard normal values."""
    initial = np.full(count - 1, 2 / count)
    raw = Prior.from_distribution(pm.Exponential, "gaps_raw", 1, shape=count - 1, initval=initial)
    constant = math.lgamma(count + 1) - math.log(count * (2 * math.pi) ** (count - 1)) / 2

    def compute_log_ratio(gaps: Tensor) -> Tensor:
        return constant - (_center_gaps(gaps) ** 2).sum() / 2 + gaps.sum()

    def build() -> Tensor:
        gaps = raw.build()
        pm.Potential("gaps_prior", compute_log_ratio(gaps))
        return gaps

    return replace(
        raw,
        build=build,
        sample=lambda: pt.diff(pt.sort(pm.Normal.dist(shape=count))),
        compute_log_density=lambda gaps: raw.compute_log_density(gaps) + compute_log_ratio(gaps),
    )
