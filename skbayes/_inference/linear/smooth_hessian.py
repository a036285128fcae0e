"""The posterior precision of a smooth term's coefficients, and its leading Cholesky columns.

Under softmax it has (classes * functions)^2 entries, so it is never formed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

MAX_ITERATION_COUNT = 40


class Factor(NamedTuple):
    """A lower triangular root of the pivoted precision, which is diagonal beyond `columns`."""

    order: np.ndarray
    columns: np.ndarray  # (coefficients, rank)
    diagonal: np.ndarray

    def solve(self, vector: np.ndarray) -> np.ndarray:
        rank, ordered = self.columns.shape[1], vector[self.order]
        leading, remaining = self.columns[:rank], self.columns[rank:]
        head = linalg.solve_triangular(leading, ordered[:rank], lower=True, check_finite=False)
        tail = (ordered[rank:] - remaining @ head) / self.diagonal[rank:] ** 2
        head = linalg.solve_triangular(leading.T, head - tail @ remaining, check_finite=False)
        solution = np.empty(len(vector))
        solution[self.order] = np.concatenate([head, tail])
        return solution


@dataclass(frozen=True)
class Precision:
    """The identity plus the likelihood's Hessian, for flat coefficients in units of their sd."""

    basis: np.ndarray  # (functions, rows), times each function's sd
    curvature: np.ndarray  # (outputs, outputs, rows), of the negative log likelihood in eta

    @cached_property
    def _hessian(self) -> np.ndarray:
        """For one output."""
        root = self.basis * np.sqrt(self.curvature[0, 0].clip(0))
        return root @ root.T

    @cached_property
    def _diagonal(self) -> np.ndarray:
        return (np.diagonal(self.curvature).T.clip(0) @ (self.basis**2).T).ravel()

    @cached_property
    def _ridge(self) -> float:
        """The second term keeps the matrix definite where rounding errors exceed 1."""
        return 1 + 1e-14 * self._diagonal.sum()

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        if len(self.curvature) == 1:
            return self._hessian @ vector + self._ridge * vector
        eta = vector.reshape(len(self.curvature), -1) @ self.basis
        product = np.einsum("kln,ln->kn", self.curvature, eta) @ self.basis.T
        return product.ravel() + self._ridge * vector

    def _compute_hessian_column(self, index: int) -> np.ndarray:
        if len(self.curvature) == 1:
            return self._hessian[index]
        output, function = divmod(index, len(self.basis))
        return ((self.curvature[output] * self.basis[function]) @ self.basis.T).ravel()

    def factorize(self, rank: int) -> Factor:
        """Each pivot is the coefficient with the most information beyond the earlier ones'."""
        residual = self._diagonal + self._ridge
        rows, pivots = np.zeros((rank, len(residual))), np.zeros(rank, int)
        diagonal, is_remaining = np.zeros(rank), np.ones(len(residual), bool)
        for step in range(rank):
            pivots[step] = pivot = int(np.argmax(np.where(is_remaining, residual, 0)))
            diagonal[step], is_remaining[pivot] = np.sqrt(residual[pivot]), False
            column = self._compute_hessian_column(pivot) - rows[:step, pivot] @ rows[:step]
            rows[step] = column * is_remaining / diagonal[step]
            rows[step, pivot] = diagonal[step]
            residual = (residual - rows[step] ** 2).clip(1)  # the prior alone gives 1
        order = np.concatenate([pivots, np.flatnonzero(is_remaining)])
        return Factor(order, rows.T[order], np.append(diagonal, np.sqrt(residual[is_remaining])))

    def solve(self, vector: np.ndarray, factor: Factor) -> np.ndarray:
        """Approximately, by conjugate gradients."""
        matrix, preconditioner = (
            LinearOperator((len(vector),) * 2, function, dtype=float)
            for function in (self.multiply, factor.solve)
        )
        return cg(matrix, vector, M=preconditioner, rtol=1e-8, maxiter=MAX_ITERATION_COUNT)[0]
