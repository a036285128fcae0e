"""A smooth under `monotonic_cst`: a signed effect, divided among increasing cubic splines.

The row array `ramps` holds I-splines, which rise from 0 to 1 one after another. Their shares are
the softmax of a random walk whose sd is `shape_roughness`, so the log of the slope is smooth.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numpy as np

from skbayes._data.basis import read_values
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.moments import compute_robust_moments, compute_sd_or_one
from skbayes._data.table import Table
from skbayes._data.warp import Warp, extend_linearly
from skbayes._lazy import interpolate, pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.priors import NORMAL, create_log_normal, create_partially_centered
from skbayes._model.tensors import Tensors
from skbayes._model.terms.additive_columns import AdditiveColumns
from skbayes._model.terms.base import ConstantOptions, Coords, LabelSource, TermOptions
from skbayes._model.terms.matrix import MatrixTerm
from skbayes._model.terms.slope_defaults import choose_slope_prior, compute_slope_constants
from skbayes._model.terms.slopes import SlopeTerm, read_signs

RAMP_COUNT = 14
ROUGHNESS_MEDIAN, ROUGHNESS_LOG_SD = 0.8, 0.6
MAX_LOG_SLOPE_OFFSET = 2.0

_KNOTS = np.pad(np.linspace(0, 1, RAMP_COUNT - 1), 3, mode="edge")
_CENTERS = np.convolve(_KNOTS[1:-1], np.ones(3) / 3, "valid")  # ramps run between these
_FREQUENCIES = np.arange(1, RAMP_COUNT)
# (frequencies, ramps). Cosines over their frequency are the eigenfunctions of a random walk.
_MODES = math.sqrt(2) * np.cos(np.pi * np.outer(_FREQUENCIES, _CENTERS[1:] + _CENTERS[:-1]) / 2)


@dataclass(frozen=True, kw_only=True)
class MonotoneSmoothTerm(SlopeTerm, MatrixTerm):
    name = "monotone_smooth"
    transforms = frozenset({"compression", "rotation", "swaps", "blocks"})
    variable, dim, matrix_name = "smooth_effect", "monotone_feature", "ramps"
    hidden_variables = ("ramp_coef",)
    basis_variables = ("shape_coef",)
    min_slope_leverage = 1.0

    warps: tuple[Warp, ...] = field(compare=False)

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        if options.parameters["smooth_features"] is None:
            return None
        read_signs(options, np.empty(0, int))  # validates `monotonic_cst` before it is read
        columns = AdditiveColumns(options)
        indices = np.array([i for i in columns.find_smooths() if i in columns.signs], int)
        if not len(indices):
            return None
        return cls(
            column_indices=indices,
            prior=choose_slope_prior(options, len(indices), "prior_scale"),
            slope_count=len(indices),
            signs=read_signs(options, indices),
            warps=tuple(Warp.from_counts(columns.get_counts(i)) for i in indices.tolist()),
        )

    @property
    def dims(self) -> Dims:
        return {
            "smooth_effect": ("monotone_feature",),
            "shape_roughness": ("monotone_feature",),
            "shape_coef": ("shape_function",),
            "ramp_coef": ("ramp",),
        } | self.scale_dims

    @property
    def nonlinear_indices(self) -> np.ndarray:
        return self.column_indices

    def get_slope_indices(self) -> np.ndarray:
        return self.column_indices

    def list_column_keys(self) -> list[tuple[int, ...]]:
        return list(zip(self.column_indices.repeat(RAMP_COUNT).tolist()))

    def encode_rows(self, table: Table) -> Arrays:
        pairs = zip(self.warps, self.column_indices.tolist(), strict=True)
        positions = [warp.apply(read_values(table, index)) for warp, index in pairs]
        return {"ramps": np.hstack([extend_linearly(_build_ramps(), u, 0, 1) for u in positions])}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling, weight = options.scaling, rows["weight"]
        log_shares = np.array([_compute_typical_log_shares(warp) for warp in self.warps])
        ramps = rows["ramps"].reshape(len(weight), self.slope_count, RAMP_COUNT)
        variance = compute_robust_moments((ramps * np.exp(log_shares)).sum(axis=2), weight)[1]
        # As for a linear column, the prior refers to the sd of the effect, or to the mean slope.
        ranges = np.array([np.ptp(warp.knots) for warp in self.warps])
        unit = scaling.y_unit / compute_sd_or_one(variance) if scaling.standardize else ranges
        # A cosine in the log slope adds its integral to the smooth.
        information = scaling.outcome.information * weight.sum() / (np.pi * _FREQUENCIES) ** 2
        return (
            compute_slope_constants(self, unit**2 * variance, rows, options)
            | self.compute_center_constants(rows, options)
            | {
                "smooth_effect_unit": unit,
                "ramp_log_shares": log_shares,
                "shape_information": np.tile(information, (self.slope_count, 1)),
            }
        )

    def build_parameters(self, context: BuildContext) -> Tensors:
        data, count = context.data, self.slope_count
        effect_prior = self.create_slope_prior(context).scale_rows(data["smooth_effect_unit"])
        effect = context.declare("smooth_effect", effect_prior)
        ratio = create_log_normal("shape_roughness_raw", count, ROUGHNESS_LOG_SD)
        roughness = context.declare("shape_roughness", ratio.scale(ROUGHNESS_MEDIAN))
        size = count * len(_FREQUENCIES)
        shape_prior = create_partially_centered(
            "shape_coef_raw",
            NORMAL,
            (roughness[:, None] / _FREQUENCIES).reshape((size,)),
            (data["shape_information"] * effect[:, None] ** 2).reshape((size,)),
            (size,),
        )
        shape = context.declare("shape_coef", shape_prior)
        log_shares = data["ramp_log_shares"] + shape.reshape((count, len(_FREQUENCIES))) @ _MODES
        ramp_coef = effect[:, None] * pt.special.softmax(log_shares, axis=1)
        return {
            "smooth_effect": effect,
            "shape_roughness": roughness,
            "shape_coef": shape,
            "ramp_coef": ramp_coef.reshape((count * RAMP_COUNT,)),
        }

    def compute_coefficients(self, parameters: Arrays) -> Any:
        return parameters["ramp_coef"]

    def get_coords(self, source: LabelSource) -> Coords:
        names = list(map(source.schema.get_name, self.column_indices.tolist()))
        functions = [f"{name} #{frequency}" for name in names for frequency in _FREQUENCIES]
        return {"monotone_feature": names, "shape_function": functions}

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        template = f"LogNormal(median={{}}, log_sd={ROUGHNESS_LOG_SD})"
        return [
            *self.describe_slopes(data, coords["monotone_feature"]),
            PriorRow.with_scale("shape_roughness", template, ROUGHNESS_MEDIAN),
            PriorRow("shape_coef", "Normal(0, shape_roughness / frequency)"),
        ]


def _compute_typical_log_shares(warp: Warp) -> np.ndarray:
    """A straight line in x, except that a long tail does not take nearly all of the effect."""
    widths = np.diff(_CENTERS)
    log_slopes = np.log(np.diff(warp.invert(_CENTERS)) / widths)
    log_slopes = (log_slopes - np.median(log_slopes)).clip(
        -MAX_LOG_SLOPE_OFFSET, MAX_LOG_SLOPE_OFFSET
    )
    shares = widths * np.exp(log_slopes)
    return np.log(shares / shares.sum())


@cache
def _build_ramps() -> Any:
    return interpolate.BSpline(_KNOTS, np.tri(RAMP_COUNT + 1, RAMP_COUNT, k=-1), 3)
