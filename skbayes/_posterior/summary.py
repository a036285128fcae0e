"""Draws with the user's labels, and their table of summary statistics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skbayes._backend.threads import map_in_threads
from skbayes._data.dataset import Arrays
from skbayes._mcmc.diagnostics import (
    VARIABLES_PER_BLOCK,
    compute_ess,
    compute_rhat_and_ess,
    split_chains,
)
from skbayes._posterior.identification import (
    center_class_effects,
    center_factors,
    find_shared_hyperparameters,
)
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.quantiles import compute_quantiles


class LabeledDraws(NamedTuple):
    draws: Arrays  # (..., chains, draws)
    dims: dict[str, tuple[str, ...]]
    coords: dict[str, Any]

    def get_label(self, name: str, entry: Sequence[Any]) -> str:
        """For the value of the variable `name` at the indices `entry`."""
        labels = [str(self.coords[dim][i]) for dim, i in zip(self.dims[name], entry, strict=True)]
        return f"{name}[{', '.join(labels)}]" if labels else name


def select_reported_draws(posterior: Posterior, labeled: LabeledDraws) -> LabeledDraws:
    """What `summary` lists: identified effects, and no basis weights or latent values."""
    model = posterior.model
    draws = {k: v for k, v in labeled.draws.items() if k not in model.basis_variables}
    shared = {
        name: values.reshape(draws[name].shape[-2:])
        for name, values in find_shared_hyperparameters(posterior).items()
    }
    dims = labeled.dims | dict.fromkeys(shared, ())
    draws = center_class_effects(model, center_factors(model, draws))
    return LabeledDraws(draws | shared, dims, labeled.coords)


def summarize_draws(labeled: LabeledDraws, levels: np.ndarray) -> pd.DataFrame:
    """As in ArviZ, the tail ESS is that of the ends of the interval, at `levels`."""
    labels, blocks, step = [], [], VARIABLES_PER_BLOCK
    for name, values in labeled.draws.items():
        labels += [labeled.get_label(name, entry) for entry in np.ndindex(values.shape[:-2])]
        series = values.reshape(-1, *values.shape[-2:])
        blocks += [series[start : start + step] for start in range(0, len(series), step)]

    def summarize(series: np.ndarray) -> np.ndarray:
        flat = series.reshape(len(series), -1)
        mean, sd, interval = (
            flat.mean(axis=1),
            flat.std(axis=1, ddof=1),
            compute_quantiles(flat, levels),
        )
        rhat, bulk_ess = compute_rhat_and_ess(series)
        halves = split_chains(series)
        tail_ess = np.min([compute_ess(1.0 * (end >= halves.T).T) for end in interval.T], axis=0)
        standardized = ((halves.T - mean) / np.where(sd > 0, sd, 1)).T
        error = sd / np.sqrt(compute_ess(standardized))
        positive = (flat > 0).mean(axis=1)
        return np.column_stack([mean, sd, interval, positive, error, bulk_ess, tail_ess, rhat])

    ends = [f"{100 * level:g}%" for level in levels]
    columns = ["mean", "sd", *ends, "prob_positive", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"]
    return pd.DataFrame(np.vstack(map_in_threads(summarize, blocks)), labels, columns)
