"""Opening a saved estimator."""

import os
from typing import Any

from skbayes._estimators.gp import GPClassifier
from skbayes._estimators.gp_regressor import GPRegressor
from skbayes._estimators.logistic import BayesianLogisticClassifier
from skbayes._estimators.ordinal import BayesianOrdinalClassifier
from skbayes._estimators.regressor import MonotonicOrdinalRegressor
from skbayes._io.netcdf import read_file

ESTIMATORS = {
    estimator.__name__: estimator
    for estimator in (
        BayesianLogisticClassifier,
        BayesianOrdinalClassifier,
        GPClassifier,
        GPRegressor,
        MonotonicOrdinalRegressor,
    )
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file that an estimator's `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        Fitted, and with exactly the predictions of the one that was saved.

    Raises
    ------
    ValueError
        If the file is corrupt, is not a skbayes model, or has a newer format.
    """
    document = read_file(path)
    if document["estimator"] not in ESTIMATORS:
        raise ValueError(
            f"The file {os.fspath(path)!r} holds a {document['estimator']}, which this skbayes "
            "does not have. Upgrade skbayes to open it."
        )
    estimator = ESTIMATORS[document["estimator"]]()
    estimator.__setstate__(document)
    return estimator
