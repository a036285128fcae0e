"""A column with coefficient 1, and the logarithm of an exposure."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from skbayes._data.columns import find_column, find_columns
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.encoding import encode_numbers
from skbayes._data.moments import to_dense
from skbayes._data.table import Table
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.families.base import Family
from skbayes._model.links import Identity, Log
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.base import ConstantOptions, Contributions, Coords, Term, TermOptions

OFFSET, EXPOSURE = "offset_feature", "exposure_feature"


@dataclass(frozen=True, kw_only=True)
class OffsetTerm(Term):
    name = "offset"
    transforms = frozenset({"compression", "rotation", "marginalization", "swaps", "blocks"})

    roles: tuple[str, ...]  # the parameter that names each column

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        keys = {role: options.parameters[role] for role in (OFFSET, EXPOSURE)}
        indices = {
            role: find_column(options.table, key, role)
            for role, key in keys.items()
            if key is not None
        }
        if not indices:
            return None
        for role, index in indices.items():
            if conflict := _find_conflict(options, role, index):
                raise ValueError(f"{role}={keys[role]!r} is not valid: {conflict}.")
        term = cls(column_indices=np.array([*indices.values()]), roles=tuple(indices))
        term.check_table(options.table)
        return term

    @property
    def dims(self) -> Dims:
        return {}

    def check_table(self, table: Table) -> None:
        """A missing entry is an error, because no coefficient could account for it."""
        values = to_dense(encode_numbers(table, self.column_indices))
        for role, index, column in zip(self.roles, self.column_indices, values.T, strict=True):
            is_valid = column > 0 if role == EXPOSURE else ~np.isnan(column)
            if not is_valid.all():
                requirement = "a positive number" if role == EXPOSURE else "a number"
                raise ValueError(
                    f"{role}={table.get_name(index)!r} needs {requirement} in every row, but the "
                    f"column holds {column[~is_valid][0]:g}. Correct or drop such rows."
                )

    def encode_rows(self, table: Table) -> Arrays:
        values = np.array(to_dense(encode_numbers(table, self.column_indices)))
        if EXPOSURE in self.roles:
            values[:, -1] = np.log(values[:, -1])
        return {"offsets": values}

    def subtract_from_target(self, rows: Dataset, family: Family) -> Dataset:
        """The rows whose y sets the scale of the priors."""
        if not _is_equivariant(family):
            return rows
        return rows.with_rows(
            y=family.link.invert(family.link.apply(rows["y"]) - self.compute_total(rows))
        )

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        link, shares = options.family.link, rows["weight"] / rows["weight"].sum()
        offset = self.compute_total(rows)
        if _is_equivariant(options.family) or not options.scaling.is_centered:
            return {"offset_center": 0.0}
        # Under a log link the intercept's prior is then centered on the overall rate.
        is_rate = isinstance(link, Log)
        return {
            "offset_center": special.logsumexp(offset, b=shares) if is_rate else shares @ offset
        }

    def build_parameters(self, context: BuildContext) -> Tensors:
        return {}

    def compute_total(self, data: Any) -> Any:
        return data["offsets"] @ np.ones(len(self.roles))

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        offset = self.compute_total(data)
        return offset[:, None] if isinstance(offset, np.ndarray) else offset  # for all draws

    def compute_center(self, parameters: Tensors, data: Tensors) -> Tensor:
        return data["offset_center"]

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        return self.compute_total(data)

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        return dict(zip(zip(self.column_indices.tolist()), data["offsets"].T, strict=True))

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        return []


def _is_equivariant(family: Family) -> bool:
    """Whether an offset is the same as shifting or rescaling y."""
    return isinstance(family.link, Identity | Log) and not family.is_discrete


def _find_conflict(options: TermOptions, role: str, index: int) -> str:
    """Why the column `index` cannot have `role`; empty if it can."""
    table, parameters, family = options.table, options.parameters, options.family
    if family.class_shape:
        return "a shift of every class has no effect with more than two unordered classes"
    if role == EXPOSURE and not isinstance(family.link, Log):
        return (
            f"an exposure needs a log link, but the {family.name} family has the "
            f"{family.link.name} link. Use `{OFFSET}`, or a family for counts"
        )
    for parameter, indices in _find_other_roles(options).items():
        if index in indices:
            return f"`{parameter}` names that column too"
    offset = parameters[OFFSET]
    if role == EXPOSURE and offset is not None and find_column(table, offset, OFFSET) == index:
        return f"`{OFFSET}` names that column too"
    for column in options.schema.columns:
        if column.index == index:
            return f"the column must hold numbers, but has labels such as {column.levels[0]!r}"
    return (
        "the column must hold numbers, not dates" if table.time_kinds.get(index) == "date" else ""
    )


def _find_other_roles(options: TermOptions) -> dict[str, set[int]]:
    """The columns that other parameters name."""
    table, parameters = options.table, options.parameters
    roles = {
        name: find_columns(table, parameters.get(name), name)
        for name in ("ordinal_features", "group_features", "smooth_features")
        if not isinstance(parameters.get(name), str)
    }
    for name in "categories", "group_slopes":
        roles[name] = set(options.map_by_index(name))
    signs = options.map_by_index("monotonic_cst")
    return roles | {"monotonic_cst": {index for index, sign in signs.items() if np.any(sign)}}
