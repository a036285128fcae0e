"""Lowering, compilation, the disk cache, devices and threads, without any estimator."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

from skbayes._backend import disk_cache, threads
from skbayes._backend.compilation import compile_function, run_compiled
from skbayes._backend.devices import find_device, is_batched, use_device
from skbayes._backend.lowering import clear_model_cache, evaluate_formula, lower_model
from skbayes._backend.padding import get_padded_row_count, get_padded_size, pad_array
from skbayes._backend.threads import get_thread_count, map_in_threads, single_threaded_blas

ARRAYS = {"X": np.arange(12.0).reshape(3, 4) / 10, "y": np.array([0.5, -1.0, 2.0])}


@dataclass(frozen=True)
class ToyModel:
    hyperparameters: tuple[str, ...] = ("sigma", "scale")

    @property
    def dims(self):
        return {"sigma": (), "coef": ("feature",)}

    def build(self, arrays):
        with pm.Model(model=None) as model:
            X, y = pm.Data("X", arrays["X"]), pm.Data("y", arrays["y"])
            scale, sigma = pm.HalfNormal("scale"), pm.HalfNormal("sigma", 2)
            intercept, raw = pm.Normal("intercept"), pm.Normal("raw", shape=(2, 2))
            mean = intercept + X @ pm.Deterministic("coef", scale * raw.reshape((4,)))
            pm.Potential("likelihood", pm.logp(pm.Normal.dist(mean, sigma), y))
        return model


def run_python(*parts, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_"))}
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))],
        env=inherited | environment,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not result.returncode, result.stderr
    assert not result.stderr
    return result.stdout


# Lowering


@pytest.mark.parametrize("hyperparameters", [("sigma", "scale"), ()])
def test_density_matches_scipy_with_hyperparameters_in_declared_order(hyperparameters):
    density = lower_model(ToyModel(hyperparameters), ARRAYS)
    sigma, scale, intercept, raw = 0.7, 1.9, 0.3, np.array([0.1, -0.2, 0.4, 0.5])
    scales = np.log([sigma, scale] if hyperparameters else [scale, sigma])
    vectors = np.split(np.hstack([scales, intercept, raw]), [len(hyperparameters)])

    def evaluate(hyperparameters, position, arrays):
        constants = density.prepare(arrays)
        return density.evaluate(position, constants, density.factorize(hyperparameters, constants))

    log_density, reported = run_compiled(evaluate, *vectors, ARRAYS)
    expected = (
        stats.halfnorm.logpdf([sigma, scale], scale=[2, 1]).sum()
        + scales.sum()
        + stats.norm.logpdf([intercept, *raw]).sum()
        + stats.norm.logpdf(ARRAYS["y"], intercept + ARRAYS["X"] @ (scale * raw), sigma).sum()
    )
    assert log_density == pytest.approx(expected, rel=1e-7)
    assert list(reported) == ["sigma", "coef"]
    assert_allclose(reported["coef"], scale * raw, rtol=1e-14)
    assert density.size == len(vectors[1])
    assert_array_equal(vectors[1][density.get_indices("raw")], raw)
    assert len(density.get_indices("sigma")) == (not hyperparameters)


def test_model_cache_ignores_sizes_and_key_order_but_not_dtypes():
    density = lower_model(ToyModel(), ARRAYS)
    assert lower_model(ToyModel(), {"y": np.ones(9), "X": np.ones((9, 4))}) is density
    assert lower_model(ToyModel(), ARRAYS | {"y": np.ones(3, int)}) is not density
    clear_model_cache()
    assert lower_model(ToyModel(), ARRAYS) is not density


def test_formula_is_traced_once_per_equal_instance_and_shape():
    traced_shapes = []

    def formula(model, values):
        traced_shapes.append(values["x"].type.shape)
        return pt.exp(values["x"]) * len(model.hyperparameters)

    for size in 2, 2, 3:
        result = evaluate_formula(formula, ToyModel(), {"x": np.ones(size)})
        assert_allclose(result, np.full(size, 2 * np.e), rtol=1e-15)
    assert traced_shapes == [(2,), (3,)]


RESHAPE = """
    import jax, numpy as np
    from skbayes._backend.lowering import evaluate_formula

    def check_reshape(size):
        x = np.arange(2.0 * size).reshape(2, size)
        result = evaluate_formula(lambda _, x: x.reshape((size, 2)) + 0.1, None, x)
        assert (result == x.reshape(size, 2) + 0.1).all()
