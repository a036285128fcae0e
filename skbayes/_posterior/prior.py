"""The priors of a fit, as draws that the prediction code takes and as log densities."""

from dataclasses import replace
from typing import Any

import numpy as np

from skbayes._backend.threads import single_threaded_blas
from skbayes._data.dataset import Arrays
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._lazy import LazyModule, import_lock
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.rows import NewRows

MAX_BATCH_SIZE = 2**22  # values in the largest intermediate array

type PriorGraph = Any  # a `forward.PriorGraph`

_compilation = LazyModule("skbayes._backend.compilation")


def build_prior_graph(posterior: Posterior, schema: InputSchema) -> PriorGraph:
    """It reads no training row that a saved model lacks."""
    model, data = posterior.model, posterior.data
    table = schema.fill_typical(
        Table(np.full((1, schema.column_count), np.nan), names=schema.names)
    )
    arrays = NewRows.from_table(model, schema, data.constants, table).data.arrays
    saved = {name: data[name] for term in model.terms for name in term.saved_row_arrays}
    with import_lock:
        from skbayes._model import forward
    with _compilation.lock_graphs():
        return forward.PriorGraph(model, arrays | saved)


def sample_prior(posterior: Posterior, graph: PriorGraph, draw_count: int, seed: int) -> Posterior:
    """`posterior` with independent draws from the prior in place of its own."""
    size = sum(values[..., 0].size for values in posterior.draws.values())
    if posterior.model.hyperparameters:  # each draw factorizes a covariance matrix
        size = max(len(values) for values in posterior.draws.values() if values.ndim > 1) ** 2
    batch_count = -(-draw_count // max(MAX_BATCH_SIZE // size, 1))
    with _compilation.lock_graphs(), single_threaded_blas:
        sample = graph.prepare_sampler(-(-draw_count // batch_count), np.random.default_rng(seed))
        batches = [sample() for _ in range(batch_count)]
    draws = {
        name: np.concatenate([batch[name] for batch in batches], axis=-1)[..., :draw_count]
        for name in batches[0]
    }
    return replace(posterior, draws=draws)


def compute_log_prior(posterior: Posterior, graph: PriorGraph) -> Arrays:
    """(draws,) by variable. A GP's f is left out: each draw would factorize a covariance."""
    model = posterior.model
    draws = model.to_public(posterior.draws, posterior.data)
    skipped = model.basis_variables if model.hyperparameters else []
    with _compilation.lock_graphs(), np.errstate(divide="ignore", invalid="ignore"):
        return graph.compute_log_densities(draws, skipped)
