"""A GP under a Gaussian likelihood, with f and the intercept integrated out.

The only free variables are the hyperparameters and those of the noise. Given them,
`sample_latent` draws the rest exactly. The row arrays `weight` and `missingness` describe groups of
observations that have the same noise variance; each subclass says what else a group has.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from skbayes._lazy import pm, pt
from skbayes._model.component import BuildContext, Dims
from skbayes._model.model import Model
from skbayes._model.normal_deviance import compute_normal_deviance
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.gaussian_process import GaussianProcessTerm, get_gp_term

LATENT_VARIABLES = ("intercept", "f", "weights")


@dataclass(frozen=True)
class CollapsedModel(Model, ABC):
    """`y` is relative to the prior mean. `parameters` has the kernel's vector as `vector`."""

    @property
    def term(self) -> GaussianProcessTerm:
        return get_gp_term(self)

    @property
    def dims(self) -> Dims:
        return {name: dims for name, dims in super().dims.items() if name not in LATENT_VARIABLES}

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return ()

    def build_variables(self, context: BuildContext) -> Tensors:
        """The term's hyperparameters come first, in their order in a pilot estimate."""
        vector, variables = self.term.build_hyperparameters(context)
        variables["sigma"] = self.family.build_parameter("sigma", context)
        for term in self.predictor.terms[1:]:
            variables |= term.build_parameters(replace(context, parameters=variables))
        parameters, data = variables | {"vector": vector}, context.data
        variance = self.compute_noise_variance(parameters, data)
        deviance = self.compute_deviance(parameters, data)
        log_normalizer = (data["weight"] * pt.log(2 * math.pi * variance)).sum() / 2
        pm.Potential("likelihood", -deviance / 2 - log_normalizer)
        return variables

    def compute_noise_variance(self, parameters: Tensors, data: Tensors) -> Tensor:
        variance = self.predictor.compute_variance(parameters, data)
        return parameters["sigma"] ** 2 + (0.0 if variance is None else variance)

    def get_scales(self, parameters: Tensors, data: Tensors) -> tuple[Tensor, Tensor]:
        """The prior sd of the intercept, and the amplitude."""
        term = self.term
        return data["intercept_scale"] * float(term.has_intercept), term.get_amplitude(
            parameters, data
        )

    @abstractmethod
    def compute_deviance(self, parameters: Tensors, data: Tensors) -> Tensor:
        """-2 log of y's marginal density, without the normalizer of the noise."""

    @abstractmethod
    def sample_scores(self, parameters: Tensors, noise: Tensor, L: Tensor, data: Tensors) -> Tensor:
        """The posterior of the intercept's and v's standard normal values, in that order."""

    def sample_latent(self, parameters: Tensors, noise: Tensor, data: Tensors) -> Tensor:
        """The intercept, f and the weights in one vector. `noise` is (2, 1 + inducing points)."""
        L = self.term.compute_cholesky(parameters["vector"], self.term.get_geometry(data))
        intercept_scale, amplitude = self.get_scales(parameters, data)
        scores = self.sample_scores(parameters, noise, L, data)
        intercept, v = data["intercept_mean"] + intercept_scale * scores[:1], amplitude * scores[1:]
        weights = pt.linalg.solve_triangular(L, v, lower=True, trans=1, b_ndim=1)
        return pt.concatenate([intercept, intercept + L @ v, weights])


