"""Interaction with the host process: workers, the user's JAX, signals, caches and memory."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading

import joblib
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate

from skbayes._backend.threads import get_thread_count
from skbayes._mcmc.progress import Progress
from skbayes.model_selection import LOOSearchCV

FIT_SOURCE = """
import numpy as np, skbayes
X = np.linspace(-1, 1, 40).reshape(20, 2) ** [1, 2]
model = skbayes.BayesianLogisticClassifier(prior_scale=1, random_state=0).fit(X, np.arange(20) > 8)
print(model.predict_proba(X).tolist())
"""


def run_python(*parts, **environment):
    code = "\n".join(map(textwrap.dedent, parts))
    inherited = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    options = {"env": inherited | environment, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, "-c", code], timeout=300, **options)
    assert not result.returncode, result.stderr
    assert not result.stderr
    return result.stdout


@pytest.mark.slow
def test_parallel_workers_match_serial_results(moons, moons_logistic):
    X, _, y, _ = moons
    grid = {"prior_scale": [0.5, 2]}

    def compute_scores(n_jobs):
        searches = (
            GridSearchCV(moons_logistic, grid, scoring="neg_log_loss", cv=2, n_jobs=n_jobs),
            LOOSearchCV(moons_logistic, grid, n_jobs=n_jobs),
        )
        fits = cross_validate(moons_logistic, X, y, cv=2, n_jobs=n_jobs, return_estimator=True)
        probabilities = [fit.predict_proba(X[:1])[0] for fit in fits["estimator"]]
        return probabilities + [
            search.fit(X, y).cv_results_["mean_test_score"] for search in searches
        ]

    def assert_worker_threads_are_limited():
        counts = joblib.Parallel(2)(joblib.delayed(get_thread_count)() for _ in range(2))
        assert max(counts) <= max(joblib.cpu_count() // 2, 1)

    serial = compute_scores(1)
    assert_array_equal(compute_scores(2), serial)
    assert_worker_threads_are_limited()
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        assert_array_equal(compute_scores(2), serial)
        assert_worker_threads_are_limited()


@pytest.mark.slow
def test_fit_preserves_process_state_and_tolerates_corrupt_cache(tmp_path):
    check_lazy_imports = """
        import sys, skbayes
        assert not {"jax", "pymc"} & set(sys.modules)
    """
    check_process_state = """
        import os, jax, warnings
        assert jax.numpy.ones(1).dtype == "float32" and "XLA_FLAGS" not in os.environ
        import pytensor.link.jax.dispatch
        assert jax.numpy.ones(1).dtype == "float64", "PyMC's own JAX samplers need this"
        warnings.simplefilter("ignore")
        if not os.fork():
            model.predict(X.repeat(50, axis=0))  # large enough to compile, were JAX usable
            try:
                model.fit(X, np.arange(20) > 9)
            except RuntimeError as error:
                os._exit("forked" not in str(error))
            os._exit(1)
        assert os.wait()[1] == 0
    """
    cache_environment = {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    expected = run_python(check_lazy_imports, FIT_SOURCE, check_process_state, **cache_environment)
    files = [path for path in tmp_path.rglob("*-cache") if "skbayes" in path.parts]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    configure_process = """
        import jax, resource, signal
        jax.config.update("jax_numpy_rank_promotion", "raise")
        jax.numpy.ones(3).sum()
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))  # smaller than any cache entry
    """
    assert run_python(configure_process, FIT_SOURCE, **cache_environment) == expected


@pytest.mark.slow
def test_fit_tolerates_unusable_cache_directory_and_reports_memory_limit(tmp_path):
    (tmp_path / "skbayes").write_text("a file at the cache directory's path")
    fit_with_memory_limit = """
        import psutil, resource
        limit = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            model.set_params(draws=100_000).fit(np.ones((20, 1000)), np.arange(20) > 8)
        except ValueError as error:
            print(error)
    """
    output = run_python(FIT_SOURCE, fit_with_memory_limit, XDG_CACHE_HOME=str(tmp_path))
    assert "GB is available" in output
    assert "at most draws=" in output


def test_keyboard_interrupt_preserves_fitted_state(moons, moons_logistic, monkeypatch):
    X, _, y, _ = moons
    model, iteration_counts, interrupt_lock = clone(moons_logistic).fit(X, y), [], threading.Lock()

    def interrupt_on_update(progress, iterations, divergences):
        iteration_counts.append(iterations)
        if sum(iteration_counts) > 5000 and interrupt_lock.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(Progress, "update", interrupt_on_update)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    with pytest.raises(KeyboardInterrupt):
        model.set_params(draws=1_000_000).fit(X, 1 - y)
    assert sum(iteration_counts) < 1_000_000  # out of 4,000,000
    expected = moons_logistic.predict_proba(X)
    assert_array_equal(model.predict_proba(X), expected)
    assert_array_equal(model.set_params(draws=1000).fit(X, y).predict_proba(X), expected)


@pytest.mark.slow
def test_memory_is_bounded_over_repeated_fits(moons_logistic):
    rng, resident_bytes = np.random.default_rng(0), []
    model = clone(moons_logistic).set_params(chains=1)
    for _ in range(2):
        for n_rows in rng.integers(97, 112, 100):
            X = rng.normal(size=(n_rows, 2))
            model.fit(X, X[:, 0] > rng.logistic(size=n_rows)).predict_proba(X)
        gc.collect()
        resident_bytes.append(psutil.Process().memory_info().rss)
    assert resident_bytes[1] - resident_bytes[0] < 30e6
