"""Tail probabilities only for the censored rows, since each costs far more than a log density."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._model.families.censored import Censored
from skbayes._model.tensors import Tensor, Tensors

SIZE_COUNT = 8  # few sizes of the selection, so that the folds of a search share a program


class CensoredRowSelection(ModelTransform):
    name = "censored_row_selection"

    def is_applicable(self, problem: Problem) -> bool:
        return isinstance(problem.model.family, Censored) and self.is_useful(problem)

    def is_useful(self, problem: Problem) -> bool:
        return problem.has_default_adapter and len(_select_rows(problem)) < problem.data.row_count

    def apply(self, problem: Problem) -> Problem:
        assert isinstance(problem.model.family, Censored)
        family = _IndexedCensored(uncensored_family=problem.model.family.uncensored)
        data = problem.data.with_constants(censored_index=_select_rows(problem))
        return replace(problem, model=replace(problem.model, family=family), data=data)


def _select_rows(problem: Problem) -> np.ndarray:
    """The censored rows, padded with others to a multiple of the row count over SIZE_COUNT."""
    is_censored = problem.data["censoring"] != 0
    share = max(np.ceil(is_censored.mean() * SIZE_COUNT), 1) / SIZE_COUNT
    return np.argsort(~is_censored, kind="stable")[: int(np.ceil(share * len(is_censored)))]


@dataclass(frozen=True, kw_only=True)
class _IndexedCensored(Censored):
    def get_outcome_arrays(self, data: Any) -> Tensors:
        return {**super().get_outcome_arrays(data), "censored_index": data["censored_index"]}

    def censor(
        self, observed: Tensor, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors
    ) -> Tensor:
        index = parameters["censored_index"]

        def select(value: Tensor | None) -> Any:
            return value[index] if value is not None and value.ndim else value

        selected = {name: select(value) for name, value in parameters.items() if value is not index}
        values = super().censor(observed[index], y[index], eta[index], select(variance), selected)
        return pt.set_subtensor(observed[index], values)
