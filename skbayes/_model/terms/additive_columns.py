"""Which columns `smooth_features` and `interactions` refer to."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from skbayes._data.basis import read_values
from skbayes._data.columns import Column, find_column, find_columns
from skbayes._data.limits import check_count
from skbayes._data.selection import read_entries
from skbayes._data.warp import ValueCounts
from skbayes._model.terms.base import TermOptions

MIN_CURVED_VALUE_COUNT = 3
MIN_CONTINUOUS_VALUE_COUNT = 5
MAX_AUTO_COLUMN_COUNT = 5000
MIN_DUPLICATE_ROW_COUNT, MIN_DUPLICATE_CORRELATION = 50, 0.99999


class AdditiveColumns:
    """The columns of one predictor, with the distribution of each computed once."""

    def __init__(self, options: TermOptions) -> None:
        self.options, self.parameters = options, options.parameters
        self.with_levels = {column.index: column for column in options.schema.columns}
        self.signs = {i: s for i, s in options.map_by_index("monotonic_cst").items() if s}
        self.offsets = {
            find_column(options.table, key, name): name
            for name in ("offset_feature", "exposure_feature")
            if (key := self.parameters.get(name)) is not None
        }
        self._counts: dict[int, ValueCounts] = {}

    def get_role(self, index: int) -> str:
        return self.with_levels[index].role if index in self.with_levels else "number"

    def get_column(self, index: int) -> Column | None:
        return self.with_levels.get(index)

    def get_counts(self, index: int) -> ValueCounts:
        """For a numeric or an ordinal column. An empty one counts as a constant."""
        if index not in self._counts:
            values = read_values(self.options.table, index, self.get_column(index))
            values = np.zeros(len(values)) if index in self.options.schema.empty_indices else values
            self._counts[index] = ValueCounts.from_column(values, self.options.weight)
        return self._counts[index]

    def count_values(self, index: int) -> int:
        if self.get_role(index) in ("factor", "group"):
            return len(self.with_levels[index].levels)
        return len(self.get_counts(index).values)

    def find_varying(self, setting: str) -> list[int]:
        """The columns that "auto" may use."""
        count = self.options.schema.column_count
        advice = f"{setting} builds a basis for each: name some columns, or select fewer."
        check_count("The number of columns is", count, MAX_AUTO_COLUMN_COUNT, advice)
        usable = (i for i in range(count) if i not in self.offsets and self.get_role(i) != "group")
        indices = [index for index in usable if self.count_values(index) > 1]
        duplicates = self._find_duplicates([i for i in indices if self.get_role(i) != "factor"])
        return [index for index in indices if index not in duplicates or index in self.signs]

    def _find_duplicates(self, indices: list[int]) -> set[int]:
        """The columns that order the rows as an earlier one does, such as a price and its tax.

        Their relevances would trade off, which mixes slowly, and their functions add nothing.
        """
        if len(indices) < 2 or self.options.weight.sum() < MIN_DUPLICATE_ROW_COUNT:
            return set()
        table, weight, ranks = self.options.table, self.options.weight, []
        for index in indices:
            values, totals = self.get_counts(index)
            column = read_values(table, index, self.get_column(index))
            rank = np.interp(column, values, totals.cumsum() - totals / 2) - totals.sum() / 2
            ranks.append(np.nan_to_num(rank) * np.sqrt(weight))
        unit = np.array(ranks) / np.linalg.norm(ranks, axis=1, keepdims=True)
        is_duplicate = np.tril(abs(unit @ unit.T) > MIN_DUPLICATE_CORRELATION, k=-1).any(axis=1)
        return set(np.array(indices)[is_duplicate].tolist())

    def find_smooths(self) -> list[int]:
        """A named column with under three values is left out: a line fits those exactly."""
        setting = self.parameters["smooth_features"]
        if isinstance(setting, str):
            numeric = self.find_varying("smooth_features='auto'")
            numeric = [index for index in numeric if self.get_role(index) == "number"]
            return [i for i in numeric if self.count_values(i) >= MIN_CONTINUOUS_VALUE_COUNT]
        indices = sorted(find_columns(self.options.table, setting, "smooth_features"))
        for index in indices:
            self._reject_offset(index, "smooth_features")
            if (role := self.get_role(index)) != "number":
                kind = "ordinal" if role == "ordinal" else f"a {role}"
                raise ValueError(
                    f"`smooth_features` names {self.options.schema.get_name(index)!r}, which is "
                    f"{kind}. A smooth needs a numeric column that `ordinal_features`, "
                    "`categories` and `group_features` do not name."
                )
        return [index for index in indices if self.count_values(index) >= MIN_CURVED_VALUE_COUNT]

    def find_pairs(self) -> list[tuple[int, int]]:
        """The pairs that `interactions` lists, once each. A constant column has no interaction."""
        setting = self.parameters["interactions"]
        if isinstance(setting, str | None):
            return []
        pairs: dict[frozenset[int], tuple[int, int]] = {}
        for pair in read_entries(setting, "interactions"):
            is_sequence = isinstance(pair, Iterable) and not isinstance(pair, str | Mapping)
            if not is_sequence or len(keys := list(pair)) != 2:
                raise ValueError(
                    f"`interactions` must list pairs of columns, as in [('a', 'b')], but has the "
                    f"entry {pair!r}."
                )
            first, second = (find_column(self.options.table, key, "interactions") for key in keys)
            self._check_pair(pair, first, second)
            pairs.setdefault(frozenset((first, second)), (first, second))
        return [pair for pair in pairs.values() if min(map(self.count_values, pair)) > 1]

    def _check_pair(self, pair: Any, first: int, second: int) -> None:
        if first == second:
            raise ValueError(
                f"`interactions` has the pair {pair!r} of one column with itself. For a curve, "
                "name the column in `smooth_features`."
            )
        for index in first, second:
            self._reject_offset(index, "interactions")
            if index in self.signs:
                raise ValueError(
                    f"`interactions` has the pair {pair!r}, but `monotonic_cst` gives "
                    f"{self.options.schema.get_name(index)!r} the direction {self.signs[index]}, "
                    "which an interaction could reverse. Remove the pair or the constraint."
                )

    def _reject_offset(self, index: int, parameter: str) -> None:
        if index in self.offsets:
            raise ValueError(
                f"`{parameter}` names {self.options.schema.get_name(index)!r}, which is the "
                f"`{self.offsets[index]}` and so has a fixed coefficient."
            )
