"""GP-specific behavior: the low-rank path, length scales, joint draws and hard inputs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_moons

from benchmarks.workloads import generate_smooth_boundary
from skbayes import GPClassifier, load
from skbayes._inference.gp import fit as gp_fit
from skbayes._model.kernels import KERNELS, Kernel
from skbayes._model.kernels.base import Hyperparameter
from skbayes._model.terms.gaussian_process import JITTER, GaussianProcessTerm
from skbayes._posterior.gp_residual import DrawGroups, ResidualSampler
from skbayes.exceptions import SamplingWarning
from tests.conftest import make_survey


def make_sine_data(n_rows, frequency):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (n_rows, 1))
    return X, 3 * np.sin(2 * np.pi * frequency * X[:, 0]) > rng.logistic(size=n_rows)


@pytest.mark.slow
def test_inducing_points_match_exact_gp_and_revert_to_prior():
    X, y = make_moons(160, noise=0.3, random_state=0)
    X_extrapolated = np.column_stack([np.linspace(2.5, 5, 10), np.zeros(10)])
    X_new = np.vstack([make_moons(100, noise=0.3, random_state=1)[0], X_extrapolated, [[50, 50]]])
    exact = GPClassifier(approximation="exact", random_state=0).fit(X, y)
    model = clone(exact).set_params(approximation="inducing").fit(X, y)
    assert (model.approximation_, exact.approximation_) == ("inducing", "exact")
    assert model.rank_ <= 64
    assert abs(model.predict_proba(X_new) - exact.predict_proba(X_new)).mean() < 0.01
    actual, expected = (
        special.logit(fit.predict_draws(X_extrapolated)[..., 0]) for fit in (model, exact)
    )
    assert_allclose(stats.iqr(actual, axis=0), stats.iqr(expected, axis=0), rtol=0.2)
    assert model.loo().elpd == pytest.approx(exact.loo().elpd, abs=1.5)
    lower, upper = model.predict_proba_interval(X_new)[-1, 1]
    assert lower < 0.02 < 0.98 < upper


@pytest.mark.exhaustive
def test_rank_increases_with_frequency_and_warns_at_maximum(monkeypatch):
    model = GPClassifier(approximation="inducing", chains=2, random_state=0)
    monkeypatch.setattr(gp_fit, "INITIAL_RANK", 4)
    monkeypatch.setattr(gp_fit, "RANKS", (4, 8, 16, 32, 64))
    # A whole period identifies the length scale. Less would leave the rank to the prior's tail.
    assert model.fit(*make_sine_data(400, 1)).rank_ < model.fit(*make_sine_data(400, 6)).rank_
    monkeypatch.setattr(gp_fit, "RANKS", (4, 8))
    with pytest.warns(SamplingWarning, match=r"8 inducing points, the maximum"):
        model.set_params(length_scale_prior=0.05).fit(*make_sine_data(200, 4))


@pytest.mark.slow
def test_default_rank_meets_its_tolerance_when_length_scales_are_uncertain():
    """At their posterior mean 32 points appear to suffice, with a probability error of 0.01."""
    X, y = generate_smooth_boundary(400, 3)
    X_test = generate_smooth_boundary(1000, 3, seed=1)[0]
    model = GPClassifier(random_state=0).fit(X, y)
    exact = GPClassifier(approximation="exact", draws=500, random_state=1).fit(X, y)
    assert model.approximation_ == "inducing"
    assert abs(model.predict_proba(X_test) - exact.predict_proba(X_test)).mean() < 0.005


@pytest.mark.slow
def test_ard_identifies_informative_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(32, 5))
    model = GPClassifier(kernel="matern52", ard=True, length_scale_prior=1.0, random_state=0)
    length_scales = model.fit(X, X[:, 2] ** 2 > 0.5).summary().filter(like="length", axis=0)["mean"]
    assert length_scales.idxmin() == "length_scale[x2]"


@pytest.mark.slow
def test_duplicate_rows_and_dense_grids_are_numerically_stable(moons, moons_gp):
    X, _, y, _ = moons
    X, y = np.vstack([X, X[:2], X[:1]]), np.concatenate([y, 1 - y[:2], y[:1]])
    model = clone(moons_gp).set_params(draws=1000).fit(X, y)
    grid = np.column_stack([np.linspace(-1, 2, 500), np.zeros(500)])
    assert np.isfinite(model.predict_draws(grid, 100)).all()
    training_probabilities = 1 / (1 + np.exp(-model.idata_.posterior["f"].values))
    assert_allclose(
        model.predict_proba(X)[:, 1], training_probabilities.mean(axis=(0, 1)), atol=0.01
    )


@pytest.mark.slow
def test_weighted_duplicate_rows_recover_class_proportions():
    """Rows with equal X share one f, so large weights fix it at their empirical log odds."""
    x = np.linspace(-2, 2, 12)
    proportion = 1 / (1 + np.exp(-2 * np.sin(2 * x)))
    X, y = np.tile(x, 2)[:, None], np.repeat([1, 0], 12)
    model = GPClassifier(random_state=0).fit(X, y, 2500 * np.append(proportion, 1 - proportion))
    assert model.rank_ == 12
    assert_allclose(model.predict_proba(X[:12])[:, 1], proportion, atol=0.01)  # one standard error
    assert_allclose(model.loo().elpd_i, np.log(np.append(proportion, 1 - proportion)), rtol=0.1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("n_rows", [100, 600])
def test_random_labels_give_probability_one_half(n_rows):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(n_rows, 2)), rng.integers(2, size=n_rows)
    model = GPClassifier(random_state=0).fit(X, y)
    assert abs(model.predict_proba(X)[:, 1] - 0.5).mean() < 2 * n_rows**-0.5


@pytest.mark.slow
def test_oversmooth_basis_is_replaced(monkeypatch):
    sample_latent, basis_length_scales = gp_fit.sample_latent, []

    def sample_with_biased_estimate(model, data, estimate, settings, rng):
        """Report a length scale of 1, instead of about 0.27, until the first full fit."""
        run, estimate = sample_latent(model, data, estimate, settings, rng)
        if settings.retry:
            basis_length_scales.append(data["basis_hyperparameters"])
        if not basis_length_scales:
            estimate = estimate._replace(mean=np.array([0, estimate.mean[1]]))
        return run, estimate

    monkeypatch.setattr(gp_fit, "sample_latent", sample_with_biased_estimate)
    monkeypatch.setattr(gp_fit, "INITIAL_RANK", 32)
    monkeypatch.setattr(gp_fit, "RANKS", (32,))
    X, y = make_sine_data(400, 3)
    model = GPClassifier(chains=2, random_state=0).fit(X, y)
    assert basis_length_scales[-1] < 0.5 < basis_length_scales[0]
    truth = 1 / (1 + np.exp(-3 * np.sin(6 * np.pi * X[:, 0])))
    assert abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.06


@pytest.mark.exhaustive
def test_low_rank_softmax_recovers_true_probabilities(tmp_path):
    """The predictions must also be identical after `save` and `load`."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (4500, 1))
    truth = special.softmax(np.hstack([2 * np.sin(2 * X), X, 0 * X]), axis=1)
    y = rng.multinomial(1, truth).argmax(axis=1)
    model = GPClassifier(chains=2, draws=500, random_state=0).fit(X, y)
    assert model.approximation_ == "inducing"
    assert abs(model.predict_proba(X[:200]) - truth[:200]).mean() < 0.02
    model.save(tmp_path / "model.nc")
    assert_array_equal(load(tmp_path / "model.nc").predict_draws(X[:2]), model.predict_draws(X[:2]))


