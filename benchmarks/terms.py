"""Each kind of term: simulation-based calibration, or speed and agreement beside plain PyMC."""

import argparse
import logging
import os
import warnings

import arviz as az
import joblib
import numpy as np
import xarray as xr

from benchmarks import by_hand, calibration, gp_cases, multilevel, report, smooth_cases
from benchmarks.agreement import compute_gaps
from benchmarks.ranks import jitter_ranks, rank_truth

SIMULATION_COUNT = 100
TIMED_CASES = smooth_cases.CASES | multilevel.CASES
CASES = TIMED_CASES | gp_cases.CASES
PEERS = {"nutpie": {"cores": joblib.cpu_count()}, "NumPyro": {}}


def simulate_ranks(case, simulation_count):
    rng, ranks = np.random.default_rng(0), []
    for seed in range(simulation_count):
        truth, y = case.simulate(rng)
        with warnings.catch_warnings(action="ignore"):  # poorly converged fits count too
            model = case.build_estimator(chains=1, draws=400, random_state=seed).fit(case.X, y)
        draws = {name: model.idata_.posterior[name].values[0] for name in truth}
        ranks.append(rank_truth(truth, draws))
    return jitter_ranks(ranks, rng)


def fit_case(case, sampler, seed, **options):
    if sampler == "skbayes":
        return case.build_estimator(random_state=seed, **options).fit(case.X, case.y).idata_
    options = options | PEERS[sampler]
    return by_hand.sample_posterior(case.build_pymc_model(), sampler.lower(), seed, **options)


def measure_fits(name, sampler, seed_count):
    """Return the median seconds, ESS and their ratio, the divergences, and the last posterior."""
    if sampler == "NumPyro":  # with one XLA device, it would run its chains sequentially
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    logging.disable(logging.ERROR)
    case, results = CASES[name], []
    fit_case(case, sampler, 0, draws=2, tune=2)
    for seed in range(seed_count):
        seconds, trace = report.time_call(fit_case, case, sampler, seed)
        posterior = xr.Dataset({key: trace.posterior[key] for key in case.compared_variables})
        ess = min(float(values.min()) for values in az.ess(posterior).data_vars.values())
        results.append((seconds, ess, ess / seconds, trace.sample_stats["diverging"].sum()))
    return *np.median(results, axis=0), posterior.copy(deep=True)


def compare_with_peers(name, peers):
    results = {
        sampler: report.run_in_subprocess(measure_fits, name, sampler, 1 if sampler in peers else 3)
        for sampler in ("skbayes", *peers)
    }
    row = {key: f"{report.format_number(r[0])} ({r[1]:,.0f})" for key, r in results.items()}
    ours, best = results["skbayes"], max(map(results.get, peers), key=lambda result: result[2])
    gaps = compute_gaps(ours[-1], best[-1], CASES[name].compared_variables)
    return (
        dict.fromkeys(["skbayes", *PEERS], "")
        | row
        | {
            "Ratio": float(ours[2] / best[2]),
            "Gap": f"{max(gaps.values()):.1f}",
            "Divergences": f"{ours[3]:.0f} / {best[3]:.0f}",
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "calibration"])
    parser.add_argument("--no-numpyro", action="store_true", help="time only nutpie")
    arguments, selected = report.parse_arguments(parser, CASES)
    for name, case in selected.items():
        if arguments.only != "calibration" and name in TIMED_CASES:
            row = compare_with_peers(name, list(PEERS)[: 2 - arguments.no_numpyro])
            report.publish_rows("term speed", {name: row}, "Term")
        if arguments.only != "speed":
            ranks = simulate_ranks(case, SIMULATION_COUNT)
            pvalue = calibration.compute_uniformity_pvalue(ranks)
            row = {"Quantities": ranks.shape[1], "p-value": f"{pvalue:.2g}"}
            report.publish_rows("term calibration", {name: row}, "Model")


if __name__ == "__main__":
    main()
