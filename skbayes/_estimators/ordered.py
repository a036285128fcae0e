"""What the classifiers of an ordered outcome share: finding the order of its levels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skbayes._data.columns import read_ordered_levels
from skbayes._data.limits import MAX_CLASS_COUNT
from skbayes._data.table import Table
from skbayes._data.targets import get_declared_order
from skbayes._estimators.callers import find_wrapper
from skbayes._estimators.classifier import BayesianClassifier
from skbayes._estimators.level_orders import list_candidate_orders
from skbayes._estimators.order_selection import check_numeric_order, select_order
from skbayes._io.state import FittedState
from skbayes._model.families.base import Family
from skbayes._model.families.cumulative import Cumulative


class OrderedClassifier(BayesianClassifier):
    levels: Any

    def _order_classes(
        self,
        observed: np.ndarray,
        codes: np.ndarray,
        weight: np.ndarray,
        original: Any,
        table: Table,
    ) -> np.ndarray:
        declared = get_declared_order(original) if self.levels is None else self.levels
        labels = observed.tolist()
        if declared is None:
            if isinstance(observed[0], str):
                raise ValueError(
                    f"The labels of y ({labels}) have no order. List them, lowest first, in "
                    "`levels`, or make y an ordered categorical."
                )
            classes = super()._order_classes(observed, codes, weight, original, table)
            if 3 <= len(classes) <= MAX_CLASS_COUNT:
                check_numeric_order(labels, codes, weight, table)
            return classes
        levels, wrapper = list(read_ordered_levels(declared, "`levels`")), find_wrapper()
        for label in labels:
            if not isinstance(label, str | int | float):
                raise ValueError(
                    f"Labels must be text or numbers, but y has {label!r}. If it is from "
                    "`pd.cut` or `pd.qcut`, pass them `labels=`."
                )
        # Bagging omits rows by a weight of 0, and still expects a column for their labels.
        is_resampled = wrapper == "ensemble" and observed.dtype.kind == "i"
        all_labels = np.unique(original).tolist() if is_resampled else labels
        candidates = list_candidate_orders(levels, all_labels, wrapper)
        order = select_order(candidates, labels, codes, weight, table, self._has_sign_constraint())
        return np.array(order, object if observed.dtype == object else None)

    def _has_sign_constraint(self) -> bool:
        signs = getattr(self, "monotonic_cst", None)
        return bool(np.any(list(signs.values()) if isinstance(signs, Mapping) else signs))

    def _create_family(self, class_count: int) -> Family:
        return Cumulative(class_count=class_count)

    def _derive_attributes(self, state: FittedState) -> dict[str, Any]:
        return super()._derive_attributes(state) | {"levels_": state.target.levels}
