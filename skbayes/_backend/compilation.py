"""JAX functions compiled ahead of time, once per device and shape of their arguments."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import jax
import jax.extend.backend
import numpy as np

from skbayes._backend.devices import find_device, use_device
from skbayes._backend.disk_cache import load_or_compile

_GRAPH_LOCK = threading.RLock()


@dataclass(frozen=True)
class ShapeSignature:
    """The tree structure, shapes and dtypes of some arrays, as a cache key."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], Any], ...]

    @classmethod
    def from_arrays(cls, *trees: Any) -> Self:
        leaves, structure = jax.tree.flatten(trees)
        return cls(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    def get_example(self) -> Any:
        """The tuple of trees, with a `ShapeDtypeStruct` for each array."""
        leaves = [jax.ShapeDtypeStruct(*leaf) for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)


@contextmanager
def lock_graphs() -> Iterator[None]:
    """Hold this to build graphs or compile: PyTensor and `catch_warnings` are not thread-safe."""
    with _GRAPH_LOCK, warnings.catch_warnings():
        # An unusable or full JAX cache only costs the time to compile.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        warnings.filterwarnings("ignore", "Cache value for key .* exceeds the maximum cache size")
        yield


def compile_function(function: Callable[..., Any], *example: Any) -> Any:
    """Inside `use_device`: compile `function` for arguments like `example`, or load it."""
    with lock_graphs():
        return load_or_compile(function, jax.extend.backend.get_default_device(), *example)


def get_compiled(function: Callable[..., Any], device: Any, *arguments: Any) -> Callable[..., Any]:
    """A hashable JAX function, compiled once per `device` and shape of `arguments`."""
    return _compile_for_signature(function, device, ShapeSignature.from_arrays(*arguments))


@lru_cache(maxsize=64)
def _compile_for_signature(
    function: Callable[..., Any], device: Any, signature: ShapeSignature
) -> Callable[..., Any]:
    with use_device(device):
        return compile_function(function, *signature.get_example())


def run_compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a hashable JAX function, on the CPU if JAX has one, and return NumPy arrays."""
    with use_device(device := find_device("cpu")):
        return jax.tree.map(np.asarray, get_compiled(function, device, *arguments)(*arguments))
