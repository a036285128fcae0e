"""Sampling only the real entries of a padded density, in a program that serves any number of them.

The other entries stay at 0. The sampler's coordinates are padded too, and their padding gets no
momentum, so trajectories and adaptation are those of the unpadded density.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from skbayes._backend.padding import pad_to_shape
from skbayes._backend.prefix_product import multiply_prefix, take_prefixes
from skbayes._mcmc.drivers import Window
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.whitening import ValueAndGradient, WhitenedTarget, WhiteningAdapter


class PaddedMap(NamedTuple):
    """An `AffineMap` of the first `size` coordinates."""

    center: Any
    prefixes: tuple[Any, ...]  # of the factor
    size: Any

    def __call__(self, u: Any) -> Any:
        return self.center + multiply_prefix(u, self.size, *self.prefixes)


@dataclass(frozen=True)
class PaddedKernel(NUTSKernel):
    def get_momentum_mask(self, metric: PaddedMap) -> Any:
        return np.arange(len(metric.prefixes[-1])) < metric.size


@dataclass(frozen=True, kw_only=True)
class PaddedAdapter(WhiteningAdapter):
    indices: np.ndarray  # of the real entries in the density's position
    widths: tuple[int, ...]  # of the metric's prefixes; the last is the padded size

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def nuts(self) -> NUTSKernel:
        return PaddedKernel(WhitenedTarget(self.density), np.inf, forces_fusion=True)

    @property
    def metric(self) -> PaddedMap:
        factor = pad_to_shape(self.embed(self.affine.factor.T).T, (-1, self.widths[-1]))
        prefixes = tuple(map(np.ascontiguousarray, take_prefixes(factor, self.widths)))
        return PaddedMap(self.embed(self.affine.center), prefixes, np.array(self.size))

    def embed(self, x: np.ndarray) -> np.ndarray:
        """The density's positions for the real entries `x`, which is (..., size)."""
        position = np.zeros((*x.shape[:-1], self.density.size))
        position[..., self.indices] = x
        return position

    def bind_potential(self, data: Any, device: Any) -> ValueAndGradient:
        evaluate_padded = super().bind_potential(data, device)

        def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = evaluate_padded(self.embed(x))
            return value, gradient[..., self.indices]

        return evaluate

    def initialize(
        self, data: Any, device: Any, chain_count: int, rng: np.random.Generator
    ) -> tuple[Self, ChainState]:
        adapter, chains = super().initialize(data, device, chain_count, rng)
        return adapter, self._pad_positions(chains)

    def update(self, chains: ChainState, window: Window) -> tuple[Self, ChainState, bool]:
        real = slice(self.size)
        adapter, chains, is_adequate = super().update(
            chains._replace(position=chains.position[:, real]),
            window._replace(position=window.position[real], gradient=window.gradient[real]),
        )
        return adapter, self._pad_positions(chains), is_adequate

    def _pad_positions(self, chains: ChainState) -> ChainState:
        return chains._replace(position=pad_to_shape(chains.position, (-1, self.widths[-1])))
