"""y ~ Logistic(eta, noise_scale)."""

from dataclasses import dataclass
from typing import ClassVar

import pymc as pm
from scipy import stats

from skbayes._model.component import PriorRow
from skbayes._model.families.base import NumericFamily


@dataclass(frozen=True, kw_only=True)
class Logistic(NumericFamily):
    name = "logistic"
    dims: ClassVar = {"noise_scale": ()}

    def build_parameter(self, name, context):
        return pm.HalfNormal(name, 2)

    def describe_prior(self, name, data):
        return PriorRow(name, "HalfNormal(2)", 2.0)

    def compute_log_likelihood(self, y, eta, parameters):
        return pm.logp(pm.Logistic.dist(eta, parameters["noise_scale"]), y)

    def get_distribution(self, eta, parameters):
        return stats.logistic, (eta, parameters["noise_scale"])
