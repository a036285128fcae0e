"""a cos(x) + b sin(x), for the column called "angle"."""

from dataclasses import dataclass

import numpy as np
import pymc as pm

from skbayes._model.component import PriorRow
from skbayes._model.terms.base import Term


@dataclass(frozen=True, kw_only=True)
class CyclicTerm(Term):
    name = "cyclic"

    @classmethod
    def create(cls, options, available):
        indices = [index for index in available if options.schema.get_name(index) == "angle"]
        return cls(column_indices=np.array(indices)) if indices else None

    @property
    def dims(self):
        return {"harmonic": ("basis",)}

    def encode_rows(self, table):
        angle = table.get_column(self.column_indices[0])
        return {"harmonics": np.column_stack([np.cos(angle), np.sin(angle)])}

    def build_parameters(self, context):
        return {"harmonic": pm.Normal("harmonic", 0, 5, shape=2)}

    def compute_contribution(self, parameters, data):
        return data["harmonics"] @ parameters["harmonic"]

    def get_coords(self, source):
        return {"basis": ["cos", "sin"]}

    def describe_priors(self, data, coords):
        return [PriorRow("harmonic", "Normal(0, 5)", 5.0)]
