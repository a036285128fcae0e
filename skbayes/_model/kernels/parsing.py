"""From the specification of a `skbayes.kernels` expression to a `CompositeKernel`."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from skbayes._data.design import get_design_indices, get_design_labels
from skbayes._data.schema import InputSchema
from skbayes._data.selection import find_column, find_columns
from skbayes._data.table import Table
from skbayes._model.kernels.composite import CompositeKernel, Summand
from skbayes._model.kernels.factors import Factor, LinearFactor, PeriodicFactor, StationaryFactor
from skbayes._model.kernels.stationary import RBF, Matern12, Matern32, Matern52, select_ard

MATERN_KERNELS = {0.5: Matern12, 1.5: Matern32, 2.5: Matern52}
MAX_SUMMAND_COUNT = 32

type Specification = Mapping[str, Any]


def create_composite_kernel(
    parameters: Mapping[str, Any], table: Table, schema: InputSchema
) -> CompositeKernel:
    leaves: list[Specification] = []
    products = _expand_products(parameters["kernel"], leaves)
    if len(products) > MAX_SUMMAND_COUNT:
        raise ValueError(
            f"`kernel` multiplies out to {len(products)} summands, and the maximum is "
            f"{MAX_SUMMAND_COUNT}. For many columns, use kernel='additive'."
        )
    _check_parameters_apply(parameters, leaves)
    names = _name_leaves(leaves)
    reader = _LeafReader(parameters, table, schema)
    factors = [
        reader.create_factor(leaf, f"{name}_" * (len(leaves) > 1))
        for leaf, name in zip(leaves, names, strict=True)
    ]
    summands = []
    for indices in products:
        given = [leaves[i] for i in indices if leaves[i]["amplitude"] is not None]
        amplitude = math.prod(reader.read_number(leaf, "amplitude") for leaf in given)
        prefix = "".join(f"{names[i]}_" for i in indices) * (len(products) > 1)
        summands.append(
            Summand(
                prefix=prefix, factor_indices=indices, is_fixed=bool(given), amplitude=amplitude
            )
        )
    return CompositeKernel(
        column_count=len(reader.sources),
        factors=tuple(factors),
        summands=tuple(summands),
        specification=dict(parameters["kernel"]),
    )


def _expand_products(node: Any, leaves: list[Specification]) -> list[tuple[int, ...]]:
    """Each summand's indices in `leaves`, to which the leaves of `node` are appended."""
    kind = node.get("kind") if isinstance(node, Mapping) else node
    if kind in ("Sum", "Product"):
        left, right = (_expand_products(node[name], leaves) for name in ("k1", "k2"))
        return left + right if kind == "Sum" else [a + b for a, b in product(left, right)]
    if not isinstance(node, Mapping) or kind not in ("RBF", "Matern", "Linear", "Periodic"):
        raise ValueError(
            f"`kernel` has the part {kind!r}, but each must be RBF, Matern, Linear or Periodic "
            "from `skbayes.kernels`."
        )
    leaves.append(node)
    return [(len(leaves) - 1,)]


def _name_leaves(leaves: list[Specification]) -> list[str]:
    """Leaves of the same kind are numbered from 1."""
    kinds = [leaf["kind"].lower() for leaf in leaves]
    totals = Counter(kinds)
    return [
        f"{kind}{kinds[: index + 1].count(kind)}" if totals[kind] > 1 else kind
        for index, kind in enumerate(kinds)
    ]


def _check_parameters_apply(parameters: Mapping[str, Any], leaves: list[Specification]) -> None:
    sampled = {leaf["kind"] for leaf in leaves if leaf.get("length_scale", 0) is None}
    for name, kinds in ("ard", sampled - {"Periodic"}), ("length_scale_prior", sampled):
        if parameters[name] != "auto" and not kinds:
            raise ValueError(
                f"{name}={parameters[name]!r} has no meaning for this `kernel`, which samples no "
                "length scale that it applies to. Leave it at 'auto'."
            )


