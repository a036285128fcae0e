"""Every transform leaves the posterior that of `to_pymc()`, which has none of them."""

import warnings
from dataclasses import dataclass, replace
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from benchmarks.agreement import compute_max_gap
from benchmarks.cases import build_cases
from benchmarks.simulation import flatten_chains, simulate_target
from skbayes import BayesianLogisticClassifier, BayesianOrdinalClassifier, MonotonicOrdinalRegressor
from skbayes._backend import compilation
from skbayes._data.dataset import Dataset
from skbayes._inference.gp import fit as gp_fit
from skbayes._inference.linear import blocks, single_precision
from skbayes._inference.linear import fit as linear_fit
from skbayes._inference.linear.padding import Padding
from skbayes._inference.linear.transform import Problem
from skbayes._mcmc import drivers, sampler
from skbayes._mcmc.diagnostics import compute_diagnostics
from skbayes._mcmc.padded import PaddedAdapter
from skbayes._mcmc.sampler import Run
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.terms.linear import LinearTerm
from tests.public_model import compute_log_density, compute_positions

STEP = 1e-5  # of the central differences
BATCH_COUNT = 40
MAX_Z_SCORE = 5  # over some hundred statistics, each with BATCH_COUNT - 1 degrees of freedom
slow = pytest.mark.slow


@pytest.fixture
def steps(monkeypatch):
    """The transforms of the latest linear fit by name, each with the problem that it returned."""
    recorded, apply_transforms = {}, linear_fit.apply_transforms

    def record(problem):
        applied = apply_transforms(problem)
        recorded.clear()
        recorded.update({"input": problem} | {step.name: result for step, result in applied})
        return applied

    monkeypatch.setattr(linear_fit, "apply_transforms", record)
    return recorded


def make_data(row_count, column_count, class_count=0, code_counts=()):
    """Return correlated columns far from mean 0 and sd 1, then codes; y; and weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    X[:, 1] = rng.normal(-X[:, 0], 0.3)
    y = rng.normal(X[:, 0] + 1, 0.7)
    if class_count:
        y = np.digitize(y, np.quantile(y, np.arange(1, class_count) / class_count))
    codes = [rng.permutation(np.arange(row_count) % count) for count in code_counts]
    X = np.column_stack([X * rng.uniform(0.1, 10, column_count) + 5, *codes])
    return X, y, rng.uniform(0.5, 1.5, row_count)


def add_factor(X):
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(town=np.resize(["Ayr", "Bath", "Cork", "Ayr"], len(frame)))


def evaluate_stencils(
    adapter, data, settings, rng, undiagnosed=(), real_sizes=None, driver_type=None
):
    """In place of `sample`: two chains, each a point and its neighbors along every axis."""
    density, size = adapter.density, getattr(adapter, "size", adapter.density.size)
    offsets = STEP * np.vstack([np.zeros(size), *np.eye(size) * [[[1]], [[-1]]]])
    positions = np.random.default_rng(0).normal(0, 0.5, (2, 1, size)) + offsets
    indices = getattr(adapter, "indices", slice(None))
    if isinstance(adapter, PaddedAdapter):
        positions = adapter.embed(positions)

    def evaluate(position, data):
        return density.evaluate(position, density.prepare(data))

    with jax.enable_x64(True):
        function = jax.vmap(jax.value_and_grad(evaluate, has_aux=True), (0, None), -1)
        results = jax.jit(function)(positions.reshape(-1, density.size), data)
    (lp, draws), gradient = jax.tree.map(
        lambda values: np.array(values).reshape(*values.shape[:-1], 2, -1), results
    )
    # Blocks and chunks have gradients of their own.
    assert_allclose(gradient[indices, :, 0].T, differentiate(lp), rtol=1e-5, atol=1e-5)
    statistics = {"lp": lp, "diverging": np.zeros(lp.shape, bool)}
    return Run(draws, statistics, compute_diagnostics(draws, statistics["diverging"])), adapter


def differentiate(stencils):
    above, below = np.split(stencils[:, 1:], 2, axis=1)
    return (above - below) / (2 * STEP)


@pytest.fixture
def fit_stencils(monkeypatch):
    # Finite differences need double precision; test_precision.py covers the rest.
    monkeypatch.setattr(single_precision, "MAX_TOTAL_WEIGHT", 0)
    monkeypatch.setattr(linear_fit, "sample", evaluate_stencils)

    def fit(estimator, *arguments, **options):
        with warnings.catch_warnings(action="ignore"):
            return estimator.set_params(chains=2).fit(*arguments, **options)

    return fit


def assert_same_density(estimator, model=None):
    """Compare the sampled log density with the model's, under the change of variables."""
    model = model or estimator.to_pymc()
    positions = compute_positions(model, flatten_chains(estimator.idata_.posterior))
    positions = positions.reshape(2, -1, positions.shape[1])
    log_jacobian = np.linalg.slogdet(differentiate(positions))[1]
    expected = compute_log_density(model, positions[:, 0]) + log_jacobian
    assert_allclose(estimator.idata_.sample_stats["lp"][:, 0], expected, rtol=1e-9, atol=1e-5)


