"""The model of every kernel but the additive one."""

from skbayes._model.component import Registry
from skbayes._model.model import Model
from skbayes._model.specification import create_model
from skbayes._model.terms import GP_TERMS
from skbayes._model.terms.base import Term, TermOptions
from skbayes._model.terms.gp_companions import CenteredCutpointTerm, MissingNoiseTerm

GP_COMPANION_TERMS = Registry[Term](CenteredCutpointTerm, MissingNoiseTerm)


def create_gp_model(options: TermOptions) -> Model:
    return create_model(options, GP_TERMS.values(), GP_COMPANION_TERMS.values())