"""


def test_reshape_leaves_x64_off_until_the_user_imports_the_jax_dispatch(tmp_path):
    code = """
        from tests.test_backend import ARRAYS, ToyModel, lower_model
        lower_model(ToyModel(), ARRAYS)
        for size in 3, 4:
            check_reshape(size)
            assert jax.numpy.ones(1).dtype == "float32"
        import pymc.sampling.jax
        assert jax.numpy.ones(1).dtype == "float64"
        check_reshape(5)
        assert jax.numpy.ones(1).dtype == "float64"
    """
    run_python(RESHAPE, code, XDG_CACHE_HOME=str(tmp_path))


@pytest.mark.slow
def test_pymc_numpyro_sampler_gets_double_precision_after_lowering(tmp_path):
    code = """
        import logging, pymc as pm
        logging.disable()
        check_reshape(3)
        with pm.Model():
            pm.Normal("x", shape=2)
            options = {"progressbar": False, "compute_convergence_checks": False}
            x = pm.sample(100, tune=50, chains=1, nuts_sampler="numpyro", **options).posterior["x"]
        assert (x != x.astype("float32")).any()
    """
    run_python(RESHAPE, code, XDG_CACHE_HOME=str(tmp_path))


# The disk cache


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "_get_cache_directory", lambda: tmp_path / "cache")
    monkeypatch.setattr(disk_cache, "MIN_COMPILE_SECONDS", 0)
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    def record_call(*arguments):
        calls.append(arguments)
        return original(*arguments)

    calls, original = [], jax.stages.Lowered.compile
    disk_cache._get_compiler_options()  # its first call compiles a trial program
    monkeypatch.setattr(jax.stages.Lowered, "compile", record_call)
    return calls


def compile_and_run(function, *arguments):
    with use_device(find_device("cpu")):
        return np.asarray(compile_function(function, *arguments)(*arguments))


def check_cholesky():
    assert_array_equal(
        compile_and_run(lambda x: jnp.linalg.cholesky(x), 4 * np.eye(2)), 2 * np.eye(2)
    )


def test_compiler_options_are_used_only_where_xla_has_them(monkeypatch):
    get_options = disk_cache._get_compiler_options.__wrapped__
    assert get_options() == disk_cache.COMPILER_OPTIONS
    monkeypatch.setattr(disk_cache, "COMPILER_OPTIONS", {"xla_cpu_removed_option": "1"})
    assert get_options() == {}


def replace_with_symlink(path):
    path.symlink_to(path.rename(path.parent.parent / "target"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:100]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-8] + bytes(8)),
        lambda path: path.chmod(0o666),
        replace_with_symlink,
    ],
    ids=["truncated", "empty", "corrupt", "world_writable", "symlink"],
)
def test_invalid_entry_is_rewritten(damage, cache_directory, compilations):
    check_cholesky()
    check_cholesky()
    assert len(compilations) == 1
    (path,) = cache_directory.iterdir()
    damage(path)
    check_cholesky()
    check_cholesky()
    assert len(compilations) == 2


def test_entry_of_another_user_is_not_loaded(cache_directory, compilations, monkeypatch):
    check_cholesky()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    check_cholesky()
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.jit,
        jax.checkpoint,
        lambda f: lambda x: jax.lax.while_loop(lambda y: y[0] == 1, f, x),
        lambda f: lambda x: jax.lax.cond(x[0] > 0, f, lambda y: y, x),
    ],
    ids=["direct", "jit", "checkpoint", "while_loop", "cond"],
)
@pytest.mark.parametrize("array_module", [np, jnp], ids=["numpy", "jax"])
def test_cache_key_includes_large_constants(wrap, array_module, cache_directory, compilations):
    for value in 2.0, 3.0, 2.0:
        constant = array_module.asarray(np.full(1000, value))
        result = compile_and_run(wrap(lambda x, constant=constant: x * constant), np.ones(1000))
        assert_array_equal(result, constant)
    assert len(compilations) == 2


def test_cache_key_includes_which_arguments_are_used(cache_directory):
    assert compile_and_run(lambda a, b: -a, np.array(1.0), np.array(2.0)) == -1
    assert compile_and_run(lambda a, b: -b, np.array(1.0), np.array(2.0)) == -2


def test_least_recently_used_entries_are_evicted(cache_directory, monkeypatch):
    check_cholesky()
    (used,) = cache_directory.iterdir()
    unused, unrelated = cache_directory / "unused-cache", cache_directory / "notes.txt"
    for modification_time, path in enumerate([used, unused, unrelated]):
        path.write_bytes(used.read_bytes() if path == used else bytes(100_000))
        os.utime(path, (modification_time, modification_time))
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 100_000)
    check_cholesky()
    compile_and_run(jnp.exp, np.ones(2))
    assert [path.exists() for path in (used, unused, unrelated)] == [True, False, True]


@pytest.mark.filterwarnings("error")
def test_unusable_cache_directory_is_silent(cache_directory, capfd):
    cache_directory.write_text("a file in place of the directory")
    check_cholesky()
    assert capfd.readouterr() == ("", "")


COMPILE = """
    import jax, numpy as np
    from skbayes._backend import compilation, disk_cache

    disk_cache.MIN_COMPILE_SECONDS = 0
    calls, original = [], jax.stages.Lowered.compile
    jax.stages.Lowered.compile = lambda *call: calls.append(call[0].as_text()) or original(*call)
    settings = dict(jax.config.values)
    factorize = lambda x: jax.numpy.linalg.cholesky(x * x)
    assert (compilation.run_compiled(factorize, 2 * np.eye(2)) == 2 * np.eye(2)).all()
    print(sum("skbayes_trial" not in text for text in calls), end="")
    assert jax.config.values == settings
    jax.jit(lambda x: x + 1)(1.0)