@dataclass(frozen=True)
class _LeafReader:
    parameters: Mapping[str, Any]
    table: Table
    schema: InputSchema

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.schema.column_count + len(self.schema.incomplete_indices))

    @property
    def sources(self) -> np.ndarray:
        """The table column behind each design column. An indicator's is the one it describes."""
        owners = np.append(np.arange(self.schema.column_count), self.schema.incomplete_indices)
        return owners.astype(int)[get_design_indices(self.indices, self.schema.columns)]

    def create_factor(self, leaf: Specification, prefix: str) -> Factor:
        schema, sources, features = self.schema, self.sources, self._find_features(leaf)
        factor_indices = [column.index for column in schema.get_columns("factor")]
        is_missingness = get_design_indices(self.indices, schema.columns) >= schema.column_count
        is_indicator = is_missingness | np.isin(sources, factor_indices)
        selected = [index for feature in features for index in np.flatnonzero(sources == feature)]
        indices = np.array(sorted(selected, key=lambda index: is_indicator[index]))
        labels = get_design_labels(self.indices, schema.columns, schema)
        settings: dict[str, Any] = {}
        fields: dict[str, Any] = {
            "prefix": prefix,
            "indices": tuple(indices.tolist()),
            "labels": tuple(labels[index] for index in indices),
            "settings": settings,
        }
        if leaf["kind"] == "Linear":
            return LinearFactor(**fields)

        positions = np.array([features.index(source) for source in sources[indices]])
        is_fixed = leaf["length_scale"] is not None
        if leaf["kind"] != "Periodic":
            if is_fixed:
                values = self._read_per_feature(leaf, "length_scale", features)[positions]
                settings["length_scale"] = np.where(is_missingness[indices], 1.0, values)
            ard = select_ard(self.parameters["ard"], int((~is_missingness[indices]).sum()))
            local = {**self.parameters, "ard": ard or is_fixed or len(indices) == 1}
            kernel = self._get_stationary_type(leaf).create(local, len(indices))
            return StationaryFactor(**fields, kernel=kernel, is_fixed=is_fixed)

        if not (count := int((~is_indicator[indices]).sum())):
            names = [schema.get_name(feature) for feature in features]
            raise ValueError(f"Periodic needs a numeric column, but its `features` are {names}.")
        if is_fixed:
            settings["length_scale"] = self.read_number(leaf, "length_scale")
        if leaf["period"] is not None:
            settings["period"] = self._read_per_feature(leaf, "period", features)[positions[:count]]
        if leaf["period_range"] is not None:
            settings["period_range"] = self._read_period_range(leaf, features)
        return PeriodicFactor(
            **fields,
            period_count=count,
            is_period_fixed=leaf["period"] is not None,
            is_length_scale_fixed=is_fixed,
            has_gamma_prior=self.parameters["length_scale_prior"] != "auto",
        )

    def read_number(self, leaf: Specification, name: str) -> float:
        return self._to_number(leaf[name], leaf, name, None)

    def _find_features(self, leaf: Specification) -> list[int]:
        """In the order given."""
        if (keys := leaf["features"]) is None:
            return list(range(self.schema.column_count))
        keys, parameter = keys if isinstance(keys, list) else [keys], f"{leaf['kind']}.features"
        if all(isinstance(key, bool) for key in keys):
            features = sorted(find_columns(self.table, keys, parameter))
        else:
            features = [find_column(self.table, key, parameter) for key in keys]
        if not features or len(set(features)) < len(features):
            raise ValueError(f"`{parameter}` must select distinct columns, not {keys!r}.")
        return features

    def _get_stationary_type(self, leaf: Specification) -> Any:
        if leaf["kind"] == "RBF":
            return RBF
        if leaf["nu"] not in list(MATERN_KERNELS):
            raise ValueError(f"`Matern.nu` must be 0.5, 1.5 or 2.5, not {leaf['nu']!r}.")
        return MATERN_KERNELS[leaf["nu"]]

    def _read_per_feature(self, leaf: Specification, name: str, features: list[int]) -> np.ndarray:
        values = leaf[name] if isinstance(leaf[name], list) else [leaf[name]] * len(features)
        if len(values) != len(features):
            raise ValueError(
                f"`{leaf['kind']}.{name}` has {len(values)} entries, but the kernel reads "
                f"{len(features)} columns."
            )
        pairs = zip(values, features, strict=True)
        return np.array([self._to_number(value, leaf, name, index) for value, index in pairs])

    def _read_period_range(self, leaf: Specification, features: list[int]) -> list[float]:
        if leaf["period"] is not None:
            raise ValueError(
                f"`Periodic.period_range` has no meaning with the fixed period={leaf['period']!r}."
            )
        ends = leaf["period_range"] if isinstance(leaf["period_range"], list) else []
        ends = [self._to_number(end, leaf, "period_range", features[0]) for end in ends]
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise ValueError(
                f"`Periodic.period_range` must be an increasing pair, not {leaf['period_range']!r}."
            )
        return ends

    def _to_number(self, value: Any, leaf: Specification, name: str, index: int | None) -> float:
        """`index` is the column whose units `value` has, if any."""
        parameter = f"{leaf['kind']}.{name}"
        if isinstance(value, Mapping) and "days" in value:
            if index not in self.schema.time_kinds:
                raise ValueError(
                    f"`{parameter}` is a duration of {value['days']:g} days, which only applies "
                    "to a column of dates or durations. Give a number, or set `features`."
                )
            value = value["days"]
        if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < np.inf:
            raise ValueError(f"`{parameter}` must be a positive finite number, not {value!r}.")
        return float(value)