@dataclass(frozen=True)
class ExactModel(CollapsedModel):
    """A row for each inducing point, with the mean `y` and the `squares` around it."""

    def compute_covariance(self, parameters: Tensors, data: Tensors) -> Tensor:
        """Of y, in units of each point's noise."""
        term, variance = self.term, self.compute_noise_variance(parameters, data)
        intercept_scale, amplitude = self.get_scales(parameters, data)
        gram = term.compute_gram(parameters["vector"], term.get_geometry(data))
        root = pt.sqrt(data["weight"]) / pt.sqrt(variance)
        covariance = (amplitude**2 * gram + intercept_scale**2) * root[:, None] * root
        return _add_identity(covariance, term.inducing_count)

    def compute_deviance(self, parameters: Tensors, data: Tensors) -> Tensor:
        variance = self.compute_noise_variance(parameters, data)
        y = pt.sqrt(data["weight"]) / pt.sqrt(variance) * data["y"]
        covariance = self.compute_covariance(parameters, data)
        deviance = compute_normal_deviance(covariance, y, self.term.inducing_count)
        return deviance + (data["squares"] / variance).sum()

    def sample_scores(self, parameters: Tensors, noise: Tensor, L: Tensor, data: Tensors) -> Tensor:
        """A draw from the prior, shifted by the regression on its simulated error."""
        intercept_scale, amplitude = self.get_scales(parameters, data)
        root = pt.sqrt(data["weight"] / self.compute_noise_variance(parameters, data))
        prior = intercept_scale * noise[0, 0] + amplitude * (L @ noise[0, 1:])
        error = root * (data["y"] - prior) - noise[1, 1:]
        factor = pt.linalg.cholesky(self.compute_covariance(parameters, data).T)
        gradient = root * pt.linalg.cho_solve((factor, True), error, b_ndim=1)
        shift = [intercept_scale * gradient.sum(keepdims=True), amplitude * (gradient @ L)]
        return noise[0] + pt.concatenate(shift)

    def compute_cavities(self, parameters: Tensors, data: Tensors) -> Tensor:
        """The mean and variance of f at each point, given only the rows at the other points."""
        factor = pt.linalg.cholesky(self.compute_covariance(parameters, data).T)
        precision = data["weight"] / self.compute_noise_variance(parameters, data)
        identity = _add_identity(pt.zeros_like(factor), self.term.inducing_count)
        inverse = pt.linalg.solve_triangular(factor, identity, lower=True, b_ndim=2)
        diagonal = (inverse**2).sum(axis=0)
        whitened = inverse @ (pt.sqrt(precision) * data["y"])
        mean = data["y"] - (whitened @ inverse) / (diagonal * pt.sqrt(precision))
        return pt.stack([data["intercept_mean"] + mean, (1 / diagonal - 1) / precision])


