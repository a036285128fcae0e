"""Encoded rows and the constants that go with them."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from skbayes._data.moments import split_rows, to_dense

type Arrays = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    """Everything that a model reads by name and that may differ between fits of that model.

    Every entry of `row_arrays` is dense or CSR and has one row per observation, so selecting,
    merging and padding apply to all of them alike. Training rows include `y` and `weight`.
    """

    row_arrays: Arrays
    constants: Arrays = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.row_arrays[name] if name in self.row_arrays else self.constants[name]

    def __contains__(self, name: str) -> bool:
        return name in self.row_arrays or name in self.constants

    @property
    def row_count(self) -> int:
        return next(iter(self.row_arrays.values())).shape[0]

    @property
    def arrays(self) -> Arrays:
        return self.row_arrays | self.constants

    def with_rows(self, **row_arrays: Any) -> Self:
        return replace(self, row_arrays=self.row_arrays | row_arrays)

    def with_constants(self, **constants: Any) -> Self:
        return replace(self, constants=self.constants | constants)

    def take_rows(self, index: np.ndarray | slice) -> Self:
        return replace(self, row_arrays={k: _take(v, index) for k, v in self.row_arrays.items()})

    def pad_rows(self, row_count: int) -> Self:
        """Append copies of the last row, with weight 0, up to `row_count` rows."""
        if row_count == self.row_count:
            return self
        padded = self.take_rows(np.arange(row_count).clip(max=self.row_count - 1))
        return padded.with_rows(weight=np.pad(self["weight"], (0, row_count - self.row_count)))

    def hash_rows(self, rows: np.ndarray) -> np.ndarray:
        """A checksum of each of `rows`, which is the same in any batch and process."""
        arrays = [to_dense(v[rows]) for v in self.row_arrays.values() if v.dtype == float]
        return np.array([zlib.crc32(row.tobytes()) for row in np.column_stack(arrays)], int)

    def compute_checksum(self) -> int:
        checksum = 0
        for array in self.row_arrays.values():
            for part in (array.indices, array.data) if sparse.issparse(array) else (array,):
                checksum = zlib.crc32(np.ascontiguousarray(part), checksum)
        return checksum

    def merge_rows(self) -> tuple[Self, np.ndarray]:
        """The distinct rows with summed weights, and each original row's index among them.

        Rows are sorted by `row_arrays` in order. The result therefore does not depend on the input
        order, and integer weights equal repeated rows bit for bit.
        """
        arrays = (values for name, values in self.row_arrays.items() if name != "weight")
        order, is_first = _sort_rows([_to_sort_key(values) for values in arrays])
        merged_index = np.empty(len(order), int)
        merged_index[order] = is_first.cumsum() - 1
        weight = np.bincount(merged_index, self["weight"])
        return self.take_rows(order[is_first]).with_rows(weight=weight), merged_index


def _take(values: Any, index: Any) -> Any:
    """`take` is twice as fast as indexing."""
    is_gather = isinstance(index, np.ndarray) and index.dtype.kind == "i"
    return values.take(index, 0) if is_gather and type(values) is np.ndarray else values[index]


def _to_sort_key(values: Any) -> np.ndarray:
    if not sparse.issparse(values):
        return values.reshape(len(values), -1) if values.size else np.empty((len(values), 0))
    spans = map(slice, values.indptr[:-1], values.indptr[1:])
    keys = [values.indices[span].tobytes() + values.data[span].tobytes() for span in spans]
    return np.unique(np.array(keys, object), return_inverse=True)[1][:, None]


def _sort_rows(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The stable lexicographic order, and whether each sorted row differs from the one before."""
    # The first column alone orders most rows of continuous data, and far faster than bytes do.
    first_column = np.ascontiguousarray(next(part for part in parts if part.size)[:, 0])
    order = first_column.argsort()
    first_column = first_column[order]
    is_first = np.append(True, first_column[1:] > first_column[:-1])
    is_tied = ~(is_first & np.append(is_first[1:], True))
    tied = np.sort(order[is_tied])
    keys = _encode_bytes(parts, tied)
    tie_order = keys.argsort(kind="stable")
    order[is_tied] = tied[tie_order]
    positions = np.flatnonzero(is_tied)
    for block in split_rows(len(tied) - 1, keys.itemsize // 8):
        later = keys[tie_order[1:][block]]
        is_first[positions[1:][block]] = later != keys[tie_order[block]]
    return order, is_first


def _encode_bytes(parts: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """A string for each of `rows`, such that byte order equals numeric order."""
    keys = np.empty((len(rows), sum(part.shape[1] for part in parts)), ">i8")
    for block in split_rows(*keys.shape):
        # Adding 0.0 turns -0.0 into 0.0.
        bits = (np.hstack([part[rows[block]] for part in parts], dtype=float) + 0.0).view(np.int64)
        keys[block] = bits ^ ((bits >> 63) | np.int64(-(2**63)))
    return keys.view(f"S{8 * keys.shape[1]}").ravel()
