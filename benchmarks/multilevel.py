"""Varying slopes, offsets and predictors of sigma, each written again in SciPy and in plain PyMC.

A case has `X`, `y`, `build_estimator(**overrides)`, `build_pymc_model()`, `simulate(rng)` and
`compared_variables`. Its priors do not depend on y, so it can be calibrated.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import skbayes


class Case:
    @cached_property
    def y(self):
        return self.simulate(np.random.default_rng(1))[1]


def sample_correlation(size, rng):
    """LKJ(1) is uniform over the positive definite matrices."""
    while True:
        upper = np.triu(rng.uniform(-1, 1, (size, size)), 1)
        if np.linalg.eigvalsh(matrix := upper + upper.T + np.eye(size))[0] > 0:
            return matrix


def report_groups(covariance, effects, size, math):
    """The variables of `idata_`, from (levels, size) effects with the intercept first."""
    sd = math.sqrt(math.diag(covariance))
    return {
        "group_sd": sd[:1],
        "group_slope_sd": sd[1:],
        "group_correlation": (covariance / math.outer(sd, sd))[np.triu_indices(size, 1)],
        "group_effect": effects[:, 0],
        "group_slope": effects[:, 1:].T.ravel(),
    }


def declare_groups(sd_scales, level_count):
    """Return the covariance, and non-centered effects (levels, size)."""
    size, sd = len(sd_scales), pm.HalfNormal.dist(sd_scales)
    factor = pm.LKJCholeskyCov("factor", n=size, eta=1, sd_dist=sd, store_in_trace=False)[0]
    return factor @ factor.T, pm.Normal("scores", shape=(level_count, size)) @ factor.T


def declare_reported(variables):
    for name, value in variables.items():
        pm.Deterministic(name, value)


class VaryingSlopes(Case):
    """The design and the model of `sleepstudy`: 18 subjects on 10 days."""

    X = pd.DataFrame({"day": np.tile(np.arange(10.0), 18), "subject": np.arange(18).repeat(10)})
    compared_variables = (
        *("intercept", "coef", "sigma", "group_sd", "group_slope_sd"),
        *("group_correlation", "group_effect", "group_slope"),
    )

    def build_estimator(self, **overrides):
        settings = {"prior_scale": 10, "intercept_scale": 100, "group_scale": 15, "sigma_scale": 30}
        settings |= {"standardize": False, "ordinal_features": None}
        return skbayes.MonotonicOrdinalRegressor(
            group_slopes={"subject": "day"}, **settings | overrides
        )

    def compute_mean(self, intercept, coef, effects):
        day, subject = self.X["day"].to_numpy(), self.X["subject"].to_numpy()
        return intercept + effects[subject, 0] + (coef[0] + effects[subject, 1]) * day

    def simulate(self, rng):
        truth = {
            "intercept": rng.normal(0, 100),
            "coef": rng.normal(0, 10, 1),
            "sigma": abs(rng.normal(0, 30)),
        }
        sd = abs(rng.normal(0, 15, 2))
        covariance = sample_correlation(2, rng) * np.outer(sd, sd)
        effects = rng.multivariate_normal([0, 0], covariance, 18)
        y = rng.normal(
            self.compute_mean(truth["intercept"], truth["coef"], effects), truth["sigma"]
        )
        return truth | report_groups(covariance, effects, 2, np), y

    def build_pymc_model(self):
        with pm.Model() as model:
            covariance, effects = declare_groups(np.full(2, 15.0), 18)
            declare_reported(report_groups(covariance, effects, 2, pt))
            mean = self.compute_mean(
                pm.Normal("intercept", 0, 100), pm.Normal("coef", 0, 10, shape=1), effects
            )
            pm.Normal("y", mean, pm.HalfNormal("sigma", 30), observed=self.y)
        return model


class StandardizedSlopes(Case):
    """Logistic, with a linear and a monotonic slope by clinic, and an intercept by rater."""

    compared_variables = (
        *("intercept", "coef", "effect", "simplex", "group_sd", "group_slope_sd"),
        *("group_correlation", "group_effect", "group_slope"),
    )

    def __init__(self):
        rng, count = np.random.default_rng(0), 400
        self.age = rng.uniform(30, 70, count)
        self.grade, self.clinic, self.rater = (
            rng.permutation(np.arange(count) % size) for size in (4, 16, 8)
        )
        self.X = pd.DataFrame(
            {"age": self.age, "grade": self.grade, "clinic": self.clinic, "rater": self.rater}
        )

    def build_estimator(self, **overrides):
        settings = {"prior_scale": 1, "intercept_scale": 1, "group_scale": 1}
        settings |= {"ordinal_features": ["grade"], "group_features": ["rater"]}
        return skbayes.BayesianLogisticClassifier(
            group_slopes={"clinic": ["age", "grade"]}, **settings | overrides
        )

    def compute_variables(self, values, covariance, effects, raters, math):
        """Return eta and the variables of `idata_`, from those that the priors apply to."""
        center, coef, effect, simplex, rater_sd = values
        share = (self.grade[:, None] > np.arange(3)) * 1.0 @ simplex
        intercept = center - coef[0] * self.age.mean() - effect[0] * share.mean()
        # A group's prior applies at the mean age and at the mean rank.
        uncenter = np.array([[1, -self.age.mean(), -self.grade.mean() / 3], [0, 1, 0], [0, 0, 1]])
        covariance, effects = uncenter @ covariance @ uncenter.T, effects @ uncenter.T
        by_row = effects[self.clinic]
        eta = intercept + by_row[:, 0] + raters[self.rater]
        eta += (coef[0] + by_row[:, 1]) * self.age + (effect[0] + by_row[:, 2]) * share
        variables = report_groups(covariance, effects, 3, math) | {"intercept": intercept}
        variables["group_sd"] = math.concatenate([variables["group_sd"], rater_sd])
        variables["group_effect"] = math.concatenate([variables["group_effect"], raters])
        return eta, variables

    def simulate(self, rng):
        coef, effect = rng.normal(0, 1 / self.age.std(), 1), rng.normal(size=1)
        simplex, rater_sd = rng.dirichlet(np.ones(3)), abs(rng.normal(size=1))
        sd = abs(rng.normal(0, [1, 1 / self.age.std(), 1]))
        covariance = sample_correlation(3, rng) * np.outer(sd, sd)
        effects, raters = (
            rng.multivariate_normal(np.zeros(3), covariance, 16),
            rng.normal(0, rater_sd, 8),
        )
        values = rng.normal(), coef, effect, simplex, rater_sd
        eta, truth = self.compute_variables(values, covariance, effects, raters, np)
        y = stats.bernoulli.rvs(special.expit(eta), random_state=rng)
        return truth | {"coef": coef, "effect": effect, "simplex": simplex}, y

    def build_pymc_model(self):
        with pm.Model() as model:
            rater_sd = pm.HalfNormal("rater_sd", shape=1)
            values = (
                pm.Normal("center"),
                pm.Normal("coef", 0, 1 / self.age.std(), shape=1),
                pm.Normal("effect", shape=1),
                pm.Dirichlet("simplex", np.ones(3)),
                rater_sd,
            )
            covariance, effects = declare_groups(np.array([1, 1 / self.age.std(), 1]), 16)
            raters = rater_sd * pm.Normal("rater_scores", shape=8)
            eta, variables = self.compute_variables(values, covariance, effects, raters, pt)
            declare_reported(variables)
            pm.Bernoulli("y", logit_p=eta, observed=self.y)
        return model


class Exposure(Case):
    """Poisson counts with an exposure and an offset."""

    compared_variables = ("intercept", "coef")

    def __init__(self):
        rng = np.random.default_rng(0)
        self.linear = rng.normal(size=(200, 3))
        self.X = pd.DataFrame(self.linear).add_prefix("x")
        self.X = self.X.assign(years=rng.lognormal(1, 1, 200), baseline=rng.normal(0, 0.5, 200))
        self.offset = (np.log(self.X["years"]) + self.X["baseline"]).to_numpy()

    def build_estimator(self, **overrides):
        settings = {"prior_scale": 0.5, "intercept_scale": 1, "standardize": False}
        settings |= {"exposure_feature": "years", "offset_feature": "baseline"}
        return skbayes.MonotonicOrdinalRegressor(family="poisson", **settings | overrides)

    def simulate(self, rng):
        intercept, coef = rng.normal(), rng.normal(0, 0.5, 3)
        y = rng.poisson(np.exp(intercept + self.linear @ coef + self.offset))
        return {"intercept": intercept, "coef": coef}, y

    def build_pymc_model(self):
        with pm.Model() as model:
            eta = pm.Normal("intercept") + self.linear @ pm.Normal("coef", 0, 0.5, shape=3)
            pm.Poisson("y", pt.exp(eta + self.offset), observed=self.y)
        return model


@dataclass
class SigmaFeatures(Case):
    """A number, an ordinal column and a group predict both the mean and the log of `parameter`."""

    family: str
    parameter: str

    def __post_init__(self):
        rng, count = np.random.default_rng(0), 240
        self.dose = rng.normal(size=count)
        self.grade, self.site = (rng.permutation(np.arange(count) % size) for size in (4, 8))
        self.X = pd.DataFrame({"dose": self.dose, "grade": self.grade, "site": self.site})
        self.prefixes = {"": 1.0, f"{self.parameter}::": 2.5}  # with the intercept's sd
        names = "intercept", "coef", "effect", "simplex", "group_sd", "group_effect"
        self.compared_variables = tuple(p + name for p in self.prefixes for name in names)

    def build_estimator(self, **overrides):
        settings = {"prior_scale": 0.5, "intercept_scale": 1, "group_scale": 0.5}
        settings |= {"ordinal_features": ["grade"], "group_features": ["site"]}
        settings |= {"sigma_features": list(self.X), "standardize": False}
        return skbayes.MonotonicOrdinalRegressor(family=self.family, **settings | overrides)

    def compute_eta(self, values):
        share = (self.grade[:, None] > np.arange(3)) * 1.0 @ values["simplex"]
        eta = values["intercept"] + values["coef"] * self.dose + values["effect"] * share
        return eta + values["group_effect"][self.site]

    def simulate(self, rng):
        truth, etas = {}, []
        for prefix, intercept_scale in self.prefixes.items():
            group_sd = abs(rng.normal(0, 0.5, 1))
            values = {
                "intercept": rng.normal(0, intercept_scale),
                "coef": rng.normal(0, 0.5, 1),
                "effect": rng.normal(0, 0.5, 1),
                "simplex": rng.dirichlet(np.ones(3)),
                "group_sd": group_sd,
                "group_effect": rng.normal(0, group_sd, 8),
            }
            truth |= {prefix + name: value for name, value in values.items()}
            etas.append(self.compute_eta(values))
        eta, scale = etas[0], np.exp(etas[1])
        if self.family == "gaussian":
            return truth, rng.normal(eta, scale)
        return truth, rng.poisson(rng.gamma(scale, np.exp(eta) / scale))

    def declare_predictor(self, intercept_scale):
        group_sd = pm.HalfNormal("group_sd", 0.5, shape=1)
        values = {
            "intercept": pm.Normal("intercept", 0, intercept_scale),
            "coef": pm.Normal("coef", 0, 0.5, shape=1),
            "effect": pm.Normal("effect", 0, 0.5, shape=1),
            "simplex": pm.Dirichlet("simplex", np.ones(3)),
            "group_effect": pm.Deterministic(
                "group_effect", group_sd * pm.Normal("scores", shape=8)
            ),
        }
        return self.compute_eta(values)

    def build_pymc_model(self):
        with pm.Model() as model:
            eta = self.declare_predictor(1.0)
            with pm.Model(name=self.parameter):
                scale = pt.exp(self.declare_predictor(2.5))
            if self.family == "gaussian":
                pm.Normal("y", eta, scale, observed=self.y)
            else:
                pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=scale, observed=self.y)
        return model


CASES = {
    "varying slopes": VaryingSlopes(),
    "varying slopes, logistic, monotonic, crossed": StandardizedSlopes(),
    "exposure and offset": Exposure(),
    "sigma_features": SigmaFeatures("gaussian", "sigma"),
    "sigma_features, negative_binomial": SigmaFeatures("negative_binomial", "dispersion"),
}