def compute_stein_score(model, draws):
    """Return the largest z-score of E[g] = 0 and E[(u - mean) g] = -1, for the gradient g at u."""
    positions = compute_positions(model, draws)
    gradient = compute_log_density(model, positions, with_gradient=True)
    residuals = np.hstack([gradient, (positions - positions.mean(axis=0)) * gradient + 1])
    means = residuals.reshape(BATCH_COUNT, -1, residuals.shape[1]).mean(axis=1)
    return np.max(abs(means.mean(axis=0)) / stats.sem(means))


def assert_same_posterior(estimator):
    draws = flatten_chains(estimator.idata_.posterior)
    assert compute_stein_score(estimator.to_pymc(), draws) < MAX_Z_SCORE


def test_merging_and_padding_keep_the_density(fit_stencils, steps):
    X, y, weight = make_data(21, 2, 3, [4, 3])
    X[[2, 7], 0] = np.nan
    rows = np.random.default_rng(0).permutation(np.arange(21).repeat(2))
    estimator = BayesianOrdinalClassifier(ordinal_features=[2], group_features=[3])
    fit_stencils(estimator, X[rows], y[rows], weight[rows])
    assert steps["input"].data.row_count == 21 < steps["padding"].data.row_count
    assert_same_density(estimator)


@pytest.mark.parametrize(
    "settings",
    [{"sigma_features": [1]}, pytest.param({"family": "binomial"}, marks=slow)],
    ids=["sigma_features", "binomial"],
)
def test_censored_row_selection_keeps_the_density(settings, fit_stencils, steps):
    X, y, _ = make_data(30, 2)
    X[[2, 7], 0] = np.nan
    trials, censored = np.arange(5, 35), np.resize([0, 0, 1, 0, 0, 0, 0, -1, 0], 30)
    y = np.round(stats.norm.cdf(y - 1) * trials) / trials
    estimator = MonotonicOrdinalRegressor(ordinal_features=None, **settings)
    fit_stencils(estimator, X, y, trials, censored=censored)
    data = steps["censored_row_selection"].data
    assert np.count_nonzero(censored) < len(data["censored_index"]) < 30
    assert_same_density(estimator)


def test_compression_keeps_the_density(fit_stencils, steps):
    estimator = MonotonicOrdinalRegressor(prior="laplace", ordinal_features=[2])
    fit_stencils(estimator.set_params(monotonic_cst=[1, 0, -1]), *make_data(40, 2, 0, [4]))
    assert steps["compression"].data.row_count < 10
    assert_same_density(estimator)


@pytest.mark.parametrize("class_count", [2, pytest.param(3, marks=slow)])
@pytest.mark.parametrize("layout", ["blocks", "chunks"])
def test_blocks_and_sparse_chunks_keep_the_dense_density(
    layout, class_count, fit_stencils, steps, monkeypatch
):
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(300, 6)) * 1.0, rng.integers(class_count, size=300)
    estimator = BayesianLogisticClassifier(prior_scale=1, ordinal_features=[0])
    dense_model = None
    if layout == "blocks":
        monkeypatch.setattr(blocks, "MIN_SIZE", 0)
        monkeypatch.setattr(blocks, "BLOCK_SIZE", 512)
        fit_stencils(estimator, X, y)
        assert len(steps["blocks"].create_adapter(steps["blocks"])[1]["blocks"]["y"]) > 1
    else:
        dense_model = fit_stencils(estimator, X, y).to_pymc()
        fit_stencils(estimator, sparse.csr_array(X), y)
        assert "X_value" in steps["padding"].data
    assert_same_density(estimator, dense_model)


