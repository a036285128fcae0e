"""Convergence checks (Vehtari et al., 2021), fast enough to run on every fit."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, special

from skbayes._backend.threads import map_in_threads
from skbayes._data.dataset import Arrays

VARIABLES_PER_BLOCK = 32  # keeps the working set in cache


@dataclass(frozen=True)
class Diagnostics:
    max_rhat: float
    min_ess: float
    divergences: int
    total_draws: int

    @property
    def required_ess(self) -> float:
        return float(np.clip(self.total_draws / 10, 100, 400))

    @property
    def rhat_limit(self) -> float:
        """1.01, except that R-hat is noisier than that below 800 effective draws."""
        return 1 + max(0.01, 8 / max(self.min_ess, self.required_ess))

    @property
    def has_divergences(self) -> bool:
        return self.divergences > self.total_draws / 1000

    @property
    def has_mixed(self) -> bool:
        return self.min_ess >= self.required_ess and self.max_rhat <= self.rhat_limit

    def get_warning_message(self, draws: int, target_accept: float) -> str:
        """The failed checks and the settings to change; empty if all pass."""
        failures = []
        if not self.max_rhat <= self.rhat_limit:
            failures.append(f"max_rhat={self.max_rhat:.3f} exceeds {self.rhat_limit:.3f}")
        if not self.min_ess >= self.required_ess:
            failures.append(
                f"the effective sample size min_ess={self.min_ess:.0f} is below "
                f"{self.required_ess:.0f}"
            )
        advice = [f"increase `draws` (now {draws}) and `tune`"] if failures else []
        if self.has_divergences:
            failures.append(f"{self.divergences} of {self.total_draws} draws diverged")
            advice.append(f"increase `target_accept` (now {target_accept:g}) towards 1")
        if not failures:
            return ""
        return (
            f"The posterior may be unreliable: {' and '.join(failures)}. To fix this, "
            f"{', '.join(advice)}, or decrease `prior_scale`."
        )


def compute_diagnostics(draws: Arrays, diverging: np.ndarray) -> Diagnostics:
    """`draws` holds arrays of shape (..., chains, draws)."""
    series = [values.reshape(-1, *diverging.shape) for values in draws.values()]
    if sum(map(len, series)) <= VARIABLES_PER_BLOCK:
        series = [np.concatenate(series)]
    blocks = [
        values[i : i + VARIABLES_PER_BLOCK]
        for values in series
        for i in range(0, len(values), VARIABLES_PER_BLOCK)
    ]
    rhat, ess = np.concatenate(map_in_threads(compute_rhat_and_ess, blocks), axis=1)
    return Diagnostics(float(rhat.max()), float(ess.min()), int(diverging.sum()), diverging.size)


def split_chains(series: np.ndarray) -> np.ndarray:
    """Each half of a chain as a chain, so that a trend raises R-hat."""
    half = max(series.shape[-1] // 2, 1)
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def compute_rhat_and_ess(series: np.ndarray) -> np.ndarray:
    """Rank-normalized split R-hat and bulk ESS, stacked, of (variables, chains, draws)."""
    series_count, chain_count, draw_count = series.shape
    half = draw_count // 2
    if half < 2:
        return np.full((2, series_count), [[np.inf], [0.0]])
    split = split_chains(series).reshape(series_count, -1).astype(float, copy=False)
    is_finite = np.isfinite(split).all(axis=1)
    split[~is_finite] = 0
    split -= np.median(split[:, :: half // 2], axis=1, keepdims=True)  # an offset would take digits
    bulk, indices = _compute_normal_scores(split)
    middle = chain_count * half
    median = split.take(indices[:, middle - 1 : middle + 1]).mean(axis=1, keepdims=True)
    tail = _compute_normal_scores(abs(split - median))[0]
    bulk, tail = (scores.reshape(series_count, -1, half) for scores in (bulk, tail))
    result = np.stack([np.fmax(_compute_rhat(bulk), _compute_rhat(tail)), compute_ess(bulk)])
    result[:, ~split.any(axis=1)] = [[1.0], [split.shape[1]]]
    result[:, ~is_finite] = [[np.inf], [0.0]]
    return result


@lru_cache(maxsize=4)
def _get_normal_quantiles(size: int) -> np.ndarray:
    """The normal scores of the ranks 1, 1.5, 2, ..., `size`."""
    return special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _compute_normal_scores(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores of each row's ranks, and the flat indices that sort it, to about 12 digits."""
    # Integers that sort as the values do, with the index in their last bits. Then `sort` does the
    # work of the far slower `argsort`.
    size, bits = values.shape[1], (values + 0.0).view(np.int64)  # the sum has no negative zero
    mask = (1 << size.bit_length()) - 1
    keys = (bits ^ (bits >> 63) & np.iinfo(np.int64).max) & ~mask | np.arange(size)
    keys.sort(axis=1)
    indices = (keys & mask) + np.arange(0, keys.size, size)[:, None]
    ordered, quantiles = keys & ~mask, _get_normal_quantiles(size)
    scores = np.empty(keys.size)
    scores[indices] = quantiles[::2]
    # Rejected proposals repeat a value, and each run of equal values shares its mean rank.
    equals_next = np.zeros(keys.shape, bool)
    equals_next[:, :-1] = ordered[:, 1:] == ordered[:, :-1]
    tied = np.flatnonzero(equals_next)
    is_first = np.diff(tied, prepend=-2) > 1
    first, last = tied[is_first], tied[np.roll(is_first, -1)] + 1
    tied_scores = quantiles[first % size + last % size][is_first.cumsum() - 1]
    scores[indices.take([tied, tied + 1])] = tied_scores
    return scores.reshape(keys.shape), indices


def _compute_variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The within-chain and the overall variance."""
    n = chains.shape[2]
    means = chains.mean(axis=2)
    within = (np.einsum("ijk,ijk->ij", chains, chains) - n * means**2).mean(axis=1) / (n - 1)
    return within, within * (n - 1) / n + means.var(axis=1, ddof=1)


@np.errstate(divide="ignore", invalid="ignore")  # a constant chain has no variance
def _compute_rhat(chains: np.ndarray) -> np.ndarray:
    within, overall = _compute_variances(chains)
    return np.sqrt(overall / within)


def compute_ess(chains: np.ndarray) -> np.ndarray:
    """ESS of the mean of (variables, chains, draws), by Geyer's initial monotone sequence."""
    _, chain_count, n = chains.shape
    if n < 2:
        return np.full(len(chains), np.nan)
    within, overall = _compute_variances(chains)
    overall = np.where(overall > 0, overall, np.nan)
    size = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft((chains - chains.mean(axis=2, keepdims=True)).astype(np.float32), size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, size)[:, : n - n % 2] / n
    correlation = 1 - (within[:, None] - covariance) / overall[:, None]
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    last = np.minimum((pairs > 0).sum(axis=1, keepdims=True), pairs.shape[1] - 1)
    remainder = np.take_along_axis(correlation, 2 * last, axis=1)[:, 0].clip(0)
    autocorrelation_time = 2 * pairs.clip(0).sum(axis=1) - 1 + remainder
    autocorrelation_time = np.where(
        np.isnan(autocorrelation_time), 1, autocorrelation_time
    )  # a constant
    return chain_count * n / np.maximum(autocorrelation_time, 1 / np.log10(chain_count * n))
