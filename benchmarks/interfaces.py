"""Milliseconds per repeat call of each method of a fitted model; inspection; the two searches."""

import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split

import skbayes
from benchmarks import by_hand, report, workloads
from skbayes import inspection, plots
from skbayes.model_selection import LOOSearchCV

MODELS = {
    "moons logistic": workloads.build_moons_logistic,
    "ICF": workloads.build_icf,
    "moons GP": workloads.build_moons_gp,
    "monotonic, 10,000 rows": lambda: workloads.generate_survey(10_000, "gaussian"),
    "logistic, 10,000 rows": lambda: workloads.generate_logistic(10_000, 2),
}


def render_plot(plot, *arguments):
    plot(*arguments).figure.draw_without_rendering()
    plt.close()


def build_calls(model, X, y, path):
    interval = model.predict_proba_interval if is_classifier(model) else model.predict_interval
    is_linear, comparison = hasattr(model, "coef_"), skbayes.compare({"a": model, "b": model})
    has_effects = is_linear and bool(model.effects_)
    arguments = {
        plots.plot_errors: (model, X, y),
        plots.plot_calibration: (model, X, y),
        plots.plot_metric: (model, {"train": (X, y)}),
        plots.plot_comparison: (comparison,),
        plots.plot_forest: is_linear and (model,),
        plots.plot_effects: has_effects and (model, next(iter(model.effects_))),
        plots.plot_separation: is_classifier(model) and (model, X, y),
        plots.plot_decision_surface: is_classifier(model) and (model, X, y),
    }
    return {
        "`predict`": lambda: model.predict(X),
        "`predict_proba`": lambda: model.predict_proba(X),
        "`predict_proba`, one row": lambda: model.predict_proba(X[:1]),
        "interval": lambda: interval(X),
        "`score_draws`": lambda: model.score_draws(X, y),
        "`summary`": model.summary,
        "`loo`": model.loo,
        "`compare`, two models": lambda: skbayes.compare({"a": model, "b": model}),
        "`save`": lambda: model.save(path),
        "`load`": lambda: skbayes.load(path),
    } | {
        f"`{f.__name__}`": partial(render_plot, f, *values)
        for f, values in arguments.items()
        if values
    }


def measure_methods():
    rows = {}
    for name, workload in MODELS.items():
        problem = workload()
        model = problem.build_estimator(random_state=0).fit(problem.X, problem.y)
        with tempfile.TemporaryDirectory() as directory:
            calls = build_calls(model, problem.X, problem.y, Path(directory, "model.nc"))
            for label, call in calls.items():
                first_seconds = report.time_call(call)[0]
                seconds = first_seconds if first_seconds > 3 else report.time_call(call)[0]
                rows.setdefault(label, {})[name] = 1e3 * seconds
    report.publish_rows("interfaces", rows, "Call")


def build_inspection_calls(model, X, y):
    """For `workloads.generate_mixed_table`."""
    return {
        "`estimate_contrast`, three steps, with `by`": partial(
            inspection.estimate_contrast, model, X, "grade0", by="factor0"
        ),
        "`estimate_contrast`, slope": partial(inspection.estimate_contrast, model, X, "x0"),
        "`estimate_partial_dependence`": partial(
            inspection.estimate_partial_dependence, model, X, "x0"
        ),
        "`compute_contributions`": partial(inspection.compute_contributions, model, X),
        "`predict_interval`": partial(inspection.predict_interval, model, X),
        "`predict_latent`, 100 draws": partial(model.predict_latent, X, 100),
        "`sample_prior_predictive`": partial(model.sample_prior_predictive, X),
        "`to_inference_data`": model.to_inference_data,
        "Notebook display": model._repr_html_,
        "`plot_effects`": partial(
            render_plot, partial(plots.plot_effects, X=X, scale="outcome"), model, "x0"
        ),
        "`plot_forest`": partial(render_plot, plots.plot_forest, model),
        "`plot_predictive_check`": partial(render_plot, plots.plot_predictive_check, model, X, y),
        "`plot_residuals`": partial(render_plot, plots.plot_residuals, model, X, y),
        "`plot_contributions`": partial(render_plot, plots.plot_contributions, model, X),
    }


def fit_mixed_table(row_count, is_logistic):
    X, y = workloads.generate_mixed_table(row_count)
    if is_logistic:
        y = y > np.median(y)
        return skbayes.BayesianLogisticClassifier(random_state=0).fit(X, y), X, y
    return skbayes.MonotonicOrdinalRegressor(random_state=0).fit(X, y), X, y


def measure_call_memory(model, X, y, label):
    """In a process of its own, so the peak includes the libraries and the data but not the fit."""
    plt.switch_backend("agg")
    seconds = report.time_call(build_inspection_calls(model, X, y)[label])[0]
    return {"100,000 rows, s": seconds, "Peak, MB": f"{report.get_peak_megabytes():,.0f}"}


