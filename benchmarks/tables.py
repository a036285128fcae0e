"""Held-out loss of the default linear estimators on mixed tables, straight from pd.read_csv."""

import warnings

import numpy as np
from scipy import stats
from sklearn.base import is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import report
from benchmarks.problem import read_data
from skbayes import BayesianLogisticClassifier, MonotonicOrdinalRegressor

CLASSIFICATION_TABLES = ["credit", "churn", "titanic", "spam7", "cells", "chile"]
REGRESSION_TABLES = ["concrete", "wage", "computers"]
TABLES = CLASSIFICATION_TABLES + REGRESSION_TABLES
MAX_TRAIN_ROW_COUNT = 600


def split_table(name, max_row_count=MAX_TRAIN_ROW_COUNT):
    """Return X_train, X_test, y_train, y_test. The files are already shuffled."""
    X, y = read_data(f"tables/{name}")
    count = min(max_row_count, len(y) // 2)
    return X.iloc[:count], X.iloc[count:], y.iloc[:count], y.iloc[count:]


def build_estimator(name):
    is_regression = name in REGRESSION_TABLES
    estimator_type = MonotonicOrdinalRegressor if is_regression else BayesianLogisticClassifier
    return estimator_type(random_state=0)


def build_peer(name):
    numeric = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categorical = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    encoder = make_column_transformer(
        (numeric, make_column_selector(dtype_include="number")),
        (categorical, make_column_selector(dtype_exclude="number")),
        sparse_threshold=0,
    )
    if name in REGRESSION_TABLES:
        return make_pipeline(encoder, RidgeCV(np.logspace(-4, 6, 51)))
    return make_pipeline(encoder, LogisticRegressionCV(scoring="neg_log_loss", max_iter=5000))


def evaluate_model(model, X_train, X_test, y_train, y_test):
    """Return (log loss or RMSE, fit seconds, warnings raised by fitting and predicting)."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        seconds = report.time_call(model.fit, X_train, y_train)[0]
        if is_classifier(model):
            loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
        else:
            loss = root_mean_squared_error(y_test, model.predict(X_test))
    return loss, seconds, caught


def main():
    report.disable_disk_cache()
    ratios, smooth_ratios = [], []
    for name in report.select_entries(__doc__, dict.fromkeys(TABLES)):
        split = split_table(name)
        loss, seconds, caught = evaluate_model(build_estimator(name), *split)
        peer_loss, peer_seconds, _ = evaluate_model(build_peer(name), *split)
        ratios.append(loss / peer_loss)
        smooth = build_estimator(name).set_params(smooth_features="auto")
        smooth_loss, smooth_seconds, smooth_caught = evaluate_model(smooth, *split)
        smooth_ratios.append(smooth_loss / loss)
        caught += smooth_caught
        for warning in caught:
            print(f"{name}: {warning.category.__name__}: {warning.message}")
        row = {
            "Loss": "RMSE" if name in REGRESSION_TABLES else "log loss",
            "skbayes": f"{loss:#.4g}",
            "scikit-learn": f"{peer_loss:#.4g}",
            "Ratio": f"{ratios[-1]:.3f}",
            "Smooths": f"{smooth_loss:#.4g}",
            "Smooths / linear": f"{smooth_ratios[-1]:.3f}",
            "Warnings": len(caught),
            "Fit, s": seconds,
            "Smooths, s": smooth_seconds,
            "scikit-learn, s": peer_seconds,
        }
        report.publish_rows("tables", {name: row}, "Table")
    if len(ratios) == len(TABLES):
        row = {
            "Ratio": f"{stats.gmean(ratios):.3f}",
            "Smooths / linear": f"{stats.gmean(smooth_ratios):.3f}",
        }
        report.publish_rows("tables", {"geometric mean": row}, "Table")


if __name__ == "__main__":
    main()
