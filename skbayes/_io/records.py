"""A `FittedState` as built-in containers and arrays, so that no saved form names a private module.

A record is a dict of its fields, with its registered name under "__record__". A field that a later
release adds takes its dataclass default.
"""

from dataclasses import fields, is_dataclass
from typing import Any

from skbayes._data.basis import ColumnBasis
from skbayes._data.columns import Column
from skbayes._data.dataset import Dataset
from skbayes._data.schema import InputSchema
from skbayes._data.warp import Warp
from skbayes._io.state import FittedState, TargetEncoding
from skbayes._mcmc.diagnostics import Diagnostics
from skbayes._mcmc.settings import SamplerSettings
from skbayes._model.families import FAMILIES
from skbayes._model.gp import GP_COMPANION_TERMS
from skbayes._model.kernels import COMPOSITE_PARTS, KERNELS
from skbayes._model.links import LINKS
from skbayes._model.model import Model
from skbayes._model.predictor import Predictor
from skbayes._model.terms import ADDITIVE_TERMS, COLUMN_TERMS, DEPENDENT_TERMS, GP_TERMS
from skbayes._model.terms.slopes import SlopePrior

RECORD_KEY = "__record__"


def get_record_types() -> dict[str, type]:
    registries: dict[str, dict[str, Any]] = {
        "term": COLUMN_TERMS | DEPENDENT_TERMS | GP_TERMS | GP_COMPANION_TERMS | ADDITIVE_TERMS,
        "family": FAMILIES,
        "kernel": KERNELS | COMPOSITE_PARTS,
        "link": LINKS,
    }
    return {
        "state": FittedState,
        "target": TargetEncoding,
        "schema": InputSchema,
        "column": Column,
        "basis": ColumnBasis,
        "warp": Warp,
        "dataset": Dataset,
        "model": Model,
        "predictor": Predictor,
        "slope_prior": SlopePrior,
        "diagnostics": Diagnostics,
        "settings": SamplerSettings,
    } | {f"{kind}.{name}": cls for kind, own in registries.items() for name, cls in own.items()}


def encode_record(record: Any) -> dict[str, Any]:
    names = {cls: name for name, cls in get_record_types().items()}

    def encode(value: Any) -> Any:
        if is_dataclass(value):
            own = {field.name: encode(getattr(value, field.name)) for field in fields(value)}
            return {RECORD_KEY: names[type(value)]} | own
        return tuple(map(encode, value)) if _holds_records(value, is_dataclass) else value

    return encode(record)


def decode_record(encoded: dict[str, Any]) -> Any:
    types = get_record_types()

    def is_record(value: Any) -> bool:
        return isinstance(value, dict) and RECORD_KEY in value

    def decode(value: Any) -> Any:
        if not is_record(value):
            return tuple(map(decode, value)) if _holds_records(value, is_record) else value
        if value[RECORD_KEY] not in types:
            raise ValueError(
                f"The saved model has the component {value[RECORD_KEY]!r}, which this version of "
                "skbayes lacks. Upgrade skbayes to open it."
            )
        own = {name: decode(item) for name, item in value.items() if name != RECORD_KEY}
        return types[value[RECORD_KEY]](**own)

    return decode(encoded)


def _holds_records(value: Any, is_record: Any) -> bool:
    return isinstance(value, tuple) and bool(value) and is_record(value[0])
