"""A sparse X as *chunks*: equally many entries each, all from one row.

Summing a chunk before adding it to its row is four times faster than adding entry by entry. The
transpose is kept in chunks too, so that a gradient can be taken the same way.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skbayes._data.dataset import Arrays
from skbayes._lazy import import_lock, pt
from skbayes._model.tensors import Tensor, Tensors

CHUNK_ARRAYS = ("X_row", "X_column", "X_value", "XT_row", "XT_column", "XT_value")
TRANSPOSED_SIZE = 8


def choose_chunk_size(X: Any) -> int:
    """The largest size that needs little padding; 0 for a dense X."""
    if not sparse.issparse(X):
        return 0
    per_row = X.nnz / X.shape[0]
    return 8 if per_row >= 12 else 4 if per_row >= 4 else 1


def split_into_chunks(X: sparse.csr_array, size: int) -> Arrays:
    both = *_build_chunks(X, size), *_build_chunks(X.T.tocsr(), TRANSPOSED_SIZE)
    return dict(zip(CHUNK_ARRAYS, both, strict=True))


def join_chunks(data: Arrays) -> sparse.csr_array:
    """The inverse of `split_into_chunks`, without any empty last rows and columns."""
    row, column, value = (data[name] for name in CHUNK_ARRAYS[:3])
    return sparse.csr_array((value.ravel(), (np.tile(row, len(value)), column.ravel())))


def _build_chunks(X: sparse.csr_array, size: int) -> tuple[np.ndarray, ...]:
    """The rows (chunks,), and the columns and values (size, chunks)."""
    counts = -(-np.diff(X.indptr) // size)
    row = np.repeat(np.arange(X.shape[0]), counts)
    starts = size * (counts.cumsum() - counts)
    offset = np.arange(X.nnz) + np.repeat(starts - X.indptr[:-1], np.diff(X.indptr))
    # Unsigned, so that no gather has to check for negative indices.
    column, value = np.zeros((size, len(row)), np.uint32), np.zeros((size, len(row)))
    column[offset % size, offset // size], value[offset % size, offset // size] = X.indices, X.data
    # Interleave the rows, since consecutive additions to one row cannot be pipelined.
    order = np.argsort(np.arange(len(row)) - starts[row] // size, kind="stable")
    return row[order], column.take(order, axis=1), value.take(order, axis=1)


def multiply(size: int, other: Tensor, like: Tensor, *chunks: Tensor) -> Tensor:
    """A matrix of len(like) rows, times `other`."""
    row, column, value = chunks[:3]
    sums = sum((other[column[i]].T * value[i]).T for i in range(size))
    return pt.zeros((like.shape[0], *other.shape[1:]))[row].inc(sums)


class ChunkedMatrix(NamedTuple):
    """The symbolic matrix that `CHUNK_ARRAYS` in `data` represent."""

    data: Tensors
    size: int

    def __matmul__(self, other: Tensor) -> Tensor:
        with import_lock:
            from skbayes._model.sparse_product import SparseProduct
        arguments = [other, *(self.data[name] for name in ("weight", *CHUNK_ARRAYS))]
        inputs = [argument.type() for argument in arguments]
        product = SparseProduct(inputs, [multiply(self.size, *inputs)], on_unused_input="ignore")
        product.size = self.size
        return product(*arguments)
