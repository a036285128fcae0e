"""The additive parts of a predictor. To add one, write its file and list it in `COLUMN_TERMS`."""

from skbayes._model.component import Registry
from skbayes._model.terms.base import Term
from skbayes._model.terms.gaussian_process import GaussianProcessTerm
from skbayes._model.terms.group import GroupTerm
from skbayes._model.terms.group_slopes import GroupSlopeTerm
from skbayes._model.terms.interaction import InteractionTerm
from skbayes._model.terms.intercept import CutpointTerm, InterceptTerm
from skbayes._model.terms.linear import LinearTerm
from skbayes._model.terms.missing import MissingTerm
from skbayes._model.terms.monotone_smooth import MonotoneSmoothTerm
from skbayes._model.terms.monotonic import MonotonicTerm
from skbayes._model.terms.offset import OffsetTerm
from skbayes._model.terms.smooth import AdditiveTerm, SmoothTerm

# The terms of the linear estimators. Later entries choose their columns first.
COLUMN_TERMS = Registry[Term](
    LinearTerm, MonotoneSmoothTerm, MonotonicTerm, GroupTerm, GroupSlopeTerm, OffsetTerm
)
# Terms that depend on the other terms of their predictor, and so are built after them.
DEPENDENT_TERMS = Registry[Term](
    SmoothTerm, InteractionTerm, MissingTerm, CutpointTerm, InterceptTerm
)
GP_TERMS = Registry[Term](GaussianProcessTerm)
ADDITIVE_TERMS = Registry[Term](AdditiveTerm)
