"""A model and a data set, specified so that skbayes and each peer can be built from them."""

import os
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import skbayes

# The variables whose minimum ESS the speed benchmarks report, for skbayes and for the peers.
ESS_VARIABLES = ("intercept", "coef", "effect", "simplex", "sigma", "nu", "dispersion")
ESS_VARIABLES += ("group_sd", "prior_scale", "effect_scale", "length_scale", "amplitude")
ESS_VARIABLES += ("shape", "phi", "zi")
ORDERED_FAMILIES = ("cumulative", "sequential", "adjacent")


def read_data(name):
    """Return (X, y) from `name`.csv in the directory SKBAYES_DATA. y is the last column."""
    if "SKBAYES_DATA" not in os.environ:
        raise FileNotFoundError(f"set SKBAYES_DATA to a directory that contains {name}.csv")
    table = pd.read_csv(Path(os.environ["SKBAYES_DATA"], f"{name}.csv"))
    return table.iloc[:, :-1], table.iloc[:, -1]


def compute_min_ess(trace):
    """Return the minimum bulk ESS over ESS_VARIABLES, or over all variables if it has none."""
    import arviz as az  # deferred: the timed skbayes script does not need ArviZ

    available = list(trace.posterior.data_vars)
    names = [name for name in available if name in ESS_VARIABLES] or available
    return min(float(az.ess(trace, var_names=[name])[name].min()) for name in names)  # skips NaN


@dataclass
class Problem:
    family: str  # a regressor's or an ordinal classifier's family, "bernoulli" or "softmax"
    linear: np.ndarray
    y: np.ndarray | None = None
    ordinal: list = field(default_factory=list)  # one array of codes 0, 1, ... per term
    groups: list = field(default_factory=list)
    n_classes: int = 2
    settings: dict = field(default_factory=dict)  # estimator parameters; `kernel` selects a GP
    denominators: np.ndarray | None = None  # trials or exposures; y is a count divided by them
    limits: tuple[float, float] | None = None  # outcomes at or beyond these are censored

    @property
    def is_gp(self):
        return "kernel" in self.settings

    @property
    def is_classification(self):
        return self.family in ("bernoulli", "softmax") or self.is_ordered

    @property
    def is_ordered(self):
        return self.family in ORDERED_FAMILIES

    @property
    def is_discrete(self):
        return self.family not in ("gaussian", "student_t", "lognormal", "gamma", "beta")

    @property
    def class_shape(self):
        return (self.n_classes,) if self.family == "softmax" else ()

    @property
    def X(self):
        code_columns = self.ordinal + self.groups
        return np.column_stack([self.linear, *code_columns]) if code_columns else self.linear

    def make_variant(self, rows, scale_factor):
        """Return the problem on `rows`, with `prior_scale` multiplied by `scale_factor`."""
        return replace(
            self,
            linear=self.linear[rows],
            y=self.y[rows],
            ordinal=[codes[rows] for codes in self.ordinal],
            groups=[codes[rows] for codes in self.groups],
            denominators=None if self.denominators is None else self.denominators[rows],
            settings=self.settings | {"prior_scale": scale_factor * self.settings["prior_scale"]},
        )

    def build_estimator(self, **overrides):
        settings = self.settings | overrides
        if self.is_gp:
            return skbayes.GPClassifier(**settings)
        start, stop = self.linear.shape[1], self.linear.shape[1] + len(self.ordinal)
        settings["ordinal_features"] = list(range(start, stop))
        settings["group_features"] = list(range(stop, stop + len(self.groups)))
        if self.is_ordered:
            # Release 0.1, which `baseline` can run, has only the default family.
            family = {} if self.family == "cumulative" else {"family": self.family}
            return skbayes.BayesianOrdinalClassifier(**family, **settings)
        if self.is_classification:
            return skbayes.BayesianLogisticClassifier(**settings)
        return skbayes.MonotonicOrdinalRegressor(family=self.family, **settings)

    def get_censoring(self, y):
        lower, upper = self.limits or (-np.inf, np.inf)
        return 1 * (y >= upper) - 1 * (y <= lower)

    def fit_estimator(self, y=None, **overrides):
        """Return `build_estimator(**overrides)`, fitted with any denominators and censoring."""
        y, metadata = self.y if y is None else y, {}
        if self.denominators is not None:
            metadata["sample_weight"] = self.denominators
        if self.limits:
            metadata["censored"] = self.get_censoring(y)
        return self.build_estimator(**overrides).fit(self.X, y, **metadata)

    @cached_property
    def parameters(self):
        """`settings` plus skbayes's defaults, repeated here so that peers need not load it."""
        scales = {"sigma_scale": 1.0, "group_scale": "auto", "intercept_scale": "auto"}
        priors = {"prior": "auto", "prior_scale": None, "concentration": 1.0}
        options = {"standardize": True, "fit_intercept": True, "monotonic_cst": None}
        options |= {"link": "logit"}
        return scales | priors | options | self.settings

    @cached_property
    def reported_priors(self):
        """`prior_summary()`, for the constants that skbayes estimates from the data."""
        y = np.arange(self.linear.shape[0]) % self.n_classes if self.y is None else self.y
        with warnings.catch_warnings(action="ignore"):
            model = self.fit_estimator(y, draws=1, chains=1, tune=0)
        return model.prior_summary()
