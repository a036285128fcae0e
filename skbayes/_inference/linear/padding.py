"""Sizes rounded up, with rows of weight 0, so that similar fits share a compiled program."""

from dataclasses import replace

import numpy as np

from skbayes._backend.padding import get_padded_row_count, get_padded_size
from skbayes._inference.linear import blocks
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._model.sparse import CHUNK_ARRAYS

WIDE_COLUMN_COUNT = 512  # from this count, each padded row takes measurable time


class Padding(ModelTransform):
    name = "padding"

    def is_applicable(self, problem: Problem) -> bool:
        return True  # it needs no opt-in, since every likelihood is a weighted sum over rows

    def is_useful(self, problem: Problem) -> bool:
        return True

    def apply(self, problem: Problem) -> Problem:
        column_count = problem.column_count
        row_count = get_padded_row_count(problem.data.row_count, column_count)
        # `RowBlocks` needs a row count with a large power of two as a factor.
        if column_count >= WIDE_COLUMN_COUNT and row_count * column_count <= blocks.MIN_SIZE:
            row_count = get_padded_size(problem.data.row_count, min_step=8)
        data = problem.model.to_model_inputs(problem.data).pad_rows(row_count)
        chunks = {name: _pad_last_axis(data[name]) for name in CHUNK_ARRAYS if name in data}
        return replace(problem, data=data.with_constants(**chunks))


def _pad_last_axis(array: np.ndarray) -> np.ndarray:
    count = array.shape[-1]
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, get_padded_size(count) - count)])
