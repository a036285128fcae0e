"""NUTS within Gibbs: another exact update before each NUTS transition."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax

from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.transition import KernelState, StepInfo, Target


class UpdateInfo(NamedTuple):
    accept_prob: Any
    gradient_count: Any  # the approximate cost
    diverging: Any
    hyperparameter_gradient: Any


class GibbsUpdate(Protocol):
    def __hash__(self) -> int: ...

    def __call__(
        self, key: Any, state: KernelState, step_size: Any, data: Any, metric: Any
    ) -> tuple[KernelState, UpdateInfo]: ...


@dataclass(frozen=True)
class GibbsKernel:
    nuts: NUTSKernel
    update: GibbsUpdate

    @property
    def target(self) -> Target:
        return self.nuts.target

    @property
    def is_high_dimensional(self) -> bool:
        return self.nuts.is_high_dimensional

    def init(self, position: Any, hyperparameters: Any, data: Any, metric: Any) -> KernelState:
        return self.nuts.init(position, hyperparameters, data, metric)

    def step(
        self, key: Any, state: KernelState, step_sizes: Any, data: Any, metric: Any
    ) -> tuple[KernelState, StepInfo]:
        update_key, nuts_key = jax.random.split(key)
        state, update = self.update(update_key, state, step_sizes[1], data, metric)
        state, info = self.nuts.step(nuts_key, state, step_sizes, data, metric)
        return state, info._replace(
            accept_probs=(info.accept_probs[0], update.accept_prob),
            gradient_count=info.gradient_count + update.gradient_count,
            diverging=info.diverging | update.diverging,
            hyperparameter_gradient=update.hyperparameter_gradient,
        )
