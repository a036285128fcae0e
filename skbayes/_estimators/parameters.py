"""What each constructor parameter may be. Compiled code drops PyMC's own checks."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from skbayes._model.priors import PRIORS


class Rule(NamedTuple):
    text: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.text} or {other.text}", lambda v: self.accepts(v) or other.accepts(v))

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"`{name}` must be {self.text}, not {value!r}.")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def one_of(*options: str | None) -> Rule:
    text = " or ".join(map(repr, options))
    return Rule(text, lambda v: (v is None or isinstance(v, str)) and v in options)


def integer_from(minimum: int) -> Rule:
    text = f"an integer of at least {minimum}"
    return Rule(text, lambda v: is_number(v) and isinstance(v, Integral) and int(v) >= minimum)


AUTO, NONE = one_of("auto"), one_of(None)
FLAG = Rule("True or False", lambda v: isinstance(v, bool | np.bool_))
POSITIVE = Rule("a positive finite number", lambda v: is_number(v) and 0 < v < math.inf)
FRACTION = Rule("a number between 0 and 1", lambda v: is_number(v) and 0 < v < 1)
MAPPING = Rule("a dict", lambda v: isinstance(v, Mapping))
SEQUENCE = Rule(
    "a list", lambda v: isinstance(v, Iterable) and not isinstance(v, str | Mapping | set)
)
COLUMN = Rule(
    "a column's name or index", lambda v: isinstance(v, str | Integral) and not isinstance(v, bool)
)
GENERATOR = Rule(
    "a NumPy generator", lambda v: isinstance(v, np.random.RandomState | np.random.Generator)
)

RULES = {
    "prior_scale": POSITIVE | AUTO | NONE,
    "standardize": FLAG,
    "fit_intercept": FLAG,
    "intercept_scale": POSITIVE | AUTO,
    "draws": integer_from(1),
    "chains": integer_from(1),
    "tune": integer_from(0) | AUTO,
    "target_accept": FRACTION | AUTO,
    "device": one_of("auto", "cpu", "gpu"),
    "progressbar": FLAG | AUTO,
    "random_state": integer_from(0) | GENERATOR | NONE,
    "class_weight": MAPPING | one_of("balanced", None),
    "ordinal_features": SEQUENCE | one_of("auto", "from_dtype", None),
    "categories": MAPPING | NONE,
    "monotonic_cst": MAPPING | SEQUENCE | NONE,
    "concentration": POSITIVE | MAPPING,
    "group_features": SEQUENCE | NONE,
    "group_slopes": MAPPING | NONE,
    "smooth_features": SEQUENCE | one_of("auto", None),
    "sigma_features": SEQUENCE | NONE,
    "interactions": SEQUENCE | one_of("auto", None),
    "offset_feature": COLUMN | NONE,
    "exposure_feature": COLUMN | NONE,
    "group_scale": POSITIVE | AUTO,
    "prior": one_of("auto", *PRIORS),
    "sigma_scale": POSITIVE,
    "bins": integer_from(2) | SEQUENCE | one_of("auto", None),
    "levels": SEQUENCE | NONE,
    "ard": FLAG | AUTO,
    "length_scale_prior": POSITIVE | AUTO,
    "approximation": one_of("auto", "exact", "inducing"),
}


def check_parameters(parameters: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for name, value in parameters.items():
        if name in rules:  # a user's subclass may have more
            rules[name].check(name, value)


def get_interval_levels(prob: float) -> np.ndarray:
    FRACTION.check("prob", prob)
    return np.array([1 - prob, 1 + prob]) / 2
