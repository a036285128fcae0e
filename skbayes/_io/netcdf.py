"""A document as one netCDF file.

The file has ArviZ's groups, and a group `skbayes` whose `manifest` is the document as JSON, with
references to the arrays beside it. Reading builds only containers, numbers, text and arrays.
"""

import errno
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from skbayes._data.table import to_builtin
from skbayes._io.document import FORMAT_VERSION, Document, check_version
from skbayes._lazy import Group, LazyModule, xr

GROUP = "skbayes"

h5py = LazyModule("h5py")


def write_file(path: str | os.PathLike[str], document: Document, groups: dict[str, Group]) -> None:
    """Write beside `path` and then rename, so that a failure leaves any existing file intact."""
    tree = xr.DataTree.from_dict(groups | {GROUP: _encode_document(document, groups["posterior"])})
    destination = Path(path).expanduser().resolve()
    if destination.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    try:
        directory = tempfile.TemporaryDirectory(dir=destination.parent)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    with directory as name:
        temporary = Path(name, "model.nc")
        tree.to_netcdf(temporary, engine="h5netcdf")
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if destination.exists():
            shutil.copymode(destination, temporary)
        temporary.replace(destination)


def read_file(path: str | os.PathLike[str]) -> Document:
    source = f"The file {os.fspath(path)!r}"
    with Path(path).expanduser().open("rb") as file:
        try:
            with h5py.File(file, "r") as root:  # importing xarray would take longer than reading
                version = np.asarray(root[GROUP].attrs["format_version"]).item()
                if version in range(1, FORMAT_VERSION + 1):
                    document = _decode_document(root[GROUP], root["posterior"])
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"{source} is not a complete skbayes model: it is truncated, corrupt, or was not "
                f"written by `save` ({error})."
            ) from error
    check_version(version, source)
    return document


def _encode_document(document: Document, posterior: Group) -> Group:
    arrays: dict[str, Any] = {}

    def store_array(array: np.ndarray) -> dict[str, Any]:
        entry = {"dtype": array.dtype.str, "shape": array.shape, "crc": _compute_checksum(array)}
        for name, variable in posterior.data_vars.items():
            if variable.size == array.size and np.may_share_memory(variable.data, array):
                return entry | {"posterior": name}
        name = f"array_{len(arrays)}"
        arrays[name] = (f"{name}_index", array.ravel())
        return entry | {"array": name}

    def encode(value: Any) -> Any:
        if sparse.issparse(value):
            return {"csr": encode((value.data, value.indices, value.indptr, value.shape))}
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > 1:
            return store_array(value)
        if isinstance(value, np.ndarray):
            items = value.astype(int) if value.dtype.kind in "Mm" else value
            dtype = "O" if value.dtype.kind == "T" else value.dtype.str
            return {"items": encode(items.ravel().tolist()), "dtype": dtype, "shape": value.shape}
        if hasattr(value, "to_specification"):  # a kernel, which its estimator restores
            return encode(value.to_specification())
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": encode(list(value))}
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            return [encode(item) for item in value]
        return None if value is None else to_builtin(value)

    manifest = np.frombuffer(json.dumps(encode(document)).encode(), np.uint8)
    header = {"format_version": FORMAT_VERSION, "crc": _compute_checksum(manifest)}
    return xr.Dataset(arrays | {"manifest": ("byte", manifest)}, attrs=header)


def _decode_document(own: Any, posterior: Any) -> Document:
    def verify(array: np.ndarray, checksum: int) -> np.ndarray:
        if _compute_checksum(array) != checksum:
            raise ValueError("a checksum does not match")
        return array

    def decode(value: Any) -> Any:
        match value:
            case {"dict": pairs}:
                return {decode(key): decode(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(decode(items))
            case {"csr": parts}:
                *arrays, shape = decode(parts)
                return sparse.csr_array(tuple(arrays), shape)
            case {"items": items, "dtype": dtype, "shape": shape}:
                return np.fromiter(decode(items), dtype, len(items)).reshape(shape)
            case {"dtype": dtype, "shape": shape, "crc": checksum}:
                if "posterior" in value:
                    array = np.moveaxis(posterior[value["posterior"]][()], (0, 1), (-2, -1))
                else:
                    array = own[value["array"]][()]
                return verify(np.ascontiguousarray(array, dtype).reshape(shape), checksum)
            case list():
                return [decode(item) for item in value]
        return value

    return decode(json.loads(verify(own["manifest"][()], own.attrs["crc"]).tobytes()))


def _compute_checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)
