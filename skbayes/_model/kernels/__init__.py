"""Covariance functions. To add one, write its file and list it in `KERNELS`."""

from skbayes._model.component import Registry
from skbayes._model.kernels.base import Kernel
from skbayes._model.kernels.composite import CompositeKernel, Summand
from skbayes._model.kernels.factors import LinearFactor, PeriodicFactor, StationaryFactor
from skbayes._model.kernels.stationary import RBF, Matern12, Matern32, Matern52

KERNELS = Registry[Kernel](RBF, Matern12, Matern32, Matern52)
# What a `skbayes.kernels` expression consists of, by its name in saved files.
COMPOSITE_PARTS: dict[str, type] = {
    "composite": CompositeKernel,
    "summand": Summand,
    **Registry(LinearFactor, StationaryFactor, PeriodicFactor),
}
