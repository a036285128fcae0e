from . import exceptions as exceptions
from . import model_selection as model_selection
from ._comparison import compare as compare
from ._estimators.gp import GPClassifier as GPClassifier
from ._estimators.loading import load as load
from ._estimators.logistic import BayesianLogisticClassifier as BayesianLogisticClassifier
from ._estimators.ordinal import BayesianOrdinalClassifier as BayesianOrdinalClassifier
from ._estimators.regressor import MonotonicOrdinalRegressor as MonotonicOrdinalRegressor
