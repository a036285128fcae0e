"""The data sets and models that are timed."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from benchmarks.problem import Problem, read_data

FIXED_PRIORS = {"prior_scale": 1.0, "intercept_scale": 2.5}
LEVELS = {
    "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
    "color": list("JIHGFED"),
    "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
    "edu": [
        *("Elementary School", "Middle School", "Some High School", "High School Graduate"),
        *("Some College", "Bachelor's Degree", "Master's Degree", "Graduate Degree"),
    ],
}


def encode_levels(column):
    return pd.Categorical(column, LEVELS.get(column.name)).codes.astype(int)


def load_classification_data(name):
    """Return (X, y) as arrays."""
    if name == "moons":
        return datasets.make_moons(130, noise=0.2, random_state=0)
    if name in ("iris", "wine", "breast_cancer"):
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    X, y = read_data(name)
    return X.to_numpy(float), encode_levels(y)


def split_moons():
    return train_test_split(*load_classification_data("moons"), test_size=0.25, random_state=0)


def build_moons_logistic():
    X, _, y, _ = split_moons()
    priors = {"prior_scale": 2.0, "intercept_scale": 2.0, "standardize": False}
    return Problem("bernoulli", X, y, settings=priors)


def build_moons_gp():
    X, _, y, _ = split_moons()
    priors = {"prior_scale": 1.0, "length_scale_prior": 1.0, "standardize": False}
    settings = priors | {"kernel": "rbf", "ard": True, "fit_intercept": False}
    return Problem("bernoulli", X, y, settings=settings)


def build_icf():
    X, y = read_data("icf_cwp")
    priors = {"prior_scale": 10.0, "intercept_scale": 10.0, "sigma_scale": 5.0}
    ordinal = [encode_levels(X[name]) for name in ("d450", "d455")]
    settings = priors | {"standardize": False}
    return Problem("gaussian", np.empty((len(y), 0)), y.to_numpy(), ordinal, settings=settings)


def build_german_credit():
    X, y = load_classification_data("german_credit_numeric")
    return Problem("bernoulli", scale(X), y, settings={"prior_scale": 1.0, "intercept_scale": 1.0})


def generate_logistic(n_rows, n_columns, **settings):
    """Columns have a pairwise correlation of 0.3."""
    rng = np.random.default_rng(n_rows)
    X = scale(rng.normal(size=(n_rows, n_columns)) + 0.65 * rng.normal(size=(n_rows, 1)))
    eta = X @ rng.normal(0, 2 / n_columns**0.5, n_columns) - 0.5
    return Problem("bernoulli", X, rng.binomial(1, special.expit(eta)), settings=settings)


def generate_survey(n_rows, family):
    """Two numeric and three ordinal columns."""
    rng = np.random.default_rng(n_rows)
    X, ordinal = scale(rng.normal(size=(n_rows, 2))), list(rng.integers(5, size=(3, n_rows)))
    eta = X @ [0.5, -0.3] + sum(rng.dirichlet(np.ones(5)).cumsum()[codes] for codes in ordinal)
    y = scale(eta + rng.logistic(size=n_rows))
    y = np.digitize(y, [-1, 0, 1]) if family == "cumulative" else y
    return Problem(family, X, y, ordinal, n_classes=4, settings=FIXED_PRIORS)


def generate_smooth_boundary(n_rows, n_columns, seed=0):
    """Return (X, y) whose log odds are a nonlinear function of every column."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    directions = np.random.default_rng(0).normal(0, n_columns**-0.5, (n_columns, 3))
    a, b, c = (X @ directions).T
    return X, rng.binomial(1, special.expit(3 * np.sin(1.5 * a) + 1.5 * b * c))


def generate_correlated_columns(n_rows, n_columns, seed=0):
    """Each column is a noisy linear combination of the four latent columns that determine y."""
    latent, y = generate_smooth_boundary(n_rows, 4, seed)
    loadings = np.random.default_rng(0).normal(0, 0.5, (4, n_columns))
    noise = np.random.default_rng([seed, 1]).normal(0, 0.3, (n_rows, n_columns))
    return latent @ loadings + noise, y


def generate_checkerboard(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 4, (n_rows, 2))
    return X, (np.floor(X).sum(axis=1).astype(int) + (rng.random(n_rows) < 0.05)) % 2


