"""Choosing which products of basis functions represent the interactions of many columns.

With k_j the kernel of column j, the prior covariance of the predictor is

    scale_1^2 sum k_j  +  scale_2^2 sum k_i k_j  +  scale_3^2 sum k_i k_j k_l.

A pilot finds the mode of its hyperparameters, under a Gaussian likelihood on a sample of the rows.
The products with the largest prior variance at that mode are kept. So y selects columns and their
roughness, and never a single product for how well it fits.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from skbayes._data.dataset import Dataset
from skbayes._data.moments import clip_outliers, compute_moments, compute_sd_or_one
from skbayes._lazy import optimize
from skbayes._model.families.base import Family
from skbayes._model.links import Identity

PRODUCT_COUNTS = (128, 256, 512)  # few sizes, so that folds share a compiled program
# Products times contrasts between classes are limited in all, and for each row.
MAX_COEF_COUNT, MAX_COEF_COUNT_PER_ROW = 2048, 4
# Products are kept until the next one would have less than this many degrees of freedom.
MIN_DEGREES_OF_FREEDOM = 0.01
MAX_PILOT_ROW_COUNT, MAX_PILOT_SIZE = 640, 1.5e7  # the latter is columns times rows squared
MAX_FACTOR_COUNTS = {2: 256, 3: 48}  # of the functions, by prior variance, that products may use
# The pilot's priors are log-normal. Their longer tails concentrate the products on the columns
# that matter, which predicts better than the mode under the model's own priors does.
RELEVANCE_LOG_SD, SCALE_LOG_SD = 1.0, 1.0
ROUGHNESS_LOG_SD = 0.28
ORDER_SCALES = np.array([0.7, 0.4, 0.05])  # the prior medians, for main effects, pairs and triples


class Functions(NamedTuple):
    """The basis functions of all columns. The log sd of one is `log_sd + decay / roughness`."""

    positions: np.ndarray  # of each function's column, increasing
    log_sd: np.ndarray
    decay: np.ndarray


def get_shrinkage(class_shape: tuple[int, ...]) -> float:
    """The factor by which the priors of the hyperparameters are narrowed.

    Under softmax one value serves all contrasts between classes, so it has the prior of the
    geometric mean of a value for each. A wider one mixes several times slower on separable classes.
    """
    return _count_contrasts(class_shape) ** -0.5


def _count_contrasts(class_shape: tuple[int, ...]) -> int:
    return max(math.prod(class_shape) - 1, 1)


def correlate_roughness(z: Any, exponent: float = 1.0) -> Any:
    """The log roughness of each column, from standard normal `z`. An `exponent` of -1 inverts it.

    Half of its variance is common to all columns, so that they inform each other.
    """
    return ROUGHNESS_LOG_SD**exponent * (z + ((1 + z.shape[0]) ** (exponent / 2) - 1) * z.mean())


def count_products(positions: np.ndarray, max_order: int) -> float:
    # The coefficients of this polynomial are the elementary symmetric sums of the basis sizes.
    return float(np.poly(-np.bincount(positions).astype(float))[2 : max_order + 1].sum())


def list_products(indices: np.ndarray, positions: np.ndarray, order: int) -> np.ndarray:
    """(products, 3): the sets of `order` functions of distinct columns, padded with -1."""
    products = np.array(list(combinations(np.sort(indices).tolist(), order)), int)
    products = products.reshape(-1, order)
    products = products[(np.diff(positions[products], axis=1) > 0).all(axis=1)]
    return np.pad(products, [(0, 0), (0, 3 - order)], constant_values=-1)


def select_products(
    functions: Functions, rows: Dataset, family: Family, max_order: int
) -> np.ndarray:
    """`rows` has the values of the functions as `basis`, and `y` and `weight`."""
    rows = rows.merge_rows()[0]  # so that the result does not depend on the order of the rows
    total, column_count = rows["weight"].sum(), functions.positions[-1] + 1
    sample_size = min(MAX_PILOT_ROW_COUNT, int(math.sqrt(MAX_PILOT_SIZE / column_count)))
    if rows.row_count > sample_size:
        rows = rows.take_rows(np.linspace(0, rows.row_count - 1, sample_size).astype(int))
    targets, shrinkage = _create_targets(rows, family), get_shrinkage(family.class_shape)
    pilot = _Pilot(functions, rows["basis"], targets, rows["weight"], max_order, shrinkage)
    start, options = np.zeros(2 * column_count + 4), {"maxfun": 20, "ftol": 1e-4}
    mode = optimize.minimize(pilot.evaluate, start, jac=True, method="L-BFGS-B", options=options).x
    variances, order_variances, noise_variance = pilot.compute_variances(mode)

    ranking, candidates, candidate_variances = np.argsort(-variances, kind="stable"), [], []
    for order in range(2, max_order + 1):
        products = list_products(ranking[: MAX_FACTOR_COUNTS[order]], functions.positions, order)
        candidates.append(products)
        candidate_variances.append(
            order_variances[order - 1] * variances[products[:, :order]].prod(1)
        )
    degrees = np.concatenate(candidate_variances) * total / noise_variance
    useful_count = (degrees > MIN_DEGREES_OF_FREEDOM).sum()
    budget = min(MAX_COEF_COUNT, MAX_COEF_COUNT_PER_ROW * total)
    budget = max(budget / _count_contrasts(family.class_shape), PRODUCT_COUNTS[0])
    sizes = [size for size in PRODUCT_COUNTS if size <= budget]
    count = next((size for size in sizes if size >= useful_count), sizes[-1])
    return np.vstack(candidates)[np.sort(np.argsort(-degrees, kind="stable")[:count])]


def _create_targets(rows: Dataset, family: Family) -> np.ndarray:
    """(rows, outputs) of mean 0 and variance 1, roughly on the scale of the predictor."""
    y, weight = rows["y"], rows["weight"]
    if family.class_shape:
        targets = np.equal.outer(y, np.unique(y)).astype(float)
    elif isinstance(family.link, Identity) and not getattr(family, "is_nonnegative", False):
        targets = clip_outliers(y[:, None].astype(float), weight)
    else:
        codes = np.unique(y, return_inverse=True)[1]
        shares = np.bincount(codes, weight) / weight.sum()
        targets = special.ndtri(shares.cumsum() - shares / 2)[codes, None]
    mean, variance = compute_moments(targets, weight)
    return (targets - mean) / compute_sd_or_one(variance.mean())


class _Pilot:
    """The negative log posterior of the standardized log hyperparameters."""

    def __init__(
        self,
        functions: Functions,
        basis: np.ndarray,
        targets: np.ndarray,
        weight: np.ndarray,
        max_order: int,
        shrinkage: float,
    ) -> None:
        self.functions, self.targets, self.weight = functions, targets, weight
        # Of the entries of a point. The last one is for the noise.
        self.prior_sd = np.append(np.full(2 * functions.positions[-1] + 5, shrinkage), 1)
        self.order_mask = np.arange(3) < max_order
        starts = np.flatnonzero(np.diff(functions.positions)) + 1
        self.indices = np.split(np.arange(basis.shape[1]), starts)
        self.bases = [basis[:, index].astype(np.float32) for index in self.indices]

    def compute_exponents(self, point: np.ndarray) -> np.ndarray:
        """1 / roughness, for each column."""
        return np.exp(-correlate_roughness(point[len(self.bases) : -4]).clip(-2, 2))

    def compute_variances(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Of each function's coefficient, of each order, and of the noise."""
        positions, relevance = self.functions.positions, point[: len(self.bases)].clip(-5, 5)
        log_sd = self.functions.log_sd + RELEVANCE_LOG_SD * relevance[positions]
        log_sd += self.functions.decay * self.compute_exponents(point)[positions]
        scales = ORDER_SCALES * np.exp(SCALE_LOG_SD * point[-4:-1].clip(-5, 5)) * self.order_mask
        return np.exp(2 * log_sd), scales**2, 1e-3 + 0.25 * math.exp(4 * min(point[-1], 2))

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        variances, order_variances, noise_variance = self.compute_variances(point)
        kernels = [
            (basis * variances[index].astype(np.float32)) @ basis.T
            for basis, index in zip(self.bases, self.indices, strict=True)
        ]
        sums = np.zeros((3, *kernels[0].shape), np.float32)  # elementary symmetric, by order
        for kernel in kernels:
            sums[2] += sums[1] * kernel
            sums[1] += sums[0] * kernel
            sums[0] += kernel
        noise = noise_variance / self.weight
        covariance = np.tensordot(order_variances, sums, 1) + 1 + np.diag(noise)
        L, is_singular = linalg.lapack.dpotrf(covariance, lower=1)
        if is_singular:  # by rounding, far from the mode
            return 1e9 + point @ point, 2 * point
        solved, output_count = linalg.cho_solve((L, True), self.targets), self.targets.shape[1]
        inverse = linalg.lapack.dpotri(L, lower=1)[0]
        value = (self.targets * solved).sum() / 2 + output_count * np.log(np.diag(L)).sum()

        # Twice the gradient with respect to the covariance.
        G = (output_count * (inverse + np.tril(inverse, -1).T) - solved @ solved.T).astype("f4")
        first, second, third = order_variances.astype(np.float32)
        constant = G * (first + second * sums[0] + third * sums[1])
        linear, quadratic = G * (second + third * sums[0]), G * third
        by_function = variances * np.concatenate(
            [
                ((constant - kernel * (linear - kernel * quadratic)) @ basis * basis).sum(axis=0)
                for kernel, basis in zip(kernels, self.bases, strict=True)
            ]
        )
        positions = self.functions.positions
        by_decay = np.bincount(positions, by_function * self.functions.decay)
        gradients = (
            RELEVANCE_LOG_SD * np.bincount(positions, by_function),
            -correlate_roughness(self.compute_exponents(point) * by_decay),
            SCALE_LOG_SD * order_variances * np.einsum("ij,kij->k", G, sums),
            [2 * np.diag(G) @ (noise - 1e-3 / self.weight)],
        )
        prior_gradient = point / self.prior_sd**2
        return value + point @ prior_gradient / 2, np.concatenate(gradients) + prior_gradient


def stack_functions(sds: Sequence[np.ndarray], is_curved: Sequence[bool]) -> Functions:
    """From each column's `ColumnBasis.sd`. Roughness changes how fast a spline's sds decay."""
    logs = [np.log(sd) for sd in sds]
    decay = np.concatenate([(v - v[0]) * flag for v, flag in zip(logs, is_curved, strict=True)])
    positions = np.repeat(np.arange(len(sds)), [len(sd) for sd in sds])
    return Functions(positions, np.concatenate(logs) - decay, decay)
