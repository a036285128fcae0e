"""Small models that cover every kind of fitted state, and the script that saves them.

`python -m tests.saved_models tests/saved/format_N` writes a netCDF file and a pickle per model. The
pickle also holds the results that every later release must reproduce.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse

from skbayes import (
    BayesianLogisticClassifier,
    BayesianOrdinalClassifier,
    GPClassifier,
    MonotonicOrdinalRegressor,
)
from skbayes._posterior.summary import summarize_draws

FIRST_FORMAT_VERSIONS = {"missing": 2, "gp_missing": 2}  # the others are in format 1 too
GRADES = ["Low", "Medium", "High", "Top"]


def build_cases():
    """Name -> (unfitted estimator, X, y, sample_weight)."""
    rng, row_count = np.random.default_rng(1), 30
    grade = rng.permutation(np.arange(row_count) % 4)
    frame = pd.DataFrame(
        {
            "age": rng.normal(50, 10, row_count),
            "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
            "town": rng.permutation(np.resize(["Ayr", "Bath", "Cork"], row_count)),
            "sex": rng.permutation(np.resize(["f", "m"], row_count)),
            "clinic": rng.permutation(np.arange(row_count) % 5),
        }
    )
    signal = (frame["age"].to_numpy() - 50) / 10 + grade / 2 + rng.normal(size=row_count)
    labels = np.array(["low", "middle", "high"])[np.digitize(signal, [0.2, 1.3])]
    binary, counts = signal > 0.7, rng.poisson(np.exp(signal / 2))
    wide = rng.normal(size=(row_count, 40)) * (rng.random((row_count, 40)) < 0.3)
    line = np.linspace(-2, 2, 150)[:, None]
    line_labels = 2 * line[:, 0] > rng.logistic(size=150)
    weight = rng.integers(4, size=row_count) / 2

    dates = pd.to_datetime(100 * frame["age"].round(), unit="D")
    incomplete = frame.assign(age=dates).mask(np.eye(*frame.shape, dtype=bool))

    with sklearn.config_context(enable_metadata_routing=True):
        weighted = BayesianLogisticClassifier(class_weight={True: 2.0})
        weighted.set_fit_request(sample_weight=True)
    signs = {"age": 1, "grade": -1}
    cases = {
        "groups": (BayesianLogisticClassifier(group_features=["town", "clinic"]), frame, binary),
        "softmax": (BayesianLogisticClassifier(group_features=["clinic"]), frame, labels),
        "levels": (
            BayesianOrdinalClassifier(levels=["low", "middle", "high"], prior_scale=1.5),
            frame,
            labels,
        ),
        "poisson": (MonotonicOrdinalRegressor(family="poisson", bins=[1, 3]), frame, counts),
        "negative_binomial": (
            MonotonicOrdinalRegressor(family="negative_binomial", fit_intercept=False),
            frame,
            counts,
        ),
        "student_t": (
            MonotonicOrdinalRegressor(family="student_t", prior="laplace", monotonic_cst=signs),
            frame,
            signal,
        ),
        "horseshoe": (BayesianLogisticClassifier(prior="horseshoe"), frame, binary),
        "raw_scale": (
            MonotonicOrdinalRegressor(
                prior_scale=2, standardize=False, concentration={"grade": [1, 2, 3]}, bins=None
            ),
            frame,
            signal,
        ),
        "sparse": (BayesianLogisticClassifier(), sparse.csr_array(wide), binary),
        "weights": (weighted, frame, binary, weight),
        "gp_frame": (GPClassifier(kernel="matern32"), frame, labels, weight),
        "gp_low_rank": (GPClassifier(approximation="inducing"), line, line_labels),
        "missing": (BayesianLogisticClassifier(), incomplete, binary),
        "gp_missing": (GPClassifier(kernel="rbf"), incomplete, binary),
    }
    return {name: (*case, None)[:4] for name, case in cases.items()}


def compute_results(model, X):
    """The results of a fitted model, as built-in types."""
    # Unlike `summary`, this keeps every variable as it was sampled.
    sampled = summarize_draws(model._get_labeled_draws(), np.array([0.03, 0.97]))
    results = {
        "predict": model.predict(X),
        "predict_draws": model.predict_draws(X[:3]),
        "summary": sampled["mean"].to_dict(),
    }
    if hasattr(model, "predict_proba"):
        results["predict_proba"] = model.predict_proba(X)
    if hasattr(model, "coef_"):
        results["coef_"] = model.coef_
        results["prior_summary"] = model.prior_summary()["scale"].dropna().to_dict()
    with warnings.catch_warnings(action="ignore"):
        results["elpd_i"] = model.loo(max_refits=0).elpd_i
    return {name: getattr(value, "tolist", lambda v=value: v)() for name, value in results.items()}


def write_files(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, (model, X, y, weight) in build_cases().items():
        with warnings.catch_warnings(action="ignore"):
            model.set_params(chains=2, draws=10, random_state=0).fit(X, y, weight)
        model.save(output_directory / f"{name}.nc", include_data=True)
        pickled = pickle.dumps((model, compute_results(model, X)))
        (output_directory / f"{name}.pickle").write_bytes(pickled)


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
