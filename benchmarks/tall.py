"""Default fits on many rows: time and memory, agreement with a fit on all rows, and calibration."""

import argparse
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from benchmarks import baseline, report, tall_cases
from benchmarks.agreement import compute_max_gap
from benchmarks.calibration import compute_uniformity_pvalue
from benchmarks.ranks import jitter_ranks, rank_truth
from benchmarks.simulation import flatten_chains
from skbayes import BayesianLogisticClassifier
from skbayes._inference.linear import fit as linear_fit
from skbayes._inference.tall import fit as tall_fit
from skbayes._inference.tall.subsample import compute_errors

SIMULATION_COUNT = 100
ERROR_DRAW_COUNT = 2000
FAMILIES = "logistic", "softmax", "ordinal", "poisson", "negative_binomial"
SPEED_CASES = {
    **{f"{f}, 900,000 x 24": (f, 900_000, 24) for f in FAMILIES},
    "logistic, 10,000,000 x 24": ("logistic", 10_000_000, 24),
}
AGREEMENT_CASES = {
    "logistic, 20,000 x 30": partial(tall_cases.generate_correlated, "logistic", 20_000, 30),
    "softmax, 16,000 x 4": partial(tall_cases.generate_correlated, "softmax", 16_000, 4),
    "ordinal, 30,000 x 4": partial(tall_cases.generate_correlated, "ordinal", 30_000, 4),
    "negative binomial, 30,000 x 4": partial(
        tall_cases.generate_correlated, "negative_binomial", 30_000, 4
    ),
    "rare events, 30,000 x 2": partial(tall_cases.generate_rare_events, 30_000, -9),
    "outliers, a rare level and weights": partial(tall_cases.generate_weighted, 30_000),
    "missing values": partial(tall_cases.generate_missing, "logistic", 30_000),
    "groups": partial(tall_cases.generate_grouped, 30_000),
    "Student t with a model of sigma": partial(tall_cases.generate_heteroscedastic, 30_000),
}


@contextmanager
def record_checks():
    """Yield a spy whose calls are the verifications of subsampled runs."""
    with mock.patch.object(tall_fit, "measure_error", wraps=tall_fit.measure_error) as spy:
        yield spy


def fit_all_rows(estimator, *arguments):
    with mock.patch.object(linear_fit, "sample_tall", return_value=None):
        return clone(estimator).fit(*arguments)


def fit_subsampled(estimator, *arguments):
    """Return the fit and the arguments of its verification; None for those if it used all rows."""
    exact = mock.patch.object(linear_fit, "apply_transforms", wraps=linear_fit.apply_transforms)
    with record_checks() as checks, exact as exact_spy:
        model = clone(estimator).fit(*arguments)
    return model, None if exact_spy.called else checks.call_args.args


def measure_speed(generate):
    estimator, X, y = generate()
    seconds, model = report.time_call(estimator.set_params(random_state=0).fit, X, y)
    row = {"Fit, s": seconds, "MB": f"{report.get_peak_megabytes():,.0f}"}
    row["ESS"] = model.diagnostics_["min_ess"]
    del model
    row["Repeat, s"] = report.time_call(estimator.fit, X, y)[0]
    is_classifier = hasattr(estimator, "classes_")
    peer = LogisticRegression(tol=1e-6) if is_classifier else PoissonRegressor(alpha=0, tol=1e-6)
    peer_seconds = report.time_call(peer.set_params(max_iter=1000).fit, X, y)[0]
    return row | {"scikit-learn, s": peer_seconds, "Ratio": seconds / peer_seconds}


def measure_baseline(checkout):
    """The rare events in the working tree and in `checkout`: first fits, in new processes."""
    seconds = []
    with ExitStack() as stack:
        for path in baseline.ROOT, checkout:
            worker = stack.enter_context(baseline.start_worker(path))
            seconds.append(baseline.request_fit(worker, tall_cases.RARE_EVENTS, random_state=0)[0])
    return {"Baseline, s": seconds[1], "Speedup": seconds[1] / seconds[0]}


def measure_agreement(generate):
    estimator, *arguments = generate()
    model, check = fit_subsampled(estimator.set_params(random_state=0), *arguments)
    if check is None:
        return {"Rows": "all"}
    expansion, subsample, draws = check
    reference = fit_all_rows(estimator.set_params(random_state=1), *arguments)
    return {
        "Rows": subsample.data.row_count,
        "Estimated error": tall_fit.measure_error(*check),
        "Error": compute_errors(expansion, subsample, draws[:ERROR_DRAW_COUNT]).std(),
        "Gap": f"{compute_max_gap(model.idata_.posterior, reference.idata_.posterior):.1f}",
    }


def measure_calibration(row_count, column_count, offset):
    """Logistic regression on heavy-tailed columns. A low `offset` makes the events rare."""
    rng, rows, subsampled_count = np.random.default_rng(0), [], 0
    X = rng.standard_t(5, (row_count, column_count)) / np.sqrt(column_count)
    with_offset = np.column_stack([X, np.full(row_count, offset)])
    estimator = BayesianLogisticClassifier(prior_scale=1, intercept_scale=1, standardize=False)
    estimator.set_params(offset_feature=column_count, draws=250)
    while len(rows) < SIMULATION_COUNT:
        truth = {"intercept": rng.normal(), "coef": rng.normal(size=column_count)}
        y = rng.random(row_count) < special.expit(offset + truth["intercept"] + X @ truth["coef"])
        if not y.any():  # rejection by the data alone leaves the ranks uniform
            continue
        with warnings.catch_warnings(action="ignore"):
            model, check = fit_subsampled(
                estimator.set_params(random_state=len(rows)), with_offset, y
            )
        subsampled_count += check is not None
        draws = flatten_chains(model.idata_.posterior)
        rows.append(rank_truth(truth, {name: draws[name] for name in truth}))
    pvalue = compute_uniformity_pvalue(jitter_ranks(rows, rng))
    return {"Subsampled fits": subsampled_count, "p-value": f"{pvalue:.2g}"}


def main():
    report.disable_disk_cache()
    jobs = {
        f"tall speed: {name}": partial(
            measure_speed, partial(tall_cases.generate_correlated, *case)
        )
        for name, case in SPEED_CASES.items()
    }
    jobs[f"tall speed: {tall_cases.RARE_EVENTS}"] = partial(
        measure_speed, tall_cases.generate_rare_events
    )
    for name, generate in AGREEMENT_CASES.items():
        jobs[f"tall agreement: {name}"] = partial(measure_agreement, generate)
    for name, case in {"20,000 x 16": (20_000, 16, 0), "rare events": (30_000, 2, -9)}.items():
        jobs[f"tall calibration: {name}"] = partial(measure_calibration, *case)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="a checkout to time on the rare events")
    arguments, selected = report.parse_arguments(parser, jobs)
    for label, job in selected.items():
        table, name = label.split(": ")
        row = report.run_in_subprocess(job)
        if arguments.baseline and name == tall_cases.RARE_EVENTS:
            row |= measure_baseline(arguments.baseline.resolve())
        report.publish_rows(table, {name: row}, "Model")


if __name__ == "__main__":
    main()
