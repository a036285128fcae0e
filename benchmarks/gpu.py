"""device="gpu" beside the CPU and beside PyMC with NumPyro on the GPU: speed and agreement."""

from dataclasses import replace
from functools import partial

import arviz as az
import numpy as np
import xarray as xr
from sklearn.datasets import make_moons

from benchmarks import report, simulation, speed, terms, workloads
from benchmarks.agreement import COMPARED_VARIABLES, compute_gaps
from benchmarks.cases import build_cases, build_family_cases
from benchmarks.problem import Problem

PEER_TIMEOUT_SECONDS = 240


def generate_gp(row_count, approximation):
    settings = {"kernel": "rbf", "ard": True, "length_scale_prior": 1.0, "prior_scale": 2.0}
    settings["approximation"] = approximation
    return Problem(
        "bernoulli", *make_moons(row_count, noise=0.3, random_state=0), settings=settings
    )


def generate_grouped(row_count, level_count):
    """A logistic model with two crossed group columns."""
    problem = workloads.generate_logistic(row_count, 5, **workloads.FIXED_PRIORS)
    rng = np.random.default_rng(0)
    groups = [rng.permutation(np.arange(row_count) % level_count) for _ in range(2)]
    eta = problem.linear[:, 0] + sum(rng.normal(0, 0.7, level_count)[codes] for codes in groups)
    return replace(problem, groups=groups, y=(eta > rng.logistic(size=row_count)).astype(int))


def build_small_case(name):
    problem = (build_cases(25) | build_family_cases(25))[name]
    return replace(problem, y=simulation.simulate_target(problem, np.random.default_rng(1))[1])


PROBLEMS = {
    **{
        f"logistic, {rows:,} x {columns}": partial(
            workloads.generate_logistic, rows, columns, **workloads.FIXED_PRIORS
        )
        for rows, columns in [(1000, 24), (20_000, 30), (20_000, 200), (1_000_000, 20)]
    },
    "grouped, 5,000 rows": partial(generate_grouped, 5000, 100),
    "grouped, 100,000 rows": partial(generate_grouped, 100_000, 1000),
    "exact GP, 200 x 2": partial(generate_gp, 200, "exact"),
    "exact GP, 800 x 2": partial(generate_gp, 800, "exact"),
    "low-rank GP, 50,000 x 2": partial(generate_gp, 50_000, "inducing"),
    **{
        f"small: {name}": partial(build_small_case, name)
        for name in build_cases() | build_family_cases()
    },
}
TERM_CASES = {f"term: {name}": case for name, case in terms.CASES.items()}
PEER_PROBLEMS = ["logistic, 1,000,000 x 20", "grouped, 100,000 rows", "exact GP, 200 x 2"]


def measure_fit(name, device):
    """Return the seconds of a repeat fit, its least ESS, and the draws to compare."""
    if case := TERM_CASES.get(name):
        estimator, names = case.build_estimator(device=device), case.compared_variables
        fit = partial(estimator.set_params(random_state=0).fit, case.X, case.y)
    else:
        names = COMPARED_VARIABLES
        fit = partial(PROBLEMS[name]().fit_estimator, device=device, random_state=0)
    fit()
    seconds, model = report.time_call(fit)
    posterior = model.idata_.posterior
    draws = xr.Dataset({key: posterior[key] for key in names if key in posterior})
    draws = draws.isel({dim: slice(8) for dim in draws.dims if dim not in ("draw", "row")})
    ess = min(float(v.min()) for v in az.ess(draws.drop_vars("f", errors="ignore")).values())
    return seconds, ess, draws.copy(deep=True)


def main():
    for name, build_problem in report.select_entries(__doc__, PROBLEMS | TERM_CASES).items():
        gpu, cpu = (report.run_in_subprocess(measure_fit, name, d) for d in ("gpu", "cpu"))
        row = {
            label: f"{report.format_number(seconds)} ({ess:,.0f})"
            for label, (seconds, ess, _) in {"GPU": gpu, "CPU": cpu}.items()
        }
        rate = gpu[1] / gpu[0]
        row["Over the CPU"] = rate / (cpu[1] / cpu[0])
        row["Gap"] = f"{max(compute_gaps(gpu[2], cpu[2]).values()):.1f}"
        if name in PEER_PROBLEMS:
            options = {"nuts_sampler_kwargs": {"chain_method": "vectorized"}}
            arguments = speed.measure_fits, speed.fit_numpyro, build_problem, 1, options
            peer = report.run_in_subprocess(*arguments, timeout=PEER_TIMEOUT_SECONDS)
            row["NumPyro on the GPU"] = peer or f"over {PEER_TIMEOUT_SECONDS}"
            row["Over NumPyro"] = rate / peer.rate if peer else ""
        report.publish_rows("gpu", {name: row}, "Model")


if __name__ == "__main__":
    main()
