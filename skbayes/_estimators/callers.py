"""Identifying third-party callers whose needs conflict with a documented behavior.

They consult no tag and pass no distinguishing argument, so only the call stack identifies them.
"""

import inspect
from collections.abc import Iterator
from typing import Literal

type Wrapper = Literal["ensemble", "calibration", "cross_val_predict"]

# These take any `coef_` as one slope for each column of X.
FEATURE_SELECTORS, SHAP = "sklearn.feature_selection.", "shap."
_FORWARDING_MODULES = ("skbayes.", "sklearn.frozen.")


def is_called_from(module_prefix: str) -> bool:
    """Whether the nearest caller outside skbayes is in a module with this prefix."""
    modules = (name for name, _ in _iterate_callers() if not name.startswith(_FORWARDING_MODULES))
    return next(modules, "").startswith(module_prefix)


def find_wrapper() -> Wrapper | None:
    """The innermost meta-estimator that encodes labels. It has a frame in a joblib worker too.

    These index `predict_proba` by the labels in their own y, so they fail on a declared level
    without rows, for which a direct fit keeps a column.
    """
    for module, function in _iterate_callers():
        match module.split(".")[:2]:
            case ["sklearn", "ensemble"]:
                return "ensemble"
            case ["sklearn", "calibration"]:
                return "calibration"
            case ["sklearn", "model_selection"] if function.endswith("predict"):
                return "cross_val_predict"
    return None


def _iterate_callers() -> Iterator[tuple[str, str]]:
    """The module and function name of each frame, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame.f_globals.get("__name__") or "", frame.f_code.co_name
        frame = frame.f_back
