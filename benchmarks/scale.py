"""Time and memory as the row count grows. Each fit runs in its own process."""

from functools import partial

import numpy as np
from sklearn.datasets import make_moons
from sklearn.metrics import log_loss

from benchmarks import report, workloads
from benchmarks.accuracy import build_sklearn_gp
from skbayes import GPClassifier, MonotonicOrdinalRegressor


def measure_fit(model, X, y, X_test=None, y_test=None):
    seconds, model = report.time_call(model.fit, X, y)
    row = {"Fit, s": seconds, "MB": f"{report.get_peak_megabytes():,.0f}"}
    row["ESS"] = getattr(model, "diagnostics_", {}).get("min_ess", "")
    row["Rank"] = getattr(model, "rank_", "")
    row["Log loss"] = "" if X_test is None else log_loss(y_test, model.predict_proba(X_test))
    return row


def measure_banana(use_skbayes):
    X, y = workloads.load_classification_data("banana")
    model = GPClassifier(random_state=0) if use_skbayes else build_sklearn_gp(X)
    return measure_fit(model, X[:4000], y[:4000], X[4000:], y[4000:])


def measure_gp(n_rows):
    generate = partial(workloads.generate_smooth_boundary, n_columns=5)
    model = GPClassifier(kernel="rbf", random_state=0)
    return measure_fit(model, *generate(n_rows), *generate(2000, seed=1))


def measure_moons(n_rows):
    X, y = make_moons(n_rows + 2000, noise=0.3, random_state=0)
    return measure_fit(GPClassifier(random_state=0), X[2000:], y[2000:], X[:2000], y[:2000])


def measure_monotonic(n_rows):
    problem = workloads.generate_survey(n_rows, "gaussian")
    return measure_fit(MonotonicOrdinalRegressor(random_state=0), problem.X, problem.y)


def measure_terms(n_rows):
    """A smooth, an interaction and varying slopes, with ten rows per group."""
    X, y = workloads.generate_mixed_table(n_rows)
    X["group"] = np.arange(n_rows) // 10
    y += np.random.default_rng(0).normal(size=n_rows // 10)[X["group"]] * (1 + X["x5"] / 2)
    terms = {"smooth_features": ["x0"], "interactions": [("x1", "grade0")]}
    model = MonotonicOrdinalRegressor(**terms, group_slopes={"group": "x5"}, random_state=0)
    return measure_fit(model, X, y)


def measure_additive(n_rows):
    X, y = workloads.generate_mixed_table(n_rows)
    return measure_fit(GPClassifier(random_state=0), X, y + X["x0"] * X["x5"] > np.median(y))


def measure_loo(n_rows):
    problem = workloads.generate_survey(n_rows, "gaussian")
    model = problem.build_estimator(random_state=0).fit(problem.X, problem.y)
    seconds = report.time_call(model.loo)[0]
    return {"Fit, s": seconds, "MB": f"{report.get_peak_megabytes():,.0f}"}


def main():
    report.disable_disk_cache()
    jobs = {
        "GP, banana, 4,000 x 2": partial(measure_banana, True),
        "scikit-learn's GP, the same": partial(measure_banana, False),
        **{f"GP, {n:,} x 5": partial(measure_gp, n) for n in (20_000, 100_000)},
        **{f"GP, moons, {n:,} x 2": partial(measure_moons, n) for n in (10_000, 100_000)},
        **{f"monotonic, {n:,} x 5": partial(measure_monotonic, n) for n in (100_000, 1_000_000)},
        **{f"additive GP, {n:,} x 10": partial(measure_additive, n) for n in (600, 6000)},
        **{
            f"smooth, pair and slopes, {n:,} rows": partial(measure_terms, n)
            for n in (1000, 10_000)
        },
        "`loo()` alone, 100,000 rows": partial(measure_loo, 100_000),
    }
    for name, job in report.select_entries(__doc__, jobs).items():
        report.publish_rows("scale", {name: report.run_in_subprocess(job)}, "Model")


if __name__ == "__main__":
    main()
