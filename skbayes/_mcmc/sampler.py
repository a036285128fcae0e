"""A whole run: warm-up, sampling, diagnostics, and retries if they fail."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from skbayes._backend.devices import check_device_memory, find_device, get_free_memory, use_device
from skbayes._data.dataset import Arrays
from skbayes._mcmc.adaptation import Adapter
from skbayes._mcmc.diagnostics import Diagnostics, compute_diagnostics
from skbayes._mcmc.drivers import ChainDriver, ThreadedDriver, Window, get_driver_type
from skbayes._mcmc.progress import Progress
from skbayes._mcmc.settings import SamplerSettings
from skbayes._mcmc.step_size import pool_averaging

MAX_WINDOW_SIZE = 2**22  # floats; a larger warm-up window is thinned
MAX_RETRY_COUNT = 3
MAX_THINNING = 16
MIN_CPU_FORK_DRAW_COUNT = 500
# Retries may use this multiple of the first run's gradients, or a few seconds' cost if more.
MAX_RETRY_COST_RATIO, NEGLIGIBLE_COST = 16, 5e10


class Run(NamedTuple):
    draws: Arrays  # (..., chains, draws)
    statistics: Arrays
    diagnostics: Diagnostics


def sample[A: Adapter](
    adapter: A,
    data: Any,
    settings: SamplerSettings,
    rng: np.random.Generator,
    undiagnosed: Collection[str] = (),
    real_sizes: Mapping[str, int] | None = None,
    cpu_driver_type: type[ChainDriver] = ThreadedDriver,
) -> tuple[Run, A]:
    """Return the run and the tuned adapter. Diagnostics skip the variables in `undiagnosed`.

    They also skip the padding of a variable, which is all but its first `real_sizes` entries.
    """
    device = find_device(settings.device, adapter.gradient_cost)
    # The model's constants are derived copies of the data, which can be as large again.
    required_bytes = 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(data))
    if settings.device == "auto" and required_bytes > get_free_memory(device):
        device = find_device("cpu")
    check_device_memory(device, required_bytes)
    sizes = {**(real_sizes or {}), **dict.fromkeys(undiagnosed, 0)}
    if settings.tune != "auto" or settings.draws < MIN_CPU_FORK_DRAW_COUNT:
        cpu_driver_type = ThreadedDriver  # the forks' warm-up would cost more than they save
    progress = Progress(settings.progressbar)
    try:
        with use_device(device):
            data = adapter.prepare_data(jax.device_put(data, device), device)
            driver_type = get_driver_type(device, cpu_driver_type)
            driver = driver_type(adapter.kernel, data, adapter.gradient_cost, device, progress)
            adapter, chains = adapter.initialize(data, device, settings.chains, rng)
            if (fork_count := driver.choose_fork_count(chains, settings.draws)) > 1:
                chains = chains.fork(fork_count, rng)
            sampler = _Sampler(driver, adapter, chains, settings, sizes)
            run = sampler.run()
    finally:
        progress.close()
    run.statistics["diverging"] = run.statistics["diverging"].astype(bool)
    run.statistics["n_steps"] = run.statistics["n_steps"].astype(int)
    return run, sampler.adapter


@dataclass
class _Sampler:
    """The only mutable state of a run.

    Each reported chain joins the draws of `fork_count` chains that start at one point. R-hat
    between reported chains therefore still detects the influence of that point, as nested R-hat
    does (Margossian et al., 2024).
    """

    driver: Any
    adapter: Any
    chains: Any
    settings: SamplerSettings
    diagnosed_sizes: Mapping[str, int]  # of the variables that are not diagnosed whole

    @property
    def fork_count(self) -> int:
        return len(self.chains.position) // self.settings.chains

    def run(self) -> Run:
        lengths, final_length = self.adapter.window_lengths, self.adapter.final_window_length
        if isinstance(tune := self.settings.tune, int):
            ends = np.cumsum(lengths) * tune // (sum(lengths) + 2 * final_length)
            self.warm_up(np.diff(ends, prepend=0), tune - ends[-1])
        else:
            self.warm_up(lengths, final_length, stops_early=True)
        return self.sample_with_retries()

    def sample_with_retries(self) -> Run:
        # `spacing` is the number of iterations per kept draw.
        run, spacing = self.sample_draws(1), 1.0
        gradient_budget = max(
            MAX_RETRY_COST_RATIO * run.statistics["n_steps"].sum(),
            NEGLIGIBLE_COST / self.adapter.gradient_cost,
        )
        for _ in range(MAX_RETRY_COUNT * self.settings.retry):
            result = run.diagnostics
            # With this few draws kept, no thinning would reach the required ESS.
            is_too_short = result.total_draws < 2 * result.required_ess
            if (result.has_mixed and not result.has_divergences) or is_too_short:
                break
            ess_ratio = result.required_ess / max(result.min_ess, 1)
            # Both R-hat's excess over 1 and the error's variance fall inversely with the length.
            rhat_ratio = min((result.max_rhat - 1) / (result.rhat_limit - 1), 2)
            growth = min(max(1.3, 1.2 * ess_ratio, 1.5 * rhat_ratio), MAX_THINNING / spacing)
            growth = 1 if result.has_mixed else growth
            thinning = round(spacing * growth)
            restarts = result.has_divergences or ess_ratio > 4
            cost = thinning * (1 + result.has_divergences) if restarts else spacing * (growth - 1)
            gradient_budget -= cost * run.statistics["n_steps"].sum()
            if gradient_budget < 0 or (growth <= 1 and not result.has_divergences):
                break
            if not restarts:
                run, spacing = self.extend_run(run, spacing, growth), spacing * growth
                continue
            if result.has_divergences:
                target_accept = max(1 - (1 - self.settings.target_accept) / 5, 0.95)
                self.settings = replace(self.settings, target_accept=target_accept)
            del run  # frees the draws before as many are made again
            length = max(self.adapter.window_lengths[-1], 200)
            self.warm_up([length], 2 * self.adapter.final_window_length)
            run, spacing = self.sample_draws(thinning), thinning
        return run

    def warm_up(self, lengths: Iterable[int], final_length: int, stops_early: bool = False) -> None:
        target_accept = (self.settings.target_accept, self.adapter.gibbs_target_accept)
        for length in filter(None, lengths):
            remaining = (length + final_length) * self.fork_count + self.settings.draws
            self.driver.progress.start_stage("warm-up", remaining * self.settings.chains)
            thinning = 1 + min(length * self.chains.position.size // MAX_WINDOW_SIZE, length // 20)
            window, is_adequate = self.advance(length // thinning, target_accept, thinning), False
            if length >= 6:
                self.adapter, self.chains, is_adequate = self.adapter.update(self.chains, window)
            del window
            self.pool_step_sizes()
            if is_adequate and stops_early:
                break
        self.advance(final_length, target_accept)
        self.pool_step_sizes()

    def pool_step_sizes(self) -> None:
        self.chains = self.chains._replace(averaging=pool_averaging(self.chains.averaging))

    def advance(
        self, draw_count: int, target_accept: tuple[float, float] | None, thinning: int = 1
    ) -> Window:
        self.chains, window = self.driver.run(
            self.chains, self.adapter.metric, draw_count, target_accept, thinning
        )
        return window

    def sample_window(self, draw_count: int, thinning: int) -> Window:
        length = self.get_fork_length(draw_count)
        self.driver.progress.start_stage("drawing", length * thinning * len(self.chains.position))
        window = self.advance(length, None, thinning)

        def join_forks(arrays: Arrays) -> Arrays:
            shape = self.settings.chains, length * self.fork_count
            joined = {name: v.reshape(*v.shape[:-2], *shape) for name, v in arrays.items()}
            return {name: np.ascontiguousarray(v[..., :draw_count]) for name, v in joined.items()}

        return window._replace(
            statistics=join_forks(window.statistics), variables=join_forks(window.variables)
        )

    def get_fork_length(self, draw_count: int) -> int:
        return -(-draw_count // self.fork_count)

    def sample_draws(self, thinning: int) -> Run:
        window = self.sample_window(self.settings.draws, thinning)
        run = self.diagnose(window.variables, window.statistics)
        if self.fork_count == 1:
            return run
        # Split R-hat detects a trend that all forks share only with the draws in time order.
        iterations = np.arange(self.settings.draws) % self.get_fork_length(self.settings.draws)
        order = iterations.argsort(kind="stable")
        by_time = {name: values[..., order] for name, values in run.draws.items()}
        rhats = [r.diagnostics.max_rhat for r in (run, self.diagnose(by_time, run.statistics))]
        return run._replace(diagnostics=replace(run.diagnostics, max_rhat=max(rhats)))

    def extend_run(self, run: Run, spacing: float, growth: float) -> Run:
        """Make the run `growth` times as long, and keep as many evenly spaced draws as before."""
        total, thinning = self.settings.draws, int(spacing * growth)
        kept = int(total / growth)
        new_count = max(int(total * spacing * (growth - 1) / thinning), total - kept)
        window = self.sample_window(new_count, thinning)
        for old, new in (run.draws, window.variables), (run.statistics, window.statistics):
            for name, values in old.items():
                values[..., :kept] = _thin_draws(name, values, kept)
                values[..., kept:] = _thin_draws(name, new[name], total - kept)
        return self.diagnose(run.draws, run.statistics)

    def diagnose(self, draws: Arrays, statistics: Arrays) -> Run:
        shape, sizes = statistics["diverging"].shape, self.diagnosed_sizes
        checked = {name: v.reshape(-1, *shape)[: sizes.get(name)] for name, v in draws.items()}
        return Run(draws, statistics, compute_diagnostics(checked, statistics["diverging"]))


def _thin_draws(name: str, values: np.ndarray, count: int) -> np.ndarray:
    starts = np.arange(count) * values.shape[-1] // count
    # A kept draw reports the divergences of the draws dropped after it.
    return np.maximum.reduceat(values, starts, -1) if name == "diverging" else values[..., starts]
