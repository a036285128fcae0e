"""Held-out loss with default settings, compared with scikit-learn's estimators."""

import warnings
from functools import partial

import numpy as np
from scipy import special
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import report, workloads
from benchmarks.problem import read_data
from skbayes import BayesianLogisticClassifier, GPClassifier, GPRegressor, MonotonicOrdinalRegressor
from skbayes.exceptions import SamplingWarning

DATASETS = ["moons", "synth_tr", "ionosphere", "sonar", "glass", "iris", "wine", "breast_cancer"]


def build_sklearn_gp(X):
    return GaussianProcessClassifier(1.0 * RBF(X.shape[1] ** 0.5))


def cross_validate_classifier(model, X, y):
    """Return the mean log loss, median fit seconds and sampling warning count over five folds."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        scores = cross_validate(
            make_pipeline(StandardScaler(), model), X, y, cv=folds, scoring="neg_log_loss"
        )
    warning_count = sum(warning.category is SamplingWarning for warning in caught)
    return -scores["test_score"].mean(), np.median(scores["fit_time"]), warning_count


def measure_classifier(kind, name):
    X, y = workloads.load_classification_data(name)
    model, peer_model = GPClassifier(random_state=0), build_sklearn_gp(X)
    if kind == "logistic":
        model = BayesianLogisticClassifier(random_state=0)
        peer_model = LogisticRegressionCV(scoring="neg_log_loss", cv=3)
    loss, seconds, warning_count = cross_validate_classifier(model, X, y)
    peer_loss, peer_seconds, _ = cross_validate_classifier(peer_model, X, y)
    row = {"Log loss": loss, "Theirs": peer_loss, "Ratio": f"{loss / peer_loss:.2f}"}
    row["Warnings"] = warning_count
    if kind == "GP":
        row |= {"Fit, s": seconds, "Theirs, s": peer_seconds}
    report.publish_rows(kind, {name: row}, "Data")


def measure_digits():
    X, X_test, y, y_test = train_test_split(
        *load_digits(return_X_y=True), test_size=0.2, random_state=0
    )
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss", cv=3))
    for name, model in (
        ("`GPClassifier`", GPClassifier(random_state=0)),
        ("`LogisticRegressionCV`", peer),
    ):
        with warnings.catch_warnings(record=True, action="always") as caught:
            seconds = report.time_call(model.fit, X, y)[0]
        row = {"Log loss": log_loss(y_test, model.predict_proba(X_test)), "Fit, s": seconds}
        row["Warnings"] = sum(warning.category is SamplingWarning for warning in caught)
        row["Peak so far, MB"] = f"{report.get_peak_megabytes():,.0f}"
        report.publish_rows("digits", {name: row}, "Model")


def measure_icf():
    X, y = read_data("icf_cwp")
    penalties, rows = np.logspace(-2, 5, 30), {}
    for name, model in {
        "skbayes, 67 monotonic terms": MonotonicOrdinalRegressor(
            ordinal_features=list(X), random_state=0
        ),
        "RidgeCV, linear": make_pipeline(StandardScaler(), RidgeCV(penalties)),
        "RidgeCV, one-hot": make_pipeline(
            OneHotEncoder(handle_unknown="ignore"), RidgeCV(penalties)
        ),
    }.items():
        folds = KFold(5, shuffle=True, random_state=0)
        scores = cross_validate(model, X, y, cv=folds, scoring="neg_root_mean_squared_error")
        rows[name] = {"RMSE": f"{-scores['test_score'].mean():.3f}"}
    report.publish_rows("icf", rows, "Model")


def compare_with_exact_gp(name, generate, n_rows):
    (X, y), (X_test, y_test) = generate(n_rows), generate(1000, seed=1)
    row, predicted = {}, []
    for approximation, draws in ("auto", 1000), ("exact", 500):
        model = GPClassifier(kernel="rbf", approximation=approximation, draws=draws, random_state=0)
        model.fit(X, y)
        predicted.append(model.predict_proba(X_test))
        row.setdefault("Rank", model.rank_)
    row["Mean difference"] = f"{abs(predicted[0] - predicted[1]).mean():.4f}"
    row["Log loss"] = log_loss(y_test, predicted[0])
    report.publish_rows("low rank", {f"{name}, {n_rows:,} rows": row}, "Data")


def compare_with_exact_regression(n_rows):
    """The difference is that of the predictive probability of an outcome below the test y."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (n_rows + 1000, 2))
    y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] / 2 + rng.normal(0, 0.3, len(X))
    models = [
        GPRegressor(approximation=name, draws=draws, random_state=0).fit(X[1000:], y[1000:])
        for name, draws in [("auto", 1000), ("exact", 250)]
    ]
    (mean, sd), (exact_mean, exact_sd) = (m.predict(X[:1000], return_std=True) for m in models)
    difference = special.ndtr((y[:1000] - mean) / sd) - special.ndtr(
        (y[:1000] - exact_mean) / exact_sd
    )
    row = {"Rank": models[0].rank_, "Mean difference": f"{abs(difference).mean():.4f}"}
    report.publish_rows("low rank", {f"regression, {n_rows:,} rows": row}, "Data")


