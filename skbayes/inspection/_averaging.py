"""Draws of a prediction, averaged over edited copies of X in bounded memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from skbayes._estimators.unwrap import UnwrappedModel
from skbayes._posterior import predictions
from skbayes._posterior.block import Block
from skbayes._posterior.posterior import BlockFunction, Posterior
from skbayes._posterior.quantiles import compute_quantiles
from skbayes._posterior.rows import NewRows
from skbayes.inspection._editing import replace_column, take_rows

MAX_CHUNK_ROW_COUNT, MAX_CHUNK_SIZE = 2**14, 2**22
MAX_RESULT_SIZE = 2**25  # 268 MB
MAX_EVALUATION_COUNT, MIN_AUTO_DRAW_COUNT = 20_000_000, 400


class RowGroups(NamedTuple):
    """The rows of X to average over."""

    rows: np.ndarray
    groups: np.ndarray  # of each of `rows`, not decreasing
    weights: np.ndarray

    @classmethod
    def from_codes(cls, codes: np.ndarray) -> "RowGroups":
        """A mean for each code. Rows with a negative one are left out."""
        rows = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
        return cls(rows, codes[rows], 1 / np.bincount(codes[rows])[codes[rows]])


class Response(NamedTuple):
    """What is averaged."""

    posterior: Posterior
    compute: BlockFunction  # (rows, [classes,] draws), with the classes in the model's order
    class_count: int  # 0 without a class axis


def select_outcome(model: UnwrappedModel, n_draws: int | None = None) -> Response:
    """The mean outcome in the units of y, or the class probabilities."""
    posterior = model.estimator._get_posterior(n_draws)

    def compute(block: Block) -> np.ndarray:
        return model.restore_target(predictions.sample_expectations(posterior, block))

    return Response(posterior, compute, len(getattr(model.estimator, "classes_", ())))


def select_predictor(model: UnwrappedModel, n_draws: int | None = None) -> Response:
    posterior = model.estimator._get_posterior(n_draws)
    return Response(posterior, Block.sample_eta, sum(posterior.model.family.class_shape))


def omit_new_groups(model: UnwrappedModel, response: Response) -> Response:
    """For the reference rows: the population's curve, without the spread between its groups."""
    if not model.estimator._get_state().schema.get_columns("group"):
        return response
    return response._replace(compute=lambda block: response.compute(replace(block, effects=())))


def choose_draw_count(evaluated_row_count: int) -> int:
    return max(MAX_EVALUATION_COUNT // evaluated_row_count, MIN_AUTO_DRAW_COUNT)


def average_edited_rows(
    model: UnwrappedModel,
    response: Response,
    X: Any,
    edits: Mapping[int, pd.Index],
    copy_count: int,
    row_groups: RowGroups | None = None,
) -> np.ndarray:
    """(copies, groups, [classes,] draws), with the classes in the order of `classes_`.

    `edits` gives a column one value for each copy of X, or one for each row of each copy.
    """
    rows, groups, weights = row_groups or RowGroups.from_codes(np.zeros(X.shape[0], int))
    class_shape = (response.class_count,) if response.class_count else ()
    shape = (copy_count, groups[-1] + 1, *class_shape, response.posterior.draw_count)
    if math.prod(shape) > MAX_RESULT_SIZE:
        raise ValueError(
            f"{shape[0]:,} values in {shape[1]:,} groups of rows would need "
            f"{8e-9 * math.prod(shape):.1f} GB of draws. Pass fewer `values`, or fewer groups."
        )
    totals = np.zeros((shape[0] * shape[1], *shape[2:]))
    chunk_size = get_chunk_size(model.estimator, X)
    for start in range(0, copy_count * len(rows), chunk_size):
        flat = np.arange(start, min(start + chunk_size, copy_count * len(rows)))
        copies, positions = np.divmod(flat, len(rows))
        edited = take_rows(X, rows[positions])
        for index, values in edits.items():
            selected = values[copies if len(values) == copy_count else flat]
            edited = replace_column(edited, index, selected)
        encoded = model.estimator._encode_rows(model.transform_input(edited))
        # All copies of a row share what is unknown about it, so that it cancels in a difference.
        encoded = replace(encoded, data=encoded.data.with_rows(row_seed=rows[positions]))
        targets = copies * shape[1] + groups[positions]
        _accumulate(totals, response, encoded, targets, weights[positions])
    totals = totals.reshape(shape)
    return totals[:, :, model.estimator._get_class_order()] if class_shape else totals


def get_chunk_size(estimator: Any, X: Any) -> int:
    """The number of rows to preprocess and encode at once."""
    state, width = estimator._get_state(), estimator.n_features_in_
    if sparse.issparse(X):
        width = X.nnz // X.shape[0] + 1
    elif not state.model.hyperparameters:  # a row is encoded as about one number per parameter
        width += sum(values[..., 0, 0].size for values in state.draws.values())
    return int(np.clip(MAX_CHUNK_SIZE // width, 256, MAX_CHUNK_ROW_COUNT))


def _accumulate(
    totals: np.ndarray, response: Response, rows: NewRows, targets: np.ndarray, weights: np.ndarray
) -> None:
    """Add each row's weighted response to `totals` at its target, in an order that is fixed."""
    sums = {}

    def sum_block(block: Block) -> np.ndarray:
        values, distinct = response.compute(block), np.unique(targets[block.rows])
        matrix = (targets[block.rows] == distinct[:, None]) * weights[block.rows]
        sums[block.rows.start] = distinct, np.tensordot(matrix, values, 1)
        return np.empty((len(values), 0))

    response.posterior.map_new_rows(sum_block, rows)
    for _, (distinct, values) in sorted(sums.items()):
        totals[distinct] += values


def tabulate_draws(
    model: UnwrappedModel,
    draws: np.ndarray,
    axes: Sequence[tuple[Any, Sequence[Any]]],
    levels: np.ndarray,
) -> pd.DataFrame:
    """A row for each entry of `draws` (*axes, [classes,] draws). An axis is (name, labels)."""
    if hasattr(model.estimator, "classes_"):
        has_class_column = any(name == "class" for name, _ in axes)
        axes = [*axes, ("(class)" if has_class_column else "class", model.estimator.classes_)]
    # Explicit codes keep the labels in their order, and so the index sorted.
    codes = np.indices([len(labels) for _, labels in axes]).reshape(len(axes), -1)
    to_index = partial(pd.Index, tupleize_cols=False)
    index = pd.MultiIndex(
        [to_index(labels) for _, labels in axes], codes, names=[name for name, _ in axes]
    )
    flat = draws.reshape(len(index), -1)
    lower, upper = compute_quantiles(flat, levels).T
    columns = {"mean": flat.mean(axis=1), "sd": flat.std(axis=1, ddof=1)}
    columns |= {"lower": lower, "upper": upper, "prob_positive": (flat > 0).mean(axis=1)}
    return pd.DataFrame(columns, index if len(axes) > 1 else index.get_level_values(0))
