"""A model with its draws, evaluated one block of rows at a time so that memory stays bounded."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from skbayes._backend.threads import map_in_threads, single_threaded_blas
from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import LazyModule
from skbayes._model.model import Model
from skbayes._model.predictor import Predictor
from skbayes._posterior.acceleration import should_compile
from skbayes._posterior.block import BLOCK_ROW_COUNT, Block, Effect, get_row_seeds
from skbayes._posterior.rows import NewRows

type BlockFunction = Callable[[Block], np.ndarray]
type RowFunction[T] = Callable[[Dataset], T]

likelihood = LazyModule("skbayes._posterior.likelihood")


@dataclass(frozen=True)
class Posterior:
    model: Model
    data: Dataset  # the constants, and the training rows if they were kept
    draws: Arrays  # (..., draws), with the chains concatenated

    @classmethod
    def from_chains(cls, model: Model, data: Dataset, draws: Arrays) -> Self:
        return cls(model, data, {k: v.reshape(*v.shape[:-2], -1) for k, v in draws.items()})

    @property
    def draw_count(self) -> int:
        return next(iter(self.draws.values())).shape[-1]

    def get_size(self, rows: NewRows) -> int:
        """The number of values of eta at `rows`."""
        return rows.data.row_count * math.prod(self.model.family.class_shape) * self.draw_count

    def select_draws(self, index: np.ndarray) -> Self:
        return replace(self, draws={name: value[..., index] for name, value in self.draws.items()})

    def select_for_averages(self) -> Self:
        """The draws to average predictions over."""
        return self

    def prepare_mean(self) -> RowFunction[np.ndarray]:
        """A function from at most a block of new rows to eta (rows, [classes,] draws)."""

        def compute_mean(data: Dataset) -> np.ndarray:
            shape = (data.row_count, *self.model.family.class_shape, self.draw_count)
            return np.broadcast_to(self.model.predictor.compute_eta(self.draws, data), shape)

        return compute_mean

    def prepare_training_mean(self) -> RowFunction[np.ndarray]:
        """Like `prepare_mean`, for training rows: eta as the likelihood had it."""
        return self.prepare_mean()

    def prepare_effects(self) -> RowFunction[Sequence[Effect]]:
        return lambda data: self.model.predictor.sample_new_levels(self.draws, data)

    def prepare_conditional(self, data: Dataset) -> Callable[[Block], Block] | None:
        """If each training row has its own latent value: its distribution given all the others."""
        return None

    def map_new_rows(self, function: BlockFunction, rows: NewRows) -> np.ndarray:
        """Concatenate the results of `function` for each block."""
        compute_mean, compute_effects = self.prepare_mean(), self.prepare_effects()
        is_compiled = self.model.family.is_classification and should_compile(self.get_size(rows))

        def evaluate(part: slice) -> np.ndarray:
            data = rows.data.take_rows(part)
            block = self.create_block(part, data, compute_mean(data), compute_effects(data))
            block = replace(block, is_compiled=is_compiled)
            return function(self.integrate_missing(block, rows, compute_mean, compute_effects))

        return _map_slices(evaluate, rows.data.row_count)

    def map_training_rows(self, function: BlockFunction, data: Dataset) -> np.ndarray:
        compute_mean = self.prepare_training_mean()

        def evaluate(part: slice) -> np.ndarray:
            own = data.take_rows(part)
            return function(self.create_block(part, own, compute_mean(own), []))

        return _map_slices(evaluate, data.row_count)

    def create_block(
        self, part: slice, data: Dataset, mean: np.ndarray, effects: Sequence[Effect]
    ) -> Block:
        parameters = {name: self.draws[name] for name in self.model.family_dims}
        for predictor in self.model.predictors[1:]:
            parameters[predictor.parameter] = self.sample_parameter(predictor, data)
        return Block(part, data, mean, parameters, tuple(effects))

    def sample_parameter(self, predictor: Predictor, data: Dataset) -> np.ndarray:
        """(rows, draws) of a family's parameter. Each draw has one effect for an unseen level."""
        draws, local = predictor.localize(self.draws, data)
        eta = np.broadcast_to(
            predictor.compute_eta(draws, local), (data.row_count, self.draw_count)
        )
        effects = tuple(predictor.sample_new_levels(draws, local))
        eta = Block(slice(None), data, eta, {}, effects).sample_eta(predictor.scope)
        return self.model.invert_link(predictor, eta, self.data)

    def integrate_missing(
        self,
        block: Block,
        rows: NewRows,
        compute_mean: RowFunction[np.ndarray],
        compute_effects: RowFunction[Sequence[Effect]],
    ) -> Block:
        """Give each draw its own imputation of the entries that have no learned effect."""
        parameters = dict(block.parameters)
        for predictor in self.model.predictors[1:]:
            name, sample = predictor.parameter, partial(self.sample_parameter, predictor)
            parameters[name] = apply_imputations(parameters[name], block.rows, rows, sample)
        mean = apply_imputations(block.mean, block.rows, rows, compute_mean)
        return replace(block, mean=mean, parameters=parameters)

    def compute_mean_eta(self, rows: NewRows) -> np.ndarray:
        """The posterior mean of eta, which needs no pass over the draws for most terms."""

        def compute_mean(data: Dataset) -> np.ndarray:
            return self.model.predictor.compute_mean(self.draws, data) + np.zeros(data.row_count)

        mean, step = compute_mean(rows.data), 4096
        for start in range(0, len(rows.imputed_rows), step):
            indices = rows.imputed_rows[start : start + step]
            imputed = compute_mean(rows.impute_rows(indices))
            mean[indices] = imputed.reshape(len(indices), -1).mean(axis=1)
        return mean

    def compute_probabilities(
        self, block: Block, eta: np.ndarray, average: bool = False
    ) -> np.ndarray:
        """(rows, classes, draws), or its average over the draws."""
        if block.is_compiled:
            return likelihood.compute_probabilities(self.model, block, eta, average)
        family: Any = self.model.family
        probabilities = family.compute_probabilities(eta, block.parameters)
        return probabilities.mean(axis=-1) if average else probabilities

    def compute_log_likelihood(self, block: Block, eta: np.ndarray | None = None) -> np.ndarray:
        """(rows, draws), for training rows and one unit of weight."""
        variance = self.model.predictor.compute_variance(self.draws, block.data)
        eta = block.mean if eta is None else eta
        return likelihood.compute_log_likelihood(self.model, block, eta, variance)


