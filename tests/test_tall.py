"""A subsample with control variates gives the posterior of all rows, or else is rejected."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from benchmarks import tall_cases
from benchmarks.agreement import compute_max_gap
from benchmarks.simulation import flatten_chains
from benchmarks.tall import AGREEMENT_CASES, fit_all_rows, fit_subsampled, record_checks
from skbayes._data import moments
from skbayes._data.dataset import Dataset
from skbayes._inference.linear import fit as linear_fit
from skbayes._inference.tall import fit as tall_fit
from skbayes._inference.tall import plan
from skbayes._inference.tall.selection import compute_inclusion, select_rows

TOLERANCE = 0.25 / 4000**0.5
MAX_GAP = 4.5


@pytest.fixture(scope="module")
def rare_events():
    """With fixed priors, under which `lp` is the log posterior of the coefficients."""
    estimator, X, y = tall_cases.generate_rare_events(40_000, -9)
    X[:2], y[:2] = [[25, 0], [-25, 0]], [True, False]
    estimator.set_params(prior_scale=2, intercept_scale=10, standardize=False, random_state=0)
    return estimator, X, y


def test_log_density_at_the_draws_is_that_of_all_rows(rare_events):
    estimator, X, y = rare_events
    model, check = fit_subsampled(estimator, X, y)
    assert check[1].data.row_count <= 1024
    draws = {k: v[::10] for k, v in flatten_chains(model.idata_.posterior).items()}
    intercept, coef = draws["intercept"], draws["coef"]
    expected = stats.norm.logpdf(intercept, 0, 10) + stats.norm.logpdf(coef, 0, 2).sum(axis=1)
    expected += [
        special.log_expit((2 * y - 1) * (a + X @ b)).sum()
        for a, b in zip(intercept, coef, strict=True)
    ]
    assert np.std(model.idata_.sample_stats["lp"].values.ravel()[::10] - expected) < TOLERANCE


def test_row_order_does_not_change_the_draws(rare_events):
    estimator, X, y = rare_events
    order = np.random.default_rng(0).permutation(len(y))
    first, second = (
        fit_subsampled(estimator, X[rows], y[rows])[0] for rows in (order, order[::-1])
    )
    assert_array_equal(first.coef_, second.coef_)


def inject_bias(monkeypatch, biased_count):
    """Tilt the first corrections so that the log density errs by three times the tolerance."""
    choose_subsample, remaining = tall_fit.choose_subsample, iter(range(biased_count))

    def choose_biased(expansion, taylor, points, *arguments):
        subsample = choose_subsample(expansion, taylor, points, *arguments)
        if next(remaining, None) is not None:
            subsample.correction.polynomial[1][-1] += 3 * TOLERANCE / points[:, -1].std()
        return subsample

    monkeypatch.setattr(tall_fit, "choose_subsample", choose_biased)


def test_failed_verification_falls_back_to_all_rows(rare_events, monkeypatch):
    inject_bias(monkeypatch, 1)
    monkeypatch.setattr(tall_fit, "ATTEMPT_COUNT", 1)
    monkeypatch.setattr(linear_fit, "apply_transforms", mock.Mock(side_effect=StopIteration))
    estimator, X, y = rare_events
    with record_checks() as checks, pytest.raises(StopIteration):
        estimator.fit(X, y)
    assert checks.call_count == 1
    assert linear_fit.apply_transforms.call_args.args[0].data.row_count == len(y)


@pytest.mark.slow
def test_failed_verification_retries_with_more_rows(rare_events, monkeypatch):
    row_count = fit_subsampled(*rare_events)[1][1].data.row_count
    inject_bias(monkeypatch, 1)
    assert fit_subsampled(*rare_events)[1][1].data.row_count >= 2 * row_count


@pytest.mark.parametrize(
    "generate",
    [
        pytest.param(
            partial(tall_cases.generate_weighted, 6000), id="irregular", marks=pytest.mark.slow
        ),
        *(pytest.param(g, id=n, marks=pytest.mark.exhaustive) for n, g in AGREEMENT_CASES.items()),
    ],
)
def test_posterior_matches_a_fit_on_all_rows(generate, monkeypatch):
    monkeypatch.setattr(plan, "MIN_GRADIENT_COST", 0)
    estimator, *arguments = generate()
    model, check = fit_subsampled(estimator.set_params(random_state=0), *arguments)
    assert check is not None
    reference = fit_all_rows(estimator.set_params(random_state=1), *arguments)
    assert compute_max_gap(model.idata_.posterior, reference.idata_.posterior) < MAX_GAP


def test_selection_is_unbiased_and_always_keeps_the_largest_remainders():
    rng = np.random.default_rng(0)
    sizes = np.append([1e4, 1e3], rng.lognormal(size=198))
    inclusion = compute_inclusion(sizes, np.ones(200), 20)
    assert inclusion.sum() == pytest.approx(20)
    counts = np.bincount(np.concatenate([select_rows(inclusion, rng) for _ in range(2000)]))
    assert_array_equal(counts[:2], 2000)
    expected = 2000 * inclusion[2:]
    assert (abs(counts[2:] - expected) / np.sqrt(expected)).max() < MAX_GAP


def test_merging_and_moments_in_blocks_match_numpy(monkeypatch):
    monkeypatch.setattr(moments, "BLOCK_SIZE", 50)
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(-60, 60, 300), rng.integers(-1, 2, (300, 2))]) * -1.0
    weight = rng.uniform(size=300)
    merged, merged_index = Dataset({"X": X, "weight": weight}).merge_rows()
    expected, expected_index = np.unique(X, axis=0, return_inverse=True)
    assert_array_equal(merged["X"], expected)
    assert_array_equal(merged_index, expected_index)
    mean = np.average(X, axis=0, weights=weight)
    variance = np.average((X - mean) ** 2, axis=0, weights=weight)
    assert_allclose(moments.summarize_columns(X, weight), [mean, variance, X.min(0), X.max(0)])