"""


def test_programs_persist_across_processes_apart_from_the_users(tmp_path):
    environment = {
        "XDG_CACHE_HOME": str(tmp_path),
        "HOME": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert [run_python(COMPILE, **environment) for _ in range(2)] == ["1", "0"]
    (path,) = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert path.parent.name == "skbayes"


@pytest.mark.slow
def test_users_cache_settings_disable_or_move_the_cache(tmp_path):
    default, moved = tmp_path / "default", tmp_path / "moved"
    environment = {"XDG_CACHE_HOME": str(default), "HOME": str(default)}
    run_python(COMPILE, JAX_ENABLE_COMPILATION_CACHE="false", **environment)
    environment["JAX_COMPILATION_CACHE_DIR"] = str(moved)
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    run_python(COMPILE, **environment)
    (path,) = moved.glob("jit_skbayes-*")
    (users_path,) = moved.glob("jit__lambda-*")
    users_modification_time = users_path.stat().st_mtime_ns
    path.write_bytes(path.read_bytes()[:100])
    run_python(COMPILE, **environment)
    assert path.stat().st_size > 100
    assert users_path.stat().st_mtime_ns == users_modification_time
    assert not default.exists()


@pytest.mark.slow
def test_full_disk_is_silent_and_leaves_no_file(tmp_path):
    limit = """
        import resource, signal, sys
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    run_python(limit, COMPILE, XDG_CACHE_HOME=str(tmp_path), HOME=str(tmp_path))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


# Devices


@pytest.mark.parametrize(("platform", "precision"), [("gpu", "HIGHEST"), ("cpu", "DEFAULT")])
def test_float32_products_use_full_precision(platform, precision, monkeypatch):
    monkeypatch.setattr(jax, "default_device", nullcontext)
    x = np.ones((2, 2), np.float32)
    with (
        jax.default_matmul_precision("tensorfloat32"),
        use_device(SimpleNamespace(platform=platform)),
    ):
        program_text = jax.jit(jnp.matmul).lower(x, x).as_text()
    assert f"precision = [{precision}, {precision}]" in program_text


