"""Kernel matrices as NumPy arrays, computed in tiles so that one program serves every size."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import linalg

from skbayes._backend.lowering import evaluate_formula
from skbayes._backend.padding import pad_array
from skbayes._backend.threads import map_in_threads
from skbayes._model.kernels import Kernel
from skbayes._model.tensors import Tensor
from skbayes._model.terms.gaussian_process import GaussianProcessTerm

TILE_SIZE = 256
ROWS_PER_TASK = 16 * TILE_SIZE


def compute_covariance(
    kernel: Kernel, A: np.ndarray, B: np.ndarray, hyperparameters: np.ndarray
) -> np.ndarray:
    """k(A, B), for scaled rows."""
    result = np.empty((len(A), len(B)))
    for i in range(0, len(A), TILE_SIZE):
        for j in range(0, len(B), TILE_SIZE):
            a, b = A[i : i + TILE_SIZE], B[j : j + TILE_SIZE]
            padded = pad_array(a, TILE_SIZE), pad_array(b, TILE_SIZE)
            tile = evaluate_formula(_compute_tile, kernel, *padded, hyperparameters)
            result[i : i + TILE_SIZE, j : j + TILE_SIZE] = tile[: len(a), : len(b)]
    return result


def compute_diagonal(kernel: Kernel, A: np.ndarray, hyperparameters: np.ndarray) -> np.ndarray:
    tiles = (pad_array(A[i : i + TILE_SIZE], TILE_SIZE) for i in range(0, len(A), TILE_SIZE))
    parts = [evaluate_formula(_compute_tile_diagonal, kernel, a, hyperparameters) for a in tiles]
    return np.concatenate(parts)[: len(A)]


def compute_gram(
    term: GaussianProcessTerm, A: np.ndarray, hyperparameters: np.ndarray
) -> np.ndarray:
    """k(A, A), with the jitter."""
    matrix = compute_covariance(term.kernel, A, A, hyperparameters)
    np.fill_diagonal(matrix, term.add_jitter(compute_diagonal(term.kernel, A, hyperparameters)))
    return matrix


def compute_cholesky(
    term: GaussianProcessTerm, A: np.ndarray, hyperparameters: np.ndarray
) -> np.ndarray:
    matrix = compute_gram(term, A, hyperparameters)
    return linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)


def sum_over_rows(function: Callable[[slice], np.ndarray], row_count: int) -> np.ndarray:
    """Add up `function` over slices of the rows, a few at a time, which bounds the memory."""
    parts = [slice(start, start + ROWS_PER_TASK) for start in range(0, row_count, ROWS_PER_TASK)]
    batches = (parts[start : start + 4] for start in range(0, len(parts), 4))
    return reduce(np.add, (value for batch in batches for value in map_in_threads(function, batch)))


def _compute_tile(kernel: Kernel, A: Tensor, B: Tensor, hyperparameters: Tensor) -> Tensor:
    return kernel.compute_matrix(A, B, kernel.split_vector(hyperparameters), "float64")


def _compute_tile_diagonal(kernel: Kernel, A: Tensor, hyperparameters: Tensor) -> Tensor:
    return kernel.compute_diagonal(A, kernel.split_vector(hyperparameters))
