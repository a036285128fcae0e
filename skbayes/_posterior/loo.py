"""Leave-one-out cross-validation from one fit, by Pareto-smoothed importance sampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._mcmc.diagnostics import Diagnostics
from skbayes._posterior.block import Block
from skbayes._posterior.bridge import TemperedDraws, estimate_log_density
from skbayes._posterior.observations import Observations
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.psis import smooth_tails

INTEGRATION_DRAW_COUNT = 15
# Raw weights with this relative ESS are too uniform to bias the estimate. A classifier's most
# certain rows have such weights, with a long thin tail that gives a high k.
MIN_UNIFORM_EFFICIENCY = 0.6
MAX_REFIT_RHAT, MAX_REFIT_DIVERGENCE_RATE = 1.1, 0.02


@dataclass(frozen=True)
class LOOResult:
    """How well a model would predict each training row without having seen it.

    Attributes
    ----------
    elpd, se : float
        The expected log predictive density, summed over the rows, and its standard error.
    p : float
        The effective number of parameters.
    elpd_i, pareto_k, weight : ndarray
        For each training row of positive weight: its log density per unit of weight; the
        importance sampling diagnostic, 0 after a successful refit; and its weight. `elpd` is
        `weight @ elpd_i`.
    refitted : ndarray
        Indices in X of the rows where importance sampling failed, and that were refitted.
    unreliable : ndarray
        Indices in X of the rows where it failed, and that were not refitted, or whose refits did
        not converge or left a Monte Carlo error above 0.5.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skbayes import BayesianLogisticClassifier
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> BayesianLogisticClassifier(random_state=0).fit(X, y).loo().elpd_i.shape
    (100,)
    """

    elpd: float
    se: float
    p: float
    elpd_i: np.ndarray = field(repr=False)
    pareto_k: np.ndarray = field(repr=False)
    weight: np.ndarray = field(repr=False)
    refitted: np.ndarray
    unreliable: np.ndarray


class Refit(NamedTuple):
    posterior: Posterior
    diagnostics: Diagnostics

    @property
    def has_converged(self) -> bool:
        """Less strict than for a fit: only one mean is needed, and it has its own ESS."""
        result = self.diagnostics
        max_divergences = MAX_REFIT_DIVERGENCE_RATE * result.total_draws
        return result.max_rhat <= MAX_REFIT_RHAT and result.divergences <= max_divergences


def compute_total_and_error(
    values: np.ndarray, weight: np.ndarray, unit_weight: np.ndarray | float = 1.0
) -> tuple[float, float]:
    """The sum over rows, counting each `weight` times, and its standard error."""
    observations = Observations.from_weights(weight, unit_weight)
    return observations.compute_total_and_error(observations.weight * values[observations.row])


def compute_loo(
    posterior: Posterior,
    row_indices: np.ndarray,
    observations: Observations,
    efficiency: float,
    chain_count: int,
    refit: Callable[[Dataset], Refit],
    max_refits: int,
    skips_uniform: bool = False,
) -> LOOResult:
    """With `skips_uniform`, nearly uniform raw weights are not smoothed, and their k is NaN."""
    data, merged_index = posterior.data.merge_rows()
    # Observations of equal rows with equal weights are one case. Complex numbers sort as pairs.
    pairs = merged_index[observations.row] + 1j * observations.weight
    cases, case_index = np.unique(pairs, return_inverse=True)
    rows, removed = cases.real.astype(int), cases.imag
    condition = posterior.prepare_conditional(data)

    def evaluate(block: Block) -> np.ndarray:
        weight, own_removed = block.data["weight"][:, None], removed[block.rows, None]
        log_likelihood = posterior.compute_log_likelihood(block)
        log_ratio = in_sample = own_removed * log_likelihood
        if condition is not None:
            redrawn = _redraw_log_likelihood(posterior, condition(block))
            compute_moment = partial(_compute_log_moment, log_likelihood, redrawn)
            log_ratio = compute_moment(weight) - compute_moment(weight - own_removed)
        log_weights, pareto_k, is_uniform = _compute_log_weights(
            log_ratio, efficiency, skips_uniform
        )
        elpd = _log_mean_exp(log_weights + log_ratio) - _log_mean_exp(log_weights)
        return np.column_stack([elpd, _log_mean_exp(in_sample), pareto_k, is_uniform])

    case_data = data if len(rows) == data.row_count else data.take_rows(rows)
    elpd, in_sample, pareto_k, is_uniform = posterior.map_training_rows(evaluate, case_data).T
    max_k = min(0.7, 1 - 1 / math.log10(max(posterior.draw_count, 100)))
    is_unreliable = (pareto_k > max_k) & (is_uniform == 0)
    failed = np.flatnonzero(is_unreliable)
    refitted = failed[np.argsort(-pareto_k[failed])][:max_refits]
    for case in refitted:
        elpd[case], is_reliable = _refit_observation(
            replace(posterior, data=data), rows[case], removed[case], chain_count, refit
        )
        if is_reliable:
            is_unreliable[case], pareto_k[case] = False, 0

    def find_rows(is_selected: np.ndarray) -> np.ndarray:
        return row_indices[np.unique(observations.row[is_selected])]

    weight, counts = posterior.data["weight"], observations.repeat_count
    total, error = observations.compute_total_and_error(elpd[case_index])
    starts = np.flatnonzero(np.diff(observations.row, prepend=-1))
    return LOOResult(
        elpd=total,
        se=error,
        p=float(counts @ in_sample[case_index] - total),
        elpd_i=np.add.reduceat(counts * elpd[case_index], starts) / weight,
        pareto_k=np.fmax.reduceat(pareto_k[case_index], starts),
        weight=weight.copy(),
        refitted=find_rows(np.isin(case_index, refitted)),
        unreliable=find_rows(is_unreliable[case_index]),
    )


def _refit_observation(
    posterior: Posterior,
    row: int,
    removed: float,
    chain_count: int,
    refit: Callable[[Dataset], Refit],
) -> tuple[float, bool]:
    """The left-out log density of `removed` of the row's weight, and whether it is reliable."""

    def evaluate(fit: Posterior) -> np.ndarray:
        own = fit.data.take_rows(np.array([row]))
        values = fit.map_training_rows(fit.compute_log_likelihood, own)
        return removed * values.reshape(chain_count, -1)

    def refit_tempered(fraction: float) -> TemperedDraws:
        weight = posterior.data["weight"].copy()
        weight[row] = max(weight[row] - removed, 0) + fraction * removed
        result = refit(posterior.data.with_rows(weight=weight))
        return TemperedDraws(fraction, evaluate(result.posterior), result.has_converged)

    return estimate_log_density(TemperedDraws(1.0, evaluate(posterior)), refit_tempered)