def test_default_device_is_used_without_a_cpu_backend(monkeypatch):
    device = find_device("cpu")
    assert not is_batched(device)

    def get_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return [device]

    monkeypatch.setattr(jax, "devices", get_devices)
    assert find_device("auto") is device
    assert run_compiled(jnp.negative, np.array(1.0)) == -1


def test_missing_gpu_is_an_error_only_when_requested(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert find_device("auto", gradient_cost=1e9).platform == "cpu"
    with pytest.raises(ValueError, match="finds no GPU"):
        find_device("gpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_fork_is_an_error_only_after_jax_has_started(tmp_path):
    code = """
        import os, warnings, jax, numpy as np
        warnings.simplefilter("ignore")

        def run_ours():
            from skbayes._backend.compilation import run_compiled
            run_compiled(jax.numpy.negative, np.ones(2))

        def run_users():
            jax.numpy.ones(2).sum().block_until_ready()

        def run_in_child(*functions):
            if not os.fork():
                try:
                    for function in functions:
                        function()
                    print("ok", flush=True)
                except RuntimeError as error:
                    print("error" if "forked" in str(error) else error, flush=True)
                os._exit(0)
            os.wait()

        run_in_child(run_ours)
        run_in_child(run_users, run_ours)
        run_users()
        run_in_child(run_ours)
        run_ours()
        run_in_child(run_ours)
    """
    assert run_python(code, XDG_CACHE_HOME=str(tmp_path)).split() == ["ok", "ok", "error", "error"]


# Threads


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def get_limited_thread_counts():
    with single_threaded_blas:
        return get_blas_thread_counts()


def run_in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_blas_limit_applies_in_any_thread_and_users_limits_still_work():
    def get_counts_under_users_limit():
        with threadpool_limits(3, "blas"):
            return get_blas_thread_counts(), get_limited_thread_counts(), get_blas_thread_counts()

    original = get_blas_thread_counts()
    assert get_limited_thread_counts() == {1}
    assert run_in_thread(get_counts_under_users_limit) == ({3}, {1}, {3})
    with threadpool_limits(3, "blas"):  # this thread now owns the limit
        assert run_in_thread(get_limited_thread_counts) == {1}
        assert get_blas_thread_counts() == {3}
    assert get_blas_thread_counts() == original


def test_blas_limit_is_held_until_the_last_thread_exits():
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        with single_threaded_blas:
            pool.submit(single_threaded_blas.__enter__).result()
        assert pool.submit(get_blas_thread_counts).result() == {1}
        pool.submit(single_threaded_blas.__exit__).result()
        assert get_blas_thread_counts() == {3}


def test_thread_local_blas_is_limited_in_each_caller_and_worker(monkeypatch):
    class ThreadLocalLibrary(threading.local):
        num_threads = 4

        def set_num_threads(self, thread_count):
            self.num_threads = thread_count

    def get_thread_counts():
        with single_threaded_blas:
            counts = [library.num_threads, *map_in_threads(lambda _: library.num_threads, range(2))]
        return [*counts, library.num_threads]

    library = ThreadLocalLibrary()
    monkeypatch.setattr(
        threads, "_find_blas_libraries", lambda is_thread_local: [library] * is_thread_local
    )
    with single_threaded_blas:
        assert run_in_thread(get_thread_counts) == [1, 1, 1, 4]
    assert library.num_threads == 4


def test_omp_num_threads_limits_the_workers(monkeypatch):
    assert map_in_threads(str, range(5)) == list("01234")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_thread_count() == 1
    assert set(map_in_threads(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


# Padding


def test_padded_sizes_are_few_and_at_most_an_eighth_larger():
    sizes = np.arange(128, 5000)
    padded = np.array([get_padded_size(size) for size in sizes])
    assert ((sizes <= padded) & (padded <= 1.125 * sizes)).all()
    assert len(set(padded)) < 50
    assert [get_padded_row_count(70, 2), get_padded_row_count(70, 20)] == [128, 80]
    assert [get_padded_row_count(1), get_padded_row_count(70)] == [32, 80]
    assert_array_equal(pad_array(np.array([[1], [2]]), 4), [[1], [2], [2], [2]])
