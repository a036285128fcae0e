"""A variable's prior, written as a function of raw variables that NUTS samples well."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skbayes._lazy import pm, pt
from skbayes._model.tensors import Tensor, scale_rows

type TensorFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Prior:
    """The sampler's model only calls `build`. The public model needs the rest too."""

    build: Callable[[], Tensor]  # declares the raw variables, and returns the value
    invert: Callable[[Tensor], list[Tensor]]  # the raw variables of a value, in that order
    sample: Callable[[], Tensor]  # a random value; declares nothing
    compute_log_density: TensorFunction  # of a whole value, so a scalar

    @classmethod
    def from_distribution(
        cls, distribution: Callable[..., Tensor], raw_name: str, *arguments: Any, **options: Any
    ) -> "Prior":
        """The raw variable `distribution(raw_name, *arguments, **options)`."""

        def build() -> Tensor:
            return distribution(raw_name, *arguments, **options)

        def sample() -> Tensor:
            with pm.Model(model=None):
                return build()

        return cls(build, lambda value: [value], sample, lambda v: pm.logp(sample(), v).sum())

    def map(
        self,
        function: TensorFunction,
        inverse: TensorFunction,
        log_derivative: Callable[[Tensor], Any] = lambda value: 0.0,
    ) -> "Prior":
        """The prior of function(value). `log_derivative` is broadcast to the shape of value."""

        def compute_log_density(mapped: Tensor) -> Tensor:
            value = inverse(mapped)
            log_jacobian = pt.broadcast_to(log_derivative(value), value.shape).sum()
            return self.compute_log_density(value) - log_jacobian

        return Prior(
            lambda: function(self.build()),
            lambda mapped: self.invert(inverse(mapped)),
            lambda: function(self.sample()),
            compute_log_density,
        )

    def shift(self, offset: Any) -> "Prior":
        return self.map(lambda value: value + offset, lambda value: value - offset)

    def scale(self, factor: Any) -> "Prior":
        return self.map(lambda v: v * factor, lambda v: v / factor, lambda v: pt.log(abs(factor)))

    def exponentiate(self) -> "Prior":
        return self.map(pt.exp, pt.log, lambda log_value: log_value)

    def scale_rows(self, factors: Tensor) -> "Prior":
        return self.map(
            lambda value: scale_rows(value, factors),
            lambda value: scale_rows(value, 1 / factors),
            lambda value: pt.shape_padright(pt.log(abs(factors)), value.ndim - 1),
        )


def concatenate_priors(parts: Sequence[tuple[Prior, int]]) -> Prior:
    """Independent values joined along their first axis. Each part comes with its length."""
    priors, ends = [prior for prior, _ in parts], np.cumsum([length for _, length in parts])

    def split(value: Tensor) -> list[tuple[Prior, Tensor]]:
        return [(p, value[end - size : end]) for (p, size), end in zip(parts, ends, strict=True)]

    return Prior(
        lambda: pt.concatenate([prior.build() for prior in priors]),
        lambda value: [raw for prior, part in split(value) for raw in prior.invert(part)],
        lambda: pt.concatenate([prior.sample() for prior in priors]),
        lambda value: sum(prior.compute_log_density(part) for prior, part in split(value)),
    )
