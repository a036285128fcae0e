"""The versioned dict that a pickle holds and that a file's manifest encodes.

Its keys are `format_version`, `estimator` (the class name), `attributes` (the parameters, and any
attributes that skbayes did not set) and `state` (an encoded `FittedState`, or None).
"""

from typing import Any

import numpy as np

from skbayes._io.format_1 import migrate_format_1
from skbayes._io.records import decode_record, encode_record
from skbayes._io.state import FittedState

FORMAT_VERSION = 2
MIGRATIONS = {1: migrate_format_1}  # each returns a document of the next version

type Document = dict[str, Any]


def build_document(name: str, attributes: dict[str, Any], state: FittedState | None) -> Document:
    return {
        "format_version": FORMAT_VERSION,
        "estimator": name,
        "attributes": attributes,
        "state": None if state is None else encode_record(state),
    }


def read_document(document: Document) -> tuple[dict[str, Any], FittedState | None]:
    """The attributes and the fitted state, migrated to the current format."""
    check_version(document.get("format_version"), "This pickle")
    while document["format_version"] < FORMAT_VERSION:
        document = MIGRATIONS[document["format_version"]](document)
    return document["attributes"], document["state"] and decode_record(document["state"])


def check_version(version: Any, source: str) -> None:
    if not isinstance(version, int | np.integer) or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {version}, and this skbayes reads up to "
            f"{FORMAT_VERSION}. Upgrade skbayes to open it."
        )
