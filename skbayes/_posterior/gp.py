"""Predicting from a GP: each draw's conditional mean and variance of f at new rows."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import cho_solve, lapack

from skbayes._backend.compilation import run_compiled
from skbayes._backend.devices import find_device, use_device
from skbayes._backend.lowering import evaluate_formula, lower_formula
from skbayes._data.dataset import Arrays, Dataset
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.gp_collapsed import ExactModel
from skbayes._model.terms.base import RandomEffect
from skbayes._model.terms.gaussian_process import GaussianProcessTerm, get_gp_term
from skbayes._posterior.block import Block, Effect, JointEffect, pad_block
from skbayes._posterior.gp_collapsed import center_outcome, is_collapsible, map_draws, merge_points
from skbayes._posterior.gp_residual import DrawGroups, GroupCholesky, ResidualSampler
from skbayes._posterior.gp_variance import compute_variance, group_draws
from skbayes._posterior.posterior import (
    Posterior,
    RowFunction,
    apply_imputations,
    iterate_imputations,
)
from skbayes._posterior.rows import NewRows

AVERAGED_DRAW_COUNT = 512


class GPPosterior(Posterior):
    @property
    def term(self) -> GaussianProcessTerm:
        return get_gp_term(self.model)

    def get_hyperparameters(self) -> np.ndarray:
        """(draws, the kernel's hyperparameters), on the scaled columns."""
        return self.term.kernel.to_vectors(self.draws, self.data)

    def select_for_averages(self) -> Self:
        return self.select_draws(self.data["averaged_draws"])

    def compute_mean_eta(self, rows: NewRows) -> np.ndarray:
        return self.select_for_averages().map_new_rows(lambda block: block.mean.mean(-1), rows)

    def prepare_mean(self) -> RowFunction[np.ndarray]:
        weights = np.moveaxis(self.draws["weights"], -1, 0)
        return self._prepare_weighted_sum(self.get_hyperparameters(), weights)

    def prepare_training_mean(self) -> RowFunction[np.ndarray]:
        term, f = self.term, self.draws["f"]
        if term.is_exact:
            return lambda data: f[data["inducing_index"]]
        if not term.has_fixed_basis:
            return self.prepare_mean()
        # Only for training rows: beyond them the fixed basis would magnify rough draws.
        basis, geometry = self.data["basis_hyperparameters"], term.get_geometry(self.data)
        L = evaluate_formula(GaussianProcessTerm.compute_cholesky, term, basis, geometry)
        weights = cho_solve((L, True), (f - self.draws.get("intercept", 0.0)).reshape(len(f), -1))
        return self._prepare_weighted_sum(basis[None], weights.reshape(1, *f.shape))

    def prepare_effects(self) -> RowFunction[Sequence[Effect]]:
        term, groups, geometry = (
            self.term,
            self._factorize_groups(),
            self.term.get_geometry(self.data),
        )
        amplitude, vectors = term.get_amplitude(self.draws, self.data), self.get_hyperparameters()
        # Seeded by the draws, so that separate batches of draws get independent residuals.
        seed = zlib.crc32(self.draws.get("amplitude", self.draws["f"][0]).tobytes())
        get_sampler = cache(lambda: ResidualSampler.create(term, geometry, groups, seed))

        def compute_effects(data: Dataset) -> list[Effect]:
            X = term.scale_rows(data["X"], self.data)
            sd = np.sqrt(compute_variance(term, X, vectors, groups, geometry)) * amplitude
            others = self.model.predictor.sample_new_levels(self.draws, data)
            return [JointEffect(sd, lambda: get_sampler().sample_scores(X)), *others]

        return compute_effects

    def prepare_conditional(self, data: Dataset) -> Callable[[Block], Block] | None:
        if not self.term.is_exact:
            return None
        if is_collapsible(self.model):
            return self._prepare_cavity(data)
        if self.term.kernel.has_amplitudes:  # they vary too much within a group of draws
            return None
        groups, _, factors = self._factorize_groups()
        # The reciprocal of the diagonal of the inverse covariance.
        variances = np.array([1 / (lapack.dtrtri(L, lower=1)[0] ** 2).sum(0) for L in factors]).T
        is_shared = np.bincount(data["inducing_index"], minlength=len(variances)) > 1
        variances[is_shared] = 0  # rows of several classes have this latent value

        def condition(block: Block) -> Block:
            index = block.data["inducing_index"]
            variance = variances[index][:, groups]
            mean = block.mean - block.scale_scores(self.draws["weights"][index], variance)
            effect = RandomEffect(self.draws["amplitude"] * np.sqrt(variance))
            return replace(block, mean=mean, effects=(effect,))

        return condition

    def _prepare_cavity(self, data: Dataset) -> Callable[[Block], Block]:
        """Given only the hyperparameters and the other rows, which gives far more even weights."""
        model, points = (
            ExactModel(Gaussian(), self.model.predictors),
            merge_points(self.model, data),
        )
        means, variances = map_draws(ExactModel.compute_cavities, model, points, self.draws)

        def condition(block: Block) -> Block:
            rows, index = block.data, block.data["inducing_index"]
            noise = model.compute_noise_variance(self.draws, rows.arrays)
            # The other rows at the same point.
            weight = (points["weight"][index] - rows["weight"])[:, None]
            total = points["weight"][index] * points["y"][index]
            total = (total - rows["weight"] * center_outcome(self.model, rows))[:, None]
            mean, variance = means[index], variances[index].clip(0)
            variance = variance / (1 + variance * weight / noise)
            mean = mean + variance * (total - weight * (mean - data["intercept_mean"])) / noise
            return replace(block, mean=mean, effects=(RandomEffect(np.sqrt(variance)),))

        return condition

    def integrate_missing(
        self,
        block: Block,
        rows: NewRows,
        compute_mean: RowFunction[np.ndarray],
        compute_effects: RowFunction[Sequence[Effect]],
    ) -> Block:
        """The residual depends on the imputation too."""
        block, part = (
            super().integrate_missing(block, rows, compute_mean, compute_effects),
            block.rows,
        )
        residual: Any = block.effects[0]

        def compute_residual(data: Dataset) -> Any:
            return compute_effects(data)[0]

        def sample_scores() -> np.ndarray:
            scores = residual.sample_scores()
            return apply_imputations(
                scores, part, rows, lambda data: compute_residual(data).sample_scores()
            )

        sd = apply_imputations(residual.sd, part, rows, lambda data: compute_residual(data).sd)
        block = replace(block, effects=(JointEffect(sd, sample_scores), *block.effects[1:]))
        if not self.model.family.is_classification:  # it has a `MissingNoiseTerm`
            return block
        return self._widen_incomplete_rows(block, rows, compute_mean)

    def _widen_incomplete_rows(
        self, block: Block, rows: NewRows, compute_mean: RowFunction[np.ndarray]
    ) -> Block:
        """Widen the rows with a missingness indicator, which is one of the kernel's inputs.

        There f is the log odds averaged over the unknown entry. The entry's variance is added, and
        f is rescaled so that the average probability stays the same.
        """
        X = block.data["X"]
        indicators = X[:, X.shape[1] - len(rows.schema.incomplete_indices) :]
        if not len(local := np.flatnonzero(indicators.any(axis=1))):
            return block
        variance = np.zeros((len(block.mean), self.draw_count))
        data = rows.impute_incomplete_columns(block.rows.start + local)
        imputations = iterate_imputations(data, rows.imputation_count, compute_mean)
        for index, eta in zip(local, imputations, strict=True):
            own = eta.var(axis=0)
            variance[index] = own.sum(axis=0) / (len(own) - 1) if own.ndim == 2 else own
        family: Any = self.model.family
        attenuation = family.link.compute_attenuation(variance * (2 if family.class_shape else 1))
        (residual,) = block.effects
        effects = residual._replace(sd=residual.sd / attenuation), RandomEffect(np.sqrt(variance))
        return replace(block, mean=block.scale_scores(block.mean, 1 / attenuation), effects=effects)

    def _factorize_groups(self) -> DrawGroups:
        hyperparameters = self.get_hyperparameters()
        indices, medoids = group_draws(np.log(hyperparameters))
        arguments = hyperparameters[medoids], self.term.get_geometry(self.data)
        factors = run_compiled(GroupCholesky(self.term), *arguments)
        return DrawGroups(indices, hyperparameters[medoids], factors)

    def _prepare_weighted_sum(
        self, hyperparameters: np.ndarray, weights: np.ndarray
    ) -> RowFunction[np.ndarray]:
        """k(rows, Z) weights, where both arguments have an entry per draw or one for all draws."""
        term = self.term
        with use_device(find_device("cpu")):  # transferred once, not with every block
            fixed = jax.device_put((hyperparameters, weights, term.get_geometry(self.data)))

        def compute_mean(data: Dataset) -> np.ndarray:
            X = term.scale_rows(data["X"], self.data)
            mean = np.moveaxis(run_compiled(_WeightedSum(term), pad_block(X), *fixed), 0, -1)
            mean = mean[: len(X)].reshape(len(X), *term.class_shape, self.draw_count)
            return mean + self.draws.get("intercept", 0.0)

        return compute_mean


def select_representative_draws(f: np.ndarray) -> np.ndarray:
    """At most AVERAGED_DRAW_COUNT draws whose mean probabilities are close to those of all draws.

    Halve repeatedly, keeping from each pair the draw that reduces the accumulated error. That is
    several times more accurate than thinning.
    """
    kept = np.arange(f.shape[-1])
    values = np.tanh(f.reshape(-1, len(kept))[:512].T / 2)
    while len(kept) > AVERAGED_DRAW_COUNT:
        pairs = kept[: len(kept) // 2 * 2].reshape(2, -1).T
        error, choices = np.zeros(values.shape[1]), []
        for difference in values[pairs[:, 0]] - values[pairs[:, 1]]:
            choices.append(int(error @ difference > 0))
            error += -difference if choices[-1] else difference
        kept = pairs[np.arange(len(pairs)), choices]
    return np.sort(kept)


@dataclass(frozen=True)
class _WeightedSum:
    term: GaussianProcessTerm

    def __call__(self, X: Any, hyperparameters: Any, weights: Any, geometry: Arrays) -> Any:
        compute_cross = lower_formula(self.term.compute_cross_covariance)
        return jax.lax.map(
            lambda draw: jnp.tensordot(compute_cross(X, draw[0], geometry), draw[1], 1),
            (hyperparameters, weights),
        )