@dataclass(frozen=True, kw_only=True)
class LinearPlusCauchy(Kernel):
    """Nonstationary, with only the required methods."""

    name = "linear_plus_cauchy"

    @property
    def hyperparameters(self):
        return (Hyperparameter("length_scale"),)

    def compute_matrix(self, A, B, values, dtype):
        squared = pt.sqr((A[:, None] - B[None]) / values["length_scale"][0]).sum(axis=-1)
        return (0.1 * A @ B.T + 1 / (1 + squared)).astype(dtype)

    def compute_diagonal(self, A, values):
        return 0.1 * (A * A).sum(axis=1) + 1


def compute_reference_kernel(name, A, B, length_scale):
    r = cdist(A / length_scale, B / length_scale)
    return {
        "rbf": lambda: np.exp(-(r**2) / 2),
        "matern12": lambda: np.exp(-r),
        "matern32": lambda: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        "matern52": lambda: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
        "linear_plus_cauchy": lambda: 0.1 * A @ B.T + 1 / (1 + r**2),
    }[name]()


def compute_conditional(name, X, Z, length_scale):
    """The matrix from f(Z) to the mean of f(X), and the covariance of f(X), at amplitude 1."""
    cross = compute_reference_kernel(name, X, Z, length_scale)
    gram = compute_reference_kernel(name, Z, Z, length_scale) + JITTER * np.eye(len(Z))
    regression = np.linalg.solve(gram, cross.T).T
    return regression, compute_reference_kernel(name, X, X, length_scale) - regression @ cross.T


def make_probe_rows(Z):
    """Rows at, near, beyond and far from the points Z. The last two are nearly equal."""
    near = [Z[0], Z[1] + 0.05, Z[1] + 0.1, Z[1] - 0.05]
    return np.array([*near, [3, 0], [3.4, 0.3], [-3, 1], [50, 50.6], [50, 50], [50, 50 + 1e-6]])


