"""y is the proportion of successes in `denominator` trials, each with probability F(eta)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import pm, pt, stats
from skbayes._model.families.base import ClassFamily, NumericFamily
from skbayes._model.families.ratio import RatioFamily
from skbayes._model.families.tails import compute_beta_log_tail
from skbayes._model.links import Link, Logit
from skbayes._model.scaling import OutcomeScale, estimate_unexplained_share
from skbayes._model.tensors import Tensor, Tensors, log_sigmoid

MAX_ROUNDING_ERROR = 0.005 + 1e-6  # of a proportion that is given to two decimals


@dataclass(frozen=True, kw_only=True)
class Binomial(RatioFamily):
    link: Link = Logit()  # noqa: RUF009

    name = "binomial"
    transforms = frozenset({"rotation", "swaps", "blocks"})
    predictor_prior_scale = ClassFamily.predictor_prior_scale
    effect_prior_scale = ClassFamily.effect_prior_scale

    def check_target(self, y: np.ndarray) -> None:
        description = "proportions from 0 to 1, with the trials in `sample_weight`"
        self.check_support(y, (y >= 0) & (y <= 1), description)

    def round_denominators(self, values: np.ndarray) -> np.ndarray:
        return values.round()

    def read_denominators(self, weight: np.ndarray) -> np.ndarray:
        trials = super().read_denominators(weight).round()
        if (is_invalid := abs(weight - trials) > 1e-6 * trials).any():
            raise ValueError(
                "family='binomial' takes the number of trials in `sample_weight`, which must hold "
                f"whole numbers, not {weight[is_invalid][0]}."
            )
        return trials

    def encode_outcome(self, y: np.ndarray, weight: np.ndarray) -> tuple[NumericFamily, Arrays]:
        self.check_target(y)
        trials = self.read_denominators(weight)
        exact = (y * trials).round() / trials
        if (is_invalid := abs(y - exact) > MAX_ROUNDING_ERROR).any():
            raise ValueError(
                "family='binomial' is for y = successes / trials, but y holds "
                f"{y[is_invalid][0]} where `sample_weight` gives {trials[is_invalid][0]:g} trials. "
                "For proportions without trials, use family='beta'."
            )
        return super().encode_outcome(exact, trials)

    def estimate_scale(self, rows: Dataset) -> OutcomeScale:
        weight, trials = rows["weight"], rows["denominator"]
        total, successes = weight @ trials, rows["y"] * trials
        mean = (weight @ successes + 0.5) / (total + 1)
        information = total / weight.sum() * mean * (1 - mean)
        logits = np.log((successes + 0.5) / (trials - successes + 0.5))
        unexplained = max(estimate_unexplained_share(rows, logits), 0.01)
        return OutcomeScale(
            center=math.log(mean / (1 - mean)),
            information=information / 2,  # the rows' probabilities are more extreme than `mean`
            noise_variance=1 / information,
            row_efficiency=min(4 * information, 1),
            latent_sd_ratio=unexplained**-0.5,
        )

    def compute_log_likelihood(self, y: Tensor, eta: Tensor, parameters: Tensors) -> Tensor:
        successes, failures = _compute_counts(y, parameters)
        trials = parameters["denominator"]
        constant = pt.gammaln(trials + 1) - pt.gammaln(successes + 1) - pt.gammaln(failures + 1)
        return successes * eta + trials * log_sigmoid(-eta) + constant

    def estimate_eta(self, y: Tensor, parameters: Tensors) -> tuple[Tensor, Tensor]:
        a, b = (count + 0.5 for count in _compute_counts(y, parameters))
        return pt.log(a / b), a * b / (a + b)

    def compute_log_tail(
        self, y: Tensor, eta: Tensor, variance: Tensor | None, parameters: Tensors, is_upper: Tensor
    ) -> Tensor:
        # P(at least k successes) = P(Beta(k, trials - k + 1) <= F(eta)), and likewise for failures.
        count = pt.switch(is_upper, *_compute_counts(y, parameters))
        a, signed_eta = pt.maximum(count, 1), pt.switch(is_upper, eta, -eta)
        b = parameters["denominator"] - a + 1
        return pt.switch(
            count > 0, compute_beta_log_tail(a, b, signed_eta, np.False_, variance), 0.0
        )

    def sample_outcome(self, eta: Tensor, parameters: Tensors) -> Tensor:
        trials = parameters["denominator"]
        return pm.Binomial.dist(trials.astype("int64"), self.link.invert(eta, pt)) / trials

    def get_distribution(self, eta: np.ndarray, parameters: Arrays) -> tuple[Any, tuple[Any, ...]]:
        return stats.binom, (parameters["denominator"].astype(np.int64), self.link.invert(eta))

    def compute_variance(self, eta: np.ndarray, parameters: Arrays) -> np.ndarray:
        return self.link.invert(eta) * self.link.invert(-eta) / parameters["denominator"]


def _compute_counts(y: Tensor, parameters: Tensors) -> tuple[Tensor, Tensor]:
    """The successes and the failures."""
    successes = pt.floor(y * parameters["denominator"] + 0.5)
    return successes, parameters["denominator"] - successes