def generate_mixed_table(n_rows):
    """Return a DataFrame of six numeric, two ordinal and two text columns, and a continuous y."""
    rng = np.random.default_rng(0)
    numeric = rng.normal(size=(n_rows, 6)) + 0.5 * rng.normal(size=(n_rows, 1))
    X = pd.DataFrame(numeric * [1, 10, 0.1, 100, 5, 1] + [0, 50, 1, 0, 20, 0]).add_prefix("x")
    eta = numeric @ [0.8, -0.5, 0.3, 0.2, 0, 0]
    for index, level_count in enumerate([4, 5]):
        codes = rng.integers(level_count, size=n_rows)
        X[f"grade{index}"] = pd.Categorical.from_codes(codes, range(level_count), ordered=True)
        eta += rng.dirichlet(np.ones(level_count)).cumsum()[codes]
    for index, level_count in enumerate([3, 8]):
        codes = rng.integers(level_count, size=n_rows)
        X[f"factor{index}"] = [f"level {code}" for code in codes]
        eta += rng.normal(0, 0.5, level_count)[codes]
    return X, eta + rng.logistic(size=n_rows)


def generate_gp():
    X, y = generate_smooth_boundary(100, 3)
    settings = {"prior_scale": 2.0, "length_scale_prior": 1.0, "kernel": "rbf", "ard": False}
    return Problem("bernoulli", scale(X), y, settings=settings | {"standardize": False})


def build_full_icf():
    X, y = read_data("icf_cwp")
    return Problem(
        "gaussian", np.empty((len(y), 0)), scale(y), [encode_levels(X[name]) for name in X]
    )


def build_diamonds():
    X, y = read_data("diamonds")
    ordinal = [encode_levels(X[name]) for name in ("cut", "color", "clarity")]
    numeric = np.column_stack([np.log(X["carat"]), X["depth"], X["table"]])
    return Problem("gaussian", scale(numeric), scale(np.log(y)), ordinal)


def build_trolley():
    X, y = read_data("trolley")
    numeric = scale(X[["action", "intention", "contact"]].to_numpy(float))
    return Problem(
        "cumulative",
        numeric,
        encode_levels(y),
        [encode_levels(X["edu"])],
        [encode_levels(X["id"])],
        7,
    )


def build_ovarian():
    X, y = load_classification_data("ovarian")
    return Problem("bernoulli", scale(X), y, settings={"prior": "horseshoe"})


def generate_text(n_rows=5000, n_words=20_000):
    """Word counts: 80 words per row, with Zipf frequencies."""
    rng = np.random.default_rng(0)
    frequency = 1 / (10 + np.arange(n_words))
    words = rng.choice(n_words, 80 * n_rows, p=frequency / frequency.sum())
    X = sparse.csr_array((np.ones(len(words)), (np.arange(len(words)) // 80, words)))
    X.resize(n_rows, n_words)
    variance = X.power(2).mean(axis=0) - X.mean(axis=0) ** 2
    eta = X @ (rng.normal(size=n_words) * (rng.random(n_words) < 0.1))
    X.data /= np.sqrt(variance[X.indices])
    return Problem("bernoulli", X, rng.binomial(1, special.expit(eta - eta.mean())))


SMALL = {
    "moons logistic, 97 x 2": build_moons_logistic,
    "ICF, two monotonic terms": build_icf,
    "German credit, 1,000 x 24": build_german_credit,
    "generated logistic, 200 x 5": partial(generate_logistic, 200, 5, **FIXED_PRIORS),
    "generated monotonic, 500 x 5": partial(generate_survey, 500, "gaussian"),
    "generated ordinal, 500 x 5": partial(generate_survey, 500, "cumulative"),
}
MEDIUM = {
    "moons GP, 97 x 2": build_moons_gp,
    "generated GP, 100 x 3": generate_gp,
    "generated logistic, 20,000 x 30": partial(generate_logistic, 20_000, 30, **FIXED_PRIORS),
    "ICF, 67 monotonic terms": build_full_icf,
    "diamonds, 53,940 rows": build_diamonds,
}
LARGE = {
    "trolley, 331 group intercepts": build_trolley,
    "ovarian horseshoe, 54 x 1,536": build_ovarian,
    "generated text, 5,000 x 20,000": generate_text,
}
WORKLOADS = SMALL | MEDIUM | LARGE