def assert_covariance_matches(samples, expected):
    """Zero-mean `samples` (draws, rows), to within 4.5 Monte Carlo standard errors."""
    products = samples[:, :, None] * samples[:, None]
    variance = np.outer(np.diag(expected), np.diag(expected))
    # The random features add an error like that of 16 groups of 288 draws, off the diagonal.
    error = np.sqrt(products.var(axis=0) / len(samples) + (variance - expected**2) / 4608)
    assert (abs(products.mean(axis=0) - expected) / error).max() < 4.5


@pytest.mark.parametrize(
    ("name", "class_shape"),
    [
        ("rbf", (3,)),
        ("matern12", ()),
        *(
            pytest.param(name, (), marks=pytest.mark.slow)
            for name in ("matern32", "matern52", None)
        ),
    ],
)
def test_residual_correlations_match_closed_form(name, class_shape):
    kernel = KERNELS[name](column_count=2, ard=True) if name else LinearPlusCauchy(column_count=2)
    length_scale, draw_count = np.array([0.8, 1.3] if name else [0.8]), 3999
    term = GaussianProcessTerm(
        kernel=kernel, class_shape=class_shape, has_intercept=False, inducing_count=32
    )
    points, mask = np.random.default_rng(0).uniform(-2, 2, (32, 2)), 1.0 * (np.arange(32) < 30)
    gram = compute_reference_kernel(kernel.name, points, points, length_scale)
    factor = np.linalg.cholesky(gram * np.outer(mask, mask) + np.diag(1 - mask + JITTER))
    groups = DrawGroups(
        np.arange(draw_count) % 16, np.tile(length_scale, (16, 1)), np.tile(factor, (16, 1, 1))
    )
    X = make_probe_rows(points)
    sampler = ResidualSampler.create(term, {"points": points, "mask": mask}, groups, seed=0)
    scores = sampler.sample_scores(X)
    assert scores.shape == (len(X), *class_shape, draw_count)
    assert abs(scores[-1] - scores[-2]).max() < 0.05
    assert stats.kstest(scores[1].ravel(), "norm").pvalue > 0.001

    covariance = compute_conditional(kernel.name, X, points[:30], length_scale)[1]
    correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    expected = np.kron(correlation, np.eye(*class_shape or (1,)))  # the classes are independent
    assert_covariance_matches(scores.reshape(-1, draw_count).T, expected)


def test_predict_draws_match_closed_form_conditional_in_any_batch(moons, moons_gp):
    Z, posterior = moons[0], moons_gp.idata_.posterior
    X = make_probe_rows(Z)
    batch = np.vstack([X[:-1], moons[1][:60], X[-1:]])  # the last row is in a second block
    draws = moons_gp.predict_draws(batch, 2000)[:, [*range(len(X) - 1), -1]]
    assert_allclose(moons_gp.predict_draws(X[::-1], 2000)[:, ::-1], draws, rtol=1e-6)
    assert_allclose(moons_gp.predict_draws(X[-1:], 2000), draws[:, -1:], rtol=1e-6)

    latent, residuals = np.log(draws[..., 1] / draws[..., 0]), []
    f, length_scale, amplitude = (
        posterior[name].values.reshape(8000, -1)[np.linspace(0, 7999, 2000).astype(int)]
        for name in ("f", "length_scale", "amplitude")
    )
    groups = moons_gp._get_posterior(2000)._factorize_groups()  # these share a covariance
    for index in range(2000):
        regression = compute_conditional("rbf", X, Z, length_scale[index])[0]
        residuals.append((latent[index] - regression @ f[index]) / amplitude[index])
    covariances = [compute_conditional("rbf", X, Z, own)[1] for own in groups.hyperparameters]
    expected = np.mean(covariances, axis=0)
    assert_covariance_matches(np.array(residuals), expected)
    assert np.corrcoef(latent[:, -2:].T)[0, 1] > 1 - 1e-9


def test_summary_lists_each_hyperparameter_once(moons_gp):
    expected = ["length_scale[x0]", "length_scale[x1]", "amplitude"]
    assert moons_gp.summary().index.tolist() == expected


def test_latent_draws_are_joint_and_give_the_probabilities(moons_gp):
    X = [[9.0, 9.0], [9.0, 9.01], [-9.0, 9.0]]
    latent = moons_gp.predict_latent(X)
    correlations = np.corrcoef(latent.T)[0]
    assert correlations[1] > 0.99
    assert abs(correlations[2]) < 0.1
    assert_allclose(special.expit(latent), moons_gp.predict_draws(X)[..., 1], atol=1e-6)


