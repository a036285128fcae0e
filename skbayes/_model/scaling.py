"""The scale of the outcome, from which terms and families derive their priors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._data.moments import (
    clip_outliers,
    compute_moments,
    compute_sd_or_one,
    take_dense_sample,
)

MAX_REGRESSION_COLUMN_COUNT = 1000
MIN_UNEXPLAINED_SHARE = 1e-12  # the square of sigma's floor


class OutcomeScale(NamedTuple):
    """Rough estimates from y, in the units of eta."""

    center: float = 0.0
    scale: float = 1.0
    # A row's Fisher information about eta. It selects coordinates and never changes the posterior.
    information: float = 0.1
    noise_variance: float = 4.0  # a slope of a unit-sd column has this variance, over the rows
    row_efficiency: float = 1.0  # the effective share of the rows: less than 1 for rare events
    latent_sd_ratio: float = 1.0  # the sd of the latent outcome over that of its noise

    def scale_information(self, factor: float) -> "OutcomeScale":
        return self._replace(
            information=self.information * factor, noise_variance=self.noise_variance / factor
        )


class PriorScaling(NamedTuple):
    parameters: Mapping[str, Any]  # the estimator's
    outcome: OutcomeScale

    @property
    def standardize(self) -> bool:
        return bool(self.parameters["standardize"])

    @property
    def is_centered(self) -> bool:
        return self.standardize and bool(self.parameters["fit_intercept"])

    @property
    def y_unit(self) -> float:
        """The unit of eta that the user's scales refer to."""
        return self.outcome.scale if self.standardize else 1.0

    @property
    def intercept_scale(self) -> float:
        if (scale := self.parameters["intercept_scale"]) == "auto":
            scale = 2.5 * (self.outcome.latent_sd_ratio if self.standardize else 1.0)
        return scale * self.y_unit


def estimate_unexplained_share(rows: Dataset, y: np.ndarray, of_constant: float = 1.0) -> float:
    """The share of the variance of `y` that least squares on the float row matrices leaves.

    It is 1 where that cannot be estimated cheaply.
    """
    arrays = [v for v in rows.row_arrays.values() if v.ndim == 2 and v.dtype == float]
    width, total = 1 + sum(array.shape[1] for array in arrays), rows["weight"].sum()
    if not arrays or total < width + 5 or width > MAX_REGRESSION_COLUMN_COUNT:
        return 1.0
    if not np.ptp(y):
        return of_constant
    samples = [
        take_dense_sample(v, rows["weight"], 1000 + 5 * width) for v in (*arrays, y[:, None])
    ]
    matrix, weight = np.hstack([sample for sample, _ in samples]), samples[0][1]
    matrix = clip_outliers(matrix, weight)
    mean, variance = compute_moments(matrix, weight)
    if not variance[-1]:  # the sample missed every rare event
        return 1.0
    matrix = (matrix - mean) / compute_sd_or_one(variance)
    gram = (matrix.T * weight) @ matrix / weight.sum()
    explained = gram[-1, :-1] @ np.linalg.solve(
        gram[:-1, :-1] + 1e-13 * width * np.eye(width - 1), gram[-1, :-1]
    )
    degrees_of_freedom = max(weight.sum() - width, 1)
    share = (gram[-1, -1] - explained) * weight.sum() / degrees_of_freedom
    return float(np.clip(share, MIN_UNEXPLAINED_SHARE, 1))
