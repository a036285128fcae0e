"""The one `fit`, and the state that it leaves."""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import validate_data

from skbayes._backend.threads import single_threaded_blas
from skbayes._data import limits
from skbayes._data.columns import Column
from skbayes._data.containers import is_dataframe
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import to_dense
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table, check_time_kinds, normalize_container, read_table
from skbayes._data.targets import read_censoring, read_target, read_weights
from skbayes._estimators.parameters import RULES, Rule, check_parameters, integer_from
from skbayes._inference.result import Fit
from skbayes._io.document import Document, build_document, read_document
from skbayes._io.state import FittedState, TargetEncoding
from skbayes._lazy import import_lock
from skbayes._mcmc.settings import SamplerSettings
from skbayes._model.families.base import Family
from skbayes._model.families.censored import Censored
from skbayes._model.model import Model
from skbayes._model.specification import create_training_data
from skbayes._model.terms.base import TermOptions
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.rows import NewRows
from skbayes.exceptions import SamplingWarning

type Seed = int | np.random.RandomState | np.random.Generator | None


class EncodedTarget(NamedTuple):
    family: Family
    encoding: TargetEncoding
    outcome: Arrays  # `y`, `weight` and the family's `outcome_arrays`

    def censor_rows(self, censoring: np.ndarray) -> "EncodedTarget":
        if not censoring.any():
            return self
        family: Any = self.family
        outcome = self.outcome | {"censoring": censoring}
        return self._replace(family=Censored(uncensored_family=family), outcome=outcome)