def apply_imputations(
    values: np.ndarray, part: slice, rows: NewRows, function: RowFunction[np.ndarray]
) -> np.ndarray:
    """`values` of `function` at the rows `part`, with imputed rows at each draw's imputation."""
    first, last = np.searchsorted(rows.imputed_rows, [part.start, part.stop])
    if first == last:
        return values
    values, draws = values.copy(), np.arange(values.shape[-1])
    indices = rows.imputed_rows[first:last]
    imputations = iterate_imputations(rows.impute_rows(indices), rows.imputation_count, function)
    for index, seed, own in zip(
        indices, get_row_seeds(rows.data, indices), imputations, strict=True
    ):
        choices = np.random.default_rng([seed, 1]).permutation(max(len(draws), len(own)))[
            draws
        ] % len(own)
        values[index - part.start] = own[choices, ..., draws].T
    return values


def iterate_imputations(
    data: Dataset, imputation_count: int, function: RowFunction[np.ndarray]
) -> Iterator[np.ndarray]:
    """For each row that `data` repeats, `function` (imputations, [classes,] draws)."""
    for start in range(0, data.row_count, BLOCK_ROW_COUNT):
        values = function(data.take_rows(slice(start, start + BLOCK_ROW_COUNT)))
        yield from values.reshape(-1, imputation_count, *values.shape[1:])


def _map_slices(evaluate: Callable[[slice], np.ndarray], row_count: int) -> np.ndarray:
    if row_count == 1:
        return evaluate(slice(0, 1))

    def fill(start: int) -> None:
        part = slice(start, start + BLOCK_ROW_COUNT)
        result[part] = evaluate(part)

    with single_threaded_blas:  # its threads would compete with ours
        first = evaluate(slice(0, BLOCK_ROW_COUNT))
        result = np.empty((row_count, *first.shape[1:]), first.dtype)
        result[:BLOCK_ROW_COUNT] = first
        map_in_threads(fill, range(BLOCK_ROW_COUNT, row_count, BLOCK_ROW_COUNT))
    return result