@pytest.mark.parametrize(
    ("kind", "class_count"),
    [(BayesianOrdinalClassifier, 3), pytest.param(BayesianLogisticClassifier, 3, marks=slow)],
)
def test_rotation_beside_a_pooled_factor_keeps_the_density(kind, class_count, fit_stencils, steps):
    X, y, weight = make_data(30, 3, class_count)
    estimator = fit_stencils(kind(prior="normal", prior_scale="auto"), add_factor(X), y, weight)
    assert steps["rotation"].dense_term.level_counts == (3,)
    assert_same_density(estimator)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"prior_scale": "auto"}, (30, 3)),
        pytest.param({"prior_scale": 1, "fit_intercept": False}, (30, 3), marks=slow),
        pytest.param({"prior_scale": 1, "family": "student_t"}, (6, 5), marks=slow),
    ],
)
def test_conjugation_keeps_the_density(settings, shape, fit_stencils, steps):
    estimator = MonotonicOrdinalRegressor(prior="normal", ordinal_features=None, **settings)
    fit_stencils(estimator, *make_data(*shape))
    assert {"rotation", "conjugation"} <= steps.keys()
    assert_same_density(estimator)


def make_incomplete_table(class_count):
    """Return two numeric columns, two ordinal ones and two factors, with missing values."""
    X, y, weight = make_data(60, 2, class_count, [4, 2, 5])
    X = add_factor(X).astype({"x4": str})
    for name, rows in {"x0": [2, 7], "x2": [7, 8], "town": [11]}.items():
        X.loc[rows, name] = np.nan
    return X, y, weight


@pytest.mark.parametrize(
    ("class_count", "columns"),
    [
        (0, ["x0", "x1", "x2", "x3", "x4", "town"]),
        pytest.param(0, ["x2"], marks=pytest.mark.exhaustive),
        pytest.param(0, ["x4"], marks=pytest.mark.exhaustive),
        pytest.param(2, ["x0", "x1", "x4", "town"], marks=pytest.mark.exhaustive),
    ],
)
def test_structure_padding_keeps_the_density(class_count, columns, fit_stencils, steps):
    X, y, weight = make_incomplete_table(class_count)
    ordinal = [name for name in ("x2", "x3") if name in columns]
    kind = BayesianLogisticClassifier if class_count else MonotonicOrdinalRegressor
    estimator = kind(ordinal_features=ordinal, concentration=2)
    fit_stencils(estimator, X[columns], y, weight)
    assert "structure_padding" in steps
    assert_same_density(estimator)


def test_different_tables_share_a_program_and_keep_their_posteriors(steps):
    X, y, weight = make_incomplete_table(0)
    estimator = MonotonicOrdinalRegressor(ordinal_features=["x2", "x3"], random_state=0)
    estimator.fit(X, y, weight)
    assert "structure_padding" in steps
    assert_same_posterior(estimator)

    caches = drivers._compile_program, compilation._compile_for_signature
    miss_counts = [cache.cache_info().misses for cache in caches]
    estimator.set_params(ordinal_features=None).fit(*make_data(300, 7))
    assert [cache.cache_info().misses for cache in caches] == miss_counts
    draws = estimator._state.draws
    assert {name: values.shape[:-2] for name, values in draws.items()} == {
        "intercept": (),
        "coef": (7,),
        "prior_scale": (),
        "sigma": (),
    }


