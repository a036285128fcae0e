"""An xarray variable whose values are computed when they are first read."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing  # as xarray's guide to lazy backends prescribes


class _DeferredArray(BackendArray):
    def __init__(self, compute_values: Callable[[], np.ndarray], shape: tuple[int, ...]) -> None:
        self.compute_values, self.shape, self.dtype = compute_values, shape, np.dtype(float)

    @cached_property
    def values(self) -> np.ndarray:
        return self.compute_values()

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.values.__getitem__)

    def __reduce__(self) -> Any:
        # A copy or a pickle holds the values, and so does not depend on the model.
        return indexing.NumpyIndexingAdapter, (self.values,)


def defer_values(compute_values: Callable[[], np.ndarray], shape: tuple[int, ...]) -> Any:
    lazy = indexing.LazilyIndexedArray(_DeferredArray(compute_values, shape))
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))
