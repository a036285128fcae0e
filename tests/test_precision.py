"""Single precision errs far less than Monte Carlo error, and is not used where it would not."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from skbayes import BayesianLogisticClassifier, BayesianOrdinalClassifier
from skbayes._backend.devices import find_device, use_device
from skbayes._backend.float32_gradient import Float32GradientDensity
from skbayes._inference.linear.blocks import RowBlocks
from skbayes._inference.linear.fit import apply_transforms
from skbayes._inference.linear.single_precision import SinglePrecision
from skbayes._inference.linear.transform import Problem

# The sd of the log density's error bounds the bias of any posterior mean, in posterior sds.
MAX_ERROR = 0.1 / 4000**0.5
slow = pytest.mark.slow


def make_rows(row_count, class_count=2, intercept=0.0, outlier=0.0, missing_count=0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 8)) + rng.normal(size=(row_count, 1))
    latent = X[:, 0] - X[:, 1] + intercept + rng.logistic(size=row_count)
    y = np.digitize(latent, special.logit(np.arange(1, class_count) / class_count))
    X[:2, 0] += outlier
    X[5 : 5 + missing_count, 0] = np.nan
    return X, y


def make_sparse_rows(row_count, intercept=0.0, outlier=0.0):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(row_count, 200)) * (rng.random((row_count, 200)) < 0.1)
    X[:, 0] = rng.normal(20, 1, row_count)  # a dense column, far from 0
    y = X[:, 0] - 20 + X[:, 1] - X[:, 2] + intercept > rng.logistic(size=row_count)
    X[:2, 1] += outlier
    return sparse.csr_array(X), y


def find_problem(estimator, X, y, monkeypatch):
    """The problem as it is just before the choice of precision."""

    def capture(self, model, data, *arguments):
        names = {"structure_padding", "single_precision", "blocks"}
        steps = apply_transforms(Problem(model, data))
        raise StopIteration([problem for step, problem in steps if step.name not in names][-1])

    monkeypatch.setattr(type(estimator), "_sample", capture)
    with pytest.raises(StopIteration) as caught:
        estimator.fit(X, y)
    return caught.value.value


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (BayesianLogisticClassifier(), {"row_count": 600, "outlier": 1e4, "missing_count": 50}),
        (BayesianLogisticClassifier(), {"row_count": 40_000, "intercept": -9}),
        (BayesianLogisticClassifier(interactions=[(0, 1)]), {"row_count": 600}),
        (BayesianOrdinalClassifier(), {"row_count": 5000, "class_count": 5, "outlier": 30}),
        pytest.param(
            BayesianLogisticClassifier(), {"row_count": 5000, "class_count": 3}, marks=slow
        ),
        *(
            pytest.param(
                BayesianOrdinalClassifier(family=family),
                {"row_count": 2000, "class_count": 4},
                marks=slow,
            )
            for family in ("sequential", "adjacent")
        ),
    ],
)
def test_density_matches_double_precision_over_the_posterior(estimator, options, monkeypatch):
    double = find_problem(estimator, *make_rows(**options), monkeypatch)
    assert 0 < compute_density_errors(double).std() < MAX_ERROR


@pytest.mark.parametrize(
    "options",
    [
        {"row_count": 300, "outlier": 1e4},
        pytest.param({"row_count": 40_000, "intercept": -8}, marks=slow),
    ],
)
def test_sparse_density_matches_double_precision_over_the_posterior(options, monkeypatch):
    double = find_problem(BayesianLogisticClassifier(), *make_sparse_rows(**options), monkeypatch)
    assert "X_value" in double.data
    assert 0 < compute_density_errors(double).std() < MAX_ERROR


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("class_count", [2, pytest.param(3, marks=slow)])
def test_float32_gradient_of_the_horseshoe_keeps_the_density(class_count, monkeypatch):
    """The prior's draws have the largest coefficients, and the means are near their limit."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(4.5, 1, (200, 400)), np.arange(200) % class_count
    X[:, 0] = rng.integers(4, size=200)
    estimator = BayesianLogisticClassifier(prior="horseshoe", ordinal_features=[0])
    single = find_problem(estimator, X, y, monkeypatch)
    double = replace(single, float32_rows=frozenset())
    density = single.create_adapter(single)[0].density
    assert isinstance(density, Float32GradientDensity)
    points, indices = rng.normal(size=(50, density.size)), density.get_indices("coef_local_scale")
    points[:, indices] = np.log(abs(rng.standard_cauchy((50, len(indices)))))
    value, gradient = evaluate_potential(single, points)
    expected_value, expected_gradient = evaluate_potential(double, points)
    assert 0 < (value - expected_value).std() < MAX_ERROR
    assert_allclose(gradient, expected_gradient, atol=1e-4 * abs(expected_gradient).max())


