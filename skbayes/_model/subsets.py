"""Some columns of X as a table of their own, for the predictor of a family's parameter.

Its terms are then created as if X had no other columns, so every kind of term works there.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skbayes._data.columns import find_column, find_columns
from skbayes._data.limits import check_memory
from skbayes._data.moments import to_dense
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._model.terms.base import TermOptions

MAIN_PARAMETERS = ("monotonic_cst", "offset_feature", "exposure_feature", "group_slopes")
# The schema already holds what these say.
ROLE_PARAMETERS = ("ordinal_features", "categories", "group_features", "sigma_features")


def take_columns(table: Table, indices: np.ndarray) -> Table:
    """A dense table. Its columns are named, so that an unnamed one keeps its label."""
    positions = dict(enumerate(indices.tolist()))
    return Table(
        np.ascontiguousarray(to_dense(table.numbers[:, indices])),
        {new: table.labels[old] for new, old in positions.items() if old in table.labels},
        [table.get_name(index) for index in positions.values()],
        {new: table.time_kinds[old] for new, old in positions.items() if old in table.time_kinds},
    )


def append_indicators(schema: InputSchema, indices: np.ndarray) -> np.ndarray:
    """`indices`, followed by the missingness indicators that the completed table has for them."""
    return np.append(indices, schema.indicator_indices[np.isin(schema.incomplete_indices, indices)])


def restrict_options(options: TermOptions, indices: np.ndarray) -> TermOptions:
    """The options for the columns `indices` of the completed table.

    An indicator is an ordinary column there, so a missing entry has a shrunken coefficient.
    """
    schema, positions = options.schema, {old: new for new, old in enumerate(indices.tolist())}
    check_memory(5 * options.table.row_count * len(indices), "Use fewer `sigma_features`.")
    table = take_columns(schema.fill_typical(schema.complete_table(options.table)), indices)
    columns = tuple(
        replace(c, index=positions[c.index]) for c in schema.columns if c.index in positions
    )
    return options._replace(
        table=table,
        schema=InputSchema.from_table(table, options.weight, columns),
        parameters={**options.parameters, **_restrict_parameters(options, positions)},
    )


def _restrict_parameters(options: TermOptions, positions: dict[int, int]) -> dict[str, Any]:
    """The parameters that terms read and that name columns, with indices in the subset."""
    table, parameters = options.table, options.parameters
    restricted: dict[str, Any] = dict.fromkeys([*MAIN_PARAMETERS, *ROLE_PARAMETERS, "interactions"])
    restricted["fit_intercept"] = True
    if isinstance(parameters["concentration"], Mapping):
        by_index = options.map_by_index("concentration")
        restricted["concentration"] = {
            positions[i]: v for i, v in by_index.items() if i in positions
        }
    if not isinstance(parameters["smooth_features"], str):
        smooth = find_columns(table, parameters["smooth_features"], "smooth_features")
        restricted["smooth_features"] = [positions[i] for i in sorted(smooth & positions.keys())]
    if not isinstance(parameters["interactions"], str | None):
        pairs = [
            [positions.get(find_column(table, key, "interactions")) for key in pair]
            for pair in parameters["interactions"]
        ]
        restricted["interactions"] = [tuple(pair) for pair in pairs if None not in pair] or None
    return restricted
