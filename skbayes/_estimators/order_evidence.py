"""How well each order of the classes fits the data, by point estimates that need no sampling."""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from skbayes._data.table import Table
from skbayes._estimators.order_features import build_features, select_rows
from skbayes._lazy import optimize, stats

MAX_ENUMERATED_CLASS_COUNT = 7

type Order = tuple[int, ...]  # class indices, lowest first


class OrderFit(NamedTuple):
    probabilities: np.ndarray  # (rows, classes), by class index
    log_likelihood: np.ndarray  # (rows,)


class Advantage(NamedTuple):
    """Of one fit over another. Vuong's (1989) z allows for overfitting and misspecification."""

    log_ratio: float
    z_score: float


@dataclass(frozen=True)
class OrderEvidence:
    features: np.ndarray  # standardized
    codes: np.ndarray  # class indices
    weight: np.ndarray
    shares: np.ndarray  # of the weight, by class
    explained: np.ndarray  # (classes, classes): the quadratic form from class scores to R^2

    @classmethod
    def from_table(cls, table: Table, codes: np.ndarray, weight: np.ndarray) -> Self:
        rows = select_rows(codes)
        codes, weight = codes[rows], weight[rows]
        features, total = build_features(table.take_rows(rows), codes, weight), weight.sum()
        weighted = features * weight[:, None]
        sums = np.eye(codes.max() + 1)[codes].T @ weighted
        gram = features.T @ weighted + _get_penalty(features) * np.eye(features.shape[1])
        explained = sums @ np.linalg.solve(gram, sums.T) / total
        return cls(features, codes, weight, np.bincount(codes, weight) / total, explained)

    def compute_r2(self, orders: np.ndarray) -> np.ndarray:
        """For each order, of a linear regression on the classes' normal scores."""
        shares = self.shares[orders]
        bounds = np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0))).clip(0, 1)
        scores = np.empty(orders.shape)
        means = -np.diff(stats.norm.pdf(special.ndtri(bounds))) / shares
        np.put_along_axis(scores, orders, means, axis=1)
        return ((scores @ self.explained) * scores).sum(axis=1) / (scores**2 @ self.shares)

    def propose_order(self) -> Order:
        """The order with the largest R^2; for many classes, that of the first discriminant."""
        if len(self.shares) <= MAX_ENUMERATED_CLASS_COUNT:
            orders = np.array([p for p in permutations(range(len(self.shares))) if p[0] < p[-1]])
            return tuple(orders[self.compute_r2(orders).argmax()].tolist())
        scale = np.sqrt(self.shares)
        direction = np.linalg.eigh(self.explained / np.outer(scale, scale))[1][:, -1]
        order = np.argsort(direction / scale).tolist()
        return tuple(min(order, order[::-1]))

    def fit_order(self, order: Order) -> OrderFit:
        """A cumulative logit model with a ridge penalty, at its mode."""
        class_ranks, count = np.argsort(order), len(order) - 1
        ranks, penalty = class_ranks[self.codes], _get_penalty(self.features)
        total, features, weight = self.weight.sum(), self.features, self.weight

        def unpack(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            increments = np.append(parameters[0], np.exp(parameters[1:count]))
            bounds = np.concatenate([[-np.inf], increments.cumsum(), [np.inf]])
            return increments, bounds, features @ parameters[count:]

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            (increments, bounds, eta), slopes = unpack(parameters), parameters[count:]
            lower, upper = (special.expit(bounds[r] - eta) for r in (ranks, ranks + 1))
            probability = upper - lower + 1e-12
            by_lower, by_upper = (weight * p * (1 - p) / probability for p in (lower, upper))
            by_cutpoint = np.bincount(ranks, by_lower)[1:] - np.bincount(ranks, by_upper)[:-1]
            by_increment = by_cutpoint[::-1].cumsum()[::-1] * np.append(1, increments[1:])
            gradient = np.append(by_increment, (by_upper - by_lower) @ features + penalty * slopes)
            loss = penalty * slopes @ slopes / 2 - weight @ np.log(probability)
            return loss / total, gradient / total

        cutpoints = special.logit(self.shares[list(order)].cumsum()[:-1].clip(1e-9, 1 - 1e-9))
        log_increments = np.log(np.diff(cutpoints).clip(1e-9))
        start = np.concatenate([cutpoints[:1], log_increments, np.zeros(features.shape[1])])
        limits = optimize.Bounds(-30, 30)
        result = optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=limits)
        _, bounds, eta = unpack(result.x)
        probabilities = np.diff(special.expit(bounds - eta[:, None]))[:, class_ranks]
        own = probabilities[np.arange(len(ranks)), self.codes]
        return OrderFit(probabilities, np.log(own + 1e-12))

    def compute_advantage(self, fit: OrderFit, other: OrderFit) -> Advantage:
        difference = fit.log_likelihood - other.log_likelihood
        log_ratio = float(self.weight @ difference)
        variance = self.weight @ (difference - log_ratio / self.weight.sum()) ** 2
        return Advantage(log_ratio, log_ratio / float(np.sqrt(variance + 1e-12)))

    def compute_distance(self, fit: OrderFit, other: OrderFit) -> float:
        """The mean total variation distance between the two fits' predictions."""
        distances = abs(fit.probabilities - other.probabilities).sum(axis=1) / 2
        return float(np.average(distances, weights=self.weight))


def _get_penalty(features: np.ndarray) -> float:
    """The precision of a slope, for a prior sd of the predictor of 3."""
    return max(features.shape[1], 1) / 9
