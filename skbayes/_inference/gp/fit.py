"""Fitting a GP: choosing its inducing points, and checking afterwards that they were enough."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skbayes._backend.devices import MAX_FLOAT32_WEIGHT
from skbayes._backend.lowering import lower_model
from skbayes._backend.padding import get_padded_row_count
from skbayes._backend.threads import get_thread_count
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.limits import check_count, check_memory
from skbayes._inference.gp.adaptation import MANY_ROWS, GPAdapter
from skbayes._inference.gp.collapsed import (
    MAX_PATTERN_COUNT,
    estimate_collapsed,
    find_patterns,
    sample_collapsed,
)
from skbayes._inference.gp.coordinates import GPTarget
from skbayes._inference.gp.estimate import PilotEstimate
from skbayes._inference.gp.inducing_points import (
    choose_inducing_rows,
    estimate_rank_errors,
    index_points,
    set_inducing_points,
)
from skbayes._inference.gp.start import create_estimate
from skbayes._inference.result import Fit
from skbayes._mcmc.sampler import Run, SamplerSettings, sample
from skbayes._model.model import Model
from skbayes._model.terms.gaussian_process import (
    DEFAULT_CONSTANTS,
    JITTER,
    REGRESSION_SIGMA_FLOOR,
    GaussianProcessTerm,
    get_gp_term,
)
from skbayes._posterior.gp import select_representative_draws
from skbayes._posterior.gp_collapsed import is_collapsible

RANKS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
INITIAL_RANK = 128
MAX_EXACT_POINT_COUNT = 5_000
# Mean error of a probability: the target when choosing a rank, and the maximum after the fit.
STRICT_TOLERANCES, LOOSE_TOLERANCES = (0.003, 0.005), (0.008, 0.01)
UNSTABLE_BASIS_MESSAGE = (
    "The length scales kept shrinking as the inducing points were refitted, so probabilities may "
    "be too smooth. Use a smaller `length_scale_prior`, or approximation='exact' on fewer rows."
)
# What an earlier fit added to the data.
FITTED_CONSTANTS = ("inducing_points", "inducing_mask", "basis_hyperparameters", "averaged_draws")


def fit_gp(
    model: Model,
    data: Dataset,
    approximation: str,
    settings: SamplerSettings,
    rng: np.random.Generator,
) -> Fit:
    constants = {k: v for k, v in data.constants.items() if k not in FITTED_CONSTANTS}
    # Rows that differ only in y are one point. With an inducing point each, jitter would fit them.
    rows = {name: values for name, values in data.row_arrays.items() if name != "inducing_index"}
    constants = {k: np.array(v) for k, v in DEFAULT_CONSTANTS.items()} | constants
    if "sigma_floor" in constants:
        constants["sigma_floor"] = np.asarray(REGRESSION_SIGMA_FLOOR * constants["f_unit"])
    data = Dataset(rows | {"point_index": index_points(data["X"])}, constants)
    search = _RankSearch(model, data, approximation, rng)
    fit = search.fit_low_rank(settings) or search.fit_exact(settings)

    f = (fit.run.draws["f"] - data["f_center"]) / data["f_unit"]
    averaged = select_representative_draws(f.reshape(*f.shape[:-2], -1))
    rows["inducing_index"] = fit.data["inducing_index"]
    return fit._replace(data=Dataset(rows, fit.data.constants | {"averaged_draws": averaged}))


class _RankSearch:
    """Fits at one set of inducing points after another. Each improves the pilot estimate."""

    def __init__(
        self, model: Model, data: Dataset, approximation: str, rng: np.random.Generator
    ) -> None:
        self.model, self.term, self.data = model, get_gp_term(model), data
        self.approximation, self.rng = approximation, rng
        self.point_count = count = int(data["point_index"][-1]) + 1
        self.ranks = [rank for rank in RANKS if rank < count] + [count] * (count <= RANKS[-1])
        self.estimate, self.is_collapsed = create_estimate(model, data, rng), is_collapsible(model)
        # A basis at one period would pin the sampled period to it.
        self.allows_fixed_basis = "period" not in self.estimate.roles and not (
            self.is_collapsed and len(find_patterns(data)[0]) > MAX_PATTERN_COUNT
        )

    def is_exact(self, rank: int) -> bool:
        # Measured: a low-rank fit at half of the points is no faster than the exact one.
        is_no_slower = self.approximation == "auto" and 2 * rank >= self.point_count
        return self.approximation == "exact" or is_no_slower

    def get_tolerances(self, rank: int) -> tuple[float, float]:
        # There a higher rank costs minutes, and barely lowers the loss.
        count = self.point_count
        is_expensive = count > MAX_EXACT_POINT_COUNT and rank >= max(256, 5e6 / count)
        is_expensive |= self.is_collapsed and rank >= 96  # every gradient factorizes
        return (
            LOOSE_TOLERANCES if is_expensive and self.approximation == "auto" else STRICT_TOLERANCES
        )

    def choose_rows(self, count: int) -> np.ndarray:
        return choose_inducing_rows(self.term, self.data, self.estimate, count, self.rng)

    def choose_next_rows(self, min_rank: int, rank: int) -> np.ndarray:
        """As few as the estimate says are enough, and at most a few times the last `rank`."""
        options = [option for option in self.ranks if min_rank <= option <= 3 * max(rank, 64)]
        rows = self.choose_rows(options[-1])
        # A pilot overestimates the length scales, hence the minimum step.
        shorter = self.estimate.shorten_length_scales_to_tail(min_log_step=0.1)
        errors = estimate_rank_errors(self.model, self.data, shorter, rows, self.rng)
        sufficient = (n for n in options if errors[n - 1] <= self.get_tolerances(n)[0])
        return rows[: next(sufficient, options[-1])]

    def prepare(
        self, rows: np.ndarray, basis: np.ndarray | None, settings: SamplerSettings
    ) -> tuple[Model, Dataset]:
        basis = basis if self.allows_fixed_basis else None
        is_exact = self.is_exact(len(rows))
        model, data = set_inducing_points(self.model, self.data, rows, is_exact, basis)
        advice = "Use fewer rows, classes, `chains` or `draws`."
        check_memory(_estimate_float_count(get_gp_term(model), data.row_count, settings), advice)
        return model, data

    def fit_at(self, rows: np.ndarray, basis: np.ndarray | None, settings: SamplerSettings) -> Fit:
        model, data = self.prepare(rows, basis, settings)
        sample_model = sample_collapsed if self.is_collapsed else sample_latent
        run, self.estimate = sample_model(model, data, self.estimate, settings, self.rng)
        return Fit(model, data, run)

    def run_pilot(
        self, rows: np.ndarray, basis: np.ndarray | None, settings: SamplerSettings
    ) -> None:
        settings = replace(settings, draws=4, tune=80, retry=False)
        if self.is_collapsed:
            self.estimate = estimate_collapsed(*self.prepare(rows, basis, settings), self.estimate)
        else:
            self.fit_at(rows, basis, settings)

    def fit_exact(self, settings: SamplerSettings) -> Fit:
        if self.approximation == "exact":
            term = replace(self.term, inducing_count=self.point_count, is_exact=True)
            size = _estimate_float_count(term, self.data.row_count, settings)
            advice = "Use approximation='auto', whose time and memory are linear in the rows."
            description = (
                f"approximation='exact' would need about {8e-9 * size:,.1f} GB of memory. The "
                "number of distinct rows is"
            )
            check_count(description, self.point_count, MAX_EXACT_POINT_COUNT, advice)
            check_memory(size, advice)
        return self.fit_at(self.choose_rows(self.point_count), None, settings)

    def fit_low_rank(self, settings: SamplerSettings) -> Fit | None:
        """Pilots, then full fits until one passes its checks. None if the exact fit is better."""
        # In many dimensions a low rank seldom suffices, so it is only tried on more rows.
        is_narrow = self.term.kernel.column_count <= 8
        first_rank = INITIAL_RANK if is_narrow else 11 * INITIAL_RANK // 8
        # A collapsed model's pilots are cheap, and its exact fit is not.
        if self.is_exact(first_rank // 2 if self.is_collapsed else first_rank):
            return None
        basis: Any = None  # a classifier's first pilot has no hyperparameters to fix it at
        if self.model.family.is_classification:
            rows = self.choose_rows(INITIAL_RANK)
        else:
            rows, basis = self.choose_next_rows(0, 0), self.estimate.hyperparameters
        min_rank, is_pilot, extra_pilot_count, extra_fit_count = 0, True, 3, 2
        while not self.is_exact(rank := len(rows)):
            previous = self.estimate
            if is_pilot:
                self.run_pilot(rows, basis, settings)
            else:
                fit = self.fit_at(rows, basis, settings)
            has_moved = self.estimate.differs_from(previous)
            if not is_pilot:
                message = self.check_rank(rows, basis)
                is_stale = self.estimate.is_far_below(basis) or (message and has_moved)
                if message and rank < self.ranks[-1]:
                    min_rank = rank + 1
                elif not is_stale:
                    return fit._replace(warning_message=message)
                elif extra_fit_count:
                    min_rank, extra_fit_count = rank, extra_fit_count - 1
                else:
                    return fit._replace(warning_message=message or UNSTABLE_BASIS_MESSAGE)
            rows, basis = self.choose_next_rows(min_rank, rank), self.estimate.hyperparameters
            # A low rank overestimates the length scale, so a large increase needs a new pilot.
            is_pilot = 1.5 * rank < len(rows) < self.ranks[-1]
            min_rank = rank + 1 if is_pilot else min_rank
            # With many rows the length scales converge slowly, so a pilot may end too early.
            if extra_pilot_count and has_moved:
                is_pilot, extra_pilot_count = True, extra_pilot_count - 1
        return None

    def check_rank(self, rows: np.ndarray, basis: np.ndarray) -> str:
        """A warning message if the estimated error exceeds the tolerance; else empty."""
        # A basis cannot represent length scales far shorter than its own.
        worst = self.estimate.shorten_length_scales_to_tail().clip_length_scales(basis)
        error = estimate_rank_errors(self.model, self.data, worst, rows, self.rng)[-1]
        if error <= self.get_tolerances(len(rows))[1]:
            return ""
        return (
            f"With {len(rows)} inducing points, the maximum, probabilities may differ from the "
            f"exact GP's by about {error:.3f}. Use fewer columns, a smoother `kernel`, or "
            "approximation='exact' on fewer rows."
        )


@dataclass(frozen=True, kw_only=True)
class _SampledTerm(GaussianProcessTerm):
    rows_are_inducing_points: bool  # in the same order, so that no gather is needed
    # Single precision halves the memory that a gradient reads, and errs far less than the jitter.
    dtype: str

    @property
    def product_dtype(self) -> str:
        return self.dtype

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        if self.rows_are_inducing_points:
            return parameters["f"]
        return super().compute_contribution(parameters, data)


def sample_latent(
    model: Model,
    data: Dataset,
    estimate: PilotEstimate,
    settings: SamplerSettings,
    rng: np.random.Generator,
) -> tuple[Run, PilotEstimate]:
    term = get_gp_term(model)
    is_coarse = term.jitter >= JITTER and data["weight"].sum() <= MAX_FLOAT32_WEIGHT
    dtype = "float32" if is_coarse else "float64"
    is_one_to_one = term.is_exact and data.row_count == int(data["inducing_mask"].sum())
    sampled = term.convert(_SampledTerm, rows_are_inducing_points=is_one_to_one, dtype=dtype)
    ordered = data.take_rows(np.argsort(data["inducing_index"])) if is_one_to_one else data
    arrays = ordered.pad_rows(get_padded_row_count(data.row_count)).arrays
    target = GPTarget(lower_model(model.replace_term(sampled), arrays), dtype)
    adapter = GPAdapter(model, target, data, estimate)
    run, adapter = sample(adapter, arrays, settings, rng, undiagnosed=term.hidden_variables)
    return run, adapter.estimate


def _estimate_float_count(
    term: GaussianProcessTerm, row_count: int, settings: SamplerSettings
) -> float:
    """Roughly how many floats a fit and its predictions hold at once."""
    m, function_count = term.inducing_count, len(term.contrasts)
    per_chain = 10 * m * m + (0 if term.is_exact or term.has_fixed_basis else 2 * row_count * m)
    for_adaptation = 8 * (m * function_count) ** 2 + row_count * (3 * m + 400 * function_count)
    for_adaptation += 15 * min(m, MANY_ROWS) ** 2  # the contexts of a `Conditional`
    for_draws = 3 * m * math.prod(term.class_shape) * settings.chains * settings.draws
    return min(settings.chains, get_thread_count()) * per_chain + for_adaptation + for_draws
