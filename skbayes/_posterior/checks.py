"""The ArviZ groups for predictive checks and prior sensitivity."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._model.terms.base import RandomEffect
from skbayes._posterior import predictions
from skbayes._posterior.block import Block
from skbayes._posterior.groups import (
    Group,
    ObservedRows,
    build_outcome_group,
    build_sampled_dataset,
)
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.prior import PriorGraph, compute_log_prior
from skbayes._posterior.summary import LabeledDraws

MAX_PREDICTIVE_SIZE = 2**24  # 134 MB


def build_prior_groups(
    posterior: Posterior, prior: Posterior, graph: PriorGraph, labeled: LabeledDraws
) -> dict[str, Group]:
    """`labeled` is the posterior, whose labels the prior shares. The prior has one chain."""
    shape = next(iter(labeled.draws.values())).shape[-2:]
    draws = prior.model.to_public(prior.draws, prior.data)
    draws = {name: draws[name][..., None, :] for name in labeled.draws}
    densities = {k: v.reshape(shape) for k, v in compute_log_prior(posterior, graph).items()}
    return {
        "prior": build_sampled_dataset(draws, labeled.dims, labeled.coords),
        "log_prior": build_sampled_dataset(densities, {}, {}),
    }


def build_predictive_group(
    posterior: Posterior,
    observed: ObservedRows,
    chain_count: int,
    seed: int,
    decode: Callable[[np.ndarray], np.ndarray],
) -> Group:
    """Outcomes for the training rows, from evenly spaced draws if all would be too many."""
    indices = np.arange(posterior.draw_count).reshape(chain_count, -1)
    indices = indices[:, :: -(-indices.size * len(observed.y) // MAX_PREDICTIVE_SIZE)]
    outcomes = _sample_training_rows(posterior.select_draws(indices.ravel()), observed.data, seed)
    group = build_outcome_group(decode(outcomes), observed, chain_count)
    return group.assign_coords(draw=indices[0])


def _sample_training_rows(posterior: Posterior, data: Dataset, seed: int) -> np.ndarray:
    def sample(block: Block) -> np.ndarray:
        variance = posterior.model.predictor.compute_variance(posterior.draws, block.data)
        if variance is not None:
            block = replace(block, effects=(RandomEffect(np.sqrt(variance)),))
        return predictions.sample_block_outcomes(posterior, block)

    seeds = np.random.default_rng(seed).integers(2**63, size=data.row_count)
    return posterior.map_training_rows(sample, data.with_rows(row_seed=seeds))
