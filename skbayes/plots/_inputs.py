"""The models and data that users pass, converted to what a plot needs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from skbayes._data.labels import to_builtin
from skbayes._data.targets import read_target
from skbayes._estimators.parameters import NONE, integer_from
from skbayes._estimators.unwrap import UnwrappedModel, get_final_estimator
from skbayes.inspection._editing import read_samples, take_rows

DRAW_COUNT = 400  # the Monte Carlo error of an interval's end is then too small to see


class RowSample(NamedTuple):
    X: Any
    y: np.ndarray
    row_labels: np.ndarray
    target_name: str
    note: str
    indices: np.ndarray  # in the given X
    total_count: int


def get_fitted_estimator(model: Any) -> Any:
    estimator = get_final_estimator(model)
    check_is_fitted(estimator)
    return estimator


def sample_rows(X: Any, y: Any, max_rows: int | None) -> RowSample:
    """All the rows, or a reproducible random sample of `max_rows`."""
    X, row_count = read_samples(X)
    target_name, y = getattr(y, "name", None), read_target(y, row_count)
    row_labels = X.index.to_numpy() if isinstance(X, pd.DataFrame) else np.arange(row_count)
    indices, note = select_row_indices(row_count, max_rows)
    X = take_rows(X, indices) if note else X
    return RowSample(
        X, y[indices], row_labels[indices], str(target_name or ""), note, indices, row_count
    )


def select_row_indices(row_count: int, max_rows: int | None) -> tuple[np.ndarray, str]:
    """The indices of the sample, and a note for the plot if it omits any row."""
    (integer_from(1) | NONE).check("max_rows", max_rows)
    if max_rows is None or row_count <= max_rows:
        return np.arange(row_count), ""
    indices = np.sort(np.random.default_rng(0).choice(row_count, max_rows, replace=False))
    return indices, f"{max_rows:,} of {row_count:,} rows"


def require_classifier(estimator: Any, function_name: str) -> None:
    if not is_classifier(estimator):
        raise TypeError(
            f"`{function_name}` needs a classifier, not {type(estimator).__name__}. For a "
            "regressor, use `plot_errors` or `plot_calibration`."
        )


def encode_classes(estimator: Any, labels: Any) -> np.ndarray:
    """Each label's column index in `predict_proba`."""
    classes = estimator.classes_.tolist()
    codes = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    if (codes < 0).any():
        label = to_builtin(labels[codes.argmin()])
        raise ValueError(f"{label!r} is not among the classes, {classes}.")
    return codes


def get_ordered_codes(estimator: Any) -> np.ndarray:
    """The indices into `classes_`, in the model's order of the classes."""
    return encode_classes(estimator, estimator._get_state().target.levels)


def select_classes(estimator: Any, class_label: Any) -> np.ndarray:
    """The code of `class_label`; by default of the second of two classes, or of all of more."""
    if class_label is not None:
        return encode_classes(estimator, [class_label])
    codes = get_ordered_codes(estimator)
    return codes[1:] if len(codes) == 2 else codes


def select_predictor_classes(estimator: Any, class_label: Any) -> dict[Any, Any]:
    """Class -> its index into (..., [classes,] draws). The key is None if classes share terms."""
    if estimator._get_state().model.family.class_shape:
        return select_class_indexers(estimator, class_label)
    if class_label is not None:
        raise ValueError("`class_label` is only for models of more than two unordered classes.")
    return {None: np.s_[...]}


def select_class_indexers(estimator: Any, class_label: Any) -> dict[Any, Any]:
    labels = estimator.classes_.tolist()
    return {labels[code]: np.s_[..., code, :] for code in select_classes(estimator, class_label)}


def center_classes(estimator: Any, values: np.ndarray, axis: int = -2) -> np.ndarray:
    """Softmax identifies only the differences between its predictors."""
    if not estimator._get_state().model.family.class_shape:
        return values
    return values - values.mean(axis=axis, keepdims=True)


def describe_predictor(model: UnwrappedModel) -> str:
    """The scale of the linear predictor."""
    family = model.estimator._get_state().model.family
    if family.class_shape:
        return "the class's centered logit"
    if "cutpoints" in family.dims:
        return "log odds of a higher class" if family.link.name == "logit" else "latent score"
    if family.is_classification:
        return f"log odds of {model.estimator.classes_[1]}"
    outcome = "transformed outcome" if model.target_transformers else "outcome"
    if family.name == "lognormal":
        return f"mean log {outcome}"
    prefix = {"identity": "", "logit": "log odds of the "}.get(
        family.link.name, f"{family.link.name} "
    )
    return f"{prefix}mean {'count' if family.is_discrete and prefix == 'log ' else outcome}"
