"""The order of an ordinal outcome, when y holds codes instead of the labels in `levels`."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from skbayes import BayesianOrdinalClassifier
from skbayes._data.table import read_table
from skbayes._estimators.order_evidence import OrderEvidence

pytestmark = pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
LEVELS = ["low", "middle", "high"]


def make_ranks(row_count=240, slope=3.5, class_count=3, column_count=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    latent = slope * X[:, 0] + rng.logistic(size=row_count)
    return X, np.digitize(latent, np.quantile(latent, np.arange(1, class_count) / class_count))


X, RANKS = make_ranks()


def make_model(levels, **parameters):
    return BayesianOrdinalClassifier(levels=levels, chains=2, draws=300, random_state=0).set_params(
        **parameters
    )


def infer_order(X, y, levels=None, weight=None, **parameters):
    """The order that `fit` would use, without sampling."""
    weight = np.ones(len(y)) if weight is None else weight
    target = make_model(levels, **parameters)._encode_target(y, weight, y, read_table(X))
    return target.encoding.levels.tolist()


def test_codes_of_text_levels_get_the_order_that_fits():
    model = make_model(LEVELS).fit(X, RANKS)
    assert model.levels_.tolist() == [0, 1, 2]
    assert model.coef_[0, 0] == pytest.approx(3.5, abs=1)
    assert infer_order(X, np.array([1, 2, 0])[RANKS], LEVELS) == [1, 2, 0]


def test_ambiguous_codes_raise():
    X, ranks = make_ranks(row_count=20, slope=0.5)
    with pytest.raises(ValueError, match=r"\[0, 1, 2\] or \[1, 2, 0\].*about equally.*`levels`"):
        infer_order(X, ranks, LEVELS)


def test_reversed_readings_are_ambiguous_only_under_a_sign_constraint():
    levels = ["small", "medium", "large"]
    assert infer_order(X, RANKS, levels) == [0, 1, 2]
    with pytest.raises(ValueError, match="about equally"):
        infer_order(X, RANKS, levels, monotonic_cst=[1, 0])


@pytest.mark.parametrize(("levels", "first_label"), [([1, 2, 3, 4], 0), (LEVELS, 1)])
def test_label_outside_levels_raises(levels, first_label):
    with pytest.raises(ValueError, match=r"has the label [03], which is not among"):
        infer_order(X, RANKS + first_label, levels)


@pytest.mark.parametrize(
    ("levels", "labels"),
    [
        (["low", "middle", "high", "excellent"], LEVELS),
        (["poor", "low", "middle", "high"], ["poor", "middle", "high"]),
        ([1, 2, 3], [1, 2, 3]),
        ([0, 1, 2, 3], [0, 1, 2]),
        ([30, 5, 20, 10], [30, 5, 10]),
    ],
)
def test_soft_voting_matches_direct_fit(levels, labels):
    y = np.array(labels)[RANKS]
    direct = make_model(levels).fit(X, y)
    assert direct.classes_.tolist() == sorted(levels)
    voting = VotingClassifier([("bayes", make_model(levels))], voting="soft").fit(X, y)
    expected = direct.predict_proba(X)[:, np.isin(direct.classes_, labels)]
    assert abs(voting.predict_proba(X) - expected).mean() < 0.02


@pytest.mark.parametrize("levels", [["low", "middle", "high", "excellent"], [0, 1, 2, 3]])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: VotingClassifier([("bayes", model)]),
        lambda model: StackingClassifier([("bayes", model)], LogisticRegression(), cv=2),
        lambda model: BaggingClassifier(model, n_estimators=2, random_state=0),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2, ensemble=False),
        lambda model: CalibratedClassifierCV(model, cv=2, method="temperature"),
    ],
    ids=["voting", "stacking", "bagging", "sigmoid", "pooled_sigmoid", "temperature"],
)
@pytest.mark.slow
def test_wrappers_accept_a_level_without_rows(wrap, levels):
    y = np.array(levels)[RANKS]
    expected = make_model(levels).fit(X, y).score(X, y)
    assert wrap(make_model(levels)).fit(X, y).score(X, y) > expected - 0.06


@pytest.mark.parametrize("levels", [[1, 2, 3], ["low", "middle", "high", "excellent"]])
@pytest.mark.slow
def test_cross_val_predict_matches_direct_fits(levels):
    model, y, cv = make_model(levels), np.array(levels)[RANKS], StratifiedKFold(2)
    probabilities = cross_val_predict(model, X, y, cv=cv, method="predict_proba")
    predictions = cross_val_predict(model, X, y, cv=cv)
    for train, test in cv.split(X, y):
        direct = clone(model).fit(X[train], y[train])
        expected = direct.predict_proba(X[test])[:, np.isin(direct.classes_, y)]
        assert abs(probabilities[test] - expected).mean() < 0.02
        assert (predictions[test] == direct.predict(X[test])).mean() > 0.95


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
@pytest.mark.parametrize("rare", ["awful", "top"])
@pytest.mark.slow
def test_level_absent_from_a_fold_keeps_its_column(rare):
    levels, y = [*LEVELS, rare], np.array(LEVELS)[RANKS]
    y[0], halves = rare, np.split(np.arange(len(y)), 2)
    cv = [halves, halves[::-1]]
    probabilities = cross_val_predict(make_model(levels), X, y, cv=cv, method="predict_proba")
    assert (np.unique(y)[probabilities.argmax(axis=1)] == y).mean() > 0.65


def test_wrapper_keeps_declared_order_on_noise():
    X, ranks = make_ranks(slope=0)
    voting = VotingClassifier([("bayes", make_model(LEVELS))]).fit(X, np.array(LEVELS)[ranks])
    assert voting.estimators_[0].levels_.tolist() == [1, 2, 0]


def test_lost_categorical_order_warns():
    y = pd.Series(pd.Categorical.from_codes(RANKS, LEVELS, ordered=True))
    with pytest.warns(UserWarning, match=r"contradict the order \[0, 1, 2\].*`levels`"):
        VotingClassifier([("bayes", make_model(None))]).fit(X, y)


def test_contradicted_order_is_found_in_any_kind_of_table():
    X, ranks = make_ranks(400, class_count=9, column_count=200)
    y = np.random.default_rng(0).permutation(9)[ranks]
    with_outlier = X[:, :2].copy()
    with_outlier[0, 0], with_outlier[1:40, 0] = 1e9, np.nan
    labels = pd.DataFrame({"band": np.array(list("cadbe"))[np.digitize(X[:, 0], [-1, 0, 0.5, 1])]})
    for table in with_outlier, labels, sparse.csr_array(X * (X > 0)):
        with pytest.warns(UserWarning, match="contradict"):
            infer_order(table, y)


def test_correct_order_and_noise_do_not_warn():
    cases = product([12, 40, 300], [0, 0.5, 4], [3, 5, 11], [1, 8, 100])
    with warnings.catch_warnings(action="error"):
        for seed, case in enumerate(cases):
            infer_order(*make_ranks(*case, seed=seed))
        infer_order(np.ones((len(RANKS), 1)), RANKS)


def test_evidence_from_weights_equals_repeated_rows():
    weight = np.random.default_rng(0).integers(1, 4, len(X))
    rows, totals = np.arange(len(X)).repeat(weight), []
    for arguments in (X, RANKS, 1.0 * weight), (X[rows], RANKS[rows], np.ones(len(rows))):
        evidence = OrderEvidence.from_table(read_table(arguments[0]), *arguments[1:])
        totals.append(evidence.compute_advantage(*map(evidence.fit_order, [(0, 1, 2), (1, 2, 0)])))
    assert_allclose(*totals, rtol=1e-6)
