import importlib
import sys
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skbayes
from skbayes import inspection, plots
from skbayes.plots._calibration import _compute_coverage
from tests.conftest import GRADES, make_survey

plt.switch_backend("agg")
CLASSES = np.array(["$1 to $\\oops", "_hidden", "a_b"])
GRADE = "_grade $x^$"


@pytest.fixture(autouse=True)
def check_rendering_and_rc_params():
    settings = dict(plt.rcParams)
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")
    assert dict(plt.rcParams) == settings


@pytest.fixture(scope="module")
def softmax():
    """Three classes and every kind of column, under names that matplotlib would parse as markup."""
    X, signal = make_survey(60)
    X = X.rename(columns={"grade": GRADE}).assign(
        height=np.linspace(1, 2, 60), sex=np.resize(["f", "m"], 60), town=X["town"] + "$_$"
    )
    y = CLASSES[np.digitize(signal, np.quantile(signal, [1 / 3, 2 / 3]))]
    model = skbayes.BayesianLogisticClassifier(prior_scale=1, group_features=["town"])
    return model.set_params(target_accept=0.95, random_state=0).fit(X, y), X, y


@pytest.fixture(scope="module")
def wide_search():
    """A search over a pipeline that drops the names of its 67 columns."""
    rng = np.random.default_rng(0)
    names = [f"item {j} " + "about the daily routine " * (j % 4) + "$_$" for j in range(67)]
    X = pd.DataFrame(rng.normal(size=(200, 67)), columns=names)
    y = X[names[5]] - X[names[9]] + rng.normal(size=200)
    model = skbayes.MonotonicOrdinalRegressor(prior_scale=1, random_state=0)
    pipeline, rows = make_pipeline(StandardScaler(), model), np.arange(200)
    return GridSearchCV(pipeline, {}, cv=[(rows, rows)]).fit(X, y), X, y


def get_texts(labels):
    return [label.get_text().replace("\n", " ") for label in labels]


def get_legend_labels(ax):
    return get_texts(ax.get_legend().get_texts())


def get_marker_lines(ax):
    return [line for line in ax.lines if line.get_marker() not in ("None", "")]


def get_forest_means(ax):
    points = np.vstack([line.get_xydata() for line in get_marker_lines(ax)])
    return points[points[:, 1].argsort(), 0]


def assert_no_overlap(ax, artists):
    ax.figure.draw_without_rendering()
    boxes = [artist.get_window_extent() for artist in artists]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    return boxes


def test_effects_and_forest_show_the_posterior(fitted):
    model = fitted[0]
    if isinstance(model, skbayes.GPClassifier):
        curve = get_marker_lines(plots.plot_effects(model))[0].get_ydata()
        ax = plots.plot_forest(model, ["grade"])
        assert_allclose(get_marker_lines(ax)[0].get_xdata(), curve[-1], atol=0.15)
        return
    table = model.summary(0.8)
    ax = plots.plot_effects(model, prob=0.8)
    assert (get_texts(ax.get_xticklabels()), ax.get_xlabel()) == (GRADES, "grade")
    assert_allclose(get_marker_lines(ax)[0].get_ydata(), model.effects_["grade"], atol=1e-12)
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == 3, 1]), table.loc["effect[grade]", ["10%", "90%"]])

    names = model.coef_names_.tolist()
    expected = table.loc[[f"{'effect' if n == 'grade' else 'coef'}[{n}]" for n in names], "mean"]
    span = float(get_texts((ax := plots.plot_forest(model)).child_axes[0].get_yticklabels())[0][4:])
    assert span == pytest.approx(2 * fitted[1]["age"].std(), rel=0.2)
    assert_allclose(get_forest_means(ax), expected * [span, 1, 1, 1, 1])
    ax = plots.plot_forest(model, standardize=False, prob=0.8)
    assert get_texts(ax.get_yticklabels()) == names
    assert_allclose(get_forest_means(ax), expected)
    bounds = ax.collections[0].get_segments()[0][:, 0]
    assert_allclose(bounds, table.loc["coef[age]", ["10%", "90%"]])


