"""Class probabilities averaged over the draws on an accelerator, which alone ever holds eta."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from skbayes._backend.compilation import get_compiled
from skbayes._backend.devices import use_device
from skbayes._backend.lowering import lower_formula
from skbayes._backend.padding import pad_array
from skbayes._data.dataset import Arrays, Dataset
from skbayes._model.model import Model
from skbayes._model.tensors import Tensor, Tensors

MAX_BATCH_SIZE = 2**25  # rows x classes x draws: 268 MB


def average_probabilities(model: Model, draws: Arrays, data: Dataset, device: Any) -> np.ndarray:
    """(rows, classes), for rows whose eta each draw determines."""
    family: Any = model.family
    size_per_row = family.class_count * next(iter(draws.values())).shape[-1]
    batch_size = 2 ** max((MAX_BATCH_SIZE // size_per_row).bit_length() - 1, 0)
    function, results = _AverageProbabilities(model), []
    with use_device(device):
        shared = jax.device_put((draws, data.constants), device)
        for start in range(0, data.row_count, batch_size):
            batch = data.take_rows(slice(start, start + batch_size))
            padded = {name: pad_array(v, batch_size) for name, v in batch.row_arrays.items()}
            arguments = *shared, jax.device_put(padded, device)
            result = get_compiled(function, device, *arguments)(*arguments)
            results.append(np.asarray(result)[: batch.row_count])
    return np.concatenate(results)


@dataclass(frozen=True)
class _AverageProbabilities:
    model: Model

    def __call__(self, draws: Arrays, constants: Arrays, row_arrays: Arrays) -> Any:
        formula = jax.vmap(lower_formula(self._compute_probabilities), (-1, None), -1)
        return formula(draws, constants | row_arrays).mean(axis=-1)

    def _compute_probabilities(self, parameters: Tensors, data: Tensors) -> Tensor:
        family: Any = self.model.family
        eta = self.model.predictor.compute_eta(parameters, data)
        return family.compute_probabilities(eta, parameters)
