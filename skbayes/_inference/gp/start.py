"""A first pilot estimate, from a Gaussian regression of the linked outcome on a few rows.

The marginal likelihood often has several modes: a short length scale with little noise against a
long one with much, and any number of periods. Chains do not cross between those that differ much,
so they start in the one that has the most mass.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from skbayes._backend.lowering import lower_model
from skbayes._backend.padding import get_padded_row_count
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import clip_outliers
from skbayes._inference.gp.collapsed import collapse_model, restore_latent
from skbayes._inference.gp.estimate import PilotEstimate, Sites
from skbayes._inference.gp.inducing_points import get_first_rows, set_inducing_points
from skbayes._inference.gp.modes import Mode, find_mode
from skbayes._inference.gp.periodogram import find_periods
from skbayes._mcmc.whitening import AffineMap
from skbayes._model.component import Dims
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.gp_collapsed import CollapsedModel
from skbayes._model.kernels.factors import PeriodicFactor
from skbayes._model.links import Identity, Log
from skbayes._model.model import Model
from skbayes._model.predictor import Predictor
from skbayes._model.terms.base import Term
from skbayes._model.terms.gaussian_process import (
    REGRESSION_SIGMA_FLOOR,
    GaussianProcessTerm,
    get_gp_term,
)
from skbayes._model.terms.gp_companions import MissingNoiseTerm
from skbayes._posterior.block import BLOCK_ROW_COUNT
from skbayes._posterior.gp import GPPosterior
from skbayes._posterior.gp_collapsed import is_collapsible
from skbayes._posterior.posterior import Posterior

POINT_COUNT, CLUSTER_COUNT, CLUSTER_SIZE = 256, 4, 16
PERIODOGRAM_ROW_COUNT = 4000
# Each start's length scales, in prior sds from the median, and its noise, in sds of the outcome.
STARTS = ((0.0, 0.4), (-1.5, 0.1))


def create_estimate(model: Model, data: Dataset, rng: np.random.Generator) -> PilotEstimate:
    term = get_gp_term(model)
    estimate = PilotEstimate.from_prior(term, data)
    if has_class_sites(model) and "period" not in term.kernel.roles:
        return estimate
    outcome = data.with_rows(y=_link_outcome(model, data))
    if not is_collapsible(model):
        unit = data["f_unit"]
        outcome = outcome.with_constants(
            sigma_scale=unit, sigma_floor=REGRESSION_SIGMA_FLOOR * unit
        )
    surrogate, subset = _create_surrogate(model, outcome, rng)
    collapsed, rows = collapse_model(surrogate, subset)
    mode = _search_modes(collapsed, rows, outcome, estimate, rng)
    estimate = estimate.with_joint_map(mode.affine)
    draws = restore_latent(collapsed, rows, mode.variables, None)
    compute_mean = GPPosterior(surrogate, subset, draws).prepare_mean()
    eta = np.concatenate([compute_mean(block) for block in _split_rows(data)])
    if has_class_sites(model):
        return estimate._replace(nuisance=AffineMap(np.zeros(0), np.eye(0)))
    if not is_collapsible(model):
        terms = _KnownPredictor(), *model.predictor.terms[1:]
        known = data.with_rows(eta=eta[:, 0]).pad_rows(get_padded_row_count(data.row_count))
        mode = find_mode(Model(model.family, (Predictor(terms),)), known)
        estimate = estimate._replace(nuisance=mode.affine)
    sites = Sites.from_likelihood(Posterior(model, data, mode.variables), eta)
    return estimate._replace(sites=sites)


def has_class_sites(model: Model) -> bool:
    """Whether the likelihood is that of `Sites.from_draws`."""
    return model.family.is_classification and not model.family.dims


def _split_rows(data: Dataset) -> list[Dataset]:
    starts = range(0, data.row_count, BLOCK_ROW_COUNT)
    return [data.take_rows(slice(start, start + BLOCK_ROW_COUNT)) for start in starts]


def _link_outcome(model: Model, data: Dataset) -> np.ndarray:
    """Roughly the eta that each row alone suggests."""
    family: Any = model.family
    y, link = data["y"], family.link
    if is_collapsible(model):
        return link.apply(y)
    if family.class_shape:
        return np.where(y == family.compute_class_shares(data).argmax(), 2.0, -2.0)
    if family.is_classification:
        shares = family.compute_class_shares(data)
        return 1.5 * special.logit((shares.cumsum() - shares / 2).clip(1e-3, 1 - 1e-3))[y]
    if family.is_discrete and not isinstance(link, Identity):  # half a count keeps it finite
        margin = 0.5 / data.row_arrays.get("denominator", 1)
        y = y + margin if isinstance(link, Log) else (y + margin) / (1 + 2 * margin)
    return clip_outliers(link.apply(y)[:, None], data["weight"])[:, 0]


def _create_surrogate(
    model: Model, data: Dataset, rng: np.random.Generator
) -> tuple[Model, Dataset]:
    """An exact Gaussian model of some points. A few clusters among them show the short scales."""
    term, rows = replace(get_gp_term(model), class_shape=()), get_first_rows(data)
    if len(rows) > POINT_COUNT:
        X, priority = term.scale_rows(data["X"][rows], data), rng.random(len(rows))
        for center in rng.choice(X, CLUSTER_COUNT):
            priority[((X - center) ** 2).sum(axis=1).argpartition(CLUSTER_SIZE)[:CLUSTER_SIZE]] = -1
        rows = np.sort(rows[priority.argsort()[:POINT_COUNT]])
    noise = [other for other in model.terms if isinstance(other, MissingNoiseTerm)]
    surrogate = Model(Gaussian(), (Predictor((term, *noise)),))
    surrogate, data = set_inducing_points(surrogate, data, rows, is_exact=True)
    return surrogate, data.take_rows(np.flatnonzero(data["inducing_index"] >= 0))


def _search_modes(
    model: CollapsedModel,
    rows: Dataset,
    data: Dataset,
    estimate: PilotEstimate,
    rng: np.random.Generator,
) -> Mode:
    """Try the candidates of one period after another, and then each of `STARTS`."""
    size, count = lower_model(model, rows.arrays).size, len(estimate.mean)
    center, steps = np.append(estimate.mean, np.zeros(size - count)), np.full(size, 0.5)
    log_sds = np.zeros(size)
    log_sds[: estimate.kernel_size] = model.term.kernel.get_prior_scales(data, "log_sd")
    is_length_scale = np.pad(estimate.roles == "length_scale", (0, size - count))

    def find_from(start: tuple[float, float]) -> Mode:
        position = center + start[0] * log_sds * is_length_scale
        position[count] = np.log(start[1] * data["f_unit"] / data["sigma_scale"])
        return find_mode(model, rows, AffineMap(position, np.diag(steps)))

    sample = data.take_rows(rng.permutation(data.row_count)[:PERIODOGRAM_ROW_COUNT])
    covariates = model.term.scale_rows(sample["X"], data)
    modes: list[Mode] = []
    fixed, sampled = _list_periods(model.term)

    def list_candidates(index: int) -> np.ndarray:
        column = sampled[index]
        known = [np.exp(center[i]) for i in sampled if i < index and sampled[i] == column]
        bounds = np.exp(estimate.mean[index] + special.ndtri([0.025, 0.975]) * log_sds[index])
        x, known = sample["X"][:, column], known + fixed.get(column, [])
        return np.log(find_periods(x, sample["y"], covariates, known, bounds))

    def set_period(index: int, log_period: float) -> None:
        extent = max(np.ptp(sample["X"][:, sampled[index]]), np.exp(log_period))
        center[index], steps[index] = log_period, 0.03 * np.exp(log_period) / extent

    for index in sampled:
        set_period(index, list_candidates(index)[0])
    for index in sampled:
        modes = []
        for candidate in (candidates := list_candidates(index)):
            set_period(index, candidate)
            modes.append(find_from(STARTS[0]))
        set_period(index, candidates[np.argmax([mode.log_mass for mode in modes])])
    modes += map(find_from, STARTS[bool(modes) : len(STARTS) if is_length_scale.any() else 1])
    return max(modes, key=lambda mode: mode.log_mass)


def _list_periods(term: GaussianProcessTerm) -> tuple[dict[int, list[float]], dict[int, int]]:
    """The fixed periods by design column, and each sampled one's column by index in the vector."""
    fixed: dict[int, list[float]] = {}
    columns: list[int] = []
    for factor in getattr(term.kernel, "factors", ()):
        if isinstance(factor, PeriodicFactor) and factor.is_period_fixed:
            for column, period in zip(factor.indices, factor.settings["period"], strict=False):
                fixed.setdefault(column, []).append(period)
        elif isinstance(factor, PeriodicFactor):
            columns += factor.indices[: factor.period_count]
    indices = np.flatnonzero(term.kernel.roles == "period").tolist()
    return fixed, dict(zip(indices, columns, strict=True))


@dataclass(frozen=True, kw_only=True)
class _KnownPredictor(Term):
    """In place of f, it leaves the posterior of the family's and the other terms' parameters."""

    name = "known_predictor"

    @classmethod
    def create(cls, *arguments: Any) -> None:
        return None

    @property
    def dims(self) -> Dims:
        return {}

    def build_parameters(self, context: Any) -> Arrays:
        return {}

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        return data["eta"]

    def describe_priors(self, *arguments: Any) -> list[Any]:
        return []
