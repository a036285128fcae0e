"""Choosing a JAX device, and the thread-local JAX settings that our programs need."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend

# Below this many values read per gradient, launching GPU kernels costs more than the arithmetic.
MIN_GPU_GRADIENT_COST = 2_000_000
MAX_FLOAT32_WEIGHT = 3e5  # of all rows, for single precision; rounding errors grow with it
_PF_FORKNOEXEC = 0x40  # Linux's process flag for a fork without an exec


@contextmanager
def use_device(device: Any) -> Iterator[None]:
    """Full precision on `device`, for this thread only, whatever the user's JAX settings."""
    with (
        jax.enable_x64(True),
        jax.default_device(device),
        # A GPU's default rounds float32 to TF32. The CPU's is exact, and faster than "highest".
        jax.default_matmul_precision(None if device.platform == "cpu" else "highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.disable_jit(False),
    ):
        yield


def find_device(name: str, gradient_cost: float = 0) -> Any:
    """The JAX device for `device=name`, given the number of values that one gradient reads."""
    if _start_jax() != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had started, so JAX would hang or abort. Use "
            "joblib's default backend, or multiprocessing's 'spawn' or 'forkserver' start method."
        )
    if name == "gpu" or (name == "auto" and gradient_cost >= MIN_GPU_GRADIENT_COST):
        if jax.default_backend() == "gpu":
            return jax.devices()[0]
        if name == "gpu":
            raise ValueError(
                "device='gpu', but JAX finds no GPU. Install skbayes with its `cuda` extra, "
                "or use device='auto'."
            )
    try:
        return jax.devices("cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS excludes the CPU
        return jax.devices()[0]


def get_memory_limit(device: Any) -> float:
    """The bytes that JAX may allocate on an accelerator. A CPU reports no limit."""
    return (device.memory_stats() or {}).get("bytes_limit", math.inf)


def get_free_memory(device: Any) -> float:
    return get_memory_limit(device) - (device.memory_stats() or {}).get("bytes_in_use", 0)


def check_device_memory(device: Any, required_bytes: float) -> None:
    if required_bytes > (free_bytes := get_free_memory(device)):
        raise ValueError(
            f"This fit would need about {required_bytes / 1e9:,.1f} GB more on the GPU, and "
            f"{free_bytes / 1e9:,.1f} GB is free. Use device='cpu', fewer rows or fewer `chains`."
        )


def is_batched(device: Any) -> bool:
    """An accelerator runs all chains as one batch. On a CPU one thread per chain is faster."""
    return device.platform != "cpu"


@cache
def _start_jax() -> int | None:
    """The id of the process that owns JAX's threads, or None if that is an unknown ancestor."""
    # JAX would allocate 75% of a GPU at once, leaving none for a search's other workers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    inherited_threads = _read_thread_names()
    jax.devices()
    # JAX does not say whether it had started before a fork. If it had, it has no threads here
    # and starts none.
    if (
        _is_forked()
        and _read_thread_names().keys() <= inherited_threads.keys()
        and not any("XLA" in name for name in inherited_threads.values())
        and "cpu" in jax.extend.backend.backends()  # other backends name their threads differently
    ):
        return None
    return os.getpid()


def _is_forked() -> bool:
    """Whether this process was forked without an exec. Only Linux reports it."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _PF_FORKNOEXEC)


def _read_thread_names() -> dict[Path, str]:
    names = {}
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has exited
            names[path] = path.read_text(errors="replace")
    return names
