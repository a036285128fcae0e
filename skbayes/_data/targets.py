"""Reading y, the sample weights and the censoring."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from skbayes._data.containers import is_dataframe, iterate_columns, normalize_container, to_array
from skbayes._data.labels import normalize_text


def read_target(y: Any, row_count: int) -> np.ndarray:
    """One-dimensional, without missing values, and in a NumPy dtype where its values allow one."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = _to_numpy(y)
    values = column_or_1d(values.astype(object) if values.dtype.kind == "T" else values, warn=True)
    if len(values) != row_count:
        raise ValueError(
            f"X has {row_count} rows but y has {len(values)}: inconsistent numbers of samples."
        )
    is_missing = pd.isna(values)
    if values.dtype == object and not is_missing.any():
        inferred = pd.Series(values, dtype=object).infer_objects()
        values = inferred.to_numpy() if inferred.dtype.kind in "biuf" else values
    if values.dtype.kind in "OU":
        is_missing |= _find_blanks(values)
    is_invalid = is_missing | np.isinf(values) if values.dtype.kind == "f" else is_missing
    if is_invalid.any():
        row = int(is_invalid.argmax())
        found = "NaN (a missing value)" if is_missing[row] else "infinity"
        raise ValueError(f"Input y contains {found}, first in row {row}. Drop such rows.")
    return values


def get_declared_order(y: Any) -> list[Any] | None:
    """The levels of an ordered categorical y, or None."""
    columns = _get_columns(y)
    dtype = getattr(columns[0] if columns else to_array(y), "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return list(dtype.categories)
    return None


def read_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(row_count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weight = check_array(
        to_array(sample_weight), ensure_2d=False, dtype=float, input_name="sample_weight"
    )
    if weight.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {row_count} rows.")
    if (weight < 0).any():
        raise ValueError(f"sample_weight counts repeats, so it cannot be negative: {weight.min()}.")
    if not weight.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    return weight


def read_censoring(censored: Any, row_count: int) -> np.ndarray:
    """For each row: 0 if observed, 1 if right-censored, -1 if left-censored."""
    if censored is None:
        return np.zeros(row_count, np.int8)
    values = _to_numpy(censored)
    if values.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"`censored` has shape {values.shape}, but X has {row_count} rows.")
    values = values.ravel()
    is_valid = pd.notna(values)
    is_valid[is_valid] = np.isin(values[is_valid].astype(object), [-1, 0, 1])
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ValueError(
            "`censored` must hold 0 (observed), 1 (right-censored), -1 (left-censored) or "
            f"booleans, but row {row} holds {values[[row]].tolist()[0]!r}."
        )
    return values.astype(np.int8)


def _get_columns(y: Any) -> list[Any]:
    return list(iterate_columns(normalize_container(y))) if is_dataframe(y) else []


def _to_numpy(y: Any) -> np.ndarray:
    if columns := _get_columns(y):
        return np.column_stack([np.asarray(column) for column in columns])
    values = np.asarray(to_array(y))
    if isinstance(y, list | tuple) and values.dtype.kind == "U":
        objects = np.asarray(y, object)  # NumPy would turn a NaN among strings into "nan"
        return values if all(isinstance(label, str) for label in objects.flat) else objects
    return values


def _find_blanks(values: np.ndarray) -> np.ndarray:
    """Arrow's CSV reader gives an empty string where pandas gives NaN."""
    codes, labels = pd.factorize(values)
    is_blank = [isinstance(label, str) and not normalize_text(label) for label in labels]
    return np.array([*is_blank, False])[codes]
