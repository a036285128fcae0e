"""Tunes the coordinates of `coordinates` between warm-up windows."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np

from skbayes._backend.compilation import get_compiled
from skbayes._data.dataset import Dataset
from skbayes._inference.gp.approximation import (
    compute_pseudo_data,
    expand_pseudo_data,
    fit_growth,
)
from skbayes._inference.gp.conditional import Conditional, MeanPotential, get_vertices
from skbayes._inference.gp.coordinates import (
    GaussianApproximation,
    GPTarget,
    compute_monomials,
    from_log_hyperparameters,
)
from skbayes._inference.gp.estimate import PilotEstimate, Sites
from skbayes._inference.gp.propagation import MAX_LATENT_SIZE
from skbayes._inference.gp.start import has_class_sites
from skbayes._inference.gp.updates import MetropolisUpdate, NUTSUpdate
from skbayes._mcmc.drivers import Window
from skbayes._mcmc.gibbs import GibbsKernel
from skbayes._mcmc.loop import ChainState
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.step_size import cap_averaging
from skbayes._mcmc.transition import TransitionKernel
from skbayes._mcmc.whitening import AffineMap
from skbayes._model.model import Model
from skbayes._model.terms.gaussian_process import GaussianProcessTerm, get_gp_term
from skbayes._posterior.gp import GPPosterior

MANY_ROWS = 2000
MIN_PROPAGATION_WINDOW_LENGTH, MAX_EXPANSION_DIMENSION = 25, 4
POSITION_COUNT = 48  # draws over which the curvature in the hyperparameters is averaged
# Beyond either, NUTS updates the hyperparameters.
MAX_METROPOLIS_DIMENSION, MAX_METROPOLIS_LENGTH_SCALE_COUNT = 8, 3
# A heavier row's likelihood is too narrow for the quadrature, and noisy sites can trap a chain.
MAX_PROPAGATION_WEIGHT = 2


@dataclass(frozen=True)
class GPAdapter:
    model: Model
    target: GPTarget
    data: Dataset
    estimate: PilotEstimate
    metric: Any = None
    device_data: Any = None  # the result of `prepare_data`, and its device

    final_window_length: ClassVar[int] = 25

    @property
    def term(self) -> GaussianProcessTerm:
        return get_gp_term(self.model)

    @property
    def window_lengths(self) -> tuple[int, ...]:
        # The curvature of other likelihoods is unbounded, so their sites take longer to converge.
        return (10, 15, 30, 80) if has_class_sites(self.model) else (10, 10, 15, 25, 40, 80)

    @property
    def uses_gradients(self) -> bool:
        is_length_scale = self.estimate.is_length_scale
        is_large = len(is_length_scale) > MAX_METROPOLIS_DIMENSION
        return is_large or bool(is_length_scale.sum() > MAX_METROPOLIS_LENGTH_SCALE_COUNT)

    @property
    def has_little_weight(self) -> bool:
        """Whether this is an exact classifier with few observations per inducing point."""
        is_light = self.data["weight"].sum() < 3 * self.data["inducing_mask"].sum()
        return bool(self.term.is_exact and is_light and has_class_sites(self.model))

    @property
    def has_expansion(self) -> bool:
        """Whether each site follows the hyperparameters, by expectation propagation."""
        is_small = self.term.inducing_count * len(self.term.contrasts) <= MAX_LATENT_SIZE
        return (
            self.has_little_weight
            and is_small
            and self.data["weight"].max() <= MAX_PROPAGATION_WEIGHT
            and 0 < len(self.estimate.mean) <= MAX_EXPANSION_DIMENSION
        )

    @property
    def gibbs_target_accept(self) -> float:
        return 0.75 if self.uses_gradients else 0.3

    @property
    def kernel(self) -> TransitionKernel:
        row_count = self.data.row_count
        # Long enough to decorrelate e. With many rows e depends less on the hyperparameters.
        nuts = NUTSKernel(self.target, 1.7 if row_count <= MANY_ROWS else 1.2)
        if not len(self.estimate.mean):
            return nuts
        if self.uses_gradients:
            return GibbsKernel(nuts, NUTSUpdate(self.target))
        proposal_count = max(1, len(self.estimate.mean) - 3)
        return GibbsKernel(nuts, MetropolisUpdate(self.target, proposal_count))

    @property
    def gradient_cost(self) -> float:
        term = self.term
        pass_count = len(term.contrasts) + (0 if term.has_fixed_basis else 3)
        return (self.data.row_count + term.inducing_count) * term.inducing_count * pass_count

    def prepare_data(self, data: Any, device: Any) -> Any:
        # Once for the whole run, since these constants include a factorization.
        return get_compiled(self.target.density.prepare, device, data)(data)

    def initialize(
        self, data: Any, device: Any, chain_count: int, rng: np.random.Generator
    ) -> tuple[Self, ChainState]:
        estimate, size = self.estimate, len(self.estimate.mean)
        center = from_log_hyperparameters(estimate.mean, self._get_reference_logs())
        position = rng.standard_normal((chain_count, self.target.density.size))
        chains = ChainState.create(position, rng.uniform(-1, 1, (chain_count, size)), rng)
        slopes = np.zeros((len(estimate.nuisance.center), size))
        adapter = self._refit_metric(estimate, center, estimate.factor, np.zeros(1 + size), slopes)
        return replace(adapter, device_data=(data, device))._fit_conditional(None, position), chains

    def update(self, chains: ChainState, window: Window) -> tuple[Self, ChainState, bool]:
        old, first = self.metric, window.hyperparameters.shape[-1] // 4
        draws = {name: values[..., first:] for name, values in window.variables.items()}
        posterior = GPPosterior.from_chains(self.model, self.data, draws)
        sampled = posterior.get_hyperparameters().T[: self.estimate.kernel_size]
        logs = np.log(
            np.vstack([sampled, *(posterior.draws[k] for k in self.term.amplitude_names)])
        )
        size, count = logs.shape
        # Few draws estimate a covariance poorly, so shrink it towards the previous one.
        share, previous = count / (count + 10 * size), self.estimate.factor
        deviations = logs - (center := logs.mean(axis=1))[:, None]
        covariance = deviations @ deviations.T / (count - 1)
        factor = np.linalg.cholesky(share * covariance + (1 - share) * previous @ previous.T)

        subset = np.linspace(0, count - 1, 256 if self.term.is_exact else 64).astype(int)
        posterior = posterior.select_draws(subset)
        eta = posterior.map_training_rows(lambda block: block.mean, self.data)
        if has_class_sites(self.model):
            sites = Sites.from_draws(self.term, eta, self.data)
        else:
            sites = Sites.from_likelihood(posterior, eta)
        nuisance, slopes = self._fit_nuisance(window, first, logs, factor)
        estimate = self.estimate._replace(
            mean=center, factor=factor, sites=sites, nuisance=nuisance
        )
        growth = np.zeros(1 + size)
        if self.model.family.is_classification:
            growth = fit_growth(self.term, estimate, eta, logs[:, subset])
        if self.uses_gradients:
            # With e fixed, the relevant columns' length scales are far narrower than their draws.
            # Scaling by the draws would shorten the steps of all hyperparameters.
            gradients = window.hyperparameter_gradient[..., first:].reshape(size, -1)
            curvature = (np.linalg.solve(old.factor.T, gradients) ** 2).mean(axis=1)
            factor = np.diag((0.25 + curvature) ** -0.5)
            center = old.center + old.factor @ window.hyperparameters[..., first:].mean(axis=(1, 2))

        current = old.center + chains.hyperparameters @ old.factor.T
        # The new center of the nuisance parameters has absorbed any drift.
        position, indices = chains.position.copy(), self.target.nuisance_indices
        position[:, indices] = position[:, indices].clip(-1, 1)
        chains = chains._replace(
            position=position,
            hyperparameters=np.linalg.solve(factor, (current - center).T).T,
            # A Metropolis step size above 1 has no effect, and would be slow to decrease.
            averaging=cap_averaging(chains.averaging, 1.0),
        )
        # Until a long window, the hyperparameters are still far from their posterior.
        propagates = window.position.shape[-1] >= MIN_PROPAGATION_WINDOW_LENGTH
        adapter = self._refit_metric(estimate, center, factor, growth, slopes, propagates)
        positions = window.position[..., first:].reshape(len(window.position), -1).T
        return adapter._fit_conditional(old, positions), chains, False

    def _fit_conditional(self, previous: Any, positions: np.ndarray) -> Self:
        """`positions` (draws, size) were sampled under the metric `previous`, if there is one."""
        size = len(self.estimate.mean)
        if self.uses_gradients or not size:
            return self
        conditional, metric = Conditional.create_marginal(size), self.metric
        # Beyond this, the vertices' memory or their passes over the rows cost more than they gain.
        if (self.term.inducing_count if self.term.is_exact else self.data.row_count) <= MANY_ROWS:
            data, device = self.device_data
            positions = positions[np.linspace(0, len(positions) - 1, POSITION_COUNT).astype(int)]
            arguments = np.zeros(size), positions, data, metric
            program = get_compiled(MeanPotential(self.target), device, *arguments)
            if previous:  # the positions are typical only there, and the curvature carries over
                previous = previous._replace(
                    center=metric.center, factor=metric.factor, conditional=None
                )
                conditional = Conditional.fit(
                    lambda w: float(program(w, positions, data, previous)[1]), size
                )
            contexts = [program(w, positions, data, metric)[0] for w in get_vertices(size)]
            conditional = conditional._replace(contexts=tuple(contexts))
        return replace(self, metric=metric._replace(conditional=conditional))

    def _fit_nuisance(
        self, window: Window, first: int, logs: np.ndarray, factor: np.ndarray
    ) -> tuple[AffineMap, np.ndarray]:
        """Regress on the log hyperparameters, and rescale as `WhiteningAdapter` would."""
        old, indices, count = self.metric, self.target.nuisance_indices, logs.shape[1]
        e, gradients = (
            array[indices, :, first:].reshape(len(indices), count)
            for array in (window.position, window.gradient)
        )
        values = old.nuisance_slopes @ (logs - old.typical_logs[:, None]) + old.nuisance.factor @ e
        mean = values.mean(axis=1)
        w = np.linalg.solve(factor, logs - logs.mean(axis=1)[:, None])
        slopes = np.linalg.solve(w @ w.T + 20 * np.eye(len(w)), w @ values.T).T
        residuals = np.linalg.solve(old.nuisance.factor, values - slopes @ w)
        scales = ((residuals.var(axis=1) + 1e-2) / (gradients.var(axis=1) + 1e-2)) ** 0.25
        affine = AffineMap(old.nuisance.center + mean, old.nuisance.factor * scales)
        return affine, np.linalg.solve(factor.T, slopes.T).T

    def _get_reference_logs(self) -> np.ndarray:
        scales = [
            *self.term.kernel.get_prior_scales(self.data),
            *[1] * len(self.term.amplitude_names),
        ]
        return np.where(self.estimate.is_length_scale & self.uses_gradients, np.log(scales), np.nan)

    def _refit_metric(
        self,
        estimate: PilotEstimate,
        center: np.ndarray,
        factor: np.ndarray,
        growth: np.ndarray,
        slopes: np.ndarray,
        propagates: bool = False,
    ) -> Self:
        term, data = self.term, self.data
        # The approximation needs a row for each direction of f that the data constrain. That is
        # most of them, unless the classifier has little weight.
        rank = term.inducing_count * len(term.contrasts) ** 0.7
        rank /= 5 if self.has_little_weight else 1
        rank = rank if has_class_sites(self.model) else rank + 1  # the intercept
        rank = min(self.target.density.size, max(32, int(rank)))
        if propagates and self.has_expansion:
            pseudo_data = expand_pseudo_data(term, data, estimate, rank, growth)
        else:  # with zeros for the other coefficients, so that one program serves all windows
            count = len(compute_monomials(center, np)) if self.has_expansion else 1
            pseudo_data = jax.tree.map(
                lambda x: np.multiply.outer(np.eye(count)[0], x),
                compute_pseudo_data(term, data, estimate, rank)[0],
            )
        if self.has_expansion:  # every proposal reads all of the coefficients
            pseudo_data = jax.tree.map(lambda x: x.astype(self.target.dtype), pseudo_data)
        metric = GaussianApproximation(
            center,
            factor,
            self._get_reference_logs(),
            estimate.mean,
            growth,
            pseudo_data,
            np.linalg.inv(estimate.factor),
            estimate.nuisance,
            slopes,
        )
        return replace(self, estimate=estimate, metric=metric)
