"""Normal approximations of small posteriors, found from a given start."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from skbayes._backend.compilation import run_compiled
from skbayes._backend.devices import find_device, use_device
from skbayes._backend.lowering import Density, lower_model
from skbayes._data.dataset import Arrays, Dataset
from skbayes._mcmc.whitening import AffineMap, WhiteningAdapter
from skbayes._model.model import Model


class Mode(NamedTuple):
    affine: AffineMap  # from standard normal values to the unconstrained variables
    variables: Arrays  # at the mode, with an axis of one draw
    log_mass: float


@dataclass(frozen=True)
class MappedDensity:
    """`density` in other coordinates. Its data are the arrays and an `AffineMap`."""

    density: Density

    @property
    def size(self) -> int:
        return self.density.size

    def prepare(self, data: tuple[Arrays, AffineMap]) -> Any:
        return self.density.prepare(data[0]), data[1]

    def evaluate(self, position: Any, constants: Any) -> tuple[Any, Arrays]:
        return self.density.evaluate(constants[1](position), constants[0])


def find_mode(model: Model, data: Dataset, start: AffineMap | None = None) -> Mode:
    """The mode that is uphill of the center of `start`, whose factor sets the first steps."""
    density = lower_model(model, data.arrays)
    affine = start or AffineMap(np.zeros(density.size), np.eye(density.size))
    if density.size:
        adapter, rng = WhiteningAdapter(MappedDensity(density), 0), np.random.default_rng(0)
        with use_device(device := find_device("cpu")):
            arguments = jax.device_put((data.arrays, affine), device)
            affine = affine.compose(*adapter.initialize(arguments, device, 1, rng)[0].affine)
    log_density, variables = run_compiled(_Evaluation(density), affine.center, data.arrays)
    log_mass = np.nan_to_num(log_density + np.linalg.slogdet(affine.factor)[1], nan=-np.inf)
    return Mode(affine, {name: value[..., None] for name, value in variables.items()}, log_mass)


@dataclass(frozen=True)
class _Evaluation:
    density: Density

    def __call__(self, position: Any, arrays: Arrays) -> Any:
        return self.density.evaluate(position, self.density.prepare(arrays))
