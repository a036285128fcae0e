"""Compiled programs on disk, shared between processes.

JAX's persistent cache has one directory and one set of settings per process. Those belong to the
user, so we never set them: our programs use that cache if it is configured, and otherwise our own.
"""

import hashlib
import os
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jax.experimental.topologies import TopologyDescription
from jax.extend.core import jaxprs_in_params

MAX_CACHE_BYTES = 2**29
MIN_COMPILE_SECONDS = 0.05
_SUFFIX = "-cache"
# By default XLA hands long sums to YNNPACK too, which is slower than its own code for them.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def load_or_compile(function: Callable[..., Any], device: Any, *example: Any) -> Any:
    """The executable of `function` for arguments like `example`. The caller holds the lock."""
    user_directory = jax.config.values["jax_compilation_cache_dir"]
    # The two caches cannot be combined: XLA serializes a loaded executable without its code.
    if user_directory is None and jax.config.values["jax_enable_compilation_cache"]:
        return _compile_with_own_cache(function, device, example)
    return _compile_with_jax_cache(function, user_directory, example)


@cache
def _get_compiler_options() -> dict[str, str]:
    """The option is experimental, and an XLA that lacks it would refuse every program."""

    def skbayes_trial() -> int:
        return 0

    try:
        jax.jit(skbayes_trial).lower().compile(COMPILER_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return {}
    return COMPILER_OPTIONS


def _compile_with_jax_cache(function: Callable[..., Any], directory: str, example: Any) -> Any:
    """JAX warns of a corrupt entry but never overwrites one, so delete our entries when it does."""

    def skbayes(*arguments: Any) -> Any:  # JAX names the entry after the function
        return function(*arguments)

    def handle_warning(message: Any, *details: Any) -> None:
        if not str(message).startswith(read_error):
            return show_warning(message, *details)
        with suppress(OSError):
            for path in Path(directory).glob("jit_skbayes-*"):
                path.unlink()

    read_error = "Error reading persistent compilation cache entry for 'jit_skbayes'"
    with warnings.catch_warnings():
        warnings.filterwarnings("always", read_error)
        show_warning, warnings.showwarning = warnings.showwarning, handle_warning  # type: ignore[assignment]
        return jax.jit(skbayes).lower(*example).compile(_get_compiler_options())


def _compile_with_own_cache(function: Callable[..., Any], device: Any, example: Any) -> Any:
    # Without keep_unused, f(a, b) = a and f(a, b) = b would have the same key.
    traced = jax.jit(function, keep_unused=True).trace(*example)
    lowered, path = traced.lower(), None
    # Any failure of the cache, including a missing or corrupt entry, only costs a compilation.
    with suppress(Exception):
        path = _get_cache_directory() / (_compute_key(traced, lowered, device) + _SUFFIX)
        return serialize_executable.deserialize_and_load(
            _read_entry(path), lowered.in_tree, lowered.out_tree, device.client, [device]
        )
    start_time = time.perf_counter()
    executable = lowered.compile(_get_compiler_options())
    if path and time.perf_counter() - start_time >= MIN_COMPILE_SECONDS:
        with suppress(Exception):
            _write_entry(path, serialize_executable.serialize(executable)[0])
            _evict_entries(path.parent)
    return executable


def _get_cache_directory() -> Path:
    return platformdirs.user_cache_path("skbayes")


def _compute_key(traced: Any, lowered: Any, device: Any) -> str:
    settings = jax.config.values
    environment = (
        jax.__version__,
        jaxlib.__version__,
        device.id,
        device.client.platform_version,
        os.environ.get("XLA_FLAGS", ""),
        COMPILER_OPTIONS,
        [(name, settings[name]) for name in sorted(settings) if "optimization" in name],
    )
    digest = hashlib.sha256(repr(environment).encode())
    digest.update(TopologyDescription([device]).serialize())  # includes the instruction set
    digest.update(repr((traced.jaxpr.in_avals, traced.jaxpr.out_avals)).encode())
    digest.update(lowered.as_text().encode())
    # JAX passes large constants as hidden arguments: they are in the entry, but not in the text.
    for constant in _find_constants(traced.jaxpr):
        digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()


def _find_constants(jaxpr: Any) -> Iterator[Any]:
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        for inner_jaxpr in jaxprs_in_params(equation.params):
            yield from _find_constants(inner_jaxpr)


def _read_entry(path: Path) -> bytes:
    with path.open("rb") as file:
        # An entry is a pickle of machine code, so only its owner may have been able to write it.
        status = os.fstat(file.fileno())
        is_shared = os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022)
        if is_shared or not os.path.samestat(status, path.lstat()):
            raise PermissionError(f"{path} is a symbolic link or is writable by another user.")
        content = zlib.decompress(file.read())  # verifies the length and the checksum
    with suppress(OSError):  # a read-only cache is still useful
        os.utime(path)
    return content


def _write_entry(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # With the suffix, eviction also removes what a killed process leaves behind.
    descriptor, temporary_path = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(zlib.compress(content, level=1))
        os.replace(temporary_path, path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def _evict_entries(directory: Path) -> None:
    """Delete the least recently used entries beyond the size limit."""
    user_limit = jax.config.values["jax_compilation_cache_max_size"]
    remaining_bytes = MAX_CACHE_BYTES if user_limit < 0 else user_limit
    entries = [(path, path.lstat()) for path in directory.glob("*" + _SUFFIX)]
    for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
        remaining_bytes -= status.st_size
        if remaining_bytes < 0:
            path.unlink(missing_ok=True)
