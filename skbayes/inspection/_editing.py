"""Selecting rows and replacing columns of the user's X, which keeps its container type."""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skbayes._data.containers import get_column_names, is_dataframe, normalize_container, to_array
from skbayes._data.labels import format_values


def read_rows(X: Any) -> Any:
    """X as a two-dimensional container whose rows can be selected."""
    X = normalize_container(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must be a table with rows and columns, but its shape is {X.shape}.")
    return X.tocsr() if sparse.issparse(X) else X


def read_samples(X: Any) -> tuple[Any, int]:
    """X and its row count. Unlike `read_rows`, it accepts a pipeline's list or Series of texts."""
    if isinstance(X, list | tuple):
        return X, len(X)
    X = normalize_container(X)
    if not X.shape:
        raise ValueError("X must have rows, but its shape is ().")
    return X, X.shape[0]


def list_column_names(X: Any) -> list[Any]:
    return get_column_names(X) if is_dataframe(X) else [f"x{i}" for i in range(X.shape[1])]


def find_column_index(names: Sequence[Any], key: Any) -> int:
    """`key` is a column's name or index."""
    if isinstance(key, Hashable) and key in names:
        return names.index(key)
    is_index = isinstance(key, int | np.integer) and not isinstance(key, bool)
    if is_index and -len(names) <= key < len(names):
        return int(key) % len(names)
    raise ValueError(f"There is no column {key!r}. The columns are {format_values(names)}.")


def take_rows(X: Any, indices: np.ndarray) -> Any:
    if isinstance(X, Sequence):
        return [X[index] for index in indices]
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[indices]
    if is_dataframe(X):
        return nw.from_native(X)[indices].to_native()
    return X.tocsr()[indices] if sparse.issparse(X) else X[indices]


def get_column(X: Any, index: int) -> pd.Series:
    if isinstance(X, pd.DataFrame):
        values = to_array(X.iloc[:, index])
    elif is_dataframe(X):
        values = to_array(nw.from_native(X)[:, index].to_native())
    else:
        values = X[:, [index]].toarray().ravel() if sparse.issparse(X) else X[:, index]
    return pd.Series(values).infer_objects()


def replace_column(X: Any, index: int, values: pd.Index) -> Any:
    """A copy of X. The column's dtype widens if it cannot hold `values`."""
    if isinstance(X, pd.DataFrame):
        X, dtype = X.reset_index(drop=True), X.dtypes.iloc[index]
        is_category = isinstance(dtype, pd.CategoricalDtype) and values.isin(dtype.categories).all()
        X.isetitem(index, values.astype(dtype) if is_category else values)
        return X
    if is_dataframe(X):
        return _replace_frame_column(nw.from_native(X), index, values).to_native()
    array = values.to_numpy()
    if sparse.issparse(X):
        parts = [X[:, :index], type(X)(array.astype(float)[:, None]), X[:, index + 1 :]]
        return sparse.hstack(parts, format="csr")
    is_numeric = X.dtype.kind in "biuf" and array.dtype.kind in "biuf"
    X = X.astype(np.result_type(X, array) if is_numeric else object)
    X[:, index] = array if is_numeric else values.astype(object)
    return X


def _replace_frame_column(frame: Any, index: int, values: pd.Index) -> Any:
    name, array = frame.columns[index], values.to_numpy()
    dtype = frame.schema[name]
    column = nw.new_series(
        name, array.tolist() if array.dtype == object else array, backend=frame.implementation
    )
    if isinstance(dtype, nw.Enum) and values.isin(dtype.categories).all():
        column = column.cast(dtype)
    elif getattr(dtype, "time_zone", None):  # `get_column` gave UTC
        column = column.dt.replace_time_zone("UTC").dt.convert_time_zone(dtype.time_zone)
    return frame.with_columns(column)


def from_days(days: np.ndarray, time_kind: str) -> pd.Index:
    """The dates or durations that a table encodes as `days`."""
    durations = pd.to_timedelta(np.round(days * 86_400e6).astype("m8[us]"))
    return durations if time_kind == "duration" else durations + pd.Timestamp("1970-01-01")
