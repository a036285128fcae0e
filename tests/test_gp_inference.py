"""The parts of GP inference that only affect speed, so that no check of a posterior sees them."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from benchmarks.tables import split_table
from benchmarks.workloads import load_classification_data
from skbayes import GPClassifier
from skbayes._backend.lowering import lower_formula
from skbayes._inference.gp.conditional import Conditional, get_vertices
from skbayes._inference.gp.estimate import PilotEstimate
from skbayes._inference.gp.inducing_points import set_inducing_points
from skbayes._inference.gp.propagation import propagate_sites
from skbayes._mcmc import sampler
from skbayes._model.normal_deviance import compute_normal_deviance
from skbayes._model.terms.gaussian_process import get_gp_term
from tests.test_kernels import specify


def test_normal_deviance_and_its_blocked_gradient_match_scipy():
    rng, size = np.random.default_rng(0), 100
    A, y = rng.normal(size=(size, size)) / 10, rng.normal(size=size)
    covariance = A @ A.T + np.eye(size)
    formula = lower_formula(lambda C, y: compute_normal_deviance(C, y, size))
    with jax.enable_x64(True):
        function = jax.jit(jax.value_and_grad(lambda C, y: formula((C + C.T) / 2, y), (0, 1)))
        deviance, (in_covariance, in_y) = jax.tree.map(np.asarray, function(covariance, y))
    log_density = stats.multivariate_normal(cov=covariance).logpdf(y)
    assert deviance == pytest.approx(-2 * log_density - size * np.log(2 * np.pi))
    solution = np.linalg.solve(covariance, y)
    assert_allclose(in_y, 2 * solution)
    expected = np.linalg.inv(covariance) - np.outer(solution, solution)
    assert_allclose(in_covariance, expected, atol=1e-10)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_conditional_is_exact_for_a_quadratic_potential(size):
    rng = np.random.default_rng(size)
    A, (typical_mean, mean) = rng.normal(size=(size, size)), rng.normal(size=(2, size))
    hessian = A @ A.T + np.eye(size)

    def evaluate(position, w, *arguments):
        return 7 + (w - position) @ hessian @ (w - position) / 2, {}

    conditional = Conditional.fit(lambda w: evaluate(typical_mean, w)[0], size)
    conditional = conditional._replace(contexts=tuple(get_vertices(size)))
    assert_allclose(conditional.factor @ conditional.factor.T, np.linalg.inv(hessian))
    target = SimpleNamespace(evaluate=evaluate)
    assert_allclose(conditional.compute_mean(target, mean, None, None), mean, atol=1e-4)


@pytest.mark.parametrize("class_count", [2, 3])
def test_propagated_means_match_importance_sampling(class_count):
    rng = np.random.default_rng(0)
    X, y = np.linspace(-2, 2, 6)[:, None], np.arange(6) * class_count // 6
    model, data = specify(GPClassifier(standardize=False, intercept_scale=1), X, y)
    data = data.with_rows(point_index=np.arange(6))
    model, data = set_inducing_points(model, data, np.arange(6), is_exact=True)
    term = get_gp_term(model)
    estimate = PilotEstimate.from_prior(term, data)._replace(mean=np.log([1.5, 3.0]))
    latent = propagate_sites(term, data, estimate).latent

    covariance = 1 + 9 * np.exp(-(((data["X"] - data["X"].T) / 1.5) ** 2) / 2)
    f = rng.multivariate_normal(np.zeros(6), covariance, (200_000, class_count - 1))
    log_likelihood = special.log_softmax(term.contrasts.T @ f, axis=1)[:, data["y"], np.arange(6)]
    expected = np.tensordot(special.softmax(log_likelihood.sum(axis=1)), f, 1).T
    assert abs(expected).max() > 2
    assert_allclose(latent, expected, atol=0.15)


@pytest.mark.exhaustive
def test_nearly_separable_classes_mix_without_a_retry(real_data, monkeypatch):
    real_data("glass")
    monkeypatch.setattr(sampler, "MAX_RETRY_COUNT", 0)
    model = GPClassifier(kernel="rbf", random_state=0).fit(*load_classification_data("glass"))
    assert model.diagnostics_["min_ess"] > 400


@pytest.mark.exhaustive
def test_repeated_rows_trap_no_chain(real_data):
    real_data("tables/titanic")
    X, _, y, _ = split_table("titanic")
    assert GPClassifier(random_state=0).fit(X, y).diagnostics_["min_ess"] > 400