@pytest.mark.parametrize(
    ("by", "levels"),
    [("age", [-1, 2]), ("sex", ["f", "m"]), ("town", ["Cork$_$", "Ayr$_$"])],
)
def test_by_offsets_match_predicted_log_odds(softmax, by, levels):
    model, X, _ = softmax
    curves = []
    for label in CLASSES[:2]:
        ax = plots.plot_effects(model, GRADE, by=by, by_levels=levels, class_label=label)
        assert get_legend_labels(ax) == list(map(str, levels))
        curves.append(np.concatenate([line.get_ydata() for line in get_marker_lines(ax)]))
    rows = X.iloc[[0] * 8].assign(**{by: np.repeat(levels, 4), GRADE: GRADES * 2})
    log_probabilities = np.log(model.predict_draws(rows)).mean(axis=0)
    log_odds = log_probabilities[:, 1] - log_probabilities[:, 0]
    assert_allclose(curves[1] - curves[0], log_odds - log_odds[0], atol=1e-9)


@pytest.mark.parametrize("feature", ["age", "town", "grade"])
def test_outcome_effects_show_the_partial_dependence(fitted, feature):
    model, X, _ = fitted
    options = {"class_label": 1} if hasattr(model, "classes_") else {}
    x, y = plots.plot_effects(model, feature, X=X, scale="outcome", **options).lines[0].get_data()
    values = {"age": x[::12]} if feature == "age" else None
    table = inspection.estimate_partial_dependence(model, X, feature, values=values)
    table = table.xs(1, level="class") if options else table
    errors = (y[:: 12 if values else 1] - table["mean"]) / table["sd"]
    assert abs(errors).max() < 4 / np.sqrt(400)  # the plot may use only 400 draws


def test_continuous_effect_is_centered_and_needs_no_rows(wide_search):
    search, X, _ = wide_search
    coef = search.best_estimator_[-1].coef_[5]
    x, y = plots.plot_effects(search, X.columns[5]).lines[0].get_data()
    assert_allclose(y, coef * x, atol=0.02)
    x, y = plots.plot_effects(search, 5, X=X, max_rows=2).lines[0].get_data()
    assert_allclose(y, coef * (x - X.iloc[:, 5].mean()) / X.iloc[:, 5].std(ddof=0), atol=0.02)


def test_forest_shows_groups_after_the_other_terms(softmax):
    model = softmax[0]
    ax = plots.plot_forest(model, class_label="a_b")
    assert get_texts(ax.get_yticklabels())[4:] == [f"town: {t}$_$" for t in ("Ayr", "Bath", "Cork")]
    effects = model.idata_.posterior["group_effect"].mean(["chain", "draw"]).values
    assert_allclose(get_forest_means(ax)[4:], effects[:, 2] - effects.mean(axis=1), atol=0.05)
    assert len(plots.plot_forest(model, max_terms=5).get_yticklabels()) == 5


def test_contribution_bars_lead_from_the_baseline_to_the_prediction(wide_search):
    search, X, _ = wide_search
    ax = plots.plot_contributions(search, X, 7, max_terms=5)
    row = inspection.compute_contributions(search, X).iloc[7]
    largest = row[1:].sort_values(key=abs, ascending=False)[:5]
    widths = [bar.get_width() for bar in ax.containers[0]]
    assert_allclose(widths, [*largest, row[1:].sum() - largest.sum()])
    assert_allclose(get_marker_lines(ax)[0].get_xdata(), [row["baseline"], search.predict(X)[7]])
    labels = get_texts(ax.get_yticklabels())
    assert labels[1] == f"{largest.index[0]} = {X.loc[7, largest.index[0]]:.4g}"
    assert labels[-2] == "62 other terms"
    assert_no_overlap(ax, ax.get_yticklabels())


def test_residuals_and_predictive_check_match_the_predictions(fitted):
    model, X, y = fitted
    observed = get_marker_lines(plots.plot_predictive_check(*fitted))
    assert sum(line.get_ydata().sum() for line in observed) == len(y)
    if hasattr(model, "classes_"):
        ax = plots.plot_residuals(*fitted, n_bins=1, class_label=1)
        mean = model.predict_proba(X)[:, 1].mean()
        expected = [[mean, np.mean(y == 1) - mean]]
    else:
        ax, expected = plots.plot_residuals(*fitted), np.c_[model.predict(X), y - model.predict(X)]
    assert_allclose(np.array(get_marker_lines(ax)[0].get_xydata(), float), expected, atol=1e-12)


def test_numeric_by_defaults_to_three_quantiles(softmax):
    ax = plots.plot_effects(softmax[0], by="height", class_label="a_b")
    assert get_legend_labels(ax) == ["1.1", "1.5", "1.9"]


