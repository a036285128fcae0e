"""Smooth effects, and the automatic interactions that share each column's relevance with them.

Each entry of `smooth_coef` multiplies a product of one, two or three basis functions of distinct
columns. It is normal, with the sd

    smooth_scale[order] * product over its functions of (relevance * sd ** (1 / roughness)),

where a function's `sd` is relative to the first of its column. That is a Gaussian process with an
additive kernel, in a basis whose cost is linear in the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from skbayes._data.basis import (
    ColumnBasis,
    create_spline_basis,
)
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.limits import check_memory
from skbayes._data.moments import compute_robust_moments
from skbayes._data.table import Table
from skbayes._lazy import pm, pt
from skbayes._model import screening
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.priors import NORMAL, create_partially_centered, create_softplus_normal
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.additive_columns import AdditiveColumns
from skbayes._model.terms.base import (
    ConstantOptions,
    Coords,
    LabelSource,
    TermOptions,
)
from skbayes._model.terms.matrix import MatrixTerm, get_effect_scale
from skbayes._model.terms.smooth_design import (
    can_curve,
    choose_products,
    choose_spline_size,
    create_basis,
    evaluate_for_products,
    stack_functions,
)

ORDER_LABELS = ("main effects", "pairs", "triples")
MAX_PRODUCT_BASIS_SIZE = 7  # of a spline's functions, in products
# Of `create_softplus_normal`. Where classes are nearly separable only the prior bounds the
# amplitude, and the posterior would lie in a log-normal's upper tail, where it mixes slowly.
SCALE_SD, RELEVANCE_SD = 1.4, 1.1


@dataclass(frozen=True, kw_only=True)
class SmoothTerm(MatrixTerm):
    """Its main effects have no linear part, which `LinearTerm` gives to the same columns."""

    name = "smooth"
    transforms = frozenset({"compression", "rotation", "swaps"})
    matrix_name = "smooth_basis"
    basis_variables = ("smooth_coef",)

    coef_count: int
    column_count: int
    curved_count: int  # of the columns that have a roughness
    orders: tuple[int, ...]
    main_bases: tuple[ColumnBasis, ...] = field(compare=False)
    product_bases: tuple[ColumnBasis, ...] = field(compare=False)
    # (products, 3) indices among the functions of `product_bases`, padded with -1.
    products: np.ndarray = field(compare=False)

    max_order: ClassVar[int] = 2

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        has_pairs = isinstance(options.parameters["interactions"], str)
        if options.parameters["smooth_features"] is None and not has_pairs:
            return None
        columns = AdditiveColumns(options)
        # A constrained column has its own term, and an interaction could reverse its direction.
        smooths = [index for index in columns.find_smooths() if index not in columns.signs]
        size = choose_spline_size(len(smooths), options.weight.sum())
        main_bases = [
            create_spline_basis(i, None, columns.get_counts(i), size, has_line=False)
            for i in smooths
        ]
        paired = columns.find_varying("interactions='auto'") if has_pairs else []
        product_bases = [
            create_basis(columns, i, size, i in smooths or columns.get_role(i) == "ordinal")
            for i in paired
            if i not in columns.signs
        ]
        return cls.from_bases(options, main_bases, product_bases)

    @classmethod
    def from_bases(
        cls,
        options: TermOptions,
        main_bases: Sequence[ColumnBasis],
        product_bases: Sequence[ColumnBasis],
    ) -> Self | None:
        product_bases = [
            basis.truncate(MAX_PRODUCT_BASIS_SIZE) if basis.warp else basis
            for basis in product_bases
            if len(product_bases) > 1
        ]
        bases = [*main_bases, *product_bases]
        if not bases:
            return None
        main_count = sum(basis.size for basis in main_bases)
        width = sum(basis.size for basis in bases) + screening.PRODUCT_COUNTS[-1] * len(
            product_bases[:1]
        )
        advice = f"Use fewer rows, or fewer than {len(main_bases)} smooth columns."
        check_memory(5 * options.table.row_count * width, advice)
        max_order = min(cls.max_order, len(product_bases))
        products = choose_products(options, product_bases, max_order)
        indices = np.unique([basis.index for basis in bases])
        return cls(
            class_shape=options.family.class_shape,
            column_indices=indices,
            coef_count=main_count + len(products),
            column_count=len(indices),
            curved_count=len({basis.index for basis in bases if basis.warp}),
            orders=tuple(range(1 if main_bases else 2, max(max_order, 1) + 1)),
            main_bases=tuple(main_bases),
            product_bases=tuple(product_bases),
            products=products,
        )

    @property
    def dims(self) -> Dims:
        roughness = {"roughness": ("smooth_feature",)} if self.curved_count else {}
        return {
            "smooth_scale": ("order",),
            "relevance": ("relevance_feature",),
            **roughness,
            "smooth_coef": ("smooth_function", *self.class_dims),
        }

    @property
    def scale_names(self) -> list[str]:
        return [name for name in self.dims if name != "smooth_coef"]

    @property
    def nonlinear_indices(self) -> np.ndarray:
        return np.unique([basis.index for basis in self._bases if basis.warp]).astype(int)

    @property
    def _bases(self) -> tuple[ColumnBasis, ...]:
        return self.main_bases + self.product_bases

    def _get_factors(self) -> np.ndarray:
        """(coefficients, 3) indices among the functions of `_bases`, padded with -1."""
        main_count = self.coef_count - len(self.products)
        mains = np.pad(np.arange(main_count)[:, None], [(0, 0), (0, 2)], constant_values=-1)
        return np.vstack([mains, np.where(self.products < 0, -1, self.products + main_count)])

    def _get_function_columns(self) -> np.ndarray:
        return np.repeat([b.index for b in self._bases], [b.size for b in self._bases])

    def list_column_keys(self) -> list[tuple[int, ...]]:
        columns = self._get_function_columns()
        return [tuple(columns[row[row >= 0]].tolist()) for row in self._get_factors()]

    def encode_rows(self, table: Table) -> Arrays:
        blocks = [basis.evaluate(table) for basis in self.main_bases]
        if self.product_bases:
            values = evaluate_for_products(self.product_bases, table)
            products = values.take(self.products[:, 0], axis=1)
            for factor in self.products.T[1 : max(self.orders)]:
                products *= values.take(factor, axis=1)
            blocks.append(products)
        return {self.matrix_name: np.hstack(blocks)}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        factors, columns = self._get_factors(), self._get_function_columns()
        parts = [stack_functions(bases) for bases in (self.main_bases, self.product_bases) if bases]
        log_sd, decay = (
            np.concatenate([*values, [0.0]]) for values in [*zip(*parts, strict=True)][1:]
        )
        orders = (factors >= 0).sum(axis=1)
        # An index past the columns reads a constant.
        relevance_index = np.append(
            np.searchsorted(self.column_indices, columns), self.column_count
        )
        roughness_index = np.append(np.searchsorted(self.nonlinear_indices, columns), 0)
        medians = screening.ORDER_SCALES[np.array(self.orders) - 1] * get_effect_scale(options)
        variance = compute_robust_moments(rows[self.matrix_name], rows["weight"])[1]
        information = options.scaling.outcome.information * rows["weight"].sum() * variance
        return self.compute_center_constants(rows, options) | {
            "smooth_scale_median": medians,
            "smooth_order_index": orders - self.orders[0],
            "smooth_relevance_index": relevance_index[factors.T],
            "smooth_roughness_index": roughness_index[factors.T],
            "smooth_decay": decay[factors.T],
            "smooth_log_unit": log_sd[factors].sum(axis=1),
            "smooth_coef_information": information,
        }

    def _get_prior_widths(self) -> tuple[float, float, float]:
        """The sds under the scales and the relevances, and the factor on the roughness's."""
        shrinkage = screening.get_shrinkage(self.class_shape)
        # Many separable classes need a large amplitude, so the scales are narrowed less.
        return SCALE_SD * shrinkage**0.5, RELEVANCE_SD * shrinkage, shrinkage

    def build_parameters(self, context: BuildContext) -> Tensors:
        data, (scale_sd, relevance_sd, shrinkage) = context.data, self._get_prior_widths()
        scale_prior = create_softplus_normal("smooth_scale_raw", len(self.orders), scale_sd)
        priors = {
            "smooth_scale": scale_prior.scale(data["smooth_scale_median"]),
            "relevance": create_softplus_normal("relevance_raw", self.column_count, relevance_sd),
        }
        if self.curved_count:
            priors["roughness"] = _create_roughness(self.curved_count, shrinkage)
        variables = {name: context.declare(name, prior) for name, prior in priors.items()}
        sd = pt.specify_shape(self.compute_coef_sd(variables, data, pt), self.coef_count)
        return variables | {"smooth_coef": self.build_coef(sd, context)}

    def build_coef(self, sd: Tensor, context: BuildContext) -> Tensor:
        coef = create_partially_centered(
            "smooth_coef_raw",
            NORMAL,
            sd[:, None] if self.class_shape else sd,
            context.data["smooth_coef_information"],
            (self.coef_count, *self.class_shape),
        )
        return context.declare("smooth_coef", coef)

    def compute_coef_sd(self, scales: Arrays, data: Any, math: Any) -> Any:
        """From tensors, or from draws along a leading axis. `math` is the module to match."""

        def gather(values: Any, name: str) -> Any:
            zero = 0 * values.sum(axis=-1, keepdims=True)  # a slice would have a dynamic shape
            padded = math.concatenate([values, zero], axis=-1)
            return self.take_scales(padded, data[f"smooth_{name}_index"])

        log_sd = data["smooth_log_unit"] + gather(math.log(scales["smooth_scale"]), "order")
        log_sd += gather(math.log(scales["relevance"]), "relevance").sum(axis=-2)
        if self.curved_count:
            log_sd += (data["smooth_decay"] * gather(1 / scales["roughness"], "roughness")).sum(-2)
        return math.exp(log_sd)

    def take_scales(self, values: Any, index: Any) -> Any:
        return values[..., index]

    def compute_coefficients(self, parameters: Arrays) -> Any:
        return parameters["smooth_coef"]

    def get_coords(self, source: LabelSource) -> Coords:
        get_name = source.schema.get_name
        names = [f"{get_name(b.index)} #{i + 1}" for b in self._bases for i in range(b.size)]
        return {
            "order": [ORDER_LABELS[order - 1] for order in self.orders],
            "relevance_feature": list(map(get_name, self.column_indices.tolist())),
            "smooth_feature": list(map(get_name, self.nonlinear_indices.tolist())),
            "smooth_function": [
                " * ".join(names[index] for index in row if index >= 0)
                for row in self._get_factors().tolist()
            ],
        }

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        scale_sd, relevance_sd, shrinkage = self._get_prior_widths()
        template = f"{{}} * log2(1 + LogNormal(0, {scale_sd:.2g}))"
        rows = [
            PriorRow.with_scale(f"smooth_scale[{label}]", template, median)
            for label, median in zip(coords["order"], data["smooth_scale_median"], strict=True)
        ]
        rows.append(PriorRow("relevance", f"log2(1 + LogNormal(0, {relevance_sd:.2g}))"))
        if self.curved_count:
            log_sd = screening.ROUGHNESS_LOG_SD * 2**0.5 * shrinkage
            rows.append(PriorRow("roughness", f"LogNormal(0, {log_sd:.2g}), correlation 0.5"))
        return [*rows, PriorRow("smooth_coef", "Normal(0, an sd made of those)")]


@dataclass(frozen=True, kw_only=True)
class AdditiveTerm(SmoothTerm):
    """The whole predictor of `kernel="additive"`: every column, up to triples."""

    name = "additive"
    transforms = frozenset({"compression"})
    imputes_unseen_levels = True
    max_order = 3

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        columns = AdditiveColumns(options)
        indices = columns.find_varying("kernel='additive'")
        curved_count = sum(can_curve(columns, index) for index in indices)
        size = choose_spline_size(curved_count, options.weight.sum())
        bases = [create_basis(columns, index, size, is_curved=True) for index in indices]
        return cls.from_bases(options, bases, bases)


def _create_roughness(count: int, shrinkage: float) -> Prior:
    log_derivative = np.log(screening.ROUGHNESS_LOG_SD) + np.log1p(count) / (2 * count)
    logs = Prior.from_distribution(pm.Normal, "roughness_raw", shape=count).map(
        screening.correlate_roughness,
        lambda logs: screening.correlate_roughness(logs, -1.0),
        lambda z: log_derivative,
    )
    return logs.scale(shrinkage).exponentiate()
