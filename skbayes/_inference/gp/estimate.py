"""A Gaussian summary of a GP's posterior, made from draws. It affects efficiency, not results."""

from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special

from skbayes._data.dataset import Dataset
from skbayes._mcmc.whitening import AffineMap
from skbayes._model.terms.gaussian_process import GaussianProcessTerm, get_constant
from skbayes._posterior.block import BLOCK_ROW_COUNT
from skbayes._posterior.posterior import Posterior

DIFFERENCE_STEP = 1e-3  # in units of f


class Sites(NamedTuple):
    """Each row's weighted log likelihood, as a quadratic about the mean of its latent functions."""

    latent: np.ndarray  # (rows, functions)
    gradient: np.ndarray  # (rows, functions)
    curvature: np.ndarray  # (rows, functions, functions)

    @classmethod
    def from_draws(
        cls,
        term: GaussianProcessTerm,
        eta: np.ndarray,
        data: Dataset,
        shares: np.ndarray | None = None,
    ) -> Self:
        """`eta` is (rows, [classes,] draws), and `shares` (rows, draws) are importance weights.

        Two classes are a softmax with one logit at 0.
        """
        shares = np.full(eta.shape[-1], 1 / eta.shape[-1]) if shares is None else shares[:, None]
        contrasts, weight = term.contrasts, data["weight"]
        logits = eta if term.class_shape else np.stack([np.zeros_like(eta), eta], axis=1)
        latent, expected = contrasts @ logits, contrasts @ special.softmax(logits, axis=1)
        mean = np.vecdot(latent, shares)
        # Regress the gradient on f, as expectation propagation does. The mean second derivative
        # is far too large where the likelihood changes steeply within a wide posterior.
        latent -= mean[..., None]
        gram = (latent * shares) @ latent.mT + 1e-11 * np.eye(len(contrasts))
        regression = np.linalg.solve(gram, (latent * shares) @ expected.mT)
        values, axes = np.linalg.eigh((regression + regression.mT) / 2)
        curvature = (axes * values.clip(0, 1)[:, None]) @ axes.mT
        gradient = contrasts.T[data["y"]] - np.vecdot(expected, shares)
        mean = np.broadcast_to(mean, gradient.shape)
        return cls(mean, gradient * weight[:, None], curvature * weight[:, None, None])

    @classmethod
    def from_likelihood(cls, posterior: Posterior, eta: np.ndarray) -> Self:
        """For any family with one f, by finite differences. `eta` is (training rows, draws)."""
        data, parts = posterior.data, []
        step = DIFFERENCE_STEP * get_constant(data, "f_unit")
        for start in range(0, data.row_count, BLOCK_ROW_COUNT):
            rows = slice(start, start + BLOCK_ROW_COUNT)
            block = posterior.create_block(rows, data.take_rows(rows), eta[rows], [])
            etas = (block.mean + shift for shift in (-step, 0, step))
            parts.append([posterior.compute_log_likelihood(block, e).mean(axis=1) for e in etas])
        lower, middle, upper = np.nan_to_num(np.hstack(parts), neginf=0) * data["weight"]
        gradient, curvature = (upper - lower) / (2 * step), (2 * middle - lower - upper) / step**2
        return cls(eta.mean(axis=1)[:, None], gradient[:, None], curvature.clip(0)[:, None, None])


class PilotEstimate(NamedTuple):
    """The log kernel hyperparameters and any log amplitude ~ Normal(mean, factor factor')."""

    mean: np.ndarray
    factor: np.ndarray
    sites: Sites
    roles: np.ndarray  # of each entry of `mean`
    constants: np.ndarray  # the rest of the kernel's vector
    fixed_amplitude: float | None
    # From standard normal values to the unconstrained parameters of the family and the other terms.
    nuisance: AffineMap

    @classmethod
    def from_prior(cls, term: GaussianProcessTerm, data: Dataset) -> Self:
        kernel, unit = term.kernel, get_constant(data, "f_unit")
        roles = np.array([*kernel.roles, *term.amplitude_names], str)
        amplitude = min(data["amplitude_scale"], 3 * unit)
        scales = np.append(kernel.get_prior_scales(data), [amplitude] * len(term.amplitude_names))
        mean = np.log(np.where(roles == "amplitude", amplitude, scales))
        eta = np.random.default_rng(0).normal(0, 2, (1, *term.class_shape, 1000))
        # Other families replace these sites.
        labels = data if term.class_shape else data.with_rows(y=1 * (data["y"] > 0))
        return cls(
            mean,
            0.5 * np.eye(len(mean)),
            Sites.from_draws(term, eta, labels),
            roles,
            kernel.get_constants(data),
            float(unit) if kernel.has_amplitudes else None,
            AffineMap(np.zeros(0), np.eye(0)),
        )

    @property
    def kernel_size(self) -> int:
        return len(self.mean) - (self.fixed_amplitude is None)

    @property
    def hyperparameters(self) -> np.ndarray:
        """The kernel's vector."""
        return np.append(np.exp(self.mean[: self.kernel_size]), self.constants)

    @property
    def amplitude(self) -> float:
        return self.fixed_amplitude or float(np.exp(self.mean[-1]))

    @property
    def is_length_scale(self) -> np.ndarray:
        return self.roles == "length_scale"

    @property
    def log_sd(self) -> np.ndarray:
        return np.linalg.norm(self.factor, axis=1)

    def get_joint_map(self) -> AffineMap:
        """Of the log hyperparameters and then the nuisance parameters."""
        factor = linalg.block_diag(self.factor, self.nuisance.factor)
        return AffineMap(np.append(self.mean, self.nuisance.center), factor)

    def with_joint_map(self, affine: AffineMap) -> Self:
        size, factor = len(self.mean), np.linalg.qr(affine.factor.T, "r").T
        nuisance = AffineMap(affine.center[size:], factor[size:, size:])
        return self._replace(
            mean=affine.center[:size], factor=factor[:size, :size], nuisance=nuisance
        )

    def shorten_length_scales_to_tail(self, min_log_step: float = 0.0) -> Self:
        """Move to the posterior's short length scales, which cause most of a low rank's error.

        Each log length scale decreases by one sd, and at least by `min_log_step`. With more than
        three length scales the step is smaller, since they are seldom all short at once.
        """
        log_steps = self.log_sd * np.sqrt(3 / max(self.is_length_scale.sum(), 3))
        return self.shorten_length_scales(log_steps.clip(min_log_step))

    def shorten_length_scales(self, log_steps: np.ndarray | float) -> Self:
        return self._replace(mean=self.mean - log_steps * self.is_length_scale)

    def clip_length_scales(self, vector: np.ndarray) -> Self:
        """No length scale is above its value in the kernel's `vector`."""
        return self.shorten_length_scales((-self._compute_shortfalls(vector)).clip(0))

    def is_far_below(self, vector: np.ndarray) -> bool:
        """Whether nearly every draw of some length scale is well below its value in `vector`."""
        return bool((self._compute_shortfalls(vector) > 0.2 + 2 * self.log_sd).any())

    def differs_from(self, earlier: Self) -> bool:
        """Whether some kernel hyperparameter has changed by much more than its uncertainty."""
        return bool((abs(self.mean - earlier.mean) > 0.2 + self.log_sd)[: self.kernel_size].any())

    def _compute_shortfalls(self, vector: np.ndarray) -> np.ndarray:
        size = self.kernel_size
        differences = np.pad(np.log(vector[:size]) - self.mean[:size], (0, len(self.mean) - size))
        return differences * self.is_length_scale
