"""`skbayes.kernels` and the choice of a kernel. Nothing here samples a posterior."""

import doctest
import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from benchmarks.gp_cases import compute_linear, compute_matern32, compute_periodic, compute_rbf
from skbayes import GPClassifier, GPRegressor, kernels
from skbayes._backend.lowering import evaluate_formula
from skbayes._inference.gp.collapsed import collapse_model
from skbayes._inference.gp.inducing_points import set_inducing_points
from skbayes._inference.gp.periodogram import find_periods
from skbayes._model.gp_collapsed import ReducedModel
from skbayes._model.terms.gaussian_process import get_gp_term
from skbayes._model.terms.gp_companions import _create_gap_prior
from skbayes.kernels import RBF, Linear, Matern, Periodic

INTERPRETER = Mode(linker="py", optimizer=None)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(5, 3, 20),
        "day": pd.Timestamp("2020") + pd.to_timedelta(RNG.integers(900, size=20), "D"),
        "b": RNG.normal(0, 0.1, 20),
        "town": np.resize(["Ayr", "Bath", "Cork"], 20),
    }
)
Y = RNG.normal(50, 7, 20)


class SamplingStartedError(Exception):
    pass


def specify(estimator, X=FRAME, y=Y):
    """Return the model and the data that `fit` would sample."""

    def interrupt(model, data, *arguments):
        raise SamplingStartedError(model, data)

    estimator._sample = interrupt
    with pytest.raises(SamplingStartedError) as caught:
        estimator.fit(X, y)
    return caught.value.args


@pytest.mark.parametrize("name", kernels.__all__)
def test_docstring_examples(name):
    test = doctest.DocTestParser().get_doctest(getattr(kernels, name).__doc__, {}, name, None, None)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


def test_kernels_are_searchable_comparable_and_picklable():
    kernel = Linear(features=["a"]) + RBF(np.array([1.0, 2.0])) * (Periodic(7) + Matern(nu=0.5))
    assert eval(repr(kernel), vars(kernels) | {"array": np.array}) == kernel
    assert pickle.loads(pickle.dumps(kernel)) == clone(kernel) == kernel
    assert b"skbayes._" not in pickle.dumps(kernel)
    assert Periodic(timedelta(weeks=1)) == Periodic(pd.Timedelta("7D")) != Periodic(7)
    model = GPRegressor(kernel=kernel)
    for parameters in ParameterGrid({"kernel__k2__k2__k1__period": [12, None]}):
        changed = clone(model).set_params(**parameters)
        assert parameters.items() <= changed.get_params().items()
        assert changed.kernel != kernel
    assert kernel.k2.k2.k1.period == 7
    with pytest.raises(TypeError, match="unsupported operand"):
        kernel + 1


@pytest.mark.parametrize(
    ("column_count", "settings", "expected"),
    [
        (3, {}, "rbf"),
        (4, {}, None),
        (4, {"ard": False}, "rbf"),
        (4, {"length_scale_prior": 1.0}, "rbf"),
        (4, {"approximation": "exact"}, "rbf"),
        (1, {"kernel": "additive"}, None),
    ],
)
def test_auto_selects_rbf_or_the_additive_model(column_count, settings, expected):
    model, _ = specify(GPClassifier(**settings), FRAME.iloc[:, :column_count], Y > 50)
    term = get_gp_term(model)
    assert (term and term.kernel.name) == expected


