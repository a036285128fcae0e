"""The sampler: compilation, drivers, seeding, diagnostics, retries and progress."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import arviz as az
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from benchmarks.agreement import compute_max_gap
from skbayes import BayesianLogisticClassifier
from skbayes._backend import devices
from skbayes._inference.linear import blocks
from skbayes._mcmc import drivers, progress, sampler
from skbayes._mcmc.diagnostics import compute_rhat_and_ess
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.splitmix import SPLITMIX, sample_normal
from skbayes.exceptions import SamplingWarning
from tests.conftest import get_predictions


@pytest.mark.slow
def test_second_search_compiles_nothing(fitted):
    model, X, y = fitted
    model, events = clone(model).set_params(draws=500), []

    def record_event(event, duration, **details):
        events.extend([details] * ("/compile/" in event))

    GridSearchCV(model, {"prior_scale": [1.0]}, cv=2).fit(X, y)
    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        search = GridSearchCV(model, {"prior_scale": [0.3, 2]}, cv=3, error_score="raise")
        search.fit(X[2:], y[2:]).predict_proba(X[:17])
        assert not events
        jax.jit(lambda x: x + 1)(1.0)
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.mark.slow
@pytest.mark.parametrize("fitted", ["GPClassifier", "MonotonicOrdinalRegressor"], indirect=True)
def test_batched_driver_samples_the_same_posterior(fitted, monkeypatch):
    model, X, y = fitted
    monkeypatch.setattr(drivers, "is_batched", lambda device: True)
    monkeypatch.setattr(drivers, "MAX_COST_PER_CALL", 1e6)  # so that calls end on their budget
    monkeypatch.setattr(drivers, "MAX_BATCH_CHAIN_COUNT", 16)
    batched = clone(model).set_params(draws=999).fit(X, y).idata_
    assert compute_max_gap(model.idata_.posterior, batched.posterior) < 4
    assert batched.sample_stats["step_size"].shape == (4, 999)
    assert len(np.unique(batched.sample_stats["step_size"])) == 1


@pytest.mark.slow
def test_chains_that_share_passes_sample_the_same_posterior(moons, moons_logistic, monkeypatch):
    monkeypatch.setattr(blocks, "MIN_SIZE", 0)
    monkeypatch.setattr(blocks, "MIN_SHARED_PASS_SIZE", 0)
    batched = clone(moons_logistic).fit(moons[0], moons[2]).idata_
    assert compute_max_gap(moons_logistic.idata_.posterior, batched.posterior) < 4
    assert batched.posterior["intercept"].shape == (4, 1000)


@pytest.mark.parametrize(("trend", "start_effect"), [(0, 0), (1, 0), (0, 1)])
def test_rhat_of_forks_detects_a_trend_and_the_initial_point(trend, start_effect):
    def run(chains, metric, length, *options):
        values = np.random.default_rng(0).normal(size=(128, length))
        values += trend * np.linspace(0, 1, length) + start_effect * chains.position
        return chains, drivers.Window({"diverging": 0 * values}, {"x": values}, *[None] * 4)

    rng = np.random.default_rng(0)
    chains = ChainState.create(np.array([[0], [0.2], [0.4], [0.6]]), np.zeros((4, 0)), rng)
    driver = SimpleNamespace(run=run, progress=progress.Progress(False))
    settings = sampler.SamplerSettings(1000, 4, "auto", 0.8, "cpu", False)
    adapter = SimpleNamespace(metric=None)
    result = sampler._Sampler(driver, adapter, chains.fork(32, rng), settings, {}).sample_draws(1)
    assert result.draws["x"].shape == (4, 1000)
    assert (result.diagnostics.max_rhat > 1.01) == bool(trend or start_effect)


def test_device_memory_limits_the_forks_and_refuses_a_fit(moons, moons_logistic, monkeypatch):
    chains = ChainState.create(np.zeros((4, 10)), np.zeros((4, 0)), np.random.default_rng(0))

    def choose_fork_count(free_bytes):
        device = SimpleNamespace(
            memory_stats=lambda: {"bytes_limit": free_bytes, "bytes_in_use": 0}
        )
        return drivers.BatchedDriver(None, None, 1e6, device, None).choose_fork_count(chains, 1000)

    assert [choose_fork_count(size) for size in (8e10, 6e8, 1e6)] == [32, 4, 1]
    monkeypatch.setattr(devices, "get_free_memory", lambda device: 100)
    with pytest.raises(ValueError, match=r"GB is free\. Use device='cpu'"):
        clone(moons_logistic).fit(moons[0], moons[2])


def test_driver_does_not_modify_the_chain_state(moons, moons_logistic, monkeypatch):
    run, calls = drivers.ChainDriver.run, []

    def run_twice(driver, chains, *arguments):
        first, second = run(driver, chains, *arguments), run(driver, chains, *arguments)
        np.testing.assert_equal(tuple(first[0]), tuple(second[0]))
        calls.append((first[0].position != chains.position).all())
        return first

    monkeypatch.setattr(drivers.ChainDriver, "run", run_twice)
    clone(moons_logistic).fit(moons[0], moons[2])
    assert calls
    assert all(calls)


def test_missing_gpu_raises(moons):
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    with pytest.raises(ValueError, match="no GPU"):
        BayesianLogisticClassifier(device="gpu").fit(moons[0], moons[2])


def test_draws_depend_only_on_the_seed(fitted, monkeypatch):
    model, X, y = fitted
    expected = get_predictions(model, X)
    with ThreadPoolExecutor(1) as pool:
        assert_array_equal(
            get_predictions(pool.submit(clone(model).fit, X, y).result(), X), expected
        )
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    global_state = np.random.get_state()[1:3]  # noqa: NPY002
    assert_array_equal(get_predictions(clone(model).fit(X, y), X), expected)
    np.testing.assert_equal(np.random.get_state()[1:3], global_state)  # noqa: NPY002
    other = clone(model).set_params(random_state=1).fit(X, y)
    assert (get_predictions(other, X) != expected).all()


def test_splitmix_matches_the_published_stream_and_splits_independently():
    with jax.enable_x64(True):
        key = jax.random.key(1234567, impl=SPLITMIX)
        first = jax.random.bits(key, (2,), np.uint64).tolist()
        children = jax.vmap(lambda k: sample_normal(k, (3,)))(jax.random.split(key, 20_000))
    assert first == [6457827717110365317, 3203168211198807973]
    children = np.asarray(children)
    assert stats.kstest(children.ravel(), stats.norm.cdf).pvalue > 0.001
    correlations = np.corrcoef(np.hstack([children[1:], children[:-1]]).T)
    assert_allclose(correlations, np.eye(6), atol=4 / 20_000**0.5)


@pytest.mark.parametrize(("autocorrelation", "offset"), [(0, 0), (0.9, 0), (-0.4, 0), (0.5, 1)])
def test_diagnostics_match_arviz(autocorrelation, offset):
    noise = np.random.default_rng(0).standard_t(3, (4, 501))
    series = signal.lfilter([1], [1, -autocorrelation], noise)
    series[0] += offset
    rhat, ess = compute_rhat_and_ess(series[None])[:, 0]
    assert rhat == pytest.approx(float(az.rhat(series)), abs=1e-4)
    assert ess == pytest.approx(float(az.ess(series)), rel=0.02)


def test_low_ess_triggers_retry_or_single_warning(moons, moons_logistic, monkeypatch):
    sample_window = sampler._Sampler.sample_window

    def repeat_draws_unless_thinned(self, draw_count, thinning):
        window = sample_window(self, draw_count, thinning)
        for values in window.variables.values() if thinning == 1 else ():
            values[:] = values[..., np.arange(draw_count) // 100]
        return window

    monkeypatch.setattr(sampler._Sampler, "sample_window", repeat_draws_unless_thinned)
    model = clone(moons_logistic).fit(moons[0], moons[2])
    assert model.diagnostics_["min_ess"] > 400
    assert compute_max_gap(model.idata_.posterior, moons_logistic.idata_.posterior) < 4
    monkeypatch.setattr(sampler, "MAX_RETRY_COUNT", 0)
    with pytest.warns(SamplingWarning, match=r"min_ess=.*increase `draws` \(now 1000\)") as caught:
        model.fit(moons[0], moons[2])
    assert len(caught) == 1


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("setting", "stream", "is_long", "is_displayed"),
    [
        (True, io.StringIO, False, True),
        ("auto", Terminal, True, True),
        ("auto", Terminal, False, False),
        ("auto", io.StringIO, True, False),
        (False, Terminal, True, False),
    ],
)
def test_progress_bar(
    moons, moons_logistic, monkeypatch, capsys, setting, stream, is_long, is_displayed
):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0 if is_long else 1000)
    clone(moons_logistic).set_params(progressbar=setting).fit(moons[0], moons[2])
    text, parts = sys.stderr.getvalue(), ("warm-up", "drawing", "divergences=0", "100%")
    assert bool(text) == is_displayed
    assert all(part in text for part in parts) == is_displayed
    assert not capsys.readouterr().out


@pytest.mark.filterwarnings("error")
def test_diagnostics_of_tied_and_constant_draws():
    tied = np.random.default_rng(0).normal(size=(4, 100)).repeat(5, axis=1).round(1)
    stuck = np.arange(4.0)[:, None] + 0 * tied
    rhat, ess = compute_rhat_and_ess(np.stack([tied, 0 * tied, stuck]))
    assert ess[0] == pytest.approx(float(az.ess(tied)), rel=1e-3)
    assert rhat[1] == 1
    assert rhat[2] > 2


@pytest.mark.parametrize(("offset", "outlier"), [(0, -1e18), (0, 1e18), (1e13, 0)])
def test_ranks_keep_their_resolution_beside_an_outlier_or_an_offset(offset, outlier):
    chains = np.random.default_rng(0).normal(offset, 1, (4, 200)) + np.arange(4)[:, None]
    chains[0, 0] += outlier
    rhat, ess = compute_rhat_and_ess(chains[None])[:, 0]
    assert rhat == pytest.approx(az.rhat(chains), rel=1e-3)
    assert ess == pytest.approx(az.ess(chains), rel=0.05)
