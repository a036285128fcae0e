"""Simulation-based calibration: the true value's rank among posterior draws must be uniform."""

import warnings
from contextlib import contextmanager, nullcontext
from functools import partialmethod
from unittest import mock

import numpy as np
import pymc as pm
from scipy import stats

from benchmarks import priors, report, simulation
from benchmarks.cases import build_cases, build_family_cases
from benchmarks.ranks import jitter_ranks, rank_truth
from skbayes._backend.lowering import clear_model_cache

SIMULATION_COUNT = 200
INJECTED_ERROR = "injected error: GP rbf without its Jacobians"


def simulate_ranks(problem, simulation_count, seed=0):
    """Return one row of ranks per simulated data set, jittered to be continuous on (0, 1)."""
    if priors.prior_depends_on_y(problem):
        raise ValueError(f"standardize=True scales the {problem.family} prior by y; set it False.")
    rng, rows = np.random.default_rng(seed), []
    for index in range(simulation_count):
        truth, y = simulation.simulate_target(problem, rng)
        with warnings.catch_warnings(action="ignore"):  # poorly converged fits count too
            model = problem.fit_estimator(y, chains=2, draws=400, random_state=index)
        draws = simulation.flatten_chains(model.idata_.posterior)
        if problem.settings.get("approximation") == "inducing":
            del draws["f"]  # reported only at the inducing points
        truth["likelihood"] = simulation.compute_log_likelihood(problem, truth, y).sum(axis=1)
        draws["likelihood"] = model.idata_.log_likelihood["y"].values.sum(axis=2).ravel()
        rows.append(rank_truth(truth, draws))
    return jitter_ranks(rows, rng)


def compute_uniformity_pvalue(ranks):
    """Return the minimum p-value over the columns of `ranks`, Bonferroni-corrected.

    Ranks detect bias; folded ranks detect overdispersion and underdispersion.
    """
    columns = np.hstack([ranks, np.abs(2 * ranks - 1)])
    pvalues = stats.ks_1samp(columns, stats.uniform.cdf, axis=0).pvalue
    return min(1.0, len(pvalues) * pvalues.min())


@contextmanager
def drop_jacobians():
    """Inject an error: omit the log Jacobian of every constrained parameter."""
    clear_model_cache()
    try:
        with mock.patch.object(pm.Model, "logp", partialmethod(pm.Model.logp, jacobian=False)):
            yield
    finally:
        clear_model_cache()


def main():
    cases = build_cases() | build_family_cases()
    cases = {k: case for k, case in cases.items() if not priors.prior_depends_on_y(case)}
    cases[INJECTED_ERROR] = cases["GP rbf"]
    for name, problem in report.select_entries(__doc__, cases).items():
        with drop_jacobians() if name == INJECTED_ERROR else nullcontext():
            ranks = simulate_ranks(problem, SIMULATION_COUNT)
        row = {"Quantities": ranks.shape[1], "p-value": f"{compute_uniformity_pvalue(ranks):.2g}"}
        report.publish_rows("calibration", {name: row}, "Model")


if __name__ == "__main__":
    main()