def test_padding_is_not_diagnosed(monkeypatch):
    def record(draws, diverging):
        series_counts.append(sum(values.size for values in draws.values()) // diverging.size)
        return compute_diagnostics(draws, diverging)

    series_counts = []
    monkeypatch.setattr(sampler, "compute_diagnostics", record)
    MonotonicOrdinalRegressor(random_state=0).fit(*make_data(300, 2))
    assert set(series_counts) == {5}  # two slopes, their scale, the intercept and sigma


@slow
def test_structure_padding_in_single_precision_keeps_the_posterior(steps):
    X, y, weight = make_data(300, 3, 2, [5])
    X = add_factor(X + np.array([0, 0, 1e7, 0])).astype({"x3": str})
    X.loc[::7, ["x0", "town"]] = np.nan
    estimator = BayesianLogisticClassifier(random_state=0).fit(X, y, weight)
    assert steps["structure_padding"].float32_rows
    assert_same_posterior(estimator)


@pytest.mark.parametrize(
    ("settings", "shape", "is_padded"),
    [
        ({}, (300, 64), True),
        ({}, (300, 65), False),
        ({}, (1100, 3), False),
        ({"prior_scale": 1}, (300, 3), False),
        ({"monotonic_cst": [1, 0, 0]}, (300, 3), False),
    ],
)
def test_structure_padding_applies_only_to_small_default_fits(
    settings, shape, is_padded, monkeypatch
):
    def stop(problem):
        assert ("structure_padding" in {step.name for step, _ in apply(problem)}) == is_padded
        raise StopIteration

    apply = linear_fit.apply_transforms
    monkeypatch.setattr(linear_fit, "apply_transforms", stop)
    with pytest.raises(StopIteration):
        BayesianLogisticClassifier(**settings).fit(*make_data(*shape, 2))


@slow
def test_wide_rotation_keeps_the_posterior_and_an_error_is_detected(steps):
    X, y, weight = make_data(12, 40, 3)
    estimator = BayesianOrdinalClassifier(prior="normal", prior_scale="auto", random_state=0)
    estimator.set_params(ordinal_features=None).fit(add_factor(X), y, weight)
    assert steps["rotation"].dense_term.slope_count < 40
    assert_same_posterior(estimator)
    draws = flatten_chains(estimator.idata_.posterior)
    draws["cutpoints"] = draws["cutpoints"] + 0.3  # their posterior sd is many times that
    assert compute_stein_score(estimator.to_pymc(), draws) > 2 * MAX_Z_SCORE


@slow
def test_marginalization_keeps_the_posterior(steps):
    X, y, weight = make_data(16, 20, 0, [3, 4])
    estimator = MonotonicOrdinalRegressor(prior="student_t", prior_scale="auto", random_state=0)
    estimator.set_params(ordinal_features=["x20"], group_features=["x21"], target_accept=0.95)
    estimator.fit(add_factor(X), y, weight)
    assert "marginalization" in steps
    assert_same_posterior(estimator)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:There are not enough devices")
def test_swaps_keep_the_posterior(steps):
    """Against PyMC's sampler, because Stein's identities do not weigh one mode against another."""
    X, y, weight = make_data(18, 20, 3, [3])
    estimator = BayesianOrdinalClassifier(prior="horseshoe", prior_scale=0.05, random_state=0)
    estimator.set_params(ordinal_features=None, group_features=[20], target_accept=0.95)
    posterior = estimator.set_params(draws=2000).fit(X, y, weight).idata_.posterior
    assert "swaps" in steps
    options = {"nuts_sampler": "numpyro", "target_accept": 0.95, "progressbar": False}
    trace = pm.sample(3000, tune=500, chains=2, model=estimator.to_pymc(), random_seed=0, **options)
    assert compute_max_gap(posterior, trace.posterior, ["cutpoints", "group_effect"]) < 4.5


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "update"),
    [
        ("GP matern32, softmax", "MetropolisUpdate"),
        ("GP matern52, five length scales", "NUTSUpdate"),
        ("GP inducing points", "MetropolisUpdate"),
    ],
)
def test_gp_coordinates_keep_the_density_and_the_posterior(name, update, monkeypatch):
    problem, rng, calls, sample = build_cases()[name], np.random.default_rng(3), [], gp_fit.sample

    def record(adapter, arrays, *arguments, **options):
        calls.append((adapter, arrays))
        return sample(adapter, arrays, *arguments, **options)

    monkeypatch.setattr(gp_fit, "sample", record)
    y = simulate_target(problem, rng)[1]
    rows = rng.permutation(np.arange(len(y)).repeat(2))
    estimator = problem.build_estimator(random_state=0).fit(problem.X[rows], y[rows])
    adapter, arrays = calls[-1]
    assert update in {type(part).__name__ for part in vars(adapter.kernel).values()}
    assert adapter.term.is_exact == (name != "GP inducing points")
    assert_same_posterior(estimator)

    density, model = adapter.target.density, estimator.to_pymc()
    logs, position = rng.normal(0, 0.3, len(adapter.estimate.mean)), rng.normal(size=density.size)

    def evaluate(arrays):
        constants = density.prepare(arrays)
        return density.evaluate(position, constants, density.factorize(logs, constants))

    with jax.enable_x64(True):
        log_density, variables = jax.tree.map(np.asarray, jax.jit(evaluate)(arrays))
    state = estimator._state
    draws = {k: v[None] for k, v in state.model.to_public(variables, state.data).items()}
    raw = position[density.get_indices("f_raw")].reshape(-1, len(arrays["inducing_mask"]))
    of_padding = stats.norm.logpdf(raw[:, arrays["inducing_mask"] == 0]).sum()
    expected = compute_log_density(model, compute_positions(model, draws))[0] + of_padding
    assert log_density == pytest.approx(expected, abs=0.02)  # f has float32's rounding errors