@dataclass(frozen=True)
class LowRankModel(CollapsedModel):
    """The training rows `X` and `y`, whose basis follows the hyperparameters."""

    def compute_moments(self, parameters: Tensors, L: Tensor, data: Tensors) -> Tensor:
        """The Gram matrix of (1, k(X, Z) L^-T, y) under the rows' precisions."""
        term, y = self.term, data["y"][:, None]
        X, geometry = term.scale_rows(data["X"], data), term.get_geometry(data)
        cross = term.compute_cross_covariance(X, parameters["vector"], geometry)
        basis = pt.linalg.solve_triangular(L, cross.T, lower=True, b_ndim=2).T
        precision = data["weight"] / self.compute_noise_variance(parameters, data)
        design = pt.concatenate([pt.ones_like(y), basis, y], axis=1)
        return (design.T * precision) @ design

    def factorize(self, parameters: Tensors, data: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """A Cholesky factor, y whitened by it, and the quadratic form of y's marginal density."""
        term, size = self.term, self.term.inducing_count + 1
        L = term.compute_cholesky(parameters["vector"], term.get_geometry(data))
        intercept_scale, amplitude = self.get_scales(parameters, data)
        scales = pt.concatenate([[intercept_scale], amplitude * np.ones(size - 1), np.ones(1)])
        moments = self.compute_moments(parameters, L, data) * scales[:, None] * scales
        factor = pt.linalg.cholesky(_add_identity(moments[:size, :size], size))
        whitened = pt.linalg.solve_triangular(factor, moments[size, :size], lower=True, b_ndim=1)
        # As a minimum over the scores, its gradient is accurate even where y has no noise.
        scores = pt.linalg.solve_triangular(factor, whitened, lower=True, trans=1, b_ndim=1)
        residual = pt.concatenate([scores, -np.ones(1)])
        return factor, whitened, residual @ moments @ residual + scores @ scores

    def compute_deviance(self, parameters: Tensors, data: Tensors) -> Tensor:
        factor, _, quadratic = self.factorize(parameters, data)
        return quadratic + 2 * pt.log(pt.diagonal(factor)).sum()

    def sample_scores(self, parameters: Tensors, noise: Tensor, L: Tensor, data: Tensors) -> Tensor:
        factor, whitened, _ = self.factorize(parameters, data)
        options = {"lower": True, "trans": 1, "b_ndim": 1}
        return pt.linalg.solve_triangular(factor, whitened + noise[0], **options)


@dataclass(frozen=True)
class FixedBasisModel(LowRankModel):
    """A row for each pattern of missing entries, so a gradient's cost is independent of X's size.

    `grams` are the weighted Gram matrices of (1, the fixed basis, y).
    """

    def compute_moments(self, parameters: Tensors, L: Tensor, data: Tensors) -> Tensor:
        variance = self.compute_noise_variance(parameters, data) * pt.ones_like(data["weight"])
        gram = (data["grams"] / variance[:, None, None]).sum(axis=0)
        half = pt.concatenate([gram[:, :1], gram[:, 1:-1] @ L, gram[:, -1:]], axis=1)
        return pt.concatenate([half[:1], L.T @ half[1:-1], half[-1:]])


@dataclass(frozen=True)
class ReducedModel(CollapsedModel):
    """A fixed basis under one noise variance, which needs one factorization and no matrix product.

    The rows reduce to the `squares` of their least-squares residuals, and to the estimates

        reduced_y = (amplitude L v, 0) + reduced_ones intercept + sigma reduced_root noise.
    """

    def compute_covariance(self, parameters: Tensors, data: Tensors) -> Tensor:
        """Of `reduced_y`, in units of sigma."""
        sigma, ones, mask = parameters["sigma"], data["reduced_ones"], data["inducing_mask"]
        intercept_scale, amplitude = self.get_scales(parameters, data)
        gram = self.term.compute_gram(parameters["vector"], self.term.get_geometry(data))
        gram = pt.concatenate([gram * mask, pt.zeros_like(gram[:, :1])], axis=1)
        gram = pt.concatenate([gram, pt.zeros_like(gram[:1])])
        prior = amplitude**2 * gram + intercept_scale**2 * ones[:, None] * ones
        return prior / sigma**2 + data["reduced_covariance"]

    def compute_deviance(self, parameters: Tensors, data: Tensors) -> Tensor:
        sigma, size = parameters["sigma"], self.term.inducing_count + 1
        covariance = self.compute_covariance(parameters, data)
        deviance = compute_normal_deviance(covariance, data["reduced_y"] / sigma, size)
        # The log Jacobian of the reduction, so that the density is that of the rows.
        constant = -2 * pt.log(pt.diagonal(data["reduced_root"])).sum()
        return deviance + data["squares"] / sigma**2 + constant

    def sample_scores(self, parameters: Tensors, noise: Tensor, L: Tensor, data: Tensors) -> Tensor:
        """As in `ExactModel`."""
        sigma, ones, mask = parameters["sigma"], data["reduced_ones"], data["inducing_mask"]
        intercept_scale, amplitude = self.get_scales(parameters, data)
        prior = pt.concatenate([amplitude * mask * (L @ noise[0, 1:]), np.zeros(1)])
        prior += intercept_scale * noise[0, 0] * ones
        error = (data["reduced_y"] - prior) / sigma - data["reduced_root"] @ noise[1]
        factor = pt.linalg.cholesky(self.compute_covariance(parameters, data).T)
        gradient = pt.linalg.cho_solve((factor, True), error, b_ndim=1) / sigma
        shift = [[intercept_scale * (gradient @ ones)], amplitude * ((gradient[:-1] * mask) @ L)]
        return noise[0] + pt.concatenate(shift)


def _add_identity(matrix: Tensor, size: int) -> Tensor:
    index = np.arange(size)
    return matrix + pt.eq(index[:, None], index)
