"""Default fits of one new table after another, in a warm process whose disk cache starts empty."""

import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks import report
from benchmarks.problem import read_data
from benchmarks.tables import MAX_TRAIN_ROW_COUNT, REGRESSION_TABLES, TABLES
from skbayes import BayesianLogisticClassifier, MonotonicOrdinalRegressor
from skbayes._backend import disk_cache
from skbayes._mcmc import drivers

OTHER_FILES = ["german_credit_numeric", "contraception", "ionosphere", "sonar", "banana", "glass"]
OTHER_FILES += ["diamonds", "icf_cwp"]
BUNDLED_TABLES = ["breast_cancer", "diabetes", "wine"]
REGRESSIONS = [*REGRESSION_TABLES, "diamonds", "icf_cwp", "diabetes"]


def load_table(name):
    """Return (X, y) for a random subset of the rows."""
    if name in BUNDLED_TABLES:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    else:
        X, y = read_data(f"tables/{name}" if name in TABLES else name)
    rows = np.random.default_rng(0).permutation(len(y))[:MAX_TRAIN_ROW_COUNT]
    return X.iloc[rows], y.iloc[rows]


def warm_up_process():
    """Import and initialize everything, with a model that no table below shares."""
    X, y = datasets.make_moons(100, random_state=0)
    BayesianLogisticClassifier(prior_scale=1, random_state=0).fit(X, y)
    RandomForestClassifier(10).fit(X, y)


def count_programs():
    return drivers._compile_program.cache_info().misses


def measure_table(name):
    X, y = load_table(name)
    is_regression = name in REGRESSIONS
    estimator_type = MonotonicOrdinalRegressor if is_regression else BayesianLogisticClassifier
    forest_type = RandomForestRegressor if is_regression else RandomForestClassifier
    estimator, initial_count = estimator_type(random_state=0), count_programs()
    first, repeat = (report.time_call(estimator.fit, X, y)[0] for _ in range(2))
    forest = report.time_call(forest_type(300, random_state=0).fit, pd.get_dummies(X), y)[0]
    return {
        "Rows x columns": f"{X.shape[0]} x {X.shape[1]}",
        "Outcome": "number" if is_regression else f"{y.nunique()} classes",
        "Programs compiled": count_programs() - initial_count,
        "First fit, s": first,
        "Repeat, s": repeat,
        "Forest, s": forest,
        "First fit / forest": first / forest,
    }


def main():
    names = report.select_entries(__doc__, dict.fromkeys(TABLES + OTHER_FILES + BUNDLED_TABLES))
    rows = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(disk_cache, "_get_cache_directory", return_value=Path(directory)),
        warnings.catch_warnings(action="ignore"),
    ):
        warm_up_process()
        for name in names:
            rows[name] = measure_table(name)
            report.publish_rows("first fit", {name: rows[name]}, "Table")
    table = pd.DataFrame(rows.values())
    summary = table.select_dtypes(float).median().to_dict()
    summary["Programs compiled"] = f"{table['Programs compiled'].sum()} in all"
    report.publish_rows("first fit", {"median": summary}, "Table")


if __name__ == "__main__":
    main()