class FittingMixin(CallbackSupportMixin, BaseEstimator, ABC):
    """Subclasses say how to encode y and which model to sample.

    All that a fit learns is in `_state`. The public fitted attributes are derived from it.
    """

    _accepts_sparse: ClassVar[bool] = False
    _state: FittedState

    draws: int
    chains: int
    tune: int | str
    target_accept: float | str
    device: str
    progressbar: bool | str
    random_state: Seed

    @abstractmethod
    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray, original: Any, table: Table
    ) -> EncodedTarget:
        """For the rows of positive weight. `original` is y as the user passed it."""

    @abstractmethod
    def _assign_roles(self, table: Table, weight: np.ndarray) -> tuple[Column, ...]: ...

    @abstractmethod
    def _create_model(self, options: TermOptions) -> Model: ...

    @abstractmethod
    def _sample(
        self, model: Model, data: Dataset, settings: SamplerSettings, rng: np.random.Generator
    ) -> Fit: ...

    def _get_parameter_rules(self) -> dict[str, Rule]:
        return RULES

    def _get_posterior_type(self, model: Model) -> type[Posterior]:
        return Posterior

    def _get_default_target_accept(self) -> float:
        return 0.8

    def _derive_attributes(self, state: FittedState) -> dict[str, Any]:
        """The public fitted attributes that are not properties."""
        names = state.schema.names
        attributes = {
            "n_features_in_": state.schema.column_count,
            "diagnostics_": asdict(state.diagnostics),
        }
        if names is not None and all(isinstance(name, str) for name in names):
            attributes["feature_names_in_"] = np.array(names, object)
        return attributes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._accepts_sparse
        return tags

    def __dir__(self) -> list[str]:
        # scikit-learn's `__dir__` and HTML repr evaluate every listed attribute, and `idata_` takes
        # seconds to build.
        return [name for name in object.__dir__(self) if name != "idata_" and hasattr(self, name)]

    @with_callbacks
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies: a row of weight 2 counts as two such rows.
        **params : dict
            Metadata for the callbacks. This requires `enable_metadata_routing=True`.

        Returns
        -------
        self
            If the fit fails or is interrupted, the estimator is left unchanged.
        """
        return self._fit(X, y, params, sample_weight=sample_weight)

    def _fit(self, X: Any, y: Any, params: dict[str, Any], **row_metadata: Any) -> Self:
        metadata = {name: value for name, value in row_metadata.items() if value is not None}
        begin_metadata, end_metadata = self._route_callback_metadata(metadata, params)
        context = self._init_callback_context()
        context.call_on_fit_task_begin(estimator=self, X=X, y=y, metadata=begin_metadata)
        with single_threaded_blas:
            state, warning_message = self._compute_state(X, y, **metadata)
        if warning_message:
            warnings.warn(warning_message, SamplingWarning, stacklevel=4)
        self._set_state(state)
        context.call_on_fit_task_end(
            estimator=self, X=X, y=y, metadata=end_metadata, reconstruction_attributes={}
        )
        return self

    def _route_callback_metadata(
        self, metadata: dict[str, Any], params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The metadata for `on_fit_task_begin` and for `on_fit_task_end`."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **metadata, **params)["callback"]
            return routed["on_fit_task_begin"], routed["on_fit_task_end"]
        if params:
            raise TypeError(
                f"`fit` got the unexpected arguments {sorted(params)}. Metadata for callbacks "
                "requires `sklearn.set_config(enable_metadata_routing=True)`."
            )
        return metadata, metadata

    def _compute_state(
        self, X: Any, y: Any, sample_weight: Any = None, censored: Any = None
    ) -> tuple[FittedState, str]:
        parameters = self.get_params(deep=False)
        check_parameters(parameters, self._get_parameter_rules())
        with import_lock:
            from skbayes._backend.devices import find_device
        find_device(self.device)
        table = self._read_table(X, reset=True)
        row_count, column_count = table.numbers.shape
        limits.check_count(
            "The number of rows is", row_count, limits.MAX_ROW_COUNT, "Use a sample."
        )
        description = "The number of columns is"
        limits.check_count(description, column_count, limits.MAX_COLUMN_COUNT, "Select some.")
        values, weight = read_target(y, row_count), read_weights(sample_weight, row_count)
        # Rows of weight zero must have no effect, not even on the levels or the classes.
        row_indices = np.flatnonzero(weight)
        table = _take_rows(table, row_indices)
        target = self._encode_target(values[row_indices], weight[row_indices], y, table)
        target = target.censor_rows(read_censoring(censored, row_count)[row_indices])
        kept = np.flatnonzero(target.outcome["weight"])
        outcome = {name: array[kept] for name, array in target.outcome.items()}
        table, weight = _take_rows(table, kept), outcome["weight"]

        columns = self._assign_roles(table, weight)
        self._check_memory(table, columns, target.family)
        schema = InputSchema.from_table(table, weight, columns)
        options = TermOptions(table, outcome, schema, parameters, target.family)
        model = self._create_model(options)
        rows, merged, merged_index = create_training_data(model, options)

        settings, seed = self._get_sampler_settings(), draw_seed(self.random_state)
        fit = self._sample(model, merged, settings, np.random.default_rng(seed))
        added = {k: v[merged_index] for k, v in fit.data.row_arrays.items() if k not in rows}
        constants = fit.data.constants | target.family.summarize_outcome(outcome)
        state = FittedState(
            model=fit.model,
            schema=schema,
            target=target.encoding,
            data=Dataset(rows.row_arrays | added, constants),
            row_indices=row_indices[kept],
            draws=fit.run.draws,
            statistics=fit.run.statistics,
            diagnostics=fit.run.diagnostics,
            settings=settings,
            seed=seed,
        )
        message = state.diagnostics.get_warning_message(settings.draws, settings.target_accept)
        return state, f"{message} {fit.warning_message}".strip()

    def _get_sampler_settings(self) -> SamplerSettings:
        is_auto = self.target_accept == "auto"
        return SamplerSettings(
            draws=int(self.draws),
            chains=int(self.chains),
            tune=self.tune if isinstance(self.tune, str) else int(self.tune),
            target_accept=float(
                self._get_default_target_accept() if is_auto else self.target_accept
            ),
            device=self.device,
            progressbar=self.progressbar,
        )

    def _set_state(self, state: FittedState) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.__dict__.update(self._derive_attributes(state), _state=state)

    def _check_memory(self, table: Table, columns: tuple[Column, ...], family: Family) -> None:
        level_counts = dict.fromkeys(("ordinal", "factor", "group"), 0)
        for column in columns:
            level_counts[column.role] += len(column.levels)
        design_count = table.column_count - len(columns) + level_counts["factor"]
        output_count, is_sparse = math.prod(family.class_shape), sparse.issparse(table.numbers)
        entry_count = 2 * table.numbers.nnz if is_sparse else table.row_count * design_count
        per_row = level_counts["ordinal"] + 2 * output_count
        for_rows = 5 * (entry_count + table.row_count * per_row)
        parameter_count = design_count + level_counts["group"] + level_counts["ordinal"]
        for_draws = 1.5 * parameter_count * output_count * self.chains * self.draws
        advice = "Use fewer rows or columns, or a sparse matrix."
        if for_draws > max(for_rows, 2**23):
            share = (limits.get_available_memory() / 8 - for_rows) / for_draws
            max_draws = max(int(share * self.draws), 1)
            advice = f"Use fewer columns or levels, or at most draws={max_draws}."
        limits.check_memory(for_rows + for_draws, advice)

    def _read_table(self, X: Any, reset: bool) -> Table:
        if sparse.issparse(X) and not self._accepts_sparse:
            raise TypeError(f"{type(self).__name__} needs dense data, not sparse: use X.toarray().")
        if type(X) is not np.ndarray:
            X = normalize_container(X)
        # In `fit`, the checks run on a placeholder, so that a failure leaves `self` unchanged.
        checked, has_names = BaseEstimator() if reset else self, is_dataframe(X)
        if has_names:  # wrong names explain more than the errors that they would cause in reading
            validate_data(checked, X, reset=reset, skip_check_array=True)
        table = read_table(X)
        if not reset:
            schema = self._state.schema
            if not has_names and (schema.names or table.column_count != schema.column_count):
                validate_data(self, table.numbers, reset=False, skip_check_array=True)
            ignored = {
                i: table.time_kinds[i] for i in schema.empty_indices if i in table.time_kinds
            }
            check_time_kinds(table, schema.time_kinds | ignored)
        return table if self._accepts_sparse else replace(table, numbers=to_dense(table.numbers))

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def _get_state(self) -> FittedState:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self._state

    def _encode_rows(self, X: Any) -> NewRows:
        state = self._get_state()
        table = self._read_table(X, reset=False)
        return NewRows.from_table(state.model, state.schema, state.data.constants, table)

    def _get_posterior(self, n_draws: int | None = None) -> Posterior:
        state = self._get_state()
        posterior_type = self._get_posterior_type(state.model)
        posterior = posterior_type.from_chains(state.model, state.data, state.draws)
        if n_draws is None:
            return posterior
        integer_from(1).check("n_draws", n_draws)
        total = posterior.draw_count
        return posterior.select_draws(np.linspace(0, total - 1, min(n_draws, total)).astype(int))

    def _build_document(self, state: FittedState | None) -> Document:
        derived = {"_state", "idata_", *(self._derive_attributes(state) if state else ())}
        attributes = {name: value for name, value in vars(self).items() if name not in derived}
        return build_document(type(self).__name__, attributes, state)

    def __getstate__(self) -> Document:
        return self._build_document(vars(self).get("_state"))

    def __setstate__(self, document: Document) -> None:
        attributes, state = read_document(document)
        if state is not None:
            self._set_state(state)
        # Parameters that were added after the model was saved get their defaults.
        signature = inspect.signature(type(self)).parameters.values()
        self.__dict__.update({p.name: p.default for p in signature if p.default is not p.empty})
        self.__dict__.update(attributes)


def draw_seed(random_state: Seed) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def _take_rows(table: Table, indices: np.ndarray) -> Table:
    return table if len(indices) == table.row_count else table.take_rows(indices)
