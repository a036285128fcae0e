"""Monotonic effects of survey answers: fit, diagnose, plot, and compare with linear terms."""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skbayes import MonotonicOrdinalRegressor, compare, plots


def generate_survey(n_rows=400):
    """Walking has its largest effect at the first step, and pain at the last."""
    rng = np.random.default_rng(0)
    levels = ["none", "mild", "moderate", "severe"]
    walking, pain = rng.integers(len(levels), size=(2, n_rows))
    X = pd.DataFrame(
        {
            "trouble walking": pd.Categorical.from_codes(walking, levels, ordered=True),
            "pain": pd.Categorical.from_codes(pain, levels, ordered=True),
            "age in decades": rng.uniform(2, 8, n_rows),
        }
    )
    effects = np.array([0, -8, -10, -11])[walking] + np.array([0, -1, -3, -10])[pain]
    health = 60 + effects - X["age in decades"] + rng.normal(0, 5, n_rows)
    return X, health.rename("health score"), ["trouble walking", "pain"]


def read_icf(path):
    table, ordinal = pd.read_csv(path), ["d450", "d455"]
    return table[ordinal], table["phcs"], ordinal


def to_numeric_codes(column):
    return column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column


def save_figure(path):
    """Save and close pyplot's current figure, which ArviZ's plots also set."""
    plt.savefig(path, dpi=85, bbox_inches="tight")
    plt.close()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("icf", nargs="?", type=Path, help="a CSV file with phcs, d450 and d455")
    parser.add_argument("--output", type=Path, default=Path(), help="the directory for the figures")
    arguments = parser.parse_args(argv)
    X, y, ordinal = generate_survey() if arguments.icf is None else read_icf(arguments.icf)
    output_directory = arguments.output
    output_directory.mkdir(parents=True, exist_ok=True)

    model = MonotonicOrdinalRegressor(ordinal_features=ordinal, random_state=0).fit(X, y)
    print(model.summary().round(2).to_string())
    print(f"\nDivergences: {int(model.idata_.sample_stats['diverging'].sum())}")
    with plt.style.context(["tableau-colorblind10", {"figure.constrained_layout.use": True}]):
        az.plot_trace(model.idata_, var_names=["effect"])
        save_figure(output_directory / "monotonic_trace.png")
        az.plot_rank(model.idata_, var_names=["effect"])
        save_figure(output_directory / "monotonic_rank.png")
        az.plot_energy(model.idata_)
        save_figure(output_directory / "monotonic_energy.png")

    _, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
    plots.plot_effects(model, ordinal[0], ax=left)
    plots.plot_effects(model, ordinal[0], by=ordinal[1], ax=right)
    save_figure(output_directory / "monotonic_effects.png")
    plots.plot_forest(model)
    save_figure(output_directory / "monotonic_forest.png")
    _, (left, right) = plt.subplots(
        1, 2, figsize=(12, 4), layout="constrained", width_ratios=(1, 2)
    )
    plots.plot_calibration(model, X, y, ax=left)
    plots.plot_errors(model, X, y, ax=right)
    save_figure(output_directory / "monotonic_checks.png")

    # Labels would get one coefficient each; numeric codes make all steps equal.
    linear = MonotonicOrdinalRegressor(ordinal_features=None, random_state=0)
    comparison = compare({"monotonic": model, "linear": linear.fit(X.apply(to_numeric_codes), y)})
    print("\nLeave-one-out", comparison.round(2), sep="\n")
    plots.plot_comparison(comparison)
    save_figure(output_directory / "monotonic_comparison.png")


if __name__ == "__main__":
    main()