@dataclass(frozen=True, kw_only=True)
class PlainTerm(LinearTerm):
    pass


@dataclass(frozen=True, kw_only=True)
class PlainFamily(Gaussian):
    pass


@pytest.mark.parametrize(
    ("settings", "shape", "expected"),
    [
        ({"prior": "normal"}, (30, 3), {"compression", "rotation", "conjugation", "blocks"}),
        ({"prior": "laplace"}, (16, 20), {"marginalization"}),
        ({"prior": "horseshoe", "family": "student_t"}, (16, 20), {"swaps"}),
    ],
)
def test_transforms_require_every_component_to_opt_in(settings, shape, expected, monkeypatch):
    def check(estimator, model, data, *arguments):
        term = model.predictor.find_term(LinearTerm).convert(PlainTerm)
        variants = model, model.replace_term(term), replace(model, family=PlainFamily())
        applied = [
            {step.name for step, _ in linear_fit.apply_transforms(Problem(variant, data))}
            for variant in variants
        ]
        assert applied == [expected | {"padding"}, {"padding"}, {"padding"}]
        raise StopIteration

    monkeypatch.setattr(blocks, "MIN_SIZE", 0)
    monkeypatch.setattr(MonotonicOrdinalRegressor, "_sample", check)
    with pytest.raises(StopIteration):
        MonotonicOrdinalRegressor(ordinal_features=None, **settings).fit(*make_data(*shape))


@slow
@pytest.mark.parametrize("class_count", [0, 3])
def test_group_conditioning_keeps_the_density_at_any_pilot(
    class_count, fit_stencils, steps, monkeypatch
):
    """Three classes have no conditioning, so they check the terms' own coordinates."""

    def evaluate_at_random_pilot(adapter, data, *arguments, **options):
        rng = np.random.default_rng(0)
        pilot = {k: rng.uniform(0, 1, v.shape) for k, v in data.items() if k.startswith("pilot_")}
        return evaluate_stencils(adapter, data | pilot, *arguments, **options)

    monkeypatch.setattr(linear_fit, "sample", evaluate_at_random_pilot)
    X, y, weight = make_data(24, 2, class_count, [3, 3, 4])
    X[[2, 7], 0] = np.nan
    kind = BayesianLogisticClassifier if class_count else MonotonicOrdinalRegressor
    estimator = kind(ordinal_features=[2], group_slopes={3: [0, 2]}, group_features=[4])
    fit_stencils(estimator, X, y, weight)
    assert ("conditioning" in steps) == (not class_count)
    assert_same_density(estimator)


@pytest.mark.parametrize(("column_count", "expected"), [(100, 64), (1000, 56), (8000, 64)])
def test_wide_tables_get_less_padding_unless_they_are_split_into_blocks(column_count, expected):
    data = Dataset({"X": np.ones((54, column_count)), "weight": np.ones(54)}, {})
    model = SimpleNamespace(to_model_inputs=lambda data: data)
    assert Padding().apply(Problem(model, data)).data.row_count == expected
