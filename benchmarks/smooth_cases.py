"""Smooths, interactions and the additive kernel, each written again in plain PyMC.

The cases have the interface of those in `multilevel`. A spline's basis is data, which does not
depend on y here, so it is read from a fit. Priors and likelihoods follow the manual.
"""

import warnings
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import skbayes
from benchmarks.multilevel import Case

ROW_COUNT = 200
SETTINGS = {"standardize": False, "prior_scale": 1.0, "intercept_scale": 1.0}
SCALES = ("smooth_scale", "relevance")


def generate_table():
    rng = np.random.default_rng(0)
    ranks = {
        name: rng.integers(count, size=ROW_COUNT) for name, count in (("pain", 4), ("mood", 3))
    }
    return pd.DataFrame(
        {
            "age": rng.uniform(-1, 1, ROW_COUNT),
            "dose": rng.normal(0, 0.6, ROW_COUNT),
            "load": rng.normal(0, 0.6, ROW_COUNT),
            "sex": rng.choice(["f", "m"], ROW_COUNT),
            **{name: pd.Categorical(codes, ordered=True) for name, codes in ranks.items()},
        }
    )


class SmoothCase(Case):
    columns, settings, class_count = (), {}, None

    @cached_property
    def X(self):
        return generate_table()[list(self.columns)]

    def build_estimator(self, **overrides):
        kind = skbayes.BayesianLogisticClassifier if self.class_count else None
        if "kernel" in self.settings:
            kind = skbayes.GPClassifier if self.class_count else skbayes.GPRegressor
        return (kind or skbayes.MonotonicOrdinalRegressor)(**SETTINGS | self.settings | overrides)

    @cached_property
    def design(self):
        """The terms of a fit by name, its constants, and its row arrays in the order of X."""
        with warnings.catch_warnings(action="ignore"):
            estimator = self.build_estimator(draws=1, chains=1, tune=0)
            state = estimator.fit(self.X, np.arange(ROW_COUNT) % (self.class_count or 7))._state
        return {term.name: term for term in state.model.terms}, state.data

    @property
    def class_shape(self):
        return (self.class_count,) if self.class_count and self.class_count > 2 else ()

    def build_pymc_model(self, is_observed=True):
        observed = self.y if is_observed else None
        with pm.Model() as model:
            eta = pm.Normal("intercept", shape=self.class_shape) + self.declare_terms()
            if self.class_shape:
                pm.Categorical("y", logit_p=eta, observed=observed)
            elif self.class_count:
                pm.Bernoulli("y", logit_p=eta, observed=observed)
            else:
                pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=observed)
        return model

    @cached_property
    def prior_model(self):
        return self.build_pymc_model(is_observed=False)

    def simulate(self, rng):
        variables = [self.prior_model[name] for name in ("y", *self.compared_variables)]
        while True:
            y, *values = pm.draw(variables, random_seed=rng, mode="FAST_COMPILE")
            # Rejection based on y alone leaves each posterior unchanged.
            if not self.class_count or len(set(y)) == self.class_count:
                return dict(zip(self.compared_variables, values, strict=True)), y

    def declare_lines(self, *names):
        return self.X[list(names)].to_numpy(float) @ pm.Normal("coef", shape=len(names))

    def declare_smooths(self):
        """Non-centered coefficients of the main effects, and then of the products."""
        terms, data = self.design
        term = terms.get("smooth") or terms["additive"]
        medians = [{1: 0.7, 2: 0.4, 3: 0.05}[order] for order in term.orders]
        log_sd = (self.class_count - 1) ** -0.5 if self.class_shape else 1
        scale = pm.LogNormal("scale_odds", 0, 1.4 * log_sd**0.5, shape=len(medians))
        scale = pm.Deterministic("smooth_scale", np.array(medians) * pt.log2(1 + scale))
        relevance = pm.LogNormal("relevance_odds", 0, 1.1 * log_sd, shape=len(term.column_indices))
        relevance = pm.Deterministic("relevance", pt.log2(1 + relevance))
        curved = term.nonlinear_indices.tolist()
        if curved:
            separate, common = pm.Normal("z", shape=len(curved)), pm.Normal("z_common")
            roughness = pm.Deterministic("roughness", pt.exp(0.28 * log_sd * (separate + common)))

        def compute_sds(bases):
            sds = []
            for basis in bases:
                ratio = basis.sd / basis.sd[0]
                ratio = ratio ** (1 / roughness[curved.index(basis.index)]) if basis.warp else ratio
                position = term.column_indices.tolist().index(basis.index)
                sds.append(relevance[position] * basis.sd[0] * ratio / np.sqrt(len(bases)))
            return pt.concatenate([*sds, [1.0]])

        parts = [scale[0] * compute_sds(term.main_bases)[:-1]] if term.main_bases else []
        if term.product_bases:
            orders = (term.products >= 0).sum(axis=1) - term.orders[0]
            parts.append(
                scale[orders] * compute_sds(term.product_bases)[term.products].prod(axis=1)
            )
        raw = pm.Normal("raw", shape=(*self.class_shape, term.coef_count))
        return data["smooth_basis"] @ pm.Deterministic(
            "smooth_coef", (raw * pt.concatenate(parts)).T
        )