def load_breast_cancer_rows(n_rows, seed=0):
    """Return the first `n_rows` rows, or the last 119 as a test set if `seed` is nonzero."""
    X, y = workloads.load_classification_data("breast_cancer")
    rows = slice(450, None) if seed else slice(n_rows)
    return X[rows], y[rows]


def measure_relevance():
    """Fit ARD length scales to 20 columns, three of which are informative."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 20))
    y = 3 * (np.sin(2 * X[:, 0]) + X[:, 1] + abs(X[:, 2]) * 1.5 - 1.2) > rng.logistic(size=150)
    seconds, model = report.time_call(GPClassifier(ard=True, random_state=0).fit, X, y)
    length_scales = model.idata_.posterior["length_scale"].median(["chain", "draw"]).values
    row = {"Useful": ", ".join(f"{length:.1f}" for length in length_scales[:3])}
    row |= {"Shortest other": length_scales[3:].min(), "Fit, s": seconds}
    row |= {"ESS": model.diagnostics_["min_ess"], "R-hat": f"{model.diagnostics_['max_rhat']:.3f}"}
    report.publish_rows("relevance", {"generated, 150 x 20": row}, "Data")


def measure_distance_kernel(name, model, X, y):
    """Time a repeat fit, so that compiling is left out."""
    clone(model).set_params(draws=10).fit(X, y)
    seconds, model = report.time_call(model.fit, X, y)
    row = {"Fit, s": seconds, "ESS": model.diagnostics_["min_ess"], "Rank": model.rank_}
    report.publish_rows("distance kernels", {name: row}, "Data")


def list_distance_kernel_jobs():
    classifier, rng = GPClassifier(kernel="rbf", random_state=0), np.random.default_rng(0)
    X = rng.uniform(-3, 3, (300, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 4 + rng.normal(0, 0.3, len(X))
    wide = make_classification(600, 30, n_informative=10, random_state=0)
    cases = {
        "nearly separable, 600 x 30": (classifier, *wide),
        "regression, 300 x 3": (GPRegressor(random_state=0), X, y),
        "exact regression, 300 x 3": (GPRegressor(approximation="exact", random_state=0), X, y),
    }
    jobs = {name: partial(measure_distance_kernel, name, *case) for name, case in cases.items()}
    jobs["glass"] = lambda: measure_distance_kernel(
        "glass, 214 x 9", classifier, *workloads.load_classification_data("glass")
    )
    return {f"rbf {name}": job for name, job in jobs.items()}


def main():
    jobs = {f"GP {name}": partial(measure_classifier, "GP", name) for name in DATASETS}
    jobs |= {
        f"logistic {n}": partial(measure_classifier, "logistic", n) for n in [*DATASETS, "ovarian"]
    }
    jobs |= {"ICF ridge": measure_icf, "relevance": measure_relevance, "digits": measure_digits}
    for name, generate, n_rows in [
        ("checkerboard", workloads.generate_checkerboard, 800),
        (
            "30 correlated columns",
            partial(workloads.generate_correlated_columns, n_columns=30),
            700,
        ),
        ("breast cancer, 30 columns", load_breast_cancer_rows, 450),
        ("3 columns", partial(workloads.generate_smooth_boundary, n_columns=3), 400),
    ]:
        jobs[f"low rank {name}"] = partial(compare_with_exact_gp, name, generate, n_rows)
    jobs["low rank regression"] = partial(compare_with_exact_regression, 400)
    jobs |= list_distance_kernel_jobs()
    for job in report.select_entries(__doc__, jobs).values():
        job()


if __name__ == "__main__":
    main()
