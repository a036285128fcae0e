"""The interface through which warm-up tunes a kernel's coordinates."""

from typing import Any, Protocol, Self

import numpy as np

from skbayes._mcmc.drivers import Window
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.transition import TransitionKernel


class Adapter(Protocol):
    """Immutable: `initialize` and `update` return a new adapter and a new chain state."""

    @property
    def kernel(self) -> TransitionKernel: ...

    @property
    def metric(self) -> Any: ...

    @property
    def gradient_cost(self) -> float:
        """Roughly the number of floats that one gradient reads."""

    @property
    def window_lengths(self) -> tuple[int, ...]:
        """Warm-up iterations between calls of `update`."""

    @property
    def final_window_length(self) -> int:
        """Iterations after the last `update`, which adapt only the step sizes."""

    @property
    def gibbs_target_accept(self) -> float: ...

    def prepare_data(self, data: Any, device: Any) -> Any:
        """What the kernel receives as `data`. It is computed once per run."""

    def initialize(
        self, data: Any, device: Any, chain_count: int, rng: np.random.Generator
    ) -> tuple[Self, ChainState]: ...

    def update(self, chains: ChainState, window: Window) -> tuple[Self, ChainState, bool]:
        """Refit the metric. The flag says that the previous one was already adequate."""
