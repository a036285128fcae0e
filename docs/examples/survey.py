"""A survey with missing answers and an interaction, from the fit to the sentences of a paper."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special

from skbayes import BayesianLogisticClassifier, plots
from skbayes.inspection import estimate_contrast


def generate_survey(row_count=1500):
    """Job strain raises the odds of poor sleep, and more so in women."""
    rng = np.random.default_rng(1)
    regions = ["East", "North", "South", "West"]
    strain, region = rng.integers(5, size=row_count), rng.integers(4, size=row_count)
    is_woman, age = rng.random(row_count) < 0.5, rng.integers(20, 66, row_count)
    log_odds = np.array([0, 0.1, 0.4, 1, 1.2])[strain] * np.where(is_woman, 1.6, 0.6)
    log_odds += -1.5 + 0.02 * (age - 40) + np.array([0, 0.3, -0.3, 0])[region]
    sleep = np.where(rng.random(row_count) < special.expit(log_odds), "poor sleep", "good sleep")
    X = pd.DataFrame(
        {
            "job strain": pd.Categorical.from_codes(strain, [1, 2, 3, 4, 5], ordered=True),
            "sex": np.where(is_woman, "women", "men"),
            "age": age,
            "region": np.array(regions)[region],
        }
    )
    for name, missing_rate in {"job strain": 0.08, "age": 0.05}.items():
        X[name] = X[name].mask(rng.random(row_count) < missing_rate)
    return X, pd.Series(sleep, name="sleep")


def format_points(row):
    mean, lower, upper = 100 * row[["mean", "lower", "upper"]]
    return f"{mean:.0f} points ({lower:.0f} to {upper:.0f})"


def save_figure(path):
    plt.savefig(path, dpi=85, bbox_inches="tight")
    plt.close()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the directory for the figures")
    output_directory = parser.parse_args(argv).output
    output_directory.mkdir(parents=True, exist_ok=True)

    X, y = generate_survey()
    model = BayesianLogisticClassifier(interactions=[("job strain", "sex")], random_state=0)
    print(model.fit(X, y).summary().round(2).to_string())

    plots.plot_forest(model)
    save_figure(output_directory / "survey_forest.png")
    _, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    plots.plot_effects(model, "job strain", X=X, by="sex", scale="outcome", max_rows=None, ax=left)
    plots.plot_residuals(model, X, y, ax=right)
    save_figure(output_directory / "survey_effects.png")

    overall = estimate_contrast(model, X, "job strain", [2, 5]).loc["2 -> 5", "poor sleep"]
    by_sex = estimate_contrast(model, X, "job strain", [2, 5], by="sex")
    by_sex = by_sex.loc["2 -> 5"].xs("poor sleep", level="class")
    difference = by_sex.loc["women - men"]
    percent = int(np.ceil(100 * difference["prob_positive"])) - 1
    print(
        "\nGoing from level 2 to level 5 of job strain raises the probability of poor sleep by "
        f"{format_points(overall)}.\nThe increase is {format_points(by_sex.loc['women'])} in women "
        f"and {format_points(by_sex.loc['men'])} in men.\nIt is larger in women by "
        f"{format_points(difference)}, with a posterior probability above {percent}%."
    )


if __name__ == "__main__":
    main()
