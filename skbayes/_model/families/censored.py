"""Another family, for some of whose rows y is only a bound on the outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import clip_outliers, compute_moments, compute_sd_or_one
from skbayes._lazy import optimize, pt
from skbayes._model.component import BuildContext, PriorRow
from skbayes._model.families.base import NumericFamily
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.scaling import OutcomeScale, PriorScaling
from skbayes._model.tensors import Tensor, Tensors

# The other transforms rely on the form of a Gaussian likelihood.
LIKELIHOOD_INDEPENDENT_TRANSFORMS = frozenset({"rotation", "swaps", "blocks"})
INHERITED_ATTRIBUTES = (
    *("link", "dims", "parameter_links", "is_discrete", "is_nonnegative"),
    *("predictor_prior_scale", "effect_prior_scale"),
)


@dataclass(frozen=True, kw_only=True)
class Censored(NumericFamily):
    """The outcome is y where `censoring` is 0, at least y where it is 1, and at most y at -1.

    Predictions are of the outcome before censoring.
    """

    uncensored_family: NumericFamily

    name = "censored"
    is_selectable = False

    def __post_init__(self) -> None:
        family = self.uncensored_family
        if type(family).compute_log_tail is NumericFamily.compute_log_tail:
            raise ValueError(
                f"`censored` needs tail probabilities, which family={family.name!r} does not have."
            )
        vars(self).update(
            {name: getattr(family, name) for name in INHERITED_ATTRIBUTES},
            name=f"censored {family.name}",
            transforms=family.transforms & LIKELIHOOD_INDEPENDENT_TRANSFORMS,
            outcome_arrays=(*family.outcome_arrays, "censoring"),
        )

    @property
    def uncensored(self) -> NumericFamily:
        return self.uncensored_family

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        """Corrected for the censoring, under which y varies less than the outcome does."""
        scale, weight, y = self.uncensored.estimate_scale(rows), rows["weight"], rows["y"]
        if self.is_discrete:  # half a count keeps 0 and 1 finite under the link
            margin = 0.5 / rows.row_arrays.get("denominator", 1)
            y = np.where(y == 0, margin, np.where(y == 1, 1 - margin, y))
        latent = clip_outliers(self.link.apply(y)[:, None], weight)
        mean, variance = compute_moments(latent, weight)[:, 0]
        sd = float(compute_sd_or_one(variance))
        shift, ratio = _fit_censored_normal((latent[:, 0] - mean) / sd, rows["censoring"], weight)
        scale = scale._replace(center=scale.center + shift * sd)
        if isinstance(self.uncensored, Gaussian):  # the others have no unit
            scale = scale._replace(scale=scale.scale * ratio).scale_information(ratio**-2)
        return scale.scale_information(1 - np.average(rows["censoring"] != 0, weights=weight) / 2)

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        observed = self.uncensored.compute_log_likelihood(y, eta, parameters)
        return self.censor(observed, y, eta, None, parameters)

    def compute_marginal_log_likelihood(
        self, y: Tensor, eta: Tensor, variance: Tensor, parameters: Tensors
    ) -> Tensor:
        observed = self.uncensored.compute_marginal_log_likelihood(y, eta, variance, parameters)
        return self.censor(observed, y, eta, variance, parameters)

    def censor(
        self, observed: Tensor, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors
    ) -> Tensor:
        censoring = parameters["censoring"]
        tail = self.uncensored.compute_log_tail(y, eta, variance, parameters, censoring > 0)
        return pt.switch(pt.eq(censoring, 0), observed, tail)

    def compute_constants(self, scaling: PriorScaling) -> Arrays:
        return self.uncensored.compute_constants(scaling)

    def summarize_outcome(self, outcome: Arrays) -> Arrays:
        return self.uncensored.summarize_outcome(outcome)

    def build_parameter(self, name: str, context: BuildContext) -> Tensor:
        return self.uncensored.build_parameter(name, context)

    def describe_prior(self, name: str, data: Dataset) -> PriorRow:
        return self.uncensored.describe_prior(name, data)

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        return self.uncensored.sample_outcome(eta, parameters)

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return self.uncensored.get_distribution(eta, parameters)

    def compute_mean(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.uncensored.compute_mean(eta, parameters)

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.uncensored.compute_variance(eta, parameters)


def _fit_censored_normal(
    scores: np.ndarray, censoring: np.ndarray, weight: np.ndarray
) -> tuple[float, float]:
    """The mean and sd of a normal, given standardized values. Weak priors keep both finite."""

    def compute_loss(position: np.ndarray) -> float:
        mean_over_sd, log_sd = position
        z = scores * np.exp(-log_sd) - mean_over_sd
        terms = np.where(censoring == 0, -(z**2) / 2 - log_sd, special.log_ndtr(-censoring * z))
        return (position @ position / 8 - weight @ terms) / weight.sum()

    position = optimize.minimize(compute_loss, np.zeros(2), bounds=[(-8, 8)] * 2).x
    return position[0] * np.exp(position[1]), np.exp(position[1])
