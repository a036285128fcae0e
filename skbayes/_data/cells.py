"""One column's cells, read into float64 numbers or codes."""

from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skbayes._data.containers import MAX_EXACT_INTEGER
from skbayes._data.labels import normalize_text, parse_number, to_builtin
from skbayes._data.times import get_time_kind, to_days, to_time_array


class Labels(NamedTuple):
    """What the codes in a column stand for. Some values may occur in no row."""

    values: list[Any]
    declared: bool = False  # by a categorical dtype
    ordered: bool = False


class Cells(NamedTuple):
    numbers: np.ndarray  # codes if there are labels; NaN where missing
    labels: Labels | None = None
    time_kind: str | None = None


def read_cells(column: Any, name: str, parse_text: bool = False) -> Cells:
    """Read an ndarray or pandas array. With `parse_text`, text that is all numbers is parsed."""
    if isinstance(column, pd.arrays.SparseArray):
        column = np.asarray(column)
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes, values = _drop_blanks(column.codes, list(map(to_builtin, dtype.categories)))
        return _build_labeled_cells(codes, Labels(values, True, bool(dtype.ordered)))
    if dtype.kind in "Mm" or isinstance(dtype, pd.PeriodDtype):
        days, kind = to_days(column)
        return Cells(days, time_kind=kind)
    if dtype.kind == "c":
        raise TypeError(f"Column {name!r} has dtype {dtype}. Convert it to real numbers.")
    if dtype.kind in "biuf":
        is_masked = not isinstance(dtype, np.dtype)
        numbers = column.to_numpy(float, na_value=np.nan) if is_masked else column.astype(float)
        if dtype.kind in "bf" or not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return Cells(numbers)
    return _read_objects(column, name, parse_text)


def _read_objects(column: Any, name: str, parse_text: bool) -> Cells:
    if isinstance(column, np.ndarray):
        column = column.astype(object, copy=False)
        if pd.api.types.infer_dtype(column, skipna=False) == "floating":
            return Cells(column.astype(float))
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # a list or dict in a cell, which `_read_scalar` reports
        codes, distinct = np.arange(len(column)), column
    codes, values = _drop_blanks(codes, [_read_scalar(value, name) for value in distinct.tolist()])

    if kind := next(filter(None, map(get_time_kind, values)), None):
        for value in values:
            if get_time_kind(value) != kind:
                raise ValueError(
                    f"Column {name!r} mixes {kind}s with {value!r}. Convert or replace that value."
                )
        days, _ = to_days(to_time_array(values, kind))
        return Cells(np.append(days, np.nan)[codes], time_kind=kind)

    text_count = sum(isinstance(value, str) for value in values)
    is_mixed = 0 < text_count < len(values)
    if text_count and (parse_text or is_mixed):
        parsed = [parse_number(value) if isinstance(value, str) else value for value in values]
        if None not in parsed:
            values, text_count = parsed, 0
        elif is_mixed:
            raise ValueError(
                f"Column {name!r} mixes numbers with text such as {values[parsed.index(None)]!r}. "
                "Replace the text (with NaN if the value is missing), or make the whole column "
                "text or categorical."
            )
    if text_count or any(isinstance(v, int) and abs(v) > MAX_EXACT_INTEGER for v in values):
        return _build_labeled_cells(codes, Labels(values))
    return Cells(np.array([*values, np.nan], float)[codes])


def _read_scalar(value: Any, name: str) -> Any:
    if isinstance(value, str | bytes):
        return to_builtin(value)
    if value is None or get_time_kind(value):
        return value
    if isinstance(value, Real | Decimal | np.bool_):
        return int(value) if isinstance(value, int | np.integer) else float(value)
    raise TypeError(
        f"Column {name!r} holds {value!r}: each entry of the argument must be a string or a real "
        "number, a date or a duration."
    )


def _drop_blanks(codes: np.ndarray, values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Recode empty and whitespace-only text as missing, which is -1."""
    is_kept = np.array([not isinstance(v, str) or bool(normalize_text(v)) for v in values], bool)
    if is_kept.all():
        return codes, values
    new_codes = np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)
    return new_codes[codes], [values[code] for code in np.flatnonzero(is_kept)]


def _build_labeled_cells(codes: np.ndarray, labels: Labels) -> Cells:
    return Cells(np.where(codes < 0, np.nan, codes), labels)
