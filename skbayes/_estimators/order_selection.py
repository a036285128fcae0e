"""Choosing among candidate orders of an outcome, and checking an undeclared one, from the data."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from skbayes._data.table import Table
from skbayes._estimators.level_orders import CandidateOrders
from skbayes._estimators.order_evidence import Advantage, Order, OrderEvidence

# The least advantage that rules out a candidate, and one that is the default.
DECISIVE, OVERRIDING = Advantage(4.0, 2.0), Advantage(6.0, 2.5)
MAX_SILENT_DEFICIT = 2.5  # of the default's log likelihood, behind the best candidate's
# To contradict an undeclared order. Set by simulating correctly ordered data and noise.
MIN_Z_SCORE, MIN_DISTANCE, MIN_ROWS_PER_CLASS = 3.0, 0.1, 5
MAX_TIE_DISTANCE = 0.05  # between predictions that count as the same
MAX_FITTED_ORDER_COUNT = 12
REMEDY = (
    "Make y numbers that increase with the level and omit `levels`; outside a meta-estimator, y "
    "can also hold the labels in `levels`."
)


def select_order(
    candidates: CandidateOrders,
    observed: list[Any],
    codes: np.ndarray,
    weight: np.ndarray,
    table: Table,
    is_directed: bool,
) -> list[Any]:
    """y is `observed[codes]`. An order and its reverse predict alike unless `is_directed`."""
    indices = {label: index for index, label in enumerate(observed)}
    by_order: dict[Order, list[Any]] = {}
    for labels in candidates.orders:
        order = tuple(indices[label] for label in labels if label in indices)
        if is_directed or order[::-1] not in by_order:
            by_order.setdefault(order, labels)
    first, *others = by_order
    if not others:
        return by_order[first]

    evidence = OrderEvidence.from_table(table, codes, weight)
    ranking = np.argsort(-evidence.compute_r2(np.array(others)), kind="stable")
    orders = [first, *(others[index] for index in ranking[:MAX_FITTED_ORDER_COUNT])]
    fits = {order: evidence.fit_order(order) for order in orders}
    best = max(orders, key=lambda order: evidence.weight @ fits[order].log_likelihood)
    deficits = {order: evidence.compute_advantage(fits[best], fits[order]) for order in orders}
    if candidates.has_default and not _exceeds(deficits[first], OVERRIDING):
        if deficits[first].log_ratio > MAX_SILENT_DEFICIT:
            _warn(
                f"The codes in y were read as a meta-estimator assigns them, in the order "
                f"{by_order[first]}, although {by_order[best]} fits the data slightly better. That "
                "is right if the meta-estimator's y holds the labels in `levels`. If it holds "
                "numbers that increase with the level, omit `levels`."
            )
        return by_order[first]
    chosen, *tied = (order for order in orders if not _exceeds(deficits[order], DECISIVE))
    for other in tied:
        distance = evidence.compute_distance(fits[chosen], fits[other])
        if distance > MAX_TIE_DISTANCE or other == chosen[::-1]:
            raise ValueError(
                f"y holds the integer codes {observed} instead of the labels in `levels`. Lowest "
                f"first, they can mean {by_order[chosen]} or {by_order[other]}, which fit the data "
                f"about equally but predict differently. {REMEDY}"
            )
    return by_order[chosen]


def check_numeric_order(
    observed: list[Any], codes: np.ndarray, weight: np.ndarray, table: Table
) -> None:
    """Warn if another order of the sorted labels `observed` fits far better."""
    if weight.sum() < MIN_ROWS_PER_CLASS * len(observed):
        return
    evidence = OrderEvidence.from_table(table, codes, weight)
    assumed, proposed = tuple(range(len(observed))), evidence.propose_order()
    unexplained = (1 - evidence.compute_r2(np.array([assumed, proposed]))).clip(1e-12)
    # The regression's log likelihood ratio avoids, in an ordinary fit, the optimization.
    if evidence.weight.sum() / 2 * np.log(unexplained[0] / unexplained[1]) < DECISIVE.log_ratio:
        return
    fits = evidence.fit_order(proposed), evidence.fit_order(assumed)
    advantage = evidence.compute_advantage(*fits)
    threshold = Advantage(_get_noise_bound(evidence, table.column_count), MIN_Z_SCORE)
    if _exceeds(advantage, threshold) and evidence.compute_distance(*fits) > MIN_DISTANCE:
        _warn(
            f"The data contradict the order {observed} of y: {[observed[i] for i in proposed]}, or "
            f"its reverse, has a log likelihood higher by {advantage.log_ratio:.0f}. List the "
            "labels, lowest first, in `levels`: voting, stacking, bagging, calibration and "
            "`cross_val_predict` replace labels by alphabetical codes, and drop a categorical's "
            "order. If the classes have no order, use BayesianLogisticClassifier."
        )


def _get_noise_bound(evidence: OrderEvidence, column_count: int) -> float:
    """What the best order can gain on noise: half a Wishart matrix's largest eigenvalue."""
    count: float = evidence.features.shape[1]
    if count < column_count:  # selected columns fit noise better
        count *= 1 + math.log(column_count / count)
    return (math.sqrt(count) + math.sqrt(len(evidence.shares) - 1) + 1.5) ** 2 / 2


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def _exceeds(advantage: Advantage, threshold: Advantage) -> bool:
    return advantage.log_ratio > threshold.log_ratio and advantage.z_score > threshold.z_score
