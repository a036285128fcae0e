"""The classes of `skbayes.kernels`. They hold parameters; `_model.kernels` has the formulas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skbayes._data.labels import to_builtin
from skbayes._data.times import get_time_kind, to_days, to_time_array

type Specification = dict[str, Any]


class Kernel(BaseEstimator):
    """The base class of the kernels. It provides `+`, `*`, equality, `get_params` and `set_params`.

    Examples
    --------
    >>> from skbayes.kernels import Linear, Periodic
    >>> (Linear() + Periodic()).set_params(k2__period=12)
    Linear() + Periodic(period=12)
    """

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Product":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and self.to_specification() == other.to_specification()

    def to_specification(self) -> Specification:
        """The class name under "kind", and the parameters, in built-in types only."""
        parameters = self.get_params(deep=False)
        return {"kind": type(self).__name__} | {k: _encode(v) for k, v in parameters.items()}


class RBF(Kernel):
    """The squared exponential kernel, exp(-r^2 / 2), where r is the distance in length scales.

    Parameters
    ----------
    length_scale : float, timedelta or list of them, optional
        Fixes the length scale of all `features`, or of each, in the columns' own units.
    amplitude : float, optional
        Fixes the prior sd of this summand, in the units of f.
    features : list of names, indices or booleans, optional
        The columns that the kernel reads. By default, all.

    Examples
    --------
    >>> from skbayes.kernels import RBF
    >>> RBF(features=["x", "y"]) + RBF(30, features=["day"])
    RBF(features=['x', 'y']) + RBF(features=['day'], length_scale=30)
    """

    def __init__(
        self, length_scale: Any = None, *, amplitude: float | None = None, features: Any = None
    ) -> None:
        self.length_scale = length_scale
        self.amplitude = amplitude
        self.features = features


class Matern(Kernel):
    """The Matern kernel, for functions that are rougher than `RBF` allows.

    Parameters
    ----------
    length_scale : float, timedelta or list of them, optional
        Fixes the length scale of all `features`, or of each, in the columns' own units.
    nu : {0.5, 1.5, 2.5}, default=1.5
        The smoothness: f has nu - 0.5 derivatives.
    amplitude : float, optional
        Fixes the prior sd of this summand, in the units of f.
    features : list of names, indices or booleans, optional
        The columns that the kernel reads. By default, all.

    Examples
    --------
    >>> from skbayes.kernels import Matern
    >>> Matern(nu=2.5, features=[0])
    Matern(features=[0], nu=2.5)
    """

    def __init__(
        self,
        length_scale: Any = None,
        *,
        nu: float = 1.5,
        amplitude: float | None = None,
        features: Any = None,
    ) -> None:
        self.length_scale = length_scale
        self.nu = nu
        self.amplitude = amplitude
        self.features = features


class Linear(Kernel):
    """1 + a'b, for centered rows a and b that are scaled if the estimator has `standardize=True`.

    Parameters
    ----------
    amplitude : float, optional
        Fixes the prior sd of each slope on those columns, in the units of f.
    features : list of names, indices or booleans, optional
        The columns that the kernel reads. By default, all.

    Examples
    --------
    >>> from skbayes.kernels import Linear, Periodic
    >>> Linear() * Periodic(7)  # a weekly pattern that grows
    Linear() * Periodic(period=7)
    """

    def __init__(self, *, amplitude: float | None = None, features: Any = None) -> None:
        self.amplitude = amplitude
        self.features = features


class Periodic(Kernel):
    """exp(-2 sin^2(pi d / period) / length_scale^2), multiplied over the columns' differences d.

    Parameters
    ----------
    period : float, timedelta or list of them, optional
        Fixes the period of all `features`, or of each, in the columns' own units: days for dates.
        A sampled period starts from the best peak of a periodogram.
    period_range : pair of floats or timedeltas, optional
        The central 95% of a sampled period's log-normal prior. By default, from twice the typical
        gap between the column's values to their range.
    length_scale : float, optional
        Fixes the smoothness within a period. It has no unit; above 2, f is nearly a sine wave.
    amplitude : float, optional
        Fixes the prior sd of this summand, in the units of f.
    features : list of names, indices or booleans, optional
        The columns that the kernel reads. By default, all.

    Examples
    --------
    >>> from skbayes.kernels import RBF, Periodic
    >>> RBF() * Periodic(365.25)  # a yearly pattern that drifts
    RBF() * Periodic(period=365.25)
    """

    def __init__(
        self,
        period: Any = None,
        *,
        period_range: Any = None,
        length_scale: float | None = None,
        amplitude: float | None = None,
        features: Any = None,
    ) -> None:
        self.period = period
        self.period_range = period_range
        self.length_scale = length_scale
        self.amplitude = amplitude
        self.features = features


class _Operator(Kernel):
    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2


class Sum(_Operator):
    """`k1 + k2`: the sum of two independent functions.

    Examples
    --------
    >>> from skbayes.kernels import RBF, Linear
    >>> (Linear() + RBF()).k2
    RBF()
    """

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.k1!r} + {_format_operand(self.k2, Sum)}"


class Product(_Operator):
    """`k1 * k2`: an interaction. Its amplitude is sampled unless a factor fixes one.

    Examples
    --------
    >>> from skbayes.kernels import RBF, Linear, Periodic
    >>> (Linear() + RBF()) * Periodic()
    (Linear() + RBF()) * Periodic()
    """

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{_format_operand(self.k1, Sum)} * {_format_operand(self.k2, _Operator)}"


KINDS: dict[str, type[Kernel]] = {
    kind.__name__: kind for kind in (RBF, Matern, Linear, Periodic, Sum, Product)
}
for _kind in (Kernel, *KINDS.values()):
    _kind.__module__ = "skbayes.kernels"  # the name under which pickles find it


def restore_kernel(value: Any) -> Any:
    """The inverse of `Kernel.to_specification`. Values of other types are returned as they are."""
    if isinstance(value, list):
        return [restore_kernel(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "days" in value:
        return np.timedelta64(round(value["days"] * 86_400e6), "us")
    parameters = {name: restore_kernel(item) for name, item in value.items() if name != "kind"}
    return KINDS[value["kind"]](**parameters)


def _encode(value: Any) -> Any:
    if isinstance(value, Kernel):
        return value.to_specification()
    if get_time_kind(value) == "duration":
        return {"days": float(to_days(to_time_array([value], "duration"))[0][0])}
    if isinstance(value, list | tuple | range) or np.ndim(value):
        return [_encode(item) for item in value]
    return to_builtin(value) if isinstance(value, np.generic) else value


def _format_operand(kernel: Kernel, parenthesized: type) -> str:
    return f"({kernel!r})" if isinstance(kernel, parenthesized) else repr(kernel)
