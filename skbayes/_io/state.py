"""Everything that `fit` learns. The names of these fields are the saved format."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.schema import InputSchema
from skbayes._mcmc.diagnostics import Diagnostics
from skbayes._mcmc.settings import SamplerSettings
from skbayes._model.model import Model


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    levels: np.ndarray | None = None  # a classifier's labels, in the order of their codes
    class_weights: np.ndarray | None = None  # the weight of one observation of each
    bin_edges: np.ndarray | None = None  # a regressor's


@dataclass(frozen=True, eq=False)
class FittedState:
    model: Model
    schema: InputSchema
    target: TargetEncoding
    data: Dataset  # the constants, and the training rows in the order of X
    row_indices: np.ndarray  # in X, of the rows of `data`: those of positive weight
    draws: Arrays  # (..., chains, draws)
    statistics: Arrays
    diagnostics: Diagnostics
    settings: SamplerSettings
    seed: int

    @property
    def has_training_rows(self) -> bool:
        return "y" in self.data

    def drop_training_rows(self) -> Self:
        names = [name for term in self.model.terms for name in term.saved_row_arrays]
        data = replace(self.data, row_arrays={name: self.data[name] for name in names})
        return replace(self, data=data, row_indices=self.row_indices if names else np.empty(0, int))
