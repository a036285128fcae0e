"""Wall time of whole scripts, each in a new process, imports included."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from benchmarks import report

MOONS = "moons logistic, 97 x 2"
# The first peer times out at MAX_SLOWDOWN times skbayes's duration; the second, at the first's.
MAX_SLOWDOWN = 15
MIN_TIMEOUT_SECONDS = 150
SIDES = {"skbayes": "skbayes", "nutpie": "nutpie", "NumPyro": "numpyro"}
SAVE_SOURCE = """
import pathlib, pickle, sys
import skbayes
from sklearn.datasets import make_classification

model = skbayes.BayesianLogisticClassifier(random_state=0)
model.fit(*make_classification(600, 20, random_state=0)).save(sys.argv[1])
pathlib.Path(sys.argv[1] + ".pickle").write_bytes(pickle.dumps(model))
"""
PREDICT_SOURCE = ".predict([[0.0] * 20])"


def time_python(*arguments, timeout=None, **environment):
    options = {"env": os.environ | environment, "capture_output": True, "check": True}
    return report.time_call(
        subprocess.run, [sys.executable, *arguments], timeout=timeout, **options
    )


def run_script(side, name, job, cache_directory, timeout=None):
    """Return (seconds, ESS) with every cache in `cache_directory`. ESS is NaN on timeout."""
    environment = {
        "XDG_CACHE_HOME": cache_directory,
        "PYTENSOR_FLAGS": f"base_compiledir={cache_directory}/pytensor",
        "NUMBA_CACHE_DIR": f"{cache_directory}/numba",
    }
    if side == "numpyro":
        environment["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
        environment["JAX_COMPILATION_CACHE_DIR"] = f"{cache_directory}/jax"
    try:
        seconds, result = time_python(
            "-m", "benchmarks.script", side, name, job, timeout=timeout, **environment
        )
    except subprocess.TimeoutExpired:
        return timeout, np.nan
    return seconds, float(result.stdout.split()[-1])


def format_result(seconds, ess):
    return (
        f"over {seconds:.0f}" if np.isnan(ess) else f"{report.format_number(seconds)} ({ess:,.0f})"
    )


def format_row(results):
    row = {side: format_result(*result) for side, result in results.items()}
    own_result, *peers = results.values()
    seconds, ess = min(peers, key=lambda peer: peer[0])
    ratio = seconds / own_result[0]
    return row | {"Ratio": f"over {int(round(ratio, 6))}" if np.isnan(ess) else ratio}


def measure_single_fit():
    cold, warm = {}, {}
    for heading, side in SIDES.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            cold[heading] = run_script(side, MOONS, "fit", cache_directory)
            warm[heading] = np.median(
                [run_script(side, MOONS, "fit", cache_directory) for _ in range(5)], axis=0
            )
    return {"one fit, empty caches": format_row(cold), "one fit, warm caches": format_row(warm)}


def measure_search(name):
    results, timeout = {}, None
    for heading, side in SIDES.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            # A short fit caches a peer's library code; it recompiles the model per data set.
            run_script(side, name, "search" if side == "skbayes" else "warm", cache_directory)
            results[heading] = run_script(side, name, "search", cache_directory, timeout)
        seconds = results[heading][0]
        timeout = max(MAX_SLOWDOWN * seconds, MIN_TIMEOUT_SECONDS) if side == "skbayes" else seconds
    return {f"search: {name}": format_row(results)}


def measure_imports():
    statements = "import sklearn", "import skbayes", "from skbayes import GPClassifier"
    seconds = {
        text: report.measure_median_seconds(partial(time_python, "-c", text)) for text in statements
    }
    return {f"`{text}`": {"skbayes": value} for text, value in seconds.items()}


def measure_process(code, directory):
    """Return the seconds and peak megabytes of a new process, which caches its bytecode."""
    code += "; import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    environment = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{directory}/bytecode"}
    seconds, run = time_python("-c", code, **environment)
    return seconds, int(run.stdout) / report.MAXRSS_PER_MEGABYTE


def measure_serving():
    with tempfile.TemporaryDirectory() as directory:
        path, rows = f"{directory}/model", {}
        time_python("-c", SAVE_SOURCE, path)
        scripts = {
            "`import sklearn, pandas`": "import sklearn, pandas",
            "`load` and predict one row": f"import skbayes; skbayes.load({path!r}){PREDICT_SOURCE}",
            "unpickle and predict one row": (
                f"import pickle; pickle.load(open({path + '.pickle'!r}, 'rb')){PREDICT_SOURCE}"
            ),
        }
        # The scripts alternate so that machine noise cancels. The first round compiles bytecode.
        _, *rounds = ([measure_process(c, directory) for c in scripts.values()] for _ in range(12))
    results = dict(zip(scripts, np.median(rounds, axis=0), strict=True))
    baseline = next(iter(results.values()))[0]
    for label, (seconds, megabytes) in results.items():
        rows[label] = {"Seconds": seconds, "Over the import": seconds / baseline, "MB": megabytes}
    return rows


def main():
    search_workloads = (
        MOONS,
        "ICF, two monotonic terms",
        "generated ordinal, 500 x 5",
        "moons GP, 97 x 2",
    )
    jobs = {"one fit": measure_single_fit} | {
        f"search {name}": partial(measure_search, name) for name in search_workloads
    }
    jobs |= {"imports": measure_imports, "serving": measure_serving}
    for name, job in report.select_entries(__doc__, jobs).items():
        report.publish_rows("serving" if name == "serving" else "startup", job(), "Script")


if __name__ == "__main__":
    main()