class Smooth(SmoothCase):
    columns, settings = ("age",), {"smooth_features": ["age"]}
    compared_variables = ("intercept", "coef", "sigma", *SCALES, "roughness", "smooth_coef")

    def declare_terms(self):
        return self.declare_lines(*self.columns) + self.declare_smooths()


class LogisticSmooths(Smooth):
    columns, settings, class_count = ("age", "dose", "load"), {"smooth_features": "auto"}, 2
    compared_variables = ("intercept", "coef", *SCALES, "roughness", "smooth_coef")


class AutomaticPairs(Smooth):
    columns, settings = ("age", "dose", "load"), {"interactions": "auto"}
    compared_variables = ("intercept", "coef", "sigma", *SCALES, "smooth_coef")


class MonotoneSmooth(SmoothCase):
    columns, settings = ("age",), {"smooth_features": ["age"], "monotonic_cst": [-1]}
    compared_variables = ("intercept", "sigma", "smooth_effect", "shape_roughness", "shape_coef")

    def declare_terms(self):
        data, frequencies = self.design[1], np.arange(1, 14)
        size = pm.HalfNormal("size", data["smooth_effect_unit"])
        effect = pm.Deterministic("smooth_effect", -size)
        roughness = pm.LogNormal("shape_roughness", np.log(0.8), 0.6, shape=1)
        shape = pm.Deterministic("shape_coef", roughness * pm.Normal("raw", shape=13) / frequencies)
        edges = np.concatenate([[0, 1 / 3], np.arange(1, 12), [35 / 3, 12]]) / 12
        cosines = 2**0.5 * np.cos(np.pi * np.outer(frequencies, (edges[1:] + edges[:-1]) / 2))
        shares = pt.special.softmax(data["ramp_log_shares"][0] + shape @ cosines)
        return data["ramps"] @ (effect * shares)


class Interactions(SmoothCase):
    """Two ordinal columns with each other, and a number with a factor."""

    pairs = ("pain", "mood"), ("dose", "sex")
    columns, settings = ("dose", "sex", "pain", "mood"), {"interactions": pairs}
    compared_variables = ("intercept", "coef", "effect", "sigma", "interaction")
    compared_variables += ("simplex", "interaction_simplex")

    def declare_fractions(self, name):
        codes = [self.X[column].cat.codes.to_numpy() for column in ("pain", "mood")]
        parts = [pm.Dirichlet(f"{name}_{i}", np.ones(c.max())) for i, c in enumerate(codes)]
        pm.Deterministic(name, pt.concatenate(parts))
        return [pt.concatenate([[0.0], p.cumsum()])[c] for p, c in zip(parts, codes, strict=True)]

    def declare_terms(self):
        dose, is_male = self.X["dose"].to_numpy(), (self.X["sex"] == "m").to_numpy(float)
        coef, effect, weight = (pm.Normal(n, shape=2) for n in ("coef", "effect", "interaction"))
        mains, pair = map(self.declare_fractions, ("simplex", "interaction_simplex"))
        eta = coef[0] * dose + coef[1] * is_male + effect[0] * mains[0] + effect[1] * mains[1]
        return eta + weight[0] * pair[0] * pair[1] + weight[1] * dose * is_male


class SmoothByFactor(SmoothCase):
    columns = ("age", "sex")
    settings: ClassVar = {"smooth_features": ["age"], "interactions": [columns]}
    compared_variables = ("intercept", "coef", "sigma", *SCALES, "roughness", "interaction_sd")
    compared_variables += ("interaction_coef",)

    def declare_terms(self):
        data = self.design[1]
        sd = pm.HalfStudentT("interaction_sd", 4, sigma=0.5**0.5, shape=1)
        raw = pm.Normal("interaction_raw", shape=len(data["interaction_unit"]))
        weights = pm.Deterministic("interaction_coef", sd * data["interaction_unit"] * raw)
        lines = np.column_stack([self.X["age"], self.X["sex"] == "m"]) @ pm.Normal("coef", shape=2)
        return lines + self.declare_smooths() + data["products"] @ weights


class AdditiveKernel(SmoothCase):
    columns, settings = ("age", "dose", "sex"), {"kernel": "additive"}
    compared_variables = ("intercept", "sigma", *SCALES, "roughness", "smooth_coef")

    def declare_terms(self):
        return self.declare_smooths()


class AdditiveLogistic(AdditiveKernel):
    class_count, compared_variables = 2, ("intercept", *SCALES, "roughness", "smooth_coef")


class AdditiveSoftmax(AdditiveLogistic):
    class_count = 3


CASES = {
    "smooth": Smooth(),
    "three smooths, logistic": LogisticSmooths(),
    "monotone smooth": MonotoneSmooth(),
    "interactions, monotonic and linear": Interactions(),
    "smooth by factor": SmoothByFactor(),
    "automatic interactions": AutomaticPairs(),
    "additive kernel": AdditiveKernel(),
    "additive kernel, logistic": AdditiveLogistic(),
    "additive kernel, softmax": AdditiveSoftmax(),
}
