"""Time the working tree against another checkout of skbayes, in the same run.

Only the public API is used, so the other checkout can be any release.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from sklearn.datasets import make_moons

import skbayes
from benchmarks import report, tall_cases, workloads
from benchmarks.problem import compute_min_ess

ROOT = Path(__file__).resolve().parents[1]
CROSSED_GROUPS = "defaults: three crossed groups, 18,000 rows"
SLOW_CASES = *workloads.LARGE, CROSSED_GROUPS, tall_cases.RARE_EVENTS
# `benchmarks` is imported first because the other checkout has a package of that name too.
WORKER_SOURCE = """
import sys
root, checkout = sys.argv[1:]
sys.path.insert(0, root)
import benchmarks
sys.path.insert(0, checkout)
from benchmarks.baseline import serve_requests
serve_requests(checkout)
"""


def build_speed_case(workload):
    problem = workload()
    return problem.build_estimator(), problem.X, problem.y


def build_default_case(estimator_name, class_count=None):
    X, y = workloads.generate_mixed_table(600)
    if class_count:
        y = np.digitize(y, np.quantile(y, np.arange(1, class_count) / class_count))
    return getattr(skbayes, estimator_name)(), X, y


def build_crossed_groups_case():
    """Three crossed group columns with 1,800 levels in all."""
    rng = np.random.default_rng(0)
    groups = [rng.integers(count, size=18_000) for count in (1200, 500, 100)]
    X = np.column_stack([*groups, rng.normal(size=(18_000, 3))])
    eta = X[:, 3:] @ [0.5, -0.3, 0.2] + sum(rng.normal(0, 0.7, 1200)[codes] for codes in groups)
    model = skbayes.BayesianLogisticClassifier(group_features=[0, 1, 2])
    return model, X, eta > rng.logistic(size=18_000)


def build_default_gp_case():
    return skbayes.GPClassifier(), *make_moons(200, noise=0.3, random_state=0)


CASES = {name: partial(build_speed_case, build) for name, build in workloads.WORKLOADS.items()} | {
    "defaults: regressor, 600 x 10": partial(build_default_case, "MonotonicOrdinalRegressor"),
    "defaults: logistic, 600 x 10": partial(build_default_case, "BayesianLogisticClassifier", 2),
    "defaults: softmax, 600 x 10": partial(build_default_case, "BayesianLogisticClassifier", 3),
    "defaults: ordinal, 600 x 10": partial(build_default_case, "BayesianOrdinalClassifier", 4),
    "defaults: GP, moons, 200 x 2": build_default_gp_case,
    CROSSED_GROUPS: build_crossed_groups_case,
    tall_cases.RARE_EVENTS: tall_cases.generate_rare_events,
}


def get_seed_count(name):
    """Use more seeds for faster fits, whose timings are noisier."""
    if name == tall_cases.RARE_EVENTS:
        return 1
    if name in SLOW_CASES:
        return 1 if "text" in name else 3
    return 15 if name in workloads.SMALL else 5


@lru_cache(maxsize=1)
def load_case(name):
    return CASES[name]()


def measure_fit(name, parameters):
    """Return (seconds, minimum ESS) of one fit. As in `speed`, the time includes `idata_`."""
    estimator, X, y = load_case(name)
    model = type(estimator)(**estimator.get_params() | parameters)
    seconds, trace = report.time_call(lambda: model.fit(X, y).idata_)
    return seconds, compute_min_ess(trace)


def serve_requests(checkout):
    """Answer each JSON line of `measure_fit` arguments on stdin with a JSON line on stdout."""
    if Path(skbayes.__file__).resolve().parent != Path(checkout, "skbayes").resolve():
        raise ImportError(f"expected skbayes from {checkout}, but imported {skbayes.__file__}")
    # Redirect stdout, so that library output cannot corrupt the responses.
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        print(json.dumps(measure_fit(*json.loads(line))), file=responses, flush=True)


def start_worker(checkout):
    command = [sys.executable, "-c", WORKER_SOURCE, str(ROOT), str(checkout)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def request_fit(worker, name, **parameters):
    print(json.dumps([name, parameters]), file=worker.stdin, flush=True)
    if not (response := worker.stdout.readline()):
        raise RuntimeError(
            f"the worker for {worker.args[-1]} exited with status {worker.wait()} during {name!r}"
        )
    return json.loads(response)


def compare_workers(workers, name, seed_count):
    """Return the table row for `name`. `workers` is (working tree, baseline)."""
    # The warm-up fit compiles. A full-length one would double the cost of the large cases.
    warm_up = {"draws": 2, "tune": 2} if name in SLOW_CASES else {}
    for worker in workers:
        request_fit(worker, name, random_state=0, **warm_up)
    results = np.empty((2, seed_count, 2))
    for seed in range(seed_count):
        # Alternate which side runs first, so that drift in machine load cancels.
        for side in (1, 0) if seed % 2 else (0, 1):
            results[side, seed] = request_fit(workers[side], name, random_state=seed)
    seconds = np.median(results[..., 0], axis=1)
    ess_rate = np.median(results[..., 1] / results[..., 0], axis=1)
    return {
        "Seconds": seconds[0],
        "Baseline seconds": seconds[1],
        "Time ratio": f"{seconds[0] / seconds[1]:.2f}",
        "ESS/s": ess_rate[0],
        "Baseline ESS/s": ess_rate[1],
        "ESS/s ratio": f"{ess_rate[0] / ess_rate[1]:.2f}",
        "Seeds": seed_count,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a directory that contains a skbayes package")
    parser.add_argument("--seeds", type=int, help="fits per side; by default 1 to 15, by cost")
    arguments, selected = report.parse_arguments(parser, CASES)
    checkout = arguments.checkout.resolve()
    if not (checkout / "skbayes" / "__init__.py").is_file():
        parser.error(f"checkout={checkout} does not contain skbayes/__init__.py")
    if arguments.seeds is not None and arguments.seeds < 1:
        parser.error(f"--seeds must be at least 1, not {arguments.seeds}")
    with ExitStack() as stack:
        workers = [stack.enter_context(start_worker(path)) for path in (ROOT, checkout)]
        for name in selected:
            row = compare_workers(workers, name, arguments.seeds or get_seed_count(name))
            report.publish_rows("baseline", {name: row}, "Model")


if __name__ == "__main__":
    main()
