"""The distribution of a numeric outcome at a block of rows, for every draw."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from skbayes._data.dataset import Arrays
from skbayes._lazy import stats
from skbayes._model.families.base import Family
from skbayes._model.links import Log
from skbayes._posterior.block import Block
from skbayes._posterior.quantiles import floor_counts

MAX_LOG_COUNT = 36.0  # SciPy needs counts that a float holds exactly


def get_denominators(family: Family, block: Block) -> np.ndarray | None:
    """(rows, alternatives): each row's trials or exposure if given, else the typical ones."""
    if "denominator" not in family.outcome_arrays:
        return None
    if "denominator" in block.data:
        return block.data["denominator"][:, None]
    return np.tile(block.data["typical_denominators"], (len(block.mean), 1))


def get_parameters(family: Family, block: Block, rng: np.random.Generator | None = None) -> Arrays:
    """The family's parameters. Draws take the alternative denominators in turn, or at random."""
    if (denominators := get_denominators(family, block)) is None:
        return block.parameters
    shape, count = block.mean.shape, denominators.shape[1]
    index = np.arange(shape[1])[None] % count if rng is None else rng.integers(count, size=shape)
    return block.parameters | {"denominator": np.take_along_axis(denominators, index, axis=1)}


class Outcome(NamedTuple):
    """y is a value from a SciPy distribution, times `scale`, over `denominator`."""

    distribution: Any
    arguments: Any
    scale: np.ndarray | None = None
    denominator: np.ndarray | None = None

    @classmethod
    def create(cls, family: Any, eta: np.ndarray, parameters: Arrays) -> Self:
        denominator, scale = parameters.get("denominator"), None
        if family.is_discrete and isinstance(family.link, Log):
            max_eta = MAX_LOG_COUNT - (0 if denominator is None else np.log(denominator))
            if (eta > max_eta).any():  # counts this large are a scale family
                capped = np.minimum(eta, max_eta)
                eta, scale = capped, family.link.invert(eta) / family.link.invert(capped)
        distribution, arguments = family.get_distribution(eta, parameters)
        return cls(distribution, np.broadcast_arrays(*arguments), scale, denominator)

    def map_arrays(self, function: Any) -> "Outcome":
        """Apply `function` to each array (rows, draws)."""
        scale, denominator = (
            None if array is None else function(array) for array in (self.scale, self.denominator)
        )
        return Outcome(self.distribution, list(map(function, self.arguments)), scale, denominator)

    def compute_cdf(self, values: Any) -> np.ndarray:
        if self.distribution is stats.norm:  # SciPy's argument checks would double the time
            return special.ndtr((values - self.arguments[0]) / self.arguments[1])
        if self.denominator is not None:
            values = floor_counts(values, self.denominator)
        values = values if self.scale is None else values / self.scale
        return self.distribution.cdf(values, *self.arguments)

    def estimate_quantile(self, level: float) -> np.ndarray:
        quantile = self.distribution.ppf(level, *self.arguments)
        if not (is_finite := np.isfinite(quantile)).all():  # a Poisson mean of billions gives NaN
            quantile = np.where(
                is_finite, quantile, np.floor(self.distribution.mean(*self.arguments))
            )
        quantile = quantile if self.scale is None else quantile * self.scale
        return quantile if self.denominator is None else quantile / self.denominator

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        values = self.distribution.rvs(*self.arguments, random_state=rng, size=shape)
        if self.scale is not None:
            values = np.minimum(values * self.scale, 2.0**62).astype(values.dtype)
        return values if self.denominator is None else values / self.denominator
