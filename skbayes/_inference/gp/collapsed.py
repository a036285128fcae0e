"""Sampling a GP with a Gaussian likelihood: NUTS on the hyperparameters, then f exactly."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from skbayes._backend.lowering import lower_model
from skbayes._backend.padding import get_padded_row_count
from skbayes._data.dataset import Arrays, Dataset
from skbayes._inference.gp.covariance import compute_cholesky, compute_covariance, sum_over_rows
from skbayes._inference.gp.estimate import PilotEstimate, Sites
from skbayes._inference.gp.modes import MappedDensity, Mode, find_mode
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.sampler import Run, SamplerSettings, sample
from skbayes._mcmc.whitening import WhiteningAdapter
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.gp_collapsed import (
    CollapsedModel,
    ExactModel,
    FixedBasisModel,
    LowRankModel,
    ReducedModel,
)
from skbayes._model.model import Model
from skbayes._model.terms.gaussian_process import get_gp_term
from skbayes._posterior.gp import GPPosterior
from skbayes._posterior.gp_collapsed import center_outcome, map_draws, merge_points

MAX_PATTERN_COUNT = 64  # of missing entries; a fixed basis has a Gram matrix for each
MAX_LONG_PATH_COST = 1e5  # of a gradient; 64 inducing points are just below it
MAX_REDUCED_CONDITION_NUMBER = 1e8  # of the basis's Gram matrix, which `_reduce_rows` inverts


class _ShortPathAdapter(WhiteningAdapter):
    """For expensive gradients. A quarter period already decorrelates a nearly normal posterior."""

    @property
    def nuts(self) -> NUTSKernel:
        return replace(super().nuts, path_length=1.7)


def collapse_model(model: Model, data: Dataset) -> tuple[CollapsedModel, Dataset]:
    term = get_gp_term(model)
    if term.is_exact:
        return ExactModel(Gaussian(), model.predictors), merge_points(model, data)
    names = [name for name in ("X", "weight", "missingness") if name in data]
    rows = {name: data[name] for name in names} | {"y": center_outcome(model, data)}
    data = Dataset(rows, data.constants)
    if term.has_fixed_basis:
        grams = _compute_grams(model, data)
        if (reduced := _reduce_rows(grams)) is not None:
            return ReducedModel(Gaussian(), model.predictors), reduced
        return FixedBasisModel(Gaussian(), model.predictors), grams
    padded = data.pad_rows(get_padded_row_count(data.row_count))
    return LowRankModel(Gaussian(), model.predictors), padded


def find_patterns(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The distinct patterns of missing entries, and each row's index among them."""
    if "missingness" not in data:
        return np.zeros((1, 0)), np.zeros(data.row_count, int)
    return np.unique(data["missingness"], axis=0, return_inverse=True)


def _compute_grams(model: Model, data: Dataset) -> Dataset:
    term, basis, (patterns, index) = (
        get_gp_term(model),
        data["basis_hyperparameters"],
        find_patterns(data),
    )
    points = term.scale_rows(data["inducing_points"][data["inducing_mask"] > 0], data)
    factor = compute_cholesky(term, points, basis), True

    def compute_part(part: slice) -> np.ndarray:
        cross = compute_covariance(
            term.kernel, points, term.scale_rows(data["X"][part], data), basis
        )
        design = np.zeros((cross.shape[1], term.inducing_count + 2))
        design[:, 0], design[:, -1] = 1, data["y"][part]
        design[:, 1 : 1 + len(points)] = linalg.cho_solve(factor, cross).T
        design *= np.sqrt(data["weight"][part, None])
        groups = (design[index[part] == pattern] for pattern in range(len(patterns)))
        return np.array([rows.T @ rows for rows in groups])

    rows = {"grams": sum_over_rows(compute_part, data.row_count)}
    rows["weight"] = np.bincount(index, data["weight"])
    return Dataset(rows | ({"missingness": patterns} if patterns.size else {}), data.constants)