def test_errors_calibration_and_metric_match_the_predictions(fitted):
    model, X, y = fitted
    errors = np.concatenate(
        [line.get_ydata() for line in get_marker_lines(plots.plot_errors(*fitted))]
    )
    ax = plots.plot_calibration(*fitted, n_bins=1)
    curve = get_marker_lines([ax, *ax.child_axes][-1])[-1].get_xydata()
    if hasattr(model, "classes_"):
        predicted = model.predict_proba(X)
        assert_allclose(np.sort(errors), np.sort(1 - predicted[np.arange(len(y)), y]))
        assert_allclose(curve, [[predicted[:, -1].mean(), np.mean(y == y.max())]])
    else:
        assert_allclose(np.sort(errors), np.sort(model.predict(X) - y))
        low, high = model.predict_interval(X, 0.5).T
        assert_allclose(curve, [[0.5, np.mean((low < y) & (y < high))]], atol=2.1 / len(y))

    data = {"_train": (X, y), "test": (X[:10], y[:10])}
    ax = plots.plot_metric({"$a_$": model}, data, n_draws=None)
    assert (get_legend_labels(ax), get_texts(ax.get_yticklabels())) == (list(data), ["$a_$"])
    expected = [[model.score_draws(*pair).mean()] for pair in data.values()]
    assert_allclose([line.get_xdata() for line in get_marker_lines(ax)], expected)


def test_coverage_of_calibrated_counts_is_nominal():
    outcomes = np.random.default_rng(1).poisson(0.7, (401, 4000))
    masses, inside, row_count = _compute_coverage(outcomes[1:], outcomes[0], 8)
    assert_allclose(inside / row_count, masses, atol=4 * 0.5 / np.sqrt(row_count))


def test_separation_sorts_the_rows_by_probability(moons, moons_logistic):
    _, X, _, y = moons
    ax = plots.plot_separation(moons_logistic, X, y, class_label=0)
    predicted = moons_logistic.predict_proba(X)[:, 0]
    assert_allclose(ax.collections[0].get_array()[0], y[predicted.argsort()] == 0)
    assert_allclose(ax.patches[1].get_data().values, np.sort(predicted))


