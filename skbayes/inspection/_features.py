"""One column of the user's X: its levels if it has any, and the values to evaluate it at."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skbayes._data.columns import Column
from skbayes._data.containers import is_dataframe
from skbayes._data.encoding import encode_numbers
from skbayes._data.labels import format_values, to_builtin
from skbayes._data.matching import NO_MATCH, is_numeric_scale, match_levels
from skbayes._data.moments import to_dense
from skbayes._data.table import read_table
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes.inspection._editing import (
    find_column_index,
    from_days,
    get_column,
    list_column_names,
    replace_column,
    take_rows,
)

MAX_DISCRETE_VALUE_COUNT = 20
GRID_QUANTILES = (0.01, 0.99)
RELATIVE_STEP = 1e-4  # of finite differences, in robust sds of the column
PROBE_ROW_COUNT = 128


@dataclass(frozen=True)
class Feature:
    index: int
    name: Any
    column: pd.Series
    levels: tuple[Any, ...] = ()  # empty for a continuous column
    role: str = "numeric"  # or "ordinal", "factor", "group"
    has_all_levels: bool = False  # whether `levels` come from the fit, not from X
    numbers: np.ndarray | None = None  # of a continuous column, with NaN; times are in days
    time_kind: str | None = None
    is_differentiable: bool = True  # whether the preprocessing is

    def from_numbers(self, numbers: np.ndarray) -> pd.Index:
        if self.time_kind is None:
            return pd.Index(numbers)
        times, dtype = from_days(numbers, self.time_kind), self.column.dtype
        has_zone = isinstance(dtype, pd.DatetimeTZDtype)
        return times.tz_localize("UTC").tz_convert(dtype.tz) if has_zone else times

    def get_observed_numbers(self) -> np.ndarray:
        assert self.numbers is not None
        if not len(observed := self.numbers[~np.isnan(self.numbers)]):
            raise ValueError(f"Every value of the column {self.name!r} is missing in X.")
        return observed

    def build_grid(self, point_count: int) -> pd.Index:
        """The levels; else the distinct values if they are few; else evenly spaced ones."""
        if self.levels:
            return pd.Index(self.levels)
        observed = self.get_observed_numbers()
        if len(grid := np.unique(observed)) > point_count:
            grid = self.space_numbers(point_count)
        return self.from_numbers(grid)

    def space_numbers(self, point_count: int, quantiles: Any = GRID_QUANTILES) -> np.ndarray:
        """Evenly between two quantiles, or over the whole range if they are equal."""
        observed = self.get_observed_numbers()
        ends = np.quantile(observed, quantiles)
        lower, upper = ends if np.ptp(ends) else np.quantile(observed, [0, 1])
        return np.unique(np.linspace(lower, upper, point_count))

    def bracket_numbers(self, fraction: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Each row's two points for a finite difference, inside the column's range."""
        observed, numbers = self.get_observed_numbers(), np.asarray(self.numbers)
        if not np.ptp(observed):
            return numbers, numbers + fraction * RELATIVE_STEP * (abs(observed[0]) or 1)
        spread = np.ptp(np.quantile(observed, [0.16, 0.84])) / 2 or observed.std()
        # An outlier's step must still exceed its rounding error.
        step = fraction * np.maximum(RELATIVE_STEP * spread, 1e-12 * abs(numbers))
        return (numbers - step).clip(observed.min()), (numbers + step).clip(max=observed.max())

    def read_values(self, values: Any, parameter: str) -> pd.Index:
        """The user's `values` of this column. A misspelled level would be read as a new one."""
        if isinstance(values, str | set | dict) or not isinstance(values, Iterable):
            raise TypeError(f"`{parameter}` must list values of {self.name!r}, not {values!r}.")
        values = list(values)
        if not values or pd.isna(pd.Index(values, dtype=object)).any():
            raise ValueError(f"`{parameter}` must list values that are not missing, not {values}.")
        if not self.levels:
            return self._read_numbers(values, parameter)
        labels = tuple(map(to_builtin, self.levels))
        is_scale = self.role in ("ordinal", "numeric") and is_numeric_scale(labels)
        codes = match_levels(list(map(to_builtin, values)), labels)
        for value, code in zip(values, codes, strict=True):
            is_interpolated = is_scale and not isinstance(value, str)
            if code == NO_MATCH and self.has_all_levels and not is_interpolated:
                raise ValueError(
                    f"`{parameter}` has {value!r}, which is not a level of the column "
                    f"{self.name!r}: {format_values(labels)}."
                )
        pairs = zip(values, codes, strict=True)
        return pd.Index([value if code == NO_MATCH else self.levels[code] for value, code in pairs])

    def _read_numbers(self, values: list[Any], parameter: str) -> pd.Index:
        converters: dict[Any, Any] = {"date": pd.to_datetime, "duration": pd.to_timedelta}
        try:
            index = converters.get(self.time_kind, pd.to_numeric)(pd.Index(values, dtype=object))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{parameter}` must hold {self.time_kind or 'number'}s for the column "
                f"{self.name!r}, not {values}."
            ) from error
        if isinstance(dtype := self.column.dtype, pd.DatetimeTZDtype):
            return index.tz_convert(dtype.tz) if index.tz else index.tz_localize(dtype.tz)
        return index

    def assign_groups(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's index among the levels that occur, or quartiles; -1 if it is missing."""
        codes, distinct = pd.factorize(self.column)
        labels, levels = list(map(to_builtin, distinct)), self.levels
        if not levels and len(np.unique(observed := self.get_observed_numbers())) > (
            MAX_DISCRETE_VALUE_COUNT
        ):
            return self._assign_quartiles(observed)
        if levels:
            ranks = match_levels(labels, tuple(map(to_builtin, levels)))
            ranks = np.where(ranks == NO_MATCH, len(levels) + np.arange(len(ranks)), ranks)
        else:
            ranks = distinct.argsort().argsort()
        _, first, groups = np.unique(ranks, return_index=True, return_inverse=True)
        return np.append(groups, -1)[codes], distinct[first].tolist()

    def _assign_quartiles(self, observed: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        numbers, cuts = np.asarray(self.numbers), np.quantile(observed, [0.25, 0.5, 0.75])
        quartiles = np.where(np.isnan(numbers), np.nan, np.searchsorted(cuts, numbers))
        groups, distinct = pd.factorize(quartiles, sort=True)
        ranges = [
            self.from_numbers(np.quantile(numbers[groups == group], [0, 1]))
            for group in range(len(distinct))
        ]
        return groups, [" to ".join(map(format_value, ends)) for ends in ranges]


def format_value(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.date() if value == value.normalize() else value.round("s"))
    if isinstance(value, pd.Timedelta):
        return f"{value / pd.Timedelta(days=1):.6g} days"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    return str(value)


def read_feature(model: UnwrappedModel, X: Any, key: Any) -> Feature:
    """The column of X with the name or index `key`."""
    is_named = is_dataframe(X) or model.preprocessors
    names = list_column_names(X) if is_named else model.get_input_names()
    index = find_column_index(names, key)
    feature = Feature(index, names[index], get_column(X, index))
    distinct = pd.factorize(feature.column)[1]
    for preprocessor in model.preprocessors:
        for categories in _find_encoder_categories(preprocessor, feature.name):
            # An earlier step may have binned or renamed the values.
            is_known = distinct.isin(categories)
            if is_known.all() or (is_known.any() and distinct.dtype.kind == "O"):
                return replace(
                    feature, levels=tuple(categories), role="factor", has_all_levels=True
                )
    if column := _find_fitted_column(model, feature, distinct):
        # A preprocessing step may need the levels as X spells them.
        matches = match_levels(list(map(to_builtin, distinct)), column.levels)
        spellings = dict(zip(matches.tolist(), distinct.tolist(), strict=True))
        levels = tuple(spellings.get(code, level) for code, level in enumerate(column.levels))
        return replace(feature, levels=levels, role=column.role, has_all_levels=True)

    table = read_table(feature.column.to_frame(str(feature.name)))
    if (model.preprocessors and table.labels) or feature.column.dtype.kind == "b":
        is_ordered = getattr(feature.column.dtype, "ordered", False)
        levels = tuple(pd.factorize(feature.column, sort=True)[1].tolist())
        return replace(feature, levels=levels, role="ordinal" if is_ordered else "factor")
    numbers = to_dense(encode_numbers(table, np.array([0])))[:, 0]
    feature = replace(feature, numbers=numbers, time_kind=table.time_kinds.get(0))
    if model.preprocessors and len(distinct):
        feature = replace(feature, is_differentiable=_is_differentiable(model, X, feature))
    is_binned = not feature.is_differentiable and len(distinct) <= MAX_DISCRETE_VALUE_COUNT
    if (len(distinct) == 2 and not feature.time_kind) or is_binned:
        return replace(feature, levels=tuple(distinct.sort_values().tolist()))
    return feature


def _find_fitted_column(model: UnwrappedModel, feature: Feature, distinct: Any) -> Column | None:
    """The estimator's column with levels that `feature` is, or passes through to unchanged."""
    columns = model.estimator._get_state().schema.columns
    if not model.preprocessors:
        return next((column for column in columns if column.index == feature.index), None)
    names, labels = model.get_input_names(), list(map(to_builtin, distinct))
    for column in columns:
        name = str(names[column.index])
        if name == str(feature.name) or name.endswith(f"__{feature.name}"):
            is_known = match_levels(labels, column.levels) != NO_MATCH
            if is_known.all() or (is_known.any() and column.role != "ordinal"):
                return column
    return None


def _find_encoder_categories(
    step: Any, name: Any, names: Sequence[Any] = ()
) -> Iterator[list[Any]]:
    """The categories of the column `name`, in their order, in each fitted encoder inside `step`.

    `names` are the columns of the enclosing pipeline, for an encoder that gets them as an array.
    """
    names = list(getattr(step, "feature_names_in_", names))
    if name in names and len(getattr(step, "categories_", ())) == len(names):
        categories = step.categories_[names.index(name)]
        yield categories[~pd.isna(categories)].tolist()
    for _, inner, _ in getattr(step, "transformers_", ()):
        yield from _find_encoder_categories(inner, name)
    for _, inner in getattr(step, "steps", ()):
        yield from _find_encoder_categories(inner, name, names)


def _is_differentiable(model: UnwrappedModel, X: Any, feature: Feature) -> bool:
    """Whether the estimator's inputs are continuous columns that change smoothly with `feature`."""
    rows = np.flatnonzero(~np.isnan(np.asarray(feature.numbers)))
    rows = rows[:: -(-len(rows) // PROBE_ROW_COUNT)]
    sample, schema = take_rows(X, rows), model.estimator._get_state().schema

    def transform(numbers: np.ndarray) -> np.ndarray:
        edited = replace_column(sample, feature.index, feature.from_numbers(numbers[rows]))
        return to_dense(read_table(model.transform_input(edited)).numbers)

    with suppress(ValueError):  # an encoder rejects values between its categories
        full, half = (
            np.nan_to_num(transform(upper) - transform(lower))
            for lower, upper in map(feature.bracket_numbers, (1.0, 0.5))
        )
        if full[:, [column.index for column in schema.columns]].any():
            return False
        is_smooth = abs(full - 2 * half).sum(axis=1) < 0.1 * abs(full).sum(axis=1)
        return bool(is_smooth.any())
    return False
