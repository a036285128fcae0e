"""Coverage of smooths on simulated curves, and of a smooth mean and sigma on mcycle."""

import warnings

import numpy as np
from scipy import special
from sklearn.model_selection import KFold

from benchmarks import report
from benchmarks.problem import read_data
from skbayes import BayesianLogisticClassifier, MonotonicOrdinalRegressor

DATA_SET_COUNT, ROW_COUNT, NOISE_SD = 30, 200, 0.3
# name: (the curve on [0, 1], its direction under `monotonic_cst`, whether y is binary)
CURVES = {
    "line": (lambda x: 2 * x, 0, False),
    "sine, one period": (lambda x: np.sin(2 * np.pi * x), 0, False),
    "sine, four periods": (lambda x: np.sin(8 * np.pi * x), 0, False),
    "narrow peak": (lambda x: 2 * np.exp(-(((x - 0.3) / 0.06) ** 2)), 0, False),
    "logistic, sine": (lambda x: 2 * np.sin(2 * np.pi * x), 0, True),
    "monotone, sigmoid": (lambda x: 2 * special.expit(20 * (x - 0.5)), 1, False),
    "monotone, hinge": (lambda x: -4 * np.maximum(x - 0.6, 0), -1, False),
    "monotone, square root": (lambda x: 2 * np.sqrt(x), 1, False),
}


def measure_band(curve, sign, is_binary):
    grid, results = np.linspace(0.02, 0.98, 49), []
    kind = BayesianLogisticClassifier if is_binary else MonotonicOrdinalRegressor
    for seed in range(DATA_SET_COUNT):
        rng = np.random.default_rng(seed)
        x = rng.random(ROW_COUNT)
        y = (
            rng.binomial(1, special.expit(curve(x)))
            if is_binary
            else rng.normal(curve(x), NOISE_SD)
        )
        model = kind(smooth_features=[0], monotonic_cst=[sign], random_state=seed)
        with warnings.catch_warnings(record=True, action="always") as caught:
            draws = model.fit(x[:, None], y).predict_latent(grid[:, None])
        lower, upper = np.quantile(draws, [0.03, 0.97], axis=0)
        is_covered = (lower <= curve(grid)) & (curve(grid) <= upper)
        results.append((is_covered.mean(), len(caught), model.diagnostics_["divergences"]))
    coverage, warning_counts, divergences = np.transpose(results)
    return {
        "Coverage": f"{coverage.mean():.0%}",
        "Warnings": int(warning_counts.sum()),
        "Maximum divergences": int(divergences.max()),
    }


def measure_mcycle(sigma_features):
    X, y = read_data("mcycle")
    settings = {"smooth_features": ["times"], "sigma_features": sigma_features}
    model, is_covered = MonotonicOrdinalRegressor(**settings, random_state=0), []
    for train, test in KFold(10, shuffle=True, random_state=0).split(X):
        lower, upper = model.fit(X.iloc[train], y.iloc[train]).predict_interval(X.iloc[test], 0.9).T
        is_covered += list(y.iloc[test].between(lower, upper))
    return {"Coverage": f"{np.mean(is_covered):.0%}", "elpd": f"{model.fit(X, y).loo().elpd:.1f}"}


def main():
    mcycle = {"mcycle, constant sigma": None, "mcycle, smooth sigma": ["times"]}
    for name, entry in report.select_entries(__doc__, CURVES | mcycle).items():
        if name in mcycle:
            report.publish_rows("mcycle", {name: measure_mcycle(entry)}, "Model")
        else:
            report.publish_rows("curves", {name: measure_band(*entry)}, "Curve")


if __name__ == "__main__":
    main()