def test_pipeline_surface_uses_input_units(moons, moons_logistic):
    X, y = pd.DataFrame(100 * moons[0] + 7, columns=["east", "north"]), moons[2]
    model = make_pipeline(StandardScaler(), clone(moons_logistic)).fit(X, y)
    ax = plots.plot_decision_surface(model, pl.from_pandas(X), y, ["north", "east"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("north", "east")
    assert_allclose(get_marker_lines(ax)[1].get_xydata(), X.loc[y == 1, ["north", "east"]])
    boundary, band = (
        pd.DataFrame(contour.get_paths()[0].vertices[::10, ::-1], columns=X.columns)
        for contour in ax.collections
        if isinstance(contour, ContourSet)
    )
    assert_allclose(model.predict_proba(boundary), 0.5, atol=0.005)
    bounds = model[-1].predict_proba_interval(model[0].transform(band))[:, 1]
    assert np.median(np.abs(bounds - 0.5).min(axis=1)) < 0.05


def get_boundary(ax):
    contour = next(artist for artist in ax.collections if isinstance(artist, ContourSet))
    return contour.get_paths()[0].vertices[::10]


@pytest.mark.parametrize("uses_imputer", [True, False])
def test_surface_omits_rows_with_missing_values(moons, moons_logistic, moons_gp, uses_imputer):
    X, y = moons[0].copy(), moons[2]
    X[:3, 0] = X[3:5, 1] = np.nan
    imputing = make_pipeline(SimpleImputer(), FrozenEstimator(moons_logistic)).fit(X, y)
    model = imputing if uses_imputer else moons_gp
    ax = plots.plot_decision_surface(model, X, y)
    assert ax.get_title("right") == "5 with missing values not drawn"
    assert np.median(abs(model.predict_proba(get_boundary(ax)) - 0.5)) < 0.01


def test_plots_use_the_decision_threshold(moons, moons_logistic):
    X, y = moons[0], moons[2]
    model = FixedThresholdClassifier(FrozenEstimator(moons_logistic), threshold=0.9).fit(X, y)
    boundary = get_boundary(plots.plot_decision_surface(model, X, y))
    assert_allclose(model.predict_proba(boundary)[:, 1], 0.9, atol=0.005)
    error_count = (model.predict(X) != y).sum()
    assert get_legend_labels(plots.plot_errors(model, X, y))[1] == f"Misclassified: {error_count}"
    (marker,) = get_marker_lines(plots.plot_metric(model, {"train": (X, y)}, n_draws=50))
    expected = np.mean((moons_logistic.predict_draws(X, 50)[..., 1] >= 0.9) == y)
    assert_allclose(marker.get_xdata(), expected)


def test_plots_need_no_training_rows(softmax, tmp_path):
    model, X, y = softmax
    model.save(tmp_path / "model.nc")
    loaded = skbayes.load(tmp_path / "model.nc")
    ax = plots.plot_effects(loaded, by="height", class_label="a_b")
    assert_allclose(np.array(get_legend_labels(ax), float), [1.1, 1.5, 1.9], atol=0.02)
    for plot, arguments in [(plots.plot_forest, ()), (plots.plot_calibration, (X, y))]:
        axes = (plot(m, *arguments, class_label="a_b") for m in (model, loaded))
        expected, actual = (get_marker_lines(ax)[0] for ax in axes)
        assert_allclose(actual.get_xydata(), expected.get_xydata())


@pytest.mark.slow
def test_plots_with_dates_and_missing_values():
    X, signal = make_survey(60)
    X = X.assign(
        date=pd.date_range("2020-01-01", periods=60, tz="Asia/Tokyo"), flag=np.arange(60) % 3 // 2
    )
    y = signal + np.linspace(-2, 2, 60) > 1
    X = X.mask(np.eye(60, 5, dtype=bool))
    model = skbayes.BayesianLogisticClassifier(prior_scale=1, random_state=0).fit(X, y)
    assert get_legend_labels(plots.plot_effects(model, by="flag")) == ["0", "1"]
    assert get_legend_labels(plots.plot_effects(model, by="date"))[1] in (
        "2020-01-30",
        "2020-01-31",
    )
    ax = plots.plot_effects(model, by="date", by_levels=["2020-01-01", "2020-01-11"])
    slope = model.coef_[0, model.coef_names_ == "date"]
    assert_allclose(get_marker_lines(ax)[1].get_ydata()[0], 10 * slope)
    assert get_texts(plots.plot_forest(model).get_yticklabels()) == model.coef_names_.tolist()
    for plot in (plots.plot_calibration, plots.plot_separation, plots.plot_errors):
        plot(model, X, y)
    for frame in (X, pl.from_pandas(X)):
        ax = plots.plot_decision_surface(model, frame, y, ["date", "age"])
        assert ax.get_title("right") == "2 with missing values not drawn"
        assert "Feb" in get_texts(ax.get_xticklabels())


def test_gp_surface_sd_grows_away_from_training_rows(moons, moons_gp):
    X, y = moons[0], moons[2]
    ax = plots.plot_decision_surface(moons_gp, X, y, show="uncertainty", resolution=12)
    lightness = np.asarray(ax.images[0].get_array())[..., :3].mean(axis=-1)
    assert lightness[0, 0] < np.median(lightness)
    assert ax.figure.axes[1].get_ylabel() == "Sd of the probability"


def test_comparison_accepts_table_or_models(moons, moons_logistic):
    tight = clone(moons_logistic).set_params(prior_scale=0.1).fit(moons[0], moons[2])
    models = {"_tight $^$": tight, "loose": moons_logistic}
    table = skbayes.compare(models)
    for comparison in (models, table):
        ax = plots.plot_comparison(comparison)
        assert get_texts(ax.get_yticklabels()) == ["loose", "_tight $^$"]
        assert_allclose(get_marker_lines(ax)[0].get_xdata().astype(float), table["elpd"])
        (error_bar,) = ax.collections[1].get_segments()
        assert_allclose(np.ptp(error_bar[:, 0]), 2 * table["dse"].iloc[1])
    weight_axis = plots.plot_comparison(table.assign(unreliable=[0, 3])).child_axes[0]
    assert get_texts(weight_axis.get_yticklabels())[1].endswith("unreliable rows: 3")
    with pytest.raises(ValueError, match="lacks"):
        plots.plot_comparison(table[["elpd"]])


def test_labels_are_literal_and_ax_is_reused(softmax):
    model, X, y = softmax
    for plot, arguments in [
        (plots.plot_effects, ()),
        (plots.plot_forest, ()),
        (plots.plot_decision_surface, (X, y, ["age", "height"])),
    ]:
        ax = plt.subplots()[1]
        assert plot(model, *arguments, ax=ax) is ax
        assert get_legend_labels(ax)[:3] == CLASSES.tolist()
    for plot in plots.plot_calibration, plots.plot_residuals:
        ax = plt.subplots()[1]
        assert plot(*softmax, ax=ax) is ax
        assert [panel.get_title() for panel in ax.child_axes] == CLASSES.tolist()
    for plot, arguments in (plots.plot_predictive_check, (X, y)), (plots.plot_contributions, (X,)):
        ax = plt.subplots()[1]
        assert plot(model, *arguments, ax=ax) is ax
    assert len(plt.get_fignums()) == 7
    assert get_texts(plots.plot_separation(*softmax).get_yticklabels()) == CLASSES.tolist()


def test_long_column_names_from_search_do_not_overlap(wide_search):
    search, X, _ = wide_search
    ax = plots.plot_forest(search)
    assert get_texts(ax.get_yticklabels()) == list(X)
    boxes = assert_no_overlap(ax, [*ax.get_yticklabels(), ax.xaxis.label, ax.get_legend()])
    assert min(min(box.x0, box.y0) for box in boxes) >= 0
    small = plots.plot_forest(search, ax=plt.subplots(figsize=(8, 12))[1])
    assert_no_overlap(small, small.get_yticklabels())

    ax = plots.plot_forest(search, max_terms=2, sort=True)
    assert get_texts(ax.get_yticklabels()) == [X.columns[9], X.columns[5]]
    assert ax.get_title("right") == "Top 2 of 67 terms by |mean| / sd"
    assert (
        get_texts(plots.plot_forest(search, [X.columns[4], 0]).get_yticklabels()) == list(X)[:5:4]
    )


@pytest.mark.parametrize("name", ["{}", "respondent {} of the second wave of the survey"])
def test_row_labels_do_not_overlap(wide_search, name):
    search, X, y = wide_search
    ax = plots.plot_errors(search, X[:40].rename(index=name.format), y[:40])
    assert_no_overlap(ax, [*ax.get_xticklabels(), ax.xaxis.label, ax.get_legend()])


@pytest.mark.parametrize(
    ("plot", "sample_size"),
    [("errors", "150"), ("separation", "10,000"), ("decision_surface", "1,000")],
)
def test_subsampling_is_reported_in_title(moons, moons_logistic, plot, sample_size):
    rows = np.arange(100_000) % len(moons[0])
    ax = getattr(plots, f"plot_{plot}")(moons_logistic, moons[0][rows], moons[2][rows])
    assert ax.get_title("right") == f"{sample_size} of 100,000 rows"


def test_invalid_arguments_raise_before_figure_is_created(softmax, wide_search):
    model, X, y = softmax
    for error, message, plot, arguments, options in [
        (TypeError, "needs a classifier", plots.plot_separation, wide_search, {}),
        (TypeError, "needs a classifier", plots.plot_decision_surface, wide_search, {}),
        (TypeError, "Expected a skbayes", plots.plot_forest, [StandardScaler()], {}),
        (TypeError, "must be a dict", plots.plot_metric, [model, (X, y)], {}),
        (NotFittedError, "not fitted", plots.plot_errors, [clone(model), X, y], {}),
        (ValueError, "Name the column", plots.plot_effects, wide_search[:1], {}),
        (ValueError, "`scale` must be", plots.plot_effects, [model], {"scale": "response"}),
        (ValueError, "`row` must be", plots.plot_contributions, [model, X, 60], {}),
        (ValueError, "`sample_weight` gives", plots.plot_residuals, softmax, {"sample_weight": 2}),
        (ValueError, "only for a regressor", plots.plot_residuals, softmax, {"censored": y}),
        (ValueError, "X must have rows", plots.plot_contributions, [model, None], {}),
        (ValueError, "X must have rows", plots.plot_residuals, [model, None, y], {}),
        (ValueError, "no column 9", plots.plot_forest, [model, 9], {}),
        (ValueError, "no column 'agee'", plots.plot_effects, [model, "agee"], {}),
        (ValueError, "choose a `class_label`", plots.plot_effects, [model], {"by": "sex"}),
        (ValueError, "`prob` must be", plots.plot_effects, [model], {"prob": 94}),
        (ValueError, "`prob` must be", plots.plot_forest, [model], {"prob": 94}),
        (ValueError, "`prob` must be", plots.plot_separation, softmax, {"prob": 94}),
        (ValueError, "two different columns", plots.plot_decision_surface, softmax, {}),
        (ValueError, "holds labels", plots.plot_decision_surface, [*softmax, [0, "sex"]], {}),
        (ValueError, "not among the classes", plots.plot_errors, [model, X, np.ones(60)], {}),
        (ValueError, "inconsistent numbers", plots.plot_calibration, [model, X, y[1:]], {}),
    ]:
        with pytest.raises(error, match=message):
            plot(*arguments, **options)
    assert not plt.get_fignums()


def test_importing_without_matplotlib_names_the_extra(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        with pytest.raises(ImportError, match="`plot` extra"):
            importlib.reload(plots)
