"""The orders that the labels of y can have, given `levels`.

Voting, stacking, bagging, `cross_val_predict` and calibration can replace each label by its index
among the sorted labels of their y. Users also code y by its index in `levels`.
"""

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from skbayes._estimators.callers import Wrapper

MAX_SUBSET_COUNT = 20_000


class CandidateOrders(NamedTuple):
    orders: list[list[Any]]  # of the labels of y, lowest first; the most plausible one first
    has_default: bool  # whether the first one applies unless the data oppose it


def list_candidate_orders(
    levels: list[Any], labels: list[Any], wrapper: Wrapper | None
) -> CandidateOrders:
    """`labels` are the sorted distinct values of y."""
    unknown = [label for label in labels if label not in levels]
    if not unknown and wrapper is None:
        return CandidateOrders([levels], True)
    is_text = all(isinstance(level, str) for level in levels)
    is_coded = all(type(label) is int and 0 <= label < len(levels) for label in labels)
    # Outside a wrapper, a number that is not among numeric levels is more likely a mistake.
    is_coded &= is_text or wrapper is not None or len(labels) == len(levels)
    if unknown and not is_coded:
        raise ValueError(
            f"y has the label {unknown[-1]!r}, which is not among {levels}. Add it to `levels`, or "
            "correct y."
        )

    # A wrapper has every code up to the largest, even if a fold lacks some. It may have no more.
    codes = list(range(labels[-1] + 1)) if is_coded else []
    known = labels if wrapper == "calibration" else labels + codes
    literal = [] if unknown else [[level for level in levels if level in known]]
    recoded = _list_recoded_orders(levels, len(codes)) if is_coded else []
    positional = [codes] if is_text and is_coded else []
    orders = positional + recoded if wrapper is None else literal + recoded + positional
    orders = [[label for label in order if label in known] for order in orders]
    return CandidateOrders(orders, wrapper is not None and (not unknown or len(recoded) == 1))


def _list_recoded_orders(levels: list[Any], code_count: int) -> list[list[int]]:
    """The distinct orders of the codes, for each subset of `levels` that they can stand for."""
    ranks = np.argsort(levels)  # of the sorted labels
    if (abs(np.diff(ranks)) == 1).all():
        return [np.argsort(ranks[:code_count]).tolist()]
    if math.comb(len(levels), code_count) > MAX_SUBSET_COUNT:
        raise ValueError(
            f"y has {code_count} integer codes for {len(levels)} `levels`, so their order is "
            "unknown. List only the levels that occur in y, or make y numbers that increase with "
            "the level and omit `levels`."
        )
    orders = np.argsort(list(combinations(ranks, code_count)), axis=1)
    return [list(order) for order in dict.fromkeys(map(tuple, orders.tolist()))]
