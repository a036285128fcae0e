"""Published results and brms 2.23 fits. Each expected value is a posterior (mean, sd)."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import skbayes
from benchmarks.workloads import LEVELS
from skbayes import BayesianLogisticClassifier, BayesianOrdinalClassifier, MonotonicOrdinalRegressor
from tests.conftest import assert_summary_matches

UNSTANDARDIZED = {"standardize": False, "random_state": 0}


def make_simplex_expectations(column, levels, means):
    labels = (f"simplex[{column}: {a} -> {b}]" for a, b in pairwise(levels))
    return {label: (mean, None) for label, mean in zip(labels, means, strict=True)}


def assert_mean_matches(draws, expected):
    error = draws.std(axis=0) * np.sqrt(1 / 1000 + 1 / 10_000)
    assert (abs(draws.mean(axis=0) - expected) < 4 * error).all()


def test_moons_matches_pymc(moons_logistic, moons_gp):
    """PyMC with NumPyro, 4 x 4000 draws."""
    linear = {"intercept": (0.298, 0.405), "coef[x0]": (1.152, 0.370), "coef[x1]": (-3.305, 0.691)}
    assert_summary_matches(moons_logistic, linear)
    length_scales = {"length_scale[x0]": (0.551, 0.120), "length_scale[x1]": (1.132, 0.432)}
    assert_summary_matches(moons_gp, length_scales | {"amplitude": (6.769, 2.010)})

    table = skbayes.compare({"logistic": moons_logistic, "GP": moons_gp})
    assert table.index.tolist() == ["GP", "logistic"]
    # The Monte Carlo errors of elpd are about 0.04 and, in the published GP, 0.15.
    assert table.loc["logistic", ["elpd", "se", "p"]].tolist() == pytest.approx(
        [-36.18, 5.43, 2.22], abs=0.16
    )
    assert table.loc["GP", ["elpd", "se", "p"]].tolist() == pytest.approx(
        [-11.81, 2.88, 3.47], abs=0.6
    )
    assert table.loc["logistic", ["elpd_diff", "dse"]].tolist() == pytest.approx(
        [-24.4, 4.3], abs=0.6
    )
    assert table.loc["GP", "weight"] > 0.99


@pytest.mark.slow
def test_icf_matches_published_results(real_data):
    """Buerkner and Charpentier. Their `b` is `effect` divided by the four steps."""
    X, y = real_data("icf_cwp")
    wide_priors = {"intercept_scale": 1000, "sigma_scale": 50}
    model = MonotonicOrdinalRegressor(prior_scale=10, **wide_priors, **UNSTANDARDIZED).fit(
        X[["d455"]], y
    )
    means = {"intercept": (37.19, None), "effect[d455]": (4 * -2.70, None)}
    assert_summary_matches(
        model,
        means | make_simplex_expectations("d455", range(5), [0.38, 0.11, 0.36, 0.15]),
        rounding=0.005,
    )
    interval = model.summary(0.95).loc["effect[d455]", ["2.5%", "97.5%"]] / 4
    assert interval.tolist() == pytest.approx([-3.34, -2.08], abs=0.09)
    assert model.loo().elpd == pytest.approx(-1439.54, abs=0.2)


@pytest.mark.slow
def test_icf_matches_brms_and_outperforms_linear_terms(real_data):
    X, y = real_data("icf_cwp")
    X, priors = X[["d450", "d455"]], {"prior_scale": 10, "intercept_scale": 10, "sigma_scale": 5}
    model = MonotonicOrdinalRegressor(**priors, **UNSTANDARDIZED).fit(X, y)
    expected = {"intercept": (38.075, 0.7241), "sigma": (6.9345, 0.2418)}
    expected |= {"effect[d450]": (-7.9405, 1.2639), "effect[d455]": (-6.1452, 1.3593)}
    expected |= make_simplex_expectations("d450", range(4), [0.5468, 0.2587, 0.1945])
    expected |= make_simplex_expectations("d455", range(5), [0.3755, 0.0705, 0.3591, 0.195])
    assert_summary_matches(model, expected, reference_error=0.01)
    assert_mean_matches(model.predict_draws(X.iloc[[0, 114, 419]]), [35.353, 31.487, 25.611])

    linear = MonotonicOrdinalRegressor(ordinal_features=None, **priors, **UNSTANDARDIZED).fit(X, y)
    table = skbayes.compare({"linear": linear, "monotonic": model})
    assert table.index[0] == "monotonic"
    assert table["elpd"].tolist() == pytest.approx([-1412.7, -1415.1], abs=0.25)


@pytest.mark.slow
def test_german_credit_matches_inference_gym(real_data):
    """The ground truth of TensorFlow Probability's Inference Gym."""
    X, y = real_data("german_credit_numeric")
    means = """-.7351 .4185 -.4140 .1269 -.3645 -.1787 -.1529 .0131 .1807 -.1108 -.2243 .1224 .0288
        -.1363 -.2922 .2784 -.2996 .3037 .2704 .1225 -.0629 -.0927 -.0254 -.0230 -1.2033"""
    sds = """.0898 .1043 .0949 .1082 .0945 .0921 .0819 .0910 .1043 .0971 .0789 .0942 .0857
        .0946 .1179 .0828 .1034 .1211 .1113 .1375 .1431 .0904 .1276 .1249 .0919"""
    model = BayesianLogisticClassifier(prior_scale=1, intercept_scale=1, random_state=0)
    model.fit((X - X.mean()) / X.std(ddof=0), y)
    labels = [*(f"coef[{name}]" for name in X), "intercept"]
    values = np.array([means.split(), sds.split()], float).T
    assert_summary_matches(model, dict(zip(labels, values, strict=True)), 0.001, rounding=5e-5)


