"""An observation's left-out density, by bridge sampling along a path of tempered refits.

The density is the ratio of the normalizing constants of the posteriors with and without the
observation. For an outlier they do not overlap, so a few draws dominate an average over either
one. Refits with a fraction of its weight connect them (Meng and Wong, 1996).
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from skbayes._lazy import optimize
from skbayes._mcmc.diagnostics import compute_ess, split_chains

MAX_INTERMEDIATE_FIT_COUNT = 12
# Monte Carlo standard errors of the log density: where to stop refitting, and the most to accept.
TARGET_ERROR, MAX_ERROR = 0.2, 0.5


class TemperedDraws(NamedTuple):
    fraction: float  # of the observation's weight, in the fit
    log_likelihood: np.ndarray  # (chains, draws), of the observation at its whole weight
    has_converged: bool = True


def estimate_log_density(
    full: TemperedDraws, refit: Callable[[float], TemperedDraws]
) -> tuple[float, bool]:
    """The left-out log density, and whether it is reliable."""
    path = [refit(0.0), full]
    while True:
        if not all(np.isfinite(step.log_likelihood).all() for step in path):
            without = path[0].log_likelihood
            return float(special.logsumexp(without) - math.log(without.size)), False
        log_ratios, variances = np.array([_estimate_log_ratio(*p) for p in pairwise(path)]).T
        # Adjacent ratios share draws, which at most doubles the variance.
        error = math.sqrt(variances.sum() * min(len(variances), 2))
        has_converged = all(step.has_converged for step in path)
        is_exhausted = len(path) - 2 == MAX_INTERMEDIATE_FIT_COUNT
        if error <= TARGET_ERROR or is_exhausted or not has_converged:
            return float(log_ratios.sum()), has_converged and error <= MAX_ERROR
        index = int(variances.argmax())
        path.insert(index + 1, refit(_choose_fraction(path[index], path[index + 1])))


def _estimate_log_ratio(lower: TemperedDraws, upper: TemperedDraws) -> tuple[float, float]:
    """The log ratio of two normalizing constants and its variance, by Bennett's (1976) method."""
    samples = lower.log_likelihood, upper.log_likelihood
    sizes = np.array([values.size for values in samples])
    ess = np.array([_compute_ess(values) for values in samples])
    log_odds = (upper.fraction - lower.fraction) * np.concatenate(samples, axis=None)
    weight, is_upper = np.repeat(ess / sizes, sizes), np.repeat([False, True], sizes)

    def compute_imbalance(offset: float) -> float:
        # In logarithms, so that it has a root even if the samples are far apart.
        terms = special.log_expit(np.where(is_upper, offset - log_odds, log_odds - offset))
        sums = [special.logsumexp(terms[own], b=weight[own]) for own in (is_upper, ~is_upper)]
        return sums[0] - sums[1]

    offset = optimize.brentq(
        compute_imbalance, log_odds.min() - 50, log_odds.max() + 50, xtol=1e-6, disp=False
    )
    overlap = weight @ (special.expit(log_odds - offset) * special.expit(offset - log_odds))
    # Without any overlap, the pair with the largest gap is still split first.
    variance = 1 / overlap if overlap > 1e-100 else 1e100 * (1 + log_odds.std())
    return offset + math.log(ess[1] / ess[0]), max(variance - (1 / ess).sum(), 0.0)


def _compute_ess(values: np.ndarray) -> float:
    standardized = (values - values.mean()) / (values.std() or 1.0)
    ess = compute_ess(split_chains(standardized[None]))[0]
    return float(np.clip(np.nan_to_num(ess, nan=1.0), 1, values.size))


def _choose_fraction(lower: TemperedDraws, upper: TemperedDraws) -> float:
    """It equalizes the two overlaps if 1 / sd of the log likelihood is linear in the fraction."""
    low, high = (math.sqrt(step.log_likelihood.std() + 1e-12) for step in (lower, upper))
    return lower.fraction + (upper.fraction - lower.fraction) * high / (low + high)
