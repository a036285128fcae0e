"""The default Gaussian process estimators beside CatBoost and EBM, on mixed tables as they come."""

import argparse

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from scipy import stats

from benchmarks import report
from benchmarks.tables import REGRESSION_TABLES, TABLES, evaluate_model, split_table
from skbayes import GPClassifier, GPRegressor


def fill_text(X):
    """CatBoost refuses NaN in a categorical column."""
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "missing"))


def compare_on_table(name, row_count, has_ebm):
    X_train, X_test, y_train, y_test = split = split_table(name, row_count)
    is_regression = name in REGRESSION_TABLES
    model = (GPRegressor if is_regression else GPClassifier)(random_state=0)
    loss, seconds, caught = evaluate_model(model, *split)
    for warning in caught:
        print(f"{name}: {warning.category.__name__}: {warning.message}")
    text_columns = list(X_train.select_dtypes(exclude="number"))
    catboost = (CatBoostRegressor if is_regression else CatBoostClassifier)(
        cat_features=text_columns, verbose=0, allow_writing_files=False
    )
    peers = {"CatBoost": evaluate_model(catboost, *map(fill_text, split[:2]), y_train, y_test)}
    if has_ebm:
        kind = ExplainableBoostingRegressor if is_regression else ExplainableBoostingClassifier
        peers["EBM"] = evaluate_model(kind(outer_bags=4, n_jobs=-1), *split)
    row = {"Rows": len(y_train), "skbayes": f"{loss:#.4g} ({seconds:.0f} s)"}
    row |= {peer: f"{result[0]:#.4g} ({result[1]:.0f} s)" for peer, result in peers.items()}
    ratios = {f"Over {peer}": loss / result[0] for peer, result in peers.items()}
    row |= {key: f"{ratio:.3f}" for key, ratio in ratios.items()} | {"Warnings": len(caught)}
    if is_regression:
        is_covered = y_test.between(*model.predict_interval(X_test, 0.9).T)
        row["90% interval covers"] = f"{np.mean(is_covered):.0%}"
    return row, ratios


def main():
    report.disable_disk_cache()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, choices=[600, 3000], default=600, help="for training")
    parser.add_argument("--no-ebm", action="store_true")
    arguments, selected = report.parse_arguments(parser, dict.fromkeys(TABLES))
    table, all_ratios = f"boosting {arguments.rows}", []
    for name in selected:
        row, ratios = compare_on_table(name, arguments.rows, not arguments.no_ebm)
        report.publish_rows(table, {name: row}, "Table")
        all_ratios.append(ratios)
    if len(selected) == len(TABLES):
        means = {key: f"{stats.gmean([r[key] for r in all_ratios]):.3f}" for key in all_ratios[0]}
        report.publish_rows(table, {"geometric mean": means}, "Table")


if __name__ == "__main__":
    main()