def test_sampled_outcomes_share_the_latent_draw(moons_gp):
    X = np.column_stack([np.full(100, 50), 50 + 1e-6 * np.arange(100)])
    probabilities = moons_gp.predict_draws(X, 2000)[:, 0, 1]
    errors = moons_gp.sample_y(X, 2000).mean(axis=1) - probabilities
    assert errors.std() < 0.05  # the largest binomial sd of 100 rows


def make_incomplete_table(row_count, class_count, seed):
    """X with a date column, the same X with 20% of three columns missing, and y."""
    X, rng = make_survey(row_count, seed)[0], np.random.default_rng(seed + 1)
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1000, size=row_count), "D")
    signal = 1.5 * X["age"] + X["grade"].cat.codes - 1.5 + (X["day"].dt.year - 2021)
    signal += X["town"].map({"Ayr": -1.5, "Bath": 0, "Cork": 1.5}) + rng.logistic(size=row_count)
    y = np.digitize(signal, [0] if class_count == 2 else [-1.3, 1.3])
    return X, X.mask(rng.random(X.shape) < [0.2, 0.2, 0.2, 0]), y


def get_interval_widths(model, X):
    return np.diff(model.predict_proba_interval(X), axis=-1).mean(axis=(1, 2))


@pytest.fixture(scope="module", params=[2, 3])
def incomplete_gp(request):
    _, X, y = make_incomplete_table(120, request.param, 0)
    return GPClassifier(kernel="rbf", chains=2, draws=512, random_state=0).fit(X, y), X


@pytest.mark.exhaustive
@pytest.mark.parametrize("column", ["age", "grade", "town", "day"])
def test_missing_entry_widens_interval(incomplete_gp, column):
    model, X = incomplete_gp[0], make_incomplete_table(64, 2, 10)[0]
    missing = X.assign(**{column: X[column].mask(np.ones(len(X), bool))})
    known_widths, widths = get_interval_widths(model, X), get_interval_widths(model, missing)
    assert widths.mean() > 1.05 * known_widths.mean()
    assert_allclose(model.predict_draws(missing).mean(0), model.predict_proba(missing), atol=0.03)


@pytest.mark.slow
def test_unseen_level_widens_interval(incomplete_gp):
    model, X = incomplete_gp[0], make_incomplete_table(64, 2, 10)[0]
    widths = get_interval_widths(model, X.assign(town="Derry"))
    for town in ("Ayr", "Bath", "Cork"):
        assert widths.mean() > 1.05 * get_interval_widths(model, X.assign(town=town)).mean()


@pytest.mark.slow
def test_incomplete_rows_are_calibrated(incomplete_gp):
    model = incomplete_gp[0]
    complete, X, y = make_incomplete_table(1200, len(model.classes_), 10)
    rows = X.isna().any(axis=1).to_numpy()

    def compute_overconfidence(table):
        probabilities = model.predict_proba(table[rows])
        return probabilities.max(axis=1) - (probabilities.argmax(axis=1) == y[rows])

    # One small training set also miscalibrates the complete rows, so those are the reference.
    difference = compute_overconfidence(X) - compute_overconfidence(complete)
    assert abs(difference.mean()) < 3 * stats.sem(difference)


@pytest.mark.slow
def test_incomplete_rows_do_not_depend_on_batch(incomplete_gp):
    model, X = incomplete_gp[0], incomplete_gp[1][:70].copy()
    X.loc[[0, 1, 66], "day"] = pd.NaT
    X.loc[[0, 2, 66, 67], "town"] = [None, "Derry", "Derry", None]
    X.loc[[1, 2], "age"] = np.nan
    for predict in (model.predict_proba, model.predict_proba_interval):
        expected = predict(X)
        for index in (0, 1, 2, 66, 67):
            assert_allclose(predict(X.iloc[[index]])[0], expected[index], rtol=1e-6)


def test_nan_in_complete_column_averages_over_training_values(moons, moons_gp):
    values = moons[0][:, 0]
    for other in (-0.5, 0.3, 2.0):
        X = np.column_stack([values, np.full(len(values), other)])
        expected = moons_gp.predict_proba(X).mean(axis=0)
        assert_allclose(moons_gp.predict_proba([[np.nan, other]])[0], expected, atol=0.02)


@pytest.mark.slow
def test_one_outlier_does_not_change_default_fit(moons):
    X, X_test, y, _ = moons
    expected = GPClassifier(random_state=0).fit(X, y).predict_proba(X_test)
    model = GPClassifier(random_state=0).fit(np.vstack([X, [99999, 0]]), np.append(y, 1))
    assert abs(model.predict_proba(X_test) - expected).mean() < 0.03