@pytest.mark.parametrize(("prior_scale", "factor"), [(1e-14, 1), (1, 1e10)])
def test_extreme_horseshoe_scales_keep_a_float64_gradient(prior_scale, factor, monkeypatch):
    X = factor * np.random.default_rng(0).normal(size=(40, 200))
    estimator = BayesianLogisticClassifier(
        prior="horseshoe", prior_scale=prior_scale, standardize=False
    )
    problem = find_problem(estimator, X, X[:, 0] > 0, monkeypatch)
    assert problem.float32_rows
    assert not isinstance(problem.create_adapter(problem)[0].density, Float32GradientDensity)


def evaluate_potential(problem, points):
    """Return the potential and its gradient at each of `points`."""
    with use_device(device := find_device("cpu")):
        adapter, data = problem.create_adapter(problem)
        return adapter.bind_potential(data, device)(points)


def compute_density_errors(double):
    assert SinglePrecision().is_applicable(double)
    single, rng = SinglePrecision().apply(double), np.random.default_rng(0)
    if RowBlocks().is_applicable(single):
        single = RowBlocks().apply(single)
    with use_device(device := find_device("cpu")):
        adapter, data = double.create_adapter(double)
        affine = adapter.initialize(data, device, 1, rng)[0].affine
    points = affine(rng.normal(size=(100, len(affine.center))))
    return evaluate_potential(single, points)[0] - evaluate_potential(double, points)[0]


@pytest.mark.parametrize("family", ["cumulative", "sequential", "adjacent"])
def test_ordered_families_with_missing_values_stay_in_double_precision(family, monkeypatch):
    rows = make_rows(600, class_count=4, missing_count=40)
    problem = find_problem(BayesianOrdinalClassifier(family=family), *rows, monkeypatch)
    assert not SinglePrecision().is_applicable(problem)


def test_badly_scaled_columns_and_large_weights_stay_in_double_precision(monkeypatch):
    estimator = BayesianLogisticClassifier(prior_scale=1)
    problem = find_problem(estimator, *make_rows(600), monkeypatch)
    X, weight = problem.data["X"], problem.data["weight"]
    changes = [{}, {"X": X + 2020}, {"X": X * 1e20}, {"X": X * 1e-20}, {"weight": weight * 1000}]
    changes.append({"X": X + 80 * X.std(axis=0)})  # no column alone is too far from 0
    variants = [replace(problem, data=problem.data.with_rows(**rows)) for rows in changes]
    assert SinglePrecision().is_applicable(variants[0])
    assert not any(map(SinglePrecision().is_applicable, variants[1:]))


@pytest.mark.parametrize(("factor", "shift"), [(1e20, 0), (1e-20, 0), (1, 2000)])
def test_badly_scaled_sparse_columns_stay_in_double_precision(factor, shift, monkeypatch):
    X, y = make_sparse_rows(300)
    X.data = X.data * factor + shift * (X.indices == 0)
    problem = find_problem(BayesianLogisticClassifier(), X, y, monkeypatch)
    assert not SinglePrecision().is_applicable(problem)
