"""Data frames and series of any library, as NumPy and pandas arrays."""

from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals import dependencies
from scipy import sparse

# Beyond this a float64 would merge neighboring identifiers.
MAX_EXACT_INTEGER = 2**53


def is_dataframe(X: Any) -> bool:
    return dependencies.is_into_dataframe(X)


def normalize_container(X: Any) -> Any:
    """X as a data frame, a sparse matrix or an ndarray, without any stored pandas index."""
    if isinstance(X, np.ndarray | pd.DataFrame | pd.Series) or sparse.issparse(X):
        return X
    if hasattr(X, "column_names") and hasattr(X, "__arrow_c_stream__"):
        X = nw.from_arrow(X, backend="pyarrow").to_native()  # accepts a RecordBatch too
        index_names = (X.schema.pandas_metadata or {}).get("index_columns", [])
        return X.drop_columns([name for name in index_names if name in X.column_names])
    if is_dataframe(X):
        return X
    array = np.asarray(X)
    # NumPy would turn the numbers and NaNs of a mixed list into text.
    is_mixed = isinstance(X, list | tuple) and array.dtype.kind in "US"
    return np.asarray(X, dtype=object) if is_mixed else array


def get_column_names(frame: Any) -> list[Any]:
    # narwhals rejects duplicate names, which pandas allows.
    return list((frame if isinstance(frame, pd.DataFrame) else nw.from_native(frame)).columns)


def iterate_columns(frame: Any) -> Iterator[Any]:
    if isinstance(frame, pd.DataFrame):
        return (to_array(column) for _, column in frame.items())
    return (to_array(column.to_native()) for column in nw.from_native(frame).iter_columns())


def to_array(column: Any) -> Any:
    """A series of any library as an ndarray or a pandas array. Other values pass through."""
    if isinstance(column, pd.Series | pd.Index):
        column = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    if isinstance(getattr(column, "dtype", None), pd.ArrowDtype):
        column = column.__arrow_array__()
    if hasattr(column, "__arrow_c_array__") and hasattr(column, "type"):
        import pyarrow

        column = pyarrow.chunked_array([column])
    if not dependencies.is_into_series(column):
        return column

    series = nw.from_native(column, series_only=True)
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_numpy(), series.dtype.categories, ordered=True)
    if series.dtype == nw.Categorical:
        if series.implementation.is_pyarrow():
            return _read_arrow_dictionary(column)
        return pd.Categorical(series.to_numpy())
    if series.dtype.is_integer() and (
        series.null_count() or series.dtype in (nw.Int128, nw.UInt128)
    ):
        return np.array(series.to_list(), object)  # `to_numpy` would round to float64
    return series.to_numpy()


def _read_arrow_dictionary(column: Any) -> pd.Categorical:
    # narwhals drops the order, and its `to_numpy` reads a null as the last label.
    array = column.combine_chunks()
    codes, categories = pd.factorize(array.dictionary.to_numpy(zero_copy_only=False))
    indices = array.indices.cast("int64").fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(np.append(codes, -1)[indices], categories, array.type.ordered)


def to_dataframe(X: Any) -> pd.DataFrame:
    """Any container as a pandas frame. Unnamed columns become x0, x1, ..."""
    X = normalize_container(X)
    if isinstance(X, pd.DataFrame):
        return X
    if is_dataframe(X):
        columns = zip(get_column_names(X), iterate_columns(X), strict=True)
        return pd.DataFrame(dict(columns)).infer_objects()
    return pd.DataFrame(X.toarray() if sparse.issparse(X) else X).infer_objects().add_prefix("x")
