"""Generated tables with many rows. Each generator returns an estimator with defaults, X and y."""

import numpy as np
import pandas as pd
from scipy import special

import skbayes

RARE_EVENTS = "rare events, 100,000 x 2"


def generate_correlated(family, row_count, column_count):
    """Columns have a pairwise correlation of 0.5."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    X += rng.normal(size=(row_count, 1))
    eta = X @ rng.normal(0, column_count**-0.5, (column_count, 4 if family == "softmax" else 1))
    if family == "softmax":
        y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
        return skbayes.BayesianLogisticClassifier(), X, y
    latent = 1.5 * eta[:, 0] + rng.logistic(size=row_count)
    if family == "logistic":
        return skbayes.BayesianLogisticClassifier(), X, latent > 0.5
    if family == "ordinal":
        return skbayes.BayesianOrdinalClassifier(), X, np.digitize(latent, [-2, -0.5, 0.5, 2])
    factor = rng.gamma(2, 0.5, row_count) if family == "negative_binomial" else 1
    y = rng.poisson(np.exp(eta[:, 0] / 2) * factor)
    return skbayes.MonotonicOrdinalRegressor(family=family), X, y


def generate_rare_events(row_count=100_000, intercept=-10):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 2))
    y = rng.random(row_count) < special.expit(intercept + X @ [1, -0.5])
    return skbayes.BayesianLogisticClassifier(), X, y


def generate_irregular(row_count):
    """Outliers, a column far from 0, a level of three rows, and an ordinal column."""
    estimator, X, y = generate_correlated("logistic", row_count, 3)
    X[:6, 0] = [30, -30, 300, -300, 3000, -3000]
    X[:, 1] = 1.7e9 + 1e4 * X[:, 1]
    rng, frame = np.random.default_rng(1), pd.DataFrame(X).add_prefix("x")
    frame["town"] = np.append(rng.choice(["Ayr", "Bath"], row_count - 3), ["Cork"] * 3)
    frame["grade"] = pd.Categorical(rng.binomial(2, 0.3 + 0.4 * y), ordered=True)
    return estimator, frame, y


def generate_weighted(row_count):
    estimator, X, y = generate_irregular(row_count)
    return estimator, X, y, np.random.default_rng(2).lognormal(0, 1.5, row_count)


def generate_missing(family, row_count):
    estimator, X, y = generate_correlated(family, row_count, 4)
    X[:, :2][np.random.default_rng(1).random((row_count, 2)) < 0.1] = np.nan
    return estimator, X, y


def generate_grouped(row_count):
    estimator, X, y = generate_correlated("logistic", row_count, 3)
    groups = np.random.default_rng(1).binomial(7, 0.3 + 0.1 * y)
    return estimator.set_params(group_features=[3]), np.column_stack([X, groups]), y


def generate_heteroscedastic(row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 3))
    y = X[:, 0] + np.exp(X[:, 1] / 3) * rng.standard_t(5, row_count)
    return skbayes.MonotonicOrdinalRegressor(family="student_t", sigma_features=[1]), X, y