@pytest.mark.slow
def test_trolley_matches_statistical_rethinking(real_data):
    """Model 12.6 of McElreath's Statistical Rethinking."""
    X, y = real_data("trolley")
    priors = {"prior_scale": 1, "intercept_scale": 1.5, "concentration": 2}
    model = BayesianOrdinalClassifier(categories={"edu": LEVELS["edu"]}, **priors, **UNSTANDARDIZED)
    model.fit(X[["edu", "contact", "intention", "action"]], y)
    expected = {"effect[edu]": (-0.317, 0.169), "coef[contact]": (-0.955, 0.054)}
    expected |= {"coef[intention]": (-0.717, 0.036), "coef[action]": (-0.704, 0.042)}
    expected |= make_simplex_expectations(
        "edu", LEVELS["edu"], [0.227, 0.144, 0.192, 0.169, 0.042, 0.098, 0.127]
    )
    for k, mean in enumerate([-3.077, -2.395, -1.812, -0.791, -0.122, 0.784], 1):
        expected[f"cutpoints[{k} | {k + 1}]"] = mean, None
    assert_summary_matches(model, expected, reference_error=0.04)


@pytest.mark.slow
def test_housing_matches_brms(real_data):
    table, y = real_data("housing")
    levels = ["Low", "Medium", "High"]
    X = pd.get_dummies(table["Type"]).drop(columns="Tower").join(table[["Cont", "Infl"]])
    priors = {"prior_scale": 2, "intercept_scale": 5}
    model = BayesianOrdinalClassifier(
        levels=levels, categories={"Infl": levels}, **priors, **UNSTANDARDIZED
    )
    model.fit(X := X.assign(Cont=X["Cont"] == "High"), y, sample_weight=table["Freq"])
    expected = {
        "cutpoints[Low | Medium]": (-0.4987, 0.1241),
        "cutpoints[Medium | High]": (0.6898, 0.1253),
        "coef[Apartment]": (-0.5679, 0.1187),
        "coef[Atrium]": (-0.3611, 0.1542),
        "coef[Terrace]": (-1.0868, 0.15),
        "coef[Cont]": (0.3588, 0.0959),
        "effect[Infl]": (1.2764, 0.1274),
    }
    assert_summary_matches(
        model,
        expected | make_simplex_expectations("Infl", levels, [0.4415, 0.5585]),
        reference_error=0.01,
    )
    assert model.classes_.tolist() == ["High", "Low", "Medium"]
    assert_mean_matches(model.predict_draws(X.iloc[[7]]), [[0.64196, 0.14582, 0.21222]])


@pytest.mark.slow
def test_contraception_matches_brms(real_data):
    table, y = real_data("contraception")
    X, levels = table.drop(columns="woman"), ["0", "1", "2", "3+"]
    terms = {"categories": {"livch": levels}, "group_features": ["district"]}
    model = BayesianLogisticClassifier(prior_scale=2, intercept_scale=2, **terms, **UNSTANDARDIZED)
    expected = {
        "intercept": (-1.6816, 0.149),
        "coef[age]": (-0.02835, 0.00743),
        "coef[urban: Y]": (0.7255, 0.1179),
        "effect[livch]": (1.3829, 0.1668),
        "group_sd[district]": (0.487, 0.0832),
        "group_effect[district: 1]": (-0.7283, 0.2156),
        "group_effect[district: 14]": (0.6171, 0.2081),
    }
    expected |= make_simplex_expectations("livch", levels, [0.7793, 0.1512, 0.0695])
    assert_summary_matches(model.fit(X, y), expected, reference_error=0.015, rounding=5e-5)
    assert_mean_matches(model.predict_draws(X.iloc[[0, 527]])[..., 1], [0.30715, 0.71912])
    result = model.loo()
    assert [result.elpd, result.se, result.p] == pytest.approx([-1203.4, 15.54, 37.46], abs=0.5)
