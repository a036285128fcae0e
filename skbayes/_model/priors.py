"""Symmetric priors and scale parameters, declared in coordinates that NUTS samples well."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from skbayes._lazy import pm, pt
from skbayes._model.reparameterization import Prior, concatenate_priors
from skbayes._model.tensors import Tensor, take

ROOT_TWO = math.sqrt(2)


class PriorFamily(NamedTuple):
    """Constructors of a symmetric distribution and of its positive half, from (name, sd)."""

    full: Callable[..., Tensor]
    half: Callable[..., Tensor]
    mixing_variance: Callable[..., Tensor]  # from (name); it has mean 1 and mixes normals into it
    template: str


NORMAL = PriorFamily(
    lambda name, sd, **options: pm.Normal(name, 0, sd, **options),
    lambda name, sd, **options: pm.HalfNormal(name, sd, **options),
    lambda name, **options: 1.0,
    "Normal(0, {})",
)
PRIORS = {
    "normal": NORMAL,
    "student_t": PriorFamily(
        lambda name, sd, **options: pm.StudentT(name, 4, sigma=sd / ROOT_TWO, **options),
        lambda name, sd, **options: pm.HalfStudentT(name, 4, sigma=sd / ROOT_TWO, **options),
        lambda name, **options: pm.InverseGamma(name, 2, 1, **options),
        "StudentT(4, 0, sd={})",
    ),
    "laplace": PriorFamily(
        lambda name, sd, **options: pm.Laplace(name, 0, sd / ROOT_TWO, **options),
        lambda name, sd, **options: pm.Exponential(name, ROOT_TWO / sd, **options),
        lambda name, **options: pm.Exponential(name, 1, **options),
        "Laplace(0, sd={})",
    ),
    "horseshoe": NORMAL._replace(template="Horseshoe(unit={})"),  # normal given its local scales
}


def create_log_normal(name: str, size: int, log_sd: float) -> Prior:
    """Independent values of median 1, from the standard normal variable `name`."""
    return Prior.from_distribution(pm.Normal, name, shape=size).scale(log_sd).exponentiate()


def create_softplus_normal(name: str, size: int, sd: float) -> Prior:
    """Independent values log2(1 + exp(Normal(0, sd))), of median 1 and with a normal upper tail."""
    normal = Prior.from_distribution(pm.Normal, name, shape=size).scale(sd)
    softplus = normal.map(
        pt.softplus, lambda value: value + pt.log1mexp(-value), lambda x: -pt.softplus(-x)
    )
    return softplus.scale(1 / np.log(2))


def create_partially_centered(
    name: str,
    family: PriorFamily,
    sd: Tensor,
    information: Tensor,
    shape: tuple[int, ...],
    signs: tuple[int, ...] = (),
) -> Prior:
    """Independent values from `family` with standard deviation `sd`, truncated by `signs`.

    The free variable is the value over its expected posterior sd. That is the non-centered form
    where `information` (size,) is small and the centered form where it is large, so a learned `sd`
    makes no funnel. `information` does not change the prior.
    """
    rotation = None
    if len(shape) == 2:
        information = information[:, None]
        if family.full is NORMAL.full and sd.type.broadcastable[-1:] != (False,):
            # The likelihood identifies only contrasts between classes. An isotropic prior can be
            # rotated to the class mean, which has no information, and those contrasts.
            information = information * (np.arange(shape[1]) > 0)
            rotation = helmert(shape[1], full=True)
    stretch = pt.specify_shape(pt.broadcast_to(pt.sqrt(1 + information * sd**2), shape), shape)
    prior = _create_signed(name, family, stretch, shape, signs).map(
        lambda raw: raw * sd / stretch, lambda v: v * stretch / sd, lambda raw: pt.log(sd / stretch)
    )
    if rotation is None:
        return prior
    return prior.map(lambda values: values @ rotation, lambda values: values @ rotation.T)


def _create_signed(
    name: str, family: PriorFamily, sd: Tensor, shape: tuple[int, ...], signs: tuple[int, ...]
) -> Prior:
    if not any(signs):
        return Prior.from_distribution(family.full, name, sd, shape=shape)
    free, signed = np.flatnonzero(np.equal(signs, 0)), np.flatnonzero(signs)
    options = {"shape": len(signed), "default_transform": pm.distributions.transforms.log_exp_m1}
    magnitudes = Prior.from_distribution(family.half, f"{name}_signed", take(sd, signed), **options)
    prior = magnitudes.scale(np.take(signs, signed))
    if not len(free):
        return prior
    unsigned = Prior.from_distribution(family.full, name, take(sd, free), shape=len(free))
    order = np.concatenate([signed, free])
    return concatenate_priors([(prior, len(signed)), (unsigned, len(free))]).map(
        lambda values: take(values, np.argsort(order)), lambda values: values[order]
    )
