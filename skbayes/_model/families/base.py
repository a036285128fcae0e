"""How an outcome y depends on the predictor eta and on the family's own parameters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import compute_moments, compute_sd_or_one
from skbayes._lazy import pm
from skbayes._model.component import BuildContext, Component, Dims, PriorRow
from skbayes._model.families.quadrature import integrate_likelihood
from skbayes._model.links import CDFLink, Identity, Link, Logit
from skbayes._model.scaling import (
    MIN_UNEXPLAINED_SHARE,
    OutcomeScale,
    PriorScaling,
    estimate_unexplained_share,
)
from skbayes._model.tensors import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class Family(Component, ABC):
    link: Link

    dims: ClassVar[Dims] = {}  # the family's own parameters
    # The row arrays other than y that the formulas read. They find them among their `parameters`.
    outcome_arrays: ClassVar[tuple[str, ...]] = ()
    # The links of those parameters that may have a predictor. `sigma_features` takes the first.
    parameter_links: ClassVar[dict[str, Link]] = {}
    is_discrete: ClassVar[bool] = True
    is_classification: ClassVar[bool] = False
    # A large but plausible sd of eta over the rows, in outcome scales.
    predictor_prior_scale: ClassVar[float] = 2.0
    effect_prior_scale: ClassVar[float] = 1.0  # likewise, between the levels of one factor

    @property
    def class_shape(self) -> tuple[int, ...]:
        """The class axis of eta."""
        return ()

    @abstractmethod
    def estimate_scale(self, rows: Dataset) -> OutcomeScale: ...

    def compute_constants(self, scaling: PriorScaling) -> Arrays:
        return {}

    def summarize_outcome(self, outcome: Arrays) -> Arrays:
        """Constants that predictions need and the sampler does not."""
        return {}

    def get_outcome_arrays(self, data: Any) -> Arrays:
        return {name: data[name] for name in self.outcome_arrays}

    def build_parameter(self, name: str, context: BuildContext) -> Tensor:
        """Declare the prior of one of `dims`."""
        raise NotImplementedError(name)

    def describe_prior(self, name: str, data: Dataset) -> PriorRow:
        raise NotImplementedError(name)

    @abstractmethod
    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        """log p(y | eta, parameters) for each row. Quadrature gives eta a leading axis."""

    @abstractmethod
    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        """A random y for each row, for PyMC's predictive sampling."""

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        """The likelihood of rows whose predictor has an unknown part of mean 0 and `variance`."""
        return integrate_likelihood(
            lambda eta: self.compute_log_likelihood(y, eta, parameters),
            eta,
            variance,
            self.estimate_eta(y, parameters),
        )

    def estimate_eta(self, y: Tensor, parameters: Tensors) -> tuple[Tensor, Tensor] | None:
        """If the likelihood is log-concave in eta: roughly its mode and precision, for each row."""
        return None


@dataclass(frozen=True, kw_only=True)
class ClassFamily(Family):
    """An outcome coded 0, 1, 2, ..."""

    link: CDFLink = Logit()  # noqa: RUF009
    class_count: int = 2

    is_classification = True
    predictor_prior_scale = 10.0
    effect_prior_scale = 2.0

    @abstractmethod
    def compute_probabilities(self, eta: Tensor, parameters: Tensors) -> Tensor:
        """(rows, classes) from tensors, or (rows, classes, draws) from arrays of draws."""

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return pm.Categorical.dist(self.compute_probabilities(eta, parameters))

    def compute_class_shares(self, rows: Dataset) -> np.ndarray:
        return np.bincount(rows["y"], rows["weight"], self.class_count) / rows["weight"].sum()

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        """For ordered classes. Two classes are a special case."""
        shares = self.compute_class_shares(rows)
        information = (1 - (shares**3).sum()) / 3
        scores = special.ndtri((shares.cumsum() - shares / 2).clip(1e-12, 1 - 1e-12))
        unexplained = max(estimate_unexplained_share(rows, scores[rows["y"]]), 0.01)
        return OutcomeScale(
            information=min(information, 0.1 if self.class_count == 2 else 0.25),
            noise_variance=1 / (information * unexplained),
            row_efficiency=min(4 * information, 1),
            latent_sd_ratio=unexplained**-0.5,
        ).scale_information(Logit.variance / self.link.variance)


@dataclass(frozen=True, kw_only=True)
class OrderedFamily(ClassFamily):
    """One eta for all classes. `CutpointTerm` declares the cutpoints."""

    dims: ClassVar[Dims] = {"cutpoints": ("cutpoint",)}

    @abstractmethod
    def compute_scores(self, shares: np.ndarray) -> np.ndarray:
        """d log P(class) / d eta under the logit link, where the probabilities are `shares`."""


@dataclass(frozen=True, kw_only=True)
class NumericFamily(Family):
    """A numeric outcome. Under a log link its mean must be proportional to exp(eta)."""

    link: Link = Identity()  # noqa: RUF009

    is_discrete = False
    is_nonnegative: ClassVar[bool] = False
    is_selectable: ClassVar[bool] = True  # False for a variant that `fit` derives from the data

    @property
    def uncensored(self) -> "NumericFamily":
        return self

    def check_target(self, y: np.ndarray) -> None:
        """Raise if a value is outside the support."""

    def check_support(self, y: np.ndarray, is_valid: np.ndarray, description: str) -> None:
        if not is_valid.all():
            raise ValueError(
                f"family={self.name!r} is for {description}, but y holds {y[~is_valid][0]}."
            )

    def encode_outcome(self, y: np.ndarray, weight: np.ndarray) -> "tuple[NumericFamily, Arrays]":
        """The variant of this family for y and `sample_weight`, and its row arrays."""
        self.check_target(y)
        return self, {"y": y, "weight": weight}

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        mean, variance = self.compute_target_moments(rows["y"][:, None], rows["weight"])[:, 0]
        scale = float(compute_sd_or_one(variance))
        unexplained = estimate_unexplained_share(rows, rows["y"], MIN_UNEXPLAINED_SHARE)
        information = 1 / min(unexplained, 0.5) / scale**2
        # The noise is that of y alone: a floor near 0 would be a spurious mode of a learned scale.
        return OutcomeScale(mean, scale, information, noise_variance=scale**2)

    def compute_target_moments(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return compute_moments(y, weight)

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        """log P(outcome >= y) where `is_upper`, else log P(outcome <= y). `censored` needs it.

        `variance` is as in `compute_marginal_log_likelihood`.
        """
        raise NotImplementedError

    @abstractmethod
    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        """The SciPy distribution of y and its arguments, for quantiles and sampling."""

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        """Through SciPy, which PyMC cannot compile. Override it with one of PyMC's."""

        def sample(eta: np.ndarray, *values: np.ndarray, rng: Any, size: Any) -> np.ndarray:
            named = dict(zip(parameters, values, strict=True))
            distribution, arguments = self.get_distribution(eta, named)
            return np.asarray(distribution.rvs(*arguments, size=size, random_state=rng), float)

        return pm.CustomDist.dist(eta, *parameters.values(), random=sample)

    def compute_mean(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.link.invert(eta)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        distribution, arguments = self.get_distribution(eta, parameters)
        return distribution.var(*arguments)
