"""Joint samples of a GP's residual f(x) - E[f(x) | f(Z)], as deterministic functions of x.

This is pathwise conditioning: with random Fourier features phi and standard normal w, phi(x)'w is a
prior sample, and psi(x)'w is its residual, where psi(x) = phi(x) - k(x, Z) k(Z, Z)^-1 phi(Z). Each
psi(x) is normalized, so the features set only the correlations and cannot starve a variance.

A kernel without a spectrum is sampled exactly at auxiliary points around Z. Only the remainder,
given those, takes its correlations from features, which are those of a similar Matern kernel.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from skbayes._backend.compilation import run_compiled
from skbayes._backend.devices import find_device, use_device
from skbayes._backend.lowering import evaluate_formula, lower_formula
from skbayes._data.dataset import Arrays
from skbayes._model.kernels import Kernel
from skbayes._model.kernels.base import Spectrum
from skbayes._model.kernels.stationary import Matern52
from skbayes._model.tensors import Tensor
from skbayes._model.terms.gaussian_process import JITTER, GaussianProcessTerm
from skbayes._posterior.block import pad_block

FREQUENCY_COUNT = 256  # per group of draws
AUXILIARY_POINT_COUNT = 256
# Taylor coefficients, highest first. On [-pi, pi] the error is below 1e-11.
_COSINE = np.array([(-1) ** i / math.factorial(2 * i) for i in range(11, -1, -1)])
_SINE = np.array([(-1) ** i / math.factorial(2 * i + 1) for i in range(11, -1, -1)])


class DrawGroups(NamedTuple):
    """Draws with similar hyperparameters, which share one conditional covariance."""

    indices: np.ndarray  # each draw's group
    hyperparameters: np.ndarray  # (groups, vector size)
    factors: np.ndarray  # (groups, points, points): the Cholesky factors of k(Z, Z)


class _Basis(NamedTuple):
    """Every array has a leading axis of groups."""

    hyperparameters: Any
    factors: Any
    spectrum: Spectrum
    phases: Any
    projection: Any = None  # L^-1 phi(Z)


@dataclass(frozen=True)
class ResidualSampler:
    features: "_ResidualFeatures"
    basis: _Basis
    geometry: Arrays
    # (features + groups, classes x draws per group). Group g reads from row g on, which leaves the
    # groups nearly independent for a fraction of the random numbers.
    weights: np.ndarray
    group_indices: np.ndarray
    member_indices: np.ndarray  # each draw's index in its group

    @classmethod
    def create(
        cls, term: GaussianProcessTerm, geometry: Arrays, groups: DrawGroups, seed: int
    ) -> Self:
        rng, kernel, factors = np.random.default_rng(seed), term.kernel, groups.factors
        spectra = [
            kernel.sample_spectrum(kernel.split_vector(values), FREQUENCY_COUNT, rng)
            for values in groups.hyperparameters
        ]
        auxiliary_count = AUXILIARY_POINT_COUNT if spectra[0] is None else 0
        if auxiliary_count:
            points = geometry["points"][geometry["mask"] > 0]
            scales = np.array([_probe_scales(kernel, points[0], v) for v in groups.hyperparameters])
            surrogate = Matern52(column_count=kernel.column_count, ard=True)
            spectra = [
                surrogate.sample_spectrum({"length_scale": s}, FREQUENCY_COUNT, rng) for s in scales
            ]
            geometry = _add_auxiliary_points(geometry, np.median(scales, axis=0), rng)
            term = replace(term, inducing_count=len(geometry["mask"]))
            factors = run_compiled(GroupCholesky(term), groups.hyperparameters, geometry)

        phases = rng.uniform(0, 2 * np.pi, (len(spectra), FREQUENCY_COUNT))
        spectrum = jax.tree.map(lambda *arrays: np.stack(arrays), *spectra)
        with use_device(find_device("cpu")):  # transferred once, not with every block
            basis = jax.device_put(_Basis(groups.hyperparameters, factors, spectrum, phases))
            projection = run_compiled(_project_features, geometry["points"], basis)
            basis = basis._replace(projection=jax.device_put(projection))

        sizes = np.bincount(groups.indices)
        member_indices = np.empty(len(groups.indices), int)
        member_indices[groups.indices.argsort(kind="stable")] = np.concatenate(
            [np.arange(size) for size in sizes]
        )
        feature_count = 2 * FREQUENCY_COUNT + term.inducing_count + auxiliary_count
        shape = feature_count + len(sizes), math.prod(term.class_shape) * sizes.max()
        features, weights = _ResidualFeatures(term, auxiliary_count), rng.standard_normal(shape)
        return cls(features, basis, geometry, weights, groups.indices, member_indices)

    def sample_scores(self, X: np.ndarray) -> np.ndarray:
        """The residual over its sd (rows, [classes,] draws), for at most a block of scaled rows."""
        features = run_compiled(self.features, pad_block(X), self.basis, self.geometry)[:, : len(X)]
        count = features.shape[-1]
        scores = np.stack([own @ self.weights[g : g + count] for g, own in enumerate(features)])
        scores = scores.reshape(*features.shape[:2], *self.features.term.class_shape, -1)
        return np.moveaxis(scores, 0, -2)[..., self.group_indices, self.member_indices]


@dataclass(frozen=True)
class GroupCholesky:
    term: GaussianProcessTerm

    def __call__(self, hyperparameters: Any, geometry: Arrays) -> Any:
        factorize = lower_formula(self.term.compute_cholesky)
        return jax.lax.map(lambda values: factorize(values, geometry), hyperparameters)


@dataclass(frozen=True)
class _ResidualFeatures:
    """(groups, rows, features): unit vectors whose inner products are the correlations."""

    term: GaussianProcessTerm
    auxiliary_count: int

    def __call__(self, X: Any, bases: _Basis, geometry: Arrays) -> Any:
        kernel = self.term.kernel

        def compute_features(basis: _Basis) -> Any:
            values = basis.hyperparameters
            cross = lower_formula(self.term.compute_cross_covariance)(X, values, geometry)
            loadings = solve_triangular(basis.factors, cross.T, lower=True).T
            # The jitter is white noise in f(Z), so it has a feature per point.
            regression = solve_triangular(basis.factors, loadings.T, lower=True, trans=1).T
            waves = _compute_waves(X, basis) - loadings @ basis.projection
            features = _normalize_rows(
                jnp.hstack([waves, math.sqrt(self.term.jitter) * regression])
            )
            if not self.auxiliary_count:
                return features
            diagonal = lower_formula(kernel.compute_diagonal)(X, kernel.split_vector(values))
            remainder = jnp.maximum(diagonal - (loadings**2).sum(axis=1), 0)
            parts = loadings[:, -self.auxiliary_count :], jnp.sqrt(remainder)[:, None] * features
            return _normalize_rows(jnp.hstack(parts))

        return jax.lax.map(compute_features, bases)


def _project_features(points: Any, bases: _Basis) -> Any:
    def project(basis: _Basis) -> Any:
        return solve_triangular(basis.factors, _compute_waves(points, basis), lower=True)

    return jax.lax.map(project, bases)


def _compute_waves(X: Any, basis: _Basis) -> Any:
    """phi(X). Polynomials are vectorized, unlike XLA's float64 sine and cosine."""
    turns = jnp.nan_to_num((X @ basis.spectrum.frequencies.T + basis.phases) / (2 * np.pi))
    angle = 2 * np.pi * (turns - jnp.round(turns))
    cosine, sine = jnp.polyval(_COSINE, angle**2), angle * jnp.polyval(_SINE, angle**2)
    amplitudes = jnp.sqrt(basis.spectrum.weights)
    for factor in () if basis.spectrum.modulation is None else basis.spectrum.modulation:
        amplitudes = amplitudes * (factor[:, 0] + X @ factor[:, 1:].T)
    return jnp.hstack([amplitudes * cosine, amplitudes * sine])


