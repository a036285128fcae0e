"""Which slopes vary by group, and the values that multiply them.

The row array `slope_design` holds a number or an indicator for each linear slope, and the steps
for each monotonic one.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from skbayes._data.columns import Column, find_column, find_columns
from skbayes._data.dataset import Arrays
from skbayes._data.design import encode_design, get_design_indices
from skbayes._data.limits import check_count
from skbayes._data.moments import to_dense
from skbayes._data.table import Table
from skbayes._model.terms.base import TermOptions
from skbayes._model.terms.group import GroupTerm
from skbayes._model.terms.monotonic import MonotonicTerm, encode_ordinal_columns

MAX_SLOPE_COUNT = 50  # per group column


class Slope(NamedTuple):
    position: int  # of its group column in the term
    design: slice  # of `slope_design`
    simplex: slice | None  # for a monotonic effect
    shift: int  # from a level's index in `group_effect` to its index in `group_slope`


@dataclass(frozen=True, kw_only=True)
class SlopeDesignTerm(GroupTerm):
    slope_counts: tuple[int, ...]  # per group column
    simplex_ranges: tuple[tuple[int, int], ...]  # per slope; empty for a linear one
    has_missing: bool = False  # whether a slope's column or group column was incomplete in `fit`

    slope_indices: np.ndarray = field(compare=False)  # the table column of each slope
    slope_columns: tuple[Column, ...] = field(compare=False)  # those that have levels
    # With `has_missing`: the table column that indicates a missing value or group for each slope,
    # or -1; and equally probable rows of `slope_design`.
    indicator_indices: np.ndarray = field(default_factory=lambda: np.empty(0, int), compare=False)
    design_grid: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)

    @property
    def slopes(self) -> list[Slope]:
        slopes, design_end, slope_start = [], 0, 0
        positions = np.repeat(np.arange(len(self.slope_counts)), self.slope_counts).tolist()
        for position, (start, stop) in zip(positions, self.simplex_ranges, strict=True):
            design = slice(design_end, design_end + max(stop - start, 1))
            shift = slope_start - sum(self.level_counts[:position])
            slopes.append(Slope(position, design, slice(start, stop) if stop else None, shift))
            design_end, slope_start = design.stop, slope_start + self.level_counts[position]
        return slopes

    @property
    def averaging(self) -> np.ndarray:
        """From `slope_design` to a value for each slope, as if all steps were equal."""
        widths = [slope.design.stop - slope.design.start for slope in self.slopes]
        return linalg.block_diag(*(np.full((width, 1), 1 / width) for width in widths))

    def get_slope_range(self, position: int) -> slice:
        """The slopes of the group column at `position`."""
        return slice(sum(self.slope_counts[:position]), sum(self.slope_counts[: position + 1]))

    def encode_design(self, table: Table) -> np.ndarray:
        by_index, blocks = {column.index: column for column in self.slope_columns}, []
        for position in range(len(self.slope_counts)):
            for index in np.unique(self.slope_indices[self.get_slope_range(position)]).tolist():
                columns = (by_index[index],) if index in by_index else ()
                if columns and columns[0].role == "ordinal" and len(columns[0].levels) > 1:
                    blocks.append(encode_ordinal_columns(table, columns)["steps"])
                else:
                    blocks.append(to_dense(encode_design(table, np.array([index]), columns)))
        return np.hstack(blocks)

    def encode_rows(self, table: Table) -> Arrays:
        design = self.encode_design(table)
        rows = super().encode_rows(table) | {"slope_design": design}
        return rows | self._encode_missing(table, design) if self.has_missing else rows

    def _encode_missing(self, table: Table, design: np.ndarray) -> Arrays:
        """Where a value or its group is missing, the slope multiplies the column's mean.

        `slope_squares` is the expected square of what that leaves out.
        """
        indices, averaging = self.indicator_indices, self.averaging
        if indices.max() < table.column_count:
            has_no_value, has_no_group = (
                (to_dense(table.numbers[:, part.clip(0)]) > 0) & (part >= 0) for part in indices
            )
        else:  # `MissingTerm`'s reference rows, which must not depend on one group's slopes
            has_no_value = has_no_group = np.ones((len(design), averaging.shape[1]), bool)
        mean = self.design_grid.mean(axis=0)
        squares = has_no_group * ((design - mean) @ averaging) ** 2
        return {
            "slope_design": np.where(
                (has_no_value | has_no_group) @ (averaging.T > 0), mean, design
            ),
            "slope_squares": np.where(has_no_value, (self.design_grid @ averaging).var(0), squares),
        }


def read_layout(options: TermOptions, groups: GroupTerm, available: np.ndarray) -> dict[str, Any]:
    """The fields of a `SlopeDesignTerm`; empty if no slope varies."""
    schema, by_group = options.schema, _read_group_slopes(options)
    parts = [
        get_design_indices(np.array(by_group.get(column.index, []), int), schema.columns)
        for column in groups.columns
    ]
    for column, part in zip(groups.columns, parts, strict=True):
        description = f"The number of `group_slopes` of column {column.name!r} is"
        check_count(description, len(part), MAX_SLOPE_COUNT, "Name fewer columns, or merge levels.")
    if not len(indices := np.concatenate(parts)):
        return {}
    counts, ranges = tuple(map(len, parts)), {}
    if monotonic := MonotonicTerm.create(options, available):
        ends = np.cumsum(monotonic.step_counts).tolist()
        pairs = zip([0, *ends], ends, strict=False)
        ranges = dict(zip(monotonic.column_indices.tolist(), pairs, strict=True))
    indicators = dict(zip(schema.incomplete_indices, schema.indicator_indices, strict=True))
    sources = indices, groups.column_indices.repeat(counts)
    indicator_indices = np.array([[indicators.get(i, -1) for i in part] for part in sources])
    return {
        "slope_counts": counts,
        "simplex_ranges": tuple(ranges.get(index, (0, 0)) for index in indices.tolist()),
        "has_missing": bool((indicator_indices >= 0).any()),
        "slope_indices": indices,
        "slope_columns": tuple(column for column in schema.columns if column.index in indices),
        "indicator_indices": indicator_indices,
    }


def _read_group_slopes(options: TermOptions) -> dict[int, list[int]]:
    """By the index of each group column, the indices of its varying columns."""
    table, parameters = options.table, options.parameters
    conflicts = {
        find_column(table, parameters[name], name): f"it is the `{name}`"
        for name in ("offset_feature", "exposure_feature")
        if parameters[name] is not None
    }
    conflicts |= {c.index: "it is a group column" for c in options.schema.get_columns("group")}
    conflicts |= {
        index: "`monotonic_cst` fixes its direction, which a group's slope could reverse"
        for index, sign in options.map_by_index("monotonic_cst").items()
        if np.any(sign)
    }
    by_group = {}
    for group, keys in options.map_by_index("group_slopes").items():
        indices = find_columns(table, keys if np.iterable(keys) else [keys], "group_slopes")
        if invalid := indices & conflicts.keys():
            raise ValueError(
                f"`group_slopes` lets column {table.get_name(min(invalid))!r} vary by "
                f"{table.get_name(group)!r}, but {conflicts[min(invalid)]}."
            )
        by_group[group] = sorted(indices - set(options.schema.empty_indices))
    return by_group
