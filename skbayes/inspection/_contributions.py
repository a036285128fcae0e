"""What each term adds to the posterior mean of a row's predictor."""

from typing import Any

import numpy as np
import pandas as pd

from skbayes._data.dataset import Dataset
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._estimators.unwrap import UnwrappedModel
from skbayes._model.terms.base import Contributions
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.rows import NewRows
from skbayes.inspection._averaging import get_chunk_size
from skbayes.inspection._reference import build_reference_rows

IMPUTED_CHUNK_ROW_COUNT = 2048
REFERENCE_REPEAT_COUNT = 16
MAX_NAMED_COLUMN_COUNT = 3
BASELINE = "baseline"


def compute_contributions(model: Any, X: Any) -> pd.DataFrame:
    """Split the posterior mean of each row's predictor into a baseline and a part per term.

    The baseline is the mean predictor over the training distribution, and each term is centered on
    its own mean there. A row therefore gets the same result whichever rows come with it.

    Parameters
    ----------
    model : fitted estimator, or a meta-estimator that wraps one
    X : the rows, as `model.predict` takes them

    Returns
    -------
    DataFrame
        A row for each of X. The columns are `baseline` and the terms, named by the final
        estimator's columns: "age", "age * sex" or "age: missing". They add up to the mean of
        `predict_latent`. For more than two unordered classes they have the levels `class` and
        `term`.

    Examples
    --------
    >>> import numpy as np
    >>> from skbayes import MonotonicOrdinalRegressor
    >>> from skbayes.inspection import compute_contributions
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 2))
    >>> y = 3 * X[:, 0] + rng.normal(0, 0.1, 100)
    >>> model = MonotonicOrdinalRegressor(random_state=0).fit(X, y)
    >>> table = compute_contributions(model, X)
    >>> list(table), np.allclose(table.sum(axis=1), model.predict(X))
    (['baseline', 'x0', 'x1'], True)
    """
    unwrapped = UnwrappedModel.from_model(model)
    estimator, schema = unwrapped.estimator, unwrapped.estimator._get_state().schema
    table = estimator._read_table(unwrapped.transform_input(X), reset=False)
    keys, values = compute_centered_parts(estimator, table)
    names = unwrapped.get_input_names()
    labels = [format_term(key, names, schema) for key in keys[1:]]
    columns = pd.Index([f"({BASELINE})" if BASELINE in labels else BASELINE, *labels], name="term")
    if values.ndim == 3:
        columns = pd.MultiIndex.from_product([estimator.classes_, columns], names=["class", "term"])
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(values.reshape(len(values), -1), index, columns, copy=False)


def compute_centered_parts(
    estimator: Any, table: Table
) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The columns that each part depends on, and the parts (rows, [classes,] parts).

    The first part is the baseline.
    """
    posterior, schema = estimator._get_posterior(), estimator._get_state().schema
    reference = estimator._encode_rows(build_reference_rows(schema, REFERENCE_REPEAT_COUNT))
    centers = {key: part.mean(axis=0) for key, part in split_mean_eta(posterior, reference).items()}
    keys = sorted({(), *centers}, key=lambda key: (len(key), key))
    class_shape = posterior.model.family.class_shape
    values = np.zeros((table.row_count, *class_shape, len(keys)))
    values[..., 0] = sum(center for key, center in centers.items() if key)
    positions = {key: position for position, key in enumerate(keys)}
    chunk_size = get_chunk_size(estimator, table.numbers)
    for start in range(0, table.row_count, chunk_size):
        chunk = slice(start, start + chunk_size)
        rows = NewRows.from_table(
            posterior.model, schema, posterior.data.constants, table.take_rows(chunk)
        )
        for key, part in split_mean_eta(posterior, rows).items():
            values[chunk, ..., positions[key]] += part - centers[key] if key else part
    return keys, values


def is_sum_of_terms(posterior: Posterior) -> bool:
    """False for a stationary GP, whose term has values at the training rows only."""
    return type(posterior).prepare_mean is Posterior.prepare_mean


def split_mean_eta(posterior: Posterior, rows: NewRows) -> Contributions:
    """Arrays (rows, [classes]) by sorted column indices."""
    if not is_sum_of_terms(posterior):
        mean = posterior.map_new_rows(lambda block: block.mean.mean(axis=-1), rows)
        return {tuple(range(rows.schema.column_count)): mean}
    parts = _split_terms(posterior, rows.data)
    step = IMPUTED_CHUNK_ROW_COUNT // rows.imputation_count
    for start in range(0, len(rows.imputed_rows), step):
        indices = rows.imputed_rows[start : start + step]
        for key, part in _split_terms(posterior, rows.impute_rows(indices)).items():
            parts[key][indices] = part.reshape(len(indices), -1, *part.shape[1:]).mean(axis=1)
    return parts


def _split_terms(posterior: Posterior, data: Dataset) -> Contributions:
    shape = (data.row_count, *posterior.model.family.class_shape)
    parts: Contributions = {}
    for term in posterior.model.predictor.terms:
        for indices, part in term.split_mean_contribution(posterior.draws, data).items():
            key = tuple(sorted(set(map(int, indices))))
            parts[key] = parts.get(key, 0.0) + np.broadcast_to(part, shape)
    return parts


def format_term(key: tuple[int, ...], names: list[Any], schema: InputSchema) -> str:
    """`names` are those of the estimator's columns."""
    if len(key) > MAX_NAMED_COLUMN_COUNT:
        return "all columns" if len(key) >= len(names) else f"{len(key)} columns jointly"
    return " * ".join(
        str(names[index])
        if index < len(names)
        else f"{names[schema.incomplete_indices[index - len(names)]]}: missing"
        for index in key
    )
