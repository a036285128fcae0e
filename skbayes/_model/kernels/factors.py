"""The factors of a composite kernel. Each reads some of the design columns.

A factor's hyperparameters are sampled in the units that users see. The formula reads each times a
constant `<name>_unit`, which converts it to the scaled columns, or is its whole value if it is
fixed. So fixed values are data, and a search over them compiles nothing.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from skbayes._data.dataset import Arrays
from skbayes._lazy import pt
from skbayes._model.component import Component
from skbayes._model.kernels.base import Hyperparameter, KernelScaling, Spectrum
from skbayes._model.kernels.stationary import RBF, StationaryKernel
from skbayes._model.tensors import Tensor, Tensors

# Of a periodic kernel's length scale: 95% between 0.3, or six harmonics, and 3.2, a sine wave.
PERIODIC_LOG_SD = 0.6


@dataclass(frozen=True, kw_only=True)
class Factor(Component, ABC):
    """The methods are those of `Kernel`, on this factor's columns and unprefixed names."""

    prefix: str
    indices: tuple[int, ...]  # of the design columns
    labels: tuple[str, ...] = field(compare=False)  # of the entries of a vector hyperparameter
    settings: dict[str, Any] = field(compare=False)  # what the user gave, in the columns' units

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return ()

    @property
    def unit_sizes(self) -> dict[str, int]:
        return {}

    def compute_constants(self, X: np.ndarray, scaling: KernelScaling) -> Arrays:
        """Each `<name>_unit`, and the priors' `<name>_scale` and `<name>_log_sd`."""
        return {}

    @abstractmethod
    def compute_matrix(self, A: Tensor, B: Tensor, values: Tensors, dtype: str) -> Tensor: ...

    def compute_diagonal(self, A: Tensor, values: Tensors) -> Tensor:
        return pt.ones_like(A[:, 0])

    @abstractmethod
    def sample_spectrum(self, values: Arrays, count: int, rng: np.random.Generator) -> Spectrum: ...


@dataclass(frozen=True, kw_only=True)
class LinearFactor(Factor):
    name = "linear"

    def compute_matrix(self, A: Tensor, B: Tensor, values: Tensors, dtype: str) -> Tensor:
        return (1 + A @ B.T).astype(dtype)

    def compute_diagonal(self, A: Tensor, values: Tensors) -> Tensor:
        return 1 + (A * A).sum(axis=1)

    def sample_spectrum(self, values: Arrays, count: int, rng: np.random.Generator) -> Spectrum:
        size = len(self.indices)
        signs = rng.choice([-1.0, 1.0], (1, count, 1 + size))
        return Spectrum(np.zeros((count, size)), np.full(count, 1 / count), signs)


@dataclass(frozen=True, kw_only=True)
class StationaryFactor(Factor):
    name = "stationary"

    kernel: StationaryKernel  # on this factor's columns
    is_fixed: bool

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return () if self.is_fixed else self.kernel.hyperparameters

    @property
    def unit_sizes(self) -> dict[str, int]:
        return {"length_scale": self.kernel.hyperparameters[0].size}

    def compute_constants(self, X: np.ndarray, scaling: KernelScaling) -> Arrays:
        if self.is_fixed:
            return {"length_scale_unit": self.settings["length_scale"] / scaling.X_unit}
        prior = self.kernel.compute_constants(X, scaling)
        unit = scaling.X_unit if self.kernel.ard else np.ones(1)  # a shared one is in column sds
        scale = np.squeeze(prior["length_scale_scale"] * unit)
        return prior | {"length_scale_scale": scale, "length_scale_unit": 1 / unit}

    def compute_matrix(self, A: Tensor, B: Tensor, values: Tensors, dtype: str) -> Tensor:
        return self.kernel.compute_matrix(A, B, values, dtype)

    def sample_spectrum(self, values: Arrays, count: int, rng: np.random.Generator) -> Spectrum:
        spectrum = self.kernel.sample_spectrum(values, count, rng)
        assert spectrum is not None
        return spectrum


@dataclass(frozen=True, kw_only=True)
class PeriodicFactor(Factor):
    """An RBF kernel of each column's point on a circle. Indicators follow those columns."""

    name = "periodic"

    period_count: int
    is_period_fixed: bool
    is_length_scale_fixed: bool
    has_gamma_prior: bool

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        period = Hyperparameter("period", self.period_count, role="period")
        length_scale = Hyperparameter("length_scale", 1, self.has_gamma_prior)
        pairs = (period, self.is_period_fixed), (length_scale, self.is_length_scale_fixed)
        return tuple(hyperparameter for hyperparameter, is_fixed in pairs if not is_fixed)

    @property
    def unit_sizes(self) -> dict[str, int]:
        return {"period": self.period_count, "length_scale": 1}

    def compute_constants(self, X: np.ndarray, scaling: KernelScaling) -> Arrays:
        count, settings = self.period_count, self.settings
        unit = scaling.X_unit[:count]
        constants = {
            "period_unit": settings.get("period", 1.0) / unit,
            "length_scale_unit": np.array([settings.get("length_scale", 1.0)]),
        }
        if not self.is_length_scale_fixed:
            scale = scaling.parameters["length_scale_prior"] if self.has_gamma_prior else 1.0
            constants |= {"length_scale_scale": scale, "length_scale_log_sd": PERIODIC_LOG_SD}
        if not self.is_period_fixed:
            default = unit * np.transpose([_estimate_period_range(x) for x in X.T[:count]])
            lower, upper = np.log(default)
            if "period_range" in settings:
                lower, upper = np.log(settings["period_range"])[:, None].repeat(count, axis=1)
            constants["period_scale"] = np.squeeze(np.exp((lower + upper) / 2))
            constants["period_log_sd"] = np.squeeze((upper - lower) / (2 * special.ndtri(0.975)))
        return constants

    def compute_matrix(self, A: Tensor, B: Tensor, values: Tensors, dtype: str) -> Tensor:
        def embed(X: Tensor) -> Tensor:
            angle = 2 * math.pi * X[:, : self.period_count] / values["period"]
            return pt.concatenate([pt.cos(angle), pt.sin(angle), X[:, self.period_count :]], 1)

        kernel = RBF(column_count=len(self.indices) + self.period_count)
        return kernel.compute_matrix(embed(A), embed(B), values, dtype)

    def sample_spectrum(self, values: Arrays, count: int, rng: np.random.Generator) -> Spectrum:
        length_scale, size = values["length_scale"][0], self.period_count
        # A harmonic's weight is a Skellam probability. With one column, all are enumerated.
        harmonics = np.subtract(*rng.poisson(length_scale**-2 / 2, (2, count, size)))
        weights = np.ones(count)
        if len(self.indices) == 1:
            harmonics = np.arange(count)[:, None] - count // 2
            weights = special.ive(harmonics[:, 0], length_scale**-2)
        others = rng.standard_normal((count, len(self.indices) - size)) / length_scale
        frequencies = np.hstack([2 * np.pi * harmonics / values["period"], others])
        return Spectrum(frequencies, weights / weights.sum())


def _estimate_period_range(x: np.ndarray) -> tuple[float, float]:
    """The periods that the values can identify: shorter ones alias, and longer ones are trends."""
    values = np.unique(x)
    if len(values) < 2:
        return 0.5, 2.0
    extent = values[-1] - values[0]
    lower = max(2 * np.median(np.diff(values)), 1e-4 * extent)
    return lower, max(extent, 2 * lower)
