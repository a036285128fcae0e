"""A sum of products of factors, with an amplitude for each product."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skbayes._data.dataset import Arrays
from skbayes._lazy import pt
from skbayes._model.component import Dims
from skbayes._model.kernels.base import Hyperparameter, Kernel, KernelScaling, Spectrum
from skbayes._model.kernels.factors import Factor, LinearFactor, StationaryFactor
from skbayes._model.tensors import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class Summand:
    prefix: str
    factor_indices: tuple[int, ...]
    is_fixed: bool
    amplitude: float = field(compare=False)  # 1 if it is sampled


@dataclass(frozen=True, kw_only=True)
class CompositeKernel(Kernel):
    name = "composite"
    has_amplitudes = True

    factors: tuple[Factor, ...]
    summands: tuple[Summand, ...]
    specification: dict[str, Any] = field(compare=False)  # of the user's kernel

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        sampled = [s for s in self.summands if not s.is_fixed]
        return (
            *(h._replace(name=f.prefix + h.name) for f in self.factors for h in f.hyperparameters),
            *(Hyperparameter(f"{s.prefix}amplitude", 1, True, "amplitude") for s in sampled),
        )

    @property
    def constant_sizes(self) -> dict[str, int]:
        sizes = {f"{f.prefix}{k}_unit": n for f in self.factors for k, n in f.unit_sizes.items()}
        return sizes | {f"{s.prefix}amplitude_unit": 1 for s in self.summands}

    @property
    def dims(self) -> Dims:
        return {h.name: (f"{h.name}_feature",) * (h.size > 1) for h in self.hyperparameters}

    def get_coords(self) -> dict[str, Any]:
        return {
            f"{factor.prefix}{h.name}_feature": list(factor.labels[: h.size])
            for factor in self.factors
            for h in factor.hyperparameters
            if h.size > 1
        }

    def compute_constants(self, X: np.ndarray, scaling: KernelScaling) -> Arrays:
        constants = {}
        for factor in self.factors:
            indices = list(factor.indices)
            local = scaling._replace(X_unit=scaling.X_unit[indices])
            for name, value in factor.compute_constants(X[:, indices], local).items():
                constants[factor.prefix + name] = value
        for summand in self.summands:
            name = f"{summand.prefix}amplitude"
            constants[f"{name}_unit"] = [summand.amplitude / scaling.f_unit]
            if not summand.is_fixed:
                constants |= {f"{name}_scale": scaling.amplitude_scale, f"{name}_log_sd": 1.0}
        units = np.concatenate([constants.pop(name) for name in self.constant_sizes])
        return constants | {"kernel_constants": units}

    def compute_matrix(self, A: Tensor, B: Tensor, values: Tensors, dtype: str) -> Tensor:
        matrices = [
            f.compute_matrix(_select(A, f), _select(B, f), _localize(values, f), dtype)
            for f in self.factors
        ]
        return self._combine(matrices, values, dtype)

    def compute_diagonal(self, A: Tensor, values: Tensors) -> Tensor:
        diagonals = [f.compute_diagonal(_select(A, f), _localize(values, f)) for f in self.factors]
        return self._combine(diagonals, values, "float64")

    def _combine(self, parts: list[Tensor], values: Tensors, dtype: str) -> Tensor:
        products = [
            math.prod(
                (parts[index] for index in summand.factor_indices),
                start=(_get_value(values, f"{summand.prefix}amplitude")[0] ** 2).astype(dtype),
            )
            for summand in self.summands
        ]
        return sum(products[1:], products[0])

    def get_amplitudes(self, vectors: np.ndarray) -> np.ndarray:
        """(vectors, summands), in units of f."""
        values = self.split_vector(vectors.T)
        return np.vstack([_get_value(values, f"{s.prefix}amplitude") for s in self.summands]).T

    def isolate_summands(self, vectors: np.ndarray) -> np.ndarray:
        """(vectors, summands, vector size): each of `vectors` with all amplitudes but one at 0."""
        count = len(self.summands)  # their units end the vector
        return vectors[:, None] * np.hstack(
            [np.ones((count, vectors.shape[1] - count)), np.eye(count)]
        )

    def sample_spectrum(
        self, values: Arrays, frequency_count: int, rng: np.random.Generator
    ) -> Spectrum:
        """The summands divide the frequencies. Within one, the factors' frequencies add up."""
        linear_count = sum(isinstance(factor, LinearFactor) for factor in self.factors)
        frequencies = np.zeros((frequency_count, self.column_count))
        weights = np.empty(frequency_count)
        modulation = np.zeros((linear_count, frequency_count, 1 + self.column_count))
        modulation[..., 0] = 1
        parts = np.array_split(np.arange(frequency_count), len(self.summands))
        for summand, rows in zip(self.summands, parts, strict=True):
            factors = [self.factors[index] for index in summand.factor_indices]
            # Only the first factor keeps its strata, and a stationary one needs them most.
            factors.sort(
                key=lambda f: (isinstance(f, LinearFactor), not isinstance(f, StationaryFactor))
            )
            for position, factor in enumerate(factors):
                spectrum = factor.sample_spectrum(_localize(values, factor), len(rows), rng)
                order, columns = np.arange(len(rows)), np.array(factor.indices)
                if position:
                    order = rng.choice(order, len(rows), p=spectrum.weights)
                else:
                    weights[rows] = spectrum.weights
                frequencies[np.ix_(rows, columns)] += spectrum.frequencies[order]
                if spectrum.modulation is not None:  # the linear factors are last
                    layer = modulation[len(factors) - 1 - position]
                    layer[np.ix_(rows, [0, *1 + columns])] = spectrum.modulation[0]
            weights[rows] *= _get_value(values, f"{summand.prefix}amplitude")[0] ** 2
        return Spectrum(frequencies, weights, modulation if linear_count else None)


def _get_value(values: Arrays, name: str) -> Any:
    return values[name] * values[f"{name}_unit"] if name in values else values[f"{name}_unit"]


def _localize(values: Arrays, factor: Factor) -> Arrays:
    return {name: _get_value(values, factor.prefix + name) for name in factor.unit_sizes}


def _select(X: Tensor, factor: Factor) -> Tensor:
    first, count = factor.indices[0], len(factor.indices)
    if factor.indices == tuple(range(first, first + count)):
        return X[:, first : first + count]
    return pt.stack([X[:, index] for index in factor.indices], axis=1)