def _reduce_rows(data: Dataset) -> Dataset | None:
    """The data of a `ReducedModel`, from those of a `FixedBasisModel`; None if it has none."""
    if "missingness" in data:
        return None
    gram, mask, outer = data["grams"][0], data["inducing_mask"], [0, -1]
    inner = gram[1:-1, 1:-1] + np.diag(1 - mask) * gram[1, 1]
    values = np.linalg.eigvalsh(inner)
    if values[0] * MAX_REDUCED_CONDITION_NUMBER < values[-1]:
        return None
    root = linalg.lapack.dtrtri(linalg.cholesky(inner))[0]
    projected = root.T @ gram[1:-1, outer]
    # Of the residuals of 1 and y. Those of 1 are nearly 0, and give the last estimate.
    residual = gram[np.ix_(outer, outer)] - projected.T @ projected
    norm = np.sqrt(max(residual[0, 0], 1e-14 * gram[0, 0]))
    ones, y = np.vstack([root @ projected, [norm, residual[0, 1] / norm]]).T
    root = linalg.block_diag(root, 1.0)
    constants = {
        "reduced_y": y,
        "reduced_ones": ones,
        "reduced_root": root,
        "reduced_covariance": root @ root.T,
        "squares": np.asarray(max(residual[1, 1] - y[-1] ** 2, 0.0)),
    }
    return Dataset({"weight": data["weight"]}, data.constants | constants)


def restore_latent(
    collapsed: CollapsedModel, data: Dataset, draws: Arrays, rng: np.random.Generator | None
) -> Arrays:
    """`draws` (..., draws) with f, the weights and the intercept: their means without an `rng`."""
    count = collapsed.term.inducing_count
    shape = 2, count + 1, draws["sigma"].size
    noise = np.zeros(shape) if rng is None else rng.standard_normal(shape)
    values = map_draws(CollapsedModel.sample_latent, collapsed, data, draws, noise)
    intercept = {"intercept": values[0]} if collapsed.term.has_intercept else {}
    return draws | intercept | {"f": values[1 : count + 1], "weights": values[count + 1 :]}


def estimate_collapsed(model: Model, data: Dataset, estimate: PilotEstimate) -> PilotEstimate:
    """What a pilot run would find, from the posterior's mode."""
    collapsed, rows = collapse_model(model, data)
    mode = find_mode(collapsed, rows, estimate.get_joint_map())
    return _add_sites(model, data, rows, collapsed, estimate.with_joint_map(mode.affine), mode)


def _add_sites(
    model: Model,
    data: Dataset,
    rows: Dataset,
    collapsed: CollapsedModel,
    estimate: PilotEstimate,
    mode: Mode,
) -> PilotEstimate:
    posterior = GPPosterior(model, data, restore_latent(collapsed, rows, mode.variables, None))
    eta = posterior.map_training_rows(lambda block: block.mean, data)
    return estimate._replace(sites=Sites.from_likelihood(posterior, eta))


def sample_collapsed(
    model: Model,
    data: Dataset,
    estimate: PilotEstimate,
    settings: SamplerSettings,
    rng: np.random.Generator,
) -> tuple[Run, PilotEstimate]:
    collapsed, rows = collapse_model(model, data)
    mode, count = (
        find_mode(collapsed, rows, estimate.get_joint_map()),
        collapsed.term.inducing_count,
    )
    row_count = rows.row_count if type(collapsed) is LowRankModel else 0
    density = MappedDensity(lower_model(collapsed, rows.arrays))
    cost = (count + row_count) * count * (10 + count / 8)
    adapter = (_ShortPathAdapter if cost > MAX_LONG_PATH_COST else WhiteningAdapter)(density, cost)
    run, _ = sample(adapter, (rows.arrays, mode.affine), settings, rng)

    draws = GPPosterior.from_chains(model, data, run.draws).draws
    draws, shape = restore_latent(collapsed, rows, draws, rng), run.statistics["diverging"].shape
    run = run._replace(
        draws={k: draws[k].reshape(*draws[k].shape[:-1], *shape) for k in model.dims}
    )
    estimate = estimate.with_joint_map(mode.affine)
    if not collapsed.term.is_exact:  # only the check of the rank reads them
        estimate = _add_sites(model, data, rows, collapsed, estimate, mode)
    return run, estimate
