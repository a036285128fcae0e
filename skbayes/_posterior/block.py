"""The predictor at a few rows, for every draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from skbayes._backend.padding import pad_array
from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import stats
from skbayes._model.terms.base import RandomEffect

BLOCK_ROW_COUNT = 64
NODE_COUNT = 4  # per draw, to integrate over the random effects


class JointEffect(NamedTuple):
    """Like `RandomEffect`, with any correlation between rows."""

    sd: np.ndarray  # (rows, draws)
    # Standard normal (rows, [classes,] draws). It is lazy because averages need only `sd`.
    sample_scores: Callable[[], np.ndarray]


type Effect = RandomEffect | JointEffect


@dataclass(frozen=True)
class Block:
    """Given each draw, eta is `mean` plus the random `effects`."""

    rows: slice
    data: Dataset  # of these rows
    mean: np.ndarray  # (rows, [classes,] draws)
    parameters: Arrays  # the family's: (draws,), or (rows, draws) for one that has a predictor
    effects: tuple[Effect, ...] = ()
    is_compiled: bool = False  # whether the whole prediction is large enough for JAX

    @cached_property
    def sd(self) -> np.ndarray | None:
        """(rows, draws), of all the effects together; None if a draw determines eta."""
        if len(self.effects) <= 1:
            return self.effects[0].sd if self.effects else None
        return np.sqrt(sum(effect.sd**2 for effect in self.effects))

    def iterate_nodes(self) -> Iterator[np.ndarray]:
        """Values of eta whose average, over them and the draws, integrates over the effects."""
        if self.sd is None:
            yield self.mean
        else:
            for scores in _get_node_scores(self.mean.shape[1:]):
                yield self.mean + self.scale_scores(scores, self.sd)

    def sample_eta(self, stream: str = "") -> np.ndarray:
        """One value of eta per draw. A row gets the same values in any batch of one `stream`."""
        eta = self.mean
        for effect in self.effects:
            eta = eta + self.scale_scores(self._sample_scores(effect, stream), effect.sd)
        return eta

    def _sample_scores(self, effect: Effect, stream: str) -> np.ndarray:
        if isinstance(effect, JointEffect):
            return effect.sample_scores()
        scores = np.zeros(self.mean.shape)
        rows = np.flatnonzero(effect.sd.any(axis=1))
        seeds = get_row_seeds(self.data, rows) if effect.seeds is None else effect.seeds[rows]
        for seed in np.unique(seeds):
            rng = np.random.default_rng([seed, *stream.encode()])
            noise = rng.standard_normal(scores.shape[1:])
            scores[rows[seeds == seed]] = noise.clip(-effect.max_score, effect.max_score)
        return scores

    def scale_scores(self, scores: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Multiply standard normal `scores` by `sd` (rows, draws), which all classes share."""
        return scores * (sd if self.mean.ndim == 2 else sd[:, None])


def get_row_seeds(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """For what is unknown about each row alone. Equal rows share it unless they have own seeds."""
    return data["row_seed"][rows] if "row_seed" in data else data.hash_rows(rows)


@lru_cache(maxsize=8)
def _get_node_scores(shape: tuple[int, ...]) -> np.ndarray:
    """(NODE_COUNT, *shape) normal scores, stratified within each draw and over all of them."""
    *classes, draw_count = shape
    sobol, count = stats.qmc.Sobol(max(classes, default=1), rng=0), NODE_COUNT * draw_count
    points = sobol.random_base2((count - 1).bit_length())[:count]
    scores = special.ndtri(points.clip(1e-9, 1 - 1e-9)).reshape(draw_count, NODE_COUNT, *classes)
    return np.ascontiguousarray(np.moveaxis(scores, 0, -1))


def pad_block(array: np.ndarray) -> np.ndarray:
    """Only two batch sizes are compiled: one row, and a full block."""
    return array if len(array) == 1 else pad_array(array, BLOCK_ROW_COUNT)
