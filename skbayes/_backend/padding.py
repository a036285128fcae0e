"""Sizes rounded up to a few values, so that folds and batches share compiled programs."""

import math

import numpy as np

MIN_PADDED_SIZE = 32
# Up to this gradient cost, padding rows to a power of two takes no measurable time.
MAX_COARSE_PADDING_COST = 2048


def get_padded_size(size: int, min_step: int = 16) -> int:
    """The next multiple of `min_step`, or of an eighth of the size's power of two if larger."""
    step = max(min_step, 2 ** (int(size).bit_length() - 4))
    return max(MIN_PADDED_SIZE, -(-size // step) * step)


def get_padded_row_count(row_count: int, column_count: float = math.inf) -> int:
    """The next power of two for a small table, otherwise `get_padded_size(row_count)`."""
    size = max(MIN_PADDED_SIZE, 2 ** (int(row_count) - 1).bit_length())
    is_small = size * (column_count + 10) <= MAX_COARSE_PADDING_COST
    return size if is_small else get_padded_size(row_count)


def pad_array(array: np.ndarray, size: int) -> np.ndarray:
    """Extend axis 0 to `size` by repeating the last entry, which is known to be valid."""
    if len(array) == size:
        return array
    return np.concatenate([array, np.repeat(array[-1:], size - len(array), axis=0)])


def pad_to_shape(array: np.ndarray, shape: tuple[int, ...], fill: float = 0.0) -> np.ndarray:
    """Extend each axis with `fill`. A size of -1 leaves its axis unchanged."""
    sizes = [old if new < 0 else new for old, new in zip(array.shape, shape, strict=True)]
    padded = np.full(sizes, fill)
    padded[tuple(map(slice, array.shape))] = array
    return padded
