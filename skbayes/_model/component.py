"""What terms, families and kernels have in common."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from skbayes._data.dataset import Arrays
from skbayes._lazy import import_lock
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors

type Dims = dict[str, tuple[str, ...]]

# What the parts of a plain Gaussian linear model all support.
GAUSSIAN_LINEAR_TRANSFORMS = frozenset(
    {"compression", "rotation", "conjugation", "marginalization", "swaps", "blocks"}
) | {"structure_padding"}


class Component:
    """A frozen dataclass whose compared fields determine its graph.

    `name` identifies the class in its registry and in saved files. `transforms` names the
    `ModelTransform`s that are valid for it. It is not inherited, so every class has to opt in.
    """

    name: ClassVar[str]
    transforms: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.transforms = frozenset(vars(cls).get("transforms", ()))


class Registry[T: Component](dict[str, type[T]]):
    """Classes by name, in order of registration."""

    def __init__(self, *classes: type[T]) -> None:
        super().__init__({component.name: component for component in classes})


@dataclass
class BuildContext:
    """The state of a PyMC model under construction."""

    data: Tensors
    parameters: Tensors = field(default_factory=dict)  # those declared so far
    center: Tensor = 0.0  # the terms' contribution at the point where the columns are centered
    terms: tuple[Any, ...] = ()  # those built so far
    public_arrays: Arrays | None = None  # the values of `data`; None in the sampler's model

    @property
    def is_public(self) -> bool:
        return self.public_arrays is not None

    def declare(self, name: str, prior: Prior) -> Tensor:
        """The reported variable `name`: free in the public model, else made of raw variables."""
        if not self.is_public:
            return prior.build()
        with import_lock:
            from skbayes._model.public import declare_free_variable
        return declare_free_variable(name, prior)


class PriorRow(NamedTuple):
    """A row of `prior_summary`."""

    parameter: str
    prior: str
    scale: float = math.nan

    @classmethod
    def with_scale(cls, parameter: str, template: str, scale: Any) -> "PriorRow":
        return cls(parameter, template.format(f"{float(scale):.4g}"), float(scale))
