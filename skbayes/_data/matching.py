"""Finding values among the levels of a column."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from skbayes._data.labels import fold_text, format_values, normalize_text, parse_number

NO_MATCH = -1


def round_to_float32(label: Any) -> Any:
    """A fraction at float32 precision. Whole numbers stay exact, since they may be identifiers."""
    return float(np.float32(label)) if isinstance(label, float) and label % 1 else label


def _get_exact_key(label: Any) -> Hashable:
    return label


def _get_normalized_key(label: Any) -> Hashable:
    return normalize_text(label) if isinstance(label, str) else None


def _get_folded_key(label: Any) -> Hashable:
    return fold_text(label) if isinstance(label, str) else round_to_float32(label)


def _is_same_label(value: Any, level: Any) -> bool:
    """Whether a match by key is more than a collision between two distinct labels."""
    if isinstance(value, str) and isinstance(level, str):
        return fold_text(value) == fold_text(level)  # "007" is not "7"
    return value == level or (
        isinstance(value, str)
        or isinstance(level, str)
        or round_to_float32(value) in (value, level)  # one of the two went through float32
    )


# From the strictest to the most lenient. None never matches.
_KEY_FUNCTIONS = _get_exact_key, _get_normalized_key, _get_folded_key, parse_number


# A one-row prediction should not visit every level. `levels_id` avoids comparing equal tuples.
@lru_cache(maxsize=128)
def _index_levels(
    levels_id: int, levels: tuple[Any, ...], get_key: Callable[[Any], Hashable]
) -> dict[Any, int]:
    indices: dict[Any, int] = {None: NO_MATCH}
    for index, key in enumerate(map(get_key, levels)):
        indices[key] = NO_MATCH if key in indices else index
    return indices


def match_levels(values: Sequence[Any], levels: tuple[Any, ...]) -> np.ndarray:
    """Each value's index in `levels`, or `NO_MATCH`.

    An exact match comes first. Otherwise a value matches the only level that differs from it by
    whitespace, Unicode form, case, float32 rounding, or as 7 differs from "7".
    """
    matches = [NO_MATCH] * len(values)
    pending: Sequence[int] = range(len(values))
    for get_key in _KEY_FUNCTIONS:
        indices = _index_levels(id(levels), levels, get_key)
        for code in pending:
            value = values[code]
            index = indices.get(get_key(value), NO_MATCH)
            if index != NO_MATCH and (
                value == levels[index] or _is_same_label(value, levels[index])
            ):
                matches[code] = index
        if not (pending := [code for code in pending if matches[code] == NO_MATCH]):
            break
    return np.array(matches, np.int64)


def is_numeric_scale(levels: tuple[Any, ...]) -> bool:
    """Whether the levels are increasing or decreasing numbers, which can be interpolated."""
    if any(isinstance(level, str) for level in levels):
        return False
    gaps = np.diff(np.array(levels, float))
    return bool((gaps > 0).all() or (gaps < 0).all())


def interpolate_ranks(
    numbers: np.ndarray, levels: tuple[Any, ...], extrapolate: bool
) -> np.ndarray:
    """The fractional rank of each number on a numeric scale. NaN stays NaN."""
    sign = 1.0 if levels[-1] >= levels[0] else -1.0
    numbers, knots, top_rank = sign * numbers, sign * np.array(levels, float), len(levels) - 1
    ranks = np.where(np.isnan(numbers), np.nan, np.interp(numbers, knots, np.arange(len(knots))))
    nearest = np.nan_to_num(ranks).round()
    if extrapolate and top_rank:
        ranks += (numbers - numbers.clip(knots[0], knots[-1])) * top_rank / (knots[-1] - knots[0])
    knot = knots[nearest.astype(int)]
    with np.errstate(over="ignore"):
        is_rounded = (numbers == knot.astype(np.float32)) | (numbers.astype(np.float32) == knot)
    return np.where(is_rounded & (knot % 1 != 0), nearest, ranks)


def compute_ranks(
    values: Sequence[Any], levels: tuple[Any, ...], name: str, extrapolate: bool = False
) -> np.ndarray:
    """Each value's rank among the levels of the ordinal column `name`."""
    matches = match_levels(values, levels)
    ranks = np.where(matches == NO_MATCH, np.nan, matches)
    if (unmatched := np.flatnonzero(matches == NO_MATCH)).size and is_numeric_scale(levels):
        numbers = np.array([parse_number(values[code]) for code in unmatched.tolist()], float)
        ranks[unmatched] = interpolate_ranks(numbers, levels, extrapolate)
    if unknown := np.flatnonzero(np.isnan(ranks)).tolist():
        raise ValueError(
            f"Column {name!r} has the label {values[unknown[0]]!r}, which is not one "
            f"of its levels: {format_values(levels, 30)}. Correct the label, or add it in "
            "`categories`."
        )
    return ranks
