"""Credit scoring with monotone smooths: a grid search, an explained decision and a saved file."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split

import skbayes
from skbayes import plots
from skbayes.inspection import compute_contributions, predict_interval

DIRECTIONS = {"debt to income": 1, "card utilization": 1, "years employed": -1}
MAX_ACCEPTED_RISK = 0.2


def generate_applicants(row_count=2000):
    """Debt matters above a third of income, and employment mostly in its first years."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "debt to income": rng.beta(2.5, 5, row_count).round(3),
            "card utilization": rng.random(row_count).round(3),
            "years employed": rng.gamma(1.5, 4, row_count).round(1),
            "housing": rng.choice(["mortgage", "owner", "renter"], row_count),
        }
    )
    log_odds = (
        3 * special.expit((X["debt to income"] - 0.42) / 0.04)
        + 2 * X["card utilization"] ** 4
        + 2.5 * np.exp(-X["years employed"] / 2)
        + X["housing"].map({"mortgage": 0, "owner": -0.4, "renter": 0.4})
    )
    return X, pd.Series(rng.random(row_count) < special.expit(log_odds - 3.8)).map(
        {False: "current", True: "default"}
    )


def save_figure(path):
    plt.savefig(path, dpi=85, bbox_inches="tight")
    plt.close()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the directory for the files")
    parser.add_argument("--draws", type=int, default=1000, help="draws per chain")
    arguments = parser.parse_args(argv)
    output_directory = arguments.output
    output_directory.mkdir(parents=True, exist_ok=True)

    X, X_test, y, y_test = train_test_split(*generate_applicants(), random_state=0)
    model = skbayes.BayesianLogisticClassifier(
        smooth_features=list(DIRECTIONS),
        monotonic_cst=DIRECTIONS,
        draws=arguments.draws,
        random_state=0,
    )
    search = GridSearchCV(model, {"prior_scale": [0.2, 2]}, scoring="neg_log_loss", cv=3).fit(X, y)
    loss = log_loss(y_test, search.predict_proba(X_test))
    print(f"Best {search.best_params_}, with a held-out log loss of {loss:.3f}")

    _, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained", sharey=True)
    for name, ax in zip(DIRECTIONS, axes, strict=True):
        plots.plot_effects(search, name, X=X, scale="outcome", ax=ax).label_outer()
    save_figure(output_directory / "credit_effects.png")

    # The saved file holds no training row, and is all that the decision needs.
    search.best_estimator_.save(output_directory / "credit.nc")
    model = skbayes.load(output_directory / "credit.nc")
    applicant = pd.DataFrame([[0.46, 0.35, 1.5, "owner"]], columns=X.columns)
    risk, (lower, upper) = (
        model.predict_proba(applicant)[0, 1],
        predict_interval(model, applicant)[0, 1],
    )
    contributions = compute_contributions(model, applicant).iloc[0].drop("baseline")
    print(
        f"{'Declined' if risk > MAX_ACCEPTED_RISK else 'Accepted'}: the probability of default is "
        f"{risk:.0%} ({lower:.0%} to {upper:.0%}).\nThe main reasons are "
        f"{' and '.join(contributions.nlargest(2).index)}."
    )
    _, (left, right) = plt.subplots(
        1, 2, figsize=(12, 3.8), layout="constrained", width_ratios=(3, 2)
    )
    plots.plot_contributions(model, applicant, ax=left)
    plots.plot_calibration(model, X_test, y_test, ax=right)
    save_figure(output_directory / "credit_decision.png")


if __name__ == "__main__":
    main()
