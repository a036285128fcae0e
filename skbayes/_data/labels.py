"""Single labels: their built-in form, their normal form and their numeric value."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,100}", re.ASCII)
# Zero-width spaces, direction marks and the byte order mark survive `str.strip`.
_INVISIBLE = dict.fromkeys([0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])


def to_builtin(label: Any) -> Any:
    """A label as a built-in value that any file can hold. Intervals and dates become text."""
    if isinstance(label, np.generic) and label.dtype.kind not in "Mm":
        label = label.item()
    if isinstance(label, bytes):
        return label.decode()
    return label if isinstance(label, str | int | float) else str(label)


def normalize_text(text: str) -> str:
    """Text in Unicode form NFKC, without surrounding whitespace. Case is kept."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    return text.strip()


def fold_text(text: str) -> str:
    """`normalize_text`, also ignoring case and the length of inner whitespace."""
    return " ".join(normalize_text(text).casefold().split())


def parse_number(label: Any) -> int | float | None:
    """The finite number that a label is or spells in Python's notation, or None."""
    if isinstance(label, str):
        text = label.strip()
        if _INTEGER.fullmatch(text):
            return int(text)
        label = float(text) if _NUMBER.fullmatch(text) else math.nan
    return label if math.isfinite(label) else None


def format_values(values: Sequence[Any], max_count: int = 12) -> str:
    return ", ".join(map(repr, values[:max_count])) + (", ..." if len(values) > max_count else "")
