"""Many Gaussian rows, replaced by a few with the same total weight, means and covariances.

A term may opt in if its contribution is linear in its row arrays. The Gaussian likelihood then
depends on rows of equal noise variance only through those moments.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from skbayes._data.dataset import Dataset
from skbayes._inference.linear.transform import ModelTransform, Problem


class RowCompression(ModelTransform):
    name = "compression"

    def is_useful(self, problem: Problem) -> bool:
        is_dense = not any(map(sparse.issparse, problem.data.row_arrays.values()))
        return is_dense and problem.data.row_count > problem.column_count + 2

    def apply(self, problem: Problem) -> Problem:
        data, names = problem.data, problem.matrix_names
        matrix = np.column_stack([*(data[name] for name in names), data["y"]])
        parts = [_compress_rows(matrix[rows], data["weight"][rows]) for rows in _stratify(problem)]
        matrix, weight = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        *blocks, y = np.split(matrix, np.cumsum([data[name].shape[1] for name in names]), axis=1)
        rows = dict(zip(names, blocks, strict=True)) | {"y": y[:, 0], "weight": weight}
        return replace(problem, data=replace(data, row_arrays=rows))


def _stratify(problem: Problem) -> list[Any]:
    """Sets of rows that have one noise variance."""
    keys = {
        name: problem.data[name] for term in problem.model.terms for name in term.variance_arrays
    }
    if not keys:
        return [slice(None)]
    strata = Dataset(keys | {"weight": problem.data["weight"]}).merge_rows()[1]
    return np.split(strata.argsort(kind="stable"), np.bincount(strata).cumsum()[:-1])


def _compress_rows(matrix: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """This overwrites `matrix`."""
    row_count, total = matrix.shape[1] + 1, weight.sum()
    if len(matrix) <= row_count:
        return matrix, weight
    first = matrix[0].copy()
    matrix -= first  # so that a constant column stays exact
    mean = weight @ matrix / total
    matrix -= mean
    matrix *= np.sqrt(weight / total)[:, None]
    root = np.linalg.qr(matrix, mode="r")
    compressed = first + mean + np.sqrt(row_count) * linalg.helmert(row_count).T @ root
    return compressed, np.full(row_count, total / row_count)
