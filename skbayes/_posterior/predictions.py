"""Posterior predictive summaries. Most functions take a block and return a value per row."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse, special

from skbayes._lazy import import_lock
from skbayes._model.families.base import NumericFamily
from skbayes._model.links import MAX_PROBABILITY, MIN_VALUE, Identity, Log
from skbayes._posterior.acceleration import find_accelerator
from skbayes._posterior.block import Block
from skbayes._posterior.outcome import Outcome, get_denominators, get_parameters
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.quantiles import solve_continuous_quantile, solve_discrete_quantile
from skbayes._posterior.rows import NewRows


def predict_class_probabilities(
    posterior: Posterior, rows: NewRows, device_name: str
) -> np.ndarray:
    """(rows, classes). A GPU takes those rows of a large prediction that need no integration."""
    compute, arrays = partial(compute_class_probabilities, posterior), rows.data.row_arrays.values()
    column_count = sum(math.prod(array.shape[1:]) for array in arrays)
    # A subclass evaluates eta in its own way.
    is_portable = type(posterior) is Posterior and not any(map(sparse.issparse, arrays))
    size = posterior.get_size(rows)
    if not is_portable or not (device := find_accelerator(device_name, size, column_count)):
        return posterior.map_new_rows(compute, rows)
    with import_lock:
        from skbayes._posterior.device_averages import average_probabilities
    result = average_probabilities(posterior.model, posterior.draws, rows.data, device)
    effects = posterior.select_draws(np.array([0])).prepare_effects()(rows.data)
    indices = reduce(np.union1d, (effect.sd.nonzero()[0] for effect in effects), rows.imputed_rows)
    if len(indices):
        result[indices] = posterior.map_new_rows(compute, rows.take_rows(indices))
    return result.clip(MIN_VALUE, MAX_PROBABILITY)


def compute_class_probabilities(posterior: Posterior, block: Block) -> np.ndarray:
    """(rows, classes), never exactly 0 or 1."""
    nodes = [posterior.compute_probabilities(block, eta, True) for eta in block.iterate_nodes()]
    return np.mean(nodes, axis=0).clip(MIN_VALUE, MAX_PROBABILITY)


def sample_expectations(posterior: Posterior, block: Block) -> np.ndarray:
    """The class probabilities (rows, classes, draws), or the mean outcome (rows, draws)."""
    family, eta = posterior.model.family, block.sample_eta()
    if family.is_classification:
        return posterior.compute_probabilities(block, eta)
    return _get_numeric_family(posterior).compute_mean(eta, block.parameters)


def sample_outcomes(posterior: Posterior, rows: NewRows, seed: int) -> np.ndarray:
    """(rows, draws): new outcomes, or class codes. Other rows get independent noise."""
    rng = np.random.default_rng([seed, rows.data.compute_checksum()])
    data = rows.data.with_rows(row_seed=rng.integers(2**63, size=rows.data.row_count))
    return posterior.map_new_rows(
        partial(sample_block_outcomes, posterior), replace(rows, data=data)
    )


def sample_block_outcomes(posterior: Posterior, block: Block) -> np.ndarray:
    rng = np.random.default_rng([block.data["row_seed"][0], 2])
    if posterior.model.family.is_classification:
        cumulative = sample_expectations(posterior, block).cumsum(axis=1)
        return (rng.random(cumulative[:, :1].shape) > cumulative[:, :-1]).sum(axis=1)
    return _create_outcome(posterior, block, block.sample_eta(), rng).sample(rng, block.mean.shape)


def compute_outcome_means(posterior: Posterior, rows: NewRows) -> np.ndarray:
    family = _get_numeric_family(posterior)
    if isinstance(family.link, Identity):
        return posterior.compute_mean_eta(rows)

    def compute_mean(block: Block) -> np.ndarray:
        nodes: Iterable[np.ndarray] = block.iterate_nodes()
        if isinstance(family.link, Log) and block.sd is not None:
            nodes = [block.mean + block.sd**2 / 2]
        return np.mean([family.compute_mean(eta, block.parameters).mean(-1) for eta in nodes], 0)

    return posterior.map_new_rows(compute_mean, rows)


def compute_outcome_sd(posterior: Posterior, block: Block) -> np.ndarray:
    family, eta = _get_numeric_family(posterior), block.sample_eta()
    parameters = get_parameters(family, block)
    variance = family.compute_variance(eta, parameters)
    return np.sqrt(family.compute_mean(eta, parameters).var(axis=-1) + variance.mean(axis=-1))


def compute_bin_probabilities(posterior: Posterior, cuts: np.ndarray, block: Block) -> np.ndarray:
    """(rows, len(cuts) + 1). A bin includes its upper edge."""
    outcomes = [_create_outcome(posterior, block, eta) for eta in block.iterate_nodes()]
    cdf = [[outcome.compute_cdf(cut).mean(axis=-1) for cut in cuts] for outcome in outcomes]
    cumulative = np.reshape(cdf, (len(outcomes), len(cuts), len(block.mean))).mean(axis=0).T
    return np.diff(cumulative, prepend=0, append=1).clip(1e-300)


def compute_outcome_quantiles(posterior: Posterior, levels: np.ndarray, block: Block) -> np.ndarray:
    """(rows, levels): quantiles of the mixture, over the draws, of the outcome's distribution."""
    family = _get_numeric_family(posterior)
    outcome = _create_outcome(posterior, block, block.sample_eta())
    middle = block.mean.shape[-1] // 2
    typical = outcome.map_arrays(lambda array: np.partition(array, middle)[:, middle])
    # A bounded continuous outcome is solved for on the scale of its link, which has no bounds.
    link = family.link if family.is_nonnegative and not family.is_discrete else Identity()
    solve: Any = solve_continuous_quantile
    if family.is_discrete:
        denominators = get_denominators(family, block)
        denominators = np.ones((1, 1)) if denominators is None else denominators
        solve = partial(solve_discrete_quantile, denominators=denominators)

    def estimate_quantile(level: float) -> np.ndarray:
        return link.apply(typical.estimate_quantile(level))

    def estimate_derivative(level: float) -> np.ndarray:
        """The change in the typical draw's quantile per unit of probit."""
        lower, upper = special.ndtr(special.ndtri(level) + np.array([-0.1, 0.1]))
        slope = 5 * (estimate_quantile(upper) - estimate_quantile(lower))
        return np.maximum(slope, 8 * np.spacing(abs(estimate_quantile(level))))

    def compute_cdf(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        selected = outcome.map_arrays(lambda array: array[rows])
        return selected.compute_cdf(link.invert(values)[:, None]).mean(axis=-1)

    quantiles = [
        solve(compute_cdf, q, estimate_quantile(q), estimate_derivative(q)) for q in levels
    ]
    return link.invert(np.stack(quantiles, axis=1))


def _get_numeric_family(posterior: Posterior) -> NumericFamily:
    assert isinstance(posterior.model.family, NumericFamily)
    return posterior.model.family


def _create_outcome(
    posterior: Posterior, block: Block, eta: np.ndarray, rng: np.random.Generator | None = None
) -> Outcome:
    family = posterior.model.family
    return Outcome.create(family, eta, get_parameters(family, block, rng))
