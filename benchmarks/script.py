"""A complete user script, timed by `startup`: python -m benchmarks.script SIDE WORKLOAD JOB."""

import sys

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks.problem import compute_min_ess
from benchmarks.workloads import WORKLOADS

SCALE_FACTORS = [0.25, 0.5, 1, 2, 4]
FOLDS = KFold(5, shuffle=True, random_state=0)


def run_skbayes(problem, job):
    """Return the minimum ESS of each fit."""
    model = problem.build_estimator(random_state=0)
    if job == "fit":
        return [model.fit(problem.X, problem.y).diagnostics_["min_ess"]]
    scoring = {
        "score": lambda fitted, X, y: fitted.score(X, y),
        "ess": lambda fitted, X, y: fitted.diagnostics_["min_ess"],
    }
    grid = {"prior_scale": [model.prior_scale * factor for factor in SCALE_FACTORS]}
    search = GridSearchCV(model, grid, scoring=scoring, refit="score", cv=FOLDS)
    return search.fit(problem.X, problem.y).cv_results_["mean_test_ess"]


def run_pymc(problem, job, sampler):
    """Run the same fits, without the cost of predicting and scoring."""
    from benchmarks import by_hand

    problems = [problem]
    if job == "search":
        folds = [train for train, _ in FOLDS.split(problem.y)]
        problems += [
            problem.make_variant(rows, factor) for factor in SCALE_FACTORS for rows in folds
        ]
    options = {"tune": 10, "draws": 10} if job == "warm" else {}
    return [
        compute_min_ess(by_hand.sample_posterior(by_hand.build_model(p), sampler, 0, **options))
        for p in problems
    ]


if __name__ == "__main__":
    side, name, job = sys.argv[1:]
    problem = WORKLOADS[name]()
    ess = run_skbayes(problem, job) if side == "skbayes" else run_pymc(problem, job, side)
    print(np.median(ess))
