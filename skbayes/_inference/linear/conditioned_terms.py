"""The group terms in the coordinates of `GroupConditioning`."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from skbayes._data.dataset import Arrays
from skbayes._inference.linear.pilot import CURRENT_ETA, ETA, GRADIENT, INFORMATION, PROBE
from skbayes._model.component import BuildContext, Dims
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.base import Term
from skbayes._model.terms.group import GroupTerm
from skbayes._model.terms.group_slopes import GroupSlopeTerm


@dataclass(frozen=True, kw_only=True)
class ConditionedGroupTerm(GroupTerm):
    @property
    def dims(self) -> Dims:
        return super().dims | {CURRENT_ETA: ("observation", "group_feature")}

    @property
    def order(self) -> list[int]:
        """A column is conditioned on those before it, which include any that it is nested in."""
        return np.argsort(self.level_counts, kind="stable").tolist()

    def get_design(self, context: BuildContext, position: int) -> list[Any]:
        """What multiplies each centered effect of a column; the intercept's is last."""
        return [1.0]

    def report_effects(self, context: BuildContext, effects: list[Tensor]) -> Tensors:
        return {"group_effect": pt.concatenate([values[0] for values in effects])}

    def build_effects(self, context: BuildContext, factors: list[Tensor]) -> Tensors:
        data, parameters = context.data, context.parameters
        eta = pt.zeros_like(data[PROBE])
        eta += sum(term.compute_contribution(parameters, data) for term in context.terms)
        eta -= parameters["cutpoints"].mean() if "cutpoints" in parameters else 0.0
        effects: list[Any] = [None] * len(factors)
        partial_sums = effects.copy()
        for position in self.order:
            design = self.get_design(context, position)
            levels = data["groups"][:, position] - sum(self.level_counts[:position])
            add_up = partial(_sum_by_level, levels, self.level_counts[position], design)
            gram = pt.stack([add_up(data[INFORMATION] * values) for values in design])
            shift = add_up(data[INFORMATION] * (data[ETA][:, position] - eta))
            damping = self._compute_damping(position, gram[-1, -1], factors, data)
            effects[position] = _build_standardized(
                f"group_{position}",
                factors[position],
                gram * damping,
                add_up(data[GRADIENT]) + shift * damping,
                (len(design), self.level_counts[position]),
                has_mean_axis=position != self.order[-1],
            )
            eta += sum(u[levels] * z for u, z in zip(effects[position], design, strict=True))
            partial_sums[position] = eta
        return self.report_effects(context, effects) | {CURRENT_ETA: pt.stack(partial_sums, axis=1)}

    def _compute_damping(
        self, position: int, information: Tensor, factors: list[Tensor], data: Tensors
    ) -> Any:
        """The share of each level's `information` that the unknown later effects leave."""
        noise_ratio = 0.0
        for later in self.order[self.order.index(position) + 1 :]:
            ratio, pair = (factors[later][-1] ** 2).sum() * information, f"{position}_{later}"
            noise_ratio += ratio * data[f"overlap_{pair}"] / (1 + ratio * data[f"outside_{pair}"])
        return 1 / (1 + noise_ratio)


@dataclass(frozen=True, kw_only=True)
class ConditionedSlopeTerm(ConditionedGroupTerm, GroupSlopeTerm):
    def get_design(self, context: BuildContext, position: int) -> list[Any]:
        values = self.compute_values(context.parameters, context.data)
        centered = [value - context.data["slope_center"][i] for i, value in enumerate(values)]
        return [*centered[self.get_slope_range(position)], 1.0]

    def report_effects(self, context: BuildContext, effects: list[Tensor]) -> Tensors:
        intercepts, slopes = [], []
        for position, (values, count) in enumerate(zip(effects, self.slope_counts, strict=True)):
            center = context.data["slope_center"][self.get_slope_range(position)]
            intercepts.append(values[-1] - sum(center[k] * values[k] for k in range(count)))
            slopes += [values[k] for k in range(count)]
        return {"group_effect": pt.concatenate(intercepts), "group_slope": pt.concatenate(slopes)}


def _sum_by_level(levels: Tensor, count: int, design: list[Any], values: Tensor) -> Tensor:
    """(len(design), count): the sums of `values` times each of `design`."""
    return pt.stack([pt.zeros(count)[levels].inc(values * column) for column in design])


def _build_standardized(
    name: str,
    factor: Tensor,
    gram: Tensor,
    natural_mean: Tensor,
    shape: tuple[int, int],
    has_mean_axis: bool,
) -> list[Tensor]:
    """The rows of the effects (size, levels), which are `factor` times standard normal scores.

    The raw variable is standard normal under a likelihood with `natural_mean` and the precision
    `gram` (size, size, levels). With `has_mean_axis`, its first column moves all levels together.
    """
    size = shape[0]
    weighted = (gram[:, :, None] * factor[None, :, :, None]).sum(axis=1)
    precision = (factor[:, :, None, None] * weighted[:, None]).sum(axis=0) + np.eye(size)[..., None]
    natural_mean = (factor[:, :, None] * natural_mean[:, None]).sum(axis=0)
    # Gaussian elimination, for all levels at once.
    steps: list[tuple[Tensor, Tensor, Tensor]] = []
    for k in reversed(range(size)):
        pivot = precision[k, k]
        row, mean = precision[k, :k] / pivot, natural_mean[k] / pivot
        steps.insert(0, (pivot, row, mean))
        natural_mean = natural_mean[:k] - row * natural_mean[k]
        precision = precision[:k, :k] - row[:, None] * row * pivot

    raw, log_density = pm.Flat(f"{name}_raw", shape=shape), 0.0
    scores: list[Tensor] = []
    for k, (pivot, row, mean) in enumerate(steps):
        sd = 1 / pt.sqrt(pivot)
        noise = _reflect(raw[k], (pivot - 1) * sd, shape[1]) if has_mean_axis else raw[k]
        scores.append(mean + sd * noise - sum(row[j] * scores[j] for j in range(k)))
        log_density += pt.log(sd) - (scores[k] ** 2 + math.log(2 * math.pi)) / 2
    pm.Potential(f"{name}_prior", pt.sum(log_density))
    return [sum(factor[k, j] * scores[j] for j in range(k + 1)) for k in range(size)]


def _reflect(values: Tensor, direction: Tensor, size: int) -> Tensor:
    """The Householder reflection that takes the first axis along a nonnegative `direction`."""
    normal = direction / pt.sqrt((direction**2).sum() + 1e-100) + (np.arange(size) == 0)
    return values - normal * (2 * (normal * values).sum() / (normal**2).sum())


@dataclass(frozen=True, kw_only=True)
class ProbeTerm(Term):
    """Adds zeros to eta. The density's derivatives in them are those of each row's likelihood."""

    name = "probe"

    @classmethod
    def create(cls, options: Any, available: np.ndarray) -> None:
        return None

    @property
    def dims(self) -> Dims:
        return {}

    def build_parameters(self, context: BuildContext) -> Tensors:
        return {}

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return data[PROBE]

    def describe_priors(self, data: Any, coords: Any) -> list[Any]:
        return []
