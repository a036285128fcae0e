"""Where a prediction runs: in NumPy, compiled on the CPU, or on the GPU.

The formulas are the same, so the results differ only by rounding.
"""

import math
import sys
from typing import Any

from skbayes._lazy import import_lock

# Sizes are rows x [classes x] draws. XLA's exponential is vectorized and NumPy's mostly is not.
MIN_COMPILED_SIZE = 2**21
MIN_IMPORTING_SIZE = 2**29  # NumPy would take longer than importing and compiling do
# Size x (columns + LINK_COST). Below this, the CPU finishes before a GPU program has compiled.
MIN_GPU_COST, LINK_COST = 2**34, 20


def should_compile(size: int) -> bool:
    """Whether to evaluate a family's probabilities at `size` values of eta with JAX."""
    min_size = MIN_COMPILED_SIZE if _is_jax_imported() else MIN_IMPORTING_SIZE
    return size >= min_size and _find_usable_device("cpu") is not None


def find_accelerator(device_name: str, size: int, column_count: int) -> Any | None:
    """The GPU, if there is one, `device_name` allows it and the prediction is large enough."""
    is_allowed = device_name == "gpu" or (device_name == "auto" and _is_jax_imported())
    if not is_allowed or size * (column_count + LINK_COST) < MIN_GPU_COST:
        return None
    device = _find_usable_device("auto")  # "gpu" would raise an error on a machine without one
    return None if device is None or device.platform == "cpu" else device


def _is_jax_imported() -> bool:
    return "jax" in sys.modules


def _find_usable_device(name: str) -> Any | None:
    with import_lock:
        from skbayes._backend.devices import find_device
    try:
        return find_device(name, math.inf)
    except RuntimeError:  # JAX does not survive a fork, and NumPy does
        return None
