"""Logistic regression against a Gaussian process on two moons, from search to comparison."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skbayes import BayesianLogisticClassifier, GPClassifier, compare, plots


def search_prior_scale(estimator, X, y):
    pipeline = Pipeline([("scale", StandardScaler()), ("model", estimator)])
    grid = {"model__prior_scale": [0.5, 2.0, 4.0]}
    return GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3).fit(X, y)


def print_report(name, model, X, y):
    # GridSearchCV delegates `predict_proba`, but not skbayes's additional methods.
    estimator, scaled = model.best_estimator_[-1], model.best_estimator_[:-1].transform(X)
    accuracy = estimator.score_draws(scaled, y)
    lower, upper = np.quantile(accuracy, [0.03, 0.97])
    print(f"\n{name}: prior_scale={estimator.prior_scale}")
    print(f"Held-out log loss {-model.score(X, y):.3f}, accuracy {estimator.score(scaled, y):.3f}")
    print(f"94% interval of a draw's accuracy: {lower:.3f} to {upper:.3f}")
    lower, upper = estimator.predict_proba_interval(scaled)[:, 1].T
    table = {"class": y, "P(1)": model.predict_proba(X)[:, 1], "3%": lower, "97%": upper}
    print(pd.DataFrame(table).head().round(3))


def plot_models(plot, models, X, y, height, **options):
    figure, panels = plt.subplots(1, 2, figsize=(12, height), sharey=True, layout="constrained")
    for ax, (name, model) in zip(panels, models.items(), strict=True):
        plot(model, X, y, ax=ax, **options).set_title(name)
    return figure


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the directory for the figures")
    parser.add_argument("--draws", type=int, default=1000, help="posterior draws per chain")
    arguments = parser.parse_args(argv)
    output_directory, settings = arguments.output, {"draws": arguments.draws, "random_state": 0}
    output_directory.mkdir(parents=True, exist_ok=True)

    X, y = make_moons(130, noise=0.2, random_state=0)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.25, random_state=0)
    models = {
        "Logistic regression": search_prior_scale(
            BayesianLogisticClassifier(**settings), X_train, y_train
        ),
        "Gaussian process": search_prior_scale(GPClassifier(**settings), X_train, y_train),
    }
    for name, model in models.items():
        print_report(name, model, X_test, y_test)
    comparison = compare(models)
    print("\nLeave-one-out on the training rows", comparison.round(2).to_string(), sep="\n")

    score_figure, (left, right) = plt.subplots(1, 2, figsize=(12, 2.8), layout="constrained")
    plots.plot_metric(models, {"train": (X_train, y_train), "test": (X_test, y_test)}, ax=left)
    plots.plot_comparison(comparison, ax=right)
    plot_surface = plots.plot_decision_surface
    figures = {
        "moons": plot_models(plot_surface, models, X_train, y_train, 4.6),
        "moons_uncertainty": plot_surface(
            models["Gaussian process"], X_train, y_train, show="uncertainty"
        ).figure,
        "moons_errors": plot_models(plots.plot_errors, models, X_test, y_test, 3.6),
        "moons_separation": plot_models(plots.plot_separation, models, X_test, y_test, 2.6),
        "moons_scores": score_figure,
    }
    for name, figure in figures.items():
        figure.savefig(output_directory / f"{name}.png", dpi=80, pil_kwargs={"optimize": True})
        plt.close(figure)


if __name__ == "__main__":
    main()
