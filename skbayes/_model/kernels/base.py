"""A covariance function of scaled rows, with positive, named hyperparameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import pm, pt
from skbayes._model.component import BuildContext, Component, Dims, PriorRow
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors


class Hyperparameter(NamedTuple):
    """Gamma(2, scale) or log-normal, with the constants `<name>_scale` and `<name>_log_sd`."""

    name: str
    size: int = 1
    is_gamma: bool = False
    role: str = "length_scale"  # or "amplitude" or "period"


class KernelScaling(NamedTuple):
    """What a kernel's constants are computed from, beside the scaled training rows."""

    parameters: Mapping[str, Any]  # the estimator's
    X_unit: np.ndarray
    amplitude_scale: float  # of the prior, in the units of f
    f_unit: float  # multiplies the square root of a kernel that has its own amplitudes


class Spectrum(NamedTuple):
    """k(a, b) is close to the sum of `weights` m(a) m(b) cos(`frequencies` (a - b)).

    m(a) is the product of the entries of `modulation` (1, a), which is 1 for a stationary kernel.
    """

    frequencies: np.ndarray  # (frequencies, columns)
    weights: np.ndarray  # (frequencies,)
    modulation: np.ndarray | None = None  # (linear factors, frequencies, 1 + columns)


@dataclass(frozen=True, kw_only=True)
class Kernel(Component, ABC):
    """Inference handles one vector: `hyperparameters` in order, and then any constants."""

    column_count: int

    has_amplitudes: ClassVar[bool] = False  # if not, the term samples one for the whole kernel

    @classmethod
    def create(cls, parameters: Mapping[str, Any], column_count: int) -> Self:
        """From the estimator's parameters."""
        return cls(column_count=column_count)

    @property
    @abstractmethod
    def hyperparameters(self) -> tuple[Hyperparameter, ...]: ...

    @property
    def constant_sizes(self) -> dict[str, int]:
        """Positive vectors that the formulas read. `kernel_constants` holds their concatenation."""
        return {}

    @property
    def roles(self) -> np.ndarray:
        """The role of each sampled entry of the vector."""
        return np.array([h.role for h in self.hyperparameters for _ in range(h.size)], str)

    @abstractmethod
    def compute_matrix(self, A: Tensor, B: Tensor, values: Tensors, dtype: str) -> Tensor:
        """k(A, B) in `dtype`. `values` holds each hyperparameter as a vector."""

    @abstractmethod
    def compute_diagonal(self, A: Tensor, values: Tensors) -> Tensor:
        """k(a, a) for each row of A."""

    def sample_spectrum(
        self, values: Arrays, frequency_count: int, rng: np.random.Generator
    ) -> Spectrum | None:
        """Optional: makes joint draws at new rows more accurate."""
        return None

    def compute_constants(self, X: np.ndarray, scaling: KernelScaling) -> Arrays:
        """The priors' constants, given the scaled training rows."""
        return {f"{h.name}_{key}": 1.0 for h in self.hyperparameters for key in ("scale", "log_sd")}

    @property
    def dims(self) -> Dims:
        return {h.name: ("feature",) if h.size > 1 else () for h in self.hyperparameters}

    def get_coords(self) -> dict[str, Any]:
        """The labels of each dimension in `dims`, other than "feature"."""
        return {}

    def to_reported(self, values: Arrays, data: Any) -> Arrays:
        """The variables of `dims`: each hyperparameter times a constant, which may broadcast."""
        return {name: values[name] if dims else values[name][0] for name, dims in self.dims.items()}

    def to_vectors(self, draws: Arrays, data: Dataset) -> np.ndarray:
        """The inverse of `to_reported` for draws: (draws, vector size)."""
        count = next(iter(draws.values())).shape[-1]
        constants = self.get_constants(data)[:, None].repeat(count, axis=1)
        return np.vstack([*(draws[h.name] for h in self.hyperparameters), constants]).T

    def get_constants(self, data: Any) -> Any:
        return data["kernel_constants"] if self.constant_sizes else np.empty(0)

    def split_vector(self, vector: Any) -> Arrays:
        sizes = {h.name: h.size for h in self.hyperparameters} | self.constant_sizes
        pairs = zip(sizes.items(), np.cumsum(list(sizes.values())), strict=True)
        return {name: vector[end - size : end] for (name, size), end in pairs}

    def get_prior_scales(self, data: Dataset, key: str = "scale") -> np.ndarray:
        """The prior's "scale" or "log_sd", for each sampled entry of the vector."""
        scales = [np.broadcast_to(data[f"{h.name}_{key}"], h.size) for h in self.hyperparameters]
        return np.concatenate([*scales, []])

    def build_vector(self, context: BuildContext) -> Tensor:
        parts = []
        for name, size, is_gamma, _ in self.hyperparameters:
            scale, log_sd = context.data[f"{name}_scale"], context.data[f"{name}_log_sd"]
            arguments = (2, 1 / scale) if is_gamma else (pt.log(scale), log_sd)
            distribution = pm.Gamma if is_gamma else pm.LogNormal
            raw = Prior.from_distribution(distribution, f"{name}_raw", *arguments, shape=size)
            parts.append(self._declare(name, raw, context) if context.is_public else raw.build())
        if count := sum(self.constant_sizes.values()):
            parts.append(pt.specify_shape(self.get_constants(context.data), count))
        return pt.concatenate(parts)

    def _declare(self, name: str, raw: Prior, context: BuildContext) -> Tensor:
        """Declare `name` in the units of `to_reported`, and return it in those of `raw`."""
        ones = {h.name: pt.ones(h.size) for h in self.hyperparameters}
        size, unit = ones[name].type.shape[0], self.to_reported(ones, context.data)[name]
        unit = pt.atleast_1d(unit)[:size]

        def to_raw(reported: Tensor) -> Tensor:
            return pt.specify_shape(pt.atleast_1d(reported)[:size] / unit, size)

        prior = raw.map(
            lambda values: self.to_reported(ones | {name: values}, context.data)[name],
            to_raw,
            lambda values: pt.log(unit),
        )
        return to_raw(context.declare(name, prior))

    def describe_priors(self, data: Dataset) -> list[PriorRow]:
        rows = []
        for name, _, is_gamma, _ in self.hyperparameters:
            scales, log_sds = np.broadcast_arrays(data[f"{name}_scale"], data[f"{name}_log_sd"])
            labels = [name]
            if scales.ndim:
                labels = [f"{name}[{entry}]" for entry in self.get_coords()[self.dims[name][0]]]
            for label, scale, log_sd in zip(labels, scales.flat, log_sds.flat, strict=True):
                log_normal = f"LogNormal(median={{}}, log_sd={log_sd:.4g})"
                template = "Gamma(2, scale={})" if is_gamma else log_normal
                rows.append(PriorRow.with_scale(label, template, scale))
        return rows
