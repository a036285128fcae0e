"""The model of `kernel="additive"`, in weight space."""

from skbayes._model.model import Model
from skbayes._model.specification import create_model
from skbayes._model.terms import DEPENDENT_TERMS, AdditiveTerm, SmoothTerm
from skbayes._model.terms.base import TermOptions


def create_additive_model(options: TermOptions) -> Model:
    """`AdditiveTerm` takes the place of every term that gives a column an effect."""
    dependent = [kind for kind in DEPENDENT_TERMS.values() if kind is not SmoothTerm]
    parameters = {**options.parameters, "interactions": None, "monotonic_cst": None}
    return create_model(options._replace(parameters=parameters), [AdditiveTerm], dependent)