def _redraw_log_likelihood(posterior: Posterior, block: Block) -> list[np.ndarray]:
    """With each row's own latent value drawn again, given all the others."""
    assert block.sd is not None
    shape = (INTEGRATION_DRAW_COUNT, *block.mean.shape[1:])
    return [
        posterior.compute_log_likelihood(block, block.mean + block.scale_scores(scores, block.sd))
        for scores in np.random.default_rng(0).standard_normal(shape)
    ]


def _compute_log_moment(
    sampled: np.ndarray, redrawn: list[np.ndarray], power: np.ndarray
) -> np.ndarray:
    """log E[likelihood^power] over the row's own latent value.

    Including the sampled value keeps the importance weights exact for any number of redrawn ones.
    """
    if not power.any():
        return np.zeros_like(sampled)
    ratios = sum(np.exp(np.minimum(power * (other - sampled), 600)) for other in redrawn)
    return power * sampled + np.log((1 + ratios) / (1 + len(redrawn)))


def _compute_log_weights(
    log_ratio: np.ndarray, efficiency: float, skips_uniform: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Importance weights proportional to exp(-`log_ratio`), Pareto k, and which are uniform."""
    log_weights = log_ratio.min(axis=1, keepdims=True) - log_ratio
    raw = np.exp(log_weights, dtype=np.float32)
    is_uniform = raw.mean(axis=1) ** 2 > MIN_UNIFORM_EFFICIENCY * (raw * raw).mean(axis=1)
    # No tail can be fitted to a few draws, or to constant weights.
    has_enough_draws = log_ratio.shape[1] >= 50
    is_smoothed = (log_weights.min(axis=1) < -1e-6) & has_enough_draws
    pareto_k = np.full(len(log_ratio), 0.0 if has_enough_draws else np.inf)
    if skips_uniform:
        is_smoothed, pareto_k[is_uniform] = is_smoothed & ~is_uniform, np.nan
    if is_smoothed.any():
        smoothed = smooth_tails(log_weights[is_smoothed], efficiency)
        log_weights[is_smoothed], pareto_k[is_smoothed] = smoothed
    return log_weights, pareto_k, is_uniform


def _log_mean_exp(values: np.ndarray) -> np.ndarray:
    maximum = values.max(axis=1)
    # Single precision is several times faster, and far more precise than the Monte Carlo error.
    mean = np.exp(values - maximum[:, None], dtype=np.float32).mean(axis=1)
    return maximum + np.log(mean, dtype=float)