def test_outcome_is_ordered_only_with_levels():
    y = pd.Series(pd.cut(Y, 3, labels=["low", "middle", "high"]))
    assert specify(GPClassifier(), y=y)[0].family.name == "softmax"
    model, data = specify(GPClassifier(levels=["low", "middle", "high"]), y=y)
    assert model.family.name == "cumulative"
    assert np.bincount(data["y"]).tolist() == np.bincount(y.cat.codes).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "additive", "ard": True}, "ard=True has no meaning"),
        ({"kernel": "additive", "length_scale_prior": 2}, "length_scale_prior=2 has no"),
        ({"kernel": "additive", "approximation": "exact"}, "approximation='exact' has no"),
        ({"kernel": Linear() + Periodic(), "ard": True}, "ard=True has no meaning"),
        ({"kernel": RBF(1.0), "length_scale_prior": 2}, "length_scale_prior=2 has no"),
        ({"kernel": RBF}, "`kernel` must be"),
        ({"kernel": kernels.Sum(RBF(), "rbf")}, "the part 'rbf'"),
        ({"kernel": RBF(-1)}, r"`RBF.length_scale` must be a positive finite number, not -1"),
        ({"kernel": RBF([1, 2])}, "2 entries, but the kernel reads 4"),
        ({"kernel": Linear(amplitude=np.nan)}, "`Linear.amplitude` must be .* not nan"),
        ({"kernel": Matern(nu=1)}, "`Matern.nu` must be 0.5, 1.5 or 2.5, not 1"),
        ({"kernel": RBF(features=["c"])}, "`RBF.features` names the column 'c'"),
        ({"kernel": RBF(features=["a", 0])}, "distinct columns"),
        ({"kernel": RBF(features=[])}, "distinct columns"),
        ({"kernel": Periodic(features=["town"])}, "needs a numeric column"),
        ({"kernel": Periodic(timedelta(7), features="a")}, "duration of 7 days"),
        ({"kernel": Periodic(7, period_range=(6, 8))}, "period_range` has no meaning"),
        ({"kernel": Periodic(period_range=(8, 6))}, "increasing pair"),
    ],
)
def test_invalid_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        GPRegressor(**settings).fit(FRAME, Y)


def test_composite_matrix_and_spectrum_match_scipy():
    """Fixed and sampled values are both in the units of the columns and of y."""
    season = Periodic(timedelta(days=365), features=["day"])
    trend = Linear(features=["a", "b"]) + Matern([0.2, 4], amplitude=3, features=["b", "a"])
    model, data = specify(GPRegressor(kernel=trend * season + RBF(features=["a"])))
    term, kernel = get_gp_term(model), get_gp_term(model).kernel
    values = {
        "periodic_length_scale": 0.9,
        "rbf_length_scale": 2.5,
        "linear_periodic_amplitude": 1.5,
        "rbf_amplitude": 4.0,
    }
    assert list(kernel.dims) == list(values)
    numbers, day = data["X"][:, [0, 2]], data["X"][:, [1]]
    scores = stats.zscore(numbers)
    expected = 1.5**2 * compute_linear(scores, scores, 0)
    expected += 9 * compute_matern32(numbers, numbers, np.array([4, 0.2]))
    expected *= compute_periodic(day, day, 365, 0.9)
    expected += 16 * compute_rbf(numbers[:, :1], numbers[:, :1], 2.5)
    expected /= data["f_unit"] ** 2

    vector = kernel.to_vectors({k: np.array([v]) for k, v in values.items()}, data)[0]
    X, tensors = term.scale_rows(data["X"], data), kernel.split_vector(pt.constant(vector))
    A = pt.constant(X)
    assert_allclose(
        kernel.compute_matrix(A, A, tensors, "float64").eval(mode=INTERPRETER), expected
    )
    assert_allclose(kernel.compute_diagonal(A, tensors).eval(mode=INTERPRETER), expected.diagonal())

    rng, estimates = np.random.default_rng(0), []
    for _ in range(100):
        frequencies, weights, modulation = kernel.sample_spectrum(
            kernel.split_vector(vector), 256, rng
        )
        factors = (modulation @ np.vstack([np.ones(len(X)), X.T])).prod(axis=0).T
        features = factors * np.sqrt(weights) * np.exp(1j * X @ frequencies.T)
        estimates.append((features @ features.conj().T).real)
    assert (abs(np.mean(estimates, 0) - expected) < 4.5 * stats.sem(estimates) + 1e-3).all()


