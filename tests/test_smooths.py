"""Smooths, monotone smooths, automatic interactions and the additive kernel."""

import pickle

import arviz as az
import jax
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import skbayes
from skbayes import BayesianLogisticClassifier, GPClassifier, GPRegressor, MonotonicOrdinalRegressor
from skbayes._backend.lowering import _build_density
from skbayes._data.basis import create_spline_basis
from skbayes._data.warp import ValueCounts, Warp
from skbayes._inference.linear.smooth_coordinates import Coordinates
from skbayes._inference.linear.smooth_hessian import Precision
from skbayes._inference.linear.smooth_whitening import SmoothMetric
from skbayes._mcmc import sampler
from skbayes._mcmc.affine import LowRankMap
from skbayes._model import screening

COLUMN_SAMPLERS = {
    "normal": lambda rng: rng.normal(1e6, 3, 200),
    "log-normal": lambda rng: np.exp(3 * rng.normal(size=200)),
    "mostly zero": lambda rng: rng.exponential(size=200) * (rng.random(200) < 0.2),
    "three values": lambda rng: rng.integers(3, size=200) * 1e-9,
    "outlier": lambda rng: np.append(rng.normal(size=199), 99999),
    "many values": lambda rng: rng.normal(size=5000),
}


@pytest.mark.parametrize("name", COLUMN_SAMPLERS)
def test_spline_basis_is_centered_and_linear_beyond_its_knots(name):
    x = COLUMN_SAMPLERS[name](np.random.default_rng(0))
    counts = ValueCounts.from_column(x, np.ones(len(x)))
    warp = Warp.from_counts(counts)
    assert (np.diff(warp.apply(np.unique(x))) > 0).all()
    # A knot may equal a value only if several rows have it.
    assert all((x == knot).sum() != 1 for knot in warp.knots[[0, -1]])

    basis = create_spline_basis(0, None, counts, 8, has_line=False)
    values = basis.evaluate_values(x) * basis.sd
    np.testing.assert_allclose(values.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(stats.zscore(x) @ values / len(x), 0, atol=1e-4)
    for end, sign in (x.min(), -1), (x.max(), 1):
        beyond = basis.evaluate_values(end + sign * np.ptp(x) * np.arange(3))
        np.testing.assert_allclose(beyond[2] - beyond[1], beyond[1] - beyond[0], 1e-5, 1e-6)


def test_pilot_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    sds = [np.array([0.5, 0.2, 0.05]), np.array([0.5]), np.array([0.4, 0.1]), np.array([0.3, 0.3])]
    functions = screening.stack_functions(sds, [True, False, True, False])
    targets, weight = rng.normal(size=(30, 2)), rng.integers(1, 4, 30)
    pilot = screening._Pilot(functions, rng.normal(size=(30, 8)), targets, weight, 3, 0.7)
    point = rng.normal(0, 0.5, 12)
    expected = -approx_fprime(point, lambda p: -pilot.evaluate(p)[0], 1e-3)
    np.testing.assert_allclose(pilot.evaluate(point)[1], expected, rtol=0.02, atol=0.1)


@threadpool_limits.wrap(1)
def test_low_rank_map_whitens_a_gaussian():
    rng = np.random.default_rng(0)
    axes, scale = np.linalg.qr(rng.normal(size=(200, 3)))[0], np.exp(rng.normal(size=200))
    root = scale[:, None] * (np.eye(200) + axes * [-0.98, -0.9, 4] @ axes.T)
    x = root @ rng.normal(size=(200, 300))
    affine = LowRankMap.from_draws(x, np.linalg.solve(root @ root.T, x), 8, scale)
    assert np.linalg.cond(affine.invert(root.T + affine.center)) < 5 < np.linalg.cond(root) / 50


def test_single_precision_metric_has_the_value_and_derivative_of_its_map():
    rng = np.random.default_rng(0)
    axes, (center, scale, u) = np.linalg.qr(rng.normal(size=(30, 3)))[0].T, rng.random((3, 30))
    affine = LowRankMap(center, scale, axes, np.array([0.2, 0.7, 3]))
    metric = SmoothMetric(affine, None)
    with jax.enable_x64(True):
        value, jacobian = jax.jit(lambda u: (metric(u), jax.jacrev(metric.__call__)(u)))(u)
    np.testing.assert_allclose(value, affine(u), atol=1e-6)
    np.testing.assert_allclose(jacobian, (affine(np.eye(30)) - center).T, atol=1e-6)


@pytest.mark.parametrize("output_count", [1, 3])
@threadpool_limits.wrap(1)
def test_coordinates_standardize_a_gaussian_posterior(output_count):
    rng = np.random.default_rng(0)
    basis, sd, size = rng.normal(size=(7, 20)), np.exp(rng.normal(size=7)), 7 * output_count
    roots = rng.normal(size=(20, output_count, output_count))
    curvature, gradient = roots @ roots.mT, rng.normal(size=size)
    hessian = sum(np.kron(W, np.outer(x, x)) for W, x in zip(curvature, basis.T * sd, strict=True))
    expected_covariance = np.linalg.inv(hessian + np.eye(size))

    precision = Precision(basis * sd[:, None], curvature.T)
    mode = precision.solve(gradient, precision.factorize(3))
    np.testing.assert_allclose(mode, expected_covariance @ gradient, atol=1e-6)

    coordinates = Coordinates.from_information(np.ones((output_count, 7)), np.zeros((size, size)))
    mode = mode.reshape(-1, 7) * sd
    coordinates = coordinates.refit(precision.factorize(size), mode, sd, 2.0, 0.6)
    offsets = np.vstack([np.zeros(size), np.linalg.cholesky(expected_covariance).T])
    coef = mode + offsets.reshape(size + 1, -1, 7) * sd
    raw = coordinates.to_raw(coef, np.tile(sd, (size + 1, 1, 1)), 2.0)
    np.testing.assert_allclose((raw[1:] - raw[0]).T @ (raw[1:] - raw[0]), np.eye(size), atol=1e-8)

    # At other scales, the map must still have the stated inverse and Jacobian determinant.
    other_sd, raw = sd * np.exp(rng.normal(size=7)), pt.tensor(shape=mode.shape)
    outputs = coordinates.to_coef(raw, pt.constant(other_sd), 0.5)
    to_coef = pytensor.function([raw], outputs, mode=pytensor.compile.mode.Mode("py", None))
    points = np.vstack([np.zeros(size), np.eye(size)])
    coef = np.array([to_coef(point.reshape(mode.shape))[0] for point in points])
    restored = coordinates.to_raw(coef, np.tile(other_sd, (size + 1, 1, 1)), 0.5)
    np.testing.assert_allclose(restored, points, atol=1e-8)
    log_determinant = np.linalg.slogdet((coef[1:] - coef[0]).reshape(size, size))[1]
    log_prior = stats.norm.logpdf(to_coef(mode)[0], 0, other_sd).sum()
    np.testing.assert_allclose(to_coef(mode)[1], log_prior + log_determinant)


@pytest.fixture(scope="module")
def curves():
    """(model, X, y): a free smooth and a decreasing one, under default settings."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"hour": rng.uniform(0, 24, 300), "price": np.exp(rng.normal(size=300))})
    y = compute_curves(X) + rng.normal(0, 0.3, 300)
    X.loc[:19, "hour"] = np.nan
    settings = {"smooth_features": "auto", "monotonic_cst": {"price": -1}, "random_state": 0}
    return MonotonicOrdinalRegressor(**settings).fit(X, y), X, y


def compute_curves(X):
    return np.sin(X["hour"] / 2) - 2 * np.tanh(X["price"])


def test_band_covers_the_curves(curves):
    grid = pd.DataFrame({"hour": np.linspace(1, 23, 60), "price": np.resize([0.3, 1, 2, 4], 60)})
    lower, upper = np.quantile(curves[0].predict_draws(grid), [0.03, 0.97], axis=0)
    assert compute_curves(grid).between(lower, upper).mean() > 0.8
    assert np.mean(upper - lower) < 0.4
    assert curves[0].diagnostics_["divergences"] <= 4


def test_constrained_smooth_is_monotone_in_every_draw(curves):
    prices = np.concatenate([[-1e3, -5], np.geomspace(1e-3, 1e4, 300)])
    draws = curves[0].predict_draws(pd.DataFrame({"hour": 5.0, "price": prices}))
    assert (np.diff(draws) <= 1e-12).all()
    assert (draws[:, -1] < draws[:, -20]).all()


def test_smooth_continues_linearly_with_growing_uncertainty(curves):
    draws = curves[0].predict_draws(pd.DataFrame({"hour": [24.0, 30, 36, 42], "price": 1.0}))
    np.testing.assert_allclose(np.diff(draws, 2), 0, atol=1e-9)
    assert (np.diff(draws.std(axis=0)) > 0).all()


def test_missing_entry_of_a_smooth_has_the_variance_of_its_curve(curves):
    sd = curves[0].predict(pd.DataFrame({"hour": [5, np.nan], "price": 1.0}), return_std=True)[1]
    np.testing.assert_allclose(sd, [0.3, np.hypot(0.3, 0.5**0.5)], rtol=0.3)


def test_smooths_report_their_scales_and_importances(curves):
    model, X, _ = curves
    assert {"roughness[hour]", "smooth_effect[price]"} <= set(model.summary().index)
    assert not model.summary().index.str.contains("smooth_coef|shape_coef").any()
    assert model.prior_summary().loc["smooth_effect[price]", "prior"].endswith("negative")
    expected = [np.sin(X["hour"] / 2).std(), (2 * np.tanh(X["price"])).std()]
    np.testing.assert_allclose(model.feature_importances_, expected, rtol=0.15)


def test_smooths_survive_saving_and_pickling(curves, tmp_path):
    model, X, _ = curves
    model.save(tmp_path / "model.nc")
    for copy in skbayes.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict_interval(X[:30]), model.predict_interval(X[:30]))


def test_folds_and_prior_scales_share_a_density(curves):
    model, X, y = curves
    built_count = _build_density.cache_info().misses
    for scale, (train, _) in enumerate(KFold(30, shuffle=True, random_state=0).split(X)):
        if scale < 2:
            clone(model).set_params(intercept_scale=2 + scale).fit(X.iloc[train], y.iloc[train])
    assert _build_density.cache_info().misses == built_count


@pytest.mark.slow
def test_pymc_model_of_smooths_reproduces_the_predictions(curves):
    model, X, _ = curves
    trace = model.idata_.sel(draw=slice(0, 99))
    with model.to_pymc():
        options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        simulated = pm.sample_posterior_predictive(trace, random_seed=0, **options)
    mean, sd = model.predict(X, return_std=True)
    errors = (simulated.posterior_predictive["y"].mean(["chain", "draw"]) - mean) / sd
    assert abs(errors).max() < 4.5 / 400**0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"smooth_features": ["town"]}, "`smooth_features` names 'town', which is a factor"),
        ({"smooth_features": ["size"]}, "`smooth_features` names the column 'size'"),
        ({"smooth_features": "age"}, "`smooth_features` must be a list"),
        ({"smooth_features": ["age"], "offset_feature": "age"}, "'age'"),
        ({"interactions": ("age", "town")}, "must list pairs of columns.*'age'"),
        ({"interactions": iter([("age", "town")])}, "`interactions`.*not the iterator"),
        ({"smooth_features": iter(["age"])}, "`smooth_features`.*not the iterator"),
        ({"interactions": [("age", "age")]}, "one column with itself"),
        ({"interactions": [("age", "town")], "monotonic_cst": {"age": 1}}, "could reverse"),
    ],
)
def test_meaningless_settings_are_errors(settings, message):
    X = pd.DataFrame({"age": np.arange(30.0), "town": np.resize(["Ayr", "Bath"], 30)})
    with pytest.raises(ValueError, match=message):
        MonotonicOrdinalRegressor(**settings).fit(X, np.arange(30.0))


@threadpool_limits.wrap(1)
def test_additive_kernel_matches_its_closed_form():
    """Given the scales the model is Gaussian, so their posterior needs only importance sampling."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(40, 2)), rng.integers(2, size=40)])
    y = np.sin(2 * X[:, 0]) + X[:, 1] * (X[:, 2] - 0.5) + rng.normal(0, 0.8, 40)
    settings = {"standardize": False, "prior_scale": 1.0, "intercept_scale": 1.0}
    model = GPRegressor(kernel="additive", random_state=0, **settings).fit(X, y)
    term, basis, count = (
        model._state.model.predictor.terms[0],
        model._state.data["smooth_basis"],
        8000,
    )

    prior = {
        "smooth_scale": np.log2(1 + rng.lognormal(0, 1.4, (count, 3))) * [0.7, 0.4, 0.05],
        "relevance": np.log2(1 + rng.lognormal(0, 1.1, (count, 3))),
        "roughness": np.exp(0.28 * (rng.normal(size=(count, 2)) + rng.normal(size=(count, 1)))),
        "sigma": abs(rng.normal(size=(count, 1))),
    }
    exponents = np.column_stack([1 / prior["roughness"], np.ones(count)])

    def compute_sds(bases):
        sds = [b.sd[0] * (b.sd / b.sd[0]) ** exponents[:, [b.index]] for b in bases]
        sds = [sd * prior["relevance"][:, [index]] / 3**0.5 for index, sd in enumerate(sds)]
        return np.hstack([*sds, np.ones((count, 1))])

    orders = (term.products >= 0).sum(axis=1)
    products = compute_sds(term.product_bases)[:, term.products].prod(axis=2)
    mains = compute_sds(term.main_bases)[:, :-1] * prior["smooth_scale"][:, :1]
    variances = np.hstack([mains, products * prior["smooth_scale"][:, orders - 1]]) ** 2
    signal = 1 + (variances @ (basis.T[:, :, None] * basis.T[:, None]).reshape(-1, 1600))
    signal = signal.reshape(count, 40, 40)
    covariance = signal + prior["sigma"][:, :, None] ** 2 * np.eye(40)
    solved = np.linalg.solve(covariance, y)
    weights = special.softmax(-(solved @ y + np.linalg.slogdet(covariance)[1]) / 2)
    assert 1 / (weights @ weights) > 100

    prior["mean"] = np.einsum("sij,sj->si", signal[:, :6], solved)
    posterior = {name: model.idata_.posterior[name].values for name in [*prior][:-1]}
    for name, values in (posterior | {"mean": model.predict_draws(X[:6])}).items():
        convert = np.asarray if name == "mean" else np.log
        draws, reference = convert(values).reshape(4, 1000, -1), convert(prior[name])
        for chains, expected in zip(draws.transpose(2, 0, 1), reference.T, strict=True):
            variance = weights**2 @ (expected - weights @ expected) ** 2
            error = np.sqrt(variance + chains.var() / az.ess(chains, method="mean"))
            assert abs(chains.mean() - weights @ expected) < 4 * error, name


@pytest.mark.slow
def test_additive_kernel_mixes_on_nearly_separable_classes_without_a_retry(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_RETRY_COUNT", 0)
    X, y = load_breast_cancer(return_X_y=True)
    model = GPClassifier(random_state=0).fit(X[:180], y[:180])
    assert model.diagnostics_["min_ess"] > 800
    assert model.score(X[180:], y[180:]) > 0.9


@pytest.mark.slow
def test_additive_kernel_converges_without_noise():
    X, y = make_friedman1(700, n_features=6, random_state=0)
    model = GPRegressor(draws=400, random_state=0).fit(X[:200], y[:200])
    assert model.kernel_ == "additive"
    assert model.score(X[200:], y[200:]) > 0.995
    assert model.feature_importances_[5] < 0.05 * model.feature_importances_[:5].min()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [BayesianLogisticClassifier(interactions="auto"), GPClassifier()],
    ids=["interactions", "kernel"],
)
def test_screening_finds_a_pair_without_main_effects(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1400, 18))).add_prefix("x").assign(copy=lambda X: 2 * X["x0"])
    X["kind"] = rng.choice(["a", "b"], 1400)
    probability = special.expit(3 * X["x7"] * np.where(X["kind"] == "a", 1, -1))
    model.set_params(draws=300, random_state=0).fit(X[:400], rng.binomial(1, probability)[:400])
    assert abs(model.predict_proba(X[400:])[:, 1] - probability[400:]).mean() < 0.08
    assert set(X.columns[model.feature_importances_.argsort()[-2:]]) == {"x7", "kind"}
    assert "copy" not in model.idata_.posterior["relevance_feature"]
