"""The prior that coefficients and monotonic effects have in common.

A slope is its `unit` times a value from the prior, whose sd is a fixed or a learned scale.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._lazy import pm, pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.priors import PRIORS, create_partially_centered
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor
from skbayes._model.terms.base import Term, TermOptions


@dataclass(frozen=True)
class SlopePrior:
    """Terms with one `scale_name` share that scale.

    A fixed scale is the constant `<scale_name>_prior`. A learned one is `<scale_name>_floor` plus
    the positive half of `scale_family`, with that constant as its sd.
    """

    family: str = "normal"
    scale_name: str = "prior_scale"
    scale_family: str | None = None
    has_floor: bool = field(default=False, compare=False)

    @property
    def is_learned(self) -> bool:
        return self.scale_family is not None

    def build_scale(self, context: BuildContext) -> Tensor:
        name, data = self.scale_name, context.data
        if self.scale_family is None:
            return data[f"{name}_prior"]
        if name not in context.parameters:
            is_cauchy = self.scale_family == "cauchy"
            half = pm.HalfCauchy if is_cauchy else PRIORS[self.scale_family].half
            excess = Prior.from_distribution(half, f"{name}_raw", 1.0).scale(data[f"{name}_prior"])
            context.parameters[name] = context.declare(name, excess.shift(data[f"{name}_floor"]))
        return context.parameters[name]

    def build_sd(self, context: BuildContext, variable: str, shape: tuple[int, ...]) -> Tensor:
        """The sd of the values of `variable`: a scalar, or one each under the horseshoe."""
        scale = self.build_scale(context)
        if self.family != "horseshoe":
            return scale
        # Piironen and Vehtari (2017), with their Student-t(4, 0, 2) slab.
        if "slab_variance" not in context.parameters:
            context.parameters["slab_variance"] = pm.InverseGamma("slab_variance", 2, 8)
        local = pm.HalfCauchy(f"{variable}_local_scale", 1, shape=shape)
        # In this form each scalar enters once, so its gradient is a single sum.
        precision = 1 / scale**2 + local * local * (1 / context.parameters["slab_variance"])
        return pt.specify_shape(local * precision**-0.5, shape)

    def describe_scale(self, data: Dataset) -> list[PriorRow]:
        if self.scale_family is None:
            return []
        name, floor = self.scale_name, float(data[f"{self.scale_name}_floor"])
        templates = {"cauchy": "HalfCauchy({})", "normal": "HalfNormal({})"}
        template = templates.get(self.scale_family, "HalfStudentT(4, sd={})")
        template = f"{floor:.4g} + {template}" if floor else template
        return [PriorRow.with_scale(name, template, data[f"{name}_prior"])]


def read_signs(options: TermOptions, indices: np.ndarray) -> tuple[int, ...]:
    """`monotonic_cst` at the table columns `indices`; empty if it constrains none of them."""
    signs = options.map_by_index("monotonic_cst")
    for sign in signs.values():
        if not np.isscalar(sign) or sign not in (-1, 0, 1):
            raise ValueError(f"`monotonic_cst` must hold -1, 0 or 1, not {sign!r}.")
    if options.family.class_shape and any(signs.values()):
        raise ValueError(
            "`monotonic_cst` has no meaning for more than two unordered classes. "
            "If they are ordered, use BayesianOrdinalClassifier."
        )
    for column in options.schema.columns:
        if column.role != "ordinal" and signs.get(column.index):
            raise ValueError(
                f"`monotonic_cst` gives column {column.name!r} a direction, but its levels "
                "have no order. List them in `categories`."
            )
    selected = tuple(int(signs.get(index, 0)) for index in indices.tolist())
    return selected if any(selected) else ()


@dataclass(frozen=True, kw_only=True)
class SlopeTerm(Term):
    prior: SlopePrior
    slope_count: int  # of the values that have `prior`
    signs: tuple[int, ...] = ()

    variable: ClassVar[str]
    dim: ClassVar[str]
    # Under `standardize`, a rare indicator counts for this much in the default scales.
    min_slope_leverage: ClassVar[float] = 0.0
    min_leverage: ClassVar[float] = 0.0  # caps the default scale where the columns vary little

    @abstractmethod
    def get_slope_indices(self) -> np.ndarray:
        """The table column behind each entry of `variable`."""

    @property
    def slope_shape(self) -> tuple[int, ...]:
        return (self.slope_count, *self.class_shape)

    @property
    def is_isotropic(self) -> bool:
        return self.prior.family == "normal" and not self.signs and self.slope_count > 0

    @property
    def scale_dims(self) -> Dims:
        return {self.prior.scale_name: ()} if self.prior.is_learned and self.slope_count else {}

    def create_slope_prior(self, context: BuildContext) -> Prior:
        """In multiples of `<variable>_unit`."""
        return create_partially_centered(
            f"{self.variable}_raw",
            PRIORS[self.prior.family],
            self.prior.build_sd(context, self.variable, self.slope_shape),
            context.data[f"{self.variable}_information"],
            self.slope_shape,
            self.signs,
        )

    def describe_slopes(self, data: Dataset, labels: list[str]) -> list[PriorRow]:
        prior, template = self.prior, PRIORS[self.prior.family].template
        if prior.is_learned and prior.family != "horseshoe":
            template = template.replace("{}", f"{{}} * {prior.scale_name}")
        rows = []
        for index, label in enumerate(labels):
            sd = data[f"{self.variable}_unit"][index]
            sd *= 1 if prior.is_learned else data[f"{prior.scale_name}_prior"]
            suffix = ("", ", positive", ", negative")[self.signs[index] if self.signs else 0]
            rows.append(PriorRow.with_scale(f"{self.variable}[{label}]", template + suffix, sd))
        return rows + (prior.describe_scale(data) if labels else [])