def test_fixed_values_and_units_do_not_change_the_program():
    models = [
        specify(GPRegressor(kernel=Linear(amplitude=a) + Periodic(p, features=[0])), y=a * Y)[0]
        for a, p in [(1, 7), (30, 12)]
    ]
    assert len(set(models)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_periodogram_finds_the_period_under_a_trend_and_another_season(seed):
    rng = np.random.default_rng(seed)
    x, period = rng.uniform(0, 400, 300), rng.uniform(15, 60)
    angle = 2 * np.pi * x / period
    y = 20 * np.sqrt(1 + x / 40) + 5 * np.sin(2 * np.pi * x / 7) + rng.normal(size=300)
    y += 0.7 * np.sin(angle) + 1.5 * np.cos(2 * angle)  # the harmonic is the stronger
    candidates = find_periods(x, y, x[:, None], [7], np.array([3.0, 400]))
    assert abs(1 / candidates - 1 / period).min() < 0.25 / 400


def test_reduced_model_matches_the_dense_regression():
    rng, count, sigma, amplitude = np.random.default_rng(0), 9, 0.4, 1.3
    X, weight = rng.uniform(-2, 2, (40, 2)), rng.integers(1, 4, 40)
    model, data = specify(GPRegressor(standardize=False), X, np.sin(X[:, 0]) + rng.normal(size=40))
    data = data.with_rows(point_index=np.arange(40), weight=1.0 * weight)
    basis, length_scale = np.array([0.9, 1.2]), np.array([0.7, 1.5])
    model, rows = collapse_model(*set_inducing_points(model, data, np.arange(count), False, basis))
    assert type(model) is ReducedModel

    parameters = {"sigma": sigma, "amplitude": amplitude, "vector": length_scale}
    parameters = {name: np.asarray(value) for name, value in parameters.items()}
    deviance = evaluate_formula(ReducedModel.compute_deviance, model, parameters, rows.arrays)
    parameters, arrays = (
        {name: pt.as_tensor(np.asarray(value)) for name, value in values.items()}
        for values in (parameters, rows.arrays)
    )
    noise, size = pt.dmatrix(), model.term.inducing_count + 1
    outputs = model.sample_latent(parameters, noise, arrays)[: 1 + count]
    evaluate = pytensor.function([noise], outputs, mode=INTERPRETER)
    mean = evaluate(np.zeros((2, size)))
    root = np.array([evaluate(unit.reshape(2, size)) - mean for unit in np.eye(2 * size)])

    X, y = (values.repeat(weight, axis=0) for values in (data["X"], data["y"]))
    Z, y = data["X"][:count], y - data["intercept_mean"]
    W = np.linalg.solve(compute_rbf(Z, Z, basis), compute_rbf(Z, X, basis)).T
    design = np.column_stack([1 - W.sum(axis=1), W])  # of the intercept and f
    prior = data["intercept_scale"] ** 2 + np.pad(
        amplitude**2 * compute_rbf(Z, Z, length_scale), (1, 0)
    )
    gram = design @ prior @ design.T + sigma**2 * np.eye(len(y))
    expected = y @ np.linalg.solve(gram, y) + np.linalg.slogdet(gram / sigma**2)[1]
    assert_allclose(deviance, expected, rtol=1e-6)
    regression = np.linalg.solve(gram, design @ prior).T
    assert_allclose(mean, data["intercept_mean"] + regression @ y, atol=1e-6)
    assert_allclose(root.T @ root, prior - regression @ design @ prior, atol=1e-6)


def test_cutpoint_gaps_have_the_density_of_normal_order_statistics():
    prior, gaps = _create_gap_prior(3), np.array([0.4, 1.1])
    differences = np.diff(np.eye(3), axis=0)
    expected = np.log(6) + stats.multivariate_normal(cov=differences @ differences.T).logpdf(gaps)
    assert prior.compute_log_density(pt.constant(gaps)).eval(mode=INTERPRETER) == pytest.approx(
        expected
    )
