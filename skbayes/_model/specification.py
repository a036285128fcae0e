"""From a table and an estimator's parameters to a model and its dataset."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from skbayes._data.columns import find_columns
from skbayes._data.dataset import Arrays, Dataset
from skbayes._model.families.precision import MAX_PRECISION
from skbayes._model.model import Model
from skbayes._model.predictor import Predictor
from skbayes._model.scaling import OutcomeScale, PriorScaling
from skbayes._model.subsets import append_indicators, restrict_options
from skbayes._model.terms.base import ConstantOptions, Term, TermOptions
from skbayes._model.terms.offset import OffsetTerm

LOG_PARAMETER_INTERCEPT_SCALE = 2.5
# A row's Fisher information about the log of a scale is 2, and of a precision about 1/2 or less.
LOG_SCALE_INFORMATION, LOG_PRECISION_INFORMATION = 2.0, 0.3
PRECISION_PARAMETERS = ("dispersion", "shape", "phi")


class TrainingData(NamedTuple):
    rows: Dataset  # in the order of X
    merged: Dataset  # with equal rows merged
    merged_index: np.ndarray  # of each of `rows` in `merged`


def create_model(
    options: TermOptions,
    column_terms: Iterable[type[Term]],
    dependent_terms: Iterable[type[Term]] = (),
) -> Model:
    """Each column goes to the last of `column_terms` that takes it."""
    kinds = list(column_terms), list(dependent_terms)
    predictors = [Predictor(_create_terms(options, *kinds))]
    if not predictors[0].dims:
        raise ValueError("No column varies and fit_intercept=False, so there is nothing to fit.")
    setting = options.parameters.get("sigma_features")
    if selected := find_columns(options.table, setting, "sigma_features"):
        if not options.family.parameter_links:
            raise ValueError(
                f"sigma_features={setting!r} is not valid: family={options.family.name!r} has no "
                "sigma or dispersion to predict."
            )
        indices = append_indicators(options.schema, np.array(sorted(selected)))
        subset = restrict_options(options, indices)
        parameter = next(iter(options.family.parameter_links))
        predictors.append(
            Predictor(_create_terms(subset, *kinds), parameter, indices, subset.schema)
        )
    return Model(options.family, tuple(predictors))


def _create_terms(
    options: TermOptions, column_terms: Sequence[type[Term]], dependent_terms: Sequence[type[Term]]
) -> tuple[Term, ...]:
    available = np.arange(options.schema.column_count)
    terms: list[Term] = []
    for kind in reversed(column_terms):
        if term := kind.create(options, available):
            available = np.setdiff1d(available, term.column_indices)
            terms.insert(0, term)
    return *terms, *filter(None, (kind.create(options, available) for kind in dependent_terms))


def create_training_data(model: Model, options: TermOptions) -> TrainingData:
    schema = options.schema
    arrays: Arrays = {}
    table = schema.fill_typical(schema.complete_table(options.table))
    for predictor in model.predictors:
        arrays |= predictor.encode_training_rows(table)
    rows = Dataset(arrays | options.outcome)
    merged, merged_index = rows.merge_rows()

    # From the merged rows, so that the priors do not depend on the order of the rows.
    main_rows = Dataset({k: v for k, v in merged.row_arrays.items() if "::" not in k})
    offset = model.predictor.find_term(OffsetTerm)
    scaled_rows = offset.subtract_from_target(main_rows, model.family) if offset else main_rows
    scaling = PriorScaling(options.parameters, model.family.estimate_scale(scaled_rows))
    constants = model.family.compute_constants(scaling)
    constants = _compute_constants(model.predictor, main_rows, options, scaling) | constants
    for predictor in model.predictors[1:]:
        constants |= _compute_parameter_constants(predictor, merged, options, constants)
    constants = {name: _to_array(value) for name, value in constants.items()}
    return TrainingData(
        rows.with_constants(**constants), merged.with_constants(**constants), merged_index
    )


def _compute_constants(
    predictor: Predictor, rows: Dataset, options: TermOptions, scaling: PriorScaling
) -> Arrays:
    constants: Arrays = {}
    for count, term in enumerate(predictor.terms):
        term_options = ConstantOptions(
            scaling, options.family, options.schema, options.map_by_index, predictor.terms[:count]
        )
        # The first term to set a shared scale keeps it.
        constants = term.compute_constants(rows, term_options) | constants
    return constants


def _compute_parameter_constants(
    predictor: Predictor, rows: Dataset, options: TermOptions, main_constants: Arrays
) -> Arrays:
    """The logarithm of a parameter has no units, so its priors take no scale from y."""
    name, subset = predictor.parameter, restrict_options(options, predictor.column_indices)
    is_precision = name in PRECISION_PARAMETERS
    information = LOG_PRECISION_INFORMATION if is_precision else LOG_SCALE_INFORMATION
    outcome = OutcomeScale(information=information, noise_variance=1 / information)
    local_rows, scaling = predictor.localize({}, rows)[1], PriorScaling(subset.parameters, outcome)
    constants = _compute_constants(predictor, local_rows, subset, scaling) | {
        "intercept_mean": math.log(main_constants.get(f"{name}_scale", 1.0)),
        "intercept_scale": LOG_PARAMETER_INTERCEPT_SCALE,
    }
    ceiling = {f"{name}_ceiling": MAX_PRECISION} if is_precision else {}
    return predictor.add_prefix(constants) | ceiling


def _to_array(value: object) -> np.ndarray:
    """Python numbers become float64, so that an integer scale compiles no second program."""
    return value if isinstance(value, np.ndarray) and value.ndim else np.asarray(value, float)
