"""GP regression, ordered outcomes and composite kernels, written again with SciPy.

Every case has `standardize=False` and a Gamma prior on its length scales, so no prior depends on y.
`python -m benchmarks.terms --only calibration` runs their simulation-based calibration.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist

import skbayes
from skbayes.kernels import RBF, Linear, Matern, Periodic

PRIOR_SCALE, LENGTH_SCALE_PRIOR, INTERCEPT_SCALE, SIGMA_SCALE = 0.5, 0.7, 1.0, 0.6
PERIOD_RANGE = (1.8, 2.2)
LEVELS = [0, 1, 2, 3]


def compute_rbf(A, B, length_scale):
    return np.exp(-cdist(A / length_scale, B / length_scale, "sqeuclidean") / 2)


def compute_matern32(A, B, length_scale):
    r = 3**0.5 * cdist(A / length_scale, B / length_scale)
    return (1 + r) * np.exp(-r)


def compute_periodic(A, B, period, length_scale):
    sines = np.sin(np.pi * (A[:, None] - B) / period)
    return np.exp(-2 * (sines**2).sum(axis=-1) / length_scale**2)


def compute_linear(A, B, center):
    return 1 + (A - center) @ (B - center).T


def sample_length_scale(rng, size=None):
    return rng.gamma(2, LENGTH_SCALE_PRIOR, size)


def sample_amplitude(rng):
    return rng.gamma(2, PRIOR_SCALE)


def sample_rbf(X, rng):
    """Like the next functions: return the hyperparameters, and the covariance of f at X."""
    length_scale, amplitude = sample_length_scale(rng, X.shape[1]), sample_amplitude(rng)
    covariance = amplitude**2 * compute_rbf(X, X, length_scale)
    return {"length_scale": length_scale, "amplitude": amplitude}, covariance


def sample_trend_and_season(X, rng):
    log_sd = np.ptp(np.log(PERIOD_RANGE)) / (2 * stats.norm.ppf(0.975))
    period, length_scale = (
        stats.gmean(PERIOD_RANGE) * rng.lognormal(0, log_sd),
        sample_length_scale(rng),
    )
    trend, season = sample_amplitude(rng), sample_amplitude(rng)
    covariance = trend**2 * compute_linear(X, X, X.mean(axis=0))
    covariance += season**2 * compute_periodic(X, X, period, length_scale)
    truth = {"periodic_period": period, "periodic_length_scale": length_scale}
    return truth | {"linear_amplitude": trend, "periodic_amplitude": season}, covariance


def sample_sum_of_products(X, rng):
    A, B = X[:, :1], X[:, 1:]
    rough, smooth = sample_length_scale(rng, 2)
    main, interaction = sample_amplitude(rng), sample_amplitude(rng)
    covariance = main**2 * compute_matern32(A, A, rough)
    covariance += interaction**2 * compute_linear(A, A, A.mean()) * compute_rbf(B, B, smooth)
    truth = {"matern_length_scale": rough, "rbf_length_scale": smooth}
    return truth | {"matern_amplitude": main, "linear_rbf_amplitude": interaction}, covariance


def sample_gaussian(eta, rng):
    """Like the next functions: return the family's parameters, and y."""
    sigma = abs(rng.normal(0, SIGMA_SCALE))
    return {"sigma": sigma}, rng.normal(eta, sigma)


def sample_student_t(eta, rng):
    sigma, prior = abs(rng.normal(0, SIGMA_SCALE)), stats.gamma(2, scale=10)
    nu = prior.isf(rng.random() * prior.sf(1))
    return {"sigma": sigma, "nu": nu}, eta + sigma * rng.standard_t(nu, len(eta))


def sample_poisson(eta, rng):
    return {}, rng.poisson(np.exp(eta))


def sample_binary(eta, rng):
    return {}, 1 * (rng.random(len(eta)) < special.expit(eta))


def sample_ordered(eta, rng):
    cutpoints = np.sort(rng.normal(0, INTERCEPT_SCALE, len(LEVELS) - 1))
    cutpoints -= cutpoints.mean()
    return {"cutpoints": cutpoints}, np.digitize(eta + rng.logistic(size=len(eta)), cutpoints)


@dataclass
class Case:
    X: np.ndarray
    sample_kernel: Callable
    sample_outcome: Callable
    settings: dict = field(default_factory=dict)

    @property
    def y(self):
        return self.simulate(np.random.default_rng(0))[1]

    @property
    def is_classifier(self):
        return self.sample_outcome in (sample_binary, sample_ordered)

    def build_estimator(self, **overrides):
        settings = {
            "kernel": "rbf",
            "prior_scale": PRIOR_SCALE,
            "length_scale_prior": LENGTH_SCALE_PRIOR,
            "intercept_scale": INTERCEPT_SCALE,
            "standardize": False,
        }
        if self.is_classifier:
            return skbayes.GPClassifier(**settings | self.settings | overrides)
        return skbayes.GPRegressor(sigma_scale=SIGMA_SCALE, **settings | self.settings | overrides)

    def simulate(self, rng):
        """Return the true values by their names in `idata_`, and y."""
        truth, y = self.sample_prior(rng)
        # Selecting on y alone leaves each posterior as it is.
        return self.simulate(rng) if self.is_classifier and len(set(y)) < 2 else (truth, y)

    def sample_prior(self, rng):
        is_missing = np.isnan(self.X)
        X = np.where(is_missing, np.nanmean(self.X, axis=0), self.X)
        indicators = is_missing[:, is_missing.any(axis=0)]
        truth, covariance = self.sample_kernel(np.hstack([X, indicators]), rng)
        truth["intercept"] = rng.normal(0, INTERCEPT_SCALE)
        mean = np.full(len(X), truth["intercept"])
        eta = rng.multivariate_normal(mean, covariance, method="eigh")
        if self.settings.get("approximation") != "inducing":  # else it is at other rows
            truth["f"] = eta
        if indicators.size:
            truth["missing_sd"] = abs(rng.normal(size=indicators.shape[1]))
            eta = rng.normal(eta, np.sqrt(indicators @ truth["missing_sd"] ** 2))
        parameters, y = self.sample_outcome(eta, rng)
        return truth | parameters, y


def build_cases():
    rng = np.random.default_rng(0)
    line, plane, tall = (rng.uniform(-2, 2, shape) for shape in ((30, 1), (30, 2), (150, 1)))
    incomplete = np.where(np.arange(30)[:, None] % 4, line, np.nan)
    season = {"kernel": Linear() + Periodic(period_range=PERIOD_RANGE)}
    products = {"kernel": Matern(features=[0]) + Linear(features=[0]) * RBF(features=[1])}
    inducing = {"approximation": "inducing"}
    return {
        "GP gaussian": Case(line, sample_rbf, sample_gaussian),
        "GP gaussian, inducing points": Case(tall, sample_rbf, sample_gaussian, inducing),
        "GP gaussian, missing values": Case(incomplete, sample_rbf, sample_gaussian),
        "GP gaussian, trend and season": Case(
            line, sample_trend_and_season, sample_gaussian, season
        ),
        "GP student_t": Case(line, sample_rbf, sample_student_t, {"family": "student_t"}),
        "GP poisson": Case(line, sample_rbf, sample_poisson, {"family": "poisson"}),
        "GP ordered": Case(line, sample_rbf, sample_ordered, {"levels": LEVELS}),
        "GP binary, sum of products": Case(plane, sample_sum_of_products, sample_binary, products),
    }


CASES = build_cases()
