"""The interfaces of a target density and of a transition kernel. All methods are pure."""

from typing import Any, NamedTuple, Protocol

import jax
from numpyro.infer.util import ParamInfo

from skbayes._data.dataset import Arrays


class Target(Protocol):
    """A posterior in the sampler's coordinates, whose tuned arrays are `metric`."""

    def __hash__(self) -> int: ...

    def build_context(self, hyperparameters: Any, data: Any, metric: Any) -> Any:
        """Everything that depends on the hyperparameters but not on the position."""

    def evaluate(self, position: Any, context: Any, data: Any, metric: Any) -> tuple[Any, Arrays]:
        """The potential energy, and the model's variables."""

    def get_log_jacobian(self, context: Any) -> Any:
        """What the change of coordinates adds to the model's log density."""


class KernelState(NamedTuple):
    point: ParamInfo  # the position, with its potential energy and gradient
    hyperparameters: Any
    context: Any


class StepInfo(NamedTuple):
    energy: Any
    accept_probs: Any  # (2,): of NUTS and of the Gibbs update
    step_count: Any
    gradient_count: Any  # the cost of the whole transition
    diverging: Any
    hyperparameter_gradient: Any  # zeros unless the kernel computes it
    rejection_rate_factor: Any  # multiplies NUTS's target rejection rate, 1 - `target_accept`


class TransitionKernel(Protocol):
    """A Markov transition that leaves `target` invariant. It keys the compilation cache."""

    @property
    def target(self) -> Target: ...

    @property
    def is_high_dimensional(self) -> bool:
        """Whether to adapt the step size as for very many dimensions, whatever their number."""

    def __hash__(self) -> int: ...

    def init(self, position: Any, hyperparameters: Any, data: Any, metric: Any) -> KernelState: ...

    def step(
        self, key: Any, state: KernelState, step_sizes: Any, data: Any, metric: Any
    ) -> tuple[KernelState, StepInfo]:
        """`step_sizes` is (2,), like `StepInfo.accept_probs`."""


def evaluate_state(
    target: Target, position: Any, hyperparameters: Any, context: Any, data: Any, metric: Any
) -> KernelState:
    (energy, _), gradient = jax.value_and_grad(target.evaluate, has_aux=True)(
        position, context, data, metric
    )
    return KernelState(ParamInfo(position, energy, gradient), hyperparameters, context)
