"""Finding the skbayes estimator inside scikit-learn's meta-estimators."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skbayes._estimators.base import BayesianEstimator


def list_layers(model: Any, allows_target_transform: bool = False) -> list[Any]:
    """`model` and each estimator nested in it, ending with the skbayes estimator."""
    layers = [model]
    while not isinstance(layer := layers[-1], BayesianEstimator):
        if allows_target_transform and isinstance(layer, TransformedTargetRegressor):
            check_is_fitted(layer)
            layers.append(layer.regressor_)
        else:
            layers.append(_get_inner_estimator(layer))
    return layers


def _get_inner_estimator(model: Any) -> Any:
    if isinstance(model, Pipeline):
        return model[-1]
    if isinstance(model, FrozenEstimator):  # before `hasattr`, which it forwards
        return model.estimator
    if isinstance(model, FixedThresholdClassifier):  # it needs no `fit` if its estimator is fitted
        return getattr(model, "estimator_", model.estimator)
    if isinstance(model, TunedThresholdClassifierCV):
        check_is_fitted(model, "estimator_")
        return model.estimator_
    if hasattr(model, "best_estimator_"):
        return model.best_estimator_
    if getattr(model, "refit", False):
        check_is_fitted(model, "best_estimator_")
    raise TypeError(
        "Expected a skbayes estimator, or one inside a Pipeline, a refitted search, a "
        f"FrozenEstimator or a threshold classifier, but found {type(model).__name__}."
    )


def get_final_estimator(model: Any) -> Any:
    return list_layers(model)[-1]


def list_preprocessors(model: Any) -> list[Pipeline]:
    """The steps before the last of each Pipeline in `model`, outermost first."""
    layers = list_layers(model, allows_target_transform=True)
    pipelines = [layer for layer in layers if isinstance(layer, Pipeline)]
    return [pipeline[:-1] for pipeline in pipelines if len(pipeline) > 1]


def transform_input(model: Any, X: Any) -> Any:
    """`X` as the final estimator of `model` receives it."""
    return UnwrappedModel.from_model(model).transform_input(X)


class UnwrappedModel(NamedTuple):
    """A fitted skbayes estimator, with the transforms of X and of y around it."""

    estimator: Any
    preprocessors: tuple[Pipeline, ...] = ()
    target_transformers: tuple[Any, ...] = ()  # innermost first

    @classmethod
    def from_model(cls, model: Any) -> Self:
        layers = list_layers(model, allows_target_transform=True)
        check_is_fitted(layers[-1])
        wrappers = [layer for layer in layers if isinstance(layer, TransformedTargetRegressor)]
        transformers = tuple(wrapper.transformer_ for wrapper in reversed(wrappers))
        return cls(layers[-1], tuple(list_preprocessors(model)), transformers)

    def transform_input(self, X: Any) -> Any:
        for preprocessor in self.preprocessors:
            X = preprocessor.transform(X)
        return X

    def restore_target(self, values: np.ndarray) -> np.ndarray:
        """`values` of the estimator's outcome, of any shape, in the units of the user's y."""
        for transformer in self.target_transformers:
            restored = transformer.inverse_transform(values.reshape(-1, 1))
            values = np.asarray(restored).reshape(values.shape)
        return values

    def get_input_names(self) -> list[Any]:
        """Names for the estimator's columns, even if a pipeline passes it an array."""
        schema, names = self.estimator._get_state().schema, None
        if schema.names is not None:
            return schema.names
        with suppress(AttributeError, ValueError):  # not every step has `get_feature_names_out`
            for preprocessor in self.preprocessors:
                names = preprocessor.get_feature_names_out(names)
            if names is not None:
                return list(names)
        return [schema.get_name(index) for index in range(schema.column_count)]