def measure_inspection():
    rows = {}
    for name, is_logistic in ("Regressor", False), ("Logistic", True):
        for label, call in build_inspection_calls(*fit_mixed_table(1000, is_logistic)).items():
            seconds = report.measure_median_seconds(call)
            rows.setdefault(label, {})[f"{name}, 1,000 rows, ms"] = 1e3 * seconds
    report.publish_rows("inspection", rows, "Call")


def measure_inspection_memory():
    fit = fit_mixed_table(100_000, is_logistic=False)
    for label in build_inspection_calls(*fit):
        row = report.run_in_subprocess(measure_call_memory, *fit, label)
        report.publish_rows("inspection", {label: row}, "Call")


def measure_marginal_effects():
    """On many rows the posterior of an average effect is close to the delta method's normal."""
    import statsmodels.api as sm

    rng, rows = np.random.default_rng(0), {}
    X = np.c_[rng.normal(size=20_000), rng.random(20_000) < 0.4]
    eta = X @ [0.6, -0.5] + 0.2
    for name, model, peer, y in [
        (
            "Logistic",
            skbayes.BayesianLogisticClassifier(),
            sm.Logit,
            eta > rng.logistic(size=len(X)),
        ),
        (
            "Poisson",
            skbayes.MonotonicOrdinalRegressor(family="poisson"),
            sm.Poisson,
            rng.poisson(np.exp(eta)),
        ),
    ]:
        model.set_params(random_state=0).fit(X, y)
        expected = peer(1.0 * y, sm.add_constant(X)).fit(disp=False).get_margeff(dummy=True)
        for index, column in enumerate(["slope", "0 -> 1"]):
            actual = inspection.estimate_contrast(model, X, index).iloc[-1]
            rows[f"{name}, {column}"] = {
                "skbayes": f"{actual['mean']:.4f} ± {actual['sd']:.4f}",
                "statsmodels": f"{expected.margeff[index]:.4f} ± {expected.margeff_se[index]:.4f}",
            }
    report.publish_rows("marginal_effects", rows, "Average effect")


def publish_comparison(name, seconds, peer_seconds):
    row = {
        "skbayes, ms": 1e3 * seconds,
        "Peer, ms": 1e3 * peer_seconds,
        "Peer / skbayes": peer_seconds / seconds,
    }
    report.publish_rows("beside", {name: row}, "Call")


def measure_single_row():
    problem = workloads.build_german_credit()
    models = [
        m.fit(problem.X, problem.y) for m in (problem.build_estimator(), LogisticRegression())
    ]
    seconds = [
        report.measure_median_seconds(lambda m=m: m.predict_proba(problem.X[:1]), 300)
        for m in models
    ]
    publish_comparison("one row of German credit, against `LogisticRegression`", *seconds)


def measure_gp_predictions():
    problem, X_test = workloads.build_moons_gp(), workloads.split_moons()[1]
    model = problem.build_estimator(random_state=0).fit(problem.X, problem.y)

    def time_conditional():
        """The time is independent of the draws' values, so tile a short run to 4 x 1000."""
        pymc_model = by_hand.build_model(problem)
        short_trace = by_hand.sample_posterior(pymc_model, "nutpie", 0, tune=10, draws=10)
        trace = short_trace.isel(draw=np.arange(1000) % 10)
        return report.time_call(
            by_hand.sample_conditional_probabilities, problem, pymc_model, trace, X_test
        )[0]

    seconds = report.measure_median_seconds(lambda: model.predict_proba(X_test), 9)
    publish_comparison(
        "GP at 33 rows, against PyMC's `conditional`",
        seconds,
        min(time_conditional(), time_conditional()),
    )
    grid = np.random.default_rng(0).uniform(-1, 2, (10_000, 2))
    surface = {
        "skbayes, ms": 1e3 * report.measure_median_seconds(lambda: model.predict_proba(grid))
    }
    report.publish_rows("beside", {"GP at 100 x 100 points": surface}, "Call")


def measure_searches():
    problem, rows = workloads.build_german_credit(), {}
    X, X_test, y, y_test = train_test_split(problem.X, problem.y, random_state=0)
    model, grid = problem.build_estimator(random_state=0), {"prior_scale": np.geomspace(0.03, 4, 8)}
    for search in LOOSearchCV(model, grid), GridSearchCV(model, grid, scoring="neg_log_loss"):
        rows[f"`{type(search).__name__}`"] = {
            "Seconds": report.measure_median_seconds(lambda search=search: search.fit(X, y), 1),
            "Chosen scale": search.best_params_["prior_scale"],
            "Held-out log loss": f"{log_loss(y_test, search.predict_proba(X_test)):.4f}",
        }
    report.publish_rows("searches", rows, "Search")


def main():
    plt.switch_backend("agg")
    jobs = {
        "methods": measure_methods,
        "inspection": measure_inspection,
        "inspection_memory": measure_inspection_memory,
        "marginal_effects": measure_marginal_effects,
        "one_row": measure_single_row,
        "gp_predictions": measure_gp_predictions,
        "searches": measure_searches,
    }
    for job in report.select_entries(__doc__, jobs).values():
        job()


if __name__ == "__main__":
    main()
