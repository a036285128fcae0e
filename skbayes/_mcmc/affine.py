"""Affine maps from the sampler's coordinates u to the density's x, and fitting them to draws.

Draws and gradients are (size, count). A map is right when, in u, they have equal covariance. For a
Gaussian posterior, sampling noise cancels between the two (Seyboldt et al., nutpie).
"""

from typing import Any, NamedTuple, Self

import numpy as np


class AffineMap(NamedTuple):
    """x = center + factor u, where `factor` is a matrix, or a vector for a diagonal one."""

    center: Any
    factor: Any

    def __call__(self, u: Any) -> Any:
        """`u` is (size,), or (count, size)."""
        return self.center + ((self.factor @ u.T).T if self.factor.ndim == 2 else self.factor * u)

    def compose(self, shift: np.ndarray, factor: np.ndarray) -> "AffineMap":
        """The map from new coordinates w, where u = shift + factor w."""
        product = self.factor @ factor if factor.ndim == 2 else self.factor * factor
        return AffineMap(self(shift), product)


class LowRankMap(NamedTuple):
    """x = center + scale (u + axes' ((factors - 1) axes u)), with orthonormal rows of `axes`."""

    center: Any
    scale: Any
    axes: Any
    factors: Any

    def __call__(self, u: Any) -> Any:
        return self.center + self.scale * self.stretch(u, self.factors)

    def stretch(self, u: Any, factors: Any) -> Any:
        """`u` is (size,), or (count, size)."""
        return u + (u @ self.axes.T * (factors - 1)) @ self.axes

    def invert(self, x: np.ndarray) -> np.ndarray:
        return self.stretch((x - self.center) / self.scale, 1 / self.factors)

    @classmethod
    def from_draws(cls, x: np.ndarray, gradients: np.ndarray, rank: int, scale: Any) -> Self:
        """`gradients` are those of the potential at `x`. The previous `scale` counts as a draw."""
        center = x.mean(axis=1)
        x, gradients = x - center[:, None], gradients - gradients.mean(axis=1, keepdims=True)
        scale = np.sqrt(x.var(axis=1) + scale**2 / x.shape[1])[:, None]
        for is_last in False, False, True:
            scaled = x / scale, gradients * scale
            # For a standard normal the two are equal, so their difference shows where it is not.
            axes = _find_principal_axes(scaled[0] - scaled[1], rank)
            if not is_last:  # a narrow axis must not shrink every coordinate that it touches
                first, second = (values - axes.T @ (axes @ values) for values in scaled)
                scale = scale * compute_fisher_factor(first, second, is_dense=False)[:, None]
        factor = compute_fisher_factor(axes @ scaled[0], axes @ scaled[1], is_dense=True)
        factors, rotation = np.linalg.eigh(factor)
        padding = rank - len(factors)
        axes = np.pad(rotation.T @ axes, [(0, padding), (0, 0)])
        return cls(center, scale[:, 0], axes, np.pad(factors, (0, padding), constant_values=1))


def compute_fisher_factor(x: np.ndarray, gradients: np.ndarray, is_dense: bool) -> np.ndarray:
    """The linear map under which draws `x` and their `gradients` have equal covariance.

    Both are shrunk towards the identity, their value if the current coordinates are right.
    """
    size, count = x.shape
    if not is_dense:
        return ((x.var(axis=1) + 1e-2) / (gradients.var(axis=1) + 1e-2)) ** 0.25
    shrinkage = np.eye(size) * (size + 2) / count
    x_covariance, gradient_covariance = (np.cov(a, ddof=0) + shrinkage for a in (x, gradients))
    root, inverse_root = _compute_matrix_powers(gradient_covariance, 0.5, -0.5)
    (middle,) = _compute_matrix_powers(root @ x_covariance @ root, 0.5)
    return _compute_matrix_powers(inverse_root @ middle @ inverse_root, 0.5)[0]


def _compute_matrix_powers(matrix: np.ndarray, *exponents: float) -> list[np.ndarray]:
    values, axes = np.linalg.eigh(matrix)
    values = values.clip(1e-14 * values.max())
    return [(axes * values**exponent) @ axes.T for exponent in exponents]


def _find_principal_axes(samples: np.ndarray, rank: int) -> np.ndarray:
    """At most `rank` orthonormal rows, and at most one for every two samples."""
    vectors = np.linalg.eigh(samples.T @ samples)[1][:, ::-1]
    return np.linalg.qr(samples @ vectors[:, : min(rank, len(vectors) // 2)])[0].T
