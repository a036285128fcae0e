"""Frequentist coverage of 94% intervals under default settings, against fixed true values.

Only `compute_wald_widths` needs statsmodels, so tests can use the scenarios without it.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.base import clone, is_classifier

from benchmarks import report
from skbayes import BayesianLogisticClassifier, BayesianOrdinalClassifier, MonotonicOrdinalRegressor
from skbayes.exceptions import SamplingWarning

INTERVAL_PROBABILITY = 0.94
DATASET_COUNT = 100
CUTPOINTS = np.linspace(-9, 9, 10)


class Sample(NamedTuple):
    X: object
    y: np.ndarray
    # The maximum likelihood problem. `design` has the checked quantities first and no intercept.
    design: np.ndarray
    response: np.ndarray


class Result(NamedTuple):
    is_covered: np.ndarray  # (data sets, quantities)
    widths: np.ndarray  # (data sets, quantities)
    warned_fit_count: int


def get_coef_draws(model):
    draws = model.idata_.posterior["coef"].values
    return draws.reshape(-1, draws.shape[2])


def get_effect_draws(model):
    return model.idata_.posterior["effect"].values.reshape(-1, 1)


def compute_level_draws(model, level_count):
    """Return each level's difference from the average level, whatever the factor's coding."""
    draws = model.predict_draws(pd.DataFrame({"x": 0.0, "factor": make_labels(level_count)}))
    # Clip, because a probability that rounds to 0 or 1 has an infinite logit.
    eta = special.logit(draws[..., 1].clip(1e-15, 1 - 1e-15)) if is_classifier(model) else draws
    return eta - eta.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Scenario:
    """Every data set of a scenario has the same shape, so only the first fit compiles."""

    family: str
    generate_sample: Callable  # rng -> Sample
    true_values: np.ndarray  # of the leading columns that `get_draws` returns
    has_wald_interval: bool = True  # False where maximum likelihood is biased or undefined
    get_draws: Callable = get_coef_draws
    class_weight: str | None = None

    def build_estimator(self):
        if self.family == "bernoulli":
            return BayesianLogisticClassifier(class_weight=self.class_weight)
        if self.family == "cumulative":
            return BayesianOrdinalClassifier(levels=list(range(len(CUTPOINTS) + 1)))
        return MonotonicOrdinalRegressor(family=self.family)

    def iterate_samples(self, count):
        return (self.generate_sample(np.random.default_rng(seed)) for seed in range(count))


def sample_outcome(family, eta, rng):
    match family:
        case "bernoulli":
            return rng.binomial(1, special.expit(eta))
        case "cumulative":
            return np.digitize(eta + rng.logistic(size=len(eta)), CUTPOINTS)
        case "poisson":
            return rng.poisson(np.exp(eta))
        case "negative_binomial":
            return rng.negative_binomial(2, 2 / (2 + np.exp(eta)))
        case _:
            return rng.normal(eta)


def make_labels(count):
    return np.array([f"level {index:02}" for index in range(count)])


def make_linear_scenario(
    family, row_count, slopes, noise_column_count=0, intercept=0.0, transform=None, **options
):
    """Check `slopes`, on standard normal columns to which `transform` is applied."""
    coef = np.pad(np.array(slopes, float), (0, noise_column_count))

    def generate_sample(rng):
        X = rng.normal(size=(row_count, len(coef)))
        X = transform(X) if transform else X
        y = sample_outcome(family, intercept + X @ coef, rng)
        return Sample(X, y, X, y)

    return Scenario(family, generate_sample, coef[: len(slopes)], **options)


def add_outlier(scenario, y_value, x_value=None):
    """Overwrite the first row. Maximum likelihood gets the other rows."""

    def generate_sample(rng):
        X, y, design, response = scenario.generate_sample(rng)
        y[0] = y_value
        if x_value is not None:
            X[0, 0] = x_value
        return Sample(X, y, design[1:], response[1:])

    return replace(scenario, generate_sample=generate_sample)


def make_factor_scenario(family, level_sizes, effects, checked_count, **options):
    """Check the first `checked_count` levels of a text column, next to one numeric column."""
    level_count, effects = len(level_sizes), np.array(effects) - np.mean(effects)
    codes = np.repeat(np.arange(level_count), level_sizes)
    sum_to_zero_coding = np.vstack([np.eye(level_count - 1), -np.ones(level_count - 1)])

    def generate_sample(rng):
        x = rng.normal(size=len(codes))
        y = sample_outcome(family, 0.5 * x + effects[codes], rng)
        X = pd.DataFrame({"x": x, "factor": make_labels(level_count)[codes]})
        return Sample(X, y, np.column_stack([sum_to_zero_coding[codes], x]), y)

    get_draws = partial(compute_level_draws, level_count=level_count)
    return Scenario(
        family, generate_sample, effects[:checked_count], get_draws=get_draws, **options
    )


def generate_monotonic_sample(rng):
    noise, codes = rng.normal(size=(1000, 30)), np.arange(1000) % 4
    y = rng.normal(np.array([0, 0.2, 0.5, 1])[codes])
    X = pd.DataFrame(noise).add_prefix("noise_")
    X["grade"] = pd.Categorical.from_codes(codes, make_labels(4), ordered=True)
    return Sample(X, y, np.column_stack([codes[:, None] == [3, 2, 1], noise]), y)


def make_balanced_scenario():
    """Check the five noise columns only, since reweighting shifts the other parameters."""
    scenario = make_linear_scenario("bernoulli", 1000, [0] * 5 + [1], intercept=-4.35)
    options = {"class_weight": "balanced", "has_wald_interval": False}
    return replace(scenario, true_values=np.zeros(5), **options)


SCENARIOS = {
    "monotonic effect among 30 noise columns": Scenario(
        "gaussian", generate_monotonic_sample, np.ones(1), get_draws=get_effect_draws
    ),
    "ordinal, 11 levels, slope 6": make_linear_scenario("cumulative", 300, [6]),
    "logistic, log-normal column": make_linear_scenario(
        "bernoulli", 1000, [1], intercept=-1, transform=lambda X: np.exp(3 * X)
    ),
    "logistic, outlier in x": add_outlier(make_linear_scenario("bernoulli", 1000, [2]), 1, 99999),
    "Student-t, outlier in y": add_outlier(
        make_linear_scenario("student_t", 300, [1, -0.5]), 999999999
    ),
    "logistic, factor levels with 2 rows": make_factor_scenario(
        "bernoulli",
        [2, 2, 350, 150, 60, 36],
        [0.5, -0.5, -0.6, 0.2, 0.9, -0.3],
        checked_count=2,
        has_wald_interval=False,
    ),
    "logistic, balanced weights, 2% positives": make_balanced_scenario(),
    "Gaussian, factor with 8 rare levels": make_factor_scenario(
        "gaussian", [3] * 8 + [69] * 4, [*np.linspace(-1, 1, 8), -0.6, -0.2, 0.2, 0.6], 8
    ),
    "Gaussian, weak signal": make_linear_scenario("gaussian", 300, [0.1, -0.1, 0.05], 2),
    "logistic, weak signal": make_linear_scenario("bernoulli", 300, [0.2, -0.2, 0.1], 2),
    "Gaussian, strong signal": make_linear_scenario("gaussian", 300, [20, -10, 0.5]),
    "logistic, strong signal": make_linear_scenario("bernoulli", 500, [4, -3, 2]),
    "Gaussian, sparse signal, 2 of 30": make_linear_scenario("gaussian", 300, [1, -0.5], 28),
    "logistic, sparse signal, 2 of 30": make_linear_scenario("bernoulli", 600, [1.5, -1], 28),
    "logistic, dense signal, 20 columns": make_linear_scenario("bernoulli", 500, [0.3, -0.3] * 10),
    "logistic, rare events, 2% positives": make_linear_scenario(
        "bernoulli", 1500, [1, -0.5], 1, intercept=-4.5
    ),
    "Gaussian, 30 rows": make_linear_scenario("gaussian", 30, [1, -0.5], 1),
    "logistic, 40 rows": make_linear_scenario("bernoulli", 40, [1, -0.5], has_wald_interval=False),
    "logistic, 10,000 rows": make_linear_scenario("bernoulli", 10_000, [1, -0.5, 0.1]),
    "Poisson counts": make_linear_scenario("poisson", 300, [0.5, -0.3], 1, intercept=1),
    "negative binomial counts": make_linear_scenario(
        "negative_binomial", 200, [0.5, -0.3], 1, intercept=1
    ),
}


def measure_coverage(scenario, dataset_count=DATASET_COUNT):
    """Fit `dataset_count` seeded data sets. Fits that warn are counted, and still included."""
    estimator, truth = scenario.build_estimator(), scenario.true_values
    tail, intervals, warned_fit_count = (1 - INTERVAL_PROBABILITY) / 2, [], 0
    for seed, sample in enumerate(scenario.iterate_samples(dataset_count)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = clone(estimator).set_params(random_state=seed).fit(sample.X, sample.y)
        warned_fit_count += any(issubclass(w.category, SamplingWarning) for w in caught)
        draws = scenario.get_draws(model)[:, np.arange(len(truth))]
        intervals.append(np.quantile(draws, [tail, 1 - tail], axis=0))
    lower, upper = np.moveaxis(intervals, 1, 0)
    return Result((lower <= truth) & (truth <= upper), upper - lower, warned_fit_count)


def compute_wald_widths(scenario, sample):
    """Return the widths of maximum likelihood's Wald intervals for the checked quantities."""
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    design = np.column_stack([sample.design, np.ones(len(sample.response))])
    with warnings.catch_warnings(action="ignore"):  # exp overflows harmlessly on extreme rows
        match scenario.family:
            case "bernoulli":
                fit = sm.GLM(sample.response, design, sm.families.Binomial()).fit()
            case "poisson":
                fit = sm.GLM(sample.response, design, sm.families.Poisson()).fit()
            case "negative_binomial":
                fit = sm.NegativeBinomial(sample.response, design).fit(disp=False, maxiter=500)
            case "cumulative":
                model = OrderedModel(sample.response, sample.design, distr="logit")
                fit = model.fit(method="bfgs", disp=False, maxiter=500)
            case _:
                fit = sm.OLS(sample.response, design).fit()
        standard_errors = fit.bse[: len(scenario.true_values)]
    return 2 * stats.norm.ppf((1 + INTERVAL_PROBABILITY) / 2) * standard_errors


def measure_scenario(scenario, dataset_count):
    result, width_ratio = measure_coverage(scenario, dataset_count), ""
    if scenario.has_wald_interval:
        samples = scenario.iterate_samples(dataset_count)
        wald_widths = [compute_wald_widths(scenario, sample) for sample in samples]
        width_ratio = f"{np.median(result.widths / wald_widths):.2f}"
    return {
        "Quantities": len(scenario.true_values),
        "Coverage": f"{result.is_covered.mean():.0%}",
        "Minimum coverage": f"{result.is_covered.mean(axis=0).min():.0%}",
        "Width / Wald": width_ratio,
        "Warnings": result.warned_fit_count,
        "Data sets": dataset_count,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=DATASET_COUNT, help="data sets per scenario")
    arguments, selected = report.parse_arguments(parser, SCENARIOS)
    if arguments.count < 1:
        parser.error(f"--count must be at least 1, not {arguments.count}")
    for name, scenario in selected.items():
        row = measure_scenario(scenario, arguments.count)
        report.publish_rows("coverage", {name: row}, "Scenario")


if __name__ == "__main__":
    main()
