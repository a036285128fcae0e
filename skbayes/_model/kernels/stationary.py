"""Correlation functions of the distance between rows, in length scales."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import clip_outliers
from skbayes._lazy import pt, spatial, stats
from skbayes._model.component import Dims, PriorRow
from skbayes._model.kernels.base import Hyperparameter, Kernel, KernelScaling, Spectrum
from skbayes._model.tensors import Tensor, Tensors

MAX_AUTO_ARD_COLUMN_COUNT = 3
MAX_FUSED_COLUMN_COUNT = 8  # up to here the compiler fuses the differences with the kernel


@dataclass(frozen=True, kw_only=True)
class StationaryKernel(Kernel):
    ard: bool = False
    has_gamma_prior: bool = False
    standardize: bool = True

    smoothness: ClassVar[float | None] = None  # nu, if this is a Matern kernel or their limit

    @classmethod
    def create(cls, parameters: Mapping[str, Any], column_count: int) -> Self:
        return cls(
            column_count=column_count,
            ard=bool(parameters["ard"]),
            has_gamma_prior=parameters["length_scale_prior"] != "auto",
            standardize=bool(parameters["standardize"]),
        )

    @abstractmethod
    def compute_correlation(self, squared_distance: Tensor) -> Tensor: ...

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        size = self.column_count if self.ard else 1
        return (Hyperparameter("length_scale", size, self.has_gamma_prior),)

    def compute_matrix(self, A: Tensor, B: Tensor, values: Tensors, dtype: str) -> Tensor:
        length_scale = values["length_scale"]
        if self.ard:
            squared = self.compute_squared_distances(A / length_scale, B / length_scale)
        else:
            squared = self.compute_squared_distances(A, B) * length_scale[0] ** -2
        return self.compute_correlation(squared.astype(dtype))

    def compute_diagonal(self, A: Tensor, values: Tensors) -> Tensor:
        return pt.ones_like(A[:, 0])

    def sample_spectrum(
        self, values: Arrays, frequency_count: int, rng: np.random.Generator
    ) -> Spectrum | None:
        if self.smoothness is None:
            return None
        radii, weights = _stratify_radii(self.smoothness, self.column_count, frequency_count)
        directions = rng.standard_normal((frequency_count, self.column_count))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return Spectrum(radii[:, None] * directions / values["length_scale"], weights)

    def compute_squared_distances(self, A: Tensor, B: Tensor) -> Tensor:
        if self.column_count <= MAX_FUSED_COLUMN_COUNT:
            return sum((A[:, j, None] - B[None, :, j]) ** 2 for j in range(self.column_count))
        return pt.maximum((A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - 2 * A @ B.T, 0)

    def compute_constants(self, X: np.ndarray, scaling: KernelScaling) -> Arrays:
        scale, log_sd = scaling.parameters["length_scale_prior"], 0.8
        if not self.has_gamma_prior:
            scale, log_sd = _estimate_length_scale_prior(X, self.ard)
        return {"length_scale_scale": scale, "length_scale_log_sd": log_sd}

    @property
    def dims(self) -> Dims:
        # One length scale on standardized columns is one per column in the user's units.
        return {"length_scale": ("feature",) if self.ard or self.standardize else ()}

    def to_reported(self, values: Arrays, data: Any) -> Arrays:
        length_scale = values["length_scale"] if self.ard else values["length_scale"][0]
        is_per_column = bool(self.dims["length_scale"])
        return {"length_scale": length_scale * data["X_unit"] if is_per_column else length_scale}

    def to_vectors(self, draws: Arrays, data: Dataset) -> np.ndarray:
        size = self.hyperparameters[0].size
        return np.atleast_2d(draws["length_scale"])[:size].T / data["X_unit"][:size]

    def describe_priors(self, data: Dataset) -> list[PriorRow]:
        (row,) = super().describe_priors(data)
        return [row._replace(prior=row.prior + ", in column sds" * self.standardize)]


@dataclass(frozen=True, kw_only=True)
class RBF(StationaryKernel):
    name = "rbf"
    smoothness = math.inf

    def compute_correlation(self, squared_distance: Tensor) -> Tensor:
        return pt.exp(-0.5 * squared_distance)


@dataclass(frozen=True, kw_only=True)
class Matern12(StationaryKernel):
    name = "matern12"
    smoothness = 0.5

    def compute_correlation(self, squared_distance: Tensor) -> Tensor:
        return pt.exp(-_compute_distance(squared_distance))


@dataclass(frozen=True, kw_only=True)
class Matern32(StationaryKernel):
    name = "matern32"
    smoothness = 1.5

    def compute_correlation(self, squared_distance: Tensor) -> Tensor:
        r = math.sqrt(3) * _compute_distance(squared_distance)
        return (1 + r) * pt.exp(-r)


@dataclass(frozen=True, kw_only=True)
class Matern52(StationaryKernel):
    name = "matern52"
    smoothness = 2.5

    def compute_correlation(self, squared_distance: Tensor) -> Tensor:
        r = math.sqrt(5) * _compute_distance(squared_distance)
        return (1 + r + r * r / 3) * pt.exp(-r)


def select_ard(ard: bool | str, column_count: int) -> bool:
    return column_count <= MAX_AUTO_ARD_COLUMN_COUNT if ard == "auto" else bool(ard)


def _compute_distance(squared_distance: Tensor) -> Tensor:
    return pt.sqrt(squared_distance + 1e-30)  # keeps the gradient finite at 0


@lru_cache(maxsize=16)
def _stratify_radii(
    smoothness: float, column_count: int, stratum_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The norm of a Matern kernel's frequency in each stratum, and the stratum's probability.

    The strata are finest in the tail, which is all that conditioning on nearby rows leaves.
    """
    edges = np.linspace(0, 1, stratum_count + 1) ** 3
    if math.isinf(smoothness):  # here the data can explain all but the jitter
        tail_edges = np.geomspace(1e-9, 0.1, stratum_count // 2)
        edges = np.sort([*np.linspace(0, 1, stratum_count + 1 - len(tail_edges)), *tail_edges])
    tails = (edges[:-1] + edges[1:]) / 2
    if math.isinf(smoothness):
        squares = stats.chi2.isf(tails, column_count)
    else:
        squares = column_count * stats.f.isf(tails, column_count, 2 * smoothness)
    return np.sqrt(squares), np.diff(edges)


def _estimate_length_scale_prior(X: np.ndarray, ard: bool) -> tuple[float, float]:
    """The median and log sd of a log-normal over the length scales that X can identify.

    Far above the extent of the rows, f is linear. Below the nearest-neighbor distance it is white
    noise, which fits any labels at any amplitude, predicts nothing and mixes slowly.
    """
    X = np.unique(X[:: -(-len(X) // 20_000)], axis=0)
    if len(X) < 2:
        return 1.0, 1.0
    probes = X[:: -(-len(X) // 200)]
    neighbor_distance = np.median(np.partition(spatial.distance.cdist(probes, X), 1, axis=1)[:, 1])
    extent = math.sqrt(2 * clip_outliers(X, np.ones(len(X))).var(axis=0).sum())
    lower, upper = neighbor_distance, 5 * extent
    if ard:
        # One column may matter alone, and most of many must matter little, or f is white noise.
        lower = min(lower, extent / math.sqrt(X.shape[1]) / 4)
        upper *= max(X.shape[1] / 3, 1) ** 1.5
    lower = max(lower, extent / 1000)
    return math.sqrt(lower * upper), math.log(upper / lower) / 4
