"""Effective draws per second of a complete repeat fit, compared with plain PyMC and Bambi."""

import argparse
import logging
import os
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks import by_hand, report
from benchmarks.agreement import COMPARED_VARIABLES, compute_max_gap, list_expected_variables
from benchmarks.family_workloads import FAMILY_WORKLOADS
from benchmarks.problem import compute_min_ess
from benchmarks.workloads import LARGE, SMALL, WORKLOADS

MAX_ESS = 4000 * np.log10(4000)  # ArviZ caps its estimate here
PEERS = ["nutpie", "NumPyro", "Bambi"]
PEER_TIMEOUT_SECONDS, MAX_WARM_UP_SECONDS = 600, 60


class Measurement(NamedTuple):
    seconds: float
    ess: float
    rate: float
    megabytes: float
    divergences: int
    posterior: object

    def __str__(self):
        return f"{report.format_number(self.seconds)} ({self.ess:,.0f})"


def fit_skbayes(problem, seed, **options):
    return problem.fit_estimator(random_state=seed, **options).idata_


def fit_nutpie(problem, seed, **options):
    return by_hand.sample_posterior(
        by_hand.build_model(problem), "nutpie", seed, cores=joblib.cpu_count(), **options
    )


def fit_numpyro(problem, seed, **options):
    return by_hand.sample_posterior(by_hand.build_model(problem), "numpyro", seed, **options)


def fit_bambi(problem, seed, **options):
    import bambi

    parameters, names = problem.parameters, [f"x{j}" for j in range(problem.linear.shape[1])]
    scales = dict.fromkeys(names, parameters["prior_scale"]) | {
        "Intercept": parameters["intercept_scale"]
    }
    model = bambi.Model(
        f"y ~ {' + '.join(names)}",
        pd.DataFrame(problem.linear, columns=names).assign(y=problem.y),
        family="bernoulli",
        priors={name: bambi.Prior("Normal", mu=0, sigma=sd) for name, sd in scales.items()},
        center_predictors=False,
    )
    options |= {"chains": 4, "progressbar": False, "compute_convergence_checks": False}
    return model.fit(inference_method="nutpie", random_seed=seed, **options)


def measure_fits(fit, workload, n_seeds, options):
    """Return medians over `n_seeds` fits, after a short fit that warms the caches."""
    # With one XLA device, NumPyro would run its chains sequentially.
    if fit is fit_numpyro:
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    logging.disable(logging.ERROR)
    problem, results = workload(), []
    if problem.settings.get("prior") == "horseshoe":
        options = options | {"target_accept": 0.95}
    fit(problem, 0, **options | {"draws": 2, "tune": 2})
    for seed in range(n_seeds):
        seconds, trace = report.time_call(fit, problem, seed, **options)
        megabytes, ess = report.get_peak_megabytes(), compute_min_ess(trace)
        results.append((seconds, ess, ess / seconds))
    posterior = trace.posterior
    if fit in (fit_nutpie, fit_numpyro):
        posterior = by_hand.convert_posterior(problem, posterior)
    draws = xr.Dataset({name: posterior[name] for name in COMPARED_VARIABLES if name in posterior})
    # Truncate, since the result is pickled. All rows stay, because f is aligned by row.
    subset = draws.isel({dim: slice(8) for dim in draws.dims if dim not in ("draw", "row")})
    divergences = int(trace.sample_stats["diverging"].sum())
    return Measurement(*np.median(results, axis=0), megabytes, divergences, subset.copy(deep=True))


def compare_with_peers(name, workload, skipped_peers):
    problem, is_small = workload(), name in SMALL
    # The least ESS of thousands of coefficients varies by seed, up to threefold.
    n_seeds = 3 if is_small or problem.linear.shape[1] > 1000 else 1
    own_result = report.run_in_subprocess(
        measure_fits, fit_skbayes, workload, 9 if is_small else n_seeds if name in LARGE else 3, {}
    )
    fits = {"nutpie": fit_nutpie, "NumPyro": fit_numpyro}
    if problem.family == "bernoulli" and not problem.is_gp and name not in LARGE:
        fits |= {"Bambi": fit_bambi} if find_spec("bambi") else {}
    fits = {peer: fit for peer, fit in fits.items() if peer not in skipped_peers}
    timeout = n_seeds * PEER_TIMEOUT_SECONDS
    measure_peer = partial(report.run_in_subprocess, measure_fits, timeout=timeout)
    peers = {peer: measure_peer(fit, workload, n_seeds, {}) for peer, fit in fits.items()}
    row = {"skbayes": own_result} | dict.fromkeys(PEERS, "")
    row |= {peer: result or f"over {PEER_TIMEOUT_SECONDS}" for peer, result in peers.items()}
    row |= {"Ratio": "", "Gap": "", "MB": f"{own_result.megabytes:,.0f}"}
    if finished := [peers[peer] for peer in ("nutpie", "NumPyro") if peers.get(peer)]:
        best = max(finished, key=lambda peer: peer.rate)
        row["Ratio"] = own_result.rate / best.rate
        gap = compute_max_gap(
            own_result.posterior, best.posterior, list_expected_variables(problem)
        )
        row["Gap"] = f"{gap:.1f}"
        row["MB"] += f" / {best.megabytes:,.0f}"
    elif peers.keys() - {"Bambi"}:
        max_rate = MAX_ESS * n_seeds / (timeout - MAX_WARM_UP_SECONDS)
        row["Ratio"] = f"over {report.format_number(own_result.rate / max_rate)}"
    return row | {"Divergences": own_result.divergences}


def save_chart():
    labels = {k: row["Ratio"] for k, row in report.read_table("speed").items() if row["Ratio"]}
    ratios = {name: float(text.replace(",", "").split()[-1]) for name, text in labels.items()}
    figure, ax = plt.subplots(figsize=(8, 1 + 0.3 * len(ratios)), layout="constrained")
    bars = ax.barh(list(ratios), np.array([*ratios.values()]) - 1, left=1, color="#0072B2")
    ax.bar_label(bars, [f"{text}x" for text in labels.values()], padding=3)
    ax.set(xscale="log", xlabel="Effective draws per second, over the faster PyMC peer's")
    ax.set_xlim(right=2 * max(ratios.values()))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(report.PAGE_PATH.parent / "images" / "speed.png", dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for peer in PEERS:
        parser.add_argument(f"--no-{peer.lower()}", action="store_true", help=f"skip {peer}")
    arguments, selected = report.parse_arguments(parser, WORKLOADS | FAMILY_WORKLOADS)
    skipped_peers = [peer for peer in PEERS if getattr(arguments, f"no_{peer.lower()}")]
    for name, workload in selected.items():
        report.publish_rows(
            "speed", {name: compare_with_peers(name, workload, skipped_peers)}, "Model"
        )
    if report.is_publishing():
        save_chart()


if __name__ == "__main__":
    main()