def _normalize_rows(matrix: Any) -> Any:
    return matrix * jax.lax.rsqrt((matrix**2).sum(axis=1, keepdims=True) + 1e-300)


def _probe_scales(kernel: Kernel, point: np.ndarray, hyperparameters: np.ndarray) -> np.ndarray:
    """Each column's length scale at `point`. Matern52's correlation at one of them is 0.524."""
    steps, scales = np.geomspace(1e-4, 1e4, 256), []
    for direction in np.eye(len(point)):
        rows = np.vstack([point, point + steps[:, None] * direction])
        correlations = evaluate_formula(_correlate_with_first, kernel, rows, hyperparameters)[1:]
        scales.append(steps[correlations < 0.524].min(initial=steps[-1]))
    return np.array(scales)


def _correlate_with_first(kernel: Kernel, X: Tensor, hyperparameters: Tensor) -> Tensor:
    values = kernel.split_vector(hyperparameters)
    diagonal = kernel.compute_diagonal(X, values) + JITTER
    return (
        kernel.compute_matrix(X, X[:1], values, "float64")[:, 0] / (diagonal * diagonal[0]) ** 0.5
    )


def _add_auxiliary_points(geometry: Arrays, scales: np.ndarray, rng: np.random.Generator) -> Arrays:
    """Inducing points displaced by 0.1 to 10 length `scales`, each at most the column's range."""
    points, count = geometry["points"][geometry["mask"] > 0], AUXILIARY_POINT_COUNT
    steps = np.geomspace(0.1, 10, count)[:, None] * np.minimum(scales, np.ptp(points, axis=0))
    offsets = steps * rng.standard_normal(steps.shape) / math.sqrt(len(scales))
    return {
        "points": np.vstack([geometry["points"], rng.choice(points, count) + offsets]),
        "mask": np.append(geometry["mask"], np.ones(count)),
    }
